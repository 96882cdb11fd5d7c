"""The arguments that all readers share: which records, how often, and whether from memory."""

import numbers
import reprlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tfrecord_mnist import limits
from tfrecord_mnist.errors import flag, one_of, whole_number
from tfrecord_mnist.store.shards import Rows, ShardSet

Preload = bool | Literal["auto"]
# A slice, record numbers, a bool for each record, or None for all.
Subset = slice | Sequence[int] | np.ndarray | None


@dataclass(frozen=True, kw_only=True)
class Order:
    """A reader's arguments, checked. `input_fn` describes them."""

    batch_size: int
    shuffle: bool = False
    num_epochs: int | None = 1
    seed: int | None = None
    start_step: int | None = None
    drop_remainder: bool = False
    subset: Subset = None
    preload: Preload = False

    def __post_init__(self) -> None:
        self._require_whole("batch_size", at_least=1)
        for name, at_least in {"num_epochs": 1, "seed": 0, "start_step": 0}.items():
            if getattr(self, name) is not None:
                self._require_whole(name, at_least=at_least)
        flag("shuffle", self.shuffle)
        flag("drop_remainder", self.drop_remainder)
        one_of("preload", self.preload, (True, False, "auto"))

    def _require_whole(self, name: str, *, at_least: int) -> None:
        described = name + " (None repeats forever)" * (name == "num_epochs")
        value = whole_number(described, getattr(self, name), at_least=at_least)
        object.__setattr__(self, name, value)

    @property
    def is_pinned(self) -> bool:
        """Whether the caller asked for one certain stream."""
        return self.seed is not None or self.start_step is not None

    def rows(self, shards: ShardSet) -> Rows:
        """Returns the record numbers to read, of which there is at least one."""
        shards.require_records()
        subset = slice(None) if self.subset is None else self.subset
        rows: Rows
        if isinstance(subset, slice) and _is_run(subset):
            rows = range(len(shards))[subset]
        else:
            rows = self._numbers(np.asarray(subset), len(shards))
        if not len(rows):
            raise ValueError(
                f"subset={reprlib.repr(subset)} holds none of the {len(shards):,} records in "
                f"{shards}."
            )
        return rows

    def _numbers(self, given: np.ndarray, count: int) -> np.ndarray:
        if given.dtype == bool and given.shape == (count,):
            return np.flatnonzero(given)
        if given.ndim != 1 or (given.size and given.dtype.kind not in "iu"):
            raise ValueError(
                "subset must be a slice with no step, like slice(0, 500), a list of record "
                f"numbers, or a bool for each record; not {reprlib.repr(self.subset)}."
            )
        if len(outside := given[(given < 0) | (given >= count)]):
            raise ValueError(f"subset names record {outside[0]}, but there are {count:,}.")
        rows = np.sort(given).astype(np.int64)
        if not self.shuffle and (rows != given).any():
            raise ValueError(
                "With shuffle=False, records come in their written order, so subset has to be "
                "sorted too. Pass np.sort(subset)."
            )
        return rows

    def preloads(self, shards: ShardSet, rows: Rows, array_bytes: int | None = None) -> bool:
        """Tells whether to hold those records in memory: as arrays of that size, or as stored."""
        if self.preload != "auto":
            return bool(self.preload)
        held = array_bytes or shards.bytes_of(rows)
        return held <= limits.PRELOAD_BYTES


def _is_run(subset: slice) -> bool:
    ends = subset.start, subset.stop
    return subset.step in (None, 1) and all(isinstance(e, numbers.Integral | None) for e in ends)


def checked_worker(worker: object, batch_size: int) -> tuple[int, int]:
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
