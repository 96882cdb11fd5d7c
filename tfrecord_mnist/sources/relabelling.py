"""A source's split under other class numbers."""

import dataclasses

import numpy as np

from tfrecord_mnist.format import decoding, encoding
from tfrecord_mnist.sources import base
from tfrecord_mnist.store.survey import Survey


class Relabelled:
    """Gives each label that `numbers` lists its new value. Any other, such as -1, stays."""

    def __init__(self, split: base.Split, numbers: dict[int, int]) -> None:
        self._split, self.example_bytes = split, split.example_bytes
        self._old, self._new = np.array(sorted(numbers.items())).T

    def _renumbered(self, labels: np.ndarray) -> np.ndarray:
        places = self._old.searchsorted(labels).clip(max=len(self._old) - 1)
        return np.where(self._old[places] == labels, self._new[places], labels)

    @property
    def classes(self) -> base.Classes | None:
        own = self._split.classes
        return own if own is None or own.names else base.Classes(self._renumbered(own.codes))

    def __len__(self) -> int:
        return len(self._split)

    def take(self, rows: np.ndarray) -> base.Batch:
        batch = self._split.take(rows)
        if isinstance(batch, base.Images):
            labels = None if batch.labels is None else self._renumbered(batch.labels)
            return dataclasses.replace(batch, labels=labels)
        if not isinstance(batch, base.Framed):
            return (
                batch | {"label": self._renumbered(batch["label"])} if "label" in batch else batch
            )
        columns = decoding.decode(batch.block) or {}
        key = Survey(features=batch.features).label_key or ""
        if key not in columns:
            return batch
        columns[key] = dataclasses.replace(
            columns[key], values=self._renumbered(columns[key].values)
        )
        return dataclasses.replace(batch, block=encoding.encode(columns, len(rows)))
