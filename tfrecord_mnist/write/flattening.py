"""One feature's Python values, as a flat array and the shape of each example's part."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfrecord_mnist.format.strings import Strings
from tfrecord_mnist.write.casting import LossyCast, exactly

_SCALARS = (bool, int, float, str, bytes, bytearray, np.generic)
_NUMERIC_KINDS = "biuf"


@dataclass(frozen=True)
class Flat:
    """The values of some examples, end to end.

    Attributes:
        values: An array, or `Strings` for bytes and text.
        dtype: A NumPy dtype's name, "bytes" or "str"; None if there is no value to tell by.
        shapes: `[examples, rank]`; None if only empty lists were given, which fit any rank.
    """

    values: Any
    dtype: str | None
    shapes: np.ndarray | None


class BadValue(ValueError):
    """A value that cannot be stored, at `index` in the list that was given."""

    def __init__(self, index: int, problem: str) -> None:
        super().__init__(problem)
        self.index = index


def owner(sizes: np.ndarray, index: int) -> int:
    """Returns which of several consecutive runs holds that index."""
    return int(np.searchsorted(np.cumsum(sizes), index, side="right"))


def _number_dtype(kind: type) -> np.dtype | None:
    dtype: np.dtype = np.dtype(
        next((base for base in (bool, int, float) if issubclass(kind, base)), kind)
    )
    return dtype if dtype.kind in _NUMERIC_KINDS else None


def _numbers(leaves: Sequence[Any], kind: type) -> np.ndarray:
    try:
        return np.fromiter(leaves, _number_dtype(kind), len(leaves))
    except OverflowError:
        index = next(i for i, leaf in enumerate(leaves) if not -(2**63) <= leaf < 2**63)
        raise LossyCast(index, leaves[index], "int64") from None


def _from_leaves(leaves: Sequence[Any]) -> tuple[Any, str | None]:
    """Returns single values as one array. NumPy's own guess would round, or make them all text."""
    kinds = list(dict.fromkeys(map(type, leaves)))
    if not kinds:
        return np.empty(0), None
    families = [
        "str" if issubclass(kind, str) else "bytes" if issubclass(kind, bytes | bytearray) else None
        for kind in kinds
    ]
    for kind, family in zip(kinds, families, strict=True):
        known = family or (issubclass(kind, _SCALARS) and _number_dtype(kind) is not None)
        if not known or family != families[0]:
            index = list(map(type, leaves)).index(kind)
            if known:
                raise BadValue(index, f"a {kind.__name__} follows a {kinds[0].__name__}")
            if issubclass(kind, list | tuple | np.ndarray):
                raise BadValue(index, "its rows differ in length; pad them, or store the lengths")
            raise BadValue(index, f"a {kind.__name__} is not a real number, bytes or text")
    if families[0]:
        return Strings.of(
            list(map(str.encode, leaves)) if families[0] == "str" else leaves
        ), families[0]
    if len(kinds) == 1:
        values = _numbers(leaves, kinds[0])
    else:
        values = np.empty(len(leaves), np.result_type(*map(_number_dtype, kinds)))
        for kind in kinds:
            places = [i for i, leaf in enumerate(leaves) if type(leaf) is kind]
            try:
                values[places] = exactly(_numbers([leaves[i] for i in places], kind), values.dtype)
            except LossyCast as error:
                raise LossyCast(places[error.index], error.value, error.dtype) from None
    return values, values.dtype.name


def _from_arrays(arrays: Sequence[np.ndarray]) -> tuple[Any, str | None]:
    dtypes = {array.dtype for array in arrays}
    if len(dtypes) > 1:  # An empty array's dtype is mostly NumPy's default, and says nothing.
        arrays = [array for array in arrays if array.size] or arrays[:1]
        dtypes = {array.dtype for array in arrays}
    if len(dtypes) == 1 and arrays[0].dtype.kind in _NUMERIC_KINDS:
        axis = 0 if arrays[0].ndim == 1 and {array.ndim for array in arrays} == {1} else None
        values = np.concatenate(arrays, axis) if len(arrays) > 1 else arrays[0].reshape(-1)
        return values, values.dtype.name
    return _from_leaves([leaf for array in arrays for leaf in array.flat])


def _lengths(lists: Sequence[Any]) -> np.ndarray | None:
    lengths = np.fromiter(map(len, lists), np.int64, len(lists))
    return lengths[:, None] if lengths.any() else None


def _shapes(arrays: Sequence[np.ndarray]) -> np.ndarray | None:
    if {array.ndim for array in arrays} == {1}:
        return _lengths(arrays)
    shapes = [array.shape for array in arrays]
    telling = [shape for shape in shapes if shape != (0,)]
    rank = len(telling[0])
    if set(map(len, shapes)) != {rank}:
        for index, shape in enumerate(shapes):
            if len(shape) != rank and (shape != (0,) or not rank):
                raise BadValue(index, f"it has shape {shape}, where another has {telling[0]}")
        # An empty list stands for no rows of whatever the others hold.
        shapes = [(0, *telling[0][1:]) if shape == (0,) else shape for shape in shapes]
    flat = np.fromiter(itertools.chain.from_iterable(shapes), np.int64, len(shapes) * rank)
    return flat.reshape(len(shapes), rank)


def _as_array(value: Any) -> np.ndarray:
    if isinstance(value, list | tuple):
        if value and not isinstance(value[0], _SCALARS):  # Rows that are arrays keep their dtype.
            rows = list(map(_as_array, value))
            if len({(row.dtype, row.shape) for row in rows}) == 1:
                return np.stack(rows)
        return np.array(value, dtype=object)
    return np.array(value, dtype=object) if isinstance(value, _SCALARS) else np.asarray(value)


def flatten(examples: Sequence[Any] | np.ndarray) -> Flat:
    """Flattens one or more examples' values, or raises `BadValue` for the first bad example."""
    shapes: np.ndarray | None
    given: Any = examples
    read: Callable[[Any], tuple[Any, str | None]]
    kinds = set() if isinstance(examples, np.ndarray) else set(map(type, examples))
    if np.ma.MaskedArray in kinds and any(masked := list(map(np.ma.is_masked, examples))):
        raise BadValue(masked.index(True), "it is masked; fill it first")
    if isinstance(examples, np.ndarray):
        read, given = _from_arrays, [examples]
        shapes = np.broadcast_to(
            np.array(examples.shape[1:], int), (len(examples), examples.ndim - 1)
        )
    elif all(issubclass(kind, _SCALARS) for kind in kinds):
        read, shapes = _from_leaves, np.empty((len(examples), 0), np.int64)
    elif kinds <= {list, tuple} and all(isinstance(each[0], _SCALARS) for each in examples if each):
        read, given = _from_leaves, list(itertools.chain.from_iterable(examples))
        shapes = _lengths(examples)
    else:
        read, given = (
            _from_arrays,
            examples if kinds == {np.ndarray} else list(map(_as_array, examples)),
        )
        shapes = _shapes(given)
    try:
        return Flat(*read(given), shapes)
    except (BadValue, LossyCast) as error:
        assert shapes is not None
        raise BadValue(owner(shapes.prod(axis=1), error.index), str(error)) from None
