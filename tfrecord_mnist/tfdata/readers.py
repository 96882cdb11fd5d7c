"""The file-name queue and its readers, as TensorFlow ops. A block is a tuple of tensors of rows.

No block is a slice of a larger tensor: `rebatch` logs an error whenever it joins such a one.
"""

import math
import os
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfrecord_mnist.store.shards import ShardSet
from tfrecord_mnist.tfdata import shuffling, transforms
from tfrecord_mnist.tfdata.plan import Plan

# From the numbers of some pieces to their blocks.
Reader = Callable[[tf.data.Dataset], tf.data.Dataset]
# From a block of serialized records to its rows; None keeps them serialized.
Parse = Callable[[tf.Tensor], tuple] | None
_LOCAL_BUFFER_BYTES, _REMOTE_BUFFER_BYTES = 2**18, 2**23
_SPANS_AT_ONCE = 64
_FOREVER = np.iinfo(np.int64).max


def _entry(column: np.ndarray, number: Any) -> Any:
    """Returns a piece's or a shard's value, with no op if all have the same."""
    if isinstance(number, int):
        return column.item(number)
    return column.item(0) if (column == column[0]).all() else tf.gather(column, number)


def _open(path: Any, compression: Any, offset: Any, buffer_bytes: int) -> tf.data.Dataset:
    """Returns a file's records from an offset on. The op checks every CRC."""
    inputs = {"filenames": path, "compression_type": compression, "buffer_size": buffer_bytes}
    if tf.is_tensor(offset) or offset:
        # This op declares its result's type wrongly, which logs a warning; reshaping drops that.
        variant = tf.reshape(tf.raw_ops.TFRecordDatasetV2(**inputs, byte_offsets=offset), [])
    else:
        variant = tf.raw_ops.TFRecordDataset(**inputs)
    return tf.data.experimental.from_variant(variant, tf.TensorSpec([], tf.string))


def _piece_reader(shards: ShardSet, plan: Plan, parse: Parse) -> Callable[[Any], tf.data.Dataset]:
    """Returns a function from a piece's number to its blocks."""
    paths = np.array([os.fsencode(each.path) for each in shards.shards], object)
    compressions = np.array([(each.entry.compression or "").upper() for each in shards.shards], "O")
    pieces, size = plan.pieces, plan.block
    whole = pieces.counts == np.diff(shards.starts)[pieces.shards]
    stops_inside_block = (~whole & (pieces.counts > size) & (pieces.counts % size > 0)).any()

    def read(piece: Any) -> tf.data.Dataset:
        shard, count = _entry(pieces.shards, piece), _entry(pieces.counts, piece)
        path = _entry(paths, shard)
        records = _open(
            path,
            _entry(compressions, shard),
            _entry(pieces.offsets, piece),
            _LOCAL_BUFFER_BYTES if shards.local else _REMOTE_BUFFER_BYTES,
        )
        count = tf.convert_to_tensor(count, tf.int64)
        blocks = (records.take(count) if stops_inside_block else records).batch(
            tf.minimum(count, size)
        )
        # TensorFlow takes several kinds of damage for the end of the file. The empty block that
        # then follows fails the count.
        nothing = tf.data.Dataset.from_tensors(np.empty(0, object))
        left = tf.data.Dataset.range(count, 0, -size)
        counted = tf.data.Dataset.zip(left, blocks.concatenate(nothing))

        def checked(left: tf.Tensor, block: tf.Tensor) -> tuple:
            message = [path, "ended early in TensorFlow's reader. Run `tfrecord_mnist verify`."]
            wanted = tf.minimum(left, size)
            enough = tf.raw_ops.Assert(condition=tf.size(block, tf.int64) >= wanted, data=message)
            with tf.control_dependencies([enough]):  # A file that has grown gives more.
                block = tf.slice(block, tf.zeros([1], tf.int64), [wanted])
            return parse(block) if parse else (block,)

        # A lone reader leaves the parsing to another thread.
        apart = plan.readers == 1 and pieces.counts.max() > size
        return transforms.mapped(counted.prefetch(1) if apart else counted, checked)

    return read


def _piece_order(plan: Plan, key: Any, epoch: tf.Tensor) -> tf.Tensor:
    numbers = tf.range(len(plan.pieces.counts), dtype=tf.int64)
    return shuffling.shuffled(numbers, key, epoch) if plan.order.shuffle else numbers


def _epochs(plan: Plan, read: Reader, in_order: Callable[[], tf.data.Dataset]) -> tf.data.Dataset:
    """Returns all epochs in turn: blocks for `buffer` if the plan is small, else shuffled rows.

    Args:
        plan: What to read.
        read: For pieces that are shuffled.
        in_order: Gives an epoch's blocks, if they come in the written order.
    """
    order = plan.order

    def epoch(number: Any = None, key: Any = None) -> tf.data.Dataset:
        if plan.written_order:
            blocks = in_order()
        else:
            blocks = read(tf.data.Dataset.from_tensor_slices(_piece_order(plan, key, number)))
        if plan.small:
            return transforms.rebatched(blocks, plan.stride) if order.shuffle else blocks
        rows = transforms.unbatched(blocks)
        if not order.shuffle:
            return rows
        return shuffling.shuffle_singly(rows, plan.capacity, key + number)

    if plan.written_order and (plan.small or not order.shuffle):  # All epochs arrive alike.
        return epoch() if order.num_epochs == 1 else epoch().repeat(order.num_epochs)
    numbers = tf.data.Dataset.range(plan.first_epoch, order.num_epochs or _FOREVER)
    return transforms.interleaved(tf.data.Dataset.zip(numbers, shuffling.keys(plan, 0)), epoch)


def row_numbers(plan: Plan) -> tf.data.Dataset:
    """Returns what `records` would, with each record's number in its place."""
    firsts, counts = plan.pieces.firsts, plan.pieces.counts

    def spans(piece: tf.Tensor) -> tf.data.Dataset:
        first, stop = tf.gather(firsts, piece), tf.gather(firsts + counts, piece)
        starts = tf.range(first, stop, plan.block)
        return tf.data.Dataset.from_tensor_slices((starts, tf.minimum(starts + plan.block, stop)))

    def read(numbers: tf.data.Dataset) -> tf.data.Dataset:
        some = transforms.interleaved(numbers, spans, cycle=plan.readers).batch(_SPANS_AT_ONCE)
        return transforms.mapped(
            some, lambda starts, stops: (tf.ragged.range(starts, stops).values,)
        )

    def in_order() -> tf.data.Dataset:
        return tf.data.Dataset.from_tensors((tf.range(len(plan.rows), dtype=tf.int64),))

    return _epochs(plan, read, in_order)


def records(shards: ShardSet, plan: Plan, parse: Parse) -> tf.data.Dataset:
    """Returns the records of all epochs, as `_epochs` describes, through `parse` if it is given."""
    read_piece, count = _piece_reader(shards, plan, parse), len(plan.pieces.counts)
    # The readers go on while the buffer mixes a stride.
    ahead = math.ceil(plan.stride / plan.block) if plan.small and plan.order.shuffle else 2

    def read(numbers: tf.data.Dataset) -> tf.data.Dataset:
        calls = min(plan.order.read_threads, plan.readers)
        blocks = transforms.interleaved(numbers, read_piece, cycle=plan.readers, calls=calls)
        return blocks.prefetch(ahead)

    def in_order() -> tf.data.Dataset:
        # A reader that starts at an offset is serializable only inside a function.
        if count == 1 and not plan.pieces.offsets[0]:
            return read_piece(0).prefetch(ahead)
        return read(tf.data.Dataset.range(count))

    return _dealt_out(plan, read) if plan.order.dynamic_sharding else _epochs(plan, read, in_order)


def _dealt_out(plan: Plan, read: Reader) -> tf.data.Dataset:
    """Returns rows from a queue of tickets, one per piece and epoch, for a service to share out."""
    count, num_epochs = len(plan.pieces.counts), plan.order.num_epochs

    def piece(ticket: tf.Tensor) -> tf.Tensor:
        return _piece_order(plan, tf.constant(plan.seed, tf.int64), ticket // count)[ticket % count]

    tickets = tf.data.Dataset.range(count * num_epochs if num_epochs else _FOREVER)
    rows = transforms.unbatched(read(transforms.mapped(tickets, piece)))
    return shuffling.shuffle_singly(rows, plan.capacity, plan.seed) if plan.order.shuffle else rows
