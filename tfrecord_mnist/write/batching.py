"""Cutting users' columns, tables and streams of dicts into blocks of bounded size."""

import copy
import itertools
import operator
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from tfrecord_mnist import limits
from tfrecord_mnist.format.columns import check_key_count

_NUMBER_BYTES = 8
# How far a stream is read ahead to find a value for each padded key.
_MOST_WAITING_BYTES = 64 * limits.BLOCK_BYTES


class Some(NamedTuple):
    """The values of a key that only some `rows` of a block have."""

    rows: list[int]
    values: list


def spans(rows: range, sizes: np.ndarray | float) -> Iterator[slice]:
    """Cuts rows into blocks, given the size of every example or of each."""
    start = rows.start
    while start < rows.stop:
        if isinstance(sizes, np.ndarray):
            ahead = np.cumsum(sizes[start : start + limits.BLOCK_RECORDS])
            step = max(1, int(ahead.searchsorted(limits.BLOCK_BYTES)))
        else:
            step = limits.block_records(sizes)
        yield slice(start, min(start + step, rows.stop))
        start += step


@runtime_checkable
class Table(Protocol):
    """A DataFrame of pandas or Polars, or Arrow's table, batch or reader of batches."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


def table_blocks(table: Table) -> Iterator[tuple[dict[str, Any], int]]:
    """Yields blocks of columns, each with its number of rows."""
    import pyarrow as pa

    from tfrecord_mnist.format import arrow

    try:
        if hasattr(table, "iloc"):  # By itself, pandas drops a named index that is a range.
            frame = table.to_frame() if hasattr(type(table), "to_frame") else table  # type: ignore[attr-defined]
            table = pa.Table.from_pandas(frame, preserve_index=True)
        reader = pa.RecordBatchReader.from_stream(table)
    except (pa.ArrowException, OverflowError) as error:
        raise ValueError(
            f"The table has a column of no one type ({error}). Convert it, or pass a dict."
        ) from None
    names = set(arrow.data_names(reader.schema))
    for batch in reader:
        batch = batch.select([i for i, name in enumerate(batch.schema.names) if name in names])
        for span in spans(range(len(batch)), batch.nbytes / max(len(batch), 1)):
            yield arrow.columns(arrow.plain_columns(batch[span])), span.stop - span.start


def _is_array_like(value: Any) -> bool:
    """Tells whether it is an array, a tensor or a Pillow image."""
    kind = type(value)
    return hasattr(kind, "__array__") or hasattr(kind, "__array_interface__")


def _rough_bytes(value: Any) -> int:
    if isinstance(value, str | bytes | bytearray):
        return len(value)
    if isinstance(value, list | tuple):
        return len(value) and len(value) * _rough_bytes(value[0])
    if not _is_array_like(value):
        return _NUMBER_BYTES
    array = np.asarray(value)
    return _rough_bytes(array.ravel().tolist()) if array.dtype == object else array.nbytes


def example_bytes(column: list | np.ndarray) -> np.ndarray | int:
    """Returns the rough size of every example's value, or of each."""
    if isinstance(column, np.ndarray):
        return _rough_bytes(column[:1])
    kinds = set(map(type, column))
    if kinds <= {bool, int, float}:
        return _NUMBER_BYTES
    measure = operator.attrgetter("nbytes") if kinds == {np.ndarray} else _rough_bytes
    return np.fromiter(map(measure, column), np.int64, len(column))


def as_column(key: str, column: Any) -> list | np.ndarray:
    if hasattr(column, "__array__"):
        if np.ma.is_masked(column):
            raise ValueError(f"Column {key!r} is masked. Fill it, or give None for missing values.")
        array = np.asarray(column)
        if array.ndim:
            return array.tolist() if array.dtype == object and array.ndim == 1 else array
    elif isinstance(column, list | tuple | range):
        return list(column)
    raise ValueError(f"Column {key!r} must be a list or an array with one value per example.")


def _form(value: Any) -> Any:
    """Returns what a value says of its feature's dtype; nothing if it is missing or empty."""
    if type(value) is np.ndarray:
        return value.dtype.str if value.size or value.ndim > 1 else None
    if isinstance(value, list | tuple):
        nested = value and isinstance(value[0], list | tuple | np.ndarray)
        return frozenset(map(_form if nested else type, value))
    return None if value is None else type(value)


def one_of_each_form(column: list) -> list:
    """Returns a few values that have all the dtypes of a column."""
    kinds = set(map(type, column))
    if kinds <= {bool, int, float}:
        return list(dict(zip(map(type, column), column, strict=True)).values())
    if kinds == {np.ndarray} and len({array.dtype for array in column}) == 1:
        return list(itertools.islice(filter(_form, column), 1))
    by_form = dict(zip(map(_form, column), column, strict=True))
    return [value for form, value in by_form.items() if form]


def _copy(value: Any) -> Any:
    if isinstance(value, str | bytes | np.generic):
        return value
    return np.asanyarray(value).copy() if _is_array_like(value) else copy.deepcopy(value)


def _as_dict(example: Any) -> dict:
    try:
        return {**example}
    except TypeError:
        raise ValueError(f"Each example must be a dict, not a {type(example).__name__}.") from None


def next_block(
    examples: Iterator[Any], needed: Collection[str]
) -> tuple[dict[str, list | Some], int]:
    """Takes a block of dicts as columns, and more if a `needed` key has no value in it yet.

    Values are copied, since generators may reuse their arrays.
    """
    columns: dict[str, list] = {}
    gaps: dict[str, Some] = {}
    count, size, waiting, array, objects = 0, 0, set(needed), np.ndarray, np.dtype(object)
    # Each example also counts for a share of a block, which bounds their number.
    share = limits.BLOCK_BYTES // limits.BLOCK_RECORDS
    for example in examples:
        row = example if type(example) is dict else _as_dict(example)
        for key, value in row.items():
            kind = type(value)
            if kind is array and value.dtype is not objects:
                value = value.copy()
                size += value.nbytes
            elif kind is int or kind is float:
                size += _NUMBER_BYTES
            elif kind is list and (not value or type(value[0]) in (int, float)):
                value = value.copy()
                size += _NUMBER_BYTES * len(value)
            else:
                value = _copy(value)
                size += _rough_bytes(value)
            column = columns.get(key)
            if column is None:
                check_key_count(len(columns) + 1)
                column = columns[key] = []
            if len(column) < count:
                if key not in gaps:
                    gaps[key] = Some(list(range(len(column))), column)
                gaps[key].rows.append(count)
            column.append(value)
        count += 1
        size += share
        if waiting:
            waiting -= {key for key in waiting if key in row and _form(columns[key][-1])}
        if size >= (_MOST_WAITING_BYTES if waiting else limits.BLOCK_BYTES):
            break
    for key, column in columns.items():
        if len(column) < count and key not in gaps:
            gaps[key] = Some(list(range(len(column))), column)
    return {**columns, **gaps}, count
