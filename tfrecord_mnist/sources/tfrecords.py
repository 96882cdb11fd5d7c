"""Existing TFRecord files, whose records are copied byte for byte."""

import dataclasses

import msgspec
import numpy as np

from tfrecord_mnist.errors import DataError
from tfrecord_mnist.format import schema
from tfrecord_mnist.sources import base, grouping
from tfrecord_mnist.sources.relabelling import Relabelled
from tfrecord_mnist.store import class_maps, finding, splits
from tfrecord_mnist.store.names import TRAIN, VALIDATION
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


_BySplit = dict[str, list[finding.Selection]]


def _names_of(selection: finding.Selection) -> class_maps.ClassMap:
    return selection.manifest.class_names if selection.manifest else {}


def _one_class_map(found: _BySplit) -> tuple[class_maps.ClassMap, bool]:
    """Returns the map for all files, and whether any of them has to be renumbered onto it."""
    in_turn = sorted(found, key=lambda split: split != TRAIN)
    maps = [(each.split, _names_of(each)) for split in in_turn for each in found[split]]
    try:
        return class_maps.merged(maps), False
    except DataError:
        known, *others = (own for _, own in maps if own)
    for own in others:
        known = class_maps.numbers_in(known, own)[1]
    return known, True


def _renumbered(selections: list[finding.Selection], known: class_maps.ClassMap) -> base.Split:
    """Opens files as one split, in which each file's classes have their numbers in `known`."""
    nameless = [
        dataclasses.replace(each, manifest=msgspec.structs.replace(each.manifest, class_names={}))
        if each.manifest
        else each
        for each in selections
    ]
    shards, numbers, first_shard = ShardSet(nameless), {}, 0
    for each in selections:
        own = class_maps.numbers_in(known, _names_of(each))[0]
        moves = {old: new for old, new in own.items() if old != new}
        if moves and not shards.survey.label_key:
            raise DataError(
                f"{each.path(each.split)} numbers its classes unlike the other files, and has no "
                "integer under a usual key, such as 'label', to renumber. Convert it by itself."
            )
        numbers[int(shards.starts[first_shard])] = moves
        first_shard += len(each.names)
    return Relabelled(Copy(shards), numbers) if any(numbers.values()) else Copy(shards)


def _was_cut(found: _BySplit) -> bool:
    """Tells whether all of the validation split was cut from training files that are here too."""
    trained = {(each.folder, each.split) for each in found.get(TRAIN, ())}
    return VALIDATION in found and all(
        each.manifest and (each.folder, each.manifest.taken_from) in trained
        for each in found[VALIDATION]
    )


def open_source(request: base.Request) -> base.Source:
    found = splits.by_split(request.paths, request.directory)
    taken_from, in_place, notes = {}, set(), []
    for split, selections in found.items():
        for each in selections:
            if splits.lies_in(each, request.directory) and splits.own_name(each) == split:
                _check_replaceable(each, selections)
                in_place.add(split)
            if each.manifest and each.manifest.taken_from:
                taken_from[split] = each.manifest.taken_from
    if request.cuts_validation and _was_cut(found):
        found[TRAIN] = found.pop(VALIDATION) + found[TRAIN]
        notes.append("The source's validation split went back into train, where it came from.")
    class_names, renumber = _one_class_map(found)
    if renumber:
        notes.append("The files numbered their classes differently, and now share one class map.")
    opened = {
        split: _renumbered(selections, class_names) if renumber else Copy(ShardSet(selections))
        for split, selections in found.items()
    }
    return base.Source(
        f"the TFRecords in {request.name}",
        opened,
        class_names,
        notes,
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
