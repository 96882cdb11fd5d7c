"""File operations on local paths and, through `tf.io.gfile`, on URLs."""

import contextlib
import errno
import glob as local_glob
import io
import itertools
import os
import re
import secrets
import shutil
import sys
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO, Literal, cast

import numpy as np

from tfrecord_mnist import forking

PathLike = str | os.PathLike[str]
# Ranges that start in one such window are read together, unless they lie too far apart.
_WINDOW_BYTES = 2**20
# A system call takes as long as copying about this much from the page cache.
_GAP_BYTES = 2**14
# Reading fewer ranges together saves less than the NumPy calls cost.
_FEWEST_JOINED = 16
# Longer writes make Linux cache the file in huge pages, which virtual machines find slowly.
_WRITE_BYTES = 2**20


def has_scheme(path: str) -> bool:
    """Tells whether TensorFlow, rather than the operating system, serves the path.

    >>> has_scheme("ram://data/train.tfrecords"), has_scheme("/tmp/data")
    (True, False)
    """
    return "://" in path and re.match(r"[a-zA-Z][a-zA-Z0-9+.-]*://", path) is not None


def absolute(path: PathLike) -> str:
    """Returns a path that means the same in another process or working directory."""
    text = os.fsdecode(path)
    return text if has_scheme(text) else os.path.abspath(os.path.expanduser(text))


def split(path: str) -> tuple[str, str]:
    """Returns the folder and the name.

    >>> split("ram://train.tfrecords"), split("/tmp/data/a")
    (('ram://', 'train.tfrecords'), ('/tmp/data', 'a'))
    """
    folder, name = os.path.split(path)
    return (folder + "//" if has_scheme(path) and not has_scheme(folder) else folder), name


@contextlib.contextmanager
def with_os_errors(path: str) -> Iterator[Any]:
    """Gives `tf.io.gfile`, and turns TensorFlow's errors into those that local files raise."""
    import tensorflow as tf

    try:
        yield tf.io.gfile
    except tf.errors.NotFoundError as error:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path) from error
    except tf.errors.OpError as error:
        raise OSError(f"{path}: {error.message}") from error


class _RemoteReader(io.RawIOBase):
    """A `GFile` with the standard library's interface."""

    def __init__(self, path: str) -> None:
        self._path = path
        with with_os_errors(path) as gfile:
            self._file = gfile.GFile(path, "rb")

    def readinto(self, buffer: Any) -> int:
        with with_os_errors(self._path):
            data = self._file.read(len(buffer))
        memoryview(buffer)[: len(data)] = data
        return len(data)

    def seek(self, offset: int, whence: int = 0) -> int:
        with with_os_errors(self._path):
            self._file.seek(offset, whence)
            return self._file.tell()


def open_read(path: str) -> BinaryIO:
    """Opens a file for unbuffered reading."""
    return cast(BinaryIO, _RemoteReader(path) if has_scheme(path) else io.FileIO(path))


def read_spans(file: BinaryIO, starts: Iterable[int], lengths: Iterable[int]) -> list[bytes]:
    """Reads byte ranges, which come back short past the end. Local files keep their position."""
    if isinstance(file, _RemoteReader):
        parts = []
        for start, length in zip(starts, lengths, strict=True):
            file.seek(start)
            parts.append(file.read(length))
        return parts
    return list(map(os.pread, itertools.repeat(file.fileno()), lengths, starts))


def read_range(path: str, start: int, length: int) -> bytes:
    """Returns one range of a file, which may come back short."""
    if has_scheme(path):
        with open_read(path) as file:
            return read_spans(file, [start], [length])[0]
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.pread(descriptor, length, start)
    finally:
        os.close(descriptor)


def _fill(file: BinaryIO, buffer: memoryview, start: int) -> None:
    while buffer:
        if isinstance(file, _RemoteReader):
            file.seek(start)
            count = file.readinto(buffer)
        else:
            count = os.preadv(file.fileno(), [buffer], start)
        if not count:
            raise EOFError
        buffer, start = buffer[count:], start + count


def _items(data: bytes | np.ndarray, size: int) -> np.ndarray:
    """Returns a view whose element `i` is the `size` bytes from byte `i` on."""
    return np.ndarray(len(data) - size + 1, f"V{size}", data, strides=(1,))


def _copy(
    source: bytes | np.ndarray,
    places: np.ndarray,
    lengths: np.ndarray,
    out: np.ndarray,
    targets: np.ndarray,
) -> None:
    """Copies `lengths[i]` bytes from `source[places[i]:]` to `out[targets[i]:]`."""
    if (size := int(lengths[0])) and (lengths == size).all():
        _items(out, size)[targets] = _items(source, size)[places]
        return
    sources, sinks = memoryview(source), out.data  # type: ignore[arg-type]
    for place, size, at in zip(places.tolist(), lengths.tolist(), targets.tolist(), strict=True):
        sinks[at : at + size] = sources[place : place + size]


def _read_apart(
    file: BinaryIO, starts: np.ndarray, lengths: np.ndarray, out: np.ndarray, targets: np.ndarray
) -> None:
    """Reads each range by itself: long ones straight into place, and short ones with less ado."""
    longest = int(lengths.max(initial=1))
    if longest > _GAP_BYTES:
        for start, size, at in zip(
            starts.tolist(), lengths.tolist(), targets.tolist(), strict=True
        ):
            _fill(file, out.data[at : at + size], start)
        return
    step = _WINDOW_BYTES // longest
    for some in (slice(first, first + step) for first in range(0, len(starts), step)):
        data = b"".join(read_spans(file, starts[some].tolist(), lengths[some].tolist()))
        ends = lengths[some].cumsum()
        if len(data) < ends[-1]:
            raise EOFError
        _copy(data, ends - lengths[some], lengths[some], out, targets[some])


def read_into(
    file: BinaryIO, starts: np.ndarray, lengths: np.ndarray, out: np.ndarray, targets: np.ndarray
) -> None:
    """Copies range `i` of a file to `out[targets[i]:]`, with one read for ranges that lie close.

    Raises:
        EOFError: The file ends too soon.
    """
    if not len(starts):
        return
    ends, target_ends = starts + lengths, targets + lengths
    if (starts[1:] == ends[:-1]).all() and (targets[1:] == target_ends[:-1]).all():
        return _fill(file, out.data[targets[0] : target_ends[-1]], int(starts[0]))
    order = starts.argsort()
    starts, lengths, targets = starts[order], lengths[order], targets[order]
    windows = starts // _WINDOW_BYTES
    edges = np.flatnonzero(np.concatenate([[True], windows[1:] != windows[:-1], [True]]))
    firsts, counts = edges[:-1], edges[1:] - edges[:-1]
    spans = np.maximum.reduceat(starts + lengths, firsts) - starts[firsts]
    close = (
        (counts >= _FEWEST_JOINED) & (spans <= counts * _GAP_BYTES) & (spans < 2 * _WINDOW_BYTES)
    )

    apart = np.repeat(~close, counts)
    _read_apart(file, starts[apart], lengths[apart], out, targets[apart])
    scratch = np.empty(spans[close].max(initial=0), np.uint8)
    for first, count, span in zip(
        *(a[close].tolist() for a in (firsts, counts, spans)), strict=True
    ):
        start, some = int(starts[first]), slice(first, first + count)
        _fill(file, scratch.data[:span], start)
        _copy(scratch, starts[some] - start, lengths[some], out, targets[some])


def read_ranges(file: BinaryIO, starts: np.ndarray, lengths: np.ndarray) -> bytes:
    """Returns byte ranges end to end, or raises EOFError."""
    out = np.empty(lengths.sum(), np.uint8)
    read_into(file, starts, lengths, out, lengths.cumsum() - lengths)
    return out.tobytes()


class Spool:
    """A nameless temporary file, for what would otherwise fill memory or be worked out twice.

    It is made on first use, and a pickled copy is empty.
    """

    def __init__(self) -> None:
        self.size = 0
        self._file: BinaryIO | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Spool, ()

    @property
    def file(self) -> BinaryIO:
        if self._file is None:
            with forking.held_off:  # tempfile has a lock of its own.
                self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        return self._file

    def append(self, data: bytes | memoryview) -> None:
        rest = memoryview(data).cast("B")
        try:
            while rest:
                written = self.file.write(rest)
                self.size, rest = self.size + written, rest[written:]
        except OSError as error:
            raise OSError(
                f"Cannot write a temporary file in {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a folder with room for the unpacked data."
            ) from error

    def read(self, starts: np.ndarray, lengths: np.ndarray) -> bytes:
        return read_ranges(self.file, starts, lengths)


def read_bytes(path: str) -> bytes:
    with open_read(path) as file:
        return file.read()


@contextlib.contextmanager
def errors_naming(path: str) -> Iterator[None]:
    """Adds the path to errors that lack one, as those of a full disk do."""
    try:
        yield
    except OSError as error:
        if error.errno and error.filename is None:
            error.filename = path
        raise


class _LocalWriter(io.FileIO):
    def write(self, data: Any) -> int:
        with errors_naming(os.fsdecode(self.name)):
            return super().write(data)

    def close(self) -> None:
        with errors_naming(os.fsdecode(self.name)):
            super().close()


def open_write(path: str | bytes, mode: Literal["w", "x"] = "w") -> BinaryIO:
    """Opens a local file for writing. Errors name it, whichever thread meets them."""
    return io.BufferedWriter(_LocalWriter(path, mode))


def write_behind(file: BinaryIO, data: bytes | memoryview) -> None:
    """Writes to a local file and sets the disk going, so that `sync` has little left to do."""
    view = memoryview(data)
    for at in range(0, len(view), _WRITE_BYTES):
        start = file.tell()
        length = file.write(view[at : at + _WRITE_BYTES])
        if sys.platform == "linux":
            os.posix_fadvise(file.fileno(), start, length, os.POSIX_FADV_DONTNEED)


def write_bytes(path: str, data: bytes) -> None:
    """Writes a whole file and waits until it is on disk."""
    if has_scheme(path):
        with with_os_errors(path) as gfile, gfile.GFile(path, "wb") as file:
            file.write(data)
    else:
        with open_write(path) as file:
            file.write(data)
        sync(path)


def sync(path: str) -> None:
    """Waits until a file, or a folder's list of names, is on disk."""
    if not has_scheme(path):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            with errors_naming(path):
                os.fsync(descriptor)
        except OSError as error:
            # Some network and virtual file systems cannot sync a folder at all.
            if error.errno not in (errno.EINVAL, errno.ENOTSUP) or not os.path.isdir(path):
                raise
        finally:
            os.close(descriptor)


def stamp(path: str) -> tuple[int, int]:
    """Returns the size and the time of the last write, which tell when a file has changed."""
    if has_scheme(path):
        with with_os_errors(path) as gfile:
            remote = gfile.stat(path)
        return remote.length, remote.mtime_nsec
    local = os.stat(path)
    return local.st_size, local.st_mtime_ns


def exists(path: str) -> bool:
    if has_scheme(path):
        with with_os_errors(path) as gfile:
            return gfile.exists(path)
    return os.path.exists(path)


def is_folder(path: str) -> bool:
    if has_scheme(path):
        with with_os_errors(path) as gfile:
            return gfile.isdir(path)
    return os.path.isdir(path)


def is_file(path: str) -> bool:
    """Tells whether the path is an ordinary file, which ends and can be read twice."""
    return exists(path) and not is_folder(path) if has_scheme(path) else os.path.isfile(path)


def refuse_dangling_link(path: str) -> None:
    if os.path.islink(path) and not os.path.exists(path):
        raise FileNotFoundError(
            f"{path} is a link to {os.readlink(path)}, which is missing. Restore that, or remove "
            "the link."
        )


def list_folder(path: str) -> list[str]:
    """Returns the sorted names in a folder; none if there is no such folder."""
    try:
        if has_scheme(path):
            with with_os_errors(path) as gfile:
                return sorted(name.rstrip("/") for name in gfile.listdir(path))
        return sorted(os.listdir(path))
    except (FileNotFoundError, NotADirectoryError):
        return []


def glob(pattern: str) -> list[str]:
    """Returns the matches. A folder that exists is taken as it stands, not as a pattern."""
    folder, name = split(pattern)
    if is_folder(folder):
        pattern = os.path.join(local_glob.escape(folder), name)
    if has_scheme(pattern):
        with contextlib.suppress(FileNotFoundError), with_os_errors(pattern) as gfile:
            return gfile.glob(pattern)
        return []
    return local_glob.glob(pattern, recursive=True)


def make_folders(path: str) -> None:
    if has_scheme(path):
        with with_os_errors(path) as gfile:
            gfile.makedirs(path)
    else:
        os.makedirs(path, exist_ok=True)


def replace(source: str, target: str) -> None:
    if has_scheme(source):
        with with_os_errors(source) as gfile:
            gfile.rename(source, target, overwrite=True)
    else:
        os.replace(source, target)


def remove(path: str) -> None:
    """Removes a file, if it is there."""
    with contextlib.suppress(FileNotFoundError):
        if has_scheme(path):
            with with_os_errors(path) as gfile:
                gfile.remove(path)
        else:
            os.remove(path)


def remove_folder(path: str) -> None:
    """Removes a folder and all in it, if it is there."""
    with contextlib.suppress(FileNotFoundError):
        if has_scheme(path):
            with with_os_errors(path) as gfile:
                gfile.rmtree(path)
        else:
            shutil.rmtree(path)


@contextlib.contextmanager
def staged(folder: str, name: str | None = None) -> Iterator[str]:
    """Gives a place to write to, whose contents move up into the folder only if all goes well.

    Args:
        folder: Is made if need be.
        name: Of that place. A fixed name lets the next run clear what a killed one left. Without
            one, any number of writers can work at once.
    """
    staging = os.path.join(folder, name or f"_partial-{secrets.token_hex(8)}")
    make_folders(staging)
    try:
        yield staging
        for each in list_folder(staging):
            replace(os.path.join(staging, each), os.path.join(folder, each))
    finally:
        remove_folder(staging)
