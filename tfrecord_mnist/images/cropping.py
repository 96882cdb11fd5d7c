"""Steps 1 and 2 of a `Transform` in NumPy: from one stored image to pixels of the batch's shape."""

import contextlib
from dataclasses import dataclass

import numpy as np
import simplejpeg

from tfrecord_mnist import limits
from tfrecord_mnist.errors import DataError
from tfrecord_mnist.format import schema
from tfrecord_mnist.images import codec, fitting, masks
from tfrecord_mnist.images import transform as steps
from tfrecord_mnist.images.shapes import Shape

_JPEG_SPACES = {"YCbCr": ("RGB", 3), "Gray": ("GRAY", 1)}


def _has_exif(data: bytes) -> bool:
    """Searches only the segments before the pixels. One that is out of step counts as a find."""
    at = 2
    while data.startswith(b"\xff", at) and not data.startswith((b"\xff\xda", b"\xff\xff"), at):
        if data.startswith(codec.EXIF_START, at + 4):
            return True
        at += 2 + int.from_bytes(data[at + 2 : at + 4], "big")
    return not data.startswith(b"\xff\xda", at)


def _plain_jpeg(data: bytes) -> tuple[Shape, str] | None:
    """Returns the shape and colours of a JPEG that libjpeg alone shows as `codec` does."""
    if data.startswith(schema.JPEG_START):
        with contextlib.suppress(ValueError, KeyError):
            height, width, stored, _ = simplejpeg.decode_jpeg_header(data)
            colours, depth = _JPEG_SPACES[stored]
            if height * width <= limits.MAX_IMAGE_PIXELS // 4 and not _has_exif(data):
                return (height, width, depth), colours
    return None


def _decoded_jpeg(data: bytes, shape: Shape, colours: str, ratio: int) -> np.ndarray | None:
    height, width = -(-shape[0] // ratio), -(-shape[1] // ratio)
    try:
        return simplejpeg.decode_jpeg(
            data, colours, min_height=height, min_width=width, min_factor=ratio
        )
    except ValueError:  # `codec` reads a file with a harmless flaw, and explains any other.
        return None


def _part(array: np.ndarray, box: steps.Box) -> np.ndarray:
    top, left, height, width = map(int, box)
    return array[top : top + height, left : left + width]


def _scaled(box: steps.Box, own: tuple[int, ...], decoded: tuple[int, ...]) -> steps.Box:
    """Returns the same part of an image that was decoded at a smaller size."""
    ratio = round(max(own[:2]) / max(decoded[:2]))
    top, left = int(box.top) // ratio, int(box.left) // ratio
    bottom, right = (-(-int(end) // ratio) for end in (box.top + box.height, box.left + box.width))
    return steps.Box(top, left, bottom - top, right - left)


@dataclass(frozen=True)
class Cropper:
    """Decodes, crops and resizes single images.

    Attributes:
        transform: Gives the window and its place.
        asked: The `image_size`, to which each image is stretched first; or ().
        shape: Of the results.
        dtype: Of the results: "uint8", "uint16" or "float32".
    """

    transform: steps.Transform
    asked: tuple[int, ...]
    shape: Shape
    dtype: str

    def keeps(self, stored: Shape | None) -> bool:
        """Tells whether images of that shape come out as they are."""
        same = stored == self.shape and self.asked[:2] in ((), self.shape[:2])
        return same and not self.transform.crops

    def _boxes(self, own: Shape, draws: steps.Draws) -> tuple[steps.Box, steps.Box]:
        if not (self.asked or self.transform.size) and own[:2] != self.shape[:2]:
            raise DataError(
                f"its image is {own[0]} x {own[1]}, and others are {self.shape[0]} x "
                f"{self.shape[1]}. Pass image_size, or a transform with a size."
            )
        if own[2] > 2 >= self.shape[2] and len(self.asked) < 3:
            raise DataError(
                "its image has colour, and others have none. Pass image_size=(height, width, 3)."
            )
        height, width = (self.asked or own)[:2]
        window = steps.window(steps.Scalars, self.transform, draws, (height, width), self.shape)
        return window, steps.placement(steps.Scalars, self.transform, window, self.shape)

    def _decoded(self, data: bytes, draws: steps.Draws) -> tuple[np.ndarray, Shape, tuple]:
        """Returns a file's pixels, as few as its window needs; its full shape; and its boxes."""
        if not data.startswith(schema.JPEG_START):
            picture = codec.decode(data, "its image")
            return picture.pixels, picture.shape, self._boxes(picture.shape, draws)
        plain = _plain_jpeg(data)
        own = plain[0] if plain else codec.header(data, "its image").shape
        window, place = boxes = self._boxes(own, draws)
        if self.asked:
            ratio = fitting.jpeg_ratio(own, self.asked)
        else:
            ratio = fitting.jpeg_ratio((*window[2:], 0), tuple(map(int, place[2:])))
        pixels = _decoded_jpeg(data, *plain, ratio) if plain else None
        if pixels is None:
            least = max(1, own[0] // ratio), max(1, own[1] // ratio)
            pixels = codec.decode(data, "its image", least).pixels
        return pixels, own, boxes

    def _in_dtype(self, pixels: np.ndarray) -> np.ndarray:
        if pixels.dtype == self.dtype:
            return pixels
        if self.dtype != "uint16":
            raise DataError("its image has 16 bits a channel, and others have 8. Convert the set.")
        return fitting.with_dtype(pixels, np.uint16)

    def crop(
        self, image: np.ndarray | bytes, draws: steps.Draws, out: np.ndarray, *, mirror: bool
    ) -> tuple[Shape, steps.Box, steps.Box]:
        """Draws pixels or an image file on the zeros of `out`, and returns what `mask` needs.

        Mirroring is part of step 3, but costs nothing here.
        """
        if isinstance(image, bytes):
            pixels, own, (window, place) = self._decoded(image, draws)
        else:
            pixels, own = image, image.shape
            window, place = self._boxes(own, draws)
        pixels, depth = self._in_dtype(pixels), self.shape[2]
        if self.asked:
            pixels = fitting.fitted(pixels, (self.asked[0], self.asked[1], depth))
        kept = window if self.asked else _scaled(window, own, pixels.shape)
        pixels = fitting.with_depth(_part(pixels, kept), depth)
        own_place = place._replace(left=self.shape[1] - place.left - place.width)
        target = _part(out, own_place if mirror else place)
        target[:] = fitting.quickly_resized(pixels, target.shape, mirror=mirror)
        return own, window, place

    def mask(
        self, mask: np.ndarray, cropped: tuple[Shape, steps.Box, steps.Box], out: np.ndarray
    ) -> None:
        """Draws a mask on the zeros of `out`, as `crop` did its image."""
        own, window, place = cropped
        target = _part(out, place)
        target[:] = masks.resized(
            _part(masks.resized(mask, self.asked or own), window), target.shape
        )
