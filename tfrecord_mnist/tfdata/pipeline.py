"""The one pipeline behind `input_fn` and `read_features`: queue, readers, parse, buffer, batch."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from tfrecord_mnist import limits
from tfrecord_mnist.tfdata import buffer, guard, ops, origins, randomness
from tfrecord_mnist.tfdata.ops import plain
from tfrecord_mnist.tfdata.plan import Plan, Request, make_plan

Dataset: TypeAlias = tf.data.Dataset
# Each of these calls holds a chunk of the output, so their number bounds memory.
_MOST_CHUNKS_AT_ONCE, _MOST_CHUNK_RECORDS = 8, 4096
_TABLE_BATCH = 256


def batches(
    plan: Plan,
    origin: origins.Origin,
    finish: Callable[..., Any],
    example_bytes: float | None = None,
    then: Callable[[Dataset], Dataset] = lambda values: values,
) -> Dataset:
    """Returns the batches. They are made by TensorFlow ops alone, so they go wherever it goes.

    Args:
        plan: Which records, in what order.
        origin: The files, or the preloaded set.
        finish: From the rows of one or more whole batches to their values.
        example_bytes: Of those values. If None, they cannot be cut up, and it gets one batch.
        then: A further stage for those values, before they are cut into batches.
    """
    # It draws from `plan.capacity` records, which is `min_after_dequeue + 3 * batch_size`.
    shuffle_buffer = buffer.for_plan(plan, of_numbers=isinstance(origin, origins.Table))

    def epoch(key: tf.Tensor, queue: Dataset | None = None) -> Dataset:
        queue = _file_queue(plan, key) if queue is None else queue
        records = queue.interleave(plain(origin.read), plan.readers, 1, origin.threads)
        rows = origin.parse(records)
        return shuffle_buffer.fill(rows, key)

    if plan.request.dynamic_sharding:
        epochs = epoch(tf.constant(plan.seed, tf.int64), _shared_queue(plan))
    else:
        epochs = randomness.epoch_keys(plan).flat_map(plain(epoch))
    drawn = shuffle_buffer.draw(epochs)
    if done := plan.start % plan.count:
        drawn = shuffle_buffer.skip(drawn, done)

    # Several batches go to one call, since a call costs more than the work on a small batch.
    size, per_call = _batch_sizes(plan), _batches_per_call(plan, example_bytes)
    only_full = plan.only_full_batches
    chunks = shuffle_buffer.batch(
        drawn, size * per_call, drop_remainder=only_full and per_call == 1
    )
    values = origin.values(chunks, finish, min(limits.cores(), _MOST_CHUNKS_AT_ONCE))
    return then(values).rebatch(size, only_full) if per_call > 1 else then(values).prefetch(2)


def _piece_order(plan: Plan, key: Any) -> tf.Tensor:
    numbers = tf.range(len(plan.pieces.shards), dtype=tf.int64)
    return randomness.shuffled(numbers, key, -2) if plan.request.shuffle else numbers


def _file_queue(plan: Plan, key: tf.Tensor) -> Dataset:
    """Returns one epoch's pieces: each file, or each run of records that is read by itself."""
    return Dataset.from_tensor_slices(_piece_order(plan, key))


def _shared_queue(plan: Plan) -> Dataset:
    """Returns the pieces of all epochs, from tickets that tf.data service can share out."""
    count, num_epochs = len(plan.pieces.shards), plan.request.num_epochs
    tickets = Dataset.range(count * num_epochs if num_epochs else randomness.FOREVER)
    return tickets.map(plain(lambda n: _piece_order(plan, plan.seed + n // count)[n % count]))


def _batch_sizes(plan: Plan) -> int | np.ndarray:
    """Returns the size of every batch but a short last one, or else of each."""
    share = plan.share
    if not (share.tail and share.num_batches):
        return share.batch_size
    full = np.full(share.num_batches - len(share.tail), share.batch_size)
    return np.concatenate([full, share.tail])


def _batches_per_call(plan: Plan, example_bytes: float | None) -> int:
    if not example_bytes or plan.share.tail:
        return 1
    records = min(limits.block_records(example_bytes), _MOST_CHUNK_RECORDS)
    # A power of two of batches mostly lines up with what leaves the buffer, which spares a copy.
    return 2 ** (max(1, records // plan.share.batch_size).bit_length() - 1)


def lazy_table(plan: Plan, load: Callable[[Plan], Dataset]) -> Dataset:
    """Returns the plan's records as one element, which is made when it is first asked for.

    Args:
        plan: Which records.
        load: Gives the batches of another plan, which reads those in order.
    """
    rows = plan.share.rows
    subset = slice(rows.start, rows.stop) if isinstance(rows, range) else rows
    request = Request(batch_size=_TABLE_BATCH, subset=subset)
    loaded = load(make_plan(plan.shards, request))
    table = loaded.map(plain(ops.copied)).rebatch(plan.count)
    # Knowing its length, the cache is complete without being read to its end.
    return table.apply(tf.data.experimental.assert_cardinality(1)).cache()


def cpu_replicas() -> int:
    """Returns how many replicas on CPUs the strategy in scope has, or any local one could have."""
    if tf.config.list_physical_devices("GPU"):
        return 1
    [cpu, *_] = tf.config.list_physical_devices("CPU")
    local = tf.config.get_logical_device_configuration(cpu) or [cpu]
    return max(len(local), tf.distribute.get_strategy().num_replicas_in_sync)


def _options(plan: Plan) -> tf.data.Options:
    options = tf.data.Options()
    policy = tf.data.experimental.AutoShardPolicy
    # Left to itself, auto-sharding fails on one file and shards a worker's own part again.
    sharded = plan.request.input_context is not None
    options.experimental_distribute.auto_shard_policy = policy.OFF if sharded else policy.DATA
    # Autotuning times every record at every stage, which slows the reader by a quarter.
    options.autotune.enabled = False
    # The rewrites fuse stages that are meant to run side by side.
    options.experimental_optimization.apply_default_optimizations = False
    if plan.in_blocks:  # The ops are too short to split between threads.
        options.threading.max_intra_op_parallelism = 1
    return options


def finished(dataset: Dataset, plan: Plan) -> Dataset:
    """Gives the batches their length and their options, which only the outermost may have."""
    request, count = plan.request, plan.share.num_batches
    if request.num_epochs is None:
        dataset = dataset.apply(
            tf.data.experimental.assert_cardinality(tf.data.INFINITE_CARDINALITY)
        )
    elif not request.dynamic_sharding:
        # With drop_remainder, another worker may have a step less.
        dataset = dataset.take(count) if request.drop_remainder else dataset
        dataset = dataset.apply(tf.data.experimental.assert_cardinality(count))
    dataset = dataset.with_options(_options(plan))
    if not (request.reshuffles and randomness.can_reshuffle()):
        return dataset
    epoch_batches = math.ceil(plan.count / plan.share.batch_size)
    return guard.guarded(dataset, None if request.num_epochs else epoch_batches)
