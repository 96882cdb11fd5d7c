"""The shapes of images: as callers give them, and as raw pixels have them."""

import math
import re
from collections.abc import Sequence

import numpy as np

from tfrecord_mnist import limits
from tfrecord_mnist.format import schema

Shape = tuple[int, int, int]
# A side; a height, a width and perhaps a depth; or those as text, such as "32x32x3".
ImageSize = int | str | Sequence[int] | None
# How PNG, GIF and WebP files begin, and raw pixels by chance too seldom to matter.
FILE_START = r".PNG\r\n\x1a\n|GIF8[79]a|RIFF....WEBP"
# Below MNIST's size, a square number of columns is as likely to be chance.
_LEAST_SQUARE = 28 * 28


def parse_size(given: ImageSize, name: str = "image_size") -> tuple[int, ...]:
    """Returns an argument as height, width and, if it has one, depth; or () for None.

    >>> parse_size("32x24x3"), parse_size(28), parse_size([28, 28, 1])
    ((32, 24, 3), (28, 28), (28, 28, 1))
    """
    if given is None:
        return ()
    parts = re.split("[x,]", given.lower()) if isinstance(given, str) else np.ravel(given)
    sizes = [int(part) if re.fullmatch(r"\s*[0-9]{1,9}\s*", str(part)) else 0 for part in parts]
    sizes *= 2 if len(sizes) == 1 else 1
    if len(sizes) not in (2, 3) or 0 in sizes or sizes[0] * sizes[1] > limits.MAX_IMAGE_PIXELS:
        raise ValueError(
            f"{name} must be a side, a height and width such as 28x28, or those with a depth as "
            f"32x32x3, of at most {limits.MAX_IMAGE_PIXELS:,} pixels; not {given!r}."
        )
    return tuple(sizes)


def image_shape(shape: tuple[int, ...]) -> Shape:
    """Returns the shape of one image's array as height, width and depth.

    >>> image_shape((28, 28))
    (28, 28, 1)
    """
    if len(shape) not in (2, 3) or 0 in shape:
        raise ValueError(
            f"Each image must have shape [height, width] or [height, width, depth], not "
            f"{list(shape)}. Reshape the images, as in images.reshape(-1, 28, 28)."
        )
    if shape[0] * shape[1] > limits.MAX_IMAGE_PIXELS:
        raise ValueError(
            f"An image of {shape[0]:,} x {shape[1]:,} is past the limit of "
            f"{limits.MAX_IMAGE_PIXELS:,} pixels. Scale it down or cut it up."
        )
    return shape[0], shape[1], (*shape, 1)[2]


def flat_image_shape(
    count: int, asked: tuple[int, ...], least: int = _LEAST_SQUARE
) -> tuple[int, ...] | None:
    """Returns the shape of an image of so many values: the one asked for, or a grey square.

    >>> flat_image_shape(784, ()), flat_image_shape(100, ()), flat_image_shape(6, (2, 3))
    ((28, 28, 1), None, (2, 3, 1))
    """
    if asked:
        return (*asked, 1)[:3] if math.prod(asked) == count else None
    side = math.isqrt(count)
    return (side, side, 1) if count >= least and side * side == count else None


def likely_shape(count: int) -> Shape | None:
    """Returns the grey or colour square that has so many values, to suggest it.

    >>> likely_shape(784), likely_shape(3072), likely_shape(10)
    ((28, 28, 1), (32, 32, 3), None)
    """
    squares = ((math.isqrt(count // depth),) * 2 + (depth,) for depth in (1, 3))
    return next((each for each in squares if count and math.prod(each) == count), None)


def has_channels_first(shape: tuple[int, ...]) -> bool:
    """Tells whether one image's array is clearly `[depth, height, width]`.

    >>> has_channels_first((3, 32, 32)), has_channels_first((3, 32, 3))
    (True, False)
    """
    return len(shape) == 3 and shape[0] in (1, 3, 4) and shape[2] > 4


def channels_last(planes: np.ndarray) -> np.ndarray:
    """Returns `[count, depth, height, width]` images as `[count, height, width, depth]`."""
    count, depth, *size = planes.shape
    images = np.empty((count, *size, depth), planes.dtype)
    for channel in range(depth):  # Several times faster than one transposing copy.
        images[..., channel] = planes[:, channel]
    return images


def raw_shape(data: bytes, sizes: Sequence[int]) -> Shape | None:
    """Returns the shape of bytes that are raw pixels of those sizes; None for an image file.

    They are raw if their number fits and they have no file's signature. Unless the sizes
    include it, the depth can only be 1 or 3.

    >>> raw_shape(bytes(12), [2, 2]), raw_shape(b"GIF89a......", [2, 2])
    ((2, 2, 3), None)
    """
    jpeg = data.startswith(schema.JPEG_START) and data.endswith(schema.JPEG_END)
    if not sizes or jpeg or re.match(FILE_START.encode(), data, re.DOTALL):
        return None
    shapes = [(sizes[0], sizes[1], depth) for depth in (sizes[2:] or (1, 3))]
    return next((each for each in shapes if min(each) > 0 and math.prod(each) == len(data)), None)
