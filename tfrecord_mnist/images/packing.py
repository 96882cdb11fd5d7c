"""Pixels that a record holds as numbers: a list, a serialized tensor, or an array's bytes."""

import math
import re
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from tfrecord_mnist.format.schema import Feature

# By their numbers in TensorFlow's `DataType`.
_TENSOR_DTYPES = {1: "float32", 2: "float64", 3: "int32", 4: "uint8", 5: "int16", 6: "int8"}
_TENSOR_DTYPES |= {9: "int64", 10: "bool", 17: "uint16", 19: "float16"}
_VARINT = rb"[\x80-\xff]{0,4}[\0-\x7f]"
_SIZE = re.compile(rb"\x12.\x08(%b)" % _VARINT, re.DOTALL)
# What `tf.io.serialize_tensor` writes before the values: a dtype, sizes, and a length.
_TENSOR = re.compile(rb'\x08(.)\x12.((?:\x12.\x08%b){1,3})"%b' % (_VARINT, _VARINT), re.DOTALL)


class Packing(NamedTuple):
    """How a record holds an array of numbers.

    Attributes:
        form: A "list" of floats or integers, or any array whose shape the feature describes;
            a "tensor" from `tf.io.serialize_tensor`; or the little-endian "bytes" of the values.
        dtype: Of the stored values.
    """

    form: Literal["list", "tensor", "bytes"]
    dtype: str

    def unpack(self, value: Any) -> np.ndarray:
        """Returns a value from `Records` as an array: flat, unless the record gives its shape."""
        if self.form == "list":
            return value
        if self.form == "bytes":
            return np.frombuffer(value, self.dtype)
        array = _tensor(value)
        if array is None or array.dtype != self.dtype:
            raise ValueError(f"it is no serialized tensor of {self.dtype}, as others are")
        return array


def _varint(data: bytes) -> int:
    return sum((byte & 0x7F) << (7 * place) for place, byte in enumerate(data))


def _tensor(data: bytes) -> np.ndarray | None:
    found = _TENSOR.match(data)
    if not found or found[1][0] not in _TENSOR_DTYPES:
        return None
    dtype = np.dtype(_TENSOR_DTYPES[found[1][0]])
    shape = [_varint(size) for size in _SIZE.findall(found[2])]
    if len(data) - found.end() != math.prod(shape) * dtype.itemsize:
        return None
    return np.frombuffer(data, dtype, offset=found.end()).reshape(shape)


def stated_packing(feature: Feature, value: Any) -> Packing | None:
    """Returns the packing that a feature, or one of its values, states; None for other bytes."""
    if feature.numeric:
        return Packing("list", feature.dtype)
    array = _tensor(value) if isinstance(value, bytes) else None
    return None if array is None else Packing("tensor", array.dtype.name)


def _plausible(values: np.ndarray) -> bool:
    """Integers read as floats are tiny, and floats read as integers huge."""
    sizes = np.abs(values[values != 0])
    return bool(len(sizes) and sizes.max() < 2**17 and np.median(sizes) > 1e-6)


def likely_dtypes(values: Sequence[bytes], counts: Sequence[int]) -> list[str]:
    """Returns the dtypes in which those bytes make sense as so many pixels, grey or in colour.

    >>> likely_dtypes([np.float32([0.5, 1]).tobytes()], [2]), likely_dtypes([bytes(8)], [3])
    (['float32'], [])
    """
    widths = {len(value) / max(count, 1) for value, count in zip(values, counts, strict=True)}
    data = b"".join(values)
    with np.errstate(invalid="ignore"):
        return [
            dtype.name
            for dtype in map(np.dtype, ("f4", "f8", "i4", "i8", "u2", "f2"))
            if widths <= {dtype.itemsize, 3 * dtype.itemsize}
            and _plausible(np.frombuffer(data, dtype).astype(float))
        ]


def pixel_dtype(packing: Packing, sample: Sequence[np.ndarray]) -> str:
    """Returns what numbers are as pixels: grey levels of 8 or 16 bits, or else float32."""
    if packing.dtype == "uint16":
        return "uint16"
    whole = np.dtype(packing.dtype).kind != "f"
    return "uint8" if whole and all(map(fits_a_byte, sample)) else "float32"


def fits_a_byte(values: np.ndarray) -> bool:
    return bool(values.min(initial=0) >= 0 and values.max(initial=0) <= 255)
