"""Columns back to the values that were written, with their dtypes and shapes."""

import itertools
from typing import Any

import numpy as np

from tfrecord_mnist.errors import DataError
from tfrecord_mnist.format import schema
from tfrecord_mnist.format.columns import ABSENT, Column, Columns
from tfrecord_mnist.format.strings import starts_of, sums


def _mismatch(key: str) -> DataError:
    return DataError(
        f"feature {key!r} is not as the manifest describes it. Run `tfrecord_mnist verify`."
    )


def check_readable(key: str, feature: schema.Feature) -> None:
    if feature.kind == "mixed":
        raise DataError(
            f"feature {key!r} differs in type or rank between records, so it cannot be one array. "
            "Open the files one by one, or use `Records.raw`."
        )


def _flat(key: str, feature: schema.Feature, columns: Columns) -> tuple[np.ndarray, np.ndarray]:
    """Returns all values in the feature's dtype, and how many of them each record has."""
    column = columns[key]
    if column.kind == "none" or not len(column.values):
        return np.empty(0, feature.dtype if feature.numeric else object), column.counts
    exact = columns.get(schema.exact_key(key)) if feature.dtype == "float64" else None
    if column.kind != feature.kind or (feature.dtype == "float64" and exact is None):
        raise _mismatch(key)
    if exact is not None:
        if exact.kind != "bytes":
            raise _mismatch(key)
        return exact.values.flat().view("<f8"), column.counts
    if feature.packed:
        lengths = sums(column.values.lengths, np.maximum(column.counts, 0))
        return column.values.flat(), np.where(column.counts == ABSENT, ABSENT, lengths)
    if feature.numeric:
        return column.values.astype(feature.dtype, copy=False), column.counts
    items = column.values.tolist()
    strings = map(bytes.decode, items) if feature.dtype == "str" else items
    return np.fromiter(strings, object, len(items)), column.counts


def _pieces(values: Any, counts: np.ndarray) -> list[Any]:
    edges = starts_of(np.maximum(counts, 0)).tolist()
    return [values[start:stop] for start, stop in itertools.pairwise(edges)]


def _each_sequence(feature: schema.Feature, values: np.ndarray, column: Column) -> list[Any]:
    assert column.step_counts is not None
    if None in feature.shape[1:]:
        return _pieces(_pieces(values, column.step_counts), column.counts)
    step_shape: Any = feature.shape[1:]
    return _pieces(values.reshape(len(column.step_counts), *step_shape), column.counts)


def _each_array(
    feature: schema.Feature, values: np.ndarray, counts: np.ndarray, columns: Columns
) -> list[Any]:
    pieces = _pieces(values, counts)
    if not feature.shape:
        return [piece[0] if len(piece) else None for piece in pieces]
    if len(feature.shape) == 1:
        return pieces
    parts = [
        _pieces(c.values.tolist(), c.counts) for c in map(columns.get, feature.shape_from) if c
    ]
    told = [list(itertools.chain(*sizes)) for sizes in zip(*parts, strict=True)]
    told = told or [[]] * len(pieces)
    usual = [-1 if size is None else size for size in feature.shape]
    empty = [size or 0 for size in feature.shape]
    return [
        None if count == ABSENT else piece.reshape(shape or (usual if count else empty))
        for piece, shape, count in zip(pieces, told, counts.tolist(), strict=True)
    ]


def _values(key: str, feature: schema.Feature, columns: Columns, count: int) -> Any:
    if not count and feature.dense:
        return np.empty((0, *feature.shape), feature.dtype if feature.numeric else object)
    if key not in columns:
        if count and not feature.optional:
            raise _mismatch(key)
        return [None] * count
    if feature.sequence != (columns[key].step_counts is not None):
        raise _mismatch(key)
    values, counts = _flat(key, feature, columns)
    if feature.dense:
        if (counts != feature.fixed_size).any():
            raise _mismatch(key)
        return values.reshape(count, *feature.shape)
    if feature.sequence:
        each = _each_sequence(feature, values, columns[key])
    else:
        each = _each_array(feature, values, counts, columns)
    for row in np.flatnonzero(counts == ABSENT).tolist():
        each[row] = None
    return each


def batch_of(columns: Columns, features: dict[str, schema.Feature], count: int) -> dict[str, Any]:
    """Returns each feature's values for `count` records.

    A dense feature is one array with a leading batch axis (of objects, for bytes and text). Any
    other is a list with a value per record, and None where the record lacks it.
    """
    batch = {}
    for key, feature in features.items():
        check_readable(key, feature)
        try:
            batch[key] = _values(key, feature, columns, count)
        except (ValueError, TypeError) as error:  # The values fit neither the shape nor the dtype.
            raise _mismatch(key) from error
    return batch


def check_all_known(columns: Columns, features: dict[str, schema.Feature]) -> None:
    """Refuses records with a key that `features` would leave out."""
    unknown = columns.keys() - features.keys()
    if unknown:
        unknown -= {stored for key, each in features.items() for stored in each.stored_keys(key)}
        # Only some of the files may have stated a shape that all of them share.
        unknown -= set(map(schema.shape_key, features))
    if unknown:
        raise _mismatch(min(unknown))
