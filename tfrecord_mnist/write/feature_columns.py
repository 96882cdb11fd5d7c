"""Users' features as columns that lose nothing, with the declarations that bring them back."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrecord_mnist.errors import none_or, whole_number
from tfrecord_mnist.format import schema
from tfrecord_mnist.format.columns import Column, Columns, Kind, check_key_count
from tfrecord_mnist.format.strings import Strings, common, starts_of
from tfrecord_mnist.write.batching import Some
from tfrecord_mnist.write.casting import LossyCast, exactly
from tfrecord_mnist.write.flattening import BadValue, Flat, flatten, owner

_Stored = tuple[Columns, dict[str, schema.Feature]]


def _kind(dtype: str, rank: int) -> Kind:
    if dtype in ("bytes", "str") or (dtype == "uint8" and rank):
        return "bytes"
    return "int64" if dtype in schema.INTEGER_DTYPES else "float"


def _columns(key: str, feature: schema.Feature, values: Any, shapes: np.ndarray) -> Columns:
    """Returns the stored form of a feature that every one of these examples has."""
    counts = shapes.prod(axis=1)
    if feature.packed:
        columns = {key: Column.one_each("bytes", Strings.cut(values, counts))}
    elif feature.kind == "float":
        with np.errstate(over="ignore"):
            columns = {key: Column("float", values.astype(np.float32, copy=False), counts)}
        if feature.dtype == "float64":
            exact = Strings.cut(values.astype("<f8", copy=False), counts * 8)
            columns[schema.exact_key(key)] = Column.one_each("bytes", exact)
    else:
        stored = exactly(values, np.int64) if feature.kind == "int64" else values
        columns = {key: Column(feature.kind, stored, counts)}
    if feature.shape_from:
        ranks = np.full(len(shapes), shapes.shape[1])
        columns[schema.shape_key(key)] = Column("int64", shapes.reshape(-1), ranks)
    return columns


def _padded(values: Any, shapes: np.ndarray, rows: np.ndarray, shape: tuple[int, ...]) -> Any:
    """Returns `shape[0]` examples of `shape[1:]`, flat, with the given ones in their first rows."""
    counts = shapes.prod(axis=1)
    size = int(np.prod(shape[1:]))
    places = np.repeat(rows * size - starts_of(counts)[:-1], counts) + np.arange(counts.sum())

    def pad(given: np.ndarray) -> np.ndarray:
        padded = np.zeros(shape[0] * size, given.dtype)
        padded[places] = given
        return padded

    if isinstance(values, Strings):
        return Strings(values.data, pad(values.starts), pad(values.lengths))
    return pad(values)


class FeatureColumns:
    """Turns one block after another into columns, holding each key to its first dtype and rank."""

    def __init__(self, pad_to: Mapping[str, int] | None = None) -> None:
        none_or("pad_to", pad_to, Mapping, "a dict of lengths by key, such as {'boxes': 20}")
        self._pad_to = {
            key: whole_number(f"pad_to[{key!r}]", size, at_least=1)
            for key, size in (pad_to or {}).items()
        }
        self._dtypes: dict[str, str] = {}
        self._shapes: dict[str, tuple[int, ...]] = {}  # Of each key's first example.
        self._owners: dict[str, str] = {}  # The feature that each stored key belongs to.
        self._empty: set[str] = set()  # The keys that began with empty lists.
        self._done = 0

    @property
    def unsettled(self) -> set[str]:
        """The padded keys whose dtype and shape are not known yet."""
        return self._pad_to.keys() - self._dtypes.keys()

    def settle(self, key: str, examples: list) -> None:
        """Takes a key's dtype and rank from these values, rather than from its first block."""
        with contextlib.suppress(BadValue):  # Its own block will report it, by its number.
            flat = flatten(examples)
            if examples and flat.dtype and flat.shapes is not None:
                self._settled(key, flat, len(examples))

    def _settled(self, key: str, flat: Flat, count: int) -> tuple[Any, str, np.ndarray]:
        """Returns values, dtype and shapes, made to agree with the key's earlier ones."""
        if flat.shapes is not None:
            if key not in self._shapes and key in self._empty and not flat.shapes.shape[1]:
                raise BadValue(0, "it is a single value, but earlier ones are empty lists")
            self._shapes.setdefault(key, tuple(flat.shapes[0].tolist()))
        first = self._shapes.get(key, (0,))
        shapes = np.tile([0, *first[1:]], (count, 1)) if flat.shapes is None else flat.shapes
        if shapes.shape[1] != len(first):
            raise BadValue(0, f"it has rank {shapes.shape[1]}, but earlier ones have {len(first)}")
        dtype = self._dtypes.setdefault(key, flat.dtype or "")
        if dtype in ("bytes", "str") and not len(flat.values):
            return Strings.of([]), dtype, shapes
        if dtype == flat.dtype or not len(flat.values):
            return flat.values if len(flat.values) else np.empty(0, dtype), dtype, shapes
        if {dtype, flat.dtype} & {"bytes", "str"}:
            raise BadValue(0, f"it is {flat.dtype}, but earlier ones are {dtype}")
        try:
            return exactly(flat.values, dtype), dtype, shapes
        except LossyCast as error:
            problem = f"{error}, the dtype of the first examples; give those the wider dtype too"
            raise BadValue(owner(shapes.prod(axis=1), error.index), problem) from None

    def _store(self, key: str, given: Any, rows: np.ndarray, count: int) -> _Stored:
        """Stores the values `given` for `rows` of a block of `count` examples."""
        flat = flatten(given) if len(rows) else Flat(np.empty(0), None, None)
        optional = len(rows) < count
        if key not in self._dtypes and (flat.dtype is None or flat.shapes is None):
            if key in self._pad_to:
                raise ValueError(
                    f"pad_to needs the dtype and shape of {key!r}, but none of the first {count:,} "
                    "examples has a value for it. Check the name, or give empty examples as "
                    "arrays, such as np.zeros((0, 6), np.float32)."
                )
            # Empty lists settle nothing, and take on the dtype and rank of any later value.
            self._empty.add(key)
            dtype = flat.dtype if flat.dtype in schema.DTYPES["none"] else "float32"
            column = Column("none", np.empty(0), np.zeros_like(rows)).spread(rows, count)
            return {key: column}, {key: schema.Feature("none", dtype, (0,), optional)}
        values, dtype, shapes = self._settled(key, flat, len(rows))
        if dtype not in schema.DTYPES[_kind(dtype, shapes.shape[1])]:
            raise BadValue(0, f"{dtype} cannot be stored; convert it to float64")
        if key in self._pad_to:
            return self._store_padded(key, values, dtype, shapes, rows, count)
        shaped = shapes.shape[1] > 1 and not isinstance(given, np.ndarray)
        feature = schema.Feature(
            _kind(dtype, shapes.shape[1]),
            dtype,
            tuple(map(common, shapes.T)),
            optional,
            (schema.shape_key(key),) if shaped else (),
        )
        try:
            columns = _columns(key, feature, values, shapes)
        except LossyCast as error:
            problem = f"{error}, the widest integer of a TFRecord; store it as bytes"
            raise BadValue(owner(shapes.prod(axis=1), error.index), problem) from None
        if optional:
            columns = {name: column.spread(rows, count) for name, column in columns.items()}
        return columns, {key: feature}

    def _store_padded(
        self, key: str, values: Any, dtype: str, shapes: np.ndarray, rows: np.ndarray, count: int
    ) -> _Stored:
        if not shapes.shape[1]:
            raise ValueError(f"pad_to needs lists or arrays, but {key!r} holds single values.")
        shape = (self._pad_to[key], *self._shapes[key][1:])
        bad = (shapes[:, 0] > shape[0]) | (shapes[:, 1:] != shape[1:]).any(axis=1)
        if bad.any():
            index = int(bad.argmax())
            found = tuple(shapes[index].tolist())
            raise BadValue(index, f"its shape {found} does not fit pad_to's {shape}")
        feature = schema.Feature(_kind(dtype, len(shape)), dtype, shape)
        padded = _padded(values, shapes, rows, (count, *shape))
        columns = _columns(key, feature, padded, np.tile(shape, (count, 1)))
        lengths = np.zeros(count, np.int64)
        lengths[rows] = shapes[:, 0]
        columns[f"{key}_count"] = Column.one_each("int64", lengths)
        return columns, {key: feature, f"{key}_count": schema.Feature("int64", "int64", ())}

    def __call__(self, block: Mapping[str, Any], count: int) -> _Stored:
        """Returns the columns and features of the next `count` examples.

        Each value of `block` is an array, a list in which None marks a missing value, or `Some`.
        """
        columns: Columns = {}
        features: dict[str, schema.Feature] = {}
        everyone = np.arange(count)
        for key in {**block, **self._pad_to}:
            if not isinstance(key, str) or not key:
                raise ValueError(f"A feature's name must be text, and not empty; got {key!r}.")
            given = block.get(key, Some([], []))
            rows = np.array(given.rows, np.int64) if isinstance(given, Some) else everyone
            given = given.values if isinstance(given, Some) else given
            if not isinstance(given, np.ndarray) and type(None) in set(map(type, given)):
                rows = rows[[value is not None for value in given]]
                given = [value for value in given if value is not None]
            if not len(rows) and key not in self._pad_to:
                continue
            try:
                stored, declared = self._store(key, given, rows, count)
            except BadValue as error:
                number = self._done + int(rows[error.index])
                raise ValueError(f"Cannot store {key!r} of example {number}: {error}.") from None
            for name in stored:
                if (other := self._owners.setdefault(name, key)) != key:
                    raise ValueError(
                        f"{key!r} and {other!r} both need the key {name!r}. Rename one."
                    )
            columns |= stored
            features |= declared
        check_key_count(len(self._owners))
        self._done += count
        return columns, features
