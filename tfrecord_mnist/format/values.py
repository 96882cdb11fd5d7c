"""Columns back to the values that were written, with their dtypes and shapes."""

import bisect
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from tfrecord_mnist.errors import DataError
from tfrecord_mnist.format import protos, schema
from tfrecord_mnist.format.columns import ABSENT, KIND_TAGS, Column, Columns
from tfrecord_mnist.format.strings import starts_of, sums

_NOWHERE: tuple[list[int], list[Any]] = [], []
_SCALARS: dict[str, Callable[[Any], object]] = {"bytes": bytes, "str": bytes.decode}
_SCALARS |= {dtype: np.dtype(dtype).type for dtype in schema.DTYPES["none"]}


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


def _flat(
    key: str, feature: schema.Feature, column: Column, columns: Columns
) -> tuple[np.ndarray, np.ndarray]:
    """Returns all values in the feature's dtype, and how many of them each record has."""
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


def _stated_shapes(feature: schema.Feature, rows: list[int], columns: Columns) -> list[list[int]]:
    """Returns the shape that each of those records states, or [] if it states none."""
    shapes: dict[int, list[int]] = {row: [] for row in rows}
    for key in feature.shape_from:
        if key in columns:
            own_rows, own = columns[key].present()
            pieces = _pieces(own.values.tolist(), own.counts)
            for row, sizes in zip(own_rows.tolist(), pieces, strict=True):
                shapes.get(row, []).extend(sizes)
    return list(shapes.values())


def _present(key: str, feature: schema.Feature, columns: Columns) -> tuple[list[int], list[Any]]:
    """Returns the records that have a feature which is not dense, and the value of each."""
    if key not in columns:
        return [], []
    found, column = columns[key].present()
    rows, (values, counts) = found.tolist(), _flat(key, feature, column, columns)
    if feature.sequence:
        return rows, _each_sequence(feature, values, column)
    if not feature.shape and (counts == 1).all():
        return rows, list(values)
    pieces = _pieces(values, counts)
    if not feature.shape:
        return rows, [piece[0] if len(piece) else None for piece in pieces]
    if len(feature.shape) == 1:
        return rows, pieces
    usual = [-1 if size is None else size for size in feature.shape]
    empty = [size or 0 for size in feature.shape]
    return rows, [
        piece.reshape(shape or (usual if len(piece) else empty))
        for piece, shape in zip(pieces, _stated_shapes(feature, rows, columns), strict=True)
    ]


def _dense(key: str, feature: schema.Feature, columns: Columns, count: int) -> np.ndarray:
    if not count:
        shape = [0, *(size or 0 for size in feature.shape)]
        return np.empty(shape, feature.dtype if feature.numeric else "object")
    values, counts = _flat(key, feature, columns[key], columns)
    if (counts != feature.fixed_size).any():
        raise _mismatch(key)
    return values.reshape(count, *feature.shape)


class Values:
    """The values of some features in a block of `count` records.

    The work follows the values that are there, however many features the records lack.
    """

    def __init__(self, columns: Columns, features: dict[str, schema.Feature], count: int) -> None:
        self._keys, self._count = list(features), count
        # By key: an array for a dense feature, and else the rows that have it and their values.
        self._found: dict[str, np.ndarray | tuple[list[int], list[Any]]] = {}
        for key, feature in features.items():
            check_readable(key, feature)
            column = columns.get(key)
            if column is None and feature.optional:
                continue
            if count and (column is None or feature.sequence != (column.step_counts is not None)):
                raise _mismatch(key)
            try:
                if feature.dense:
                    self._found[key] = _dense(key, feature, columns, count)
                else:
                    self._found[key] = _present(key, feature, columns)
            except (ValueError, TypeError) as error:  # The values fit neither shape nor dtype.
                raise _mismatch(key) from error

    def batch(self, start: int = 0, stop: int | None = None) -> dict[str, Any]:
        """Returns each feature's values for a range of the records.

        A dense feature is one array with a leading batch axis (of objects, for bytes and text). Any
        other is a list with a value per record, and None where the record lacks it.
        """
        stop = self._count if stop is None else stop
        batch: dict[str, Any] = {}
        for key in self._keys:
            found = self._found.get(key, _NOWHERE)
            if isinstance(found, np.ndarray):
                batch[key] = found[start:stop]
            elif len(found[0]) == self._count:
                batch[key] = found[1][start:stop]
            else:
                batch[key] = each = [None] * (stop - start)
                rows, values = found
                at = bisect.bisect_left(rows, start)
                while at < len(rows) and rows[at] < stop:
                    each[rows[at] - start] = values[at]
                    at += 1
        return batch

    def singly(self) -> list[dict[str, Any]]:
        """Returns a dict per record, which lacks the keys that the record does."""
        examples: list[dict[str, Any]] = [{} for _ in range(self._count)]
        for key, found in self._found.items():
            if isinstance(found, np.ndarray):
                for example, value in zip(examples, found, strict=True):
                    example[key] = value
            else:
                for row, value in zip(*found, strict=True):
                    if value is not None:
                        examples[row][key] = value
        return examples


def check_all_known(columns: Columns, features: dict[str, schema.Feature]) -> None:
    """Refuses records with a key that `features` would leave out."""
    unknown = {key for key in columns if key not in features}
    if unknown:
        unknown -= {stored for key, each in features.items() for stored in each.stored_keys(key)}
        # Only some of the files may have stated a shape that all of them share.
        unknown -= set(map(schema.shape_key, features))
    if unknown:
        raise _mismatch(min(unknown))


class OneRecord:
    """Gives what `Values.singly` would for a single payload, without the cost of columns."""

    def __init__(self, features: dict[str, schema.Feature]) -> None:
        self._required = sum(not each.optional for each in features.values())
        # By key: the list that stores it, its feature, and how many values it has if that is fixed.
        self._plain = {
            key: (f"{each.kind}_list", each, None if None in each.shape else each.fixed_size)
            for key, each in features.items()
            if each.kind in KIND_TAGS
            and not (each.sequence or each.dtype == "float64")
            and (each.shape == (None,) or None not in each.shape)
            and (each.numeric or not each.shape)
        }
        if any(each.kind == "mixed" for each in features.values()):
            self._required = -1  # No record of such a set can be read.

    def __call__(self, payload: bytes) -> dict[str, Any] | None:
        """Returns the values by key; None unless all are plain numbers, arrays or strings."""
        message = protos.parse(payload)
        if message is None or message.HasField("lists"):
            return None
        stored, required = message.context.by_key, 0
        example: dict[str, Any] = {}
        try:
            for key in sorted(stored):
                field, feature, size = self._plain[key]
                items, dtype = getattr(stored[key], field).value, feature.dtype
                if field == "bytes_list" and dtype == "uint8":
                    items = np.frombuffer(bytearray().join(items), np.uint8)
                if not len(items) or (size is not None and len(items) != size):
                    return None
                if feature.shape:
                    array: Any = np.asarray(items, dtype)
                    example[key] = array.reshape(feature.shape) if size else array
                else:
                    example[key] = _SCALARS[dtype](items[0])
                required += not feature.optional
        except (KeyError, OverflowError, UnicodeDecodeError):
            return None
        return example if required == self._required else None
