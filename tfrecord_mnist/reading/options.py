"""The arguments that all readers share."""

from tfrecord_mnist.format import limits
from tfrecord_mnist.format.errors import whole_number
from tfrecord_mnist.format.shards import ShardSet


def subset_rows(shards: ShardSet, subset: slice | None) -> range:
    """Returns the record numbers to read, of which there is at least one."""
    shards.require_records()
    if subset is None:
        return range(len(shards))
    if not isinstance(subset, slice) or subset.step not in (None, 1):
        raise ValueError(
            f"subset must be a slice with no step, like slice(0, 500), not {subset!r}."
        )
    rows = range(len(shards))[subset]
    if not rows:
        raise ValueError(f"subset={subset} holds none of the {len(shards):,} records in {shards}.")
    return rows


def checked_epochs(num_epochs: int | None) -> int | None:
    if num_epochs is None:
        return None
    return whole_number("num_epochs (None repeats forever)", num_epochs, at_least=1)


def full_batches(count: int, batch_size: int) -> int:
    if count < batch_size:
        raise ValueError(
            f"With drop_remainder, {count:,} examples make no batch of {batch_size:,}. "
            "Lower batch_size."
        )
    return count // batch_size


def preloads(preload: bool | str, held_bytes: int, shards: ShardSet) -> bool:
    """Tells whether to hold a set in memory, given the size that it would have there."""
    if preload == "auto":
        return shards.local and held_bytes <= limits.PRELOAD_BYTES
    if preload not in (True, False):
        raise ValueError(f"preload must be True, False or 'auto', not {preload!r}.")
    return bool(preload)
