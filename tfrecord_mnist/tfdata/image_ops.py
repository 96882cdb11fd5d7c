"""From serialized records to images and labels, as TensorFlow ops.

Tensors are compared with `tf.equal`: in a TensorFlow 1 graph, `==` compares identities.
"""

from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from tfrecord_mnist.format import schema
from tfrecord_mnist.images import layout as layouts
from tfrecord_mnist.images.layout import Layout
from tfrecord_mnist.images.shapes import ImageSize, Shape, parse_size
from tfrecord_mnist.store.shards import ShardSet
from tfrecord_mnist.store.tables import unclear

_LUMA = (0.299, 0.587, 0.114)
# Which channels give red, green and blue at depths 1 to 4.
_COLOUR_CHANNELS = ((0, 0, 0), (0, 0, 0), (0, 1, 2), (0, 1, 2))
_FIVE_FEATURES = Layout(
    schema.RAW_IMAGE_KEY, "label", True, True, None, schema.IMAGE_SHAPE_KEYS, False, 0
)


def checked_dtype(dtype: Any) -> tf.DType:
    if tf.as_dtype(dtype) not in (tf.float32, tf.uint8):
        raise ValueError(f"dtype must be float32 or uint8, not {dtype}. Cast in `preprocess`.")
    return tf.as_dtype(dtype)


def scaled(pixels: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """Returns uint8 pixels as they are, or as float32 times 1/255."""
    if dtype == tf.uint8:
        return pixels
    # The same values as a cast and a multiplication, in one pass.
    return tf.raw_ops.Dequantize(input=tf.bitcast(pixels, tf.quint8), min_range=0.0, max_range=1.0)


def _rounded(values: tf.Tensor) -> tf.Tensor:
    return tf.cast(values + 0.5, tf.uint8)


def _with_depth(image: tf.Tensor, depth: int) -> tf.Tensor:
    """Converts between grey and colour. Transparency that is not kept is shown over white."""
    have = tf.shape(image)[2]
    values = tf.cast(image, tf.float32)
    colour = tf.gather(values, tf.gather(_COLOUR_CHANNELS, have - 1), axis=2)
    alpha = tf.where(tf.equal(have % 2, 0), values[..., -1:], 255.0)
    if depth % 2:
        colour = 255.0 + (colour - 255.0) * (alpha / 255.0)
    if depth < 3:
        colour = tf.reduce_sum(colour * _LUMA, axis=2, keepdims=True)
    return _rounded(colour if depth % 2 else tf.concat([colour, alpha], 2))


def fitted(image: tf.Tensor, shape: Shape) -> tf.Tensor:
    """Returns a uint8 image at that depth, resized bilinearly to that height and width."""
    if shape[2] <= len(_COLOUR_CHANNELS):
        same = tf.equal(tf.shape(image)[2], shape[2])
        image = tf.cond(same, lambda: image, lambda: _with_depth(image, shape[2]))
    image = tf.ensure_shape(image, [None, None, shape[2]])
    return _rounded(tf.image.resize(image, shape[:2]))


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


def _arranged(pixels: tf.Tensor, sizes: list[Any], planar: bool) -> tf.Tensor:
    """Returns flat pixels in the shape `sizes`, which ends with height, width and depth."""
    if not planar:
        return tf.reshape(pixels, sizes)
    *batch, height, width, depth = sizes
    first = len(batch)
    planes = tf.reshape(pixels, [*batch, depth, height, width])
    return tf.transpose(planes, [*range(first), first + 1, first + 2, first])


def _fits(data: tf.Tensor, sizes: list[tf.Tensor]) -> tf.Tensor:
    """Tells whether there are as many bytes as raw pixels of those sizes would take."""
    size, area = tf.cast(tf.strings.length(data), tf.int64), sizes[0] * sizes[1]
    if len(sizes) > 2:
        return tf.equal(size, area * sizes[2])
    return tf.equal(size, area) | tf.equal(size, area * 3)


def _has_signature(data: tf.Tensor) -> tf.Tensor:
    png = tf.equal(tf.strings.substr(data, 0, len(schema.PNG_START)), schema.PNG_START)
    jpeg = tf.equal(tf.strings.substr(data, 0, len(schema.JPEG_START)), schema.JPEG_START)
    end = tf.strings.substr(data, tf.maximum(tf.strings.length(data) - 2, 0), 2)
    return png | (jpeg & tf.equal(end, schema.JPEG_END))


def _decode(serialized: tf.Tensor, layout: Layout, size_rank: int) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns one record's uint8 image, in its own size, and its label."""
    size_rank *= layout.raw
    parsed = tf.io.parse_single_example(serialized, _specs(layout, size_rank))
    data, label = parsed[layout.image_key], _labels(layout, parsed)
    sizes = [parsed[key] for key in layout.size_keys] if size_rank else []
    sizes = tf.unstack(sizes[0]) if len(sizes) == 1 else sizes

    def raw() -> tf.Tensor:
        shape = [*(sizes or layout.stored_shape or ()), -1][:3]
        return _arranged(tf.io.decode_raw(data, tf.uint8), shape, layout.planar)

    def encoded() -> tf.Tensor:
        image = tf.io.decode_image(data, expand_animations=False)
        return tf.ensure_shape(image, [None] * 3)

    if not (layout.raw and layout.encoded):
        return raw() if layout.raw else encoded(), label
    return tf.cond(_fits(data, sizes) & ~_has_signature(data), raw, encoded), label


def decode_example(
    serialized: tf.Tensor, *, dtype: Any = tf.float32
) -> tuple[tf.Tensor, tf.Tensor]:
    """Parses one record of the five-feature layout, for pipelines of your own.

    Returns:
        The `[height, width, depth]` image, as float32 from 0 to 1 or as uint8, and the int64 label
        (-1 if it has none). `image_raw` may hold raw pixels or an image file.
    """
    image, label = _decode(serialized, _FIVE_FEATURES, len(schema.IMAGE_SHAPE_KEYS))
    return scaled(image, checked_dtype(dtype)), label


@dataclass(frozen=True)
class Decoder:
    """Attributes:
    layout: Of the set.
    size_rank: How many sizes its `size_keys` hold.
    shape: Of the images to make.
    asked: The part of that shape which the caller gave. The rest is taken from a sample.
    """

    layout: Layout
    size_rank: int
    shape: Shape
    asked: tuple[int, ...]

    @classmethod
    def of(cls, shards: ShardSet, layout: Layout, image_size: ImageSize) -> "Decoder":
        asked = parse_size(image_size)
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
        return tf.uint8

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

    def decode(self, serialized: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns one record's uint8 image, in `shape`, and its label."""
        image, label = _decode(serialized, self.layout, self.size_rank)
        found = tf.shape(image)
        same = tf.equal(found, self.shape)

        def converted() -> tf.Tensor:
            # The sample may have missed an odd image. Nothing is resized or greyed unasked.
            allowed = tf.constant(True) if self.asked else tf.reduce_all(same[:2])
            if len(self.asked) < 3 and self.shape[2] < 3:
                allowed &= found[2] < 3
            message = [
                f"An image is not of shape {self.shape}, as the others are. Pass "
                "image_size=(height, width, depth). Its shape:",
                found,
            ]
            with tf.control_dependencies([tf.raw_ops.Assert(condition=allowed, data=message)]):
                return fitted(tf.identity(image), self.shape)

        result = tf.cond(tf.reduce_all(same), lambda: image, converted)
        return tf.ensure_shape(result, self.shape), label
