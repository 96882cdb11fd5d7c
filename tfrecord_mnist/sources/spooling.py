"""Rows of bytes that wait in a temporary file, so that they can be read in any order."""

import array
from collections.abc import Iterable

import numpy as np

from tfrecord_mnist import storage
from tfrecord_mnist.format.strings import Strings
from tfrecord_mnist.store.scanning import changed


class SpooledRows:
    """Rows read from some files. A pickled copy knows their sizes, but has `lost` them."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._stamps = {path: storage.stamp(path) for path in paths}
        self.source_bytes = sum(size for size, _ in self._stamps.values())
        self._spool, self._edges = storage.Spool(), array.array("q", [0])

    def __len__(self) -> int:
        return len(self._edges) - 1

    @property
    def size(self) -> int:
        return self._edges[-1]

    @property
    def lost(self) -> bool:
        return self._spool.size < self.size

    def append(self, rows: list[bytes] | Strings) -> None:
        """Adds rows. `Strings` must lie end to end, and fill their buffer."""
        rows = Strings.of(rows) if isinstance(rows, list) else rows
        self._edges.frombytes((self.size + rows.lengths.cumsum(dtype=np.int64)).tobytes())
        self._spool.append(rows.data.data)

    def refill(self, blocks: Iterable[list[bytes] | Strings]) -> None:
        for rows in blocks:
            self._spool.append((Strings.of(rows) if isinstance(rows, list) else rows).data.data)
        self.check_unchanged()

    def check_unchanged(self) -> None:
        for path, stamp in self._stamps.items():
            if storage.stamp(path) != stamp:
                raise changed(path)

    def take(self, rows: np.ndarray) -> Strings:
        edges = np.frombuffer(self._edges, np.int64)
        lengths = edges[rows + 1] - edges[rows]
        return Strings.cut(np.frombuffer(self._spool.read(edges[rows], lengths), np.uint8), lengths)
