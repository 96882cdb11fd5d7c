"""The bytes of a file that may be compressed, or of a zip file's member, in any order."""

import contextlib
import io
import os
import weakref
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from tfrecord_mnist import limits, storage
from tfrecord_mnist.errors import DataError
from tfrecord_mnist.format import compression, signatures
from tfrecord_mnist.store.scanning import changed, compression_of

# Zlib's signature is so short that text and raw pixels have it by chance.
_COMPRESSIONS = ("gzip", "xz")


def require_file(path: str) -> None:
    """Refuses what cannot be read twice, and might never end."""
    if storage.exists(path) and not (storage.is_file(path) or storage.is_folder(path)):
        raise DataError(f"{path} is a pipe or a device. Copy the data to a file first.")


@contextlib.contextmanager
def opened(path: str) -> Iterator[BinaryIO]:
    """Gives a stream of the file's uncompressed bytes."""
    with storage.open_read(path) as file:
        stream: Any = compression.decompressed(file, compression_of(path, _COMPRESSIONS), path)
        yield io.BufferedReader(stream)


def head_of(path: str) -> bytes:
    """Returns the first uncompressed bytes."""
    with opened(path) as stream:
        return stream.read(signatures.HEAD_BYTES + 4)  # The longest IDX header.


def refuse_unreadable(path: str) -> None:
    """Raises if a file that a parser could not read is a failed download or an archive."""
    signatures.refuse_unreadable(path, head_of(path))


def refuse_foreign_in(folder: str, levels: int = 2) -> None:
    """Raises if one of the first files in or just below a folder has a format that is not read."""
    paths = [os.path.join(folder, name) for name in sorted(storage.list_folder(folder))[:20]]
    # The largest is the data, and not a description of it.
    for path in sorted(filter(storage.is_file, paths), key=storage.size, reverse=True):
        with contextlib.suppress(OSError), storage.open_read(path) as file:
            signatures.refuse_foreign(path, file.read(signatures.HEAD_BYTES))
    for path in filter(storage.is_folder, paths) if levels > 1 else ():
        with contextlib.suppress(OSError):
            refuse_foreign_in(path, levels - 1)


def size_of(path: str) -> int:
    """Returns the number of uncompressed bytes."""
    if compression_of(path, _COMPRESSIONS) is None:
        return storage.size(path)
    with opened(path) as stream:
        return sum(map(len, iter(lambda: stream.read(limits.BLOCK_BYTES), b"")))


class Content:
    """A file that should hold `size` uncompressed bytes.

    A compressed file is decompressed as its bytes are asked for. Only when they are asked for out
    of order is it first unpacked, into a temporary file. One at a URL always is, which takes a few
    large requests.
    """

    def __init__(self, path: str, size: int) -> None:
        self.path, self.size = path, size
        self._stream: BinaryIO | None = None  # Decompressing, and standing at `_position`.
        self._position = 0
        self._unpacked = storage.Spool()
        self._stamp = storage.stamp(path)
        self._packed = self._is_packed()
        if not self._packed:
            self._check_size(self._stamp[0])
        elif size > limits.MAX_DECOMPRESSED_BYTES:
            raise DataError(
                f"The header of {path} promises {size:,} bytes, past the limit of "
                f"{limits.MAX_DECOMPRESSED_BYTES:,} for a compressed file. Unpack it first."
            )

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_stream": None, "_position": 0}

    def _is_packed(self) -> bool:
        return compression_of(self.path, _COMPRESSIONS) is not None

    def _open(self) -> contextlib.AbstractContextManager[BinaryIO]:
        return opened(self.path)

    def _check_size(self, size: int) -> None:
        if size != self.size:
            holds = f"only {size:,}" if size < self.size else "more"
            raise DataError(
                f"The header of {self.path} promises {self.size:,} bytes, but the file holds "
                f"{holds}. Download or copy it again."
            )

    def _decompress(self, start: int, stop: int) -> bytes:
        """Returns a range at or after the stream's position; at the end, checks that it is one."""
        if self._stream is None:
            files = contextlib.ExitStack()
            weakref.finalize(self, files.close)
            self._stream = files.enter_context(self._open())
        parts = []
        while self._position < stop:
            skipping = self._position < start
            wanted = min((start if skipping else stop) - self._position, 2 * limits.BLOCK_BYTES)
            part = self._stream.read(wanted)
            self._position += len(part)
            if not part:
                self._check_size(self._position)
            if not skipping:
                parts.append(part)
        if stop == self.size:
            self._check_size(stop + len(self._stream.read(1)))
        return b"".join(parts)

    def rewind(self) -> None:
        """Lets a second pass in order begin, with no temporary file."""
        self._stream, self._position = None, 0

    def _unpack(self) -> None:
        self.rewind()
        for start in range(0, self.size, limits.BLOCK_BYTES):
            self._unpacked.append(
                self._decompress(start, min(start + limits.BLOCK_BYTES, self.size))
            )

    def read(self, starts: np.ndarray, lengths: np.ndarray) -> bytes:
        """Returns one or more ranges, end to end."""
        total = int(lengths.sum())
        one_run = bool((starts[1:] == (starts + lengths)[:-1]).all())
        if storage.is_url(self.path):
            if not self._unpacked.size:
                self._unpack()
                self._check_unchanged()
            return self._unpacked.read(starts, lengths)
        if not self._packed:
            try:
                with storage.open_read(self.path) as file:
                    data = storage.read_ranges(file, starts, lengths)
            except EOFError:
                raise changed(self.path) from None
        elif one_run and not self._unpacked.size and starts[0] >= self._position:
            data = self._decompress(int(starts[0]), int(starts[0]) + total)
        else:
            if not self._unpacked.size:
                self._unpack()
            data = self._unpacked.read(starts, lengths)
        self._check_unchanged()
        return data

    def _check_unchanged(self) -> None:
        if storage.stamp(self.path) != self._stamp:
            raise changed(self.path)
