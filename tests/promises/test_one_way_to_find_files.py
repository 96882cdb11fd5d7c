"""Every call takes the same files from a folder, a glob or a list."""

import itertools

import pytest

import tfrecord_mnist as tm

from damage import flip, forget_manifests
from helpers import write_numbered

CALLS = {
    "Records": lambda files, out: len(tm.Records(files)),
    "input_fn": lambda files, out: sum(len(labels) for _, labels in tm.input_fn(files)),
    "read_features": lambda files, out: sum(len(b["label"]) for b in tm.read_features(files)),
    "convert": lambda files, out: sum(s.count for s in tm.convert(out, files).splits.values()),
    "export": lambda files, out: sum(tm.export(files, out).counts.values()),
    "inspect": lambda files, out: sum(split.records for split in tm.inspect(files).splits),
    "verify": lambda files, out: sum(tm.verify(files).records.values()),
    "repair": lambda files, out: tm.repair(files, f"{out}/").kept,
    "index": lambda files, out: sum(split.count for split in tm.index(files)),
}
READERS = ["Records", "input_fn", "read_features"]


@pytest.fixture
def count(tmp_path):
    """Returns how many records a call takes from some files."""
    numbers = itertools.count()
    return lambda call, files: CALLS[call](files, tmp_path / f"out-{next(numbers)}")


@pytest.fixture
def data(tmp_path):
    return tmp_path / "my [data]"


def write(folder, *names, **options):
    """Writes four records to each file, as another tool would."""
    for name in names:
        write_numbered(folder / name, 4, **options)
        forget_manifests((folder / name).parent)


@pytest.mark.parametrize("pattern", ["", "*"])
@pytest.mark.parametrize("call", CALLS)
def test_records_are_found_whatever_their_names(data, tmp_path, count, call, pattern):
    write(data, "a.tfrecords", "b.tfr", "c.tfrecords.1", "d.bin")
    write(data, "e", compression="gzip")
    write(tmp_path, "elsewhere")
    (data / "f.link").symlink_to(tmp_path / "elsewhere")
    (data / "a.tfrecords.idx").write_text("0 120\n120 120\n")
    (data / "mixer.json").write_text("{}")

    assert count(call, data / pattern) == 24


@pytest.mark.parametrize("name", ["b.tfrecords", "part-2"])
@pytest.mark.parametrize("pattern", ["", "*"])
@pytest.mark.parametrize("call", sorted(CALLS.keys() - {"verify", "repair"}))
def test_a_dangling_link_is_an_error(data, count, call, pattern, name):
    write(data, "part-1")
    (data / name).symlink_to("unmounted")

    with pytest.raises(FileNotFoundError, match=f"{name} is a link to unmounted"):
        count(call, data / pattern)


def test_verify_and_repair_report_a_dangling_link(data, tmp_path):
    write(data, "a.tfrecords")
    (data / "b.tfrecords").symlink_to("unmounted")

    for result in (tm.verify(data), tm.repair(data, tmp_path / "out")):
        assert list(map(str, result.problems)) == [f"{data}/b.tfrecords: is missing"]


def test_a_second_name_for_a_file_does_not_hide_its_manifest(data):
    write_numbered(data / "b.tfrecords", 2, class_names=["cat", "dog"])
    (data / "a.tfrecords").symlink_to("b.tfrecords")

    records = tm.Records(data)

    assert (len(records), records.info.class_names) == (2, {0: "cat", 1: "dog"})


@pytest.mark.parametrize("pattern", ["", "*"])
def test_a_file_that_is_damaged_at_its_start_is_not_taken_for_another_kind(data, count, pattern):
    write(data, "part-1", "part-2")
    flip(data / "part-2", 0)

    assert not tm.verify(data / pattern).ok
    for call in ("Records", "convert"):
        with pytest.raises(tm.DataError, match="part-2"):
            count(call, data / pattern)


@pytest.mark.parametrize(
    "names",
    [
        ["train.tfrecords", "test.tfrecords"],
        ["train.tfrecords", "eval.tfrecords"],
        ["train/a.tfrecord", "valid/b.tfrecord", "test/c.tfrecord"],
    ],
)
@pytest.mark.parametrize("call", CALLS)
def test_a_folder_of_several_splits_is_never_read_as_one(data, count, call, names):
    write(data, *names)

    if call in READERS:
        with pytest.raises(tm.DataError, match=", ".join(sorted(names))):
            count(call, data)
    assert count(call, [data / name for name in names] if call in READERS else data) == 4 * len(
        names
    )


def test_split_folders_keep_their_splits(data, tmp_path):
    write(data, "train/x.tfrecord", "valid/x.tfrecord", "test/x.tfrecord")

    assert len(tm.verify(data).records) == 3
    assert set(tm.export(data, tmp_path / "out").counts) == {"train", "validation", "test"}


@pytest.mark.parametrize("call", ["Records", "convert", "verify"])
def test_sparks_folder_is_read_though_a_part_is_empty(data, count, call):
    write(data, "part-r-00001")
    for name in ("part-r-00000", "_SUCCESS", ".part-r-00001.crc"):
        (data / name).touch()

    assert count(call, data) == count(call, sorted(data.glob("part*"))) == 4


@pytest.mark.parametrize("call", ["Records", "convert", "export"])
def test_a_folder_with_a_shard_missing_is_refused(data, count, call):
    write(data, "a.tfrecords", num_shards=3)
    (data / "a-00001-of-00003.tfrecords").unlink()

    with pytest.raises(tm.DataError, match="a-00001-of-00003"):
        count(call, data)
    assert count(call, data / "a-0000[02]-*") == 3


@pytest.mark.parametrize("call", ["Records", "convert", "verify"])
def test_a_shells_glob_may_list_the_manifest(data, count, call):
    write_numbered(data / "train.tfrecords", 4)

    assert count(call, list(data.iterdir())) == 4


def test_a_named_file_of_another_kind_is_not_called_damaged(data):
    write(data, "train.tfrecord")
    (data / "train.tfrecord.idx").write_text("0 120\n120 120\n")

    with pytest.raises(tm.DataError, match=r"train\.tfrecord\.idx is no TFRecord file"):
        tm.verify(list(data.iterdir()))


def test_convert_counts_what_it_leaves_in_a_folder(data, tmp_path):
    write(data, "old/b.tfrecords")
    write_numbered(data / "a.tfrecords", 4)
    (data / "README").write_text("Four records.")

    notes = tm.convert(tmp_path / "out", data).notes

    assert "Skipped other files and folders: 2 (README, old/)." in notes


@pytest.mark.parametrize("call", CALLS)
def test_files_of_the_wrong_kind_are_refused(data, count, call):
    write(data, "a.tfrecords")
    path = str(data / "a.tfrecords")

    for files in ({path: 0.7}, [(path, 0.7)], [path, None], 3, [3], [""]):
        with pytest.raises(ValueError, match="must be a path or a list of paths"):
            count(call, files)


@pytest.mark.parametrize("files", [None, ""])
def test_no_path_does_not_mean_the_working_directory(data, monkeypatch, files):
    write(data, "a.tfrecords")
    monkeypatch.chdir(data)

    with pytest.raises(ValueError, match="must be a path"):
        tm.verify(files)
