"""From serialized records to images and labels: the twin of `images/`, in TensorFlow ops.

TensorFlow decodes the plain JPEG and PNG files that nearly all sets hold. It would show others
wrongly, ignoring a rotation or a palette, so each file that may be one goes to `images.codec`.

Tensors are compared with `tf.equal`: in a TensorFlow 1 graph, `==` compares identities.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np
import tensorflow as tf
from numpy.typing import DTypeLike

from tfrecord_mnist.format import schema
from tfrecord_mnist.images import codec, fitting, shapes
from tfrecord_mnist.images import layout as layouts
from tfrecord_mnist.images.layout import Layout
from tfrecord_mnist.images.shapes import ImageSize, Shape, parse_size
from tfrecord_mnist.store.shards import ShardSet
from tfrecord_mnist.store.tables import unclear

_FIVE_FEATURES = Layout(
    schema.RAW_IMAGE_KEY, "label", True, True, None, schema.IMAGE_SHAPE_KEYS, False, 0
)
# An EXIF entry, in either byte order, that gives an orientation other than 1. As all begin with
# one byte, the search is quick; and a match by chance costs only time.
_TURNED = r"\x12(\x01.\x00\x01\x00{3}|\x00.\x00{3}\x01\x00{0,3})[\x02-\x08]"
# Up to the bits and the colour type of a PNG whose sides are below 8,192.
_PNG_HEAD = r".PNG.{8}IHDR(\x00\x00[\x00-\x1f].){2}"
# Larger files go to `codec`, which knows the limits. So does CMYK, which has depth 4.
_LARGEST_JPEG = (8192, 8192, 3)
_ONLY_FLOAT = "has 16 bits a channel, and uint8 would lose most of its levels"


def checked_dtype(dtype: tf.DType | DTypeLike) -> tf.DType:
    if tf.as_dtype(dtype) not in (tf.float32, tf.uint8):
        raise ValueError(f"dtype must be float32 or uint8, not {dtype}. Cast in `preprocess`.")
    return tf.as_dtype(dtype)


def scaled(pixels: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """Returns uint8 or uint16 pixels as float32 from 0 to 1, or with at least as many bits."""
    if dtype == pixels.dtype:
        return pixels
    if dtype == tf.uint8:
        raise ValueError(f"The set {_ONLY_FLOAT}. Pass dtype=tf.float32.")
    if dtype == tf.uint16:
        return tf.cast(tf.cast(pixels, tf.int32) * 257, dtype)
    if pixels.dtype == tf.uint16:
        return tf.cast(pixels, dtype) * (1 / tf.uint16.max)
    # The same values as a cast and a multiplication, in one pass.
    return tf.raw_ops.Dequantize(input=tf.bitcast(pixels, tf.quint8), min_range=0.0, max_range=1.0)


def _with_depth(image: tf.Tensor, depth: int) -> tf.Tensor:
    """The twin of `fitting.with_depth`."""
    have, white = tf.shape(image)[2], float(image.dtype.max)
    values = tf.cast(image, tf.float32)
    colour = tf.gather(values, tf.gather(fitting.COLOUR_CHANNELS, have - 1), axis=2)
    alpha = tf.where(tf.equal(have % 2, 0), values[..., -1:], white)
    if depth % 2:
        colour = white + (colour - white) * (alpha / white)
    if depth < 3:
        colour = tf.reduce_sum(colour * fitting.LUMA, axis=2, keepdims=True)
    return tf.cast((colour if depth % 2 else tf.concat([colour, alpha], 2)) + 0.5, image.dtype)


def _resized(image: tf.Tensor, size: tuple[int, ...]) -> tf.Tensor:
    """The twin of `fitting.resized`."""
    own, new = tf.shape(image)[:2], np.array(size, np.int32)
    long = own >= 2 * new

    def from_afar() -> tf.Tensor:
        halved = tf.where(long, (own + 1) // 2, own)
        return tf.cond(
            tf.reduce_any(own >= fitting.ANTIALIAS_FACTOR * new),
            lambda: tf.image.resize(image, size, antialias=True),
            lambda: tf.image.resize(tf.image.resize(image, halved), size),
        )

    values = tf.cond(tf.reduce_any(long), from_afar, lambda: tf.image.resize(image, size))
    return tf.cast(values + 0.5, image.dtype)


def _whole_branches() -> AbstractContextManager:
    """Keeps each `tf.cond` traced here as one op, so that a branch not taken costs nothing.

    Otherwise the ops of all branches are visited for each example, which slows JPEG by a twentieth.
    """
    return tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR")


def _starts(data: tf.Tensor, pattern: str) -> tf.Tensor:
    """Tells whether bytes begin as a pattern says, in which a dot is any byte."""
    head = tf.strings.substr(data, 0, 32)
    return tf.strings.regex_full_match(head, f"({pattern}).*".replace(".", r"\C"))


def _lacks(data: tf.Tensor, pattern: str) -> tf.Tensor:
    # Unlike a full match, replacing skips ahead to the pattern's first byte.
    rest = tf.strings.regex_replace(data, pattern.replace(".", r"\C"), "", replace_global=False)
    return tf.equal(tf.strings.length(rest), tf.strings.length(data))


def _starts_as_jpeg(data: tf.Tensor) -> tf.Tensor:
    return tf.equal(tf.strings.substr(data, 0, len(schema.JPEG_START)), schema.JPEG_START)


def _is_raw(data: tf.Tensor, sizes: list[tf.Tensor]) -> tf.Tensor:
    """The twin of `shapes.raw_shape`."""
    length, area = tf.strings.length(data), sizes[0] * sizes[1]
    depths = sizes[2:] or tf.constant([1, 3], tf.int64)
    fits = tf.reduce_any(tf.equal(tf.cast(length, tf.int64), area * depths))
    end = tf.strings.substr(data, tf.maximum(length - 2, 0), 2)
    jpeg = _starts_as_jpeg(data) & tf.equal(end, schema.JPEG_END)
    return fits & ~(jpeg | _starts(data, shapes.FILE_START))


@dataclass(frozen=True)
class _Files:
    """The twin of `codec.decode`.

    Attributes:
        dtype: Of the pixels to make: uint8, uint16 or float32.
        size: The height and width that they will be resized to, if any.
        depth: The depth that they will be brought to. With None, they come as grey or RGB.
    """

    dtype: tf.DType
    size: tuple[int, ...] = ()
    depth: int | None = None

    def decode(self, data: tf.Tensor) -> tf.Tensor:
        return tf.cond(_starts_as_jpeg(data), lambda: self._jpeg(data), lambda: self._png(data))

    def _jpeg(self, data: tf.Tensor) -> tf.Tensor:
        def at(ratio: int) -> Callable[[], tf.Tensor]:
            # The default method is up to eight grey levels from Pillow's at sharp edges.
            options = {"ratio": ratio, "dct_method": "INTEGER_ACCURATE"}
            return lambda: scaled(tf.io.decode_jpeg(data, **options), self.dtype)

        stored = tf.image.extract_jpeg_shape(data)
        plain = tf.reduce_all(stored <= _LARGEST_JPEG) & _lacks(data, _TURNED)
        if not self.size:
            return tf.cond(plain, at(1), lambda: self._other(data))
        reached = tf.reduce_any(tf.reduce_all(stored >= fitting.jpeg_thresholds(self.size), 2), 1)
        branches = [*map(at, (1, *fitting.JPEG_RATIOS)), lambda: self._other(data)]
        chosen = tf.where(plain, tf.reduce_sum(tf.cast(reached, tf.int32)), len(branches) - 1)
        return tf.switch_case(chosen, branches)

    def _png(self, data: tf.Tensor) -> tf.Tensor:
        types = r"\x00\x02"  # Grey and RGB.
        if self.depth:
            types += r"\x04\x06"  # The same with alpha.
        if self.depth == 3:
            types += r"\x03"  # A palette, which TensorFlow makes RGB even if it is grey.
        bits, dtype = (r"\x10", tf.uint16) if self.dtype == tf.uint16 else (r"\x08", tf.uint8)
        plain = _starts(data, f"{_PNG_HEAD}{bits}[{types}]")
        plain &= _lacks(data, b"|".join(codec.SHOWN_CHUNKS).decode())
        return tf.cond(
            plain,
            lambda: scaled(tf.io.decode_png(data, dtype=dtype), self.dtype),
            lambda: self._other(data),
        )

    def _other(self, data: tf.Tensor) -> tf.Tensor:
        image = tf.numpy_function(self._in_python, [data], self.dtype, stateful=False)
        return tf.ensure_shape(image, [None] * 3)

    def _in_python(self, data: bytes) -> np.ndarray:
        picture = codec.decode(data, "A record", self.size)
        pixels = picture.pixels if self.depth in (2, 4) else picture.shown
        if self.dtype == tf.float32:
            return fitting.as_float(pixels)
        if picture.deep and self.dtype == tf.uint8:
            raise ValueError(
                f"An image {_ONLY_FLOAT}. `decode_example` reads it as float32. For `input_fn`, "
                "export the set, and convert the result with --encoding png."
            )
        return np.ascontiguousarray(fitting.with_dtype(pixels, self.dtype.as_numpy_dtype))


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


def _decode(
    serialized: tf.Tensor, layout: Layout, size_rank: int, files: _Files
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns one record's image, not yet resized, and its label."""
    size_rank *= layout.raw
    parsed = tf.io.parse_single_example(serialized, _specs(layout, size_rank))
    data, label = parsed[layout.image_key], _labels(layout, parsed)
    sizes = [parsed[key] for key in layout.size_keys] if size_rank else []
    sizes = tf.unstack(sizes[0]) if len(sizes) == 1 else sizes

    def raw() -> tf.Tensor:
        shape = [*(sizes or layout.stored_shape or ()), -1][:3]
        pixels = _arranged(tf.io.decode_raw(data, tf.uint8), shape, layout.planar)
        return scaled(pixels, files.dtype)

    if not layout.raw:
        return files.decode(data), label
    # With all three sizes, reshaping refuses a file that the sample missed. With two, it may not.
    if not layout.encoded and len(sizes) != 2:
        return raw(), label
    return tf.cond(_is_raw(data, sizes), raw, lambda: files.decode(data)), label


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
    files = _Files(checked_dtype(dtype))
    with _whole_branches():
        return _decode(serialized, _FIVE_FEATURES, len(schema.IMAGE_SHAPE_KEYS), files)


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

    def decode(self, serialized: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns one record's image, in `shape` and `pixel_dtype`, and its label."""
        files = _Files(self.pixel_dtype, self.asked[:2], self.shape[2])
        with _whole_branches():
            image, label = _decode(serialized, self.layout, self.size_rank, files)
            same = tf.reduce_all(tf.equal(tf.shape(image), self.shape))
            result = tf.cond(same, lambda: image, lambda: self._fitted(image))
        return tf.ensure_shape(result, self.shape), label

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
                tf.equal(found[2], depth), lambda: checked, lambda: _with_depth(checked, depth)
            )
        pixels = tf.ensure_shape(pixels, [None, None, depth])
        return _resized(pixels, size) if self.asked else pixels
