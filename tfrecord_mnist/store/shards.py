"""A set of shards, opened and checked, whose framed records can be read in any order."""

import bisect
import contextlib
import os
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, BinaryIO

import numpy as np

from tfrecord_mnist import limits, storage
from tfrecord_mnist.errors import DataError
from tfrecord_mnist.format import framing
from tfrecord_mnist.format.strings import groups, starts_of
from tfrecord_mnist.store import class_maps, finding, manifest, names, scanning
from tfrecord_mnist.store.open_shard import BlockMap, OpenShard
from tfrecord_mnist.store.survey import Survey

# Record numbers in rising order, which an array may repeat. A range takes no memory.
Rows = range | np.ndarray

# Each read hands the interpreter's lock on, so more threads than this only wait for each other.
_MOST_THREADS = 4


class _Copies:
    """One process's decompressed copies of shards, end to end in a spool."""

    def __init__(self) -> None:
        self._lock, self._spool = threading.Lock(), storage.Spool()
        self._starts: dict[str, int] = {}

    def place(self, shard: OpenShard) -> tuple[BinaryIO, int]:
        """Returns the file, and where in it the shard's bytes begin."""
        with self._lock:
            if shard.path not in self._starts:
                start = self._spool.size
                for block in shard.blocks():
                    self._spool.append(block.data.data)
                self._starts[shard.path] = start
            return self._spool.file, self._starts[shard.path]


def numbers_at(rows: Rows, places: np.ndarray) -> np.ndarray:
    """Returns the record numbers at those places among the rows."""
    return places + rows.start if isinstance(rows, range) else rows[places]


def places_of(records: np.ndarray, rows: Rows) -> np.ndarray:
    """Returns how many of the rows come before each of those record numbers."""
    if isinstance(rows, range):
        return np.clip(records - rows.start, 0, len(rows))
    return rows.searchsorted(records)


class ShardSet:
    """Records numbered from 0 across some files. Safe in threads and forks, and cheap to pickle.

    No shard stays open between calls, so any number of them fits the limit on descriptors.

    Attributes:
        shards: In order.
        starts: The number of each shard's first record, and then the total.
        survey: Of all records. Where only some shards of a split are open, its features and
            tallies are those of the whole split.
        surveyed: The number of records that those tallies cover.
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
        if foreign := sorted({each.folder for each in selections if not each.manifest}):
            beside = ((folder, class_maps.from_tfds(folder)) for folder in foreign)
            self.class_names = class_maps.merged([("a manifest", self.class_names), *beside])
        self._offsets: dict[int, np.ndarray] = {}
        self._block_maps: dict[int, BlockMap] = {}
        self._copies: dict[int, _Copies] = {}
        for selection in selections:
            selection.refuse_if_incomplete()
            if selection.manifest:
                self._open_described(selection, selection.manifest)
            else:
                for name in selection.names:
                    self._open_by_scanning(selection.path(name))
        self.starts = starts_of(np.array([shard.entry.records for shard in self.shards]))
        self._first_rows: list[int] = self.starts.tolist()
        self.surveyed = self.survey.count
        self.survey.count = int(self.starts[-1])

    @classmethod
    def of(cls, files: "finding.Files | ShardSet") -> "ShardSet":
        """Opens files, unless they are open: without a manifest, that means reading them all."""
        return files if isinstance(files, ShardSet) else cls(finding.find(files))

    def _open_described(self, selection: finding.Selection, described: manifest.Manifest) -> None:
        entries = manifest.index_places(described)
        index_path = selection.path(names.index_name(selection.split))
        watched = manifest.stamp_of(described) if described.version == 1 else None
        for name in selection.names:
            path = selection.path(name)
            if name not in entries:
                raise manifest.stale(path, "is not among the shards that its manifest lists")
            entry, index_start = entries[name]
            stamp = manifest.check_file(path, entry)
            index = index_path, index_start
            self.shards.append(OpenShard(path, entry, stamp, index, described.origin, watched))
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
        return {**self.__dict__, "_offsets": {}, "_block_maps": {}, "_copies": {}}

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

    def bytes_of(self, rows: Rows) -> float:
        """Returns the size of those records, taking the records of each block to be alike."""
        if isinstance(rows, range) and len(rows) == len(self):
            return self.stream_bytes
        total = 0.0
        for number in np.flatnonzero(np.diff(places_of(self.starts, rows))).tolist():
            entry = self.shards[number].entry
            whole = {"records": np.array([entry.records]), "bytes": entry.stream_bytes}
            table: Any = whole if entry.blocks is None else entry.block_table()
            edges = places_of(self.starts[number] + starts_of(table["records"]), rows)
            total += float((np.diff(edges) / table["records"] * table["bytes"]).sum())
        return total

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

    def _block_map(self, number: int) -> BlockMap:
        if number not in self._block_maps:
            self._block_maps.setdefault(number, BlockMap(self.shards[number]))
        return self._block_maps[number]

    @contextlib.contextmanager
    def _opened(self, number: int, rows: np.ndarray) -> Iterator[tuple[BinaryIO, int]]:
        """Gives a file in which those records of a shard are checked, and the shard's offset."""
        shard = self.shards[number]
        try:
            if shard.entry.compression:
                yield self._copies.setdefault(os.getpid(), _Copies()).place(shard)
            else:
                with storage.open_read(shard.path) as file:
                    self._block_map(number).check(file, rows)
                    yield file, 0
        except EOFError:
            raise scanning.changed(shard.path) from None
        finally:
            shard.check_unchanged()

    def take(self, rows: np.ndarray) -> framing.Block:
        """Returns the records with those numbers, in that order, checked."""
        numbers = self.starts.searchsorted(rows, side="right") - 1
        own_rows = rows - self.starts[numbers]
        starts, sizes = np.empty((2, len(rows)), np.int64)
        for number, which in groups(numbers):
            starts[which] = self.offsets(number, own_rows[which])
            sizes[which] = self.offsets(number, own_rows[which] + 1) - starts[which]
        offsets = starts_of(sizes)
        block = framing.Block(np.empty(offsets[-1], np.uint8), offsets)

        def read(part: np.ndarray) -> None:
            for number, which in groups(numbers[part]):
                some = part[which]
                with self._opened(number, own_rows[some]) as (file, base):
                    ranges = starts[some] + base, sizes[some]
                    storage.read_into(file, *ranges, block.data, offsets[some])

        step = limits.block_records(self.mean_record_bytes)

        def check(first: int) -> None:
            if (bad := framing.first_damaged(block[first : first + step])) is not None:
                number, row, offset = (int(a[first + bad]) for a in (numbers, own_rows, starts))
                raise framing.damage(self.shards[number].path, row, offset)

        count = min(limits.cores(), _MOST_THREADS, len(block.data) // limits.BLOCK_BYTES)
        if count > 1:  # Each thread reads its own region of the set.
            with ThreadPoolExecutor(count) as threads:
                list(threads.map(read, np.array_split(rows.argsort(), count)))
                list(threads.map(check, range(0, len(rows), step)))
        else:
            read(np.arange(len(rows)))
            list(map(check, range(0, len(rows), step)))
        return block

    def payload(self, row: int) -> bytes:
        """Returns one record's payload, checked: what `take` gives, with hardly a NumPy call."""
        number = bisect.bisect_right(self._first_rows, row) - 1
        shard, own_row = self.shards[number], row - self._first_rows[number]
        if size := shard.entry.record_bytes:
            start = own_row * size
        else:
            start, end = self.offsets(number, np.array([own_row, own_row + 1])).tolist()
            size = end - start
        if not shard.entry.compression and self._block_map(number).has_checked(own_row):
            payload = framing.payload_of(storage.read_range(shard.path, start, size))
            shard.check_unchanged()
            if payload is not None:
                return payload
        return self.take(np.array([row])).payloads.tolist()[0]

    def blocks(self, start: int = 0, stop: int | None = None) -> Iterator[framing.Block]:
        """Yields a range of records in order, checked."""
        stop = len(self) if stop is None else stop
        for shard, first in zip(self.shards, self._first_rows, strict=False):
            entry = shard.entry
            low, high = max(start - first, 0), min(stop - first, entry.records)
            if entry.blocks is None and not entry.compression and 0 < high - low < entry.records:
                step = limits.block_records(entry.stream_bytes / entry.records)
                for at in range(low, high, step):
                    yield self.take(np.arange(first + at, first + min(at + step, high)))
            else:
                yield from shard.blocks(low, high)

    def blocks_at(self, rows: Rows) -> Iterator[framing.Block]:
        """Yields the records with those numbers in order, checked."""
        if isinstance(rows, range):
            return self.blocks(rows.start, rows.stop)
        step = limits.block_records(self.mean_record_bytes)
        return (self.take(rows[at : at + step]) for at in range(0, len(rows), step))
