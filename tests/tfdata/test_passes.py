"""Each pass has a new order, and no way of splitting by position leaks records unsaid."""

import itertools

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfrecord_mnist as tm

from helpers import write_numbered

SMALL, LARGE = (4, 3, 1), (40, 40, 3)


def flat(batches):
    labels = [each["label"] if isinstance(each, dict) else each[1] for each in batches]
    return np.concatenate(labels).tolist()


def test_an_epoch_loop_over_records_reaches_what_drop_remainder_drops(path):
    write_numbered(path, 150)
    records = tm.Records(path)
    passes = [flat(records.batches(100, drop_remainder=True)) for _ in range(12)]
    assert set(itertools.chain(*passes)) == set(range(150))
    for given in ({"seed": 0}, {"start_step": 0}):
        assert flat(records.batches(100, drop_remainder=True, **given)) == passes[0]
    again = tm.Records(path)
    assert [flat(again.batches(100, drop_remainder=True)) for _ in range(12)] == passes


def test_workers_share_out_each_new_order_whatever_else_they_read(path):
    write_numbered(path, 100)
    chief, other = tm.Records(path), tm.Records(path)
    orders = set()
    for _ in range(3):
        next(chief.batches())
        next(chief.batches(worker=(0, 3), subset=slice(10)))
        owners = enumerate([chief, other, other])
        seen = [row for i, each in owners for row in flat(each.batches(9, worker=(i, 3)))]
        assert sorted(seen) == list(range(100))
        orders.add(tuple(seen))
    assert len(orders) == 3


@pytest.mark.parametrize(
    ("reader", "shape", "shards", "preload"),
    [
        (tm.input_fn, SMALL, 1, True),
        (tm.read_features, SMALL, 1, True),
        (tm.input_fn, SMALL, 3, False),
        (tm.read_features, LARGE, 3, False),
    ],
)
def test_each_iterator_of_an_endless_dataset_has_a_new_order(path, reader, shape, shards, preload):
    write_numbered(path, 100, shape, num_shards=shards)

    def passes(**options):
        dataset = reader(path, 10, num_epochs=None, preload=preload, **options)
        return [flat(dataset.take(10)) for _ in range(3)]

    first, second, third = passes()
    assert first != second != third != first
    assert sorted(second) == sorted(third) == list(range(100))
    assert passes() == [first, second, third]
    assert passes(seed=0) == passes(start_step=0) == [first] * 3


def test_workers_of_an_endless_dataset_share_out_each_new_order(path):
    write_numbered(path, 100)
    datasets = [tm.input_fn(path, 10, num_epochs=None).shard(2, index) for index in range(2)]
    for index in range(2):
        context = tf.distribute.InputContext(2, index, 2)
        datasets.append(tm.input_fn(path, 20, num_epochs=None, input_context=context))
    passes = [[flat(each.take(5)) for each in datasets] for _ in range(2)]
    assert all(sorted(a + b) == sorted(c + d) == list(range(100)) for a, b, c, d in passes)
    assert all(before != after for before, after in zip(*passes, strict=True))


DERIVED = {
    "itself": lambda dataset: dataset,
    "map": lambda dataset: dataset.map(lambda *batch: batch),
    "unbatch": lambda dataset: dataset.unbatch(),
    "chain": lambda dataset: dataset.prefetch(1).take(8).cache().enumerate(),
    "apply": lambda dataset: dataset.apply(tf.data.experimental.assert_cardinality(10)),
}


@pytest.mark.parametrize("derive", DERIVED.values(), ids=DERIVED)
def test_splitting_a_dataset_that_reshuffles_is_refused(path, derive):
    write_numbered(path, 100)
    for dataset in (
        tm.input_fn(path, 10),
        tm.read_features(path, 10, seed=1),
        tm.input_fn(path, 10, num_epochs=None),
    ):
        with pytest.raises(ValueError, match="subset"):
            derive(dataset).skip(2)
        derive(dataset).shard(2, 0)
        with pytest.raises(ValueError, match="subset"):
            derive(dataset).shard(2, 1)


def test_skip_works_where_it_leaks_nothing(path):
    write_numbered(path, 100)
    assert flat(tm.input_fn(path, 10, shuffle=False).skip(2)) == list(range(20, 100))
    endless = tm.input_fn(path, 10, num_epochs=None, seed=0)
    assert sorted(flat(endless.take(2)) + flat(endless.skip(2).take(8))) == list(range(100))
    later = tm.input_fn(path, 10, num_epochs=None).skip(10)
    assert flat(later.take(3)) == flat(endless.skip(10).take(3))
    assert list(tf.data.Dataset.range(3).map(lambda x: x).skip(2)) == [2]


def test_keras_splits_it_without_overlap(path):
    write_numbered(path, 100)
    left, right = keras.utils.split_dataset(tm.input_fn(path, 10).unbatch(), 0.8)
    assert sorted(flat(left.batch(7)) + flat(right.batch(7))) == list(range(100))


def test_later_stages_may_branch_in_python_inside_a_function(path):
    write_numbered(path, 100)

    def odd(_, label):
        if label % 2 == 1:
            return 1
        return 0

    @tf.function
    def count():
        examples = tm.input_fn(path, 10, num_epochs=None).take(10).unbatch()
        return examples.map(odd).reduce(0, lambda a, b: a + b)

    assert count() == 50


SPECIES = np.array(["cat", "dog", "emu", "fox"])


@pytest.mark.parametrize(
    ("column", "options", "manifest"),
    [
        (SPECIES, {}, True),
        (SPECIES, {"num_shards": 3}, False),
        (SPECIES, {"compression": "gzip"}, True),
        (np.float32([0, 1, 2, 3]), {}, True),
        (np.array([f"class {number}" for number in range(400)]), {}, True),
    ],
)
def test_rows_sorted_by_any_label_are_mixed(path, column, options, manifest):
    count = 20_000
    kinds = column.repeat(count // len(column)).tolist()
    others = {"row": np.arange(count, dtype=np.float32), "class": np.arange(count) % 3}
    tm.write_features(path, {"kind": kinds, **others}, **options)
    if not manifest:
        (path.parent / "_train.manifest.json").unlink()
    [batch] = tm.read_features(path, min_after_dequeue=500).take(1)
    assert set(batch["row"].numpy() // 5000) == {0, 1, 2, 3}


def test_one_compressed_file_per_text_label_is_mixed(tmp_path):
    for name in SPECIES.tolist():
        tm.write_features(tmp_path / f"{name}.tfrecords", {"y": [name] * 5000}, compression="gzip")
    [batch] = tm.read_features(tmp_path / "*.tfrecords", min_after_dequeue=0, read_threads=1).take(
        1
    )
    assert len(set(batch["y"].numpy())) == 4


def test_mixed_text_labels_keep_the_buffer_that_was_asked_for(path):
    kinds = np.random.default_rng(0).choice(SPECIES, 20_000).tolist()
    tm.write_features(path, {"kind": kinds, "row": np.arange(20_000, dtype=np.float32)})
    [batch] = tm.read_features(path, min_after_dequeue=500).take(1)
    assert batch["row"].numpy().max() < 5000
