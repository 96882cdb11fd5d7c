"""The one pipeline behind `input_fn` and `read_features`: queue, readers, buffer, batches."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tfrecord_mnist.format import limits
from tfrecord_mnist.format.shards import ShardSet
from tfrecord_mnist.reading import buffer, readers, transforms
from tfrecord_mnist.reading.plan import Order, Plan, make_plan

_CORES = limits.cores()
# Each of these calls holds a chunk of the output, so their number bounds memory.
_CHUNKS_AT_ONCE = min(_CORES, 8)
_MOST_CHUNK_RECORDS = 4096
_LIGHT_BYTES = 2**14


@dataclass(frozen=True)
class Stages:
    """What a pipeline does with the records, in the order of these fields. Any may be left out.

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


def _is_light(spec: Any) -> bool:
    """Tells whether examples like this are so small that a batch of them is little to hold."""
    parts = tf.nest.flatten(spec)
    return (
        all(isinstance(each, tf.TensorSpec) and each.shape.is_fully_defined() for each in parts)
        and sum(each.shape.num_elements() * each.dtype.size for each in parts) <= _LIGHT_BYTES
    )


def _apply_per_example(batches: tf.data.Dataset, plan: Plan, stages: Stages) -> tf.data.Dataset:
    assert stages.per_example
    spec = transforms.resized(batches.element_spec)
    function = transforms.trace(stages.per_example, spec, own=not stages.from_user)
    light = _is_light(function.output_structure)

    def batched(examples: tf.data.Dataset, calls: int) -> tf.data.Dataset:
        done = transforms.mapped(examples, function, calls=calls)
        done = done.batch(plan.batch_size, drop_remainder=_only_full(plan))
        return transforms.mapped(done, stages.per_batch) if stages.per_batch else done

    if not (light or plan.tail):
        return batched(transforms.unbatched(batches), 2 * _CORES).prefetch(2)

    # Handing a small example to another thread takes longer than the work on it.
    def one_batch(*batch: tf.Tensor) -> tf.data.Dataset:
        return batched(tf.data.Dataset.from_tensor_slices(batch), 0 if light else _CORES)

    at_once = _CORES if light else 2
    return transforms.interleaved(batches, one_batch, cycle=at_once, calls=at_once)


def _batches(ordered: tf.data.Dataset, plan: Plan, stages: Stages) -> tf.data.Dataset:
    skip = plan.start % len(plan.rows)
    if plan.small and plan.order.shuffle:
        ordered = buffer.mixed(ordered, plan).prefetch(1)
    if skip:
        ordered = buffer.skipped(ordered, skip) if plan.small else ordered.skip(skip)
    size = _chunk_size(plan, stages)
    values = _chunks(ordered, plan, size)
    if stages.per_chunk:
        values = _apply_per_chunk(values, stages).prefetch(2)
    if size > plan.batch_size:
        values = _as_batches(values, plan)
    return _apply_per_example(values, plan, stages) if stages.per_example else values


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
    order = Order(len(plan.rows), subset=slice(plan.rows.start, plan.rows.stop))
    return _bare(shards, make_plan(shards, order, label_key=None), stages).cache()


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
    return _bare(shards, plan, stages).with_options(settings)
