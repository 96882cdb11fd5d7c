"""The arithmetic of a `tf.data` pipeline: what to read, in which pieces, and how to batch it."""

import math
import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tfrecord_mnist import limits
from tfrecord_mnist.errors import flag, whole_number
from tfrecord_mnist.read.order import checked_epochs, full_batches, subset_rows
from tfrecord_mnist.store import labels
from tfrecord_mnist.store.shards import ShardSet

# Up to this size, copying records within a buffer of blocks beats handling them one by one.
_SMALL_RECORD_BYTES = 4096
# Readers hand over blocks, since a hand-over between threads costs more than reading a record.
_BLOCK_BYTES, _MOST_BLOCK_RECORDS, _FEWEST_BLOCK_RECORDS = 2**20, 1024, 64
# For sets that are grouped by class and too large to hold.
_PLACES_AT_ONCE, _MOST_PIECES = 64, 2**17


@dataclass(frozen=True)
class Order:
    """The arguments that decide which examples each batch holds. `input_fn` describes them."""

    batch_size: int
    shuffle: bool = False
    num_epochs: int | None = 1
    min_after_dequeue: int = 0
    read_threads: int = 1
    seed: int | None = None
    drop_remainder: bool = False
    subset: slice | None = None
    start_step: int | None = None
    input_context: Any = None
    dynamic_sharding: bool = False
    # How many replicas tf.distribute may split each batch over, without `input_context`.
    split_ways: int = 1

    def __post_init__(self) -> None:
        lowest = {"batch_size": 1, "read_threads": 1, "min_after_dequeue": 0}
        lowest |= {name: 0 for name in ("seed", "start_step") if getattr(self, name) is not None}
        for name, at_least in lowest.items():
            object.__setattr__(
                self, name, whole_number(name, getattr(self, name), at_least=at_least)
            )
        for name in ("shuffle", "drop_remainder", "dynamic_sharding"):
            flag(name, getattr(self, name))
        if self.input_context is not None and not hasattr(self.input_context, "input_pipeline_id"):
            raise ValueError(
                f"input_context must be a tf.distribute.InputContext, not {self.input_context!r}."
            )
        checked_epochs(self.num_epochs)
        if self.start_step and self.num_epochs is not None:
            raise ValueError(
                "start_step needs num_epochs=None: a finite dataset has a new order each time it "
                "is iterated, so it has no place to resume at. Use .take(steps) to end it."
            )
        if self.dynamic_sharding and (self.start_step or self.input_context):
            raise ValueError(
                "With dynamic_sharding the service decides who reads what and when, so start_step "
                "and input_context cannot be used."
            )

    @property
    def reshuffles(self) -> bool:
        """Whether each iterator has an order of its own."""
        fixed = self.num_epochs is None and (self.seed, self.start_step) != (None, None)
        return self.shuffle and not (fixed or self.dynamic_sharding)


class Pieces(NamedTuple):
    """Runs of records, each within one shard: the entries of the file-name queue."""

    shards: np.ndarray
    offsets: np.ndarray  # In the shard's uncompressed bytes.
    firsts: np.ndarray  # Counted from the first of the rows to read.
    counts: np.ndarray


@dataclass(frozen=True)
class Plan:
    """Attributes:
    order: As asked for.
    rows: The records that this process reads.
    pieces: Those rows, cut up for the readers.
    readers: How many pieces are open at once.
    block: How many records a reader hands over at a time.
    stride: How many records enter a buffer of blocks at a time.
    capacity: Of the shuffle buffer.
    small: Whether the buffer works on blocks.
    batch_size: Per replica.
    num_batches: None if endless or unknown.
    tail: The sizes of the closing batches, where more than the last one is short.
    start: How many examples of the endless stream come before the first batch.
    seed: Differs between workers.
    """

    order: Order
    rows: range
    pieces: Pieces
    readers: int
    block: int
    stride: int
    capacity: int
    small: bool
    batch_size: int
    num_batches: int | None
    tail: list[int]
    start: int
    seed: int

    @property
    def first_epoch(self) -> int:
        return self.start // len(self.rows)

    @property
    def written_order(self) -> bool:
        """Whether the records reach the buffer in the order of the files."""
        return not self.order.shuffle or len(self.pieces.counts) == 1


def closing_batches(own: int, batches: int, batch_size: int, replicas: int) -> list[int]:
    """Returns the sizes of the fewest closing steps that fit `own` examples with no empty batch.

    >>> closing_batches(own=8, batches=3, batch_size=4, replicas=1)
    [2, 2]
    >>> closing_batches(own=11, batches=4, batch_size=4, replicas=2)
    [2, 1]
    """
    lacking = batches * batch_size - own
    count = replicas * math.ceil(lacking / (replicas * (batch_size - 1))) if lacking else 0
    left = count * batch_size - lacking
    return [left // count + (index < left % count) for index in range(count)]


def _splittable_tail(examples: int, batch_size: int, ways: int) -> list[int]:
    """Returns other sizes for the last two batches, if splitting the last leaves a replica none.

    tf.distribute gives each replica the rounded-up share, and an empty batch crashes a CPU's
    convolution.

    >>> _splittable_tail(301, 20, 2), _splittable_tail(302, 20, 2)
    ([19, 2], [])
    """
    last = examples % batch_size
    if not last or examples < batch_size or last > (ways - 1) * math.ceil(last / ways):
        return []
    moved = -last % ways
    return [batch_size - moved, last + moved] if last + moved <= batch_size else []


class _Share(NamedTuple):
    rows: range
    worker: int
    batch_size: int
    replicas: int  # On this worker.
    num_batches: int | None
    tail: list[int]


def _share(rows: range, order: Order) -> _Share:
    """Returns this worker's part of the rows, and batches of which all workers have as many."""
    context = order.input_context
    worker, workers, replicas, batch_size = 0, 1, 1, order.batch_size
    if context is not None:
        worker, workers = context.input_pipeline_id, context.num_input_pipelines
        in_sync = max(context.num_replicas_in_sync, workers)
        if batch_size % in_sync:
            raise ValueError(
                f"batch_size {batch_size} cannot be split evenly over {in_sync} replicas."
            )
        replicas, batch_size = in_sync // workers, batch_size // in_sync
    if len(rows) < workers:
        raise ValueError(f"{len(rows):,} records are too few for {workers} workers.")
    own = rows[len(rows) * worker // workers : len(rows) * (worker + 1) // workers]
    if order.num_epochs is None:
        return _Share(own, worker, batch_size, replicas, None, [])
    fewest, most = (order.num_epochs * ((len(rows) + up) // workers) for up in (0, workers - 1))
    if order.drop_remainder:
        steps = full_batches(fewest, batch_size * replicas)
        return _Share(own, worker, batch_size, replicas, steps * replicas, [])
    batches = replicas * math.ceil(most / (batch_size * replicas))
    if fewest < batches:
        raise ValueError(
            f"{len(rows):,} records cannot give each of {workers * replicas} replicas a batch of "
            f"at most {batch_size} in every step. Raise batch_size, or pass drop_remainder=True."
        )
    tail = closing_batches(order.num_epochs * len(own), batches, batch_size, replicas)
    if context is None and not order.dynamic_sharding:
        tail = _splittable_tail(most, batch_size, order.split_ways)
    return _Share(own, worker, batch_size, replicas, batches, tail if len(tail) > 1 else [])


def _pieces(shards: ShardSet, rows: range, most_records: int) -> Pieces:
    """Cuts the rows at shard borders and, where seeking is cheap, after `most_records`."""
    parts = []
    for number, shard in enumerate(shards.shards):
        first = int(shards.starts[number])
        low, high = max(rows.start - first, 0), min(rows.stop - first, shard.entry.records)
        if low < high:
            starts = np.arange(low, high, high - low if shard.entry.compression else most_records)
            offsets, counts = shards.offsets(number, starts), np.diff(starts, append=high)
            parts.append(
                (np.full(len(starts), number), offsets, starts + first - rows.start, counts)
            )
    return Pieces(*map(np.concatenate, zip(*parts, strict=True)))


def _warn_if_unmixable(shards: ShardSet, pieces: Pieces, capacity: int) -> None:
    compressed = np.array([shard.entry.compression is not None for shard in shards.shards])
    if (
        len(pieces.counts) < _PLACES_AT_ONCE
        and (pieces.counts[compressed[pieces.shards]] > capacity).any()
    ):
        warnings.warn(
            f"The labels in {shards} are grouped by class, and the set is too large to hold and, "
            "being compressed, cannot be read at many places at once. It may train badly. "
            "Shuffle it once: convert_to_tfrecords --source FILES --directory NEW --shuffle",
            stacklevel=4,
        )


def make_plan(
    shards: ShardSet, order: Order, *, label_key: str | None, held_bytes: float | None = None
) -> Plan:
    """Plans a pipeline. The result, and so the order, does not depend on whether it is preloaded.

    Args:
        shards: What to read.
        order: How.
        label_key: The key by which the records might be grouped; None for any.
        held_bytes: The size of a small record in the buffer, if it is parsed before it gets there.
    """
    share = _share(subset_rows(shards, order.subset), order)
    count, record_bytes = len(share.rows), shards.mean_record_bytes
    small = record_bytes <= _SMALL_RECORD_BYTES and not order.dynamic_sharding
    # Three spare batches keep the readers busy while one is being drawn.
    capacity = min(order.min_after_dequeue + 3 * order.batch_size, count)
    readers = order.read_threads if order.shuffle else 1
    block = max(1, min(_MOST_BLOCK_RECORDS, int(_BLOCK_BYTES / record_bytes)))
    grouped = order.shuffle and capacity < count and labels.grouped(shards, label_key, share.rows)
    if grouped and count * ((small and held_bytes) or record_bytes) <= limits.PRELOAD_BYTES:
        capacity, grouped = count, False
    most_records = count
    if grouped:
        readers = max(readers, _PLACES_AT_ONCE)
        block = min(block, math.ceil(capacity / readers))
        most_records = block * math.ceil(count / (block * _MOST_PIECES))
    elif order.dynamic_sharding:
        most_records = math.ceil(count / _PLACES_AT_ONCE)
    pieces = _pieces(shards, share.rows, most_records)
    if grouped:
        _warn_if_unmixable(shards, pieces, capacity)
    readers = min(readers, len(pieces.counts))
    if order.shuffle and readers > 1:  # The buffer should hold a block from every reader.
        share_of_buffer = max(math.ceil(capacity / readers), _FEWEST_BLOCK_RECORDS if small else 1)
        block = min(block, share_of_buffer)
    block = min(block, math.ceil(pieces.counts.mean()))
    seeds = np.random.SeedSequence([order.seed or 0, share.worker])
    return Plan(
        order=order,
        rows=share.rows,
        pieces=pieces,
        readers=readers,
        block=block,
        # A third more than the buffer keeps, so that the first step already gives a batch.
        stride=max(capacity + capacity // 3, readers * block),
        capacity=capacity,
        small=small,
        batch_size=share.batch_size,
        num_batches=None if order.dynamic_sharding else share.num_batches,
        tail=share.tail,
        start=(order.start_step or 0) * share.batch_size * share.replicas,
        seed=int(seeds.generate_state(1, np.uint64)[0] >> 2),
    )
