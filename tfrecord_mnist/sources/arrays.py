"""Arrays on disk, one row per example, and the split that a pair of them makes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tfrecord_mnist import limits
from tfrecord_mnist.errors import DataError
from tfrecord_mnist.images.shapes import channels_last, flat_image_shape, has_channels_first
from tfrecord_mnist.sources import base
from tfrecord_mnist.sources.content import Content

# The key of examples that are no eight-bit images.
VALUES_KEY = "values"


@dataclass(frozen=True)
class Array:
    """An array in C order that fills the end of a file."""

    name: str
    content: Content
    dtype: np.dtype
    shape: tuple[int, ...]

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    def take(self, rows: np.ndarray) -> np.ndarray:
        starts = self.content.size - (len(self) - rows) * self.row_bytes
        data = self.content.read(starts, np.full(len(rows), self.row_bytes))
        values = np.frombuffer(data, self.dtype).reshape(len(rows), *self.shape[1:])
        return values.astype(self.dtype.newbyteorder("="), copy=False)

    def blocks(self) -> Iterator[np.ndarray]:
        step = limits.block_records(self.row_bytes)
        try:
            for start in range(0, len(self), step):
                yield self.take(np.arange(start, min(start + step, len(self))))
        finally:
            self.content.rewind()

    def require_examples(self) -> None:
        if not self.shape or not len(self) or not self.row_bytes:
            raise DataError(f"{self.name} holds no examples: its shape is {list(self.shape)}.")
        if self.row_bytes > limits.MAX_RECORD_BYTES:
            raise DataError(
                f"Each example of {self.name} has {self.row_bytes:,} bytes, past the limit of "
                f"{limits.MAX_RECORD_BYTES:,}. Cut the examples up."
            )


def _whole(values: np.ndarray, low: int, high: int) -> bool:
    return bool(
        values.min() >= low
        and values.max() <= high
        and (values.dtype.kind != "f" or (values == np.rint(values)).all())
    )


def read_labels(array: Array, *, first_column: bool = False) -> np.ndarray:
    """Returns a number or a name per example. One-hot rows become numbers."""
    array.require_examples()
    parts = []
    for block in array.blocks():
        if block.ndim == 2 and (first_column or block.shape[1] == 1):
            block = block[:, 0].copy()
        elif block.ndim == 2 and block.dtype.kind in "biuf" and _whole(block, 0, 1):
            block = block.argmax(axis=1) if (block.sum(axis=1) == 1).all() else block
        if block.ndim != 1 or not (block.dtype.kind in "SU" or _whole(block, -(2**62), 2**62)):
            raise DataError(
                f"{array.name} holds {array.dtype.name} of shape {list(array.shape)}, which is not "
                "one whole number, name or one-hot row per example. Store other targets with "
                "write_features."
            )
        parts.append(block.astype(np.int64) if block.dtype.kind in "bf" else block)
    return np.concatenate(parts)


def check_pair(values: Array, labels: Array) -> None:
    if len(labels.shape) > 2 or len(values.shape) < len(labels.shape):
        raise DataError(
            f"{values.name} should hold the images and {labels.name} the labels, but their shapes "
            f"are {list(values.shape)} and {list(labels.shape)}. If they are swapped, rename them."
        )
    values.require_examples()
    if values.shape[:1] != labels.shape[:1]:
        raise DataError(
            f"{values.name} holds {len(values):,} images, but {labels.name} holds "
            f"{math.prod(labels.shape[:1]):,} labels. Check that both belong to the same split."
        )


class ArraySplit(base.Labelled):
    """Examples that are images if whole numbers from 0 to 255 in an image's shape fill the array.

    Any others keep their dtype and shape, under `VALUES_KEY`.
    """

    def __init__(
        self,
        values: Array,
        labels: np.ndarray | None,
        *,
        shape: tuple[int, ...] = (),
        transposed: bool = False,
    ) -> None:
        values.require_examples()
        self._values, self.labels, self._transposed = values, labels, transposed
        self.example_bytes = values.row_bytes
        own = values.shape[1:]
        self._planar = not shape and has_channels_first(own)
        self._shape: tuple[int, ...] | None = (*own, 1)[:3] if len(own) in (2, 3) else None
        if shape or len(own) == 1:
            self._shape = flat_image_shape(math.prod(own), shape)
        if shape and not self._shape:
            raise DataError(
                f"The examples of {values.name} have shape {list(own)}, which does not fill "
                f"shape={list(shape)}. Correct the shape, or leave it out."
            )
        if self._shape and values.dtype != np.uint8:
            eight_bits = all(_whole(block, 0, 255) for block in values.blocks())
            self._shape = self._shape if eight_bits else None

    @property
    def holds_images(self) -> bool:
        return self._shape is not None

    def store_as_values(self) -> str:
        """Stops treating the examples as images, and returns their dtype and shape."""
        self._shape = None
        return f"{self._values.dtype.name}{list(self._values.shape[1:])}"

    def __len__(self) -> int:
        return len(self._values)

    def take(self, rows: np.ndarray) -> base.Batch:
        values = self._values.take(rows)
        labels = None if self.labels is None else self.labels[rows]
        if self._shape is None:
            label = {} if labels is None else {"label": labels.astype(np.int64)}
            return {VALUES_KEY: values, **label}
        images = values.reshape(len(rows), *self._shape)
        if self._planar:
            images = channels_last(images)
        return base.Images(images.swapaxes(1, 2) if self._transposed else images, labels)


def agree(splits: Sequence[ArraySplit]) -> list[str]:
    """Makes all splits images or none, and returns a note if none are."""
    if all(split.holds_images for split in splits):
        return []
    kinds = [split.store_as_values() for split in splits]
    return [
        f"The examples are no images of whole numbers from 0 to 255, so they are kept as "
        f"{kinds[0]} under the key {VALUES_KEY!r}."
    ]
