"""One shard as it was when opened. What is read from it is held to its manifest's entry."""

import bisect
import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from tfrecord_mnist import limits, storage
from tfrecord_mnist.errors import DataError
from tfrecord_mnist.format import compression, framing
from tfrecord_mnist.format.strings import starts_of
from tfrecord_mnist.remote import driver
from tfrecord_mnist.store import fingerprints, manifest, scanning


class BlockMap:
    """Where a shard's fingerprinted blocks lie.

    Attributes:
        rows: The number of each block's first record, and then the total.
        offsets: Likewise in uncompressed bytes.
        unchecked: Which blocks random access has yet to compare with their fingerprints.
    """

    def __init__(self, shard: "OpenShard") -> None:
        table = np.frombuffer(shard.entry.blocks or b"", fingerprints.STORED)
        self._path, self._fingerprints = shard.path, table["framed"]
        self.rows, self.offsets = starts_of(table["records"]), starts_of(table["bytes"])
        # Without a manifest, the fingerprints were taken from this very file.
        self.unchecked = np.full(len(table), bool(shard.described_by) or storage.is_url(shard.path))

    def holding(self, rows: np.ndarray | int) -> np.ndarray:
        """Returns the numbers of the blocks in which those records lie."""
        return np.asarray(self.rows.searchsorted(rows, side="right") - 1)

    def read(self, stream: BinaryIO, first: int, stop: int) -> np.ndarray:
        """Returns some blocks, checked, from a stream that stands at the first of them."""
        edges = (self.offsets[first : stop + 1] - self.offsets[first]).tolist()
        data = framing.read_more(stream, edges[-1])
        for number, (start, end) in enumerate(itertools.pairwise(edges), first):
            self.check_block(number, data[start:end])
        return data

    def check_block(self, number: int, data: np.ndarray) -> None:
        if fingerprints.fingerprint64(data) != self._fingerprints[number]:
            raise self._mismatch(number, data)

    def _mismatch(self, number: int, data: np.ndarray) -> DataError:
        (row, stop), block = self.rows[number : number + 2].tolist(), framing.whole_records(data)
        if (bad := framing.first_damaged(block)) is not None:
            offset = int(self.offsets[number] + block.offsets[bad])
            return framing.damage(self._path, row + bad, offset)
        what = "is damaged, or holds other records than its manifest describes"
        return manifest.stale(self._path, f"{what}, among numbers {row:,} to {stop - 1:,}")

    def has_checked(self, row: int) -> bool:
        """Tells whether a record's block needs no more checking."""
        number = bisect.bisect_right(self.rows.data, row) - 1
        return not (self.unchecked.size and self.unchecked[number])

    def check(self, file: BinaryIO, rows: np.ndarray) -> None:
        """Checks each block of a plain file the first time that one of its records is wanted."""
        if self.unchecked.any():
            numbers = self.holding(rows)
            for number in sorted(set(numbers[self.unchecked[numbers]].tolist())):
                file.seek(int(self.offsets[number]))
                self.read(file, number, number + 1)
                self.unchecked[number] = False


@dataclass(frozen=True)
class OpenShard:
    """A file as it was when opened.

    Attributes:
        path: Absolute.
        entry: From its manifest, or from a scan.
        stamp: Its `storage.stamp`; None at a URL, where fingerprints tell of a change for less.
        index: Its part of the split's index, if there is a manifest.
        described_by: Its manifest's path, and the `fingerprint64` of that file as it was read.
        manifest_stamp: That file's `storage.stamp`, if it is of version 1. Such a manifest has no
            fingerprints for blocks, so it is watched instead.
        copy: The path of a checked copy in the cache, which is then read in its place.
    """

    path: str
    entry: manifest.Shard
    stamp: tuple[int, int] | None
    index: manifest.IndexPart | None = None
    described_by: tuple[str, int] | None = None
    manifest_stamp: tuple[int, int] | None = None
    copy: str | None = None

    @property
    def file(self) -> str:
        """The path to read it from."""
        return self.copy or self.path

    @property
    def is_remote(self) -> bool:
        return storage.is_url(self.file)

    def open(self, end: int | None = None) -> BinaryIO:
        """Opens the file, for no bytes past `end`."""
        return storage.open_read(self.file, self.entry.file_bytes if end is None else end)

    def check_unchanged(self) -> None:
        if self.copy or not self.stamp:
            return
        if storage.stamp(self.path) != self.stamp:
            raise scanning.changed(self.path)
        if self.manifest_stamp and self.described_by:
            described = self.described_by[0]
            if storage.stamp(described) != self.manifest_stamp:
                raise scanning.changed(described)

    def _manifest_changed(self) -> bool:
        if not (self.described_by and storage.is_url(self.path)):
            return False
        try:
            found = fingerprints.fingerprint64(storage.read_bytes(self.described_by[0]))
        except FileNotFoundError:
            return True
        return found != self.described_by[1]

    @contextlib.contextmanager
    def explaining(self) -> Iterator[None]:
        """Gives a change as the cause of an error where there has been one, rather than damage."""
        try:
            yield
        except (DataError, FileNotFoundError, driver.EndsEarly) as error:
            self.check_unchanged()
            if self._manifest_changed():
                raise scanning.changed(self.path) from None
            if isinstance(error, DataError) or not self.is_remote:
                raise
            raise manifest.stale(self.path, "is missing or cut off") from None

    def _indexed(self) -> np.ndarray | None:
        if self.entry.record_bytes or not self.index:
            return None
        index = manifest.read_index(self.index, self.entry)
        return np.frombuffer(index, "<u4") if index else None

    def _hint(self) -> np.ndarray | None:
        """Returns the records' sizes, which speed up reading by less than a request would cost."""
        return None if self.is_remote else self._indexed()

    def sizes(self) -> np.ndarray:
        """Returns each record's framed size: from the index if that is valid, else by reading."""
        sizes = self._indexed()
        return np.concatenate([block.sizes for block in self.blocks()]) if sizes is None else sizes

    def _other_records(self) -> DataError:
        return manifest.stale(self.path, "holds other records than its manifest describes")

    def _of_version_1(self) -> Iterator[tuple[int, framing.Block]]:
        """Yields all blocks, each after its first record's number, and then checks their CRC."""
        crc = row = 0
        for block in scanning.file_blocks(
            self.file, self.entry.compression, self._hint(), name=self.path
        ):
            if row + len(block) > self.entry.records:
                raise self._other_records()
            crc = framing.crc32c(block.data, crc)
            yield row, block
            row += len(block)
        if (crc, row) != (self.entry.crc32c, self.entry.records):
            raise self._other_records()

    def _fingerprinted(self, start: int, stop: int) -> Iterator[tuple[int, framing.Block]]:
        """Yields the blocks that cover a range of records, each after its first record's number."""
        where, sizes = BlockMap(self), self._hint()
        first, end = int(where.holding(start)), int(where.holding(stop - 1)) + 1
        step = max(1, limits.BLOCK_BYTES // (self.entry.window or 1))
        with self.open(None if self.entry.compression else int(where.offsets[end])) as file:
            stream = compression.decompressed(file, self.entry.compression, self.path)
            stream.seek(int(where.offsets[first]))
            for low in range(first, end, step):
                high = min(low + step, end)
                data, row = where.read(stream, low, high), int(where.rows[low])
                while len(data):
                    block = framing.leading_records(data, None if sizes is None else sizes[row:])
                    too_many = row + len(block) > where.rows[high]
                    if too_many or not len(block) or framing.first_damaged(block) is not None:
                        raise self._other_records()
                    yield row, block
                    data, row = data[len(block.data) :], row + len(block)
                if row != where.rows[high]:
                    raise self._other_records()
            # This also has a compressed file check its own checksum.
            if stop == self.entry.records and stream.read(1):
                raise self._other_records()

    def blocks(self, start: int = 0, stop: int | None = None) -> Iterator[framing.Block]:
        """Yields a range of its records, checked. In version 1, that reads from the beginning."""
        stop = self.entry.records if stop is None else stop
        if start >= stop:
            return
        old = self.entry.blocks is None
        with self.explaining():
            for row, block in self._of_version_1() if old else self._fingerprinted(start, stop):
                self.check_unchanged()
                if start < row + len(block):
                    yield block[max(start - row, 0) : stop - row]
                if stop <= row + len(block) and stop < self.entry.records:
                    return
