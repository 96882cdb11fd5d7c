"""A valid shard that is not the one in its manifest is refused before a wrong record comes out."""

import shutil

import numpy as np
import pytest

import tfrecord_mnist as tm
from tfrecord_mnist import storage
from tfrecord_mnist.store import fingerprints, manifest
from tfrecord_mnist.store.shards import ShardSet

from damage import as_version_1, flipped
from helpers import numbered_images

COUNT, CHANGED = 6000, 4500
IMAGES, LABELS = numbered_images(COUNT, (28, 28, 1)), np.arange(COUNT) % 10
READERS = {
    "one": lambda records: [records[CHANGED]],
    "raw": lambda records: records.raw(CHANGED),
    "list": lambda records: [records[[3, CHANGED]]],
    "slice": lambda records: [records[4000:5000]],
    "loader": lambda records: records.__getitems__([CHANGED, 3]),
    "iteration": iter,
    "streamed": lambda records: records.batches(preload=False),
    "in order": lambda records: records.batches(shuffle=False, preload=False),
    "preloaded": lambda records: records.batches(preload=True),
    "subset": lambda records: records.batches(subset=slice(4400, 4600), preload=True),
}


def exchange(path, labels=LABELS, **options):
    """Writes a set, and puts a shard in its place in which one label differs."""
    other = path.parent / "other" / path.name
    changed = labels.copy()
    changed[CHANGED] += 1
    tm.write_images(path, IMAGES, labels, **options)
    tm.write_images(other, IMAGES, changed, **options)
    shutil.move(other, path)
    shutil.rmtree(other.parent)


@pytest.mark.parametrize("labels", [LABELS, LABELS * 30], ids=["equal", "varying"])
def test_records_hands_out_no_other_label(path, labels):
    exchange(path, labels)

    for read in READERS.values():
        records = tm.Records(path)
        for _ in range(2):  # A block that failed is not remembered as checked.
            with pytest.raises(tm.DataError, match=f"{path} .*other records.* 4,09. to 5,1"):
                for found in read(records):
                    rows = found["image_raw"].reshape(-1, 784)[:, :4].copy().view("<u4")[:, 0]
                    assert (labels[rows] == found["label"]).all()
    assert tm.Records(path)[0]["label"] == 0


@pytest.mark.parametrize("name", READERS)
def test_a_compressed_shard_is_checked_before_its_records_come(path, monkeypatch, name):
    # Opening would see that the compressed bytes differ.
    monkeypatch.setattr(manifest, "check_file", lambda path, _: storage.stamp(path))
    exchange(path, compression="gzip")

    with pytest.raises(tm.DataError, match=f"{path} .*other records.* 4,096 to 5,119"):
        list(READERS[name](tm.Records(path)))


def test_converting_and_exporting_refuse_it_and_leave_nothing(path, tmp_path):
    exchange(path)

    for write in (lambda to: tm.convert(to, source=path), lambda to: tm.export(path, to)):
        with pytest.raises(tm.DataError, match=f"{path} .*other records"):
            write(tmp_path / "out")
        assert not (tmp_path / "out").exists()


def test_random_access_checks_a_block_once(path, monkeypatch):
    tm.write_images(path, IMAGES, LABELS)
    records, checked, original = tm.Records(path), [], fingerprints.fingerprint64
    monkeypatch.setattr(fingerprints, "fingerprint64", lambda d: checked.append(d) or original(d))

    records[5], records[6], records[[7, 1024, 1025]], records[1030]

    assert [len(data) for data in checked] == [891 * 1024] * 2


@pytest.mark.parametrize("old", [False, True])
@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("labels", [LABELS, LABELS * 30], ids=["equal", "varying"])
def test_any_range_or_choice_gives_just_its_records(path, labels, compression, old):
    tm.write_images(path, np.tile(IMAGES, (2, 1, 1, 1)), np.tile(labels, 2), num_shards=2)
    payloads = [p for block in ShardSet.of(path).blocks() for p in block.payloads.tolist()]
    tm.write_images(
        path,
        np.tile(IMAGES, (2, 1, 1, 1)),
        np.tile(labels, 2),
        num_shards=2,
        compression=compression,
    )
    if old:
        as_version_1(path)
    shards, random = ShardSet.of(path), np.random.default_rng(0)

    for start, stop in [(0, 1), (1023, 1025), (1024, 2048), (7, 11_999), (5999, 6001), (9, 9)]:
        found = [p for block in shards.blocks(start, stop) for p in block.payloads.tolist()]
        assert found == payloads[start:stop]
    for size in (0, 1, 100, 15_000):
        rows = random.integers(0, 2 * COUNT, size)
        assert shards.take(rows).payloads.tolist() == [payloads[row] for row in rows]


@pytest.mark.parametrize("old", [False, True])
def test_a_damaged_record_is_named_by_a_read_of_any_size(path, old):
    tm.write_images(path, IMAGES, LABELS)
    if old:
        as_version_1(path)
    path.write_bytes(flipped(path.read_bytes(), 891 * CHANGED + 100))

    for which in (CHANGED, [3, CHANGED], np.arange(3 * COUNT) % COUNT):
        with pytest.raises(tm.DataError, match=f"{path}: record 4,500, at byte 4,009,500"):
            tm.Records(path)[which]


def test_version_1_keeps_its_checksum_of_the_whole_shard(path):
    exchange(path)
    as_version_1(path)

    with pytest.raises(tm.DataError, match=f"{path} holds other records"):
        tm.Records(path).batches(preload=True)


@pytest.mark.parametrize("name", READERS)
def test_version_1_notices_that_its_manifest_has_changed(path, name):
    tm.write_images(path, IMAGES, LABELS)
    as_version_1(path)
    records = tm.Records(path)
    records[0]

    with open(path.with_name("_train.manifest.json"), "a") as file:
        file.write("\n")

    with pytest.raises(tm.DataError, match=r"_train\.manifest\.json changed"):
        list(READERS[name](records))
