"""Existing TFRecord files, whose records are copied byte for byte."""

import numpy as np

from tfrecord_mnist.errors import DataError
from tfrecord_mnist.format import schema
from tfrecord_mnist.sources import base, grouping
from tfrecord_mnist.store import class_maps, finding, splits
from tfrecord_mnist.store.shards import ShardSet


class Copy:
    """A split whose records are taken as they are."""

    def __init__(self, shards: ShardSet) -> None:
        shards.require_records()
        self._shards, self.example_bytes = shards, shards.mean_record_bytes

    @property
    def classes(self) -> base.Classes | None:
        """Integer labels are read only if they are grouped, since the survey has counted them."""
        survey = self._shards.survey
        if key := survey.label_key:
            tally = survey.tallies.get(key)
            return grouping.by_feature(self, key) if tally and tally.grouped else None
        texts = {k for k, each in survey.features.items() if not (each.numeric or each.shape)}
        key = next((key for key in schema.LABEL_KEYS if key in texts), None)
        return grouping.by_feature(self, key) if key else None

    def __len__(self) -> int:
        return len(self._shards)

    def take(self, rows: np.ndarray) -> base.Framed:
        return base.Framed(self._shards.take(rows), self._shards.survey.features)


def open_source(request: base.Request) -> base.Source:
    opened, taken_from, in_place = {}, {}, set()
    for split, selections in splits.by_split(request.paths, request.directory).items():
        for each in selections:
            if splits.lies_in(each, request.directory) and splits.own_name(each) == split:
                _check_replaceable(each, selections)
                in_place.add(split)
            if each.manifest and each.manifest.taken_from:
                taken_from[split] = each.manifest.taken_from
        opened[split] = ShardSet(selections)
    return base.Source(
        f"the TFRecords in {request.name}",
        {split: Copy(shards) for split, shards in opened.items()},
        class_maps.shared(opened.values()),
        already_split=True,
        taken_from=taken_from,
        in_place=frozenset(in_place),
    )


def _check_replaceable(own: finding.Selection, merged: list[finding.Selection]) -> None:
    """Refuses to replace a split by a part of itself, or by a merge that a rerun would repeat."""
    there = finding.splits_in(own.folder).get(own.split, [])
    if len(merged) > 1 or set(there) - set(own.names):
        what = "a merge with other files" if len(merged) > 1 else "only some of its shards"
        raise DataError(
            f"{own.path(own.split)} would be replaced by {what}. Write to another directory."
        )
