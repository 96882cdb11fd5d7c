"""`Transform` in ops. The steps have the numbers that `images/transform.py` gives them.

Steps 1 and 2 take one image, since sizes differ until then. The others take whole chunks.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfrecord_mnist.images import transform as rules
from tfrecord_mnist.images.transform import Box, Draws, Transform
from tfrecord_mnist.tfdata.pixel_ops import cut, resized, rounded, scaled

# Each distance takes an op of its own, so a longer shift is made in a move for each of its digits.
_SHIFT_BASE = 9


def as_draws(numbers: tf.Tensor) -> Draws:
    """Names the numbers along the last axis."""
    return Draws(*tf.unstack(numbers, axis=-1)[: rules.DRAWS])


def _whole(box: Box) -> tf.Tensor:
    return tf.cast(tf.stack(list(box)), tf.int32)


def window(transform: Transform, draws: Any, stored: tf.Tensor, size: Sequence[int]) -> tf.Tensor:
    """Returns the top, left, height and width of what step 1 keeps. Only a random crop draws."""
    height, width = tf.unstack(tf.cast(stored, tf.float32), 2)
    return _whole(rules.window(tf, transform, draws, (height, width), size))


def placement(transform: Transform, kept: tf.Tensor, size: Sequence[int]) -> tf.Tensor:
    """Returns likewise where step 2 lays that part."""
    if transform.fit != "pad":
        return tf.constant([0, 0, *size])
    return _whole(rules.placement(tf, transform, Box(*tf.unstack(tf.cast(kept, tf.float32))), size))


def _on_zeros(image: tf.Tensor, place: tf.Tensor, size: Sequence[int]) -> tf.Tensor:
    around = tf.stack([place[:2], size - place[:2] - place[2:]], 1)
    return tf.pad(image, tf.concat([around, [[0, 0]]], 0))


def placed(
    part: tf.Tensor, transform: Transform, kept: tf.Tensor, size: Sequence[int]
) -> tf.Tensor:
    """Step 2, for the part of an image that was `kept`, at whatever scale it was decoded."""
    if transform.fit != "pad":
        return resized(part, size)
    place = placement(transform, kept, size)
    return _on_zeros(resized(part, place[2:]), place, size)


def nearest(mask: tf.Tensor, size: Sequence[int] | tf.Tensor) -> tf.Tensor:
    """The twin of `masks.resized`."""
    owns, news = tf.shape(mask, tf.int64), tf.cast(size, tf.int64)

    def changed() -> tf.Tensor:
        rows, columns = ((2 * tf.range(news[n]) + 1) * owns[n] // (2 * news[n]) for n in (0, 1))
        return tf.gather(tf.gather(mask, rows), columns, axis=1)

    return tf.cond(tf.reduce_all(tf.equal(owns[:2], news)), lambda: mask, changed)


def placed_mask(
    mask: tf.Tensor, transform: Transform, kept: tf.Tensor, size: Sequence[int]
) -> tf.Tensor:
    """Steps 1 and 2, for a mask of its image's size."""
    place = placement(transform, kept, size)
    return _on_zeros(nearest(cut(mask, kept), place[2:]), place, size)


def mirrored(image: tf.Tensor, transform: Transform, draws: Draws) -> tf.Tensor:
    """Step 3 for one image, if it is only a flip."""
    flipped = rules.flipped(tf, transform, draws) > 0
    return tf.cond(flipped, lambda: tf.reverse(image, [1]), lambda: image)


def _moved(
    images: tf.Tensor,
    flips: tf.Tensor | None,
    down: tf.Tensor,
    steps: tf.Tensor,
    most: int,
    unit: int,
) -> tf.Tensor:
    """Mirrors images, and moves them down, and right by up to `most` steps of `unit` pixels.

    Only whole rows are ever copied. The images are sorted into a group for each flip and distance,
    which is then one slice. One gather of rows moves them down, and deals the groups out again.
    """
    count, (_, height, width, depth) = tf.shape(images)[0], images.shape
    ways, halves, row = 2 * most + 1, 1 if flips is None else 2, width * depth
    groups = most - steps + (0 if flips is None else ways * flips)
    order = tf.argsort(groups)
    sizes = tf.math.unsorted_segment_sum(tf.ones_like(groups), groups, halves * ways)
    sizes = tf.reshape(sizes, [halves, ways])
    parts = []
    for half, members in enumerate(tf.split(order, tf.reduce_sum(sizes, 1), num=halves)):
        rows = tf.reshape(tf.gather(images, members), [-1, width, depth])
        rows = tf.reshape(tf.reverse(rows, [1]) if half else rows, [-1, row])
        if not most:
            parts.append(rows)
            continue
        margin = tf.zeros([tf.shape(rows)[0], most * unit * depth], images.dtype)
        rows, lengths = tf.concat([margin, rows, margin], 1), sizes[half] * height
        starts = tf.stack([tf.cumsum(lengths, exclusive=True), np.arange(ways) * unit * depth], 1)
        extents = tf.stack([lengths, [row] * ways], 1)
        parts += map(tf.slice, [rows] * ways, tf.unstack(starts), tf.unstack(extents))
    table = tf.concat([*parts, tf.zeros([1, row], images.dtype)], 0)
    own = tf.range(height) - down[:, None]
    places = tf.math.invert_permutation(order)[:, None] * height + own
    places = tf.where((own >= 0) & (own < height), places, count * height)
    return tf.reshape(tf.gather(table, places), [-1, height, width, depth])


def _shifted(images: tf.Tensor, transform: Transform, draws: Draws) -> tf.Tensor:
    down, right = (tf.cast(each, tf.int32) for each in rules.shifts(tf, transform, draws))
    flips = tf.cast(rules.flipped(tf, transform, draws), tf.int32) if transform.flip else None
    reach, unit = min(transform.shift, images.shape[2]), 1
    distances = tf.minimum(tf.abs(right), reach)
    while unit <= max(reach, 1):
        steps = tf.sign(right) * (distances // unit % _SHIFT_BASE)
        images = _moved(images, flips, down, steps, min(reach // unit, _SHIFT_BASE - 1), unit)
        flips, down, unit = None, tf.zeros_like(down), unit * _SHIFT_BASE
    return images


def _warped(images: tf.Tensor, transform: Transform, draws: Draws, method: str) -> tf.Tensor:
    size = images.shape[1:3]
    matrices = tf.pad(tf.stack(rules.matrix(tf, transform, draws, size), 1), [[0, 0], [0, 2]])
    return tf.raw_ops.ImageProjectiveTransformV3(
        images=images, transforms=matrices, output_shape=size, fill_value=0.0, interpolation=method
    )


def moved(images: tf.Tensor, transform: Transform, draws: Draws) -> tf.Tensor:
    """Step 3."""
    if not transform.warps:
        return _shifted(images, transform, draws) if transform.moves else images
    return rounded(_warped(tf.cast(images, tf.float32), transform, draws, "BILINEAR"), images.dtype)


def moved_masks(masks: tf.Tensor, transform: Transform, draws: Draws) -> tf.Tensor:
    """Step 3, by nearest neighbour."""
    if not transform.warps:
        return moved(masks, transform, draws)
    exact = tf.cast(masks, tf.float64 if masks.dtype.is_floating else tf.int64)
    return tf.cast(_warped(exact, transform, draws, "NEAREST"), masks.dtype)


def toned(images: tf.Tensor, transform: Transform, draws: Draws) -> tf.Tensor:
    """Step 4."""
    if not transform.tones:
        return images
    has_alpha = images.shape[3] in (2, 4)
    colours = images[..., :-1] if has_alpha else images
    values = tf.reshape(tf.cast(colours, tf.float32), [-1, colours.shape[1:].num_elements()])
    gain, lift = rules.tone(transform, draws)
    values = values * gain[:, None] + (tf.reduce_mean(values, 1) * lift)[:, None]
    colours = tf.reshape(rounded(values, images.dtype), [-1, *colours.shape[1:]])
    return tf.concat([colours, images[..., -1:]], 3) if has_alpha else colours


def normalised(images: tf.Tensor, transform: Transform, dtype: tf.DType) -> tf.Tensor:
    """Step 5."""
    values = scaled(images, dtype)
    if not transform.normalises:
        return values
    *_, height, width, depth = images.shape
    # Arithmetic along whole rows is several times as fast as along channels.
    gain, lift = (np.tile(each, width) for each in rules.normalising(transform, depth))
    rows = tf.reshape(values, [-1, width * depth]) * gain + lift
    return tf.reshape(rows, [images.shape[0] or -1, height, width, depth])
