"""A set of shards, opened and checked, whose framed records can be read in any order."""

import bisect
import contextlib
import dataclasses
import functools
import os
import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, BinaryIO

import numpy as np

from tfrecord_mnist import limits, storage
from tfrecord_mnist.errors import DataError
from tfrecord_mnist.format import framing
from tfrecord_mnist.format.strings import groups, starts_of
from tfrecord_mnist.remote import driver, listings, reader
from tfrecord_mnist.store import class_maps, fetching, finding, manifest, names, scanning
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

    @listings.remembered()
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
                self._open_by_scanning(selection)
        self.starts = starts_of(np.array([shard.entry.records for shard in self.shards]))
        self._record_bytes = np.array([shard.entry.record_bytes or 0 for shard in self.shards], int)
        self._first_rows: list[int] = self.starts.tolist()
        self.surveyed = self.survey.count
        self.survey.count = int(self.starts[-1])
        self._fetcher = self._new_fetcher()

    def _new_fetcher(self) -> fetching.Fetcher | None:
        urls = any(storage.is_url(shard.path) for shard in self.shards)
        return fetching.Fetcher(self.shards, str(self)) if urls else None

    @classmethod
    @listings.remembered()
    def of(cls, files: "finding.Files | ShardSet") -> "ShardSet":
        """Opens files, unless they are open: without a manifest, that means reading them all."""
        return files if isinstance(files, ShardSet) else cls(finding.find(files))

    def _open_described(self, selection: finding.Selection, described: manifest.Manifest) -> None:
        index_path = selection.path(names.index_name(selection.split))
        entries = manifest.index_parts(described, index_path)
        watched = manifest.stamp_of(described) if described.version == 1 else None

        def opened(name: str) -> OpenShard:
            path = selection.path(name)
            if name not in entries:
                raise manifest.stale(path, "is not among the shards that its manifest lists")
            entry, index = entries[name]
            stamp = manifest.check_file(path, entry)
            return OpenShard(path, entry, stamp, index, described.origin, watched)

        self.shards += storage.each(opened, selection.names, at=selection.folder if watched else "")
        self.survey.add(described.survey)

    def _open_by_scanning(self, selection: finding.Selection) -> None:
        def scanned(path: str) -> tuple[OpenShard, scanning.Summary]:
            stamp = None if storage.is_url(path) else storage.stamp(path)
            summary = scanning.scan(path)
            return OpenShard(path, summary.shard, stamp), summary

        paths = map(selection.path, selection.names)
        for shard, summary in storage.each(scanned, paths, at=selection.folder):
            if summary.index:
                self._offsets[len(self.shards)] = starts_of(np.frombuffer(summary.index, "<u4"))
            self.shards.append(shard)
            self.survey.add(summary.survey)

    def __len__(self) -> int:
        return self.survey.count

    def __str__(self) -> str:
        more = len(self.shards) - 1
        return self.shards[0].path + (f" and {more:,} more" if more else "")

    def __getstate__(self) -> dict[str, Any]:
        # Another process may be on another machine, and has to keep its own copies in the cache.
        shards = [dataclasses.replace(s, copy=None) if s.copy else s for s in self.shards]
        emptied: dict[str, Any] = {"_offsets": {}, "_block_maps": {}, "_copies": {}}
        return {**self.__dict__, **emptied, "shards": shards, "_fetcher": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._fetcher = self._new_fetcher()

    @property
    def stream_bytes(self) -> int:
        """The size of all records, uncompressed."""
        return sum(shard.entry.stream_bytes for shard in self.shards)

    @property
    def mean_record_bytes(self) -> float:
        return self.stream_bytes / max(len(self), 1)

    def holding(self, rows: Rows) -> list[int]:
        """Returns the numbers of the shards that hold any of those records."""
        return np.flatnonzero(np.diff(places_of(self.starts, rows))).tolist()

    def download(self, rows: Rows, *, but: Collection[str] = (), holder: object = None) -> None:
        """Copies to the cache the shards at URLs that hold those records, or refuses at once.

        Args:
            rows: The records.
            but: The schemes to leave where they are.
            holder: Keeps the copies in the cache for as long as it lives, rather than this set.
        """
        if self._fetcher:
            paths = {number: self.shards[number].path for number in self.holding(rows)}
            if urls := [
                n for n, p in paths.items() if storage.is_url(p) and driver.scheme(p) not in but
            ]:
                self._fetcher.require(urls, holder)

    def bytes_of(self, rows: Rows) -> float:
        """Returns the size of those records, taking the records of each block to be alike."""
        if isinstance(rows, range) and len(rows) == len(self):
            return self.stream_bytes
        total = 0.0
        for number in self.holding(rows):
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
                with shard.open() as file:
                    self._block_map(number).check(file, rows)
                    yield file, 0
        except EOFError:
            raise scanning.changed(shard.path) from None
        finally:
            shard.check_unchanged()

    def _fetch(
        self,
        numbers: np.ndarray,
        rows: np.ndarray,
        starts: np.ndarray,
        out: framing.Block,
        sample: bool,
    ) -> set[int]:
        """Fills in the records that are best fetched from their URLs, and returns their shards."""
        assert self._fetcher
        places = {n: which for n, which in groups(numbers) if self.shards[n].is_remote}
        reads = {
            n: fetching.Read(
                None if sample else self._block_map(n),
                functools.partial(self._fetcher.recent, n),
                rows[at],
                starts[at],
                out.sizes[at],
            )
            for n, at in places.items()
        }
        self._fetcher.before_reading(reads, sample=sample)
        left = {n: s for n in reads if (s := self.shards[n]).is_remote and not s.entry.compression}
        targets = out.offsets[:-1]
        list(reader.each(lambda n: reads[n].into(left[n], out.data, targets[places[n]]), left))
        return set(left)

    def take(self, rows: np.ndarray, *, sample: bool = False) -> framing.Block:
        """Returns the records with those numbers, in that order, checked.

        A `sample` is not handed to users. At a URL, its records' own checksums have to do.
        """
        numbers = self.starts.searchsorted(rows, side="right") - 1
        own_rows = rows - self.starts[numbers]
        sizes = self._record_bytes[numbers]
        starts, varying = own_rows * sizes, np.flatnonzero(sizes == 0)
        for number, which in groups(numbers[varying]):
            some = varying[which]
            starts[some] = self.offsets(number, own_rows[some])
            sizes[some] = self.offsets(number, own_rows[some] + 1) - starts[some]
        offsets = starts_of(sizes)
        block = framing.Block(np.empty(offsets[-1], np.uint8), offsets)
        fetched = set()
        if self._fetcher:
            fetched = self._fetch(numbers, own_rows, starts, block, sample)

        def read(part: np.ndarray) -> None:
            for number, which in groups(numbers[part]):
                if number in fetched:
                    continue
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
        direct = not (shard.entry.compression or (self._fetcher and shard.is_remote))
        if direct and self._block_map(number).has_checked(own_row):
            payload = framing.payload_of(storage.read_range(shard.file, start, size))
            shard.check_unchanged()
            if payload is not None:
                return payload
        return self.take(np.array([row])).payloads.tolist()[0]

    def _blocks_in(self, number: int, low: int, high: int) -> Iterator[framing.Block]:
        shard, first = self.shards[number], self._first_rows[number]
        entry = shard.entry
        if entry.blocks is None and not entry.compression and high - low < entry.records:
            step = limits.block_records(entry.stream_bytes / entry.records)
            for at in range(low, high, step):
                yield self.take(np.arange(first + at, first + min(at + step, high)))
        else:
            yield from shard.blocks(low, high)

    def blocks(self, start: int = 0, stop: int | None = None) -> Iterator[framing.Block]:
        """Yields a range of records in order, checked."""
        rows = range(start, len(self) if stop is None else stop)

        def begun(number: int) -> Iterable[framing.Block]:
            shard, first = self.shards[number], self._first_rows[number]
            high = min(rows.stop - first, shard.entry.records)
            blocks = self._blocks_in(number, max(start - first, 0), high)
            # A large shard fetches ahead within itself, and small ones ahead of each other.
            small = shard.is_remote and shard.entry.stream_bytes <= reader.REQUEST_BYTES
            return list(blocks) if small else blocks

        for blocks in (reader.each if self._fetcher else map)(begun, self.holding(rows)):
            yield from blocks

    def blocks_at(self, rows: Rows) -> Iterator[framing.Block]:
        """Yields the records with those numbers in order, checked, for preloading."""
        if self._fetcher:  # Shards that are mostly wanted are kept for the next run.
            wanted = np.diff(places_of(self.starts, rows))
            self._fetcher.prefer(np.flatnonzero(2 * wanted > np.diff(self.starts)).tolist())
        if isinstance(rows, range):
            return self.blocks(rows.start, rows.stop)
        step = limits.block_records(self.mean_record_bytes)
        return (self.take(rows[at : at + step]) for at in range(0, len(rows), step))
