"""The shuffle buffer. It takes blocks of rows, and gives the rows in a new order.

`fill` runs within each epoch, `draw` on all epochs in turn, and `batch` groups what was drawn.
"""

from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from tfrecord_mnist.tfdata import hands, ops, randomness
from tfrecord_mnist.tfdata.ops import plain
from tfrecord_mnist.tfdata.plan import Plan

Dataset: TypeAlias = tf.data.Dataset
# Reading further ahead only pushes the blocks out of the processor's cache.
_STEPS_AHEAD = 4


class Buffer:
    """Keeps the order, and is the base of those that change it."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def fill(self, blocks: Dataset, key: tf.Tensor) -> Dataset:
        return blocks

    def draw(self, epochs: Dataset) -> Dataset:
        return epochs

    def skip(self, drawn: Dataset, count: int) -> Dataset:
        """Drops the first rows."""

        def step(left: tf.Tensor, block: tuple) -> tuple:
            dropped = tf.minimum(left, length := ops.length(block))
            return left - dropped, ops.gather(block, tf.range(dropped, length))

        return drawn.scan(tf.constant(count, tf.int64), plain(step))

    def batch(self, drawn: Dataset, sizes: int | np.ndarray, *, drop_remainder: bool) -> Dataset:
        return drawn.rebatch(sizes, drop_remainder)


class Singly(Buffer):
    """TensorFlow's own buffer, which moves large records without copying them."""

    def fill(self, blocks: Dataset, key: tf.Tensor) -> Dataset:
        return randomness.shuffle_singly(
            blocks.prefetch(_STEPS_AHEAD).unbatch(), self._plan.capacity, key
        )

    def skip(self, drawn: Dataset, count: int) -> Dataset:
        return drawn.skip(count)

    def batch(self, drawn: Dataset, sizes: int | np.ndarray, *, drop_remainder: bool) -> Dataset:
        if isinstance(sizes, int):
            return drawn.batch(sizes, drop_remainder)
        return drawn.batch(sizes[0]).rebatch(sizes)


class Whole(Buffer):
    """Holds a whole epoch of small records."""

    def fill(self, blocks: Dataset, key: tf.Tensor) -> Dataset:
        def shuffled(*rows: tf.Tensor) -> tuple:
            return ops.gather(rows, randomness.shuffled(tf.range(self._plan.count), key, 0))

        return blocks.rebatch(self._plan.count).map(plain(shuffled))


class _InOneTensor:
    """Slots for so little that copying all of them at each step costs less than a list would."""

    def __init__(self, slots: int, hand: tf.TensorSpec) -> None:
        self.empty = tf.zeros([slots, *hand.shape], hand.dtype)

    def take(self, held: tf.Tensor, slots: tf.Tensor) -> tf.Tensor:
        return tf.gather(held, slots)

    def put(self, held: tf.Tensor, slots: tf.Tensor, new: tf.Tensor) -> tf.Tensor:
        return tf.tensor_scatter_nd_update(held, slots[:, None], new)


class _InAList:
    """Slots that are a tensor each, so that no step touches the hands that wait."""

    def __init__(self, slots: int, hand: tf.TensorSpec) -> None:
        self._kind = {"element_shape": hand.shape.as_list(), "element_dtype": hand.dtype}
        self.empty = tf.raw_ops.TensorListReserve(num_elements=slots, **self._kind)

    def take(self, held: tf.Tensor, slots: tf.Tensor) -> tf.Tensor:
        return tf.raw_ops.TensorListGather(input_handle=held, indices=slots, **self._kind)

    def put(self, held: tf.Tensor, slots: tf.Tensor, new: tf.Tensor) -> tf.Tensor:
        return tf.raw_ops.TensorListScatterIntoExistingList(
            input_handle=held, tensor=new, indices=slots
        )


class InHands(Buffer):
    """The buffer that `hands` describes. Row numbers pass it in fewer steps, in the same order."""

    def __init__(self, plan: Plan, layout: hands.Layout, *, of_numbers: bool) -> None:
        super().__init__(plan)
        self._layout, light = layout, of_numbers or layout.deal == 1
        self._store = _InOneTensor if light else _InAList
        self._size = layout.stride if light else layout.deal
        self._steps = tf.constant(layout.steps(self._size), tf.int32)
        self._patterns = tf.constant(hands.patterns(layout.deal, layout.hand))

    def fill(self, blocks: Dataset, key: tf.Tensor) -> Dataset:
        """Pairs each step of the epoch with the rows that arrive in it."""
        arrivals = blocks.rebatch(self._size)
        none = Dataset.from_tensors(ops.no_rows(arrivals.element_spec)).repeat()
        steps, keys = Dataset.from_tensor_slices(self._steps), Dataset.from_tensors(key).repeat()
        return Dataset.zip(steps, keys, arrivals.concatenate(none))

    def _mixed(self, rows: tuple, count: tf.Tensor, slots: tf.Tensor, key: Any, pad: int) -> tuple:
        """Mixes `count` rows within each deal, by the pattern that the deal's first slot picks."""
        deal, hand = self._layout.deal, self._layout.hand
        if deal == 1:
            return rows
        picks = (slots[:: deal // hand] + tf.cast(key % 2**30, tf.int32)) % hands.PATTERNS
        places = tf.gather(self._patterns, picks)
        if self._size > deal:
            places += tf.range(tf.size(picks))[:, None] * deal
        places = tf.reshape(places, [-1])

        def short() -> tf.Tensor:
            present = tf.gather(places, tf.where(places < count)[:, 0])
            return tf.pad(present, [[0, -count % pad]])

        return ops.gather(rows, tf.cond(tf.equal(count % deal, 0), lambda: places, short))

    def draw(self, epochs: Dataset) -> Dataset:
        hand = self._layout.hand
        rows = [tf.TensorSpec(each.shape[1:], each.dtype) for each in epochs.element_spec[2]]
        stores = [
            self._store(self._layout.slots, tf.TensorSpec([hand, *row.shape], row.dtype))
            for row in rows
        ]

        def step(held: tuple, arrival: tuple) -> tuple:
            numbers, key, new = arrival
            pool, draw, start, leaving, refilled, fresh, fresh_stop, count = tf.unstack(numbers)
            order = randomness.shuffled(tf.range(pool), key, tf.cast(draw, tf.int64))
            out = tf.slice(tf.concat([order, [pool]], 0), [start], [leaving])
            into = tf.concat([out[:refilled], tf.range(fresh, fresh_stop)], 0)
            dealt = self._mixed(new, tf.shape(new[0])[0], into, key, hand)
            left, kept = [], []
            for store, row, slots, each in zip(stores, rows, held, dealt, strict=True):
                left.append(tf.reshape(store.take(slots, out), [leaving * hand, *row.shape]))
                with tf.control_dependencies(left[-1:]):
                    each = tf.reshape(each, [tf.size(into), hand, *row.shape])
                    kept.append(store.put(slots, into, each))
            return tuple(kept), self._mixed(tuple(left), count, out, key // 3, 1)

        empty = tuple(store.empty for store in stores)
        return epochs.prefetch(_STEPS_AHEAD).scan(empty, plain(step)).prefetch(1)


def for_plan(plan: Plan, *, of_numbers: bool) -> Buffer:
    """Returns the buffer that suits the size of the records."""
    if not plan.request.shuffle:
        return Buffer(plan)
    if not plan.in_blocks:
        return Singly(plan)
    layout = hands.Layout.of(plan.count, plan.capacity, plan.record_bytes)
    if plan.capacity == plan.count and (plan.grouped or layout.hand == 1):
        return Whole(plan)
    return InHands(plan, layout, of_numbers=of_numbers)
