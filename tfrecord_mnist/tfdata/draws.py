"""Each example's random numbers, which follow from the seed and its place in the stream alone."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import tensorflow as tf

from tfrecord_mnist import limits
from tfrecord_mnist.images.transform import DRAWS
from tfrecord_mnist.tfdata import randomness
from tfrecord_mnist.tfdata.ops import plain
from tfrecord_mnist.tfdata.plan import Plan

Dataset: TypeAlias = tf.data.Dataset
# Philox gives four numbers for each value of its counter, so it can begin at any example.
_PHILOX, _PER_COUNT = 1, 4
_COUNTS = math.ceil(DRAWS / _PER_COUNT)
# The second word of the counter, which no shuffle uses.
_STREAM = -3
# Each call holds a chunk, so their number bounds memory.
_MOST_CALLS = 8


def _drawn(key: tf.Tensor, first: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.StatelessRandomUniformV2(
        shape=[count, _COUNTS * _PER_COUNT],
        key=tf.bitcast(tf.reshape(key, [1]), tf.uint64),
        counter=tf.bitcast(tf.stack([first * _COUNTS, _STREAM]), tf.uint64),
        alg=_PHILOX,
    )


def map_with_draws(chunks: Dataset, function: Callable[..., Any], plan: Plan) -> Dataset:
    """Calls a function with each chunk's `[count, numbers]` draws, and then the chunk's parts."""

    def count(chunk: tuple) -> tf.Tensor:
        return tf.shape(tf.nest.flatten(chunk)[0])[0]

    def step(first: tf.Tensor, chunk: tuple) -> tuple:
        return first + tf.cast(count(chunk), tf.int64), (first, chunk)

    def call(key: Any, placed: tuple) -> Any:
        first, chunk = placed
        return function(_drawn(key, first, count(chunk)), *chunk)

    request, calls = plan.request, min(limits.cores(), _MOST_CALLS)
    placed = chunks.scan(tf.constant(plan.start, tf.int64), plain(step))
    if request.dynamic_sharding:  # The service would share a second source out too.
        fixed = plain(lambda *each: call(tf.constant(plan.seed, tf.int64), each))
        return placed.map(fixed, calls, deterministic=True)
    renewed = not (request.num_epochs is None and request.is_pinned)
    key = randomness.iterator_key(plan.seed, renewed=renewed)
    keys = key.flat_map(plain(lambda key: Dataset.from_tensors(key).repeat()))
    return Dataset.zip(keys, placed).map(plain(call), calls, deterministic=True)
