import csv
import io
import itertools
import multiprocessing
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import tfrecord_mnist as tm

from helpers import run_command, tf_write, write_numbered


def labels(batches):
    return [batch["label"].tolist() for batch in batches]


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_records_are_found_by_number_slice_and_list(path, compression):
    images = write_numbered(path, 300, num_shards=3, compression=compression)
    records = tm.Records(path)
    assert len(records) == records.info.count == 300
    for which in [
        7,
        -1,
        np.int32(200),
        slice(90, 210),
        slice(None, None, -7),
        [299, 1, 1, 150],
        [],
    ]:
        assert np.array_equal(records[which]["image_raw"], images[which])
        assert np.array_equal(records[which]["label"], np.arange(300)[which])
    assert records[7]["image_raw"].flags.writeable
    assert [each["label"] for each in records.__getitems__([5, 2])] == [5, 2]


@pytest.mark.parametrize(
    ("which", "error"),
    [
        (3, IndexError),
        ([0, -4], IndexError),
        (1.0, TypeError),
        ([True], TypeError),
        ("label", TypeError),
    ],
)
def test_a_bad_index_is_refused(path, which, error):
    write_numbered(path, 3)
    with pytest.raises(error):
        tm.Records(path)[which]


def test_info_has_features_and_class_names(path):
    write_numbered(path, 2, class_names=["cat", "dog"])
    info = tm.Records(path).info
    assert info.class_names == {0: "cat", 1: "dog"}
    assert (info.features["image_raw"].dtype, info.features["image_raw"].shape) == (
        "uint8",
        (4, 3, 1),
    )


def test_a_key_that_only_the_last_record_has_is_not_dropped(path):
    tf_write(path, [{"a": 1}] * 20_000 + [{"a": [1, 2], "late": 0.5}])
    records = tm.Records(path)
    assert records[-1]["late"] == 0.5
    assert records[0].keys() == {"a"}
    assert records[0]["a"].tolist() == [1]


def test_plain_strings_are_bytes_and_not_empty_examples(path):
    records = tm.Records(tf_write(path, [b"\x10\x01", b"hello"]))
    assert [records.raw(0), records.raw(-1)] == [b"\x10\x01", b"hello"]
    with pytest.raises(tm.DataError, match="raw"):
        records[0]


@pytest.mark.parametrize("preload", [True, False])
def test_each_epoch_is_a_new_shuffle_of_the_whole_set(path, preload):
    images = write_numbered(path, 1001, num_shards=4)
    batches = list(tm.Records(path).batches(64, num_epochs=2, preload=preload))
    assert [len(batch["label"]) for batch in batches] == [64] * 31 + [18]
    seen = np.concatenate(labels(batches))
    assert np.array_equal(np.concatenate([batch["image_raw"] for batch in batches]), images[seen])
    first, second = seen.reshape(2, -1).tolist()
    assert sorted(first) == sorted(second) == list(range(1001))
    assert first != second
    assert abs(np.corrcoef(first, range(1001))[0, 1]) < 0.1


def test_the_order_follows_the_seed_alone(path):
    write_numbered(path, 100)
    records = tm.Records(path)
    assert labels(records.batches(7, seed=1)) == labels(records.batches(7, seed=1, preload=False))
    assert labels(records.batches(7, seed=1)) != labels(records.batches(7, seed=2))
    assert labels(
        records.batches(4, shuffle=False, subset=slice(-10, None), drop_remainder=True)
    ) == [[90, 91, 92, 93], [94, 95, 96, 97]]


@pytest.mark.parametrize("workers", [1, 3])
def test_a_run_resumes_with_any_number_of_workers(path, workers):
    write_numbered(path, 50)
    records = tm.Records(path)
    whole = labels(records.batches(8, num_epochs=5))
    parts = [
        labels(records.batches(8, num_epochs=5, start_step=9, worker=(i, workers)))
        for i in range(workers)
    ]
    assert [list(itertools.chain(*step)) for step in zip(*parts, strict=True)] == whole[9:]


def test_a_late_start_skips_no_epoch_by_reading(path):
    write_numbered(path, 50)
    batches = [tm.Records(path).batches(8, num_epochs=None, start_step=10**15 + k) for k in (0, 1)]
    next(batches[0])
    assert labels([next(batches[0])]) == labels([next(batches[1])])


def test_ragged_features_are_batched_as_lists(path):
    tm.write_features(path, {"x": [[1], None, [2, 3]]})
    first, second = tm.Records(path).batches(2, shuffle=False)
    assert (first["x"][0].tolist(), first["x"][1], second["x"][0].tolist()) == ([1], None, [2, 3])


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("workers", ["threads", "fork", "spawn"])
def test_workers_can_share_it(path, workers, compression):
    write_numbered(path, 2000, num_shards=4, compression=compression)
    records = tm.Records(path)
    records[0], next(records.batches())
    assert len(pickle.dumps(records)) < 20_000
    rows = np.random.default_rng(0).permutation(2000).reshape(40, -1)
    with (
        ThreadPoolExecutor(4)
        if workers == "threads"
        else multiprocessing.get_context(workers).Pool(2) as pool
    ):
        assert labels(pool.map(records.__getitem__, rows)) == rows.tolist()


def test_it_never_imports_tensorflow(path):
    write_numbered(path, 40)
    code = (
        f"import sys, tfrecord_mnist as tm; r = tm.Records({str(path)!r}); r[0]; list(r.batches());"
        f"tm.read_data_sets({str(path.parent)!r}, validation_size=1);"
        "print('tensorflow' in sys.modules)"
    )
    assert run_command("python", "-c", code).stdout == "False\n"


def test_every_file_of_other_tools_opens_with_its_count(corpus):
    with open(corpus / "SOURCES.tsv") as file:
        rows = [row for row in csv.DictReader(file, delimiter="\t") if row["kind"] == "tfrecord"]
    assert rows
    for row in rows:
        records = tm.Records(corpus / row["file"])
        assert len(records) == int(row["records"])
        assert records.raw(-1)
        keys = {
            each.rsplit(":", 1)[0].removeprefix("list:") for each in row["features"].split("; ")
        }
        if "not tf.train.Example" in row["features"]:
            with pytest.raises(tm.DataError):
                records[0]
        else:
            assert records[:].keys() == keys


def test_the_tfds_shard_holds_the_bundled_test_set(corpus, mnist):
    theirs = tm.Records(corpus / "tensorflow_datasets__mnist-test.tfrecord-00000-of-00001")
    ours = tm.Records(mnist / "test.tfrecords")
    assert sorted(
        (Image.open(io.BytesIO(each["image"])).tobytes(), each["label"]) for each in theirs
    ) == sorted((each["image_raw"].tobytes(), each["label"]) for each in ours)


def test_info_counts_the_labels_of_whole_splits(path):
    tm.write_images(path, np.zeros((4, 2, 2), np.uint8), [7, 7, 0, 7], num_shards=2)
    tm.write_features(path.with_name("other"), {"x": [1.0]})

    assert list(tm.Records(path).info.label_counts.items()) == [(0, 1), (7, 3)]
    assert tm.Records(path.with_name("train-00000-of-00002.tfrecords")).info.label_counts is None
    assert tm.Records(path.with_name("other")).info.label_counts is None


@pytest.mark.parametrize(
    "column",
    [
        *(
            np.array([1, 0], each)
            for each in ("bool", "uint8", "int64", "uint64", "f2", "f4", "f8")
        ),
        *(np.ones((2, 2, 3), each) for each in ("bool", "uint8", "int16", "f2", "f4", "f8")),
        np.array([[-(2**63)], [2**63 - 1]]),
        np.array([np.nan, -np.inf], "f4"),
        np.ones((2, 0), "f4"),
        [np.ones(2, "u1"), np.ones(3, "u1")],
        [np.ones((1, 2), "i4"), np.ones((2, 2), "i4")],
        [[1, 2], []],
        [3, None],
        ["é", ""],
        [b"", b"\xff"],
        [["a"], ["b", "c"]],
    ],
    ids=str,
)
def test_one_record_alone_is_what_it_is_among_others(path, column):
    tm.write_features(path, {"x": column, "y": [1, 2]})
    records = tm.Records(path)

    for row, among_others in enumerate(records):
        alone = records[row]
        assert repr(alone) == repr(among_others)
        assert not isinstance(alone.get("x"), np.ndarray) or alone["x"].flags.writeable


def test_rare_keys_cost_memory_by_their_values_and_not_by_their_number(path):
    random = np.random.default_rng(0)
    keys = random.integers(0, 500, (16_000, 3)).tolist()
    rows = [{f"k{key}": key + row for key in own} for row, own in enumerate(keys)]
    theirs = tf_write(path.with_name("theirs"), rows)
    write, open_records = tm.write_features, tm.Records

    tracemalloc.start()
    try:
        write(path, iter(rows))
        records = open_records(theirs)
        batch = next(records.batches(100, shuffle=False, start_step=3))
        assert list(records) == rows
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert peak < 8 * 500 * len(rows) / 2  # Half of one number for each key in each record.
    assert path.read_bytes() == theirs.read_bytes()
    assert batch == {key: [row.get(key) for row in rows[300:400]] for key in records.info.features}
