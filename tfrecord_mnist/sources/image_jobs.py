"""The work on each image and its mask, in a form that any process can do."""

import io
from dataclasses import dataclass, field

import numpy as np
from PIL import Image, ImageOps

from tfrecord_mnist.errors import DataError
from tfrecord_mnist.format.schema import JPEG_START, PNG_START
from tfrecord_mnist.images import codec, fitting
from tfrecord_mnist.images.masks import resized as resized_mask
from tfrecord_mnist.images.shapes import Shape
from tfrecord_mnist.sources.image_files import Item, path_of, read
from tfrecord_mnist.store.scanning import changed


@dataclass(frozen=True)
class Target:
    """What the images become.

    Attributes:
        size: The height and width to scale to; () keeps each image's own.
        depth: None keeps each image's own.
        encoding: "raw", "png", "jpeg", "original", or "auto" until all sizes are known.
        max_side: The longer side to which larger images shrink, in proportion.
        deep: Whether to store 16 bits a channel, and not 8.
    """

    size: tuple[int, ...]
    depth: int | None
    encoding: str
    max_side: int | None = None
    deep: bool = False

    @property
    def raw(self) -> bool:
        return self.encoding in ("auto", "raw")

    @property
    def least(self) -> tuple[int, ...]:
        """A size down to which a JPEG may shrink while it is decoded."""
        return (self.max_side,) * 2 if self.max_side else self.size

    def shape(self, own: Shape) -> Shape:
        if self.max_side and (scale := self.max_side / max(own[:2])) < 1:
            own = max(1, round(own[0] * scale)), max(1, round(own[1] * scale)), own[2]
        height, width = self.size or own[:2]
        return height, width, self.depth or own[2]

    def takes_as_it_is(self, picture: codec.Picture) -> bool:
        kinds = (self.encoding,) if self.encoding in ("png", "jpeg") else ("png", "jpeg")
        return picture.plain in kinds and self.shape(picture.shape) == picture.shape

    def stored(self, picture: codec.Picture, data: bytes) -> bytes:
        """Returns a picture, which was decoded from `data`, as raw pixels or encoded anew."""
        pixels = fitting.fitted(picture.pixels, self.shape(picture.shape))
        pixels = fitting.with_dtype(pixels, np.uint16 if self.deep else np.uint8)
        if self.raw:
            return pixels.tobytes()
        stays = self.max_side and self.encoding == "original" and data.startswith(JPEG_START)
        return codec.encode(pixels, "jpeg" if stays or self.encoding == "jpeg" else "png")


def _mask_values(data: bytes, path: str) -> np.ndarray:
    """Returns the numbers that a file stores, upright: a palette's indices, and not its colours."""
    picture, bits = codec.decode(data, path), data[24] if data.startswith(PNG_START) else 8
    try:
        image = Image.open(io.BytesIO(data))
        if image.mode == "F":
            raise DataError(
                f"{path} holds fractions, which a PNG mask cannot. Save it as integers."
            )
        if picture.deep:
            return picture.pixels
        values = np.atleast_3d(np.asarray(ImageOps.exif_transpose(image))).astype(np.uint8)
    except Image.DecompressionBombError as error:
        raise DataError(f"{path} is past the limit on a mask's pixels.") from error
    # Pillow stretches grey of two or four bits.
    return values // (255 // (2**bits - 1)) if image.mode == "L" else values


def mask_file(item: Item, own: tuple[int, ...] | None, size: tuple[int, ...]) -> bytes:
    """Returns a mask as a PNG of that size. `own` is the size that it must have, if any."""
    values = _mask_values(read(item), path_of(item))
    if own and values.shape[:2] != own:
        raise DataError(
            f"{path_of(item)} is {values.shape[0]}x{values.shape[1]}, but its image is "
            f"{own[0]}x{own[1]}; --image_size would scale both alike."
        )
    return codec.encode(resized_mask(values, size), "png")


@dataclass
class Findings:
    """What decoding some files has shown.

    Attributes:
        shapes: Each file's shape as a target; zeros for a bad file.
        usable: Whether each file can be stored as it is, should the target be image files.
        deep: Whether each file has more than eight bits a channel.
        problems: What is wrong with each bad file.
        paged: The files that have further pages or frames, each with the number of those.
        made: Images and masks as they are to be stored, end to end.
        lengths: For each file, those of its image and its mask there; 0 if it is not there.
    """

    shapes: list[Shape] = field(default_factory=list)
    usable: list[bool] = field(default_factory=list)
    deep: list[bool] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    paged: list[tuple[str, int]] = field(default_factory=list)
    made: bytearray = field(default_factory=bytearray)
    lengths: list[tuple[int, int]] = field(default_factory=list)


def examine(items: list[Item], masks: list[Item] | None, target: Target, room: int) -> Findings:
    """Decodes every file, and keeps what is to be stored until that fills about `room` bytes."""
    found = Findings()
    # A file that is probably stored as it is need only be checked, which is fastest at least size.
    changes = target.raw or bool(target.least or target.depth) or target.encoding == "png"
    for row, item in enumerate(items):
        keep, image, mask = len(found.made) < room, b"", b""
        try:
            data, path = read(item), path_of(item)
            picture = codec.decode(data, path, target.least if keep and changes else (1, 1))
            shape, deep = target.shape(picture.shape), picture.deep
            usable = target.takes_as_it_is(picture)
            if masks:
                mask = mask_file(masks[row], None if target.size else picture.shape[:2], shape[:2])
            if keep and changes and (target.raw or not usable):
                image = target.stored(picture, data)
            if picture.frames > 1:
                found.paged.append((path, picture.frames - 1))
        except DataError as error:
            found.problems.append(str(error))
            shape, usable, deep = (0, 0, 0), False, False
        mask = mask if keep else b""
        found.made += image + mask
        found.lengths.append((len(image), len(mask)))
        found.shapes.append(shape)
        found.usable.append(usable)
        found.deep.append(deep)
    return found


def remade(item: Item, target: Target, size: list[int]) -> bytes:
    """Returns an image of that height and width as it is to be stored."""
    data, path = read(item), path_of(item)
    picture = codec.decode(data, path, target.least)
    if list(target.shape(picture.shape)[:2]) != size:
        raise changed(path)
    return target.stored(picture, data)
