"""Arrow's arrays as the columns that `write_features` takes. CSV and Parquet come through here."""

import itertools
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrecord_mnist.format.strings import Strings, common, starts_of

_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
_TEXT = ("string", "large_string", "string_view")
_BYTES = ("binary", "large_binary", "binary_view")


# `to_numpy` and `pa.array` import pandas where it is installed, which takes longer than converting
# a small table. These two do not.


def numbers(values: pa.Array) -> np.ndarray:
    """Returns numbers or bools, of which none is missing."""
    if pa.types.is_boolean(values.type):
        return numbers(values.cast(pa.uint8())).view(bool)
    return np.from_dlpack(values)


def array(values: np.ndarray | list[str]) -> pa.Array:
    """Returns flat numbers, or text."""
    if isinstance(values, list):
        text = Strings.of([each.encode() for each in values])
        buffers = map(pa.py_buffer, [starts_of(text.lengths), text.data])
        return pa.Array.from_buffers(pa.large_string(), len(values), [None, *buffers])
    kind, data = pa.from_numpy_dtype(values.dtype), np.ascontiguousarray(values)
    return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(data)])


def plain_type(kind: pa.DataType) -> pa.DataType | None:
    """Returns the numbers, text, bytes or lists of those that stand for a type, if any do."""
    if isinstance(kind, pa.BaseExtensionType):
        return plain_type(kind.storage_type)
    if pa.types.is_dictionary(kind):
        return plain_type(kind.value_type)
    if isinstance(kind, _LISTS):
        inner = plain_type(kind.value_type)
        return inner and pa.large_list(inner)
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        return kind
    if pa.types.is_duration(kind):
        return pa.float64()
    if str(kind) in _BYTES or pa.types.is_fixed_size_binary(kind):
        return pa.large_binary()
    worded = pa.types.is_temporal(kind) and not pa.types.is_interval(kind)
    if worded or str(kind) in _TEXT or pa.types.is_decimal(kind) or pa.types.is_null(kind):
        return pa.large_string()
    return None


def as_lists(values: pa.Array, lengths: np.ndarray, like: pa.Array | None = None) -> pa.Array:
    gaps = like.is_null() if like is not None and like.null_count else None
    return pa.LargeListArray.from_arrays(array(starts_of(lengths)), values, mask=gaps)


def list_lengths(lists: pa.Array) -> np.ndarray:
    """Returns the length of each list; 0 for a missing one."""
    lengths = np.zeros(len(lists), np.int64)
    lengths[numbers(lists.is_valid())] = numbers(pc.list_value_length(lists).drop_null())
    return lengths


def _plain(values: pa.Array) -> pa.Array:
    kind = values.type
    if isinstance(kind, pa.BaseExtensionType):
        values = _plain(values.storage)
        if isinstance(kind, pa.FixedShapeTensorType) and len(kind.shape) > 1:
            cells = values.flatten()
            for size in kind.shape[:0:-1]:
                cells = as_lists(cells, np.full(len(cells) // max(size, 1), size))
            values = as_lists(cells, numbers(values.is_valid()) * kind.shape[0], values)
        return values
    if pa.types.is_dictionary(kind):
        return _plain(values.dictionary_decode())
    if isinstance(kind, _LISTS):
        return as_lists(_plain(values.flatten()), list_lengths(values), values)
    if pa.types.is_duration(kind):
        per_second = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}[kind.unit]
        return pc.divide(values.cast(pa.int64()).cast(pa.float64(), safe=False), per_second)
    return values.cast(plain_type(kind))


def _fields(name: str, values: pa.Array) -> Iterator[tuple[str, pa.Array]]:
    """Yields a column, or each field of a struct, or of a list of structs, as `name/field`."""
    if pa.types.is_struct(values.type):
        for field, inner in zip(values.type, values.flatten(), strict=True):
            yield from _fields(f"{name}/{field.name}", inner)
    elif plain_type(values.type):
        yield name, _plain(values)
    elif isinstance(values.type, _LISTS) and not isinstance(values.type, pa.MapType):
        for key, inner in _fields(name, values.flatten()):
            yield key, as_lists(inner, list_lengths(values), values)
    else:
        raise ValueError(f"Column {name!r} holds {values.type}, which no feature can. Drop it.")


def data_names(table: pa.Schema) -> list[str]:
    """Returns the names of all columns but the row numbers that pandas adds."""
    added = re.compile("__index_level_[0-9]+__").fullmatch
    return [each.name for each in table if not (added(each.name) and each.type == pa.int64())]


def shown(kind: pa.DataType) -> str:
    """Returns a plain type in the words of the manifest."""
    if pa.types.is_large_list(kind):
        return f"list of {shown(kind.value_type)}"
    names = {"large_string": "str", "large_binary": "bytes", "halffloat": "float16"}
    return (names | {"float": "float32", "double": "float64"}).get(str(kind), str(kind))


def plain_columns(batch: pa.RecordBatch) -> dict[str, pa.Array]:
    """Returns columns of numbers, text, bytes, and lists of those, by name.

    Dates, times and decimals become text, and durations seconds.
    """
    found: dict[str, pa.Array] = {}
    for name, values in itertools.chain(*map(_fields, batch.schema.names, batch.columns)):
        if found.setdefault(name, values) is not values:
            raise ValueError(f"Two columns are named {name!r}. Rename one.")
    return found


def _present(name: str, values: pa.Array) -> np.ndarray | list:
    """Returns an array if it can be one. Numbers in a list keep their dtype too."""
    if not isinstance(values.type, _LISTS):
        worded = str(values.type) in _TEXT + _BYTES
        return values.to_pylist() if worded else numbers(values)
    inner, lengths = values.flatten(), list_lengths(values)
    if inner.null_count:
        raise ValueError(f"Column {name!r} has a gap inside a list. Fill it.")
    flat = _present(name, inner)
    if isinstance(flat, np.ndarray) and (size := common(lengths)) and flat.ndim == 1:
        return flat.reshape(-1, size)
    edges = starts_of(lengths).tolist()
    return [flat[start:stop] for start, stop in itertools.pairwise(edges)]


def columns(plain: Mapping[str, pa.Array]) -> dict[str, Any]:
    """Returns plain columns as arrays, or as lists in which None marks a gap."""
    found: dict[str, Any] = {}
    for name, values in plain.items():
        if values.null_count:
            present = iter(_present(name, values.drop_null()))
            found[name] = [next(present) if there else None for there in numbers(values.is_valid())]
        else:
            found[name] = _present(name, values)
    return found
