"""Where a pipeline's rows come from: the files, or a table in memory. Both give one order."""

from collections.abc import Callable
from typing import Protocol, TypeAlias

import numpy as np
import tensorflow as tf

from tfrecord_mnist.store.shards import places_of
from tfrecord_mnist.tfdata import ops
from tfrecord_mnist.tfdata.ops import plain
from tfrecord_mnist.tfdata.plan import Plan
from tfrecord_mnist.tfdata.readers import Reader

Dataset: TypeAlias = tf.data.Dataset
# From a block of records to its rows, a tuple of tensors.
Parse = Callable[[tf.Tensor], tuple]
_TURNS_AT_ONCE = 64
_PARSERS = 2


class Origin(Protocol):
    """The steps of a pipeline that depend on whether the set is preloaded."""

    # How many readers run in threads of their own; None if there is nothing to wait for.
    threads: int | None

    def read(self, piece: tf.Tensor) -> Dataset:
        """Returns a piece's records, in the turns that a reader hands over."""

    def parse(self, turns: Dataset) -> Dataset:
        """Returns what the buffer is to hold of them, as blocks of rows."""

    def values(self, chunks: Dataset, function: Callable, calls: int) -> Dataset:
        """Applies a function to the rows that have left the buffer."""


class Files:
    """Streams the records.

    Args:
        plan: What to read.
        parse: Runs ahead of the buffer. By default the records stay serialized.
        framed: Whether `parse` takes a matrix of framed records, rather than their payloads.
    """

    def __init__(self, plan: Plan, parse: Parse | None = None, *, framed: bool = False) -> None:
        self._plan, self._parse, self._reader = plan, parse, Reader(plan, framed=framed)
        # Large records from several threads fragment the heap, which costs more than they gain.
        plain_files = not any(shard.entry.compression for shard in plan.shards.shards)
        alone = plan.readers == 1 or (self._reader.local and plain_files and not plan.in_blocks)
        self.threads = None if alone else min(plan.request.read_threads, plan.readers)

    def read(self, piece: tf.Tensor) -> Dataset:
        blocks = self._reader(piece)
        return blocks.rebatch(self._plan.turn) if self._plan.turn else blocks

    def parse(self, turns: Dataset) -> Dataset:
        if self._reader.checks_later:
            turns = turns.map(plain(self._reader.check_plain), _PARSERS, deterministic=True)
        if self._parse:
            return turns.map(plain(self._parse), _PARSERS, deterministic=True)
        return turns.map(plain(ops.copied)) if self._plan.turn else turns

    def values(self, chunks: Dataset, function: Callable, calls: int) -> Dataset:
        return chunks.map(plain(function), calls, deterministic=True)


class Table:
    """Holds the rows in memory. Only their numbers pass the queue and the buffer.

    Args:
        plan: What to read.
        rows: A tuple of arrays, or a dataset whose one element is such a tuple.
    """

    threads: int | None = None

    def __init__(self, plan: Plan, rows: tuple[np.ndarray, ...] | Dataset) -> None:
        self._plan = plan
        if isinstance(rows, tuple):  # `tf.constant` would copy each array twice.
            rows = Dataset.from_tensors(tuple(tf.raw_ops.Identity(input=each) for each in rows))
        self._table = rows
        cut = plan.pieces
        if plan.turn:
            starts = [np.arange(*span, plan.turn) for span in zip(cut.lows, cut.highs, strict=True)]
        else:
            starts = [cut.lows, places_of(plan.blocks.firsts, plan.share.rows)]
        edges = np.unique(np.concatenate([*starts, [plan.count]]))
        self._edges = tf.constant(edges, tf.int32 if plan.count < 2**31 else tf.int64)
        self._first_turn = ops.lookup(edges.searchsorted(np.append(cut.lows, plan.count)))

    def read(self, piece: tf.Tensor) -> Dataset:
        return Dataset.range(self._first_turn(piece), self._first_turn(piece + 1))

    def parse(self, turns: Dataset) -> Dataset:
        def numbers(turns: tf.Tensor) -> tuple:
            starts, stops = tf.gather(self._edges, turns), tf.gather(self._edges, turns + 1)
            return (tf.ragged.range(starts, stops).values,)

        return turns.batch(_TURNS_AT_ONCE).map(plain(numbers))

    def values(self, chunks: Dataset, function: Callable, calls: int) -> Dataset:
        def of_rows(numbers: tuple, rows: tuple) -> object:
            return function(*ops.gather(rows, numbers[0]))

        pairs = Dataset.zip(chunks, self._table.repeat())
        return pairs.map(plain(of_rows), calls, deterministic=True)
