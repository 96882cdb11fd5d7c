"""The one pipeline behind `input_fn` and `read_features`: queue, readers, buffer, batches."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tfrecord_mnist import limits
from tfrecord_mnist.store.shards import ShardSet
from tfrecord_mnist.tfdata import buffer, readers, reshuffling, shuffling, transforms
from tfrecord_mnist.tfdata.plan import Order, Plan, make_plan

_CORES = limits.cores()
# Each of these calls holds a chunk of the output, so their number bounds memory.
_CHUNKS_AT_ONCE = min(_CORES, 8)
_MOST_CHUNK_RECORDS = 4096
_TABLE_BATCH = 256
# A smaller batch does not repay a thread's set-up, and a larger one for each core fills memory.
_SMALL_EXAMPLE_BYTES, _SMALLEST_OWN_BATCH, _LARGEST_OWN_BATCH = 2**14, 16, 1024


@dataclass(frozen=True)
class Stages:
    """What a pipeline does with the records, in order. It needs `per_chunk` or `per_example`.

    Attributes:
        table: The preloaded rows: a tuple of arrays, or a dataset whose one element is such a
            tuple. The buffer then works on row numbers, and `parse` is not used.
        parse: From a block of serialized records to a tuple of rows, ahead of the buffer.
        per_chunk: From the rows of one or more whole batches to their values.
        example_bytes: Of those values. If None, they cannot be cut up, and a chunk is one batch.
        per_example: Applied to single examples.
        from_user: Whether that runs a user's code, which needs AutoGraph and may use any device.
        per_batch: Applied once those are batched.
    """

    table: tuple[np.ndarray, ...] | tf.data.Dataset | None = None
    parse: Callable[[tf.Tensor], tuple] | None = None
    per_chunk: Callable[..., Any] | None = None
    example_bytes: float | None = None
    per_example: Callable[..., Any] | None = None
    from_user: bool = False
    per_batch: Callable[..., Any] | None = None


def cpu_replicas() -> int:
    """Returns how many replicas on CPUs the strategy in scope has, or any local one could have."""
    if tf.config.list_physical_devices("GPU"):
        return 1
    [cpu, *_] = tf.config.list_physical_devices("CPU")
    local = tf.config.get_logical_device_configuration(cpu) or [cpu]
    return max(len(local), tf.distribute.get_strategy().num_replicas_in_sync)


def _only_full(plan: Plan) -> bool:
    return plan.order.drop_remainder or plan.order.num_epochs is None


def _as_batches(blocks: tf.data.Dataset, plan: Plan) -> tf.data.Dataset:
    if not plan.tail:
        return transforms.rebatched(blocks, plan.batch_size, drop_remainder=_only_full(plan))
    assert plan.num_batches
    full = np.full(plan.num_batches - len(plan.tail), plan.batch_size)
    return transforms.rebatched(blocks, np.concatenate([full, plan.tail]))


def _chunk_size(plan: Plan, stages: Stages) -> int:
    """Several batches go to one call, since the call costs more than the work on a small batch."""
    if not stages.example_bytes or plan.tail:
        return plan.batch_size
    records = min(limits.block_records(stages.example_bytes), _MOST_CHUNK_RECORDS)
    return plan.batch_size * max(1, records // plan.batch_size)


def _chunks(ordered: tf.data.Dataset, plan: Plan, size: int) -> tf.data.Dataset:
    """Groups blocks, or the single rows of large records, into chunks of whole batches."""
    if size > plan.batch_size:
        return transforms.rebatched(ordered, size) if plan.small else ordered.batch(size)
    if plan.small or plan.tail:
        return _as_batches(ordered if plan.small else ordered.batch(size), plan)
    return ordered.batch(size, drop_remainder=_only_full(plan))


def _apply_per_chunk(chunks: tf.data.Dataset, stages: Stages) -> tf.data.Dataset:
    per_chunk, table = stages.per_chunk, stages.table
    assert per_chunk

    def gathered(numbers: tuple, table: tuple) -> Any:
        return per_chunk(*(tf.gather(rows, numbers[0]) for rows in table))

    function = per_chunk
    if isinstance(table, tf.data.Dataset):
        chunks, function = tf.data.Dataset.zip(chunks, table.repeat()), gathered
    elif table is not None:
        tensors = tuple(map(tf.constant, table))
        function = lambda numbers: gathered((numbers,), tensors)  # noqa: E731
    return transforms.mapped(chunks, function, calls=_CHUNKS_AT_ONCE)


def _suits_one_thread(plan: Plan, spec: Any) -> bool:
    """Tells whether a thread should take a whole batch of examples like this, rather than one.

    Handing a small example to another thread takes longer than the work on it.
    """
    parts = tf.nest.flatten(spec)
    if not all(isinstance(each, tf.TensorSpec) and each.shape.is_fully_defined() for each in parts):
        return False
    size = sum(each.shape.num_elements() * each.dtype.size for each in parts)
    return (
        plan.small
        and size <= _SMALL_EXAMPLE_BYTES
        and _SMALLEST_OWN_BATCH <= plan.batch_size <= _LARGEST_OWN_BATCH
    )


def _apply_per_example(rows: tf.data.Dataset, plan: Plan, stages: Stages) -> tf.data.Dataset:
    """Takes blocks, or the single rows of large records that no `per_chunk` has seen."""
    assert stages.per_example
    singly = not (plan.small or stages.per_chunk)
    spec = rows.element_spec if singly else transforms.resized(rows.element_spec)
    function = transforms.trace(stages.per_example, spec, own=not stages.from_user)
    whole = _suits_one_thread(plan, function.output_structure)

    def batched(examples: tf.data.Dataset, calls: int) -> tf.data.Dataset:
        done = transforms.mapped(examples, function, calls=calls)
        done = done.batch(plan.batch_size, drop_remainder=_only_full(plan))
        return transforms.mapped(done, stages.per_batch) if stages.per_batch else done

    # With a tail the batches are cut first, since examples of unknown shape cannot be recut.
    if not (whole or plan.tail):
        return batched(rows if singly else transforms.unbatched(rows), 2 * _CORES).prefetch(2)

    def one_batch(*batch: tf.Tensor) -> tf.data.Dataset:
        return batched(tf.data.Dataset.from_tensor_slices(batch), 0 if whole else _CORES)

    batches = rows if stages.per_chunk else _chunks(rows, plan, plan.batch_size)
    at_once = _CORES if whole else 2
    return transforms.interleaved(batches, one_batch, cycle=at_once, calls=at_once)


def _batches(ordered: tf.data.Dataset, plan: Plan, stages: Stages) -> tf.data.Dataset:
    if plan.small and plan.order.shuffle:
        ordered = buffer.mixed(ordered, plan).prefetch(1)
    if skip := plan.start % len(plan.rows):
        ordered = buffer.skipped(ordered, skip) if plan.small else ordered.skip(skip)
    if stages.per_chunk:
        size = _chunk_size(plan, stages)
        ordered = _apply_per_chunk(_chunks(ordered, plan, size), stages).prefetch(2)
        if size > plan.batch_size:
            ordered = _as_batches(ordered, plan)
    return _apply_per_example(ordered, plan, stages) if stages.per_example else ordered


def _bare(shards: ShardSet, plan: Plan, stages: Stages) -> tf.data.Dataset:
    """Returns the batches. They are made by TensorFlow ops alone, so they go wherever it goes."""
    with tf.device("CPU"):
        if stages.table is None:
            ordered = readers.records(shards, plan, stages.parse)
        else:
            ordered = readers.row_numbers(plan)
        batches = _batches(ordered, plan, stages)
        if plan.num_batches:
            if plan.order.drop_remainder:  # Another worker may have a step less.
                batches = batches.take(plan.num_batches)
            batches = batches.apply(tf.data.experimental.assert_cardinality(plan.num_batches))
        elif plan.order.num_epochs is None:
            endless = tf.data.experimental.assert_cardinality(tf.data.INFINITE_CARDINALITY)
            batches = batches.apply(endless)
    return batches


def lazy_table(shards: ShardSet, plan: Plan, stages: Stages) -> tf.data.Dataset:
    """Returns a table that puts the plan's rows through `stages` when first asked for."""
    if len(plan.rows) * shards.mean_record_bytes <= limits.PRELOAD_BYTES:
        for _ in shards.blocks(plan.rows.start, plan.rows.stop):
            pass  # TensorFlow would find the same damage, but not name the file.
    order = Order(_TABLE_BATCH, subset=slice(plan.rows.start, plan.rows.stop))
    batches = _bare(shards, make_plan(shards, order, label_key=None), stages)
    return transforms.rebatched(batches, len(plan.rows)).cache()


def build(shards: ShardSet, plan: Plan, stages: Stages) -> tf.data.Dataset:
    """Returns the batches with their options, which only the outermost dataset may have."""
    settings = tf.data.Options()
    policy = tf.data.experimental.AutoShardPolicy
    # Left to itself, auto-sharding fails on one file and shards a worker's own part again.
    sharded = plan.order.input_context is not None
    settings.experimental_distribute.auto_shard_policy = policy.OFF if sharded else policy.DATA
    # Autotuning times every record at every stage, which slows the reader by a quarter.
    settings.autotune.enabled = False
    # Fusing stages would undo what `transforms` sets.
    settings.experimental_optimization.apply_default_optimizations = False
    if plan.small:  # The stages already run side by side, and their ops are too short to split.
        settings.threading.max_intra_op_parallelism = 1
    batches = _bare(shards, plan, stages).with_options(settings)
    if not (plan.order.reshuffles and shuffling.can_reshuffle()):
        return batches
    epoch_batches = math.ceil(len(plan.rows) / plan.batch_size)
    return reshuffling.guarded(batches, None if plan.order.num_epochs else epoch_batches)
