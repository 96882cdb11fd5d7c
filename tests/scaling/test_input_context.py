"""Each worker's pipeline, built side by side in one process."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import tfrecord_mnist as tm
from tfrecord_mnist.store.shards import ShardSet
from tfrecord_mnist.tfdata.plan import Request, make_plan

from helpers import write_numbered

READERS = {
    "preloaded": lambda *a, **k: tm.input_fn(*a, **k).map(lambda x, y: y),
    "streamed": lambda *a, **k: tm.input_fn(*a, **k, preload=False).map(lambda x, y: y),
    "resized": lambda *a, **k: tm.input_fn(*a, **k, preload=False, image_size=2).map(
        lambda x, y: y
    ),
    "preprocessed": lambda *a, **k: tm.input_fn(*a, **k, preprocess=lambda x, y: y),
    "of unknown shape": lambda *a, **k: tm.input_fn(
        *a, **k, preprocess=lambda x, y: (tf.compat.v1.placeholder_with_default(x, None), y)
    ).map(lambda x, y: y),
    "features": lambda *a, **k: tm.read_features(*a, **k, preload=False).map(lambda d: d["label"]),
}


def contexts(workers, replicas=1):
    return [
        tf.distribute.InputContext(workers, index, workers * replicas) for index in range(workers)
    ]


@pytest.mark.parametrize("reader", READERS.values(), ids=READERS)
@pytest.mark.parametrize(
    ("count", "shape", "shards", "compression", "replicas", "epochs"),
    [
        (49, (4, 3, 1), 1, None, 1, 1),
        (101, (4, 3, 1), 5, "gzip", 2, 3),
        (49, (40, 40, 3), 2, None, 2, 1),
    ],
)
def test_workers_share_out_every_record_in_equally_many_steps(
    path, reader, count, shape, shards, compression, replicas, epochs
):
    write_numbered(path, count, shape, num_shards=shards, compression=compression)
    datasets = [
        reader(path, 16 * replicas, num_epochs=epochs, input_context=each)
        for each in contexts(2, replicas)
    ]
    batches = [list(each.as_numpy_iterator()) for each in datasets]
    assert len(batches[0]) == len(batches[1]) == len(datasets[0])
    assert len(batches[0]) % replicas == 0
    for own, rows in zip(batches, (range(count // 2), range(count // 2, count)), strict=True):
        assert np.sort(np.concatenate(own).reshape(epochs, -1)).tolist() == [list(rows)] * epochs
        assert {len(each) for each in own[: -2 * replicas]} <= {8}
        assert {len(each) for each in own} <= set(range(1, 9))


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    path = tmp_path_factory.mktemp("plan") / "train.tfrecords"
    write_numbered(path, 500, num_shards=7)
    return ShardSet.of(path)


@settings(max_examples=300)
@given(
    count=st.integers(24, 500),
    workers=st.integers(1, 4),
    replicas=st.integers(1, 3),
    size=st.integers(3, 40),
    epochs=st.integers(1, 30),
)
def test_the_batch_sizes_always_add_up(shards, count, workers, replicas, size, epochs):
    options = {"num_epochs": epochs, "subset": slice(count)}
    plans = [
        make_plan(
            shards, Request(batch_size=size * workers * replicas, **options, input_context=each)
        )
        for each in contexts(workers, replicas)
    ]
    assert [row for plan in plans for row in plan.share.rows] == list(range(count))
    assert len({plan.share.num_batches for plan in plans}) == 1
    for plan in plans:
        assert (plan.pieces.highs - plan.pieces.lows).sum() == len(plan.share.rows)
        examples = epochs * len(plan.share.rows)
        tail = plan.share.tail or [examples - size * (plan.share.num_batches - 1)]
        assert size * (plan.share.num_batches - len(tail)) + sum(tail) == examples
        assert 1 <= min(tail) <= max(tail) <= size


def test_a_worker_reads_only_its_own_part(path):
    write_numbered(path, 4000, (30, 30, 1))
    with open(path, "r+b") as file:  # In the first worker's half, clear of the fingerprint.
        file.seek(path.stat().st_size // 8)
        file.write(b"damage")
    first, second = contexts(2)
    for preload in (True, False):
        assert (
            sum(len(y) for _, y in tm.input_fn(path, input_context=second, preload=preload)) == 2000
        )
        with pytest.raises((tm.DataError, tf.errors.OpError), match=path.name):
            list(tm.input_fn(path, input_context=first, preload=preload))


def test_drop_remainder_and_start_step_hold_per_worker(path):
    write_numbered(path, 47)
    for context in contexts(2):
        dataset = tm.input_fn(path, 16, drop_remainder=True, input_context=context)
        assert [len(y) for _, y in dataset] == [8, 8]
    options = {"num_epochs": None, "input_context": contexts(2, 2)[1]}
    whole, rest = (READERS["streamed"](path, 16, start_step=k, **options) for k in (0, 5))
    assert np.array_equal(list(whole.take(14))[10:], list(rest.take(4)))


def test_what_cannot_be_shared_out_is_an_error(path):
    write_numbered(path, 3)
    for workers, batch_size, message in [
        (4, 8, "too few"),
        (2, 7, "evenly"),
        (2, 2, "Raise batch"),
    ]:
        with pytest.raises(ValueError, match=message):
            tm.input_fn(path, batch_size, input_context=contexts(workers)[0])
