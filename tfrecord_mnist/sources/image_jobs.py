"""The work on each image of a folder, in a form that any process can do."""

import os
from dataclasses import dataclass, field

import numpy as np

from tfrecord_mnist.errors import DataError
from tfrecord_mnist.format.schema import JPEG_START
from tfrecord_mnist.images import codec, fitting
from tfrecord_mnist.images.shapes import Shape
from tfrecord_mnist.store.scanning import changed


@dataclass(frozen=True)
class Target:
    """What the images become.

    Attributes:
        size: The height and width to scale to; () keeps each image's own.
        depth: None keeps each image's own.
        encoding: "raw", "png", "jpeg", "original", or "auto" until all sizes are known.
        deep: Whether to store 16 bits a channel, and not 8.
    """

    size: tuple[int, ...]
    depth: int | None
    encoding: str
    deep: bool = False
    max_side: int | None = None

    @property
    def least(self) -> tuple[int, ...]:
        """A size down to which a JPEG may shrink while it is decoded."""
        return (self.max_side,) * 2 if self.max_side else self.size

    def shape(self, own: Shape) -> Shape:
        scale = min(1, self.max_side / max(own[:2])) if self.max_side else 1
        height, width = self.size or (max(1, round(side * scale)) for side in own[:2])
        return height, width, self.depth or own[2]

    def fit(self, picture: codec.Picture) -> np.ndarray:
        pixels = fitting.fitted(picture.pixels, self.shape(picture.shape))
        return fitting.with_dtype(pixels, np.uint16 if self.deep else np.uint8)


@dataclass
class Findings:
    """What decoding some files has shown.

    Attributes:
        shapes: Each file's shape as a target; zeros for a bad file.
        usable: Whether each file can be stored as it is, should the target be image files.
        deep: Whether each file has more than eight bits a channel.
        problems: What is wrong with each bad file.
        paged: The files that have further pages or frames, each with the number of those.
        pixels: Those of the first files, end to end.
        kept: The number of those files.
    """

    shapes: list[Shape] = field(default_factory=list)
    usable: list[bool] = field(default_factory=list)
    deep: list[bool] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    paged: list[tuple[str, int]] = field(default_factory=list)
    pixels: bytearray = field(default_factory=bytearray)
    kept: int = 0


def examine(paths: list[bytes], target: Target, room: int) -> Findings:
    """Decodes every file, and keeps pixels until they fill about `room` bytes."""
    found = Findings()
    kinds = (target.encoding,) if target.encoding in ("png", "jpeg") else ("png", "jpeg")
    for path in map(os.fsdecode, paths):
        keep, shape, usable, deep = len(found.pixels) < room, (0, 0, 0), False, False
        try:
            # At the least size, a file is checked as fully, and faster.
            picture = codec.decode(codec.read_file(path), path, target.size if keep else (1, 1))
            shape, deep = target.shape(picture.shape), picture.deep
            usable = picture.plain in kinds and shape == picture.shape
            if keep:
                found.pixels += target.fit(picture).tobytes()
            if picture.frames > 1:
                found.paged.append((path, picture.frames - 1))
        except DataError as error:
            found.problems.append(str(error))
        found.shapes.append(shape)
        found.usable.append(usable)
        found.deep.append(deep)
        found.kept += keep
    return found


def remade(path: str, target: Target, size: list[int]) -> bytes:
    """Returns an image file of that height and width as raw pixels, or encoded anew."""
    data = codec.read_file(path)
    pixels = target.fit(codec.decode(data, path, target.least))
    if list(pixels.shape[:2]) != size:
        raise changed(path)
    if target.encoding == "raw":
        return pixels.tobytes()
    stays = target.max_side and target.encoding == "original" and data.startswith(JPEG_START)
    return codec.encode(pixels, "jpeg" if stays or target.encoding == "jpeg" else "png")
