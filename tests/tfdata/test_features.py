import numpy as np
import pytest
import tensorflow as tf

import tfrecord_mnist as tm
from tfrecord_mnist.store.shards import ShardSet
from tfrecord_mnist.tfdata import buffer

from helpers import numbered_images, tf_feature, tf_write


def only_batch(files, **options):
    """Returns the batch, which must be the same preloaded and streamed."""
    [batch], [streamed] = (
        tm.read_features(files, shuffle=False, **{"preload": each, **options})
        for each in (True, False)
    )
    assert batch.keys() == streamed.keys()
    for key in batch:
        parts = (tf.nest.flatten(each[key], expand_composites=True) for each in (batch, streamed))
        assert all(map(np.array_equal, *parts))
    return batch


def test_specs_are_applied_after_batching(path):
    tm.write_features(path, [{"ft": [1.0, 2.0], "n": 5}, {}, {"ft": [3.0]}])
    specs = {"ft": tf.io.VarLenFeature(tf.float32), "n": tf.io.FixedLenFeature([], tf.int64, -7)}
    batch = only_batch(path, features=specs)
    assert batch["ft"].indices.numpy().tolist() == [[0, 0], [0, 1], [2, 0]]
    assert batch["ft"].values.numpy().tolist() == [1, 2, 3]
    assert batch["n"].numpy().tolist() == [5, -7, -7]
    ragged = only_batch(path, features={"ft": tf.io.RaggedFeature(tf.float32)})
    assert ragged["ft"].to_list() == [[1, 2], [], [3]]
    with pytest.raises(tm.DataError, match="not every record has 'n'"):
        tm.read_features(path, features={"n": tf.io.FixedLenFeature([], tf.int64)})


@pytest.mark.parametrize(
    "options", [{"preload": True}, {"preload": False}, {"preload": False, "drop_remainder": True}]
)
def test_dense_features_keep_their_dtype_and_shape(path, options):
    values = np.random.default_rng(0).uniform(0, 100, (6, 2, 3))
    columns = {
        name: values.astype(name)
        for name in ["bool", "uint8", "int16", "uint64", "float16", "float32", "float64"]
    }
    columns |= {"single": values[:, 0, 0], "nothing": np.zeros((6, 0, 2), np.int32)}
    tm.write_features(path, columns)
    batch = only_batch(path, batch_size=6, **options)
    assert batch.keys() == columns.keys()
    for key, column in columns.items():
        assert batch[key].numpy().dtype == column.dtype
        assert np.array_equal(batch[key], column)


@pytest.mark.parametrize("preload", [True, False])
def test_columns_of_one_dtype_stay_apart_and_in_their_rows(path, preload):
    rows = np.arange(300)
    kinds = [("float32", ()), ("int64", ()), ("uint16", (2,)), ("float32", (5,)), ("bool", ())]
    draw = np.random.default_rng(0)
    columns = {
        f"c{number}": draw.integers(0, 4, (300, *shape)).astype(dtype)
        for number, (dtype, shape) in enumerate(kinds * 3)
    }
    tm.write_features(path, columns | {"row": rows})

    batches = list(tm.read_features(path, 7, num_epochs=2, preload=preload).as_numpy_iterator())

    order = np.concatenate([batch["row"] for batch in batches])
    assert sorted(order) == sorted([*rows, *rows])
    for key, column in columns.items():
        found = np.concatenate([batch[key] for batch in batches])
        assert found.dtype == column.dtype and np.array_equal(found, column[order])


@pytest.mark.parametrize("dtype", ["float32", "float64", "uint8", "int32", "bool"])
def test_other_features_come_back_ragged(path, dtype):
    def value(*shape):
        return (np.arange(np.prod(shape, dtype=int)).reshape(shape) + 1.1).astype(dtype)

    columns = {
        "list": [value(2), None, value(1)],
        "boxes": [value(2, 6), [], value(1, 6)],
        "images": [value(2, 3, 2), value(1, 4, 2), None],
        "inner": [value(2, 1), value(2, 3), value(2, 0)],
        "optional": [None, value(2, 2), value(2, 2)],
        "single": [None, value(), None],
    }
    tm.write_features(path, columns)
    batch = only_batch(path)
    assert batch["boxes"].shape.as_list() == [3, None, 6]
    for key, column in columns.items():
        assert batch[key].dtype == dtype
        assert batch[key].to_list() == [
            [] if each is None else np.atleast_1d(each).tolist() for each in column
        ]


def test_raw_images_of_varying_size_keep_their_shape(path):
    images = [numbered_images(1, shape)[0] for shape in [(2, 3, 1), (1, 2, 3)]]
    tm.write_images(path, images, [0, 1])
    assert only_batch(path)["image_raw"].to_list() == [each.tolist() for each in images]


def test_the_schema_comes_from_all_records(path):
    tf_write(path, [{"a": 1, "b": b"x"}] * 20_000 + [{"a": [1, 2], "b": b"y", "late": 0.5}])
    batch = only_batch(path, subset=slice(-2, None))
    assert batch["a"].to_list() == [[1], [1, 2]]
    assert batch["late"].to_list() == [[], [0.5]]
    assert batch["b"].numpy().tolist() == [b"x", b"y"]


def test_a_key_of_two_kinds_and_records_that_are_no_examples_are_errors(path):
    with pytest.raises(tm.DataError, match="'a' differs in type"):
        tm.read_features(tf_write(path, [{"a": 1}, {"a": 0.5}]))
    with pytest.raises(tm.DataError, match="raw"):
        tm.read_features(tf_write(path, [b"\x10\x01"]))


def test_sequence_examples_keep_their_feature_lists(path):
    def sequence(**lists):
        return tf.train.SequenceExample(
            context={"feature": {"id": tf_feature(7)}},
            feature_lists={
                "feature_list": {
                    key: {"feature": list(map(tf_feature, steps))} for key, steps in lists.items()
                }
            },
        ).SerializeToString()

    tf_write(
        path, [sequence(one=[1, 2], two=[[1, 2]], some=[[1], [2, 3]], id=[4]), sequence(one=[3])]
    )
    batch = only_batch(path)
    assert batch.pop("id").numpy().tolist() == [7, 7]
    assert {key: value.to_list() for key, value in batch.items()} == {
        "one": [[1, 2], [3]],
        "two": [[[1, 2]], []],
        "some": [[[1], [2, 3]], []],
        "id/feature_list": [[4], []],
    }
    padded = only_batch(path, features={"one": tf.io.FixedLenSequenceFeature([], tf.int64)})
    assert padded["one"].numpy().tolist() == [[1, 2], [3, 0]]
    assert [step.tolist() for step in tm.Records(path)[0]["some"]] == [[1], [2, 3]]


def test_the_order_is_input_fns(path):
    tm.write_images(path, numbered_images(500), np.arange(500), num_shards=3)
    options = {"batch_size": 32, "num_epochs": None, "start_step": 20, "min_after_dequeue": 50}
    expected = [y.numpy().tolist() for _, y in tm.input_fn(path, **options).take(20)]
    for more in ({"preload": True}, {"preload": False}):
        assert [
            each["label"].numpy().tolist()
            for each in tm.read_features(path, **options, **more).take(20)
        ] == expected


def test_other_tools_files_give_all_their_features(corpus):
    audio = only_batch(corpus / "audioset__00.tfrecord")
    assert audio["audio_embedding"].row_lengths().numpy().tolist() == [10, 10, 10]
    iris = only_batch(corpus / "spotify-tensorflow__part-00000-of-00003.tfrecords")
    assert sum(len(value.flat_values) for key, value in iris.items() if "class_name" in key) == 6


@pytest.mark.parametrize(("dtype", "held"), [(np.int64, tf.string), (np.float32, tf.float32)])
def test_the_buffer_holds_whichever_form_of_a_record_is_smaller(path, monkeypatch, dtype, held):
    tm.write_features(path, {"x": np.ones((10, 500), dtype), "n": 100 * np.arange(10)})
    fill, seen = buffer.Whole.fill, []

    def noted(self, rows, key):
        seen.extend(rows.element_spec)
        return fill(self, rows, key)

    monkeypatch.setattr(buffer.Whole, "fill", noted)

    [batch] = tm.read_features(path, preload=False)

    assert seen[-1].dtype == held
    assert batch["x"].numpy().tolist() == [[1] * 500] * 10


@pytest.mark.parametrize("values", [lambda n: [n], lambda n: [n] * (1 + n % 2)])
def test_preloading_refuses_a_stale_shard_that_opening_cannot_tell(path, values):
    rows = [{"x": values(n % 100)} for n in range(2000)]
    tm.write_features(path, rows)
    rows[500], rows[502] = rows[502], rows[500]  # Outside the fingerprint.
    tm.write_features(path.with_name("other"), rows)
    path.with_name("other").replace(path)

    with pytest.raises(tm.DataError, match="other records than its manifest"):
        tm.read_features(path)


def test_a_wide_table_is_sliced_like_a_narrow_one(path):
    columns = {f"c{i}": np.arange(40, dtype=np.float32) * i for i in range(90)}
    tm.write_features(path, columns)

    [batch] = tm.read_features(path, shuffle=False, preload=False).as_numpy_iterator()

    assert len(ShardSet.of(path).survey.places) == 90
    np.testing.assert_equal(batch, columns)
    np.testing.assert_equal(tm.Records(path)[:], columns)
