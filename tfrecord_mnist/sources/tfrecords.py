"""Existing TFRecord files, whose records are copied byte for byte."""

import os
import re

import numpy as np

from tfrecord_mnist.format import decoding, finding, names, storage
from tfrecord_mnist.format.errors import DataError
from tfrecord_mnist.format.shards import ShardSet
from tfrecord_mnist.sources import base, naming

_NAME = re.compile(
    r"[^.].*(\.(tfrecords?|tfrec|records?)(-[0-9]+-of-[0-9]+)?|-[0-9]{5}-of-[0-9]{5})"
    r"(\.gz|\.z|\.zz|\.zlib)?",
    re.IGNORECASE | re.DOTALL,
)


def is_named_so(name: str) -> bool:
    """Tells whether a name is a usual one for a TFRecord file.

    >>> is_named_so("train-00000-of-01024"), is_named_so("train.tfrecords.idx")
    (True, False)
    """
    return _NAME.fullmatch(name) is not None


class _Records:
    def __init__(self, shards: ShardSet) -> None:
        shards.require_records()
        self._shards, self.example_bytes = shards, shards.mean_record_bytes

    @property
    def labels(self) -> np.ndarray | None:
        """Only read where the survey has found them grouped, as nothing else needs them."""
        key = self._shards.survey.label_key
        tally = self._shards.survey.tallies.get(key or "")
        if not (key and tally and tally.grouped):
            return None
        blocks = (decoding.decode(block) or {} for block in self._shards.blocks())
        return np.concatenate([columns[key].values for columns in blocks if key in columns])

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
    selections = finding.find(files)
    mentioned = [naming.split_in(each.path(each.split)) for each in selections]
    splits: dict[str, list[finding.Selection]] = {}
    for selection, split in zip(selections, mentioned, strict=True):
        selection.refuse_if_incomplete()
        if _lies_in(selection, directory):
            split = _own_name(selection) or split
        other = selection.split.partition(".")[0] if any(mentioned) else base.TRAIN
        splits.setdefault(split or other or base.TRAIN, []).append(selection)
    return splits


def open_selections(selections: list[finding.Selection]) -> ShardSet:
    return ShardSet([each.path(name) for each in selections for name in each.names])


def shared_class_names(splits: list[ShardSet]) -> dict[int, str]:
    class_names: dict[int, str] = {}
    for shards in splits:
        for label, name in shards.class_names.items():
            if class_names.setdefault(label, name) != name:
                raise DataError(
                    f"Label {label} is {name!r} in {shards}, but {class_names[label]!r} in another "
                    "split. Take the splits one at a time."
                )
    return class_names


def _lies_in(selection: finding.Selection, directory: str) -> bool:
    if not directory or storage.has_scheme(directory):
        return selection.folder.rstrip("/") == directory.rstrip("/")
    return os.path.realpath(selection.folder) == os.path.realpath(directory)


def open_source(request: base.Request) -> base.Source:
    opened, taken_from, in_place = {}, {}, False
    for split, selections in by_split(request.paths, request.directory).items():
        for each in selections:
            if _lies_in(each, request.directory) and _own_name(each) == split:
                _check_replaceable(each, selections)
                in_place = True
            if each.manifest and each.manifest.taken_from:
                taken_from[split] = each.manifest.taken_from
        opened[split] = open_selections(selections)
    return base.Source(
        f"the TFRecords in {request.name}",
        {split: _Records(shards) for split, shards in opened.items()},
        shared_class_names(list(opened.values())),
        already_split=True,
        taken_from=taken_from,
        in_place=in_place,
    )


def _check_replaceable(own: finding.Selection, merged: list[finding.Selection]) -> None:
    """Refuses to replace a split by a part of itself, or by a merge that a rerun would repeat."""
    there = finding.splits_in(own.folder).get(own.split, [])
    if len(merged) > 1 or set(there) - set(own.names):
        what = "a merge with other files" if len(merged) > 1 else "only some of its shards"
        raise DataError(
            f"{own.path(own.split)} would be replaced by {what}. Write to another directory."
        )
