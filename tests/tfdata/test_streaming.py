"""Streaming reads checked blocks, by either route, through a buffer that stays small."""

import shutil

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import tfrecord_mnist as tm
from tfrecord_mnist import limits
from tfrecord_mnist.store.shards import ShardSet
from tfrecord_mnist.tfdata import hands
from tfrecord_mnist.tfdata.plan import Request, make_plan

from damage import as_version_1
from helpers import numbered_images, run_command

SMALL, LARGE = (32, 32, 3), (64, 64, 3)


def write(path, count, shape=SMALL, classes=10, **options):
    """Writes numbered images. With over 128 classes the records differ in size."""
    images, labels = (
        numbered_images(count, shape),
        np.random.default_rng(0).integers(classes, size=count),
    )
    tm.write_images(path, images, labels, **options)
    return images, labels


def read(path, *arguments, steps=-1, **options):
    """Returns the numbers of the images, the images and their labels."""
    batches = tm.input_fn(path, *arguments, dtype=tf.uint8, **options).take(steps)
    images, labels = map(np.concatenate, zip(*batches.as_numpy_iterator(), strict=True))
    return images.reshape(len(images), -1)[:, :4].copy().view("<u4")[:, 0], images, labels


# Each kind of subset meets each shape, number of classes, number of shards and compression.
@pytest.mark.parametrize(
    ("count", "shape", "classes", "shards", "compression", "subset", "min_after_dequeue"),
    [
        (3300, SMALL, 10, 1, None, None, 900),
        (1000, (40, 40, 3), 1000, 3, "gzip", None, 0),
        (3001, SMALL, 1000, 3, None, slice(300, -20), None),
        (1024, (40, 40, 3), 10, 1, "gzip", slice(300, -20), 900),
        (2500, SMALL, 10, 3, "gzip", slice(900, None), 0),
        (1777, (40, 40, 3), 1000, 1, None, slice(900, None), None),
        (2049, SMALL, 1000, 1, "gzip", "numbers", 900),
        (1500, (40, 40, 3), 10, 3, None, "numbers", 0),
    ],
)
def test_blocks_plain_records_and_memory_give_the_same_batches(
    path, count, shape, classes, shards, compression, subset, min_after_dequeue
):
    images, labels = write(path, count, shape, classes, num_shards=shards, compression=compression)
    if subset == "numbers":
        subset = np.r_[5, 5, 5, 0:200:3, 800:count]
    options = {"subset": subset, "min_after_dequeue": min_after_dequeue, "num_epochs": 2}

    routes = [read(path, 100, preload=each, **options) for each in (True, False)]
    as_version_1(path)
    routes.append(read(path, 100, preload=False, **options))

    wanted = sorted(np.arange(count)[slice(None) if subset is None else subset])
    assert np.sort(routes[0][0].reshape(2, -1)).tolist() == [wanted] * 2
    for numbers, found, found_labels in routes:
        assert np.array_equal(numbers, routes[0][0])
        assert np.array_equal(found, images[numbers])
        assert np.array_equal(found_labels, labels[numbers])


@pytest.mark.parametrize("preload", [True, False])
def test_a_buffer_of_hands_resumes_exactly(path, tmp_path, preload):
    write(path, 3001, num_shards=2)
    options = {"min_after_dequeue": 900, "num_epochs": None, "preload": preload}
    whole = read(path, 50, start_step=0, steps=150, **options)[0]

    assert np.array_equal(read(path, 50, start_step=97, steps=53, **options)[0], whole[97 * 50 :])
    iterator = iter(tm.input_fn(path, 50, **options))
    next(iterator)
    checkpoint = tf.train.Checkpoint(iterator=iterator)
    saved = checkpoint.save(tmp_path / "checkpoint")
    expected = [next(iterator)[0] for _ in range(70)]
    checkpoint.restore(saved)
    assert np.array_equal([next(iterator)[0] for _ in range(70)], expected)


def test_features_cut_from_their_places_are_those_that_were_written(path):
    random, count = np.random.default_rng(0), 3000
    columns = {
        "flags": random.random((count, 3)) < 0.5,
        "half": random.random(count).astype(np.float16),
        "exact": random.random((count, 2, 2)),
        "pixels": numbered_images(count, (20, 20)),
        "negative": -random.integers(1, 2**62, count),
        "wide": random.integers(2**14, 2**21, count, np.uint32),
    }
    tm.write_features(path, columns)
    assert ShardSet.of(path).survey.places

    [batch] = tm.read_features(path, count, shuffle=False, preload=False).as_numpy_iterator()

    for key, column in columns.items():
        np.testing.assert_array_equal(batch[key], column, strict=True)


def test_records_of_one_size_but_not_one_layout_are_parsed(path):
    pairs = np.array([[1, 200], [200, 1]] * 50)
    for columns in ({"a": pairs[:, 0], "b": pairs[:, 1]}, {"pair": pairs}):
        tm.write_features(path, columns)
        [batch] = tm.read_features(path, shuffle=False, preload=False).as_numpy_iterator()
        assert np.array_equal(np.column_stack(list(batch.values())), pairs)


def plain_buffer(count, capacity):
    return np.array(next(iter(tf.data.Dataset.range(count).shuffle(capacity, 0).batch(count))))


def statistics(order, batch_size):
    """Returns how far records move, how often near ones share a batch, and a batch's spread."""
    places = np.argsort(order)
    batches = places // batch_size
    together = np.mean([(batches[gap:] == batches[:-gap]).mean() for gap in range(1, 200)])
    whole = order[: len(order) - len(order) % batch_size].reshape(-1, batch_size)
    return np.abs(places - np.arange(len(order))).mean(), together, whole.std(axis=1).mean()


@pytest.mark.parametrize("batch_size", [128, 1024])
@pytest.mark.parametrize("shape", [(4, 3, 1), (28, 28, 1), SMALL])
def test_it_mixes_as_a_plain_buffer_of_its_capacity_does_or_better(path, shape, batch_size):
    count, waiting = (60_000, 10_000) if shape != SMALL else (24_000, 4000)
    write(path, count, shape)

    ours = statistics(read(path, batch_size, min_after_dequeue=waiting)[0], batch_size)

    moved, together, spread = np.divide(
        ours, statistics(plain_buffer(count, waiting + 3 * batch_size), batch_size)
    )
    assert 1 <= moved < 1.7 and 1 <= spread < 1.7
    assert together < 1.5


@given(
    count=st.integers(1, 200_000),
    capacity=st.integers(1, 50_000),
    record_bytes=st.integers(17, 4608),
)
def test_every_step_is_small_and_every_record_is_drawn_from_the_capacity(
    count, capacity, record_bytes
):
    layout = hands.Layout.of(count, min(capacity, count), record_bytes)
    steps = layout.steps(layout.stride if layout.hand == 1 else layout.deal)

    assert steps[:, -1].sum() == count
    assert layout.held - layout.stride >= capacity or layout.held > count - layout.deal
    assert (layout.held if layout.hand == 1 else layout.deal) * record_bytes <= 6 * 2**20


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_the_default_buffer_keeps_to_its_budget_and_reads_all_over_instead(
    path, monkeypatch, compression
):
    monkeypatch.setattr(limits, "BUFFER_BYTES", 2**19)
    write(path, 1000, LARGE, num_shards=50 if compression else 1, compression=compression)
    shards = ShardSet.of(path)

    capacities = [
        make_plan(shards, Request(batch_size=8, shuffle=True, min_after_dequeue=asked)).capacity
        for asked in (None, 500)
    ]
    numbers = read(path, 8, preload=False)[0]

    assert capacities == [int(2**19 / shards.mean_record_bytes), 524]
    assert sorted(numbers) == list(range(1000))
    assert np.abs(numbers - np.arange(1000)).mean() > 250  # A full shuffle gives 333.


@pytest.mark.parametrize("subset", [slice(0, 40), np.arange(40)])
def test_the_budgets_go_by_the_size_of_the_records_that_are_read(path, monkeypatch, subset):
    for name in ("BUFFER_BYTES", "PRELOAD_BYTES"):
        monkeypatch.setattr(limits, name, 3_000_000)
    tm.write_features(path, {"blob": [bytes(290_000)] * 40 + [b"x"] * 8000})
    shards = ShardSet.of(path)
    request = Request(batch_size=1, shuffle=True, subset=subset, preload="auto")

    plan = make_plan(shards, request)

    assert 10 <= plan.capacity <= 11
    assert not request.preloads(shards, plan.share.rows)


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("row", [700, 1290])
@pytest.mark.parametrize(("shape", "classes"), [(SMALL, 10), (SMALL, 1000), (LARGE, 1000)])
def test_one_other_label_is_noticed_before_its_record_comes(path, shape, classes, row, compression):
    images, labels = write(path, 1300, shape, classes, compression=compression)
    datasets = [
        tm.input_fn(path, 10, shuffle=False, preload=False, subset=slice(first, None))
        for first in (0, 690)
    ]
    other = path.parent / "other" / path.name
    tm.write_images(other, images, labels ^ (np.arange(1300) == row), compression=compression)
    shutil.copy(other, path)

    for first, dataset in zip((0, 690), datasets, strict=True):
        seen = []
        with pytest.raises(tf.errors.OpError, match=f"{path}.*not the file"):
            for _, batch in dataset:
                seen += batch.numpy().tolist()
        assert seen == labels[first:row][: len(seen)].tolist()


@pytest.mark.parametrize("version", [1, 2])
def test_a_folder_that_is_converted_again_while_it_streams_gives_an_error(tmp_path, version):
    np.savez(tmp_path / "a.npz", x=numbered_images(600), y=np.arange(600) % 10)
    train = tmp_path / "out" / "train.tfrecords"
    tm.convert(train.parent, tmp_path / "a.npz", 100)
    if version == 1:
        as_version_1(train)
    dataset = tm.input_fn(train, preload=False)
    assert sum(len(labels) for _, labels in dataset) == 500

    tm.convert(train.parent, tmp_path / "a.npz", 50)

    with pytest.raises(tf.errors.OpError, match=f"{train}.*converted again"):
        next(iter(dataset))


PEAK = """
import resource, sys, tensorflow as tf, tfrecord_mnist as tm
def first_batch(path):
    if sys.argv[2] == "eager":
        return next(iter(tm.input_fn(path, preload=True)))
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        dataset = tm.input_fn(path, preload=True)
        return session.run(tf.compat.v1.data.make_one_shot_iterator(dataset).get_next())
def peak():
    return int(next(s for s in open("/proc/self/status") if "VmHWM" in s).split()[1]) * 1024
first_batch(sys.argv[1] + "/small.tfrecords")
before = peak()
first_batch(sys.argv[1] + "/train.tfrecords")
print(peak() - before)
"""


@pytest.mark.parametrize("mode", ["eager", "session"])
def test_preloading_holds_the_set_about_twice_at_most(path, mode):
    write(path.with_stem("small"), 1000)
    images, _ = write(path, 65_000)

    done = run_command("python", "-c", PEAK, path.parent, mode)

    assert int(done.stdout) < 2.3 * images.nbytes


@pytest.mark.parametrize("read_with", ["input_fn", "read_features", "Records"])
def test_a_subset_may_be_record_numbers_or_a_mask(path, read_with):
    tm.write_images(path, numbered_images(50), np.arange(50))

    def labels(subset, **options):
        if read_with == "Records":
            batches = tm.Records(path).batches(subset=subset, **options)
        else:
            batches = getattr(tm, read_with)(path, subset=subset, **options).as_numpy_iterator()
        [batch] = batches
        return (batch[1] if read_with == "input_fn" else batch["label"]).tolist()

    for preload in (True, False):
        assert sorted(labels([7, 3, 7, 49], preload=preload)) == [3, 7, 7, 49]
        assert labels(np.arange(50) % 20 == 1, shuffle=False, preload=preload) == [1, 21, 41]
    for subset, message in [
        ([50], "record 50"),
        ([], "holds none"),
        ([3, 1], "sort"),
        (0.5, "list"),
    ]:
        with pytest.raises(ValueError, match=message):
            labels(subset, shuffle=False)
