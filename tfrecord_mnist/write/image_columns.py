"""Images and labels as the columns of the five-feature layout."""

from typing import Any

import numpy as np

from tfrecord_mnist import limits
from tfrecord_mnist.format import schema
from tfrecord_mnist.format.columns import Column, Columns
from tfrecord_mnist.format.strings import Strings
from tfrecord_mnist.sources.base import Images
from tfrecord_mnist.write.casting import LossyCast, exactly


def image_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Returns one image's shape as height, width and depth.

    >>> image_shape((28, 28))
    (28, 28, 1)
    """
    if len(shape) not in (2, 3) or 0 in shape:
        raise ValueError(
            f"Each image must have shape [height, width] or [height, width, depth], not "
            f"{list(shape)}. Reshape the images, as in images.reshape(-1, 28, 28)."
        )
    if shape[0] * shape[1] > limits.MAX_IMAGE_PIXELS:
        raise ValueError(
            f"An image of {shape[0]:,} x {shape[1]:,} is past the limit of "
            f"{limits.MAX_IMAGE_PIXELS:,} pixels. Scale it down or cut it up."
        )
    return (*shape, 1)[:3]


def as_pixels(images: np.ndarray) -> np.ndarray:
    if images.dtype.kind not in "biuf":
        raise ValueError(f"Images must be arrays of numbers, not of {images.dtype}.")
    try:
        return exactly(images, np.uint8)
    except LossyCast as error:
        raise ValueError(
            f"Images must hold whole numbers from 0 to 255, but one holds {error.value!r}. For "
            "floats from 0 to 1, pass np.round(images * 255); to keep other values as they are, "
            "use write_features."
        ) from None


def as_labels(labels: Any) -> np.ndarray:
    array = np.asarray(labels)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1 or array.dtype.kind not in "biuf":
        raise ValueError(
            f"Labels must be one whole number per image, not {array.dtype} of shape "
            f"{list(array.shape)}. For one-hot rows pass labels.argmax(1); for names, "
            "np.unique(labels, return_inverse=True)[1]."
        )
    try:
        return exactly(array, np.int64)
    except LossyCast as error:
        raise ValueError(
            f"Labels must be whole numbers that fit int64, but label {error.index} is "
            f"{error.value!r}. To store other values, use write_features."
        ) from None


def image_columns(batch: Images) -> Columns:
    count = len(batch.images)
    if isinstance(batch.images, list):
        assert batch.shapes is not None
        pixels, sizes = Strings.of(batch.images), np.asarray(batch.shapes, np.int64).T
    else:
        shape = image_shape(batch.images.shape[1:])
        pixels = Strings.cut(as_pixels(batch.images), np.full(count, np.prod(shape)))
        sizes = np.array(shape)[:, None].repeat(count, axis=1)
    columns = {schema.RAW_IMAGE_KEY: Column.one_each("bytes", pixels)}
    for key, values in zip(schema.IMAGE_SHAPE_KEYS, sizes, strict=True):
        columns[key] = Column.one_each("int64", values)
    if batch.labels is not None:
        columns["label"] = Column.one_each("int64", as_labels(batch.labels))
    return columns
