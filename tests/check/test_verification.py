import gzip
import shutil

import pytest

import tfrecord_mnist as tm

from damage import flip, forget_manifests, stream
from helpers import write_numbered


def said(result):
    return [f"{p.path.rpartition('/')[2]}: {p.what}" for p in result.problems]


def test_a_valid_set_is_counted(path):
    write_numbered(path, 10, num_shards=2, compression="gzip")
    seen = []

    result = tm.verify(path, progress=lambda done, total: seen.append(done / total))

    assert result and result.ok and not result.without_manifest
    assert list(result.records.values()) == [5, 5]
    assert seen == sorted(seen) and seen[-1] == 1


def test_every_damaged_stretch_in_every_shard_is_located(path):
    write_numbered(path, 30, num_shards=3)
    first, second, third = sorted(path.parent.glob("train*"))
    size = first.stat().st_size // 10
    flip(first, 3 * size + 50)
    flip(first, 7 * size + 1)
    second.unlink()
    third.write_bytes(third.read_bytes()[:-5])

    result = tm.verify(path)

    assert not result
    assert [(p.path, p.stretch.record, p.stretch.offset) for p in result.problems if p.stretch] == [
        (str(first), 3, 3 * size),
        (str(first), 7, 7 * size),
        (str(third), 9, 9 * size),
    ]
    assert f"{second.name}: is missing" in said(result)


def test_a_damaged_manifest_is_reported_and_the_records_are_still_checked(path):
    write_numbered(path, 3)
    path.with_name("_train.manifest.json").write_text("{")
    flip(path, 20)

    manifest, record = said(tm.verify(path))

    assert manifest.startswith("_train.manifest.json: is not a valid manifest")
    assert record.startswith("train.tfrecords: record 0, at byte 0, fails its checksum")


def test_a_change_that_the_fingerprint_misses_is_found(path):
    images = write_numbered(path, 2000)
    images[500, 3] ^= 1
    tm.write_images(path.parent / "other" / path.name, images, range(2000))
    shutil.copy(path.parent / "other" / path.name, path)

    assert said(tm.verify(path)) == [
        "train.tfrecords: holds other records than its manifest describes"
    ]
    with pytest.raises(tm.DataError, match="other records"):
        list(tm.Records(path).batches())


def test_a_folder_means_its_tfrecord_splits_and_no_other_files(tmp_path):
    write_numbered(tmp_path / "train.tfrecords", 4, num_shards=2)
    (tmp_path / "part-00000-of-00001").write_bytes(gzip.compress(stream([b"a"])))
    (tmp_path / "ruined.tfrecord").write_bytes(bytes(99))
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(bytes(99)))
    (tmp_path / "README").write_text("hello")
    (tmp_path / "model").mkdir()

    result = tm.verify(tmp_path)

    assert list(result.records.values()) == [1, 0, 2, 2]
    assert [problem.path for problem in result.problems] == [str(tmp_path / "ruined.tfrecord")]


def test_a_split_that_is_gone_from_a_folder_is_missed(tmp_path):
    write_numbered(tmp_path / "train.tfrecords", 4)
    write_numbered(tmp_path / "test.tfrecords", 4)
    (tmp_path / "test.tfrecords").unlink()

    assert said(tm.verify(tmp_path)) == ["test.tfrecords: is missing"]


def test_a_folder_without_records_is_an_error(tmp_path):
    with pytest.raises(FileNotFoundError, match="no TFRecord files"):
        tm.verify(tmp_path)


def test_a_gap_in_a_shells_list_of_shards_is_noticed_without_a_manifest(path):
    write_numbered(path, 3, num_shards=3)
    forget_manifests(path.parent)
    *left, gone = sorted(path.parent.iterdir())
    gone.unlink()

    assert said(tm.verify(left)) == [f"{gone.name}: is missing"]
    assert tm.verify(left[0]).ok


def test_other_tools_files_are_valid(corpus):
    rows = [line.split("\t") for line in (corpus / "SOURCES.tsv").read_text().splitlines()]

    for name, count in [(row[0], int(row[7])) for row in rows if row[5] == "tfrecord"]:
        result = tm.verify(corpus / name)
        assert (result.problems, list(result.records.values())) == ([], [count]), name
