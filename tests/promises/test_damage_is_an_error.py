"""Damage gives an error through every reader: never wrong data, and never a short epoch."""

import gzip
import shutil
import zlib

import numpy as np
import pytest
import tensorflow as tf

import tfrecord_mnist as tm

from damage import flipped, forget_manifests
from helpers import numbered_images, write_numbered

SHARD = "train-00001-of-00003.tfrecords"
OPENING_ERRORS = (tm.DataError, FileNotFoundError)


def labels_in(batches):
    return [label for _, labels in batches for label in labels.numpy().tolist()]


def assert_refused(files):
    with pytest.raises(OPENING_ERRORS):
        tm.Records(files)[:]
    for preload in (True, False):
        with pytest.raises((*OPENING_ERRORS, tf.errors.OpError)):
            labels_in(tm.input_fn(files, preload=preload))
    assert not tm.verify(files).ok


@pytest.mark.parametrize("manifest", [True, False])
def test_every_flipped_bit_is_an_error(path, manifest):
    write_numbered(path, 2, shape=(1, 1, 1))
    if not manifest:
        forget_manifests(path.parent)
    data = path.read_bytes()

    for at, bit in np.ndindex(len(data) // 2, 8):
        path.write_bytes(flipped(data, len(data) // 2 + at, bit))
        assert_refused(path)


@pytest.mark.parametrize("compression", [None, "gzip", "zlib"])
@pytest.mark.parametrize("manifest", [True, False])
def test_a_cut_at_any_byte_is_an_error(path, compression, manifest):
    write_numbered(path, 2, compression=compression)
    if not manifest:
        forget_manifests(path.parent)
    data = path.read_bytes()
    between_records = [0] if compression else [0, len(data) // 2]

    for size in range(len(data)):
        if manifest or size not in between_records:
            path.write_bytes(data[:size])
            assert_refused(path)


@pytest.mark.parametrize("compression", ["gzip", "zlib"])
def test_a_flipped_bit_in_a_compressed_file_is_an_error_or_changes_no_record(path, compression):
    images = write_numbered(path, 3, compression=compression)
    forget_manifests(path.parent)
    data = path.read_bytes()

    for at in range(len(data)):
        path.write_bytes(flipped(data, at, at % 8))
        try:
            np.testing.assert_array_equal(tm.Records(path)[:]["image_raw"], images)
        except tm.DataError:
            assert not tm.verify(path).ok


@pytest.mark.parametrize("shape", [(4, 3, 1), (60, 60, 1)], ids=["small", "large"])
def test_a_flip_that_opening_cannot_see_stops_every_reader(path, shape):
    count = 1000 if shape[0] == 4 else 100
    tm.write_images(path, numbered_images(count, shape), np.arange(count) % 10)
    data = path.read_bytes()
    size, start = len(data) // count, len(data) // 5  # Clear of the fingerprint.
    stream = tm.input_fn(path, preload=False)

    for at in (0, 7, 8, 12, size // 2, size - 1):
        path.write_bytes(flipped(data, start + at))
        assert len(tm.Records(path)) == count
        with pytest.raises(tf.errors.OpError, match=path.name):
            labels_in(stream)
    assert_refused(path)


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("shape", [(4, 3, 1), (60, 60, 1)], ids=["small", "large"])
def test_a_cut_after_opening_never_gives_a_short_epoch(path, compression, shape):
    write_numbered(path, 12, shape, num_shards=3, compression=compression)
    stream, shard = tm.input_fn(path, 4, preload=False), path.with_name(SHARD)
    data = shard.read_bytes()

    for size in (0, len(data) // 2, len(data) // 2 + 5, len(data) // 2 + 20):
        shard.write_bytes(data[:size])
        with pytest.raises(tf.errors.OpError):
            labels_in(stream)


def test_members_that_tensorflow_would_drop_never_give_a_short_epoch(path):
    write_numbered(path, 4)
    forget_manifests(path.parent)
    data = path.read_bytes()
    halves = data[: len(data) // 2], data[len(data) // 2 :]

    for parts in (map(zlib.compress, halves), map(gzip.compress, [halves[0], b"", halves[1]])):
        path.write_bytes(b"".join(parts))
        assert labels_in(tm.input_fn(path, shuffle=False, preload=True)) == [0, 1, 2, 3]
        with pytest.raises(tf.errors.OpError, match="tfrecord_mnist verify"):
            labels_in(tm.input_fn(path, shuffle=False, preload=False))
        assert "TensorFlow" in tm.verify(path).notes[0]


@pytest.mark.parametrize("manifest", [True, False])
@pytest.mark.parametrize("name", ["train.tfrecords", "train*"])
def test_a_missing_shard_is_an_error(path, manifest, name):
    write_numbered(path, 6, num_shards=3)
    if not manifest:
        forget_manifests(path.parent)
    path.with_name(SHARD).unlink()

    assert_refused(path.with_name(name))


def test_a_list_of_the_shards_that_are_left_is_an_error(path):
    write_numbered(path, 6, num_shards=3)
    path.with_name(SHARD).unlink()

    assert_refused(sorted(path.parent.glob("train*")))


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_swapped_shards_are_an_error(path, compression):
    write_numbered(path, 6, num_shards=3, compression=compression)
    a, b, _ = sorted(path.parent.glob("train*"))
    first = a.read_bytes()
    a.write_bytes(b.read_bytes())
    b.write_bytes(first)

    assert_refused(path)


def test_a_shard_of_an_older_conversion_is_an_error(path):
    images = write_numbered(path, 6, num_shards=3)
    older = shutil.copy(path.with_name(SHARD), path.with_name("older"))
    tm.write_images(path, images, [0, 1, 2, 9, 4, 5], num_shards=3)
    shutil.move(older, path.with_name(SHARD))

    assert_refused(path)
