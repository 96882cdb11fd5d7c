import os

import numpy as np
import pytest

import tfrecord_mnist as tm
from tfrecord_mnist.store import scanning

from damage import contents, flip, payloads_of, stream
from helpers import write_numbered

PAYLOADS = [b"x" * size for size in range(9)]


@pytest.fixture
def shards(tmp_path):
    """Three shards of another tool's split, "part", with records of all sizes."""
    paths = [tmp_path / f"part-0000{index}-of-00003" for index in range(3)]
    for index, path in enumerate(paths):
        path.write_bytes(stream(PAYLOADS[3 * index :][:3]))
    return paths


def forbid_reading_through(monkeypatch):
    monkeypatch.setattr(scanning, "file_blocks", lambda *_: pytest.fail("read a whole file"))


def test_indexed_files_are_unchanged_and_open_without_a_scan(tmp_path, shards, monkeypatch):
    before = contents(tmp_path)

    [indexed] = tm.index(shards)

    assert (indexed.count, indexed.shards, indexed.written) == (9, 3, True)
    assert contents(tmp_path).items() > before.items()
    forbid_reading_through(monkeypatch)
    assert payloads_of(indexed.path) == payloads_of(tmp_path / "*") == PAYLOADS


def test_indexing_one_shard_does_not_hide_the_others(tmp_path, shards):
    tm.index(shards[1])

    assert payloads_of(tmp_path / "part") == PAYLOADS
    assert [each.written for each in tm.index(tmp_path)] == [True, False, True]
    shards[1].write_bytes(stream(PAYLOADS[:1]))
    with pytest.raises(tm.DataError, match="manifest"):
        tm.Records(tmp_path / "part")


@pytest.mark.parametrize("change", [[b"new"], [b"y" * 3, b"y" * 5, b"y" * 4]], ids=["cut", "alike"])
def test_a_stale_manifest_is_neither_believed_nor_replaced(tmp_path, shards, change):
    tm.index(tmp_path)
    shards[1].write_bytes(stream(change))
    before = contents(tmp_path)

    for call in (tm.Records, tm.index, tm.inspect):
        with pytest.raises(tm.DataError, match=r"delete _part\.manifest_bare\.json"):
            call(tmp_path / "part")

    assert not tm.verify(tmp_path).ok and contents(tmp_path) == before


@pytest.mark.parametrize(
    "harm", [lambda p: flip(p, 5), lambda p: p.unlink(), lambda p: p.write_text("")]
)
def test_a_bad_index_is_not_believed_and_is_rebuilt_under_the_same_manifest(path, harm):
    rows = [np.arange(size, dtype=np.int8) for size in range(5)]
    tm.write_features(path, {"row": rows}, class_names=["kept"], num_shards=2)
    before = contents(path.parent)
    harm(path.with_name("_train.index.bin"))

    assert tm.Records(path)[1]["row"].tolist() == [0]
    assert "index` rebuilds it" in tm.verify(path).problems[0].what
    assert tm.index(path)[0].written
    assert contents(path.parent) == before


def test_a_valid_manifest_of_ours_is_left_alone(path):
    tm.write_features(path, {"m": np.zeros((3, 2, 2), np.int8)}, class_names=["kept"])
    before = contents(path.parent)

    assert not tm.index(path)[0].written
    assert contents(path.parent) == before


@pytest.mark.parametrize("harm", [lambda path: flip(path, 13), lambda path: path.unlink()])
def test_a_damaged_or_incomplete_split_gets_no_manifest(tmp_path, shards, harm):
    harm(shards[1])

    with pytest.raises(tm.DataError, match=shards[1].name):
        tm.index(sorted(tmp_path.iterdir()))

    assert not list(tmp_path.glob("_*"))


def test_an_interrupted_run_can_be_repeated(tmp_path, shards, monkeypatch):
    replace = os.replace

    def interrupt_after(source, target):
        replace(source, target)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "replace", interrupt_after)
        tm.index(shards)
    with pytest.raises(tm.DataError, match="run it again"):
        tm.verify(tmp_path)

    assert tm.index(shards)[0].count == 9
    assert tm.verify(tmp_path).ok and len(contents(tmp_path)) == 5


def test_a_conversion_during_indexing_keeps_its_own_manifest(path, monkeypatch):
    path.write_bytes(stream(PAYLOADS))
    scan = scanning.scan

    def scan_then_convert(name):
        summary = scan(name)
        write_numbered(path, 2, class_names=["new"])
        return summary

    monkeypatch.setattr(scanning, "scan", scan_then_convert)
    with pytest.raises(tm.DataError):
        tm.index(path)

    assert tm.Records(path).info.class_names == {0: "new"}
