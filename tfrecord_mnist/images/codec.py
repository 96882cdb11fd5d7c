"""Image files to pixels as a viewer shows them, and back. Every route decodes here or as here."""

import contextlib
import io
import re
import struct
import warnings
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
from imagecodecs import png_decode, png_encode
from PIL import ExifTags, Image, ImageChops, ImageFile, PngImagePlugin, UnidentifiedImageError

from tfrecord_mnist import forking, limits, storage
from tfrecord_mnist.errors import DataError
from tfrecord_mnist.format import schema
from tfrecord_mnist.format.signatures import unreadable
from tfrecord_mnist.images import fitting
from tfrecord_mnist.images.shapes import Shape
from tfrecord_mnist.remote import listings

Format = Literal["png", "jpeg"]
FORMAT_NAMES = "PNG, JPEG, BMP, GIF, PNM, TIFF, WebP or AVIF"
# Besides PNG. Pillow knows more, but some of those run other programs.
_FORMATS = ("JPEG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF")
# Chunks that change what a PNG shows: transparency and rotation.
SHOWN_CHUNKS = (b"tRNS", b"eXIf")
EXIF_START = b"Exif\0\0"
# libpng decodes a small file six times as fast as Pillow. It takes those of grey or RGB that are
# not interlaced, and that have no animation, nor a colour profile for it to warn about.
_SIMPLE_PNG = re.compile(rb"\x89PNG.{8}IHDR(.{8})[\x08\x10][\0\x02]\0\0\0", re.DOTALL)
_PILLOW_CHUNKS = re.compile(b"|".join([*SHOWN_CHUNKS, b"acTL", b"iCCP"]))
_DEEP_COLOUR_PPM = re.compile(rb"P[36](?:(?:\s|#.*\n)+(\d+)){3}")
_JPEG_QUALITY = 95
# Three times as fast on photographs as the default level, for a tenth more bytes.
_PNG_LEVEL = 2

Image.init()  # Else Pillow imports its plugins as files come, which a fork could interrupt.


class NotAnImage(DataError):
    """Some bytes are in none of the image formats."""


class Header(NamedTuple):
    """What an image file says of itself.

    Attributes:
        shape: Upright and at full size, with depth 1 for grey or 3 for colour.
        deep: Whether it has more than eight bits a channel.
    """

    shape: Shape
    deep: bool


class Picture(NamedTuple):
    """A decoded image file.

    Attributes:
        pixels: Upright, as uint8 or uint16 `[height, width, depth]`. Depths 2 and 4 end with alpha.
        shape: As in `Header`.
        plain: The file's format, if any decoder of that format shows it this way.
        frames: How many pages or frames the file has. `pixels` is the first.
    """

    pixels: np.ndarray
    shape: Shape
    plain: Format | None
    frames: int = 1

    @property
    def deep(self) -> bool:
        return self.pixels.dtype == np.uint16

    @property
    def shown(self) -> np.ndarray:
        """The pixels in grey or RGB, with white behind whatever is transparent."""
        return fitting.with_depth(self.pixels, self.shape[2])


def _check_size(width: int, height: int) -> None:
    if width * height > limits.MAX_IMAGE_PIXELS:
        raise ValueError(
            f"its {height:,} x {width:,} pixels are past the limit of {limits.MAX_IMAGE_PIXELS:,}"
        )


def _explained(error: Exception, data: bytes, name: str) -> DataError:
    """Returns whatever a decoder raised as one sentence of ours."""
    start = f"{name} cannot be read as an image"
    if isinstance(error, Image.DecompressionBombError):
        most = 2 * (Image.MAX_IMAGE_PIXELS or 0)
        return DataError(f"{start}: it is past the limit of {most:,} pixels for its format.")
    if isinstance(error, UnidentifiedImageError):
        return NotAnImage(f"{start}: it is {unreadable(data) or f'no valid {FORMAT_NAMES} file'}.")
    return DataError(f"{start}: {str(error).rstrip('.')}.")


@contextlib.contextmanager
def _without_size_warning(needed: bool) -> Iterator[None]:
    """Pillow warns from half of its limit on. The lock keeps threads from mixing their filters."""
    if not needed:
        yield
        return
    with forking.held_off, warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        yield


def _open(data: bytes) -> ImageFile.ImageFile:
    image: ImageFile.ImageFile
    if data.startswith(schema.PNG_START):  # `Image.open` would apply Pillow's lower limit.
        image = PngImagePlugin.PngImageFile(io.BytesIO(data))
    else:
        with _without_size_warning(len(data) > 2**18):  # Even a blank JPEG of that size is longer.
            image = Image.open(io.BytesIO(data), formats=_FORMATS)
    _check_size(*image.size)
    return image


def _orientation(image: Image.Image) -> int:
    """Returns EXIF's number for how to turn an image; 1 for not at all. Pillow turns TIFFs."""
    exif = Image.Exif()
    with contextlib.suppress(SyntaxError, ValueError, TypeError, OSError, struct.error):
        exif.load(image.info.get("exif", b""))
        if (number := exif.get(ExifTags.Base.Orientation, 1)) in range(2, 9):
            return int(number)
    return 1


def _upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    pixels = pixels.swapaxes(0, 1) if orientation > 4 else pixels
    pixels = pixels[::-1] if orientation in (3, 4, 7, 8) else pixels
    return pixels[:, ::-1] if orientation in (2, 3, 6, 7) else pixels


def palette_indices(data: bytes) -> np.ndarray:
    """Returns the upright `[height, width]` places in its palette of a valid file's pixels."""
    image = _open(data)
    image.load()  # EXIF may follow the pixels.
    return _upright(np.asarray(image), _orientation(image))


def _is_grey(image: Image.Image) -> bool:
    if image.mode in ("P", "PA"):
        palette = image.getpalette() or []
        return palette[0::3] == palette[1::3] == palette[2::3]
    return Image.getmodebase(image.mode) == "L"


def _header(image: Image.Image, data: bytes) -> Header:
    deep = image.mode.startswith(("I", "F"))
    grey = _is_grey(image)
    if image.format == "PNG":  # Pillow hides 16 bits with colour or alpha, so ask the file itself.
        deep, grey = data[24] == 16, grey or data[25] == 4
    elif not deep:
        tags = getattr(image, "tag_v2", {})
        ppm = _DEEP_COLOUR_PPM.match(data)
        if np.max(tags.get(ExifTags.Base.BitsPerSample, 8)) > 8 or (ppm and int(ppm[1]) > 255):
            raise ValueError("colour of more than eight bits is read only from PNG files")
    height, width = image.size if _orientation(image) > 4 else image.size[::-1]
    return Header((height, width, 1 if grey else 3), deep)


def pixels_of(image: Image.Image) -> np.ndarray:
    """Returns a Pillow image of up to eight bits as grey or RGB, and alpha if it has any."""
    mode = ("L" if _is_grey(image) else "RGB") + ("A" if image.has_transparency_data else "")
    if image.has_transparency_data and image.mode != mode:
        image = image.convert("RGBA")
    return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))


def _sixteen_bits(image: Image.Image) -> np.ndarray:
    values = np.atleast_3d(np.asarray(image))
    white = 1 if image.mode == "F" else 2**16 - 1
    if not (values.min() >= 0 and values.max() <= white):
        raise ValueError(f"its values go beyond 0 to {white:,}, so it has no clear black and white")
    return (np.rint(values * (2**16 - 1)) if image.mode == "F" else values).astype(np.uint16)


def _decode(data: bytes, size: tuple[int, ...]) -> Picture:
    if (simple := _SIMPLE_PNG.match(data)) and not _PILLOW_CHUNKS.search(data):
        _check_size(*struct.unpack(">II", simple[1]))
        pixels = np.atleast_3d(png_decode(data))
        return Picture(pixels, pixels.shape, "png")
    image = _open(data)
    kind: Format | None = None
    if image.format == "PNG":  # Loading skips the checksums on which TensorFlow insists.
        image.verify()
        image, kind = _open(data), "png"
        image.load()  # EXIF may follow the pixels.
    shape, deep = _header(image, data)
    orientation = _orientation(image)
    if image.format in ("JPEG", "MPO"):
        kind = "jpeg"
        # Pillow shows an interrupted download that is padded with zeros; TensorFlow refuses it.
        if image.fp and data.rfind(schema.JPEG_END, image.fp.tell()) < 0:
            raise ValueError("it is cut off")
        if size and (ratio := fitting.jpeg_ratio(shape, size)) > 1:
            image.draft(None, (max(1, image.width // ratio), max(1, image.height // ratio)))
    with _without_size_warning(image.format == "TIFF" and shape[0] * shape[1] > 2**26):
        image.load()
    if deep:
        pixels = np.atleast_3d(png_decode(data)) if kind == "png" else _sixteen_bits(image)
    elif kind == "jpeg" and image.mode == "CMYK" and "adobe" not in image.info:
        # Only Adobe's files store their inks inverted, but Pillow takes all to.
        pixels = pixels_of(ImageChops.invert(image))
    else:
        pixels = pixels_of(image)
    plain = image.mode in ("L", "RGB", "I;16") and pixels.shape[2] % 2 and orientation == 1
    # The further frames of a JPEG are a camera's previews.
    frames = 1 if kind == "jpeg" else getattr(image, "n_frames", 1)
    return Picture(_upright(pixels, orientation), shape, kind if plain else None, frames)


def decode(data: bytes, name: str, size: tuple[int, ...] = ()) -> Picture:
    """Reads a whole image file, or its first frame, or raises a DataError that says `name`.

    Given the `size` that it will be resized to, a JPEG may come back part of the way there.
    """
    try:
        return _decode(data, size)
    except MemoryError:
        raise
    except Exception as error:  # Damaged files raise many kinds.
        raise _explained(error, data, name) from None


def header(data: bytes, name: str) -> Header:
    """Reads no more of an image file than it must, or raises a DataError that says `name`."""
    try:
        return _header(_open(data), data)
    except MemoryError:
        raise
    except Exception as error:
        raise _explained(error, data, name) from None


def file_shape(data: bytes) -> Shape | None:
    """Returns the shape of an image file that can be read; None for other bytes."""
    try:
        return header(data, "").shape
    except DataError:
        return None


@listings.remembered()
def read_file(path: str) -> bytes:
    """Returns the bytes of an image file, unless no record could hold them."""
    try:
        if not storage.is_file(path):
            problem = "it is missing, or a broken link"
        elif storage.size(path) > limits.MAX_RECORD_BYTES:
            problem = f"it is past the limit of {limits.MAX_RECORD_BYTES:,} bytes"
        else:
            return storage.read_bytes(path)
    except OSError as error:
        problem = error.strerror or str(error)
    raise DataError(f"{path} cannot be read as an image: {problem}.")


def encode(pixels: np.ndarray, format: Format) -> bytes:
    """Returns pixels of depth 1 to 4 as a file. Only PNG can hold 16 bits or transparency."""
    if format == "png":
        return bytes(png_encode(pixels.copy(), level=_PNG_LEVEL))  # A view's strides are refused.
    file = io.BytesIO()
    image = fitting.as_image(fitting.with_depth(pixels, 1 if pixels.shape[2] < 3 else 3))
    image.save(file, "JPEG", quality=_JPEG_QUALITY, subsampling=0)
    return file.getvalue()
