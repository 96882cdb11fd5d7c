"""`Layout`: how a set stores its images and targets, and how to take them from a record."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfrecord_mnist.errors import DataError
from tfrecord_mnist.images.packing import (
    Packing,
    fits_a_byte,
)
from tfrecord_mnist.images.shapes import Shape, raw_shape
from tfrecord_mnist.images.targets import (
    UNLABELLED,
    Target,
)


@dataclasses.dataclass(frozen=True)
class Layout:
    """Where and how a set stores its images and targets.

    Attributes:
        image_key: Holds one byte string per record, unless `packing` says otherwise.
        raw: Whether some images are raw pixels.
        encoded: Whether some are image files, such as JPEG.
        stored_shape: Of every image, if they agree (for image files: as far as a sample shows).
        size_keys: The int64 keys whose values, in turn, begin with a raw image's height and width.
        planar: Whether raw pixels come channel by channel.
        depth: The number of channels that loses no image's colour.
        deep: Whether the pixels have 16 bits (for image files: as far as a sample shows).
        packing: How raw pixels are stored, unless as the bytes of uint8 values. Those that it
            leaves flat have the height and width in `size_keys`, or else `stored_shape`.
        floats: Whether those are given out as float32, unscaled. If neither this nor `deep` holds,
            they are grey levels, and one outside 0 to 255 is an error.
        maybe_planar: Whether an array's shape suggests planes, and the caller did not say.
        targets: What comes with each image. With none, that is the label -1.
        as_dict: Whether the targets come as a dict by key. If not, there is at most one.
    """

    image_key: str
    raw: bool
    encoded: bool
    stored_shape: Shape | None
    size_keys: tuple[str, ...]
    planar: bool
    depth: int
    deep: bool = False
    packing: Packing | None = None
    floats: bool = False
    maybe_planar: bool = False
    targets: tuple[Target, ...] = ()
    as_dict: bool = False

    @property
    def label_key(self) -> str | None:
        """The first target that holds one integer per record, if any does."""
        return next((each.key for each in self.targets if each.feature.single_integer), None)

    @property
    def dtype(self) -> str:
        """Of the pixels, until they are scaled."""
        return "float32" if self.floats else "uint16" if self.deep else "uint8"

    @property
    def image_keys(self) -> list[str]:
        """The features that `image` needs. One key with a whole shape is a part of its array."""
        return [self.image_key, *(self.size_keys if len(self.size_keys) > 1 else ())]

    @property
    def keys(self) -> list[str]:
        """All that the image and the targets take to read."""
        return list(dict.fromkeys([*self.image_keys, *(each.key for each in self.targets)]))

    def image(self, example: dict[str, Any]) -> np.ndarray | bytes:
        """Returns a `Records` example's `[height, width, depth]` pixels, or its image file."""
        value = example[self.image_key]
        if self.packing:
            value = self._numbers(value)
        if isinstance(value, np.ndarray) and value.ndim > 1:
            own = np.atleast_3d(value).shape
            return arranged(value, (self.planar and self.stored_shape) or own, self.planar)
        if not self.raw:
            return bytes(value)
        sizes = [int(example[key]) for key in self.size_keys] or self.stored_shape or ()
        if self.packing:
            if not (shape := flat_shape(value, sizes)):
                raise DataError(f"{self.image_key!r} has {len(value):,} values, not {list(sizes)}.")
            return arranged(value, shape, self.planar)
        data = bytes(value)
        shape = raw_shape(data, sizes)
        return arranged(np.frombuffer(data, np.uint8), shape, self.planar) if shape else data

    def _numbers(self, value: Any) -> np.ndarray:
        assert self.packing
        try:
            numbers = self.packing.unpack(value)
        except ValueError as error:
            raise DataError(f"{self.image_key!r} cannot be read: {error}.") from None
        if self.dtype == "uint8" and not fits_a_byte(numbers):
            raise DataError(
                f"{self.image_key!r} goes beyond 0 to 255, unlike in other records. "
                "Read it with read_features or Records."
            )
        return numbers.astype(self.dtype, copy=False)

    def label(self, example: dict[str, Any]) -> int:
        """Returns the first target that is a label; -1 without one."""
        labels = (each.label(example.get(each.key)) for each in self.targets if each.is_label)
        return next(labels, UNLABELLED)


def flat_shape(numbers: np.ndarray, sizes: Sequence[int]) -> Shape | None:
    return raw_shape(bytes(len(numbers)), sizes)


def arranged(pixels: np.ndarray, shape: Shape, planar: bool) -> np.ndarray:
    return (
        np.moveaxis(pixels.reshape(shape[2], *shape[:2]), 0, -1)
        if planar
        else pixels.reshape(shape)
    )
