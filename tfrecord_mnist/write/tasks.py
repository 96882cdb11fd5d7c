"""One shard of a conversion, as a piece of work that any process can do."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from tfrecord_mnist import limits, permutation
from tfrecord_mnist.parallel import in_order
from tfrecord_mnist.sources import base
from tfrecord_mnist.write.feature_columns import FeatureColumns
from tfrecord_mnist.write.shard_writer import Encoded, ShardWriter


@dataclass(frozen=True)
class ShardTask:
    """What one shard is to hold.

    Attributes:
        name: The shard's file name.
        source: The name of the source's split that it reads.
        places: Its part of that split, counted after the shuffle.
        seed: Fixes the shuffled order. None keeps the source's order.
    """

    name: str
    source: str
    places: range | np.ndarray
    seed: int | None

    def blocks(
        self,
        splits: dict[str, base.Split],
        writer: ShardWriter,
        advance: Callable[[int], object] = lambda count: None,
    ) -> Iterator[Encoded]:
        """Yields the shard's records, and tells `advance` of each block of them."""
        split, features = splits[self.source], FeatureColumns()
        step = limits.block_records(split.example_bytes)

        def take(start: int) -> tuple[base.Batch, int]:
            rows = self.places[start : start + step]
            rows = np.arange(rows.start, rows.stop) if isinstance(rows, range) else rows
            if self.seed is not None:
                rows = permutation.shuffled(rows, len(split), self.seed)
            return split.take(rows), len(rows)

        starts = range(0, len(self.places), step)
        # One thread reads the next block while this one encodes.
        with ThreadPoolExecutor(1) as thread:
            for batch, count in in_order(thread, take, zip(starts), ahead=1):
                yield writer.encode(batch, count, features)
                advance(count)
