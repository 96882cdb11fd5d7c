"""Masks: a value for each pixel of an image, which no step may blend with its neighbours'."""

import numpy as np

from tfrecord_mnist.format import schema
from tfrecord_mnist.images import codec

_BITS, _COLOUR_TYPE, _PALETTE = 24, 25, 3  # The first two are places in a PNG file.
SIDEWAYS = (
    "has its image's height and width swapped, as when only the image has an EXIF rotation. Turn "
    "the mask upright too, or leave the record out with subset"
)


def is_sideways(shape: tuple[int, ...], image_shape: tuple[int, ...]) -> bool:
    return shape[:2] != image_shape[:2] and shape[:2] == image_shape[1::-1]


def decode(data: bytes, name: str) -> np.ndarray:
    """Returns the values in a mask file, as `[height, width]` or `[height, width, depth]`.

    Those of a PNG with a palette are its indices, and those of fewer than 8 bits are not scaled.
    """
    picture = codec.decode(data, name)
    if data.startswith(schema.PNG_START):
        if data[_COLOUR_TYPE] == _PALETTE:
            return codec.palette_indices(data)
        if data[_BITS] < 8:
            return picture.pixels[..., 0] // (255 // (2 ** data[_BITS] - 1))
    return picture.pixels[..., 0] if picture.shape[2] == 1 else picture.pixels[..., :3]


def resized(mask: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Returns a mask at that height and width, by nearest neighbour.

    >>> resized(np.array([[1, 2, 3, 4]]), (2, 2)).tolist()
    [[2, 4], [2, 4]]
    """
    for axis, (own, new) in enumerate(zip(mask.shape[:2], size[:2], strict=True)):
        if own != new:
            mask = mask.take((2 * np.arange(new) + 1) * own // (2 * new), axis)
    return mask
