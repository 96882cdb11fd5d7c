"""Reading a caller's array as images for a model."""

import math

import numpy as np
from numpy.typing import ArrayLike

from tfrecord_mnist.images.packing import fits_a_byte
from tfrecord_mnist.images.shapes import Shape, has_channels_first
from tfrecord_mnist.model.preparation import within_0_to_1
from tfrecord_mnist.write.image_columns import as_array

_MOST_COLOURS = 4


def is_array(given: object) -> bool:
    """Tells whether something is an array, a tensor or a Pillow image, and holds no paths."""
    if not (hasattr(given, "__array__") or hasattr(given, "__array_interface__")):
        return False
    return getattr(getattr(given, "dtype", None), "kind", "f") not in "OSUT"


def _stacked(given: tuple[int, ...], shape: Shape) -> tuple[int, ...] | None:
    """Returns an array's shape as count, height, width and depth; None if that is not certain.

    >>> [_stacked(each, (28, 28, 1)) for each in [(5, 784), (40, 30), (40, 30, 3), (5, 28, 28)]]
    [(5, 28, 28, 1), (1, 40, 30, 1), (1, 40, 30, 3), (5, 28, 28, 1)]
    """
    if len(given) in (1, 2) and given[-1] == math.prod(shape):
        return math.prod(given[:-1]), *shape
    if len(given) == 2:
        return 1, *given, 1
    if len(given) == 3 and given != shape:
        one = given[2] <= _MOST_COLOURS or given[2] == shape[2]
        several = not one or given[1:] == shape[:2]
        channels_first = not one and given[0] == shape[2] > 1
        if (one and several) or channels_first:
            return None
        return (*given, 1) if several else (1, *given)
    return {3: (1, *given), 4: given}.get(len(given))


def as_stack(given: ArrayLike, shape: Shape) -> np.ndarray:
    """Returns one image or a batch as `[count, height, width, depth]`, for a model of `shape`."""
    array = as_array(given)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"Arrays in inputs must hold numbers, not {array.dtype}.")
    stacked = _stacked(array.shape, shape)
    if stacked and 0 not in stacked[1:]:
        if stacked[3] == shape[2] or max(stacked[3], shape[2]) <= _MOST_COLOURS:
            return array.reshape(stacked)
        if has_channels_first(stacked[1:]):
            raise ValueError(
                f"An array of shape {list(array.shape)} in inputs has its channels first. Put them "
                "last, as in np.moveaxis(images, -3, -1)."
            )
    raise ValueError(
        f"An array of shape {list(array.shape)} in inputs is not clearly one image or several. "
        f"Give it the shape [count, height, width, {shape[2]}]."
    )


def as_pixels(image: np.ndarray, *, unscaled: bool) -> np.ndarray:
    """Returns an image as uint8, uint16 or float32. Only `unscaled` floats may go beyond 0 to 1."""
    if image.dtype in (np.uint8, np.uint16):
        return image
    if image.dtype.kind in "iu":
        if fits_a_byte(image):
            return image.astype(np.uint8)
    elif np.isfinite(image).all() and (unscaled or within_0_to_1(image)):
        return image.astype(np.float32)
    raise ValueError(
        f"An image in inputs has {image.dtype} values from {image.min():g} to {image.max():g}. "
        "Give integers from 0 to 255, or floats from 0 to 1, as in images / 255."
    )
