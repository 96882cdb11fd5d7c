"""The files in a zip or tar archive. They are read where they lie, so no name becomes a path."""

import io
import stat
import struct
import tarfile
import zipfile
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from isal import isal_zlib

from tfrecord_mnist import limits, storage
from tfrecord_mnist.errors import DataError
from tfrecord_mnist.format import signatures
from tfrecord_mnist.format.strings import starts_of
from tfrecord_mnist.sources import content

_MOST_NAME_BYTES, _MOST_LEVELS = 1024, 64
_MOST_TAR_HEADER_BYTES = 2**20
# A zip member's own header, up to the lengths of the name and the extras that follow it.
_ZIP_HEADER = struct.Struct("<4s22xHH")
_ENCRYPTED, _UTF8 = 0x1, 0x800
_IN_TAR = -1
_InflateError: Any = isal_zlib.error
_PLACE = np.dtype(
    [("start", "i8"), ("length", "i8"), ("size", "i8"), ("method", "i1"), ("crc", "u4")]
)
# A name, and the fields of `_PLACE`; None for a link or a device.
_Entry = tuple[bytes, tuple[int, int, int, int, int] | None]


class Member(NamedTuple):
    """One file as its archive holds it, for any process to unpack."""

    path: bytes
    packed: bytes
    size: int
    method: int
    crc: int

    @classmethod
    def whole(cls, path: bytes, data: bytes) -> "Member":
        return cls(path, data, len(data), _IN_TAR, 0)

    def unpacked(self) -> bytes:
        """Returns the file's bytes, or raises a ValueError that says what is wrong."""
        if self.size > limits.MAX_RECORD_BYTES:
            raise ValueError(f"it is past the limit of {limits.MAX_RECORD_BYTES:,} bytes")
        if self.method == _IN_TAR:
            return self.packed
        try:
            _, *lengths = _ZIP_HEADER.unpack_from(self.packed)
            data = self.packed[_ZIP_HEADER.size + sum(lengths) :]
            if self.method == zipfile.ZIP_DEFLATED:
                data = isal_zlib.decompressobj(-15).decompress(data, self.size + 1)
            data = data[: self.size]
            if len(data) == self.size and isal_zlib.crc32(data) == self.crc:
                return data
        except (struct.error, _InflateError):
            pass
        raise ValueError("it is damaged within the archive")


def inner_name(name: bytes, archive: str) -> bytes:
    r"""Returns a member's name in its plain form, and refuses one that leads outside.

    >>> inner_name(b"./a\\b//c.png", "x.zip")
    b'a/b/c.png'
    """
    steps = name.replace(b"\\", b"/").split(b"/")
    if not steps[0] or b".." in steps or b"\0" in name:
        problem = "which leads outside it"
    elif len(name) > _MOST_NAME_BYTES or len(steps) > _MOST_LEVELS:
        problem = f"past the limit of {_MOST_NAME_BYTES:,} bytes or {_MOST_LEVELS} levels"
    else:
        return b"/".join([step for step in steps if step not in (b"", b".")])
    shown = name[:100].decode(errors="replace")
    raise DataError(f"{archive} holds the name {shown!r}, {problem}. Pack the files anew.")


class _Forward(io.RawIOBase):
    """A stream in which `tarfile` can seek ahead, and that remembers the last read."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self._at, self.last = stream, 0, b""

    def read(self, size: int = -1) -> bytes:
        if not 0 <= size <= _MOST_TAR_HEADER_BYTES:
            raise tarfile.ReadError("a header is too long")
        self.last = self._stream.read(size)
        self._at += len(self.last)
        return self.last

    def seek(self, offset: int, whence: int = 0) -> int:
        if offset < self._at:
            raise tarfile.ReadError("a size is negative")
        while self._at < offset and self.read(min(offset - self._at, _MOST_TAR_HEADER_BYTES)):
            pass
        return self._at

    def tell(self) -> int:
        return self._at


class Archive:
    """A zip file, or a tar file that may be compressed.

    Attributes:
        names: Of its ordinary files, sorted.
        links: The names of its links and devices, which are never followed.
    """

    def __init__(self, path: str) -> None:
        self.path, self.links, self._size = path, list[bytes](), storage.size(path)
        head = content.head_of(path)
        if what := signatures.failed_download(head):
            raise signatures.download_again(path, what)
        names: list[bytes] = []

        def places() -> Iterator[tuple]:
            for name, place in self._in_zip() if head.startswith(b"PK") else self._in_tar():
                (names if place else self.links).append(inner_name(name, path))
                if place:
                    yield place

        try:
            found = np.fromiter(places(), _PLACE)
        except DataError:
            raise
        except (
            *(zipfile.BadZipFile, tarfile.TarError, NotImplementedError),
            *(ValueError, OverflowError, IndexError, RecursionError),
        ) as error:
            raise DataError(
                f"{path} is no whole zip or tar archive: {error}. Download it again, or if it is "
                "of another kind: Unpack it."
            ) from None
        if found["size"][found["method"] > 0].sum(dtype=float) > limits.MAX_DECOMPRESSED_BYTES:
            raise DataError(
                f"{path} unpacks to more than the limit of {limits.MAX_DECOMPRESSED_BYTES:,} "
                "bytes. Unpack it, and convert the folder."
            )
        unsorted = np.array(names, "S")
        order = unsorted.argsort()
        self.names, self._places = unsorted[order], found[order]
        if len(twice := self.names[1:][self.names[1:] == self.names[:-1]]):
            shown = twice[0].decode(errors="replace")
            raise DataError(f"{path} holds {shown} twice. Unpack it, and convert the folder.")
        self._content = content.Content(path, self._size)

    def _in_zip(self) -> Iterator[_Entry]:
        with storage.open_read(self.path) as file, zipfile.ZipFile(file) as archive:
            members = sorted(archive.infolist(), key=lambda each: each.header_offset)
        # Each ends where the next begins, so members that overlap cannot multiply the size.
        ends = [*(each.header_offset for each in members[1:]), self._size]
        for each, end in zip(members, ends, strict=False):
            start, method = each.header_offset, each.compress_type
            if not 0 <= start < end <= self._size or each.file_size < 0:
                raise ValueError("its list of files is damaged")
            if each.flag_bits & _ENCRYPTED or method not in (0, zipfile.ZIP_DEFLATED):
                raise DataError(
                    f"{self.path} is encrypted, or packed by a rare method. Unpack it, and convert "
                    "the folder."
                )
            name = each.filename.encode("utf-8" if each.flag_bits & _UTF8 else "cp437")
            length = min(end - start, _ZIP_HEADER.size + 2**17 + each.compress_size)
            if stat.S_ISLNK(each.external_attr >> 16):
                yield name, None
            elif not name.endswith((b"/", b"\\")):
                yield name, (start, length, each.file_size, method, each.CRC)

    def _in_tar(self) -> Iterator[_Entry]:
        with content.opened(self.path) as stream:
            forward: Any = _Forward(stream)
            with tarfile.open(fileobj=forward, mode="r:", encoding="utf-8") as archive:
                while each := archive.next():
                    # Else it keeps every header in memory.
                    archive.members.clear()  # type: ignore[attr-defined]
                    name = each.name.encode(errors="surrogateescape")
                    if each.isfile() and not each.issparse() and each.size >= 0:
                        yield name, (each.offset_data, each.size, each.size, _IN_TAR, 0)
                    elif not each.isdir():
                        yield name, None
            # `tarfile` takes a damaged or missing header for the end.
            if forward.last != bytes(tarfile.BLOCKSIZE):
                raise ValueError("it is cut off or damaged")
            self._size = forward.seek(2**63)

    def sizes(self, names: np.ndarray) -> np.ndarray:
        return self._places["size"][self.names.searchsorted(names)]

    def members(self, names: np.ndarray, folder: bytes) -> list[Member]:
        """Reads some of `names`, which messages are to show as lying in `folder`."""
        places = self._places[self.names.searchsorted(names)]
        lengths = np.where(places["size"] > limits.MAX_RECORD_BYTES, 0, places["length"])
        data = self._content.read(places["start"], lengths) if lengths.any() else b""
        edges = starts_of(lengths).tolist()
        return [
            Member(folder + name, data[start:stop], *place[2:])
            for name, place, start, stop in zip(
                names.tolist(), places.tolist(), edges, edges[1:], strict=False
            )
        ]
