"""The random parts of a pipeline, from raw ops.

TensorFlow's wrappers mix in the global seed, which the workers of one job may have set differently.
"""

from typing import Any

import tensorflow as tf

from tfrecord_mnist.tfdata import reshuffling, transforms
from tfrecord_mnist.tfdata.plan import Plan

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


def keys(plan: Plan, purpose: int) -> tf.data.Dataset:
    """Returns endless int64 keys, new for each iterator if the plan reshuffles."""
    seed, spec = plan.seed + purpose, tf.TensorSpec([], tf.int64)

    def draws() -> tf.data.Dataset:
        if not can_reshuffle():
            return _seeded(tf.raw_ops.RandomDataset, spec, seed)
        return _seeded(
            tf.raw_ops.RandomDatasetV2,
            spec,
            seed,
            seed_generator=tf.raw_ops.DummySeedGenerator(),
            rerandomize_each_iteration=True,
        )

    if plan.order.num_epochs is not None:
        return draws()
    # One element, so that tf.data service's dynamic sharding leaves all workers but one with
    # none, and fails. They would otherwise all serve the same batches.
    if plan.order.reshuffles and can_reshuffle():
        once = reshuffling.first_fixed(draws, seed)
    else:
        once = tf.data.Dataset.from_tensors(tf.constant(seed, tf.int64))
    return transforms.interleaved(once, lambda key: tf.data.Dataset.from_tensors(key).repeat())
