"""A source's split under other class numbers."""

import dataclasses

import numpy as np

from tfrecord_mnist.format import decoding, encoding
from tfrecord_mnist.sources import base
from tfrecord_mnist.store.survey import Survey


class Relabelled:
    """Gives each label that a dict lists its new value. Any other, such as -1, stays.

    Args:
        split: With integer labels under a usual key.
        numbers: A dict for each stretch of rows, by the row at which it starts, rising from 0.
    """

    def __init__(self, split: base.Split, numbers: dict[int, dict[int, int]]) -> None:
        self._split, self.example_bytes = split, split.example_bytes
        self._starts, self._numbers = np.array(list(numbers)), list(numbers.values())

    def _renumbered(self, labels: np.ndarray, rows: np.ndarray) -> np.ndarray:
        stretches = (self._starts.searchsorted(rows, side="right") - 1).tolist()
        pairs = zip(stretches, labels.tolist(), strict=True)
        return np.array([self._numbers[at].get(label, label) for at, label in pairs], np.int64)

    @property
    def classes(self) -> base.Classes | None:
        own = self._split.classes
        if own is None or own.names:
            return own
        return base.Classes(self._renumbered(own.codes, np.arange(len(self))))

    def __len__(self) -> int:
        return len(self._split)

    def take(self, rows: np.ndarray) -> base.Batch:
        batch = self._split.take(rows)
        if isinstance(batch, base.Images):
            labels = None if batch.labels is None else self._renumbered(batch.labels, rows)
            return dataclasses.replace(batch, labels=labels)
        if not isinstance(batch, base.Framed):
            if "label" not in batch:
                return batch
            return batch | {"label": self._renumbered(np.asarray(batch["label"]), rows)}
        columns = decoding.decode(batch.block) or {}
        key = Survey(features=batch.features).label_key or ""
        if key not in columns:
            return batch
        values = self._renumbered(columns[key].values, rows[columns[key].counts == 1])
        columns[key] = dataclasses.replace(columns[key], values=values)
        return dataclasses.replace(batch, block=encoding.encode(columns, len(rows)))
