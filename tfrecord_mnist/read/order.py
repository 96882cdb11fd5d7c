"""The arguments that all readers share."""

import numbers
from typing import Any

from tfrecord_mnist import limits
from tfrecord_mnist.errors import one_of, whole_number
from tfrecord_mnist.store.shards import ShardSet


def subset_rows(shards: ShardSet, subset: slice | None) -> range:
    """Returns the record numbers to read, of which there is at least one."""
    shards.require_records()
    if subset is None:
        return range(len(shards))
    if not (
        isinstance(subset, slice)
        and subset.step in (None, 1)
        and all(isinstance(end, numbers.Integral | None) for end in (subset.start, subset.stop))
    ):
        raise ValueError(
            "subset must be a slice of record numbers with no step, like slice(0, 500), not "
            f"{subset!r}."
        )
    rows = range(len(shards))[subset]
    if not rows:
        raise ValueError(f"subset={subset} holds none of the {len(shards):,} records in {shards}.")
    return rows


def checked_epochs(num_epochs: int | None) -> int | None:
    if num_epochs is None:
        return None
    return whole_number("num_epochs (None repeats forever)", num_epochs, at_least=1)


def checked_worker(worker: Any, batch_size: int) -> tuple[int, int]:
    """Returns a worker's index, and the number of workers."""
    if not isinstance(worker, tuple | list) or len(worker) != 2:
        raise ValueError(f"worker must be a pair (index, count), not {worker!r}.")
    index, count = (whole_number("Each part of worker", each, at_least=0) for each in worker)
    if not index < count <= batch_size:
        raise ValueError(f"worker={worker} needs 0 <= index < count <= batch_size.")
    return index, count


def full_batches(count: int, batch_size: int) -> int:
    if count < batch_size:
        raise ValueError(
            f"With drop_remainder, {count:,} examples make no batch of {batch_size:,}. "
            "Lower batch_size."
        )
    return count // batch_size


def preloads(preload: bool | str, held_bytes: int, shards: ShardSet) -> bool:
    """Tells whether to hold a set in memory, given the size that it would have there."""
    if one_of("preload", preload, (True, False, "auto")) == "auto":
        return shards.local and held_bytes <= limits.PRELOAD_BYTES
    return bool(preload)
