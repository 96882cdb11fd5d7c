"""Recognising, decompressing and compressing files."""

import io
import lzma
from collections.abc import Callable, Collection
from typing import Any, BinaryIO, Literal, cast

from isal import igzip_lib, isal_zlib

from tfrecord_mnist import limits
from tfrecord_mnist.errors import DataError
from tfrecord_mnist.format import framing

OfRecords = Literal["gzip", "zlib"] | None
WINDOW_BITS = {"gzip": 31, "zlib": 15}
OF_RECORDS = tuple(WINDOW_BITS)
GZIP_START = b"\x1f\x8b\x08"
_DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "gzip": lambda: igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_GZIP),
    "zlib": lambda: igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_ZLIB),
    "xz": lzma.LZMADecompressor,
}
# ISA-L's level 2 is some 15 times faster than zlib's default, for files about a tenth larger.
_LEVEL = 2
_INPUT_BYTES = 256 * 1024
_ERRORS: Any = (isal_zlib.error, lzma.LZMAError)


def normalise(compression: str | None) -> OfRecords:
    """Returns "gzip", "zlib" or None for a caller's spelling of them.

    >>> normalise("GZIP"), normalise("")
    ('gzip', None)
    """
    name = str(compression or "none").lower()
    if name not in (*WINDOW_BITS, "none"):
        raise ValueError(f"compression must be 'gzip', 'zlib' or None, not {compression!r}.")
    return None if name == "none" else cast(OfRecords, name)


def detect(head: bytes, among: Collection[str] = OF_RECORDS) -> str | None:
    """Returns which of those compressions a file has that starts with these twelve bytes."""
    # The header's checksum comes first: some record lengths look like a gzip or zlib signature.
    if framing.announced_length(head) is not None:
        return None
    signed = {
        "gzip": head.startswith(GZIP_START),
        "xz": head.startswith(b"\xfd7zXZ\0"),
        "zlib": len(head) > 1 and head[0] & 0x8F == 8 and (head[0] << 8 | head[1]) % 31 == 0,
    }
    return next((name for name in among if signed[name]), None)


def compressor(compression: str) -> Any:
    """Returns a `compressobj` that makes one member; TensorFlow can lose records after that."""
    return isal_zlib.compressobj(_LEVEL, wbits=WINDOW_BITS[compression])


class TooLarge(DataError):
    """A compressed file holds more than the limit. That is no damage, so nothing can repair it."""


def check_decompressed_size(path: str, size: int) -> None:
    if size > limits.MAX_DECOMPRESSED_BYTES:
        raise TooLarge(
            f"{path} decompresses to more than the limit of {limits.MAX_DECOMPRESSED_BYTES:,} "
            "bytes. Unpack it first."
        )


class _Decompressor(io.RawIOBase):
    """Reads through every member of a compressed file, and insists that the last one ends."""

    def __init__(self, file: BinaryIO, compression: str, path: str) -> None:
        self._file, self._compression, self._path = file, compression, path
        self._member = _DECOMPRESSORS[compression]()
        self._decompressed = 0
        self.members = 1

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = b""
        while len(buffer) and not data:
            more = b""
            if self._member.eof:
                more = self._member.unused_data or self._file.read(_INPUT_BYTES)
                if not more:
                    return 0
                self._member = _DECOMPRESSORS[self._compression]()
                self.members += 1
            elif self._member.needs_input and not (more := self._file.read(_INPUT_BYTES)):
                raise self._error("is cut off")
            try:
                data = self._member.decompress(more, min(len(buffer), limits.BLOCK_BYTES))
            except _ERRORS as error:
                raise self._error("is damaged") from error
        self._decompressed += len(data)
        check_decompressed_size(self._path, self._decompressed)
        memoryview(buffer)[: len(data)] = data
        return len(data)

    def seek(self, offset: int, whence: int = 0) -> int:
        """Goes forward to an offset from the start, or to the end."""
        scratch = memoryview(bytearray(_INPUT_BYTES))
        while self._decompressed < offset and self.readinto(scratch[: offset - self._decompressed]):
            pass
        return self._decompressed

    def _error(self, what: str) -> DataError:
        return DataError(
            f"{self._path}: its {self._compression} data {what} after {self._decompressed:,} "
            "decompressed bytes. Copy or download the file again."
        )


def member_count(stream: BinaryIO) -> int:
    """Returns how many compressed streams, end to end, a `decompressed` stream has met so far."""
    return cast(_Decompressor, stream).members


def decompressed(file: BinaryIO, compression: str | None, path: str) -> BinaryIO:
    """Returns a stream of the file's uncompressed bytes, whose reads may come back short."""
    return file if compression is None else cast(BinaryIO, _Decompressor(file, compression, path))
