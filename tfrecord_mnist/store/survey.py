"""What is known about a whole set of records, gathered block by block."""

import math
from typing import Annotated

import msgspec
import numpy as np

from tfrecord_mnist.format import schema
from tfrecord_mnist.format.columns import Columns, check_key_count
from tfrecord_mnist.format.strings import common

# These keep a manifest small. Labels may have many values; other integers only might be labels.
_MOST_VALUES = 1024
_MOST_TALLIED_KEYS = 32


class Tally(msgspec.Struct):
    """How often each value of an integer feature occurs, and how often twice in a row."""

    counts: dict[int, Annotated[int, msgspec.Meta(gt=0, lt=2**62)]]
    repeats: Annotated[int, msgspec.Meta(ge=0, lt=2**62)]
    first: int
    last: int

    @classmethod
    def of(cls, values: np.ndarray) -> "Tally":
        """Tallies one or more values."""
        if (value := common(values)) is not None:
            return cls({value: len(values)}, len(values) - 1, value, value)
        distinct, counts = np.unique(values, return_counts=True)
        repeats = int((values[1:] == values[:-1]).sum())
        by_value = dict(zip(distinct.tolist(), counts.tolist(), strict=True))
        return cls(by_value, repeats, int(values[0]), int(values[-1]))

    def add(self, later: "Tally") -> None:
        for value, count in later.counts.items():
            self.counts[value] = self.counts.get(value, 0) + count
        self.repeats += later.repeats + (self.last == later.first)
        self.last = later.last

    @property
    def grouped(self) -> bool:
        """Whether neighbours share a value far more often than they would after a shuffle.

        >>> Tally.of(np.arange(100) // 50).grouped, Tally.of(np.arange(100) % 2).grouped
        (True, False)
        """
        total, classes = sum(self.counts.values()), len(self.counts)
        if not 1 < classes < total:
            return False
        if self.repeats == total - classes:  # One run per class.
            return True
        chance = sum((count / total) ** 2 for count in self.counts.values())
        excess = self.repeats / (total - 1) - chance
        noise = math.sqrt(chance * (1 - chance) / total)
        return excess > max(min(chance, 1 - chance) / 2, 4 * noise)


class Survey(msgspec.Struct):
    """The count, features and label statistics of some records.

    Attributes:
        count: How many records there are.
        examples: Whether all are Examples or SequenceExamples.
        features: By key, sorted.
        tallies: For single integers; None where they have too many values to be labels.
        places: If all records have one size and agree in every byte of structure: the start
            within the framed record, and the length, of each key's one byte string or one run of
            packed numbers. Otherwise None, as in manifests of version 1.
        structure: A fingerprint of that size and structure, by which surveys are compared.
    """

    count: int = 0
    examples: bool = True
    features: dict[str, schema.Feature] = {}
    tallies: dict[str, Tally | None] = {}
    places: dict[str, tuple[int, int]] | None = None
    structure: int | None = None

    @classmethod
    def of(
        cls, columns: Columns | None, count: int, declared: dict[str, schema.Feature] | None = None
    ) -> "Survey":
        """Surveys one block. `declared` replaces what its columns alone would say."""
        if columns is None:
            return cls(count, examples=False)
        features = schema.infer(columns) if declared is None else declared
        tallies: dict[str, Tally | None] = {
            key: Tally.of(columns[key].values)
            for key, feature in features.items()
            if feature.single_integer
            and (key in schema.LABEL_KEYS or len(features) <= _MOST_TALLIED_KEYS)
            and key in columns
            and len(columns[key].values)
        }
        return cls(count, features=features, tallies=tallies)

    def add(self, later: "Survey") -> None:
        """Extends this survey by the records that follow."""
        if not later.count:
            return
        features = {}
        for key in sorted({*self.features, *later.features}):
            known = [each.features[key] for each in (self, later) if key in each.features]
            features[key] = schema.merge(known[0], known[-1])
            if len(known) == 1 and self.count:
                features[key] = msgspec.structs.replace(features[key], optional=True)
        check_key_count(len(features))
        for key, more in later.tallies.items():
            if more is None or key not in self.tallies:
                self.tallies[key] = more and msgspec.structs.replace(more, counts=dict(more.counts))
            elif tally := self.tallies[key]:
                tally.add(more)
            tally = self.tallies[key]
            if tally and len(tally.counts) > (
                schema.MOST_LABELS if key in schema.LABEL_KEYS else _MOST_VALUES
            ):
                self.tallies[key] = None
        if not self.count:
            self.places, self.structure = later.places, later.structure
        elif (self.places, self.structure) != (later.places, later.structure):
            self.places = self.structure = None
        self.features = features
        self.count += later.count
        self.examples &= later.examples

    def laid_out_as(self, other: "Survey") -> "Survey":
        """Returns this survey with the places that another found in the same records."""
        return msgspec.structs.replace(self, places=other.places, structure=other.structure)

    @property
    def image_key(self) -> str | None:
        """The usual image key that the records have, if any."""
        return next((key for key in schema.IMAGE_KEYS if key in self.features), None)

    @property
    def label_key(self) -> str | None:
        """The usual label key under which the records hold one integer each, if any."""
        for key in schema.LABEL_KEYS:
            feature = self.features.get(key)
            if feature and feature.single_integer:
                return key
        return None
