import itertools
import tracemalloc

import numpy as np
import pytest

import tfrecord_mnist as tm
from tfrecord_mnist import limits
from tfrecord_mnist.store import fingerprints, scanning
from tfrecord_mnist.store.shards import ShardSet

from helpers import tf_example, tf_write, write_numbered


def tf_fingerprint(data):
    import tensorflow as tf

    return int(tf.fingerprint([data]).numpy().view("<u8")[0, 0])


@pytest.mark.parametrize("size", [0, 1, 16, 17, 33, 64, 65, 1000, 1_200_000])
def test_fingerprints_are_those_of_tensorflow(size):
    data = np.random.default_rng(size).bytes(size)

    assert fingerprints.fingerprint64(np.frombuffer(data, np.uint8)) == tf_fingerprint(data)


@pytest.mark.parametrize("compression", ["", "GZIP"])
@pytest.mark.parametrize(
    "lengths",
    [
        [875] * 5500,
        [0] * 70_000,
        [1_300_000] * 3,
        [5, 3_000_000, 0, 7, 900_000, 900_000, 1],
        [100 + row % 3 for row in range(30_000)],
        [row * 7 % 2000 for row in range(5000)],
    ],
    ids=len,
)
def test_a_block_is_the_records_that_end_in_one_window(tmp_path, lengths, compression):
    random = np.random.default_rng(0)
    payloads = [random.bytes(length) for length in lengths]
    stream = tf_write(tmp_path / "plain", payloads).read_bytes()
    window = limits.block_window(lengths[0] + 16)
    ends = itertools.accumulate(length + 16 for length in lengths)
    expected, start = [], 0
    for _, group in itertools.groupby(
        zip(ends, payloads, strict=True), lambda each: (each[0] - 1) // window
    ):
        own_ends, own = zip(*group, strict=True)
        framed, start = stream[start : own_ends[-1]], own_ends[-1]
        expected.append((len(own), len(framed), *map(tf_fingerprint, (framed, b"".join(own)))))

    path = tf_write(tmp_path / "a.tfrecords", payloads, compression)
    scanned = ShardSet.of(path).shards[0]
    tm.index(path)
    indexed = ShardSet.of(path).shards[0]

    assert scanned.entry == indexed.entry and indexed.entry.window == window
    assert indexed.entry.block_table().tolist() == expected
    assert scanned.described_by is None
    manifest = tmp_path / "_a.manifest.json"
    assert indexed.described_by == (str(manifest), tf_fingerprint(manifest.read_bytes()))


@pytest.mark.parametrize("count", [2, 9000])
def test_writing_and_scanning_give_the_same_blocks(path, count):
    write_numbered(path, count, (28, 28, 1), num_shards=3)

    for shard in ShardSet.of(path).shards:
        assert scanning.scan(shard.path).shard == shard.entry


def test_writing_holds_no_records_of_finished_shards(path):
    images, write = np.zeros((40, 700, 700), np.uint8), tm.write_images

    tracemalloc.start()
    try:
        write(path, images, None, num_shards=40)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert peak < images.nbytes / 3


def test_places_say_where_each_content_lies(path):
    rows = [{"n": 300 + i, "x": [i / 2, 1.0], "b": b"ab%d" % i, "l": [b"", b"q"]} for i in range(3)]
    stream = tf_write(path, rows).read_bytes()
    last = stream[-len(stream) // 3 :]

    for _ in ("scanned", "indexed"):
        places = ShardSet.of(path).survey.places
        content = {key: last[start : start + length] for key, (start, length) in places.items()}
        assert content == {"n": b"\xae\x02", "x": np.ones(2, "<f4").tobytes(), "b": b"ab2"}
        tm.index(path)


@pytest.mark.parametrize("shards", [1, 2])
@pytest.mark.parametrize(
    "odd",
    [
        {"a": b"123", "b": b"1", "z": [b"1", b"2"]},
        {"a": b"12", "c": b"12", "z": [b"1", b"2"]},
        {"a": b"12", "b": 300, "z": [b"1", b"2"]},
        {"a": b"12", "b": b"12", "z": [b"", b"12"]},
        {"a": b"12", "b": b"12", "z": [b"1", b"22"]},
        b"\xff" * len(tf_example({"a": b"12", "b": b"12", "z": [b"1", b"2"]})),
    ],
    ids=range(6),
)
def test_one_record_of_another_structure_leaves_no_places(tmp_path, odd, shards):
    usual = [{"a": b"12", "b": b"12", "z": [b"1", b"2"]}] * 20
    parts = [[*usual, odd]] if shards == 1 else [usual, [odd]]
    paths = [tf_write(tmp_path / f"{i}.tfrecords", part) for i, part in enumerate(parts)]

    assert ShardSet.of(tf_write(tmp_path / "usual", usual)).survey.places
    assert ShardSet.of(paths).survey.places is None
