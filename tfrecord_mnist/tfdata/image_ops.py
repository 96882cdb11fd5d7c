"""From serialized records to images of one shape: a batch is parsed at once, and decoded singly."""

from dataclasses import dataclass

import tensorflow as tf
from numpy.typing import DTypeLike

from tfrecord_mnist.errors import DataError
from tfrecord_mnist.format import schema
from tfrecord_mnist.images import codec, fitting, shapes
from tfrecord_mnist.images import layout as layouts
from tfrecord_mnist.images.layout import Layout
from tfrecord_mnist.images.shapes import ImageSize, Shape, parse_size
from tfrecord_mnist.images.targets import LABEL
from tfrecord_mnist.store.shards import ShardSet
from tfrecord_mnist.store.tables import unclear
from tfrecord_mnist.tfdata import byte_ops, file_ops
from tfrecord_mnist.tfdata.file_ops import Files
from tfrecord_mnist.tfdata.pixel_ops import (
    checked_dtype,
    resized,
    scaled,
    whole_branches,
    with_depth,
)

_FIVE_FEATURES = Layout(
    schema.RAW_IMAGE_KEY, True, True, None, schema.IMAGE_SHAPE_KEYS, False, 0, targets=(LABEL,)
)
_RAW = file_ops.ODD + 1


def _is_raw(data: tf.Tensor, sizes: tf.Tensor) -> tf.Tensor:
    """The twin of `shapes.raw_shape`."""
    length, count = tf.strings.length(data), tf.reduce_prod(sizes, -1)
    fits = tf.equal(tf.cast(length, tf.int64), count)
    if sizes.shape[-1] == 2:
        fits |= tf.equal(tf.cast(length, tf.int64), 3 * count)
    end = tf.strings.substr(data, tf.maximum(length - 2, 0), tf.ones_like(length) * 2)
    jpeg = byte_ops.starts_with(data, schema.JPEG_START) & tf.equal(end, schema.JPEG_END)
    return fits & ~(jpeg | byte_ops.starts(data, shapes.FILE_START))


def _specs(layout: Layout, size_rank: int = 0) -> dict[str, tf.io.FixedLenFeature]:
    specs = {layout.image_key: tf.io.FixedLenFeature([], tf.string)}
    if layout.label_key:
        specs[layout.label_key] = tf.io.FixedLenFeature([], tf.int64, layouts.UNLABELLED)
    # One key holds a whole shape; several hold a size each.
    shape = [size_rank] if len(layout.size_keys) == 1 else []
    if size_rank:
        specs |= dict.fromkeys(layout.size_keys, tf.io.FixedLenFeature(shape, tf.int64))
    return specs


def _labels(layout: Layout, parsed: dict[str, tf.Tensor]) -> tf.Tensor:
    if layout.label_key:
        return parsed[layout.label_key]
    return tf.fill(tf.shape(parsed[layout.image_key]), tf.constant(layouts.UNLABELLED, tf.int64))


def _arranged(pixels: tf.Tensor, sizes: list[int | tf.Tensor], planar: bool) -> tf.Tensor:
    """Returns flat pixels in the shape `sizes`, which ends with height, width and depth."""
    if not planar:
        return tf.reshape(pixels, sizes)
    *batch, height, width, depth = sizes
    first = len(batch)
    planes = tf.reshape(pixels, [*batch, depth, height, width])
    return tf.transpose(planes, [*range(first), first + 1, first + 2, first])


def _parse(serialized: tf.Tensor, layout: Layout, size_rank: int, files: Files) -> tuple:
    """Returns the labels of one or more records, and then the arguments of `_decode`."""
    size_rank *= layout.raw
    parsed = tf.io.parse_example(serialized, _specs(layout, size_rank))
    data, labels = parsed[layout.image_key], _labels(layout, parsed)
    if not layout.raw:
        return labels, data, files.kinds(data)
    if not size_rank:
        return labels, data
    listed = [parsed[key] for key in layout.size_keys]
    sizes = listed[0] if len(listed) == 1 else tf.stack(listed, -1)
    # With all three sizes, reshaping refuses a file that the sample missed. With two, it may not.
    if not layout.encoded and size_rank != 2:
        return labels, data, sizes
    raw = _is_raw(data, sizes)
    kinds = tf.cond(
        tf.reduce_all(raw),
        lambda: tf.fill(tf.shape(raw), _RAW),
        lambda: tf.where(raw, _RAW, files.kinds(data)),
    )
    return labels, data, sizes, kinds


def _decode(layout: Layout, files: Files, data: tf.Tensor, *more: tf.Tensor) -> tf.Tensor:
    """Returns one image, not yet resized, given its sizes and its kind if the set needs them."""
    if not layout.raw:
        return tf.switch_case(more[0], files.branches(data))

    def raw() -> tf.Tensor:
        shape = [*(tf.unstack(more[0]) if more else layout.stored_shape or ()), -1][:3]
        return scaled(
            _arranged(tf.io.decode_raw(data, tf.uint8), shape, layout.planar), files.dtype
        )

    return tf.switch_case(more[1], [*files.branches(data), raw]) if len(more) > 1 else raw()


@tf.autograph.experimental.do_not_convert
def decode_example(
    serialized: tf.Tensor, *, dtype: tf.DType | DTypeLike = tf.float32
) -> tuple[tf.Tensor, tf.Tensor]:
    """Parses one record of the five-feature layout, for pipelines of your own.

    Args:
        serialized: The record. Its `image_raw` may hold raw pixels or an image file.
        dtype: float32 for pixels from 0 to 1, or uint8, which a 16-bit image refuses.

    Returns:
        The `[height, width, depth]` image, and the int64 label, which is -1 if there is none. An
        image file comes upright, in grey or RGB, with white behind whatever is transparent.

    Raises:
        ValueError: `dtype` is neither of the two.
    """
    files = Files(checked_dtype(dtype))
    with whole_branches():
        label, *stored = _parse(serialized, _FIVE_FEATURES, len(schema.IMAGE_SHAPE_KEYS), files)
        return _decode(_FIVE_FEATURES, files, *stored), label


def _refuse_unreadable(shards: ShardSet, layout: Layout) -> None:
    for value in layouts._sampler(shards)([layout.image_key])[layout.image_key]:
        if not file_ops.is_readable(data := bytes(value)) and codec.file_shape(data):
            raise DataError(f"The images in {shards} cannot all be read. {file_ops.UNREADABLE}")


@dataclass(frozen=True)
class Decoder:
    """Turns the records of one set into images of one shape, and labels.

    Attributes:
        layout: Where the set keeps them.
        size_rank: How many sizes its `size_keys` hold.
        shape: The shape of the images to make.
        asked: The part of that shape which the caller gave. The rest is taken from a sample.
    """

    layout: Layout
    size_rank: int
    shape: Shape
    asked: tuple[int, ...]

    @classmethod
    def of(cls, shards: ShardSet, layout: Layout, image_size: ImageSize) -> "Decoder":
        asked = parse_size(image_size)
        if layout.encoded and not shards.survey.features[layout.image_key].packed:
            _refuse_unreadable(shards, layout)
        known = asked or layout.stored_shape
        if known is None:
            raise unclear(
                shards, "the images differ in size or depth. Pass image_size=(height, width)."
            )
        shape = known[0], known[1], (*asked, layout.depth)[2] if asked else layout.depth
        # A single key holds the whole shape.
        rank = len(shards.survey.features[layout.image_key].shape)
        size_rank = rank if len(layout.size_keys) == 1 else len(layout.size_keys)
        return cls(layout, size_rank, shape, asked)

    @property
    def pixel_dtype(self) -> tf.DType:
        """The dtype of the pixels that `decode` gives."""
        return tf.uint16 if self.layout.deep else tf.uint8

    @property
    def by_block(self) -> bool:
        """Whether all images are raw, and already of the right shape."""
        return not self.layout.encoded and self.layout.stored_shape == self.shape

    def parse_block(self, serialized: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns `[count, bytes]` pixels and `[count]` labels, if `by_block`."""
        parsed = tf.io.parse_example(serialized, _specs(self.layout))
        pixels = tf.io.decode_raw(parsed[self.layout.image_key], tf.uint8)
        height, width, depth = self.shape
        pixels = tf.ensure_shape(pixels, [serialized.shape[0], height * width * depth])
        return pixels, _labels(self.layout, parsed)

    def arranged(self, pixels: tf.Tensor) -> tf.Tensor:
        """Returns rows of stored pixels as `[count, height, width, depth]`."""
        return _arranged(pixels, [pixels.shape[0] or -1, *self.shape], self.layout.planar)

    @property
    def _files(self) -> Files:
        return Files(self.pixel_dtype, self.asked[:2], self.shape[2])

    def parse(self, serialized: tf.Tensor) -> tuple:
        """Returns the arguments of `image` for each of a batch's records."""
        with whole_branches():
            return _parse(serialized, self.layout, self.size_rank, self._files)

    def image(self, label: tf.Tensor, *stored: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns one record's image, in `shape` and `pixel_dtype`, and its label."""
        with whole_branches():
            image = _decode(self.layout, self._files, *stored)
            same = tf.reduce_all(tf.equal(tf.shape(image), self.shape))
            result = tf.cond(same, lambda: image, lambda: self._fitted(image))
        return tf.ensure_shape(result, self.shape), label

    def decode(self, serialized: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return self.image(*self.parse(serialized))

    def _fitted(self, image: tf.Tensor) -> tf.Tensor:
        """The twin of `fitting.fitted`. An image that the sample missed is not changed unasked."""
        found, size, depth = tf.shape(image), self.shape[:2], self.shape[2]
        allowed = [] if self.asked else [tf.reduce_all(tf.equal(found[:2], size))]
        if len(self.asked) < 3 and depth < 3:
            allowed.append(found[2] < 3)
        message = (
            f"An image is not of shape {self.shape}, as the others are. Pass "
            "image_size=(height, width, depth). Its shape:"
        )
        checks = [tf.raw_ops.Assert(condition=each, data=[message, found]) for each in allowed]
        with tf.control_dependencies(checks):
            pixels = checked = tf.identity(image)
        if depth <= len(fitting.COLOUR_CHANNELS):
            pixels = tf.cond(
                tf.equal(found[2], depth), lambda: checked, lambda: with_depth(checked, depth)
            )
        pixels = tf.ensure_shape(pixels, [None, None, depth])
        return resized(pixels, size) if self.asked else pixels
