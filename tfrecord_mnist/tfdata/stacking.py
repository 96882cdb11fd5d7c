"""Holding a table's like columns in one array, so that one op gathers rows from all of them."""

import collections
from collections.abc import Callable

import numpy as np
import tensorflow as tf

# Wider columns gain nothing, since copying them takes longer than starting an op.
_MOST_ROW_BYTES = 8


def stacked(
    columns: dict[str, np.ndarray],
) -> tuple[tuple[np.ndarray, ...], Callable[..., dict[str, tf.Tensor]]]:
    """Returns arrays with a row for each record, and a function from their rows to the columns."""
    names, alike = list(columns), collections.defaultdict(list)
    for key, each in columns.items():
        alike[(each.dtype, each.shape) if each[:1].nbytes <= _MOST_ROW_BYTES else key].append(key)
    groups = list(alike.values())

    def by_key(*rows: tf.Tensor) -> dict[str, tf.Tensor]:
        found: dict[str, tf.Tensor] = {}
        for keys, each in zip(groups, rows, strict=True):
            found.update(zip(keys, tf.unstack(each, axis=1) if keys[1:] else [each], strict=True))
        return {key: found[key] for key in names}

    def joined(keys: list[str]) -> np.ndarray:
        return np.stack([columns[key] for key in keys], 1) if keys[1:] else columns[keys[0]]

    return tuple(map(joined, groups)), by_key
