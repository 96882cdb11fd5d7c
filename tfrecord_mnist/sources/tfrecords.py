"""Existing TFRecord files, whose records are copied byte for byte."""

import os

import numpy as np

from tfrecord_mnist import storage
from tfrecord_mnist.errors import DataError
from tfrecord_mnist.format import schema
from tfrecord_mnist.sources import base, grouping, naming
from tfrecord_mnist.store import class_maps, finding, names
from tfrecord_mnist.store.names import TRAIN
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


def _own_name(selection: finding.Selection) -> str | None:
    """Returns the name under which `convert` would have written this split, if there is one."""
    stem, dot, suffix = selection.split.partition(".")
    return stem if dot + suffix == names.SUFFIX else None


def by_split(files: finding.Files, directory: str = "") -> dict[str, list[finding.Selection]]:
    """Sorts files into the splits that their names mention; all into train, if none does.

    Splits that lie in `directory` keep their names, so that none is written over another.
    """
    selections = finding.find_splits(files)
    mentioned = [naming.split_in(each.path(each.split)) for each in selections]
    splits: dict[str, list[finding.Selection]] = {}
    for selection, split in zip(selections, mentioned, strict=True):
        selection.refuse_if_incomplete()
        if _lies_in(selection, directory):
            split = _own_name(selection) or split
        other = selection.split.partition(".")[0] if any(mentioned) else TRAIN
        splits.setdefault(split or other or TRAIN, []).append(selection)
    return splits


def shared_class_names(splits: list[ShardSet]) -> dict[int, str]:
    return class_maps.merged((shards, shards.class_names) for shards in splits)


def _lies_in(selection: finding.Selection, directory: str) -> bool:
    if not directory or storage.has_scheme(directory):
        return selection.folder.rstrip("/") == directory.rstrip("/")
    return os.path.realpath(selection.folder) == os.path.realpath(directory)


def open_source(request: base.Request) -> base.Source:
    opened, taken_from, in_place = {}, {}, set()
    for split, selections in by_split(request.paths, request.directory).items():
        for each in selections:
            if _lies_in(each, request.directory) and _own_name(each) == split:
                _check_replaceable(each, selections)
                in_place.add(split)
            if each.manifest and each.manifest.taken_from:
                taken_from[split] = each.manifest.taken_from
        opened[split] = ShardSet(selections)
    return base.Source(
        f"the TFRecords in {request.name}",
        {split: Copy(shards) for split, shards in opened.items()},
        shared_class_names(list(opened.values())),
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
