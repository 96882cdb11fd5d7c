"""Many byte strings as ranges of one buffer, moved about without a Python loop per string."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

# Python slices about this many strings in the time that NumPy needs for each distinct length.
_STRINGS_PER_CALL = 32


def starts_of(lengths: np.ndarray) -> np.ndarray:
    """Returns where each piece starts when they are laid end to end, and then the total.

    >>> starts_of(np.array([2, 0, 3])).tolist()
    [0, 2, 2, 5]
    """
    starts = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=starts[1:])
    return starts


def sums(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Adds up consecutive runs of values; a run may be empty.

    >>> sums(np.array([1, 2, 3]), np.array([2, 0, 1])).tolist()
    [3, 0, 3]
    """
    return np.diff(starts_of(values)[starts_of(counts)])


def common(values: np.ndarray) -> int | None:
    """Returns the value that all elements share, if there is one."""
    # Writing a block calls this some forty times, and counting has less overhead than `all`.
    return int(values[0]) if len(values) and not np.count_nonzero(values != values[0]) else None


def groups(values: np.ndarray) -> Iterator[tuple[int, np.ndarray | slice]]:
    """Yields each distinct value, in rising order, with the places that hold it."""
    value = common(values)
    if value is not None:
        yield value, slice(None)
    elif len(values):
        # NumPy sorts 16-bit numbers by radix, several times faster than wider ones.
        narrow = values.min() >= 0 and values.max() < 2**16
        order = np.argsort(values.astype(np.uint16) if narrow else values, kind="stable")
        edges = (np.flatnonzero(np.diff(values[order])) + 1).tolist()
        for start, stop in zip([0, *edges], [*edges, len(values)], strict=True):
            yield int(values[order[start]]), order[start:stop]


def windows(data: np.ndarray, dtype: str) -> np.ndarray:
    """Returns a view whose element `i` is the value of that type which starts at byte `i`."""
    size = np.dtype(dtype).itemsize
    return np.ndarray(max(len(data) - size + 1, 0), dtype, data, strides=(1,))


def _at(starts: np.ndarray) -> np.ndarray | slice:
    """Returns evenly spaced starts as a slice, since a slice needs no copy."""
    step = common(starts[1:] - starts[:-1]) if len(starts) > 1 else 1
    return slice(starts[0], starts[-1] + 1, step) if step and step > 0 else starts


@dataclass(frozen=True)
class Strings:
    """String `i` is `data[starts[i] : starts[i] + lengths[i]]`."""

    data: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray

    @classmethod
    def cut(cls, data: np.ndarray, lengths: np.ndarray) -> "Strings":
        """Returns consecutive pieces of an array's bytes."""
        flat = np.ascontiguousarray(data).reshape(-1).view(np.uint8)
        return cls(flat, starts_of(lengths)[:-1], lengths)

    @classmethod
    def of(cls, items: Sequence[bytes]) -> "Strings":
        lengths = np.fromiter(map(len, items), np.int64, len(items))
        return cls.cut(np.frombuffer(b"".join(items), np.uint8), lengths)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, which: np.ndarray | slice) -> "Strings":
        return Strings(self.data, self.starts[which], self.lengths[which])

    def tolist(self) -> list[bytes]:
        # No view outlives its copy: many of them would set off the garbage collector.
        data, ends = self.data.data, (self.starts + self.lengths).tolist()
        return [data[a:b].tobytes() for a, b in zip(self.starts.tolist(), ends, strict=True)]

    def flat(self) -> np.ndarray:
        """Returns a new array of all the bytes, string after string."""
        if len(self) and np.ptp(self.lengths) * _STRINGS_PER_CALL > len(self):
            data, ends = self.data.data, (self.starts + self.lengths).tolist()
            pieces = [data[a:b] for a, b in zip(self.starts.tolist(), ends, strict=True)]
            return np.frombuffer(bytearray().join(pieces), np.uint8)
        out = np.empty(int(self.lengths.sum()), np.uint8)
        self.copy_to(out, starts_of(self.lengths)[:-1])
        return out

    def copy_to(self, target: np.ndarray, starts: np.ndarray) -> None:
        """Copies string `i` to `target[starts[i]:]`, with one NumPy call per distinct length."""
        for length, which in groups(self.lengths):
            if length:
                item = f"V{length}"
                source = windows(self.data, item)[_at(self.starts[which])]
                windows(target, item)[_at(starts[which])] = source


# One string per element, or the same bytes for all.
Part = Strings | bytes


def total_lengths(parts: Sequence[Part], count: int) -> np.ndarray:
    """Returns the length of each element's parts together."""
    lengths = np.full(count, sum(len(part) for part in parts if isinstance(part, bytes)))
    for part in parts:
        if isinstance(part, Strings):
            lengths += part.lengths
    return lengths


def join(parts: Sequence[Part], count: int) -> Strings:
    """Concatenates element by element.

    >>> join([Strings.of([b"a", b""]), b"-", Strings.of([b"bc", b"d"])], 2).tolist()
    [b'a-bc', b'-d']
    """
    lengths = total_lengths(parts, count)
    joined = Strings.cut(np.empty(int(lengths.sum()), np.uint8), lengths)
    starts = joined.starts.copy()
    for shared, run in itertools.groupby(parts, key=lambda part: isinstance(part, bytes)):
        for part in [b"".join(run)] if shared else run:  # type: ignore[arg-type]
            if isinstance(part, Strings):
                part.copy_to(joined.data, starts)
                starts += part.lengths
            elif part and count:
                windows(joined.data, f"V{len(part)}")[_at(starts)] = np.void(part)
                starts += len(part)
    return joined
