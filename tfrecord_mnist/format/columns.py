"""The features of many Examples, held by key rather than by record."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from tfrecord_mnist import limits
from tfrecord_mnist.errors import DataError

# "none" is a Feature that holds no list, "mixed" a key whose kind differs between records.
Kind = Literal["bytes", "float", "int64", "none", "mixed"]
# The tag of each list within a Feature message.
KIND_TAGS: dict[Kind, int] = {"bytes": 0x0A, "float": 0x12, "int64": 0x1A}
ABSENT = -1
# A key that fewer than one in so many records have is held by its rows.
_SPARSE = 16


@dataclass(frozen=True)
class Column:
    """One key's values across a block of records.

    Attributes:
        kind: Which list the Feature holds.
        values: All of them, record after record: an int64 or float32 array, or `Strings`.
        held_counts: The `counts` of all records, or just those of `rows`.
        step_counts: For a SequenceExample's feature list, how many values each step has.
        rows: If few records have the key, their rising numbers. Thousands of rare keys then cost
            no more than their values do.
        size: With `rows`, the number of records in the block.
    """

    kind: Kind
    values: Any
    held_counts: np.ndarray
    step_counts: np.ndarray | None = None
    rows: np.ndarray | None = None
    size: int = 0

    @classmethod
    def one_each(cls, kind: Kind, values: Any) -> "Column":
        return cls(kind, values, np.ones(len(values), np.int64))

    @property
    def count(self) -> int:
        """The number of records in the block."""
        return len(self.held_counts) if self.rows is None else self.size

    @property
    def counts(self) -> np.ndarray:
        """How many values each record has, or `ABSENT`. For a feature list, how many steps."""
        if self.rows is None:
            return self.held_counts
        counts = np.full(self.size, ABSENT)
        counts[self.rows] = self.held_counts
        return counts

    def spread(self, rows: np.ndarray, count: int) -> "Column":
        """Returns the column as part of `count` records, of which only `rows` have it."""
        sparse = Column(self.kind, self.values, self.held_counts, self.step_counts, rows, count)
        if len(rows) * _SPARSE < count:
            return sparse
        return Column(self.kind, self.values, sparse.counts, self.step_counts)

    def present(self) -> tuple[np.ndarray, "Column"]:
        """Returns the records that have the key, and the column of those alone."""
        rows, counts = self.rows, self.held_counts
        if rows is None:
            rows = np.flatnonzero(counts != ABSENT)
            counts = counts if len(rows) == len(counts) else counts[rows]
        return rows, Column(self.kind, self.values, counts, self.step_counts)


Columns = dict[str, Column]


def check_key_count(count: int) -> None:
    if count > limits.MAX_FEATURES:
        raise DataError(f"The records have more than the limit of {limits.MAX_FEATURES:,} keys.")
