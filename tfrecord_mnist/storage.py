"""File operations on local paths and, through fsspec, on URLs."""

import contextlib
import errno
import fnmatch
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
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO, Literal, TypeVar, cast
from urllib.parse import unquote

import numpy as np

from tfrecord_mnist import forking
from tfrecord_mnist.remote import driver, listings, reader

PathLike = str | os.PathLike[str]
Result = TypeVar("Result")
# Ranges that start in one such window are read together, unless they lie too far apart.
_WINDOW_BYTES = 2**20
# A system call takes as long as copying about this much from the page cache.
_GAP_BYTES = 2**14
# Reading fewer ranges together saves less than the NumPy calls cost.
_FEWEST_JOINED = 16
# Longer writes make Linux cache the file in huge pages, which virtual machines find slowly.
_WRITE_BYTES = 2**20


def is_url(path: str) -> bool:
    """Tells whether fsspec, rather than the operating system, serves the path.

    >>> is_url("memory://data/train.tfrecords"), is_url("/tmp/data")
    (True, False)
    """
    return "://" in path and re.match(r"[a-zA-Z][a-zA-Z0-9+.-]*://", path) is not None


def _checked_url(scheme: str, rest: str) -> str:
    """Refuses secrets, since a path appears in messages, and a kind of URL that cannot be read."""
    url = f"{scheme}://{rest}"
    user = r"[^/]*@|[^/:]*:(?![0-9]+(/|$)).*@" if driver.is_web(url) else r"[^/:]*:.*@"
    if re.match(user, rest) or (driver.is_web(url) and "?" in rest):
        raise ValueError(
            f"A URL that begins {scheme}:// has a user name, a password or a query (?), which "
            "would show in messages. Leave that out, and put credentials in the driver's own "
            "settings."
        )
    driver.require_driver(url)
    if driver.is_web(url):
        return driver.decoded(url).rstrip("/")
    return f"{scheme}://{os.path.normpath(rest) if rest else ''}"


def absolute(path: PathLike) -> str:
    """Returns a path that means the same in another process or working directory.

    >>> absolute("file:///tmp/my%20data/"), absolute("MEMORY://data/")
    ('/tmp/my data', 'memory://data')
    """
    text = os.fsdecode(path)
    if is_url(text):
        scheme, _, rest = text.partition("://")
        if scheme.lower() != "file":
            return _checked_url(scheme.lower(), rest)
        text = unquote(re.sub("^localhost(?=/)", "", rest), errors="surrogateescape")
    elif re.match(r"(?i)(s3|gs|https?|memory):/", text) and not os.path.lexists(text):
        raise ValueError("A URL has lost a slash, as it does in a pathlib.Path. Keep it as a str.")
    return os.path.abspath(os.path.expanduser(text))


def resolved(path: str) -> str:
    """Returns a path without links, so that two names for one file compare equal."""
    return path.rstrip("/") if is_url(path) else os.path.realpath(path)


def split(path: str) -> tuple[str, str]:
    """Returns the folder and the name.

    >>> split("memory://train.tfrecords"), split("/tmp/data/a")
    (('memory://', 'train.tfrecords'), ('/tmp/data', 'a'))
    """
    folder, name = os.path.split(path)
    return (folder + "//" if is_url(path) and not is_url(folder) else folder), name


def common_folder(paths: list[str]) -> str:
    """Returns the one path, or the deepest folder in which all of them lie.

    >>> common_folder(["s3://a/b/c", "s3://a/b/d"]), common_folder(["/a/b"])
    ('s3://a/b', '/a/b')
    """
    stores = {"/".join(path.split("/")[:3]) if is_url(path) else "" for path in paths}
    if len(stores) > 1:
        raise ValueError(f"{min(paths)} and {max(paths)} must lie on one disk or in one bucket.")
    store = stores.pop()
    shared = os.path.commonpath([path.removeprefix(store) or "/" for path in paths])
    return store + shared.rstrip("/") if store else shared


def each(function: Callable[[Any], Result], items: Iterable, *, at: str) -> Iterator[Result]:
    """As `map`, for work on files. If `at` is a URL, several calls wait for it at once."""
    return reader.each(function, items) if is_url(at) else map(function, items)


def open_read(path: str, end: int | None = None) -> BinaryIO:
    """Opens a file for unbuffered reading. Of a URL, nothing is fetched past a given `end`."""
    if is_url(path):
        return cast(BinaryIO, reader.Reader(path, size(path) if end is None else end))
    return io.FileIO(path)


def read_spans(file: BinaryIO, starts: Iterable[int], lengths: Iterable[int]) -> list[bytes]:
    """Reads byte ranges, which come back short past the end. Local files keep their position."""
    if isinstance(file, reader.Reader):
        return file.spans(starts, lengths)
    return list(map(os.pread, itertools.repeat(file.fileno()), lengths, starts))


def read_range(path: str, start: int, length: int) -> bytes:
    """Returns one range of a local file, which may come back short."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.pread(descriptor, length, start)
    finally:
        os.close(descriptor)


def _fill(file: BinaryIO, buffer: memoryview, start: int) -> None:
    while buffer:
        count = os.preadv(file.fileno(), [buffer], start)
        if not count:
            raise EOFError
        buffer, start = buffer[count:], start + count


def _items(data: bytes | np.ndarray, size: int) -> np.ndarray:
    """Returns a view whose element `i` is the `size` bytes from byte `i` on."""
    return np.ndarray(len(data) - size + 1, f"V{size}", data, strides=(1,))


def copy_ranges(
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


def _read_into_place(
    file: BinaryIO, starts: np.ndarray, lengths: np.ndarray, out: np.ndarray, targets: np.ndarray
) -> None:
    view = out.data
    for start, size, at in zip(starts.tolist(), lengths.tolist(), targets.tolist(), strict=True):
        _fill(file, view[at : at + size], start)


def _read_apart(
    file: BinaryIO, starts: np.ndarray, lengths: np.ndarray, out: np.ndarray, targets: np.ndarray
) -> None:
    """Reads each range by itself: long ones straight into place, and short ones with less ado."""
    longest = int(lengths.max(initial=1))
    if longest > _GAP_BYTES:
        return _read_into_place(file, starts, lengths, out, targets)
    step = _WINDOW_BYTES // longest
    for some in (slice(first, first + step) for first in range(0, len(starts), step)):
        data = b"".join(read_spans(file, starts[some].tolist(), lengths[some].tolist()))
        ends = lengths[some].cumsum()
        if len(data) < ends[-1]:
            raise EOFError
        copy_ranges(data, ends - lengths[some], lengths[some], out, targets[some])


def read_into(
    file: BinaryIO, starts: np.ndarray, lengths: np.ndarray, out: np.ndarray, targets: np.ndarray
) -> None:
    """Copies range `i` of a local file to `out[targets[i]:]`, with one read for close ranges.

    Raises:
        EOFError: The file ends too soon.
    """
    if len(starts) < _FEWEST_JOINED:
        return _read_into_place(file, starts, lengths, out, targets)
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
        copy_ranges(scratch, starts[some] - start, lengths[some], out, targets[some])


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


def read_bytes(path: str, least: int = 0) -> bytes:
    """Returns a whole file. A URL is asked again if fewer than `least` bytes come."""
    if not is_url(path):
        with open_read(path) as file:
            return file.read()
    if listings.known_absent(path):
        raise _missing(path)
    return driver.read(path, least)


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


def write_bytes(path: str, data: bytes, mode: Literal["w", "x"] = "w") -> None:
    """Writes a whole file and waits until it is stored."""
    require_writable(path)
    if is_url(path):
        listings.forget()
        driver.write(path, data, only_new=mode == "x")
    else:
        with open_write(path, mode) as file:
            file.write(data)
        sync(path)


def sync(path: str) -> None:
    """Waits until a file, or a folder's list of names, is on disk."""
    if not is_url(path):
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


def _missing(path: str) -> FileNotFoundError:
    return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)


def stamp(path: str) -> tuple[int, int]:
    """Returns the present size, and a number that changes with each write."""
    if is_url(path):
        entry = listings.fresh(path)
        return entry.size or 0, entry.version
    local = os.stat(path)
    return local.st_size, local.st_mtime_ns


def listed_size(url: str) -> int | None:
    """Returns the size, unless a web server would have to be asked for it."""
    if (entry := listings.entry(url)) is None:
        raise _missing(url)
    return entry.size


def size(path: str) -> int:
    listed = listed_size(path) if is_url(path) else None
    return stamp(path)[0] if listed is None else listed


def exists(path: str) -> bool:
    return listings.entry(path) is not None if is_url(path) else os.path.exists(path)


def is_folder(path: str) -> bool:
    if is_url(path):
        return (entry := listings.entry(path)) is not None and entry.is_folder
    return os.path.isdir(path)


def is_file(path: str) -> bool:
    """Tells whether the path is an ordinary file, which ends and can be read twice."""
    if is_url(path):
        return (entry := listings.entry(path)) is not None and not entry.is_folder
    return os.path.isfile(path)


def refuse_dangling_link(path: str) -> None:
    if os.path.islink(path) and not os.path.exists(path):
        raise FileNotFoundError(
            f"{path} is a link to {os.readlink(path)}, which is missing. Restore that, or remove "
            "the link."
        )


def list_folder(path: str) -> list[str]:
    """Returns the sorted names in a folder; none if there is no such folder."""
    try:
        return sorted(listings.of(path) if is_url(path) else os.listdir(path))
    except (FileNotFoundError, NotADirectoryError):
        return []


def entries(folder: str) -> Iterator[tuple[str, bool]]:
    """Yields the names in a folder in any order, and whether each is a folder or a link to one."""
    if is_url(folder):
        yield from [(name, entry.is_folder) for name, entry in listings.of(folder).items()]
    else:
        with os.scandir(folder) as found:
            yield from ((entry.name, entry.is_dir()) for entry in found)


def _folders_from(folder: str) -> list[str]:
    below = (os.path.join(folder, name) for name, inside in entries(folder) if inside)
    return [folder, *(each for path in below for each in _folders_from(path))]


def _glob_url(pattern: str) -> list[str]:
    folder, name = split(pattern)
    has_pattern = re.search(r"[*?[]", folder.partition("://")[2].partition("/")[2])
    folders = _glob_url(folder) if has_pattern and not is_folder(folder) else [folder]
    if name == "**":
        return [each for folder in filter(is_folder, folders) for each in _folders_from(folder)]
    return [
        os.path.join(folder, match)
        for folder in folders
        for match in fnmatch.filter(list_folder(folder), name)
        if name.startswith(".") or not match.startswith(".")
    ]


def glob(pattern: str) -> list[str]:
    """Returns the matches. A folder that exists is taken as it stands, not as a pattern."""
    if is_url(pattern):
        return _glob_url(pattern + "/*" * pattern.endswith("/**"))
    folder, name = split(pattern)
    if is_folder(folder):
        pattern = os.path.join(local_glob.escape(folder), name)
    return local_glob.glob(pattern, recursive=True)


def require_writable(path: str) -> None:
    if driver.is_web(path):
        raise PermissionError(
            f"{path}: a web server can only be read. Write to a folder or bucket."
        )


def make_folders(path: str) -> None:
    require_writable(path)
    if is_url(path):
        listings.forget()
        driver.make_folders(path)
    else:
        os.makedirs(path, exist_ok=True)


def upload(path: str, url: str) -> None:
    """Moves a local file to a URL, where it appears whole or not at all."""
    listings.forget()
    driver.upload(path, url)
    os.remove(path)


def duplicate(source: str, target: str) -> None:
    """Gives a file a second name: by a link on a disk, and by a copy within a bucket."""
    if is_url(source):
        listings.forget()
        return driver.copy(source, target)
    try:
        os.link(os.path.realpath(source), target)
    except OSError:  # Some file systems have no links.
        shutil.copyfile(source, target)
        sync(target)


def remove(path: str) -> None:
    """Removes a file, if it is there."""
    with contextlib.suppress(FileNotFoundError):
        if is_url(path):
            listings.forget()
            driver.remove(path)
        else:
            os.remove(path)


def remove_folder(path: str) -> None:
    """Removes a folder and all in it, if it is there."""
    with contextlib.suppress(FileNotFoundError):
        if not is_url(path):
            return shutil.rmtree(path)
        inside = {os.path.join(path, name): is_folder for name, is_folder in entries(path)}
        list(each(lambda at: (remove_folder if inside[at] else remove)(at), inside, at=path))
        driver.remove_empty_folder(path)


def _upload_tree(local: str, url: str) -> None:
    targets: dict[str, str] = {}
    for folder, _, files in os.walk(local):
        make_folders(there := os.path.join(url, folder[len(local) + 1 :]))
        targets |= {os.path.join(folder, name): os.path.join(there, name) for name in files}
    list(each(lambda path: upload(path, targets[path]), targets, at=url))


@contextlib.contextmanager
def staged(folder: str, name: str | None = None) -> Iterator[str]:
    """Gives a local place to write to, whose contents move into the folder only if all goes well.

    Args:
        folder: Is made if need be.
        name: Of that place. A fixed name lets the next run clear what a killed one left. Without
            one, any number of writers can work at once.
    """
    make_folders(folder)
    if is_url(folder):
        with tempfile.TemporaryDirectory() as local:
            yield local
            _upload_tree(local, folder)
        return
    staging = os.path.join(folder, name or f"_partial-{secrets.token_hex(8)}")
    make_folders(staging)
    try:
        yield staging
        for own in list_folder(staging):
            os.replace(os.path.join(staging, own), os.path.join(folder, own))
    finally:
        remove_folder(staging)
