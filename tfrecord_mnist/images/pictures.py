"""Image files as a viewer shows them: upright, with eight bits a channel, and on white."""

import io
import os
import struct
import zlib
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps

from tfrecord_mnist import limits, storage
from tfrecord_mnist.errors import DataError
from tfrecord_mnist.format import schema
from tfrecord_mnist.format.signatures import unreadable
from tfrecord_mnist.images import shapes

# Pillow knows more, but some of those run other programs.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF")
MODES = {1: "L", 3: "RGB"}
_PNG_START = schema.PNG_START + b"\0\0\0\rIHDR"
_PNG_END = b"\0\0\0\0IEND\xaeB`\x82"
_PNG_MODES = {b"\x08\0\0\0\0": "L", b"\x08\x02\0\0\0": "RGB"}
_PNG_HEAD = struct.Struct(">16xII5sII4s")
_JPEG_QUALITY = 95


class Picture(NamedTuple):
    """Attributes:
    image: In mode "L" or "RGB".
    shape: Its height, width and depth at full size.
    faithful: "png" or "jpeg" if TensorFlow shows the file the same way, and else None.
    """

    image: Image.Image
    shape: shapes.Shape
    faithful: str | None


def _check_size(width: int, height: int) -> None:
    if width * height > limits.MAX_IMAGE_PIXELS:
        raise ValueError(
            f"its {height:,} x {width:,} pixels are past the limit of {limits.MAX_IMAGE_PIXELS:,}"
        )


def _bare_png(data: bytes) -> Image.Image | None:
    """Hands a PNG that is nothing but one chunk of pixels straight to Pillow's decoder.

    For small images, Pillow's walk over the chunks takes several times as long as decoding.
    """
    if not (data.startswith(_PNG_START) and data.endswith(_PNG_END) and len(data) > 57):
        return None
    width, height, kind, head_crc, length, chunk = _PNG_HEAD.unpack_from(data)
    mode = _PNG_MODES.get(kind)
    if (
        not (mode and width and height)
        or (chunk, length) != (b"IDAT", len(data) - 57)
        or zlib.crc32(data[12:29]) != head_crc
        or zlib.crc32(data[37:-16]).to_bytes(4, "big") != data[-16:-12]
    ):
        return None
    _check_size(width, height)
    return Image.frombytes(mode, (width, height), data[41:-16], "zip", mode)


def _open(data: bytes) -> ImageFile.ImageFile:
    image = shapes.open_file(data, _FORMATS)
    if image is None:
        raise ValueError(f"it is {unreadable(data) or 'no PNG, JPEG, BMP, GIF, PNM, TIFF or WebP'}")
    _check_size(*image.size)
    return image


def _eight_bits(image: Image.Image) -> Image.Image:
    values = np.asarray(image)
    white = 1 if image.mode == "F" else 2**16 - 1
    if not (values.min() >= 0 and values.max() <= white):
        raise ValueError(f"its values go beyond 0 to {white:,}, so it has no clear black and white")
    grey = np.rint(values * (255 / white)).astype(np.uint8)
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey)


def flattened(image: Image.Image) -> Image.Image:
    """Returns the image in mode "L" or "RGB", with white behind whatever is transparent."""
    if image.mode.startswith(("I", "F")):
        return _eight_bits(image)
    if image.mode in ("P", "PA"):
        palette = image.getpalette() or []
        grey = palette[0::3] == palette[1::3] == palette[2::3]
    else:
        grey = Image.getmodebase(image.mode) == "L"
    mode = "L" if grey else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


def _decode(data: bytes, preview: bool) -> Picture:
    if bare := _bare_png(data):
        return Picture(bare, (bare.height, bare.width, len(bare.mode)), "png")
    image = _open(data)
    if image.format == "PNG":  # Loading skips the checksums on which TensorFlow insists.
        image.verify()
        image = _open(data)
    kind = {"PNG": "png", "JPEG": "jpeg", "MPO": "jpeg"}.get(image.format or "")
    # Pillow shows an interrupted download that is padded with zeros, and TensorFlow refuses it.
    if kind == "jpeg" and image.fp and data.find(schema.JPEG_END, image.fp.tell()) < 0:
        raise ValueError("it is cut off")
    turned = image.getexif().get(ExifTags.Base.Orientation) in range(2, 9)
    plain = image.mode in MODES.values() and not (turned or image.has_transparency_data)
    full_size = image.size
    if preview and plain:
        image.draft(None, (1, 1))
    image.load()
    shown = flattened(ImageOps.exif_transpose(image) if turned else image)
    width, height = full_size if plain else shown.size
    return Picture(shown, (height, width, len(shown.mode)), kind if plain else None)


def decode(data: bytes, name: str, *, preview: bool = False) -> Picture:
    """Reads a whole image file, or its first frame, or raises a DataError that says `name`.

    With `preview`, the file is checked as fully, but the image may come back smaller.
    """
    try:
        return _decode(data, preview)
    except MemoryError:
        raise
    except Exception as error:  # Damaged files raise many kinds.
        raise DataError(f"{name} cannot be read as an image: {str(error).rstrip('.')}.") from error


def read_file(path: str) -> bytes:
    """Returns the bytes of an image file, unless no record could hold them."""
    try:
        if not storage.has_scheme(path) and not os.path.isfile(path):
            problem = "it is missing, or a broken link"
        elif storage.stamp(path)[0] > limits.MAX_RECORD_BYTES:
            problem = f"it is past the limit of {limits.MAX_RECORD_BYTES:,} bytes"
        else:
            return storage.read_bytes(path)
    except OSError as error:
        problem = error.strerror or str(error)
    raise DataError(f"{path} cannot be read as an image: {problem}.")


def load(path: str) -> np.ndarray:
    """Returns an image file's pixels, as uint8 `[height, width, 1 or 3]`."""
    return np.atleast_3d(np.array(decode(read_file(path), path).image))


def encode(image: Image.Image, kind: str) -> bytes:
    """Returns the image as a "png" or "jpeg" file."""
    file = io.BytesIO()
    if kind == "png":
        # Three times as fast on photographs as the default level, for a tenth more bytes.
        image.save(file, "PNG", compress_level=2)
    else:
        flattened(image).save(file, "JPEG", quality=_JPEG_QUALITY, subsampling=0)
    return file.getvalue()
