"""The random parts of a pipeline, from raw ops.

TensorFlow's wrappers mix in the global seed, which the workers of one job may have set differently.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from tfrecord_mnist.tfdata.ops import plain
from tfrecord_mnist.tfdata.plan import Plan

FOREVER = np.iinfo(np.int64).max
_PHILOX = 1


def shuffled(values: tf.Tensor, key: Any, step: Any) -> tf.Tensor:
    """Returns the values in an order that is fixed by two int64 numbers."""
    # The generator counts its own draws in the first word.
    counter = tf.stack([tf.constant(0, tf.int64), step])
    return tf.raw_ops.StatelessShuffle(
        value=values,
        key=tf.bitcast(tf.reshape(key, [1]), tf.uint64),
        counter=tf.bitcast(counter, tf.uint64),
        alg=_PHILOX,
    )


def _seeded(op: Any, spec: Any, seed: Any, **inputs: Any) -> tf.data.Dataset:
    specs = tf.nest.flatten(spec)
    variant = op(
        seed=seed,
        seed2=1,  # Two zeros would mean "unseeded".
        output_types=[each.dtype for each in specs],
        output_shapes=[each.shape for each in specs],
        **inputs,
    )
    return tf.data.experimental.from_variant(variant, spec)


def shuffle_singly(rows: tf.data.Dataset, capacity: int, key: Any) -> tf.data.Dataset:
    """`Dataset.shuffle`, in an order that `key` fixes."""
    return _seeded(
        tf.raw_ops.ShuffleDataset,
        rows.element_spec,
        key,
        input_dataset=tf.data.experimental.to_variant(rows),
        buffer_size=capacity,
        reshuffle_each_iteration=False,
    )


def can_reshuffle() -> bool:
    """TensorFlow 1's one-shot iterators cannot capture a seed generator."""
    return tf.executing_eagerly() or tf.inside_function()


def iterator_key(seed: int, *, renewed: bool) -> tf.data.Dataset:
    """Returns a dataset of one int64: the seed or, if `renewed`, another for each later iterator.

    Being one element, it also makes tf.data service's dynamic sharding fail, since all workers but
    one get none. They would otherwise all serve the same batches.
    """
    key = tf.data.Dataset.from_tensors(tf.constant(seed, tf.int64))
    if not (renewed and can_reshuffle()):
        return key

    def draws() -> tf.data.Dataset:
        return _seeded(
            tf.raw_ops.RandomDatasetV2,
            key.element_spec,
            seed,
            seed_generator=tf.raw_ops.DummySeedGenerator(),
            rerandomize_each_iteration=True,
        )

    first_draw = draws().take(1).get_single_element()
    pair = tf.data.Dataset.zip(key, draws())
    return pair.map(plain(lambda key, draw: key ^ draw ^ first_draw))


def epoch_keys(plan: Plan) -> tf.data.Dataset:
    """Returns an int64 for each epoch, from the one in which the first batch lies."""
    first, stop = plan.start // plan.count, plan.request.num_epochs or FOREVER

    def keys(key: tf.Tensor) -> tf.data.Dataset:
        return tf.data.Dataset.range(first, stop).map(plain(lambda epoch: key ^ epoch))

    return iterator_key(plan.seed, renewed=plan.request.reshuffles).flat_map(plain(keys))
