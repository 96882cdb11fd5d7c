"""Bringing `[height, width, depth]` pixels of 8 or 16 bits to another depth, size or dtype.

`tfdata/image_ops.py` follows the same rules in TensorFlow ops.
"""

import functools

import numpy as np
from PIL import Image

from tfrecord_mnist.images.shapes import Shape

LUMA = (0.299, 0.587, 0.114)
# Which channels give red, green and blue at depths 1 to 4. Depths 2 and 4 end with alpha.
COLOUR_CHANNELS = ((0, 0, 0), (0, 0, 0), (0, 1, 2), (0, 1, 2))
# Plain bilinear resizing reads every pixel, and so keeps every line, while it shrinks by less than
# two. A longer side is halved first. From this factor on, antialiasing is used, which costs most.
ANTIALIAS_FACTOR = 4
# Up to this side, antialiasing is cheap and halving breaks lines, so it starts past a factor of 2.
TINY_SIDE = 32
# A JPEG can be decoded at a half, a quarter or an eighth of its size, for less work.
JPEG_RATIOS = (2, 4, 8)


def jpeg_thresholds(size: tuple[int, ...]) -> np.ndarray:
    """Returns, for each JPEG ratio, two shapes of which a file must reach one to be decoded so.

    One side must stay as long as `size` asks, and the other two thirds as long. That leaves
    photographs of usual proportions less than twice too long.
    """
    thirds = np.array([[3, 2, 0], [2, 3, 0]]) * (*size[:2], 0)
    return -(-np.multiply.outer(JPEG_RATIOS, thirds) // 3).astype(np.int32)


def jpeg_ratio(stored: Shape, size: tuple[int, ...]) -> int:
    """Returns by how much to shrink a JPEG while decoding it, on the way to `size`.

    >>> jpeg_ratio((375, 500, 3), (224, 224)), jpeg_ratio((250, 4000, 3), (224, 224))
    (2, 1)
    """
    if max(stored[0] / size[0], stored[1] / size[1]) < JPEG_RATIOS[0]:  # The usual case.
        return 1
    return 2 ** int(np.any((jpeg_thresholds(size) <= stored).all(2), 1).sum())


def as_image(pixels: np.ndarray) -> Image.Image:
    """Returns pixels of depth 1 to 4 as a Pillow image."""
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def with_dtype(pixels: np.ndarray, dtype: type[np.unsignedinteger]) -> np.ndarray:
    """Returns the same shades as uint8 or uint16. Going to uint8 loses levels."""
    if pixels.dtype == dtype:
        return pixels
    return pixels * np.uint16(257) if dtype is np.uint16 else np.rint(pixels / 257).astype(dtype)


def as_float(pixels: np.ndarray) -> np.ndarray:
    """Returns uint8 or uint16 pixels as float32 from 0 to 1."""
    return pixels * np.float32(1 / np.iinfo(pixels.dtype).max)


def with_depth(pixels: np.ndarray, depth: int) -> np.ndarray:
    """Converts between depths 1 to 4. Transparency that is not kept is shown over white."""
    have = pixels.shape[2]
    if have == depth:
        return pixels
    if pixels.dtype == np.uint8 and {have, depth} == {1, 3}:  # The usual case, and faster so.
        return np.atleast_3d(np.asarray(as_image(pixels).convert("L" if depth == 1 else "RGB")))
    floats = pixels.dtype.kind == "f"
    white = np.float32(1 if floats else np.iinfo(pixels.dtype).max)
    colour = pixels[..., COLOUR_CHANNELS[have - 1]].astype(np.float32)
    alpha = np.full_like(colour[..., :1], white) if have % 2 else pixels[..., -1:]
    if depth % 2:
        colour = white + (colour - white) * (alpha / white)
    if depth < 3:
        colour = colour @ np.array(LUMA, np.float32)[:, None]
    colour = colour if depth % 2 else np.dstack([colour, alpha])
    return colour if floats else np.rint(colour).astype(pixels.dtype)


def _bilinear(image: Image.Image, width: int, height: int) -> Image.Image:
    """Resizes without the antialiasing that `Image.resize` always does when it shrinks."""
    if image.size == (width, height):
        return image
    scaling = (image.width / width, 0, 0, 0, image.height / height, 0)
    return image.transform(
        (width, height), Image.Transform.AFFINE, scaling, Image.Resampling.BILINEAR
    )


def _resized(image: Image.Image, width: int, height: int) -> np.ndarray:
    factor = max(image.width / width, image.height / height)
    if not 1 < factor < ANTIALIAS_FACTOR or (factor > 2 and max(width, height) <= TINY_SIDE):
        return np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))
    sides = zip(image.size, (width, height), strict=True)
    halved = _bilinear(image, *((own + 1) // 2 if own >= 2 * new else own for own, new in sides))
    return np.asarray(_bilinear(halved, width, height))


def resized(pixels: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Returns pixels at that height and width: bilinear, with antialiasing where it is needed."""
    height, width = size[:2]
    if pixels.shape[:2] == (height, width):
        return pixels
    if pixels.dtype == np.uint8 and pixels.shape[2] in (1, 3):
        return np.atleast_3d(_resized(as_image(pixels), width, height))
    planes = (Image.fromarray(each.astype(np.float32)) for each in np.moveaxis(pixels, 2, 0))
    blended = np.dstack([_resized(plane, width, height) for plane in planes])
    return blended if pixels.dtype.kind == "f" else np.rint(blended).astype(pixels.dtype)


@functools.lru_cache(1024)
def _neighbours(own: int, new: int, depth: int, mirror: bool) -> tuple[np.ndarray, np.ndarray]:
    """Returns the old value that each new one along a side follows, and the next one's weight."""
    places = ((np.arange(new) + 0.5) * (own / new) - 0.5).clip(0, own - 1)[:: -1 if mirror else 1]
    before = places.astype(int)
    weights = np.rint((places - before) * 256).astype(np.uint16).repeat(depth)
    return (before[:, None] * depth + np.arange(depth)).ravel(), weights


def _between(before: np.ndarray, after: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Blends bytes held as uint16, by weights out of 256. The low byte of the result is right."""
    after -= before
    after *= weights
    after += 128
    after >>= 8
    after += before
    return after


def quickly_resized(pixels: np.ndarray, size: tuple[int, ...], *, mirror: bool) -> np.ndarray:
    """As `resized`, to within a grey level and perhaps mirrored; faster where that is bilinear."""
    (own_height, own_width, depth), (height, width) = pixels.shape, size[:2]
    bilinear = own_height < 2 * height and own_width < 2 * width and pixels.dtype == np.uint8
    if not bilinear or (pixels.shape[:2] == (height, width) and not mirror):
        return resized(pixels, size)[:, :: -1 if mirror else 1]
    rows, weights = _neighbours(own_height, height, 1, False)
    lines = pixels.reshape(own_height, -1)
    above, below = lines[rows], lines[np.minimum(rows + 1, own_height - 1)]
    values = _between(above.astype(np.uint16), below.astype(np.uint16), weights[:, None]).reshape(
        -1
    )
    # Picking columns costs most. So each value takes its neighbour along, in its high byte.
    values &= 255
    values[:-depth] |= values[depth:] << 8
    columns, weights = _neighbours(own_width, width, depth, mirror)
    pairs = values.reshape(height, -1).take(columns, 1, mode="wrap")
    return _between(pairs & 255, pairs >> 8, weights).astype(np.uint8).reshape(height, width, depth)


def fitted(pixels: np.ndarray, shape: Shape) -> np.ndarray:
    """Returns pixels at that depth, and then at that height and width."""
    return resized(with_depth(pixels, shape[2]), shape)
