"""Getting at the records of shards at URLs: from copies in the cache, or block by block."""

import collections
import dataclasses
import functools
import hashlib
import logging
import os
import threading
from collections.abc import Callable, Collection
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
# So many blocks are kept in memory, for records that are asked for in order.
_RECENT_BLOCKS = 32
# A download below this is over before anybody wonders.
_ANNOUNCED_BYTES = 2**26


def _copy_name(shard: OpenShard) -> str:
    """Returns a name that stands for the content. An older manifest says too little about that."""
    where = None if shard.entry.blocks is not None else ascii((shard.path, shard.stamp))
    content = msgspec.msgpack.encode([msgspec.structs.replace(shard.entry, name="-"), where])
    return hashlib.sha256(content).hexdigest()[:32] + ".shard"


def _copy_path(shard: OpenShard) -> str:
    return os.path.join(cache.folder(), _copy_name(shard))


def _with_copy(shard: OpenShard, ahead: int, advance: Callable[[int], object]) -> OpenShard:
    def download(file: BinaryIO) -> None:
        buffer = memoryview(bytearray(min(shard.entry.file_bytes, reader.REQUEST_BYTES)))
        with shard.explaining(), reader.Reader(shard.path, shard.entry.file_bytes, ahead) as source:
            while count := source.readinto(buffer):
                advance(file.write(buffer[:count]))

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
        # From a shard's number and a block's to a list, which gets the block once it is checked.
        self.recent = functools.lru_cache(_RECENT_BLOCKS)(lambda shard, block: list[bytes]())

    def _reserve(self, numbers: Collection[int], holder: object) -> None:
        shards = [self._shards[number] for number in numbers]
        sizes = {_copy_name(shard): shard.entry.file_bytes for shard in shards}
        cache.reserve(holder, sizes, f"A local copy of {self._name}")

    def _copy(self, numbers: Collection[int], announce: bool = False) -> None:
        wanted = {number: shard for number in numbers if (shard := self._shards[number]).is_remote}
        absent = [shard for shard in wanted.values() if not cache.is_sealed(_copy_path(shard))]
        done, total = 0, sum(shard.entry.file_bytes for shard in absent)
        if announce and total >= _ANNOUNCED_BYTES:
            _log.warning("Copying %s of %r to %r.", cache.shown(total), self._name, cache.folder())
        # Many shards keep the line busy without fetching far ahead, which would take memory.
        ahead = max(1, min(reader.AT_ONCE // max(len(absent), 1), reader.REQUESTS_AHEAD))
        lock = threading.Lock()
        with progress_bar("Downloading", shown=announce and total > 0) as show:

            def advance(count: int) -> None:
                nonlocal done
                with lock:
                    show(done := done + count, total)

            copies = reader.each(lambda shard: _with_copy(shard, ahead, advance), wanted.values())
            for number, shard in zip(wanted, copies, strict=True):
                self._shards[number] = shard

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
        elif self._has_room is False and not sample:
            lost = sum(read.cost - 2 * int(read.sizes.sum()) for read in reads.values())
            self._wasted = max(self._wasted + lost, 0)
            if self._wasted > _MOST_WASTED_BYTES:
                raise cache.Full(f"Random access needs the shards on disk. {self._refusal}")


class Read:
    """Some records of a plain shard at a URL, and the blocks that have to be fetched for them.

    Args:
        where: The shard's blocks. With none, as in an older manifest, just the records are fetched.
        recent: From a block's number to the list that holds it, if it was wanted a moment ago.
        rows: Their numbers in the shard.
        starts: Their offsets.
        sizes: Their framed sizes.

    Attributes:
        cost: The bytes that no earlier read has asked for, or what their requests are worth.
    """

    def __init__(
        self,
        where: BlockMap | None,
        recent: Callable[[int], list],
        rows: np.ndarray,
        starts: np.ndarray,
        sizes: np.ndarray,
    ) -> None:
        self._where, self._starts, self.sizes = where, starts, sizes
        self._blocks: list[int] = []
        self._spans, self._holding = (starts, sizes), np.arange(len(rows))
        self.cost = len(np.unique(starts // _REQUEST_COST_BYTES)) * _REQUEST_COST_BYTES
        self._kept: list[list] = [[] for _ in rows]
        if where and len(where.rows) > 1:
            blocks, self._holding = np.unique(where.holding(rows), return_inverse=True)
            self._blocks, offsets = blocks.tolist(), where.offsets[blocks]
            self._spans = offsets, where.offsets[blocks + 1] - offsets
            self._kept = list(map(recent, self._blocks))
            self.cost = int(self._spans[1][[not kept for kept in self._kept]].sum())
        for kept in self._kept:
            if not kept:  # It is on its way.
                kept.append(b"")

    def into(self, shard: OpenShard, out: np.ndarray, targets: np.ndarray) -> None:
        """Copies record `i` to `out[targets[i]:]`, once its block is checked."""
        (starts, lengths), parts = self._spans, [kept[0] for kept in self._kept]
        absent = [place for place, part in enumerate(parts) if not part]
        with shard.explaining(), shard.open(int((starts + lengths).max())) as file:
            found = storage.read_spans(file, starts[absent].tolist(), lengths[absent].tolist())
            for place, part in zip(absent, found, strict=True):
                if self._where and self._blocks:
                    data = np.frombuffer(bytearray(part), np.uint8)
                    self._where.check_block(self._blocks[place], data)
                parts[place] = self._kept[place][0] = part
        shard.check_unchanged()
        places = self._starts + (starts_of(lengths)[:-1] - starts)[self._holding]
        storage.copy_ranges(b"".join(parts), places, self.sizes, out, targets)
