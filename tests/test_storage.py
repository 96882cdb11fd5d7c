import contextlib
import errno
import os
import resource
import stat

import numpy as np
import pytest

import tfrecord_mnist as tm
from tfrecord_mnist import storage

from helpers import write_numbered


@contextlib.contextmanager
def room_for(size):
    """Makes a write past that size fail, as on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def fail_fsync(monkeypatch, code, *, of_folders):
    fsync = os.fsync

    def failing(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode) == of_folders:
            raise OSError(code, os.strerror(code))
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", failing)


@pytest.mark.parametrize(
    ("count", "compression", "name"),
    [
        (1, None, "_train.manifest.json"),
        (10, None, "train.tfrecords"),
        (5000, None, "train.tfrecords"),
        (100, "gzip", "train.tfrecords"),
    ],
)
def test_a_failed_write_names_its_file(path, count, compression, name):
    write_numbered(path, 1)

    with pytest.raises(OSError, match=f"{path.parent}.*/{name}") as caught, room_for(300):
        write_numbered(path, count, compression=compression)

    assert caught.value.errno == errno.EFBIG
    assert len(tm.Records(path)) == 1


def test_a_failed_export_or_preview_names_its_file(path, tmp_path):
    write_numbered(path, 3)
    export, inspect = tm.export, tm.inspect

    with pytest.raises(OSError, match=r"out/.*train_0_0\.png"), room_for(10):
        export(path, tmp_path / "out")
    with pytest.raises(OSError, match=r"sheet\.png"), room_for(10):
        inspect(path, preview=tmp_path / "sheet.png")


@pytest.mark.parametrize(
    ("code", "of_folders"), [(errno.ENOSPC, False), (errno.EINVAL, False), (errno.EIO, True)]
)
def test_a_failed_sync_is_an_error_with_the_path(path, monkeypatch, code, of_folders):
    fail_fsync(monkeypatch, code, of_folders=of_folders)

    with pytest.raises(OSError, match=str(path.parent)):
        write_numbered(path, 3)


@pytest.mark.parametrize("code", [errno.EINVAL, errno.ENOTSUP])
def test_a_file_system_that_cannot_sync_folders_is_written_to(tmp_path, monkeypatch, code):
    fail_fsync(monkeypatch, code, of_folders=True)

    write_numbered(tmp_path / "new/a.tfrecords", 3)

    assert len(tm.Records(tmp_path / "new/a.tfrecords")) == 3


@pytest.mark.parametrize(("count", "longest"), [(5, 100), (3000, 1), (3000, 300), (40, 200_000)])
def test_ranges_are_read_in_the_order_given_however_close_they_lie(tmp_path, count, longest):
    random = np.random.default_rng(count)
    (tmp_path / "file").write_bytes(data := random.bytes(3_000_000))
    lengths = random.integers(longest == 1, longest + 1, count)
    starts = (random.random(count) ** 4 * (len(data) - longest)).astype(np.int64)

    with storage.open_read(str(tmp_path / "file")) as file:
        found = storage.read_ranges(file, starts, lengths)
        with pytest.raises(EOFError):
            storage.read_ranges(file, np.append(starts, len(data) - 1), np.append(lengths, 2))

    assert found == b"".join(data[a : a + n] for a, n in zip(starts, lengths, strict=True))


def test_staged_files_appear_only_if_all_goes_well(tmp_path):
    with pytest.raises(KeyError), storage.staged(str(tmp_path)) as staging:
        storage.write_bytes(f"{staging}/a", b"1")
        raise KeyError
    with storage.staged(str(tmp_path)) as staging:
        storage.write_bytes(f"{staging}/b", b"2")

    assert os.listdir(tmp_path) == ["b"]
