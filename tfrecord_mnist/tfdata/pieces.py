"""Cutting the records to read into pieces, the entries of the file queue, and those into blocks."""

import math
from typing import NamedTuple

import numpy as np

from tfrecord_mnist import limits
from tfrecord_mnist.format.strings import starts_of
from tfrecord_mnist.store import fingerprints
from tfrecord_mnist.store.shards import OpenShard, Rows, ShardSet, numbers_at, places_of

_MOST_PIECES = 2**17
# A set of fewer blocks than this is cut within them, which reads each several times.
_FEWEST_PIECES = 256


class Blocks(NamedTuple):
    """The blocks of all shards that are read, in order. Each is read and checked whole.

    Attributes:
        shards: The number of each one's shard.
        firsts: The number of its first record in the set.
        records: How many it holds.
        offsets: Where it begins in the shard's uncompressed bytes.
        sizes: Its bytes, with the framing.
        framed: The fingerprint of those, or 0 if the manifest has none.
        payloads: Likewise of its payloads.
    """

    shards: np.ndarray
    firsts: np.ndarray
    records: np.ndarray
    offsets: np.ndarray
    sizes: np.ndarray
    framed: np.ndarray
    payloads: np.ndarray


class Pieces(NamedTuple):
    """Runs of the records to read, each within one shard.

    Attributes:
        shards: The number of each one's shard.
        lows: The place of its first record among those to read.
        highs: The place after its last.
        first_blocks: The block that holds its first record.
        stop_blocks: The block after that of its last.
    """

    shards: np.ndarray
    lows: np.ndarray
    highs: np.ndarray
    first_blocks: np.ndarray
    stop_blocks: np.ndarray


def _table(shard: OpenShard) -> np.ndarray:
    """Returns a shard's blocks. An older manifest has none, so they are worked out the same way."""
    if (stored := shard.entry.block_table()) is not None:
        return stored
    count, size = shard.entry.records, shard.entry.record_bytes
    if size:
        edges = np.append(np.arange(0, count, max(1, limits.block_window(size) // size)), count)
        offsets = edges * size
    else:
        ends = starts_of(shard.sizes())
        windows = (ends - 1) // limits.block_window(int(ends[1]))
        edges = np.append(np.flatnonzero(np.diff(windows)), count)
        offsets = ends[edges]
    table = np.zeros(len(edges) - 1, fingerprints.TABLE)
    table["records"], table["bytes"] = np.diff(edges), np.diff(offsets)
    return table


def blocks_of(shards: ShardSet, rows: Rows) -> Blocks:
    """Returns the blocks of the shards that hold any of the rows."""
    parts = []
    for number in shards.holding(rows):
        table = _table(shards.shards[number])
        records, sizes = table["records"], table["bytes"]
        firsts, offsets = shards.starts[number] + starts_of(records)[:-1], starts_of(sizes)[:-1]
        checks = (table[name].astype(np.int64) for name in ("framed", "payloads"))
        parts.append((np.full(len(table), number), firsts, records, offsets, sizes, *checks))
    return Blocks(*map(np.concatenate, zip(*parts, strict=True)))


def cut(shards: ShardSet, rows: Rows, blocks: Blocks, wanted: int) -> Pieces:
    """Cuts the rows at shard borders and, where seeking is cheap, into about `wanted` pieces."""
    borders = [shards.starts]
    if wanted > 1:
        inner = blocks.firsts[(blocks.firsts > rows[0]) & (blocks.firsts <= rows[-1])]
        if len(inner) < (fewest := min(wanted, _FEWEST_PIECES)):
            inner = np.array(rows[:: math.ceil(len(rows) / fewest)])
        inner = inner[:: math.ceil(len(inner) / min(wanted, _MOST_PIECES))]
        plain = np.array([not shard.entry.compression for shard in shards.shards])
        borders.append(inner[plain[shards.starts.searchsorted(inner, side="right") - 1]])
    edges = np.unique(places_of(np.concatenate(borders), rows))
    lows, highs = edges[:-1], edges[1:]
    first_blocks = blocks.firsts.searchsorted(numbers_at(rows, lows), side="right") - 1
    stop_blocks = blocks.firsts.searchsorted(numbers_at(rows, highs - 1), side="right")
    return Pieces(blocks.shards[first_blocks], lows, highs, first_blocks, stop_blocks)
