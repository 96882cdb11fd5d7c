"""Which files an image source has: those of folders and archives, as one tree.

A file's name is its path within the source, as bytes, which mean the same under any locale.
"""

import collections
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from tfrecord_mnist import storage
from tfrecord_mnist.errors import DataError
from tfrecord_mnist.images import codec
from tfrecord_mnist.images.suffixes import is_picture_name
from tfrecord_mnist.remote import reader
from tfrecord_mnist.sources.archives import Archive, Member
from tfrecord_mnist.sources.kinds import ARCHIVE_SUFFIX
from tfrecord_mnist.store.class_maps import as_text
from tfrecord_mnist.store.names import is_clutter

# All that another process needs to read a file: its path, or its packed bytes.
Item = bytes | Member
# Beside an export's images: a JSON object from each one to the `filename` of its record.
FILE_NAMES_FILE = "filenames.json"
_SMALL_BYTES = 2**15


def path_of(item: Item) -> str:
    return os.fsdecode(item if isinstance(item, bytes) else item.path)


def _read_small(path: bytes) -> bytes | None:
    """Reads an ordinary small file with few system calls; None for any other."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            data = os.pread(descriptor, _SMALL_BYTES, 0)
            return None if os.pread(descriptor, 1, len(data)) else data
        finally:
            os.close(descriptor)
    except OSError:
        return None


def _fetched(url: bytes) -> Member:
    return Member.whole(url, storage.read_bytes(os.fsdecode(url)))


def read(item: Item) -> bytes:
    if isinstance(item, bytes):
        return _read_small(item) or codec.read_file(os.fsdecode(item))
    try:
        return item.unpacked()
    except ValueError as error:
        raise DataError(f"{path_of(item)} cannot be read: {error}.") from None


def text_of(name: bytes) -> str:
    """Returns a name as the same text from any file system."""
    return name.decode() if name.isascii() else as_text(os.fsdecode(name))


class Account:
    """What is left out of a source, and why.

    Args:
        skip_bad: Whether a problem is listed, rather than raised.
    """

    def __init__(self, skip_bad: bool) -> None:
        self._skip_bad = skip_bad
        self._counts: collections.Counter[str] = collections.Counter()
        self._examples: dict[str, list[bytes]] = {}
        self.problems: dict[str, list[str]] = {}
        self.remarks: list[str] = []

    def skip(self, what: str, names: list[bytes]) -> None:
        if names:
            self._counts[what] += len(names)
            self._examples[what] = sorted([*self._examples.get(what, ()), *names])[:3]

    def problem(self, what: str, problem: str, remedy: str) -> None:
        if not self._skip_bad:
            raise DataError(f"{problem} {remedy}, or go on without it with --skip_bad.")
        self.problems.setdefault(what, []).append(problem)

    @property
    def notes(self) -> list[str]:
        notes = list(self.remarks)
        for what, count in self._counts.items():
            shown = ", ".join([*map(text_of, self._examples[what]), *["..."] * (count > 3)])
            notes.append(f"Skipped {what}: {count:,} ({shown}).")
        for what, problems in self.problems.items():
            notes += [f"Skipped {what}: {len(problems):,}.", *problems]
        return notes


@dataclass(eq=False)
class Folder:
    """A folder with files somewhere in it. Their names are arrays, as there can be millions.

    Attributes:
        path: Within the source; empty, or ending with a slash.
        name: Its own, as text. An archive's lacks the suffix.
        pictures: The names of its image files, sorted.
        others: Those of its other files.
        children: Sorted.
        count: How many images lie in it and below.
    """

    path: bytes
    name: str
    pictures: np.ndarray
    others: np.ndarray
    children: list["Folder"]
    count: int = field(init=False)

    def __post_init__(self) -> None:
        self.count = len(self.pictures) + sum(child.count for child in self.children)

    @classmethod
    def of(cls, path: bytes, name: str, files: Iterable[bytes], children: list) -> "Folder":
        pictures, others = list[bytes](), list[bytes]()
        for file in sorted(files):
            own = file.decode("latin-1")
            if not is_clutter(own) and own != FILE_NAMES_FILE:
                (pictures if is_picture_name(own) else others).append(path + file)
        return cls(path, name, np.array(pictures, "S"), np.array(others, "S"), children)

    @property
    def illustrated(self) -> list["Folder"]:
        """The children with images somewhere in them."""
        return [child for child in self.children if child.count]

    def walk(self) -> Iterator["Folder"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def all_pictures(self) -> list[bytes]:
        return [name for each in self.walk() for name in each.pictures.tolist()]


def scan(folder: bytes, path: bytes = b"", above: frozenset[str] = frozenset()) -> Folder:
    """Walks a folder, following links. Its files get names that begin with `path`."""
    real = storage.resolved(text := os.fsdecode(folder))
    if real in above:
        raise DataError(f"{text} is a link to a folder above it. Remove the link.")
    files, folders = list[bytes](), list[bytes]()
    for name, is_folder in storage.entries(text):
        (folders if is_folder else files).append(os.fsencode(name))

    def below(name: bytes) -> Folder:
        return scan(os.path.join(folder, name), path + name + b"/", above | {real})

    visible = [name for name in sorted(folders) if not is_clutter(text_of(name))]
    children = list(storage.each(below, visible, at=text))
    return Folder.of(path, text_of(os.path.basename(folder)), files, children)


def _tree(names: list[bytes], path: bytes, name: str) -> Folder:
    """Returns the folder in which an archive has these names."""
    files, below = [], collections.defaultdict(list)
    for each in names:
        first, slash, rest = each.partition(b"/")
        if slash:
            below[first].append(rest)
        else:
            files.append(first)
    children = [
        _tree(below[first], path + first + b"/", text_of(first))
        for first in sorted(below)
        if not is_clutter(text_of(first))
    ]
    return Folder.of(path, name, files, children)


class Files:
    """Reads the files of some folders and archives by name. It pickles without their bytes.

    Attributes:
        root: The one source, or else the folder in which all of them lie.
    """

    def __init__(self, paths: list[str]) -> None:
        self._paths, self.root = paths, storage.common_folder(paths)
        self._root = os.fsencode(os.path.join(self.root, ""))
        self._archives: dict[bytes, Archive] = {}
        for path in paths:
            if not (storage.is_folder(path) or ARCHIVE_SUFFIX.search(path)):
                raise DataError(
                    f"{path} is no folder, zip or tar archive. For images, name the folder "
                    "that holds them."
                )
            if inner := [each for each in paths if each.startswith(path + "/")]:
                raise DataError(f"{inner[0]} lies within {path}. Name only one of the two.")

    def open(self, account: Account) -> list[Folder]:
        """Returns the top folder of each source."""
        tops = []
        for path in sorted(self._paths):
            prefix = os.fsencode(os.path.join(path, "")).removeprefix(self._root)
            if storage.is_folder(path):
                tops.append(scan(os.fsencode(path), prefix))
                continue
            self._archives[prefix] = archive = Archive(path)
            account.skip("links in archives", [prefix + name for name in archive.links])
            name = as_text(ARCHIVE_SUFFIX.sub("", os.path.basename(path)))
            tops.append(_tree(archive.names.tolist(), prefix, name))
        return tops

    def path(self, name: bytes) -> str:
        """Returns a name as messages show it. An absolute one lies elsewhere."""
        return os.fsdecode(self._whole(name)).rstrip("/")

    def _whole(self, name: bytes) -> bytes:
        return name if name[:1] == b"/" or b"://" in name else self._root + name

    @property
    def is_remote_folder(self) -> bool:
        """Whether each file takes a request, and any thread may make it."""
        return storage.is_url(self.root) and not self._archives

    def _packed(self, names: np.ndarray) -> Iterator[tuple[bytes, list[int], np.ndarray]]:
        """Yields each archive's prefix, the places of its files among these, and their names."""
        for prefix in self._archives:
            inside = np.strings.startswith(names, prefix) & ~np.strings.startswith(names, b"/")
            inside &= np.strings.find(names, b"://") < 0
            if inside.any():
                inner = np.array([name[len(prefix) :] for name in names[inside].tolist()], "S")
                yield prefix, np.flatnonzero(inside).tolist(), inner

    def items(self, names: np.ndarray) -> list[Item]:
        items: list[Item] = list(map(self._whole, names.tolist()))
        for prefix, rows, inner in self._packed(names):
            members = self._archives[prefix].members(inner, self._root + prefix)
            for row, member in zip(rows, members, strict=True):
                items[row] = member
        # Another process may not reach the URL, and a failed request is not a bad image.
        urls = {
            i: item for i, item in enumerate(items) if isinstance(item, bytes) and b"://" in item
        }
        for row, member in zip(urls, reader.each(_fetched, urls.values()), strict=True):
            items[row] = member
        return items

    def read(self, name: bytes) -> bytes:
        return read(self.items(np.array([name]))[0])

    def mean_bytes(self, names: np.ndarray) -> int:
        """Returns the size of a usual file among these, going by a sample."""
        sample = names[:: max(1, len(names) // 16)]
        total = sum(map(storage.size, filter(storage.is_file, map(self.path, sample))))
        for prefix, _, inner in self._packed(sample):
            total += int(self._archives[prefix].sizes(inner).sum())
        return max(1, total // len(sample))
