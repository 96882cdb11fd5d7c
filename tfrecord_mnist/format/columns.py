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


@dataclass(frozen=True)
class Column:
    """One key's values across a block of records.

    Attributes:
        kind: Which list the Feature holds.
        values: All of them, record after record: an int64 or float32 array, or `Strings`.
        counts: How many each record has, or `ABSENT`. For a feature list, how many steps.
        step_counts: For a SequenceExample's feature list, how many values each step has.
    """

    kind: Kind
    values: Any
    counts: np.ndarray
    step_counts: np.ndarray | None = None

    @classmethod
    def one_each(cls, kind: Kind, values: Any) -> "Column":
        return cls(kind, values, np.ones(len(values), np.int64))


Columns = dict[str, Column]


def check_key_count(count: int) -> None:
    if count > limits.MAX_FEATURES:
        raise DataError(f"The records have more than the limit of {limits.MAX_FEATURES:,} keys.")
