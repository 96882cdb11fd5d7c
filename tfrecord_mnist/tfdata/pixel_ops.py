"""Bringing pixels to another depth, size or dtype: the twin of `images/fitting.py`, in ops.

Tensors are compared with `tf.equal`: in a TensorFlow 1 graph, `==` compares identities.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager

import tensorflow as tf
from numpy.typing import DTypeLike

from tfrecord_mnist.images import fitting

ONLY_FLOAT = "has 16 bits a channel, and uint8 would lose most of its levels"


def whole_branches() -> AbstractContextManager:
    """Keeps each `tf.cond` traced here as one op, so that a branch not taken costs nothing.

    Otherwise the ops of all branches are visited for each example, which slows JPEG by a twentieth.
    Call no `tf.function` from here: the call would wait for itself.
    """
    return tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR")


def checked_dtype(dtype: tf.DType | DTypeLike) -> tf.DType:
    if tf.as_dtype(dtype) not in (tf.float32, tf.uint8):
        raise ValueError(f"dtype must be float32 or uint8, not {dtype}. Cast in `preprocess`.")
    return tf.as_dtype(dtype)


def scaled(pixels: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """Returns uint8 or uint16 pixels as float32 from 0 to 1, or with at least as many bits."""
    if dtype == pixels.dtype:
        return pixels
    if dtype == tf.uint8:
        raise ValueError(f"The set {ONLY_FLOAT}. Pass dtype=tf.float32.")
    if dtype == tf.uint16:
        return tf.cast(tf.cast(pixels, tf.int32) * 257, dtype)
    if pixels.dtype == tf.uint16:
        return tf.cast(pixels, dtype) * (1 / tf.uint16.max)
    # The same values as a cast and a multiplication, in one pass.
    return tf.raw_ops.Dequantize(input=tf.bitcast(pixels, tf.quint8), min_range=0.0, max_range=1.0)


def rounded(values: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """Returns floats as the nearest uint8 or uint16 values, clipped and cast in one pass."""
    if dtype == tf.float32:
        return values
    kind = tf.quint8 if dtype == tf.uint8 else tf.quint16
    whole = tf.raw_ops.QuantizeV2(input=values, min_range=0.0, max_range=float(dtype.max), T=kind)
    return tf.bitcast(whole.output, dtype)


def with_depth(image: tf.Tensor, depth: int) -> tf.Tensor:
    """Converts an image of depth 1 to 4 to another of those."""
    have, white = tf.shape(image)[2], float(image.dtype.max) if image.dtype.is_integer else 1.0
    values = tf.cast(image, tf.float32)
    colour = tf.gather(values, tf.gather(fitting.COLOUR_CHANNELS, have - 1), axis=2)
    alpha = tf.where(tf.equal(have % 2, 0), values[..., -1:], white)
    if depth % 2:
        colour = white + (colour - white) * (alpha / white)
    if depth < 3:
        colour = tf.reduce_sum(colour * fitting.LUMA, axis=2, keepdims=True)
    return rounded(colour if depth % 2 else tf.concat([colour, alpha], 2), image.dtype)


def resized(image: tf.Tensor, size: Sequence[int] | tf.Tensor) -> tf.Tensor:
    """Returns an image at that height and width, with antialiasing where it is needed."""
    images, new = image[None], tf.convert_to_tensor(size, tf.int32)
    own = tf.shape(image)[:2]
    long = own >= 2 * new

    def bilinear(values: tf.Tensor, to: tf.Tensor) -> tf.Tensor:
        # Floats are resized so much faster that casting first pays.
        floats = tf.cast(values, tf.float32)
        return tf.raw_ops.ResizeBilinear(images=floats, size=to, half_pixel_centers=True)

    def from_afar() -> tf.Tensor:
        tiny = tf.reduce_max(new) <= fitting.TINY_SIDE
        return tf.cond(
            tf.reduce_any(own >= tf.where(tiny, 2 * new + 1, fitting.ANTIALIAS_FACTOR * new)),
            lambda: tf.image.resize(images, new, antialias=True),
            lambda: bilinear(bilinear(images, tf.where(long, (own + 1) // 2, own)), new),
        )

    values = tf.cond(tf.reduce_any(long), from_afar, lambda: bilinear(images, new))
    return rounded(tf.squeeze(values, 0), image.dtype)


def cut(image: tf.Tensor, box: tf.Tensor) -> tf.Tensor:
    """Returns the part with that top, left, height and width."""
    return tf.slice(image, tf.concat([box[:2], [0]], 0), tf.concat([box[2:], [-1]], 0))
