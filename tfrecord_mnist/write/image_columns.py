"""Images and labels as the columns of the five-feature layout."""

from typing import TYPE_CHECKING, cast

import numpy as np
from numpy.typing import ArrayLike

from tfrecord_mnist.format import schema
from tfrecord_mnist.format.columns import Column, Columns
from tfrecord_mnist.format.strings import Strings
from tfrecord_mnist.images.shapes import Shape, has_channels_first, image_shape
from tfrecord_mnist.sources.base import Images
from tfrecord_mnist.write.casting import LossyCast, exactly

if TYPE_CHECKING:
    from PIL.Image import Image


def as_array(image: ArrayLike) -> np.ndarray:
    """Returns one image as an array; a Pillow image by its colours, whatever its mode."""
    if hasattr(image, "getpalette") and not getattr(image, "mode", "").startswith(("I", "F")):
        from tfrecord_mnist.images import codec  # Arrays alone do not need Pillow.

        return codec.pixels_of(cast("Image", image))
    return np.asarray(image)


def given_shape(shape: tuple[int, ...]) -> Shape:
    """Returns the height, width and depth of an image that was passed to `write_images`."""
    if has_channels_first(shape):
        raise ValueError(
            f"Images of shape {list(shape)} have their channels first. Put them last, as in "
            "np.moveaxis(images, -3, -1). To store the arrays as they are, use write_features."
        )
    return image_shape(shape)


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


def as_labels(labels: ArrayLike) -> np.ndarray:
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
