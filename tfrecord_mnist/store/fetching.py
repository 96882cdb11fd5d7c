"""Getting at the records of shards at URLs: from copies in the cache, or block by block."""

import collections
import dataclasses
import hashlib
import logging
import os
from collections.abc import Collection
from typing import BinaryIO

import msgspec
import numpy as np

from tfrecord_mnist import storage
from tfrecord_mnist.format.strings import starts_of
from tfrecord_mnist.progress import progress_bar
from tfrecord_mnist.remote import cache, reader
from tfrecord_mnist.store.open_shard import BlockMap, OpenShard

_log = logging.getLogger("tfrecord_mnist")
# A shard is copied whole once its single blocks would come to this share of it. So a few records
# cost little, and any number of them cost little more than the shard.
_MOST_SHARE_IN_BLOCKS = 0.05
# The wait for a request is worth about this many bytes.
_REQUEST_COST_BYTES = 2**20
# Without room in the cache, random access stops once it has fetched this much in vain.
_MOST_WASTED_BYTES = 2**30
# A download below this is over before anybody wonders.
_ANNOUNCED_BYTES = 2**26


def _copy_name(shard: OpenShard) -> str:
    """Returns a name that stands for the content. An older manifest says too little about that."""
    where = None if shard.entry.blocks is not None else ascii((shard.path, shard.stamp))
    content = msgspec.msgpack.encode([msgspec.structs.replace(shard.entry, name="-"), where])
    return hashlib.sha256(content).hexdigest()[:32] + ".shard"


def _copy_path(shard: OpenShard) -> str:
    return os.path.join(cache.folder(), _copy_name(shard))


def _with_copy(shard: OpenShard) -> OpenShard:
    def download(file: BinaryIO) -> None:
        buffer = memoryview(bytearray(min(shard.entry.file_bytes, reader.REQUEST_BYTES)))
        with reader.Reader(shard.path, shard.entry.file_bytes) as source:
            while count := source.readinto(buffer):
                file.write(buffer[:count])

    def check(path: str) -> None:
        collections.deque(dataclasses.replace(shard, copy=path, index=None).blocks(), 0)

    cache.provide(path := _copy_path(shard), download, check)
    return dataclasses.replace(shard, copy=path)


class Fetcher:
    """Gives the shards of one set their copies. Those stay in the cache for as long as this lives.

    Args:
        shards: The set's own list, whose entries are replaced.
        name: Of the set, for messages.
    """

    def __init__(self, shards: list[OpenShard], name: str) -> None:
        self._shards, self._name = shards, name
        self._costs: collections.Counter[int] = collections.Counter()
        self._wasted = 0
        self._has_room: bool | None = None
        self._refusal = ""

    def _reserve(self, numbers: Collection[int], holder: object) -> None:
        shards = [self._shards[number] for number in numbers]
        sizes = {_copy_name(shard): shard.entry.file_bytes for shard in shards}
        cache.reserve(holder, sizes, f"A local copy of {self._name}")

    def _copy(self, numbers: Collection[int], announce: bool = False) -> None:
        wanted = {number: shard for number in numbers if (shard := self._shards[number]).is_remote}
        absent = [
            shard.entry.file_bytes * (not cache.is_sealed(_copy_path(shard)))
            for shard in wanted.values()
        ]
        done, total = 0, sum(absent)
        if announce and total >= _ANNOUNCED_BYTES:
            _log.warning("Copying %s of %r to %r.", cache.shown(total), self._name, cache.folder())
        with progress_bar("Downloading", shown=announce and total > 0) as show:
            copies = reader.each(_with_copy, wanted.values())
            for number, size, shard in zip(wanted, absent, copies, strict=True):
                self._shards[number], done = shard, done + size
                show(done, total)

    def require(self, numbers: Collection[int], holder: object = None) -> None:
        """Copies those shards, and keeps them for the holder too; or refuses before it begins."""
        if holder or any(self._shards[number].is_remote for number in numbers):
            self._reserve(numbers, holder or self)
            self._copy(numbers, announce=True)

    def _fits(self) -> bool:
        """Tells whether the cache has room for the whole set, and takes it if so."""
        if self._has_room is None:
            urls = [n for n, shard in enumerate(self._shards) if storage.is_url(shard.path)]
            try:
                self._reserve(urls, self)
                self._has_room = True
            except OSError as error:  # It is full, or cannot be written to.
                self._has_room, self._refusal = False, str(error)
        return self._has_room

    def prefer(self, numbers: Collection[int]) -> None:
        """Copies those shards if there is room."""
        if any(self._shards[number].is_remote for number in numbers) and self._fits():
            self._copy(numbers, announce=True)

    def before_reading(self, reads: dict[int, "Read"], *, sample: bool) -> None:
        """Copies those of the shards, by number, of which enough has been wanted by now.

        A sample's records do not count, so that it fetches no shard that is another worker's.
        """
        due = []
        for number, read in reads.items():
            shard = self._shards[number]
            self._costs[number] += 0 if sample else read.cost
            if (
                self._costs[number] > _MOST_SHARE_IN_BLOCKS * shard.entry.file_bytes
                or shard.entry.compression
                or reader.ignores_ranges(shard.path)
                or cache.is_sealed(_copy_path(shard))
            ):
                due.append(number)
        if due and self._fits():
            self._copy(due)
        elif due and not sample:
            self._wasted += sum(max(read.cost - 2 * read.sizes.sum(), 0) for read in reads.values())
            if self._wasted > _MOST_WASTED_BYTES:
                raise cache.Full(f"Random access needs the shards on disk. {self._refusal}")


class Read:
    """Some records of a plain shard at a URL, and the blocks that have to be fetched for them.

    Args:
        where: The shard's blocks. With none, as in an older manifest, just the records are fetched.
        rows: Their numbers in the shard.
        starts: Their offsets.
        sizes: Their framed sizes.
    """

    def __init__(
        self, where: BlockMap | None, rows: np.ndarray, starts: np.ndarray, sizes: np.ndarray
    ) -> None:
        self._where, self._starts, self.sizes = where, starts, sizes
        self._blocks, self._spans = np.empty(0, np.int64), (starts, sizes)
        self._holding = np.arange(len(rows))
        if where and len(where.rows) > 1:
            self._blocks, self._holding = np.unique(where.holding(rows), return_inverse=True)
            offsets = where.offsets[self._blocks]
            self._spans = offsets, where.offsets[self._blocks + 1] - offsets

    @property
    def cost(self) -> int:
        """The bytes to fetch, or what their requests are worth."""
        starts, lengths = self._spans
        requests = len(np.unique(starts // _REQUEST_COST_BYTES))
        return int(lengths.sum() if len(self._blocks) else requests * _REQUEST_COST_BYTES)

    def into(self, shard: OpenShard, out: np.ndarray, targets: np.ndarray) -> None:
        """Copies record `i` to `out[targets[i]:]`, once its block is checked."""
        starts, lengths = self._spans
        with shard.open(int((starts + lengths).max())) as file:
            parts = storage.read_spans(file, starts.tolist(), lengths.tolist())
        for number, part in zip(self._blocks.tolist(), parts, strict=False):
            assert self._where
            self._where.check_block(number, np.frombuffer(bytearray(part), np.uint8))
        shard.check_unchanged()
        places = self._starts + (starts_of(lengths)[:-1] - starts)[self._holding]
        storage.copy_ranges(b"".join(parts), places, self.sizes, out, targets)
