"""Walking a whole file, damaged or not: its intact records, and the stretches between them."""

import contextlib
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO, cast

import numpy as np

from tfrecord_mnist import limits, storage
from tfrecord_mnist.check.damaged_compression import decompress_all, likely_compression
from tfrecord_mnist.check.resync import Searcher
from tfrecord_mnist.errors import DataError
from tfrecord_mnist.format import compression, framing
from tfrecord_mnist.format.strings import Strings, starts_of
from tfrecord_mnist.store import scanning


@dataclass(frozen=True, slots=True)
class Stretch:
    """A range of bytes in a file that holds no intact record.

    Attributes:
        record: The number of the first record in it, counting those lost earlier.
        offset: Where it begins in the file's uncompressed bytes.
        length: Its size in bytes.
        what: What is wrong, as a phrase that completes "The record ...".
        lost: How many records it held.
        estimated: Whether `record` rests on the mean record size, since headers were lost earlier.
        nested: How many records within it were taken for a damaged record's content.
    """

    record: int
    offset: int
    length: int
    what: str
    lost: int
    estimated: bool
    nested: int


@dataclass(frozen=True)
class Members:
    """The file is several compressed streams end to end, which is no damage."""

    count: int


# A string tells of a fault in the compression.
Found = framing.Block | Stretch | Members | str


class _Walk:
    """Goes a block at a time while all is well, and record by record for a while after damage."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._at = self._intact = self._intact_bytes = self._lost = self._stretches = 0
        self._estimated = False

    def _advance(self, records: int, size: int) -> None:
        self._at += size
        self._intact += records
        self._intact_bytes += size

    def quickly(self, blocks: Iterator[framing.Block]) -> Iterator[framing.Block]:
        for block in blocks:
            self._advance(len(block), len(block.data))
            yield block

    def _stretch(self, searcher: Searcher, size: int) -> tuple[Stretch, bytes | None]:
        """Passes the damage that begins here. Also returns the intact record after it, if any."""
        start, what, record = self._at, "", None
        counted = unknown_bytes = nested = 0
        while self._at < size and record is None:
            skip = searcher.skip(self._at)
            what, nested = what or skip.what, nested + skip.nested
            counted += skip.one_record
            unknown_bytes += 0 if skip.one_record else skip.end - self._at
            self._at = skip.end
            record = searcher.intact(self._at)
        mean = self._intact_bytes / self._intact if self._intact else len(record or b"")
        lost = max(
            counted + (round(unknown_bytes / mean) if mean else 0), what != framing.NO_HEADER
        )
        number, length = self._intact + self._lost, self._at - start
        stretch = Stretch(number, start, length, what, int(lost), self._estimated, nested)
        self._lost, self._stretches = self._lost + lost, self._stretches + 1
        self._estimated |= bool(unknown_bytes) and (not mean or unknown_bytes % mean != 0)
        return stretch, record

    def _carefully(self, searcher: Searcher, size: int) -> Iterator[Found]:
        """Goes on for one block's worth of records."""
        stop = min(self._at + limits.BLOCK_BYTES, size)
        records: list[bytes] = []
        while self._at < stop and len(records) < limits.BLOCK_RECORDS:
            record = searcher.intact(self._at)
            if record is None:
                stretch, record = self._stretch(searcher, size)
                yield stretch
            if record is not None:
                records.append(record)
                self._advance(1, len(record))
        if records:
            joined = Strings.of(records)
            yield framing.Block(np.array(joined.data), starts_of(joined.lengths))

    def to_the_end(self, file: BinaryIO, size: int) -> Iterator[Found]:
        searcher = Searcher(file, size)
        while self._at < size:
            if self._at >= searcher.claimed:
                file.seek(self._at)
                with contextlib.suppress(DataError):
                    blocks = framing.read_blocks(file, self._path, size=size - self._at)
                    yield from self.quickly(blocks)
            yield from self._carefully(searcher, size)

    def through_compression(self, compressed: str) -> Iterator[Found]:
        try:
            with storage.open_read(self._path) as file:
                stream = compression.decompressed(file, compressed, self._path)
                yield from self.quickly(framing.read_blocks(stream, self._path))
            if (count := compression.member_count(stream)) > 1:
                yield Members(count)
        except compression.TooLarge:
            raise
        except DataError:
            # Searching takes random access, so the rest happens in a decompressed copy.
            with storage.errors_naming(tempfile.gettempdir()), tempfile.TemporaryFile() as copy:
                faults = decompress_all(self._path, compressed, copy)
                copy.flush()
                yield from self.to_the_end(cast(BinaryIO, copy), copy.tell())
                # The two decompressors may differ on what is damage, and readers use the first.
                yield from faults or ["its compressed data is damaged"] * (not self._stretches)


def walk(path: str) -> Iterator[Found]:
    """Yields a file's intact records in order, and among them all that is wrong with it."""
    before, compressed = storage.stamp(path), likely_compression(path)
    if compressed:
        yield from _Walk(path).through_compression(compressed)
    else:
        with storage.open_read(path) as file:
            yield from _Walk(path).to_the_end(file, before[0])
    if storage.stamp(path) != before:
        raise scanning.changed(path)
