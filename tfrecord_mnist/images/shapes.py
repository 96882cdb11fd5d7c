"""The shapes of images: as callers give them, and as the headers of image files state them."""

import functools
import io
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tfrecord_mnist import forking, limits

if TYPE_CHECKING:
    from PIL import ImageFile

Shape = tuple[int, int, int]
# A side; a height, a width and perhaps a depth; or those as text, such as "32x32x3".
ImageSize = int | str | Sequence[int] | None
# What TensorFlow can decode.
_STORED_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "WEBP")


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


@functools.cache
def _pillow() -> Any:
    """Returns `PIL.Image` with all its plugins, which would otherwise be imported as files come."""
    with forking.held_off:
        from PIL import Image

        Image.init()
    return Image


def open_file(data: bytes, formats: Sequence[str]) -> "ImageFile.ImageFile | None":
    """Reads the header of an image file in one of Pillow's formats; None for other bytes.

    `Image.open` would apply its own size limit before the package's.
    """
    for name in formats:
        opener, accepts = _pillow().OPEN.get(name, (None, None))
        if opener and accepts and accepts(data[:16]) is True:
            return opener(io.BytesIO(data), "")
    return None


def file_shape(data: bytes) -> Shape | None:
    """Returns the shape of an image file that TensorFlow can decode; None for other bytes."""
    try:
        image = open_file(data, _STORED_FORMATS)
    except (SyntaxError, OSError, ValueError):
        return None
    if image is None:
        return None
    colour = _pillow().getmodebase(image.mode) != "L"
    alpha = image.mode in ("LA", "RGBA") or (image.mode == "P" and image.has_transparency_data)
    return image.height, image.width, (3 if colour else 1) + alpha
