"""The stream of records behind `Records.batches` and `Loader`: its order, and its copy in memory.

A place is a position in that stream, counted over all workers and on through the epochs.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from tfrecord_mnist import permutation
from tfrecord_mnist.format import framing
from tfrecord_mnist.format.strings import starts_of
from tfrecord_mnist.read.order import Order
from tfrecord_mnist.store.shards import Rows, ShardSet
from tfrecord_mnist.store.tables import load_table, table_bytes

# Arrays by key if all features are dense numbers, and else the checked records.
Loaded = dict[str, np.ndarray] | framing.Block


def chosen_at(places: np.ndarray, count: int, asked: Order, earlier: int) -> np.ndarray:
    """Returns which of `count` rows stand at rising places, after so many earlier passes."""
    if not len(places):
        return places
    first, last = int(places[0]) // count, int(places[-1]) // count
    edges = places.searchsorted(np.arange(first + 1, last + 1) * count)
    parts, seed = [], asked.seed or 0
    for epoch, part in enumerate(np.split(places, edges), start=first):
        part = part - epoch * count
        key = (seed, epoch, earlier) if earlier else (seed, epoch)
        parts.append(permutation.shuffled(part, count, *key) if asked.shuffle else part)
    return np.concatenate(parts)


def stretches(low: int, stop: int | None, batch_size: int, most: int) -> Iterator[np.ndarray]:
    """Yields the edges of whole batches, up to about `most` places at a time; at first fewer.

    >>> [each.tolist() for each in stretches(10, 65, 10, 35)]
    [[10, 20], [20, 30, 40, 50], [50, 60, 65]]
    """
    size, most = batch_size, batch_size * max(1, most // batch_size)
    while stop is None or low < stop:
        high = low + size if stop is None else min(low + size, stop)
        yield np.append(np.arange(low, high, batch_size), high)
        low, size = high, min(8 * size, most)


def worker_places(edges: np.ndarray, index: int, workers: int) -> tuple[np.ndarray, list[int]]:
    """Returns a worker's places in the batches between those edges, and its own edges among them.

    >>> worker_places(np.array([0, 4, 6]), 1, 2)
    (array([2, 3, 5]), [0, 2, 3])
    """
    starts, sizes = edges[:-1], np.diff(edges)
    firsts = starts + sizes * index // workers
    counts = starts + sizes * (index + 1) // workers - firsts
    own = starts_of(counts)
    return np.repeat(firsts - own[:-1], counts) + np.arange(own[-1]), own.tolist()


def _table_bytes(shards: ShardSet, rows: Rows, keys: Sequence[str]) -> int | None:
    return table_bytes({key: shards.survey.features[key] for key in keys}, len(rows))


def preloads(shards: ShardSet, rows: Rows, keys: Sequence[str], asked: Order) -> bool:
    """Tells whether to `load` those rows."""
    return asked.preloads(shards, rows, _table_bytes(shards, rows, keys))


def load(shards: ShardSet, rows: Rows, keys: Sequence[str]) -> Loaded:
    """Reads some records into memory, for the sake of those keys."""
    if _table_bytes(shards, rows, keys):
        return load_table(shards, rows, keys)
    data, sizes = bytearray(), []  # It grows in place, so that no second copy is held.
    for block in shards.blocks_at(rows):
        data += block.data.data
        sizes.append(block.sizes)
    return framing.Block(np.frombuffer(data, np.uint8), starts_of(np.concatenate(sizes)))
