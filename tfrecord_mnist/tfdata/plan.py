"""The arithmetic of a pipeline: how large its buffer is, and in which pieces the files are read."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfrecord_mnist import limits
from tfrecord_mnist.errors import DataError, flag
from tfrecord_mnist.read.order import Order
from tfrecord_mnist.store import labels
from tfrecord_mnist.store.shards import Rows, ShardSet
from tfrecord_mnist.tfdata import pieces
from tfrecord_mnist.tfdata.sharing import Share, share_of

USUAL_MIN_AFTER_DEQUEUE = 10_000
# Up to this size, copying records in blocks beats handing them on one by one.
_SMALL_RECORD_BYTES = 4608
# A set that is grouped by class, and too large to hold, is read at so many places at once.
_PLACES_AT_ONCE = 64
# A buffer that was lowered to its budget holds runs from so many places.
_RUNS_IN_BUFFER = 256
# A reader's turn costs as much as some dozens of small records.
_SHORTEST_TURN = 64


@dataclass(frozen=True, kw_only=True)
class Request(Order):
    """The arguments of `input_fn` that decide which examples each batch holds."""

    min_after_dequeue: int | None = None
    read_threads: int = 1
    input_context: Any = None
    dynamic_sharding: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_whole("read_threads", at_least=1)
        if self.min_after_dequeue is not None:
            self._require_whole("min_after_dequeue", at_least=0)
        flag("dynamic_sharding", self.dynamic_sharding)
        if self.input_context is not None and not hasattr(self.input_context, "input_pipeline_id"):
            raise ValueError(
                f"input_context must be a tf.distribute.InputContext, not {self.input_context!r}."
            )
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
        fixed = self.num_epochs is None and self.is_pinned
        return self.shuffle and not (fixed or self.dynamic_sharding)

    def preloads(self, shards: ShardSet, rows: Rows, array_bytes: int | None = None) -> bool:
        return not self.dynamic_sharding and super().preloads(shards, rows, array_bytes)


@dataclass(frozen=True, kw_only=True)
class Plan:
    """All that fixes the order. It is the same whether the set is preloaded or streamed.

    Attributes:
        request: What was asked for.
        shards: What to read.
        share: This worker's records and batches.
        record_bytes: The mean size of those records.
        blocks: Those of the shards, as their manifests cut them.
        pieces: The entries of the file queue.
        readers: How many pieces are open at once.
        turn: How many records a reader hands over before the next has its turn; None for a block.
        capacity: How many records the shuffle buffer draws from.
        grouped: Whether they arrive grouped by class.
        in_blocks: Whether the buffer takes records a block at a time, rather than singly.
    """

    request: Request
    shards: ShardSet
    share: Share
    record_bytes: float
    blocks: pieces.Blocks
    pieces: pieces.Pieces
    readers: int
    turn: int | None
    capacity: int
    grouped: bool
    in_blocks: bool

    @property
    def count(self) -> int:
        """How many records an epoch has."""
        return len(self.share.rows)

    @property
    def start(self) -> int:
        """How many examples of the endless stream come before the first batch."""
        return (self.request.start_step or 0) * self.share.batch_size * self.share.replicas

    @property
    def seed(self) -> int:
        """A number of 62 bits that differs between workers."""
        seeds = np.random.SeedSequence([self.request.seed or 0, self.share.worker])
        return int(seeds.generate_state(1, np.uint64)[0] >> 2)

    @property
    def only_full_batches(self) -> bool:
        return self.request.drop_remainder or self.request.num_epochs is None


def _capacity(request: Request, fitting: int) -> int:
    """Returns the size of the buffer, given how many records fit the default one."""
    asked = request.min_after_dequeue
    # Three spare batches keep the readers busy while one is being drawn.
    capacity = (USUAL_MIN_AFTER_DEQUEUE if asked is None else asked) + 3 * request.batch_size
    return min(capacity, fitting) if asked is None else capacity


def _refuse_if_unmixable(shards: ShardSet, cut: pieces.Pieces, capacity: int) -> None:
    compressed = np.array([shard.entry.compression is not None for shard in shards.shards])
    counts = (cut.highs - cut.lows)[compressed[cut.shards]]
    if len(cut.shards) < _PLACES_AT_ONCE and (counts > capacity).any():
        raise DataError(
            f"The records in {shards} are grouped by class, and can be neither held in memory nor, "
            "being compressed, read at many places at once. Shuffle them once, with "
            "convert_to_tfrecords --source FILES --directory NEW --shuffle; or pass a "
            "min_after_dequeue of your own, which is obeyed."
        )


def make_plan(
    shards: ShardSet, request: Request, *, label_key: str | None = None, split_ways: int = 1
) -> Plan:
    """Plans a pipeline.

    Args:
        shards: What to read.
        request: How.
        label_key: The key by which the records might be grouped; None for any.
        split_ways: How many replicas tf.distribute may split each batch over, unasked.
    """
    ways = 1 if request.dynamic_sharding else split_ways
    share = share_of(request.rows(shards), request, request.input_context, ways)
    count, record_bytes = len(share.rows), shards.bytes_of(share.rows) / len(share.rows)
    fitting = max(1, int(limits.BUFFER_BYTES / record_bytes))
    capacity = min(_capacity(request, fitting), count)
    in_blocks = record_bytes <= _SMALL_RECORD_BYTES and not request.dynamic_sharding
    readers = request.read_threads if request.shuffle else 1

    span = range(share.rows[0], share.rows[-1] + 1)
    partial = request.shuffle and capacity < count
    grouped = request.shuffle and labels.grouped(shards, label_key, span)
    # A buffer that was lowered to fit its budget is made up for by the order of reading.
    scattered = grouped or (partial and capacity < _capacity(request, count))
    compressed = any(shard.entry.compression for shard in shards.shards)
    if grouped and count * record_bytes <= limits.PRELOAD_BYTES:
        capacity, scattered = count, False
    elif grouped and compressed and count <= fitting:
        capacity, scattered, in_blocks = count, False, False  # Singly, it is held only once.
    elif not partial:
        scattered = False
    elif grouped or (scattered and compressed):
        readers = max(readers, _PLACES_AT_ONCE)

    blocks = pieces.blocks_of(shards, share.rows)
    wanted = _PLACES_AT_ONCE if request.dynamic_sharding else 1
    if scattered:
        wanted = count if grouped else max(_RUNS_IN_BUFFER * count // capacity, _RUNS_IN_BUFFER)
    cut = pieces.cut(shards, share.rows, blocks, wanted)
    if grouped and scattered and request.min_after_dequeue is None:
        _refuse_if_unmixable(shards, cut, capacity)
    readers = min(readers, len(cut.shards))
    # The buffer should hold a turn of every reader.
    turn = max(math.ceil(capacity / readers), _SHORTEST_TURN if in_blocks else 1)
    longest = min(blocks.records.max(), (cut.highs - cut.lows).max())
    return Plan(
        request=request,
        shards=shards,
        share=share,
        record_bytes=record_bytes,
        blocks=blocks,
        pieces=cut,
        readers=readers,
        turn=turn if readers > 1 and turn < longest else None,
        capacity=capacity,
        grouped=grouped,
        in_blocks=in_blocks,
    )
