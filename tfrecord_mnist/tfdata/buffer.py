"""The shuffle buffer for small records, which works on blocks of rows."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfrecord_mnist.tfdata import shuffling, transforms
from tfrecord_mnist.tfdata.plan import Plan

_COUNT = tf.TensorSpec([], tf.int64)


def _length(rows: Any) -> tf.Tensor:
    """Returns the number of rows, from whichever tensor makes that the fewest ops."""
    flat = next((each for each in rows if each.shape.rank == 1), None)
    return tf.shape(rows[0], tf.int64)[0] if flat is None else tf.size(flat, tf.int64)


def mixed(blocks: tf.data.Dataset, plan: Plan) -> tf.data.Dataset:
    """Shuffles the rows of all epochs, given in blocks of `plan.stride` that each lie in one epoch.

    The new rows join the `capacity` that wait, and a random `capacity` of them all stay. So each
    row that leaves is drawn from at least that many, until its epoch drains.
    """
    per_epoch = len(plan.rows)

    def step(state: tuple, arrival: tuple) -> tuple:
        (seen, *held), (new, key) = state, arrival
        pool = [tf.concat(pair, 0) for pair in zip(held, new, strict=True)]
        seen += _length(new)
        places = shuffling.shuffled(tf.range(_length(pool)), key, seen)
        stay = tf.sign(seen % per_epoch) * plan.capacity
        staying, leaving = (
            tuple(tf.gather(rows, part) for rows in pool) for part in tf.split(places, [stay, -1])
        )
        return (seen, *staying), leaving

    specs = transforms.resized(blocks.element_spec, None)
    nothing = [np.empty((0, *each.shape[1:]), each.dtype.as_numpy_dtype) for each in specs]
    arrivals = tf.data.Dataset.zip(blocks, shuffling.keys(plan, 1))
    initial = [plan.first_epoch * per_epoch, *nothing]
    return transforms.scanned(arrivals, step, initial, (_COUNT, *specs))


def skipped(blocks: tf.data.Dataset, count: int) -> tf.data.Dataset:
    """Drops the first `count` rows."""

    def step(state: tuple, block: tuple) -> tuple:
        length = _length(block)
        dropped = tf.minimum(state[0], length)
        kept = tf.range(dropped, length)
        return (state[0] - dropped,), tuple(tf.gather(rows, kept) for rows in block)

    return transforms.scanned(blocks, step, [count], (_COUNT,))
