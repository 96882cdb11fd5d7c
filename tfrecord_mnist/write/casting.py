"""Casts that change no value."""

import numpy as np
import numpy.typing as npt

from tfrecord_mnist.sources import base


class LossyCast(ValueError):
    """A value would change. `index` is its place in the flattened input."""

    def __init__(self, index: int, value: object, dtype: object) -> None:
        super().__init__(index, value, dtype)
        self.index, self.value, self.dtype = index, value, dtype

    def __str__(self) -> str:
        return f"{self.value!r} does not fit {self.dtype}"


def exactly(values: np.ndarray, dtype: npt.DTypeLike) -> np.ndarray:
    """Returns real numbers as `dtype`, or raises `LossyCast`.

    >>> exactly(np.array([0.0, 255.0]), np.uint8).tolist()
    [0, 255]
    """
    if values.dtype == dtype:
        return values
    with np.errstate(invalid="ignore", over="ignore"):
        cast = values.astype(dtype)
        # The first test catches a wrapped sign, the second a rounding that the first cannot see.
        same = (cast == values) & (cast.astype(values.dtype) == values)
    if values.dtype.kind == cast.dtype.kind == "f":
        same |= np.isnan(values)
    if not same.all():
        index = int(same.argmin())
        raise LossyCast(index, values.flat[index].item(), cast.dtype)
    return cast


class ColumnDoesNotFit(ValueError):
    """A column of a `Recast` split would change."""


class Recast:
    """A source's split in which some columns of numbers have other dtypes, given by key."""

    def __init__(self, split: base.Split, dtypes: dict[str, str]) -> None:
        self._split, self._dtypes, self.example_bytes = split, dtypes, split.example_bytes

    @property
    def classes(self) -> base.Classes | None:
        return self._split.classes

    def __len__(self) -> int:
        return len(self._split)

    def _column(self, key: str, values: object) -> object:
        if not (isinstance(values, np.ndarray) and values.dtype.kind in "biuf"):
            return values
        try:
            return exactly(values, self._dtypes.get(key) or values.dtype)
        except LossyCast as error:
            raise ColumnDoesNotFit(
                f"its {key!r} is {error.dtype}, which cannot hold the new value {error.value!r}"
            ) from None

    def take(self, rows: np.ndarray) -> base.Batch:
        batch = self._split.take(rows)
        if not isinstance(batch, dict):
            return batch
        return {key: self._column(key, values) for key, values in batch.items()}
