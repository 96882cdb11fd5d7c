"""Room on disk for what would otherwise fill memory, or have to be worked out twice."""

import tempfile
import weakref
from typing import Any, BinaryIO

import numpy as np

from tfrecord_mnist import storage


def read_ranges(file: BinaryIO, starts: np.ndarray, lengths: np.ndarray) -> bytes:
    """Returns byte ranges end to end, with one read for each run of adjoining ones."""
    ends = starts + lengths
    # A run also ends at each GiB, since one read returns less than 2 GiB.
    breaks = (starts[1:] != ends[:-1]) | (starts[1:] >> 30 != ends[1:] >> 30)
    firsts, lasts = starts[np.append(True, breaks)], ends[np.append(breaks, True)]
    return b"".join(storage.read_spans(file, firsts.tolist(), (lasts - firsts).tolist()))


class Spool:
    """A nameless temporary file, made on first use. A pickled copy is empty."""

    def __init__(self) -> None:
        self.size = 0
        self._file: Any = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Spool, ()

    def append(self, data: bytes | memoryview) -> None:
        if self._file is None:
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        rest = memoryview(data).cast("B")
        try:
            while rest:
                written = self._file.write(rest)
                self.size, rest = self.size + written, rest[written:]
        except OSError as error:
            raise OSError(
                f"Cannot write a temporary file in {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a folder with room for the unpacked data."
            ) from error

    def read(self, starts: np.ndarray, lengths: np.ndarray) -> bytes:
        return read_ranges(self._file, starts, lengths)
