"""Which examples of a training set become the validation split."""

import numbers
from dataclasses import dataclass

import numpy as np

from tfrecord_mnist import permutation
from tfrecord_mnist.format.strings import starts_of

USUAL_SIZE = 5000
# A number of examples, a fraction of the training set, or None for the default.
Size = int | float | None
# Row numbers. A range takes no memory, however many there are.
Rows = range | np.ndarray


def checked_size(size: object) -> Size:
    """Returns `validation_size` as an int, a float between 0 and 1, or None."""
    if size is None:
        return None
    if isinstance(size, numbers.Real) and not isinstance(size, bool):
        if isinstance(size, numbers.Integral) and int(size) >= 0:
            return int(size)
        if 0 <= float(size) < 1:
            return float(size)
    raise ValueError(
        "validation_size must be a whole number of examples, or a fraction from 0 to below 1 such "
        f"as 0.2; not {size!r}."
    )


def number_of(size: Size, count: int) -> int:
    """Returns how many of `count` examples a size stands for.

    >>> number_of(None, 60_000), number_of(None, 300), number_of(0.2, 301), number_of(7, 300)
    (5000, 30, 60, 7)
    """
    if size is None:
        return min(USUAL_SIZE, count // 10)
    return max(1, round(size * count)) if 0 < size < 1 else int(size)


@dataclass(frozen=True)
class Cut:
    """The rows of each side, in the order in which they arrived."""

    validation: Rows
    train: Rows


def _by_class(labels: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """Returns the rows that may be held out, such that any first N take each class in proportion.

    Within a class the lowest draws come first, and the highest never. One more row therefore
    changes the first N by a row or two at most.
    """
    order = np.lexsort((draws, labels))
    sizes = np.unique(labels, return_counts=True)[1]
    rank, size = np.arange(len(order)) - starts_of(sizes)[:-1].repeat(sizes), sizes.repeat(sizes)
    spare = rank < size - 1
    order = order[spare]
    return order[np.lexsort((draws[order], (rank[spare] + 0.5) / size[spare]))]


def cut(
    count: int,
    size: Size,
    *,
    labels: np.ndarray | None = None,
    draws: np.ndarray | None = None,
    seed: int = 0,
) -> Cut:
    """Divides a training set: into the first rows and the rest, unless it has labels or draws.

    Args:
        count: How many examples it has.
        size: How many to hold out.
        labels: Each example's class as an integer, to cut class by class.
        draws: A random number per example, which decides its side. By default from the seed.
        seed: Fixes those default draws.
    """
    wanted = number_of(size, count)
    if not wanted or (wanted < count and labels is None and draws is None):
        return Cut(range(wanted), range(wanted, count))
    if draws is None:
        draws = permutation.shuffled(np.arange(count), count, seed, 1)
    spare = _by_class(np.zeros(count, np.int8) if labels is None else labels, draws)
    if wanted > len(spare) and size is not None:
        kept = count - len(spare)
        why = f", and each of its {kept:,} classes has to keep one" if kept > 1 else ""
        raise ValueError(
            f"validation_size asks for {wanted:,} examples, but the training set has {count:,}"
            f"{why}. Choose from 0 to {len(spare):,}."
        )
    held = np.zeros(count, bool)
    held[spare[:wanted]] = True
    return Cut(np.flatnonzero(held), np.flatnonzero(~held))
