"""Which of a source's examples go into each split, and in what order."""

import collections
import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tfrecord_mnist import permutation
from tfrecord_mnist.sources import base, grouping
from tfrecord_mnist.store.names import TRAIN, VALIDATION
from tfrecord_mnist.write import validation


@dataclass(frozen=True)
class Part:
    """The examples of one new split.

    Attributes:
        source: The name of the source's split that holds them.
        places: Theirs in it, counted after the shuffle.
        seed: Fixes that shuffle; None keeps the source's order.
    """

    source: str
    places: validation.Rows
    seed: int | None = None


@dataclass(frozen=True)
class Plan:
    """The new splits, in an order that reads the source from start to end.

    Attributes:
        parts: By name.
        notes: Sentences on how they were cut and shuffled.
        class_counts: Counts the classes by name, for a source whose labels are no integers.
    """

    parts: dict[str, Part]
    notes: list[str]
    class_counts: Callable[[], collections.Counter[str]]


def _cut(
    train: base.Split,
    classes: base.Classes | None,
    size: validation.Size,
    seed: int,
    *,
    at_random: bool,
) -> validation.Cut:
    """Cuts named files by their names, grouped data class by class, and mixed data at N."""
    names = train.file_names() if isinstance(train, base.Named) and size != 0 else None
    labels = classes.codes if classes and (names or classes.grouped) else None
    return validation.cut(
        len(train),
        size,
        labels=np.zeros(len(train), np.int8) if at_random else labels,
        draws=grouping.draws(names, seed) if names else None,
        seed=seed,
    )


def _places(rows: validation.Rows, count: int, seed: int | None) -> validation.Rows:
    """Returns where chosen rows stand after a shuffle. A range counts places already."""
    if isinstance(rows, range) or seed is None:
        return rows
    return np.flatnonzero(np.isin(permutation.shuffled(np.arange(count), count, seed), rows))


def plan_parts(source: base.Source, size: validation.Size, shuffle: bool | None, seed: int) -> Plan:
    """Plans a conversion. `convert` describes the arguments."""
    seeds = dict.fromkeys(source.splits, seed if shuffle else None)
    notes = [f"Shuffled with seed {seed}."] if shuffle else []
    parts, classes = {}, None
    if train := source.splits.get(TRAIN):
        classes = train.classes
        grouped = bool(classes and classes.grouped)
        # Sorted labels of which any repeats are grouped, so only others need a look.
        distinct = classes is None or len(np.unique(classes.codes)) == len(train)
        sampled = functools.cache(functools.partial(grouping.sample, train))
        in_order = distinct and grouping.sorted_by_label(train, sampled)
        if shuffle is None and (grouped or in_order):
            seeds[TRAIN], how = seed, "grouped by class" if grouped else "sorted by its label"
            notes.append(f"The training data was {how}, so it was shuffled with seed {seed}.")
        if classes is None and not in_order and validation.number_of(size, len(train)):
            classes = grouping.by_grouped_feature(train, sampled)
        if classes and classes.key:
            notes.append(
                f"The rows are grouped by {classes.key!r}, so the validation split takes a share "
                "of each group."
            )
        cut = _cut(train, classes, size, seed, at_random=in_order)
        for name, rows in {VALIDATION: cut.validation, TRAIN: cut.train}.items():
            if len(rows):
                parts[name] = Part(TRAIN, _places(rows, len(train), seeds[TRAIN]), seeds[TRAIN])
    for name, split in source.splits.items():
        parts.setdefault(name, Part(name, range(len(split)), seeds[name]))
    return Plan(parts, notes, functools.partial(_class_counts, source, classes))


def _class_counts(source: base.Source, train: base.Classes | None) -> collections.Counter[str]:
    counts: collections.Counter[str] = collections.Counter()
    for name, split in source.splits.items():
        classes = train if name == TRAIN else split.classes
        if name != TRAIN and train and train.key:
            classes = grouping.by_feature(split, train.key)
        counts.update(classes.counts if classes else {})
    return counts
