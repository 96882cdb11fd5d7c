"""Applying a function to each example of each batch, on all cores."""

from collections.abc import Callable
from typing import Any, TypeAlias

import tensorflow as tf

from tfrecord_mnist import limits
from tfrecord_mnist.tfdata.ops import plain
from tfrecord_mnist.tfdata.plan import Plan

Dataset: TypeAlias = tf.data.Dataset
# A smaller batch does not repay a thread's set-up, and a larger one for each core fills memory.
_SMALL_EXAMPLE_BYTES, _SMALLEST_OWN_BATCH, _LARGEST_OWN_BATCH = 2**14, 16, 1024


def traced(function: Callable[..., Any], batches: Dataset) -> Callable[..., Any]:
    """Traces a user's function of one example: once, and out here where AutoGraph is on."""

    def of_one(spec: tf.TypeSpec) -> tf.TypeSpec:
        if rank := getattr(spec, "ragged_rank", 1) - 1:
            return tf.RaggedTensorSpec(spec.shape[1:], spec.dtype, rank)
        return tf.TensorSpec(spec.shape[1:], spec.dtype)

    specs = tf.nest.map_structure(of_one, batches.element_spec)
    concrete = tf.function(function).get_concrete_function(*specs)
    return lambda *example: concrete(*example)


def each_example(
    batches: Dataset, function: Callable[..., Any], plan: Plan, size: float
) -> Dataset:
    """Returns the same batches, with a function applied to their examples.

    Args:
        batches: Tuples of tensors, perhaps nested, as the plan sizes them.
        function: Takes one example's part of each.
        plan: Of the batches.
        size: The rough bytes of an example.
    """
    cores, batch_size = limits.cores(), plan.share.batch_size
    # Handing a small example to another thread takes longer than the work on it.
    whole = size <= _SMALL_EXAMPLE_BYTES and _SMALLEST_OWN_BATCH <= batch_size <= _LARGEST_OWN_BATCH

    ragged = any(
        isinstance(each, tf.RaggedTensorSpec) for each in tf.nest.flatten(batches.element_spec)
    )

    def mapped(examples: Dataset, calls: int | None) -> Dataset:
        done = examples.map(plain(function), calls, deterministic=calls and True)
        return (done.ragged_batch if ragged else done.batch)(batch_size, plan.only_full_batches)

    # With a tail the batches stay apart, since examples of unknown shape cannot be cut again.
    if not (whole or plan.share.tail):
        return mapped(batches.unbatch(), 2 * cores).prefetch(2)

    def one_batch(*batch: tf.Tensor) -> Dataset:
        return mapped(Dataset.from_tensor_slices(batch), None if whole else cores)

    at_once = cores if whole else 2
    return batches.interleave(plain(one_batch), at_once, 1, at_once, deterministic=True)
