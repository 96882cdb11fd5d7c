"""Reading a piece of a file, block by block. No record leaves before its block is checked.

There are two routes, which give the same records. The fast one takes a block's bytes as one string.
It cannot seek, so its plain twin, TensorFlow's record reader, serves the rest.
"""

import functools
import os
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from tfrecord_mnist.format.framing import FOOTER_BYTES, FRAME_BYTES, HEADER_BYTES
from tfrecord_mnist.format.strings import starts_of
from tfrecord_mnist.store.shards import places_of
from tfrecord_mnist.tfdata import ops
from tfrecord_mnist.tfdata.ops import lookup, plain
from tfrecord_mnist.tfdata.plan import Plan

Dataset: TypeAlias = tf.data.Dataset
_LOCAL_BUFFER_BYTES, _REMOTE_BUFFER_BYTES = 2**18, 2**23
# The fast route keeps the size of each record in memory, where they differ.
_MOST_SIZES = 2**24
# Reading so many blocks again, to get to a short last one, costs as much as its plain route.
_MOST_BLOCKS_TO_REREAD = 12
# A dataset holds only the paths of its copies, and may outlive every Python object that made it.
# So they stay in the cache for as long as this does, which is until the process ends.
_PROCESS = type("Process", (), {})()
_NOT_AS_DESCRIBED = (
    "cannot be read, is damaged, or is not the file that its manifest describes. If it was "
    "converted again, open it again; else run `tfrecord_mnist verify`."
)
_MANIFEST_CHANGED = (
    "has another manifest than when it was opened: it was indexed or converted again. Reopen it."
)


def _fingerprint(data: tf.Tensor) -> tf.Tensor:
    return tf.reshape(tf.bitcast(tf.fingerprint(tf.reshape(data, [1])), tf.int64), [])


def _strings(variant: tf.Tensor) -> Dataset:
    # One op declares its result's type wrongly, which logs a warning; reshaping drops that.
    return tf.data.experimental.from_variant(tf.reshape(variant, []), tf.TensorSpec([], tf.string))


def _numbered(first: Any, stop: Any, blocks: Dataset, empty: Any) -> Dataset:
    """Pairs the blocks with their numbers. What could not be read is `empty`, and fails its check.

    TensorFlow's own errors name no file, and it takes some damage for the end of the file.
    """
    numbers = Dataset.range(first, stop)
    read = Dataset.zip(numbers, blocks).ignore_errors(log_warning=True)  # The numbers bound it.
    nothing = Dataset.from_tensors((tf.constant(-1, tf.int64), empty)).repeat()
    return Dataset.zip(numbers, read.concatenate(nothing))


def _fast_blocks(plan: Plan, local: bool) -> tuple[np.ndarray, np.ndarray]:
    """Returns for each piece the first block that goes the fast way, and the one after the last."""
    blocks, cut = plan.blocks, plan.pieces
    entries = [shard.entry for shard in plan.shards.shards]
    window, size, record_bytes, compressed = np.array(
        [(e.window or 0, e.stream_bytes, e.record_bytes or 0, bool(e.compression)) for e in entries]
    )[cut.shards].T
    first, stop = (blocks.shards.searchsorted(cut.shards, side) for side in ("left", "right"))
    whole, rest = np.divmod(size, np.maximum(window, 1))
    # A record has to end in every window.
    suits = (window > 0) & (record_bytes <= window) & (stop - first == whole + (rest > 0))
    suits &= (record_bytes > 0) | (plan.in_blocks and blocks.records.sum() <= _MOST_SIZES)
    suits &= np.bincount(cut.shards)[cut.shards] == 1
    # It gets to a block by reading all before it, which is cheap on a local disk.
    worth = (cut.stop_blocks - cut.first_blocks) * (record_bytes > 0) * local
    suits &= (compressed > 0) | (cut.first_blocks - first <= worth + (worth > 0))
    starts = np.where(suits & (compressed > 0), first, cut.first_blocks)
    to_the_end = (compressed > 0) | (local & (whole <= _MOST_BLOCKS_TO_REREAD))
    stops = np.minimum(cut.stop_blocks, np.where(to_the_end, stop, first + whole))
    return starts, np.where(suits, stops, starts)


class Reader:
    """Makes the dataset of a piece's records, in blocks.

    Args:
        plan: What to read.
        framed: Whether a block is a uint8 matrix with a whole framed record in each row, which
            needs records of one size. Otherwise it is a vector of payloads.
    """

    def __init__(self, plan: Plan, *, framed: bool) -> None:
        self._plan, self._framed = plan, framed
        served = tf.io.gfile.get_registered_schemes()
        plan.shards.download(plan.share.rows, but=served, holder=_PROCESS)
        blocks, cut, shards = plan.blocks, plan.pieces, plan.shards.shards
        self._entries = [shards[number].entry for number in np.unique(cut.shards).tolist()]
        self.local = not any(shards[number].is_remote for number in set(cut.shards.tolist()))
        sizes = {entry.record_bytes for entry in self._entries}
        self._record_bytes = sizes.pop() if len(sizes) == 1 else None
        self._buffer_bytes = _LOCAL_BUFFER_BYTES if self.local else _REMOTE_BUFFER_BYTES
        fast_from, plain_from = _fast_blocks(plan, self.local)
        fast = fast_from < plain_from
        self._any_fast, self._any_plain = fast.any(), (plain_from < cut.stop_blocks).any()
        lows, highs = (
            places_of(blocks.firsts + more, plan.share.rows) for more in (0, blocks.records)
        )
        rows, ends = plan.share.rows, blocks.firsts + blocks.records
        self._numbers = (lambda at: at + rows.start) if isinstance(rows, range) else lookup(rows)
        read = ends[cut.stop_blocks - 1] - blocks.firsts[fast_from]
        self._all_wanted = isinstance(rows, range) and (read == cut.highs - cut.lows).all()
        self._piece = _Columns(
            shard=cut.shards,
            low=cut.lows,
            high=cut.highs,
            fast_from=fast_from,
            plain_from=plain_from,
            stop=cut.stop_blocks,
        )
        self._block = _Columns(**blocks._asdict(), low=lows, high=highs)
        origins = [
            s.described_by if s.entry.blocks is None and not s.copy else None for s in shards
        ]
        self._any_old = any(origins)
        self._shard = _Columns(
            path=np.array([os.fsencode(shard.file) for shard in shards], object),
            compression=np.array([(s.entry.compression or "").upper() for s in shards], object),
            window=np.array([shard.entry.window or 1 for shard in shards]),
            size=np.array([shard.entry.stream_bytes for shard in shards]),
            manifest=np.array([os.fsencode(each[0] if each else "") for each in origins], object),
            described=np.array([each[1] if each else 0 for each in origins], "u8").view("i8"),
        )
        if self._any_fast and not self._record_bytes:
            self._sizes_from, self._sizes = self._record_sizes(np.unique(cut.shards[fast]))

    def _record_sizes(self, numbers: np.ndarray) -> tuple[Any, tf.Tensor]:
        """Returns the sizes of all records in those shards, and where each block's begin."""
        blocks, shards = self._plan.blocks, self._plan.shards.shards
        sizes = np.concatenate([shards[number].sizes() for number in numbers.tolist()])
        starts = starts_of(blocks.records * np.isin(blocks.shards, numbers))
        return lookup(starts), tf.constant(
            sizes.view(np.int32) if sizes.itemsize == 4 else sizes.astype(np.int32)
        )

    def _checked(self, piece: tf.Tensor, valid: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
        path = self._shard.path(self._piece.shard(piece))
        return ops.asserted(valid, [path, _NOT_AS_DESCRIBED], value)

    def _wanted(self, piece: tf.Tensor, block: tf.Tensor, records: tf.Tensor) -> tf.Tensor:
        """Returns a copy of those records of a block that belong to the piece."""
        low = tf.maximum(self._block.low(block), self._piece.low(piece))
        high = tf.maximum(tf.minimum(self._block.high(block), self._piece.high(piece)), low)
        return tf.gather(records, self._numbers(tf.range(low, high)) - self._block.firsts(block))

    def _cut_up(self, block: tf.Tensor, data: tf.Tensor) -> tf.Tensor:
        """Returns the records in a block's bytes."""
        if self._framed:
            return tf.reshape(tf.io.decode_raw(data, tf.uint8), [-1, self._record_bytes])
        count = self._block.records(block)
        if self._record_bytes:
            sizes = tf.fill([count], self._record_bytes)
        else:
            sizes = tf.slice(self._sizes, [self._sizes_from(block)], [count])
        starts = tf.cumsum(sizes, exclusive=True) + HEADER_BYTES
        return tf.strings.substr(data, starts, sizes - FRAME_BYTES)

    def _windows(self, shard: tf.Tensor, first: Any, stop: Any) -> tuple[tf.Tensor, Dataset]:
        """Returns a file's odd bytes, and a window for each of some blocks."""
        compression, window = self._shard.compression(shard), self._shard.window(shard)
        size, skipped = self._shard.size(shard), self._block.offsets(first) // window
        rest = size % window

        def fixed(length: Any, header: Any, footer: Any) -> Dataset:
            variant = tf.raw_ops.FixedLengthRecordDatasetV2(
                filenames=self._shard.path(shard),
                header_bytes=header,
                record_bytes=length,
                footer_bytes=footer,
                buffer_size=self._buffer_bytes,
                compression_type=compression,
            )
            return _strings(variant)

        # A short last window needs a reader of its own, which would decompress the whole file
        # again. So a compressed file's odd bytes come from its front, and its windows run ahead.
        head, front = tf.constant(""), tf.constant(0, tf.int64)
        if any(entry.compression for entry in self._entries):
            front = tf.where(tf.equal(compression, ""), front, rest)
            read = _numbered(0, 1, fixed(tf.maximum(front, 1), 0, 0).take(tf.sign(front)), "")
            head = read.get_single_element()[1][1]
        windows = fixed(window, front + skipped * window, rest - front)
        last = fixed(tf.maximum(rest, 1), size - rest, 0).take(tf.sign(rest - front))
        return head, _numbered(first, stop, windows.concatenate(last), "")

    def _fast(self, piece: tf.Tensor) -> Dataset:
        shard, first, stop = (self._piece[n](piece) for n in ("shard", "fast_from", "plain_from"))
        head, blocks = self._windows(shard, first, stop)

        def realigned(carried: tf.Tensor, arrival: tuple) -> tuple:
            block, (_, window) = arrival
            data, size = tf.strings.join([carried, window]), self._block.sizes(block)
            size = tf.minimum(tf.cast(size, tf.int32), tf.strings.length(data))
            own = tf.strings.substr(data, 0, size)
            return tf.strings.substr(data, size, -1), (block, (block, own))

        def checked(block: tf.Tensor, found: tuple) -> tuple:
            valid = tf.equal(_fingerprint(found[1]), self._block.framed(block))
            records = self._cut_up(block, self._checked(piece, valid, found[1]))
            return (records if self._all_wanted else self._wanted(piece, block, records),)

        if any(entry.compression or not entry.record_bytes for entry in self._entries):
            blocks = blocks.prefetch(1).scan(head, plain(realigned))
        return blocks.map(plain(checked))

    def _plain(self, piece: tf.Tensor) -> Dataset:
        shard, first, stop = (self._piece[name](piece) for name in ("shard", "plain_from", "stop"))
        numbers = tf.range(first, tf.maximum(first, stop))
        counts = self._block.records(numbers)
        variant = tf.raw_ops.TFRecordDatasetV2(
            filenames=self._shard.path(shard),
            compression_type=self._shard.compression(shard),
            buffer_size=self._buffer_bytes,
            byte_offsets=self._block.offsets(tf.minimum(first, stop - 1)),
        )
        records = _strings(variant)
        counts = tf.concat([counts, [1]], 0)
        # Large records are moved into their block singly, since cutting a batch would copy them.
        blocks = records.batch(counts[0] if self._plan.in_blocks else 1).rebatch(counts)
        found = _numbered(first, stop, blocks, np.empty(0, object))
        return Dataset.zip(Dataset.from_tensors(piece).repeat(), found)

    def check_plain(self, piece: tf.Tensor, numbered: tuple) -> tuple[tf.Tensor]:
        """Returns the records that the plain route found for a block, if they are right."""
        block, (number, records) = numbered
        data, expected = tf.strings.reduce_join(records), self._block.payloads(block)
        valid = tf.equal(tf.size(records, tf.int64), self._block.records(block))
        valid &= tf.equal(number, block)
        valid &= tf.equal(expected, 0) | tf.equal(_fingerprint(data), expected)
        if self._framed:
            payloads = tf.io.decode_raw(self._checked(piece, valid, data), tf.uint8)
            payloads = tf.reshape(payloads, [-1, (self._record_bytes or 0) - FRAME_BYTES])
            records = tf.pad(payloads, [[0, 0], [HEADER_BYTES, FOOTER_BYTES]])
        else:
            records = self._checked(piece, valid, records)
        # A part of a batch shares its memory, which `rebatch` logs as an error.
        if self._all_wanted and (self._framed or not self._plan.in_blocks):
            return (records,)
        return (self._wanted(piece, block, records),)

    @property
    def checks_later(self) -> bool:
        """Whether the caller is to apply `check_plain`, which frees the reader's thread of it."""
        return self._all_wanted and not (self._any_fast or self._plan.turn)

    def _if_manifest_unchanged(self, piece: tf.Tensor) -> tf.Tensor:
        """Stands in for the fingerprints that an older manifest lacks."""
        shard = self._piece.shard(piece)
        path, expected = self._shard.manifest(shard), self._shard.described(shard)
        found = tf.cond(
            tf.equal(expected, 0), lambda: expected, lambda: _fingerprint(tf.io.read_file(path))
        )
        message = [self._shard.path(shard), _MANIFEST_CHANGED]
        return ops.asserted(tf.equal(found, expected), message, piece)

    def __call__(self, piece: tf.Tensor) -> Dataset:
        piece = self._if_manifest_unchanged(piece) if self._any_old else piece
        if self.checks_later:
            return self._plain(piece)
        routes = [self._fast(piece)] if self._any_fast else []
        if self._any_plain:
            routes.append(self._plain(piece).map(plain(self.check_plain)))
        blocks = functools.reduce(Dataset.concatenate, routes)
        return blocks if self._all_wanted else blocks.filter(plain(lambda b: tf.size(b) > 0))


class _Columns(dict):
    """Some columns of numbers, each an attribute that looks one of its entries up."""

    def __init__(self, **columns: np.ndarray) -> None:
        super().__init__({name: lookup(column) for name, column in columns.items()})

    def __getattr__(self, name: str) -> Callable[[Any], tf.Tensor]:
        return self[name]
