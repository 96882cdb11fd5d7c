"""Casts that change no value."""

import numpy as np
import numpy.typing as npt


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
