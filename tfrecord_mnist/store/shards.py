"""A set of shards, opened and checked, whose framed records can be read in any order."""

import os
import tempfile
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np

from tfrecord_mnist import forking, limits, storage
from tfrecord_mnist.errors import DataError
from tfrecord_mnist.format import framing
from tfrecord_mnist.format.strings import groups, starts_of
from tfrecord_mnist.store import class_maps, finding, manifest, names, scanning
from tfrecord_mnist.store.survey import Survey

# One read returns less than 2 GiB.
_MOST_READ_BYTES = 2**30


@dataclass(frozen=True)
class OpenShard:
    """A file as it was when opened.

    Attributes:
        path: Absolute.
        entry: From its manifest, or from a scan.
        stamp: Its `storage.stamp`.
        index: The split's index and where its part begins, if there is a manifest.
        described_by: Its manifest's path, and the `fingerprint64` of that file as it was read.
    """

    path: str
    entry: manifest.Shard
    stamp: tuple[int, int]
    index: tuple[str, int] | None = None
    described_by: tuple[str, int] | None = None

    def check_unchanged(self) -> None:
        if storage.stamp(self.path) != self.stamp:
            raise scanning.changed(self.path)

    def _indexed(self) -> np.ndarray | None:
        if self.entry.record_bytes or not self.index:
            return None
        index = manifest.read_index(*self.index, self.entry)
        return np.frombuffer(index, "<u4") if index else None

    def blocks(self) -> Iterator[framing.Block]:
        """Yields all its records, and holds their count and checksum to the entry."""
        crc = count = 0
        for block in scanning.file_blocks(self.path, self.entry.compression, self._indexed()):
            self.check_unchanged()
            crc, count = framing.crc32c(block.data, crc), count + len(block)
            if count > self.entry.records:
                break
            yield block
        self.check_unchanged()
        if (crc, count) != (self.entry.crc32c, self.entry.records):
            raise manifest.stale(self.path, "holds other records than its manifest describes")

    def sizes(self) -> np.ndarray:
        """Returns each record's framed size: from the index if that is sound, else by reading."""
        sizes = self._indexed()
        return np.concatenate([block.sizes for block in self.blocks()]) if sizes is None else sizes


class _Spool:
    """One process's inflated copies of compressed shards, in a single nameless file."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._file: Any = None
        self._starts: dict[str, int] = {}

    def place(self, shard: OpenShard) -> tuple[BinaryIO, int]:
        """Returns the file, and where in it the shard's bytes begin."""
        with self._lock:
            if not self._file:
                with forking.held_off:  # tempfile has a lock of its own.
                    self._file = tempfile.TemporaryFile()  # noqa: SIM115
            if shard.path not in self._starts:
                start = self._file.tell()
                self._file.writelines(block.data for block in shard.blocks())
                self._file.flush()
                self._starts[shard.path] = start
            return self._file, self._starts[shard.path]

    def __del__(self) -> None:
        if self._file:
            self._file.close()


class ShardSet:
    """Records numbered from 0 across some files. Safe in threads and forks, and cheap to pickle.

    No shard stays open between calls, so any number of them fits the limit on descriptors.

    Attributes:
        shards: In order.
        starts: The number of each shard's first record, and then the total.
        survey: Of all records. Where only some shards of a split are open, its features and
            tallies are those of the whole split.
        class_names: By label.
    """

    def __init__(self, selections: Sequence[finding.Selection]) -> None:
        self.shards: list[OpenShard] = []
        self.survey = Survey()
        self.class_names = class_maps.merged(
            (each.path(each.split), each.manifest.class_names)
            for each in selections
            if each.manifest
        )
        self._offsets: dict[int, np.ndarray] = {}
        self._spools: dict[int, _Spool] = {}
        for selection in selections:
            selection.refuse_if_incomplete()
            if selection.manifest:
                self._open_described(selection, selection.manifest)
            else:
                for name in selection.names:
                    self._open_by_scanning(selection.path(name))
        self.starts = starts_of(np.array([shard.entry.records for shard in self.shards]))
        self.survey.count = int(self.starts[-1])

    @classmethod
    def of(cls, files: "finding.Files | ShardSet") -> "ShardSet":
        """Opens files, unless they are open: without a manifest, that means reading them all."""
        return files if isinstance(files, ShardSet) else cls(finding.find(files))

    def _open_described(self, selection: finding.Selection, described: manifest.Manifest) -> None:
        entries = manifest.index_places(described)
        index_path = selection.path(names.index_name(selection.split))
        for name in selection.names:
            path = selection.path(name)
            if name not in entries:
                raise manifest.stale(path, "is not among the shards that its manifest lists")
            entry, index_start = entries[name]
            stamp = manifest.check_file(path, entry)
            index = index_path, index_start
            self.shards.append(OpenShard(path, entry, stamp, index, described.origin))
        self.survey.add(described.survey)

    def _open_by_scanning(self, path: str) -> None:
        stamp, summary = storage.stamp(path), scanning.scan(path)
        if summary.index:
            self._offsets[len(self.shards)] = starts_of(np.frombuffer(summary.index, "<u4"))
        self.shards.append(OpenShard(path, summary.shard, stamp))
        self.survey.add(summary.survey)

    def __len__(self) -> int:
        return self.survey.count

    def __str__(self) -> str:
        more = len(self.shards) - 1
        return self.shards[0].path + (f" and {more:,} more" if more else "")

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_offsets": {}, "_spools": {}}

    @property
    def stream_bytes(self) -> int:
        """The size of all records, uncompressed."""
        return sum(shard.entry.stream_bytes for shard in self.shards)

    @property
    def mean_record_bytes(self) -> float:
        return self.stream_bytes / max(len(self), 1)

    @property
    def local(self) -> bool:
        return not any(storage.has_scheme(shard.path) for shard in self.shards)

    def require_records(self) -> None:
        if not len(self):
            raise DataError(f"There are no records in {self}. Convert the data again.")

    def offsets(self, number: int, rows: np.ndarray) -> np.ndarray:
        """Returns where those records of shard `number` begin in its uncompressed bytes."""
        shard = self.shards[number]
        if shard.entry.record_bytes or not rows.any():
            return rows * (shard.entry.record_bytes or 0)
        if number not in self._offsets:
            self._offsets[number] = starts_of(shard.sizes())
        return self._offsets[number][rows]

    def _read(
        self, number: int, rows: np.ndarray, *, one_run: bool
    ) -> tuple[list[bytes], np.ndarray]:
        """Returns those records of one shard, and their sizes. A run is read in one piece."""
        shard = self.shards[number]
        starts = self.offsets(number, rows)
        sizes = self.offsets(number, rows + 1) - starts
        firsts, lengths = starts, sizes.tolist()
        if one_run and sizes.sum() < _MOST_READ_BYTES:
            firsts, lengths = starts[:1], [sum(lengths)]
        if shard.entry.compression:
            file, base = self._spools.setdefault(os.getpid(), _Spool()).place(shard)
            parts = storage.read_spans(file, (firsts + base).tolist(), lengths)
        else:
            with storage.open_read(shard.path) as file:
                parts = storage.read_spans(file, firsts.tolist(), lengths)
        shard.check_unchanged()
        if sum(map(len, parts)) != sum(lengths):
            raise scanning.changed(shard.path)
        return parts, sizes

    def take(self, rows: np.ndarray) -> framing.Block:
        """Returns the records with those numbers, in that order, checked."""
        one_run = bool((rows[1:] - rows[:-1] == 1).all())
        numbers = self.starts.searchsorted(rows, side="right") - 1
        own_rows = rows - self.starts[numbers]
        sizes = np.empty(len(rows), np.int64)
        parts = np.full(len(rows), b"", object)
        for number, which in groups(numbers):
            some, sizes[which] = self._read(number, own_rows[which], one_run=one_run)
            parts[which] = np.fromiter(some + [b""] * (len(sizes[which]) - len(some)), object)
        data = np.frombuffer(bytearray().join(parts.tolist()), np.uint8)
        block = framing.Block(data, starts_of(sizes))
        if (bad := framing.first_damaged(block)) is not None:
            number, row = int(numbers[bad]), own_rows[bad : bad + 1]
            offset = int(self.offsets(number, row)[0])
            raise framing.damage(self.shards[number].path, int(row[0]), offset)
        return block

    def blocks(self, start: int = 0, stop: int | None = None) -> Iterator[framing.Block]:
        """Yields a range of records in order, checked."""
        stop = len(self) if stop is None else stop
        for shard, first in zip(self.shards, self.starts.tolist(), strict=False):
            low, high = max(start - first, 0), min(stop - first, shard.entry.records)
            if low >= high:
                continue
            if high - low == shard.entry.records:
                yield from shard.blocks()
            elif shard.entry.compression:
                for block in shard.blocks():
                    if low < len(block):
                        yield block[max(low, 0) : high]
                    low, high = low - len(block), high - len(block)
                    if high <= 0:
                        break
            else:
                step = limits.block_records(shard.entry.stream_bytes / shard.entry.records)
                for at in range(low, high, step):
                    yield self.take(np.arange(first + at, first + min(at + step, high)))
