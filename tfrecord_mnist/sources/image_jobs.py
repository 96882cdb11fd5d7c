"""The work on each image of a folder, in a form that any process can do."""

import os
from dataclasses import dataclass, field

from PIL import Image

from tfrecord_mnist.errors import DataError
from tfrecord_mnist.images import pictures
from tfrecord_mnist.images.shapes import Shape
from tfrecord_mnist.store.scanning import changed


@dataclass(frozen=True)
class Target:
    """What the images become.

    Attributes:
        size: The height and width to scale to; () keeps each image's own.
        depth: None keeps each image's own.
        encoding: "raw", "png", "jpeg", "original", or "auto" until all sizes are known.
    """

    size: tuple[int, ...]
    depth: int | None
    encoding: str

    def shape(self, own: Shape) -> Shape:
        height, width = self.size or own[:2]
        return height, width, self.depth or own[2]

    def fit(self, image: Image.Image) -> Image.Image:
        if self.depth and image.mode != pictures.MODES[self.depth]:
            image = image.convert(pictures.MODES[self.depth])
        if self.size and image.size != self.size[::-1]:
            image = image.resize((self.size[1], self.size[0]), Image.Resampling.BILINEAR)
        return image


@dataclass
class Findings:
    """Attributes:
    shapes: Each file's shape as a target; zeros for a bad file.
    usable: Whether each file can be stored as it is, should the target be image files.
    problems: What is wrong with each bad file.
    pixels: Those of the first files, end to end.
    kept: The number of those files.
    """

    shapes: list[Shape] = field(default_factory=list)
    usable: list[bool] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    pixels: bytearray = field(default_factory=bytearray)
    kept: int = 0


def examine(paths: list[bytes], target: Target, room: int) -> Findings:
    """Decodes every file, and keeps pixels until they fill about `room` bytes."""
    found = Findings()
    kinds = (target.encoding,) if target.encoding in ("png", "jpeg") else ("png", "jpeg")
    for path in map(os.fsdecode, paths):
        keep, shape, usable = len(found.pixels) < room, (0, 0, 0), False
        try:
            picture = pictures.decode(pictures.read_file(path), path, preview=not keep)
            shape = target.shape(picture.shape)
            usable = picture.faithful in kinds and shape == picture.shape
            found.pixels += target.fit(picture.image).tobytes() if keep else b""
        except DataError as error:
            found.problems.append(str(error))
        found.shapes.append(shape)
        found.usable.append(usable)
        found.kept += keep
    return found


def remade(path: str, target: Target, size: list[int]) -> bytes:
    """Returns an image file of that height and width as raw pixels, or encoded anew."""
    image = target.fit(pictures.decode(pictures.read_file(path), path).image)
    if [image.height, image.width] != size:
        raise changed(path)
    if target.encoding == "raw":
        return image.tobytes()
    return pictures.encode(image, "jpeg" if target.encoding == "jpeg" else "png")
