"""The arithmetic of the shuffle buffer for small records, which moves them in hands.

The buffer is a row of slots, each with a hand of a few records. Arriving records are dealt into
hands. Each new hand takes a random slot, and the hand that lay there leaves. Once an epoch has
arrived, the slots are emptied in a random order. With hands of one this is `shuffle_batch`.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np

from tfrecord_mnist import permutation

# A buffer up to this size is one tensor, which a step can afford to copy.
_ONE_TENSOR_BYTES = 6 * 2**20
# A hand costs as much as copying a few kilobytes, and a step as much as a few hundred.
_HANDS_PER_DEAL, _LARGEST_DEAL, _DEAL_BYTES = 64, 1024, 5 * 2**19
# A prime, so that slots of any spacing pick all the patterns.
PATTERNS = 61


@dataclass(frozen=True)
class Layout:
    """The sizes of a buffer, all in records.

    Attributes:
        count: Of an epoch.
        hand: What a slot holds.
        deal: So many neighbours are dealt into hands together.
        stride: So many arrive before the slots are shuffled anew. None is hit twice meanwhile.
        held: What the buffer holds when full, but for a last short deal.
    """

    count: int
    hand: int
    deal: int
    stride: int
    held: int

    @classmethod
    def of(cls, count: int, capacity: int, record_bytes: float) -> "Layout":
        """Returns a buffer in which every record is drawn from at least `capacity`.

        >>> Layout.of(60_000, 10_384, 891)
        Layout(count=60000, hand=16, deal=1024, stride=6144, held=18432)
        """
        if 2 * capacity * record_bytes <= _ONE_TENSOR_BYTES:
            return cls(count, 1, 1, capacity, min(2 * capacity, count))
        fitting = min(_DEAL_BYTES / record_bytes, _LARGEST_DEAL, capacity / 2)
        deal = 2 ** int(math.log2(fitting))
        stride = deal * math.ceil(capacity / (2 * deal))
        return cls(
            count, deal // _HANDS_PER_DEAL, deal, stride, min(3 * stride, count - count % deal)
        )

    @property
    def slots(self) -> int:
        """How many there are, with those for a last short deal."""
        return math.ceil((self.held + self.count % self.deal) / self.hand)

    def steps(self, size: int) -> np.ndarray:
        """Returns a row for each step of an epoch, if `size` records arrive in each.

        Its columns are pool, draw, start, leaving, refilled, fresh, fresh_stop and the rows out.
        A step shuffles the first `pool` slots, by the number `draw`, and empties `leaving` of them
        from `start` on. The new hands go to the first `refilled` of those, and then to the slots
        from `fresh` to `fresh_stop`. The records leave in the same order for any size that is a
        multiple of `deal` and divides `stride`.
        """
        hand, held, per_step = self.hand, self.held // self.hand, size // self.hand
        at = np.arange(0, self.count, size)
        new = np.minimum(self.count - at, size)
        # A short deal takes no slot from another, and neither does any while the buffer fills.
        swapped = np.where(at < self.held, 0, (new - new % self.deal) // hand)
        fresh = np.minimum(at // hand, held)
        pool, start = np.where(swapped, held, 0), np.where(swapped, at % self.stride // hand, 0)
        fresh_stop = fresh + (new + hand - 1) // hand - swapped
        arriving = (
            pool,
            at // self.stride,
            start,
            swapped,
            swapped,
            fresh,
            fresh_stop,
            swapped * hand,
        )
        # A short hand comes last in the pool, and leaves first: the end would always be dropped.
        whole, short = divmod(self.held + self.count % self.deal, hand)
        rest = max(self.slots - self.deal // hand, 0) if short else whole
        starts = np.arange(0, rest, per_step)
        leaving = np.minimum(rest - starts, per_step)
        rows = leaving * hand
        if short:
            starts, leaving = np.append(rest, starts), np.append(self.slots - rest, leaving)
            rows = np.append((whole - rest) * hand + short, rows)
        draining = np.broadcast_arrays(whole, -1, starts, leaving, 0, 0, 0, rows)
        return np.concatenate([np.stack(arriving, 1), np.stack(draining, 1)])


@functools.cache
def patterns(deal: int, hand: int) -> np.ndarray:
    """Returns some ways to deal so many records into hands, as `[PATTERNS, deal]` places.

    A hand takes one record from each part of the deal, so close neighbours never share one.
    """
    hands = deal // hand
    numbers = np.arange(PATTERNS * deal)
    order = permutation.shuffled(numbers, len(numbers), deal).reshape(-1, hand, hands).argsort()
    parts = order + np.arange(0, deal, hands)[:, None]
    return parts.swapaxes(1, 2).reshape(PATTERNS, deal).astype(np.int32)
