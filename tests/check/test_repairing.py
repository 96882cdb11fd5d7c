import gzip
import shutil

import numpy as np
import pytest

import tfrecord_mnist as tm

from damage import contents, flip, forget_manifests, payloads_of, stream
from helpers import write_numbered


@pytest.fixture
def output(tmp_path):
    return tmp_path / "repaired" / "new.tfrecords"


def test_intact_records_are_kept_and_the_input_is_not_touched(path, output):
    images = write_numbered(path, 10, class_names=["zero", "one"])
    flip(path, path.stat().st_size * 45 // 100)
    before = contents(path.parent)

    result = tm.repair(path, output)

    assert (result.kept, result.lost, result.lost_is_exact) == (9, 1, True)
    assert result.problems[0].stretch.record == 4
    records = tm.Records(output)
    np.testing.assert_array_equal(records[:]["image_raw"], np.delete(images, 4, axis=0))
    assert records.info.class_names == {0: "zero", 1: "one"}
    assert tm.verify(output).ok
    assert contents(path.parent) == {**before, "repaired": None}


def test_declared_dtypes_and_shapes_survive(path, output):
    data = {"m": np.arange(24, dtype=np.int16).reshape(4, 2, 3), "x": np.arange(4) / 7}
    tm.write_features(path, {**data, "text": ["a", "é", None, "ccc"]})
    declared = tm.Records(path).info.features
    flip(path, 20)

    tm.repair(path, output)

    records = tm.Records(output)
    assert records.info.features == declared
    assert records[:]["x"].tolist() == data["x"][1:].tolist()
    assert records[:]["text"] == ["é", None, "ccc"]


@pytest.mark.parametrize(
    "other", [{"m": np.ones((4, 6), int)}, {"m": np.full((1, 6), 300)}, {"z": [1]}]
)
def test_a_stale_manifests_dtypes_are_not_believed(path, output, other):
    tm.write_features(path, {"m": np.zeros((4, 2, 3), np.int8)}, class_names=["old"])
    tm.write_features(path.parent / "other" / "a", other)
    shutil.copy(path.parent / "other" / "a", path)

    result = tm.repair(path, output)

    records = tm.Records(output)
    assert {k: v.tolist() for k, v in records[:].items()} == {
        k: np.asarray(v).tolist() for k, v in other.items()
    }
    assert not records.info.class_names and "not carried over" in result.notes[0]


def test_a_split_keeps_the_shards_that_are_left_and_its_compression(path, output):
    write_numbered(path, 9, num_shards=3, compression="gzip")
    path.with_name("train-00001-of-00003.tfrecords").unlink()

    result = tm.repair(path, output)

    assert result.lost == 3
    assert tm.Records(output)[:]["label"].tolist() == [0, 1, 2, 6, 7, 8]
    assert [s.compression for s in tm.inspect(output).splits[0].shards] == ["gzip", "gzip"]


def test_any_payloads_of_a_cut_gzip_file_are_saved(path, output):
    payloads = [b"text %d" % number for number in range(300)]
    path.write_bytes(gzip.compress(stream(payloads))[:-200])

    result = tm.repair(path, output)

    assert result.kept > 250 and not result.lost_is_exact
    assert payloads_of(output) == payloads[: result.kept]


def test_a_damaged_manifest_does_not_stand_in_the_way(path, output):
    write_numbered(path, 3)
    path.with_name("_train.manifest.json").write_text("{")

    result = tm.repair(path, output)

    assert result.kept == 3 and "class names are lost" in result.notes[0]


def test_a_folder_is_repaired_into_a_folder(tmp_path, output):
    write_numbered(tmp_path / "train.tfrecords", 4, num_shards=2)
    write_numbered(tmp_path / "test.tfrecords", 3)
    flip(tmp_path / "test.tfrecords", 20)

    tm.repair(tmp_path, output.parent)

    assert list(tm.verify(output.parent).records.values()) == [2, 2, 2]


@pytest.mark.parametrize("manifests", [True, False])
@pytest.mark.parametrize(
    "name",
    [
        *("train.tfrecords", "train-00000-of-00002.tfrecords", "train-00007-of-00009.tfrecords"),
        *("link/train.tfrecords", "alias", "test.tfrecords", "notes.txt", "."),
    ],
)
def test_neither_the_input_nor_any_other_file_is_replaced(path, name, manifests):
    folder = path.parent
    write_numbered(path, 4, num_shards=2)
    write_numbered(folder / "test.tfrecords", 4, num_shards=2)
    if not manifests:
        forget_manifests(folder)
    (folder / "notes.txt").write_text("mine")
    (folder / "link").symlink_to(folder)
    (folder / "alias").symlink_to(folder / "train-00000-of-00002.tfrecords")
    before = contents(folder)

    with pytest.raises(FileExistsError):
        tm.repair(path, folder / name)

    assert contents(folder) == before


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_paths_with_a_scheme_are_verified_repaired_and_indexed(tmp_path, compression):
    path, output = tmp_path / "train.tfrecords", f"file://{tmp_path}/repaired/new.tfrecords"
    write_numbered(path, 100, compression=compression)
    path.write_bytes(path.read_bytes()[:-15])

    assert not tm.verify(f"file://{tmp_path}").ok
    assert tm.repair(f"file://{path}", output).kept == 99
    forget_manifests(tmp_path / "repaired")
    assert tm.index(output)[0].count == tm.inspect(output).splits[0].records == 99


def test_nothing_is_written_if_no_record_is_intact(path, output):
    path.write_text("This is some other kind of file.")

    with pytest.raises(tm.DataError, match=r"No record of .* is intact"):
        tm.repair(path, output)

    assert not output.parent.exists()
