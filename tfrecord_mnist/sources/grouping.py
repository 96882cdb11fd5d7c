"""The classes of a split's examples, and whether the examples arrive grouped by them."""

import hashlib
from collections.abc import Iterable

import numpy as np

from tfrecord_mnist import limits
from tfrecord_mnist.format import decoding, schema
from tfrecord_mnist.sources import base
from tfrecord_mnist.sources.base import Classes

# A sample is so many runs of so many neighbours.
_RUNS, _RUN = 32, 16
_OF_IMAGES = (*schema.IMAGE_KEYS, *schema.IMAGE_SHAPE_KEYS)


def _single_values(batch: base.Batch) -> dict[str, list]:
    """Returns the features that hold one integer or text, with None where an example has none."""
    if isinstance(batch, base.Images):
        return {}
    if not isinstance(batch, base.Framed):
        return {
            key: each if isinstance(each, list) else each.tolist()
            for key, each in batch.items()
            if isinstance(each, list) or (each.ndim == 1 and each.dtype.kind in "iub")
        }
    found = {}
    for key, column in (decoding.decode(batch.block) or {}).items():
        plain = column.kind in ("int64", "bytes") and column.step_counts is None
        if plain and column.counts.max() == 1 and key not in _OF_IMAGES:
            values = iter(column.values.tolist())
            found[key] = [next(values) if count == 1 else None for count in column.counts.tolist()]
    return found


def by_feature(split: base.Split, key: str) -> Classes:
    """Reads a whole split for the classes that one of its features gives."""
    step = limits.block_records(split.example_bytes)
    spans = (np.arange(at, min(at + step, len(split))) for at in range(0, len(split), step))
    blocks = (_single_values(split.take(rows)).get(key, [None] * len(rows)) for rows in spans)
    return Classes.of(blocks, None if key in schema.LABEL_KEYS else key)


def by_grouped_feature(split: base.Split) -> Classes | None:
    """Returns the classes of the feature with the fewest values by which a table is grouped."""
    if isinstance(split, base.Labelled):  # It has nothing but its labels to be grouped by.
        return None
    runs = min(_RUNS, max(limits.block_records(split.example_bytes), 4))
    starts = np.linspace(0, max(len(split) - _RUN, 0), runs).astype(np.int64)
    rows = np.unique(np.minimum(starts[:, None] + np.arange(_RUN), len(split) - 1))
    sample = {key: Classes.of([each]) for key, each in _single_values(split.take(rows)).items()}
    sizes = {key: each.codes.max() for key, each in sample.items() if each.grouped}
    if not sizes:
        return None
    classes = by_feature(split, min(sizes, key=sizes.__getitem__))
    return classes if classes.grouped else None


def draws(names: Iterable[bytes], seed: int) -> np.ndarray:
    """Returns a random uint64 for each name, which follows from that name and the seed alone."""
    salted = (b"%d/%s" % (seed, name) for name in names)
    each = (hashlib.blake2b(name, digest_size=8).digest() for name in salted)
    return np.fromiter(each, "S8").view("<u8")
