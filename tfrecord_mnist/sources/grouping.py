"""The classes of a split's examples, and whether the examples arrive grouped by them."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from tfrecord_mnist import limits
from tfrecord_mnist.format import schema
from tfrecord_mnist.sources import base
from tfrecord_mnist.sources.base import Classes
from tfrecord_mnist.store import labels

# Fewer rises in a row than this may be chance.
_LEAST_STEPS = 5
# A label column with more values than this holds measurements.
_MOST_CLASSES = 2**15
# Gives a split's `sample`, which takes a while if the table is wide.
Sampled = Callable[[], base.Batch]


def _single_values(batch: base.Batch) -> dict[str, list]:
    """Returns the features that hold one number or text, with None where an example has none."""
    if isinstance(batch, base.Images):
        return {}
    if isinstance(batch, base.Framed):
        return labels.single_values(batch.block)
    found: dict[str, list] = {}
    for key, each in batch.items():
        if isinstance(each, np.ndarray):
            found |= {key: each.tolist()} if each.ndim == 1 else {}
        elif not (kinds := set(map(type, each))) & {list, np.ndarray}:
            numpy = any(issubclass(kind, np.generic) for kind in kinds)
            found[key] = [v if v is None else v.item() for v in each] if numpy else each
    return found


def sample(split: base.Split) -> base.Batch:
    starts, length = labels.sample_runs(range(len(split)), split.example_bytes)
    runs = max(limits.block_records(split.example_bytes), 4)  # Fewer, of very large examples.
    rows = starts[:: max(len(starts) // runs, 1), None] + np.arange(length)
    return split.take(np.unique(np.minimum(rows, len(split) - 1)))


def spans(split: base.Split) -> Iterator[np.ndarray]:
    """Yields all rows of a split, a block at a time."""
    step = limits.block_records(split.example_bytes)
    return (np.arange(at, min(at + step, len(split))) for at in range(0, len(split), step))


def by_label(blocks: Iterable[Any]) -> Classes | None:
    """Returns the classes in a table's label column, given as Arrow arrays, unless too many."""
    seen: dict[object, int] = {}
    codes = []
    for block in blocks:
        found = block.dictionary_encode(null_encoding="encode")
        own = [seen.setdefault(value, len(seen)) for value in found.dictionary.to_pylist()]
        if len(seen) > _MOST_CLASSES:
            return None
        codes.append(np.array(own, np.int32)[np.from_dlpack(found.indices).astype(int)])
    return Classes(np.concatenate(codes), list(map(str, seen)))


def by_feature(split: base.Split, key: str) -> Classes:
    """Reads a whole split for the classes that one of its features gives."""
    blocks = (
        _single_values(split.take(each)).get(key, [None] * len(each)) for each in spans(split)
    )
    return Classes.of(blocks, None if key in schema.LABEL_KEYS else key)


def by_grouped_feature(split: base.Split, sampled: Sampled) -> Classes | None:
    """Returns the classes of the feature with the fewest values by which a table is grouped."""
    if isinstance(split, base.Labelled):  # It has nothing but its labels to be grouped by.
        return None
    sizes = {
        key: len(set(values))
        for key, values in _single_values(sampled()).items()
        if key not in schema.IMAGE_SHAPE_KEYS
        and float not in map(type, values)
        and labels.are_grouped(values)
    }
    if not sizes:
        return None
    classes = by_feature(split, min(sizes, key=sizes.__getitem__))
    return classes if classes.grouped else None


def sorted_by_label(split: base.Split, sampled: Sampled) -> bool:
    """Tells whether a table's rows rise or fall with a label that is a number, such as a price."""
    if isinstance(split, base.Labelled):
        return False
    batch = sampled()
    if isinstance(batch, base.Framed) and batch.features.keys() & schema.IMAGE_KEYS:
        return False
    values = _single_values(batch)
    label = next((values[key] for key in schema.LABEL_KEYS if key in values), [])
    steps = np.diff([each for each in label if isinstance(each, int | float) and each == each])
    return bool(np.count_nonzero(steps) >= _LEAST_STEPS and (steps.min() >= 0 or steps.max() <= 0))


def draws(names: Iterable[bytes], seed: int) -> np.ndarray:
    """Returns a random uint64 for each name, which follows from that name and the seed alone."""
    salted = (b"%d/%s" % (seed, name) for name in names)
    each = (hashlib.blake2b(name, digest_size=8).digest() for name in salted)
    return np.fromiter(each, "S8").view("<u8")
