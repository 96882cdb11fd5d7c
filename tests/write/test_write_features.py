import tracemalloc

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from PIL import Image

import tfrecord_mnist as tm
from tfrecord_mnist import limits
from tfrecord_mnist.write import batching

DTYPES = [
    "bool",
    "int8",
    "uint8",
    "int16",
    "uint16",
    "int32",
    "uint32",
    "int64",
    "float16",
    "float32",
    "float64",
]


def same(a, b):
    a, b = np.asarray(a), np.asarray(b)
    return (a.dtype, a.shape) == (b.dtype, b.shape) and np.array_equal(a, b, equal_nan=True)


@st.composite
def examples(draw):
    kinds = draw(
        st.lists(st.tuples(st.sampled_from(DTYPES), st.integers(0, 3)), min_size=1, max_size=3)
    )
    values = {
        f"k{'/x' * number}": arrays.arrays(
            dtype, arrays.array_shapes(min_dims=rank, max_dims=rank, min_side=0, max_side=3)
        )
        for number, (dtype, rank) in enumerate(kinds)
    }
    return draw(st.lists(st.fixed_dictionaries({}, optional=values), min_size=1, max_size=20))


@given(rows=examples(), shards=st.integers(1, 3))
def test_arrays_come_back_with_their_dtype_and_shape(tmp_path_factory, rows, shards):
    folder = tmp_path_factory.mktemp("features")
    written = [
        tm.write_features(folder / engine, iter(rows), num_shards=shards, engine=engine)
        for engine in ("numpy", "tensorflow")
    ]
    for ours, theirs in zip(written[0].shards, written[1].shards, strict=True):
        assert (folder / ours).read_bytes() == (folder / theirs).read_bytes()
    for row, read in zip(rows, tm.Records(folder / "numpy"), strict=True):
        assert read.keys() == row.keys()
        assert all(same(read[key], row[key]) for key in row)


@pytest.mark.parametrize("dtype", [*DTYPES, "uint64", ">i4", ">f8"])
@pytest.mark.parametrize("shape", [(), (1,), (2, 3)])
def test_columns_come_back_as_one_array(path, dtype, shape):
    column = np.random.default_rng(0).uniform(0, 100, (40, *shape)).astype(dtype)
    tm.write_features(path, {"x": column})
    assert same(tm.Records(path)[:]["x"], column.astype(column.dtype.name))


def test_python_values_lose_nothing(path):
    row = {
        "float": 0.1,
        "huge": 1e300,
        "int": -(2**63),
        "flag": True,
        "text": "naïve\0",
        "bytes": b"\xff\0",
        "words": ["a", "", "b\0"],
        "mixed": [1, 2.5],
        "nested": [[1, 2], [3, 2**62 + 1]],
    }
    tm.write_features(path, [row])
    read = {
        key: getattr(value, "tolist", lambda v=value: v)()
        for key, value in tm.Records(path)[0].items()
    }
    assert read == row
    assert [type(read[key]) for key in ("flag", "text", "bytes")] == [bool, str, bytes]


def test_stock_tensorflow_parses_the_result(path):
    tm.write_features(path, {"x": [0.1], "n": [[1, 2]], "s": ["é"]})
    specs = {
        "x": tf.io.FixedLenFeature([], tf.float32),
        "x/float64": tf.io.FixedLenFeature([], tf.string),
        "n": tf.io.FixedLenFeature([2], tf.int64),
        "s": tf.io.FixedLenFeature([], tf.string),
    }
    [parsed] = [tf.io.parse_single_example(each, specs) for each in tf.data.TFRecordDataset(path)]
    assert parsed["x"] == np.float32(0.1)
    assert tf.io.decode_raw(parsed["x/float64"], tf.float64).numpy().tolist() == [0.1]
    assert (parsed["n"].numpy().tolist(), parsed["s"].numpy()) == ([1, 2], "é".encode())


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([np.uint64(1), np.uint64(2**63)], "example 1: 9223372036854775808 does not fit int64"),
        ([[1], [2, 2**64]], "example 1: 18446744073709551616 does not fit int64"),
        ([0.5, 2**53 + 1], "example 1: 9007199254740993 does not fit float64"),
        ([1, "a"], "example 1: a str follows"),
        ([b"a", "a"], "example 1: a str follows"),
        ([1, [1, 2]], "example 1: it has shape"),
        ([[[1], [2, 3]]], "example 0: its rows differ in length"),
        ([1j], "not a real number"),
        ([{"a": 1}], "a dict is not"),
        ([[1, None]], "NoneType"),
        ([np.datetime64("2020")], "not a real number"),
        ([np.longdouble(1)], "cannot be stored"),
        ([np.ma.array([1, 2], mask=[0, 1])], "masked"),
    ],
)
def test_what_would_lose_data_is_refused_by_example(path, values, message):
    with pytest.raises(ValueError, match=message):
        tm.write_features(path, ({"x": value} for value in values))
    assert not path.exists()


def test_a_later_block_is_held_to_the_first_ones_dtype(path, monkeypatch):
    monkeypatch.setattr(limits, "BLOCK_RECORDS", 2)
    tm.write_features(path, ({"x": x} for x in [[], [], [0.5], [], [1], [2, 3]]))
    assert [each.tolist() for each in tm.Records(path)[:]["x"]] == [[], [], [0.5], [], [1], [2, 3]]
    with pytest.raises(ValueError, match=r"example 3: 0\.5 does not fit int64"):
        tm.write_features(path, ({"x": x} for x in [1, 2, 3.0, 0.5]))


def test_columns_of_different_lengths_are_refused(path):
    with pytest.raises(ValueError, match="'a' has 2 and 'b' has 1"):
        tm.write_features(path, {"a": [1, 2], "b": [1]})


@pytest.mark.parametrize("other", ["x/float64", "x/shape"])
def test_a_key_that_another_feature_needs_is_refused(path, other):
    with pytest.raises(ValueError, match="both need the key"):
        tm.write_features(path, [{"x": np.zeros((1, 1)), other: 1}])


def test_a_generator_may_reuse_its_arrays(path):
    def rows():
        row = {"a": np.zeros(2), "b": [[0]]}
        for number in range(3):
            row["a"][:] = row["b"][0][0] = number
            yield row

    tm.write_features(path, rows())
    read = tm.Records(path)[:]
    assert read["a"][:, 0].tolist() == read["b"][:, 0, 0].tolist() == [0, 1, 2]


def test_a_stream_is_written_in_bounded_memory(path):
    rows = ({"x": np.full(2**15, number, np.float32)} for number in range(1000))  # 131 MB.
    tracemalloc.start()
    written = tm.write_features(path, rows, num_shards=3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert list(tm.Records(path).info.shards.values()) == [333, 333, 334]
    assert tm.Records(path)[999]["x"][0] == 999
    assert peak < written.file_bytes / 3


def boxes(count):
    return np.arange(count * 6, dtype=np.float32).reshape(count, 6) + 1


def test_boxes_are_padded_and_counted(path):
    rows = [{"boxes": []}, {"boxes": boxes(20)}, {}, {"boxes": boxes(2)}]
    tm.write_features(path, rows, pad_to={"boxes": 20})
    read = tm.Records(path)[:]
    assert read["boxes_count"].tolist() == [0, 20, 0, 2]
    assert read["boxes"].shape == (4, 20, 6)
    assert same(read["boxes"][3], np.concatenate([boxes(2), np.zeros((18, 6), np.float32)]))
    assert not read["boxes"][[0, 2]].any()


def test_one_box_too_many_names_the_example(path):
    with pytest.raises(ValueError, match=r"'boxes' of example 1: its shape \(21, 6\)"):
        tm.write_features(path, {"boxes": [boxes(1), boxes(21)]}, pad_to={"boxes": 20})
    with pytest.raises(ValueError, match="'boxs'"):
        tm.write_features(path, {"boxes": [boxes(1)]}, pad_to={"boxs": 20})


def test_text_is_padded_with_empty_strings(path):
    tm.write_features(path, {"words": [["a"], ["b", "c"]]}, pad_to={"words": 3})
    assert tm.Records(path)[:]["words"].tolist() == [["a", "", ""], ["b", "c", ""]]


@pytest.mark.parametrize("later", [np.ones((2, 6), np.float32), np.array([2**62 + 1]), ["a"]])
@pytest.mark.parametrize("pad_to", [None, {"x": 2}])
def test_a_first_block_of_empty_arrays_settles_nothing(path, monkeypatch, later, pad_to):
    monkeypatch.setattr(limits, "BLOCK_RECORDS", 1)
    values = [np.array([]), [], later]
    for data in ({"x": values}, ({"x": value} for value in values)):
        tm.write_features(path, data, pad_to=pad_to)
        read = tm.Records(path)[2]["x"][: len(later)]
        assert read.tolist() == np.asarray(later).tolist()
        assert read.dtype == getattr(later, "dtype", object)


def test_a_whole_column_sets_its_dtype(path):
    tm.write_features(path, {"x": [0, 1, 2.5], "y": [[0], [1], [2, 0.5]]}, num_shards=3)
    read = tm.Records(path)[:]
    assert (read["x"].tolist(), read["y"][2].tolist()) == ([0, 1, 2.5], [2, 0.5])


def test_arrays_in_nested_lists_keep_their_dtype(path):
    row = np.arange(3, dtype=np.float32)
    tm.write_features(path, [{"x": [[row, row]]}])
    assert same(tm.Records(path)[0]["x"], [[row, row]])


@pytest.mark.parametrize("kind", [tf.constant, Image.fromarray])
def test_tensors_and_pictures_count_towards_a_blocks_size(kind):
    rows = ({"x": kind(np.zeros((1024, 1024), np.uint8))} for _ in range(100))
    assert batching.next_block(rows, ())[1] == 4


def test_files_that_state_a_shared_shape_differently_open_together(tmp_path):
    tm.write_features(tmp_path / "a", {"x": np.ones((2, 2, 3), "f4")})
    tm.write_features(tmp_path / "b", [{"x": np.ones((2, 3), "f4")}])
    assert tm.Records(tmp_path / "*")[:]["x"].shape == (3, 2, 3)
