"""Which of train, validation and test a file belongs to, and which of them a directory has."""

import os
import re

from tfrecord_mnist import storage
from tfrecord_mnist.errors import DataError, first_few
from tfrecord_mnist.store import class_maps, finding, names
from tfrecord_mnist.store.names import SPLIT_WORDS, TEST, TRAIN, VALIDATION
from tfrecord_mnist.store.shards import ShardSet

USUAL = (TRAIN, VALIDATION, TEST)


def file_of(split: str) -> str:
    return split + names.SUFFIX


def present(folder: str) -> list[str]:
    """Returns those of the usual splits of which a folder has any file, if only a manifest."""
    there = {owner for name in storage.list_folder(folder) for owner in names.owners(name)}
    return [split for split in USUAL if file_of(split) in there]


def open_directory(folder: str) -> dict[str, ShardSet]:
    """Opens the usual splits that a folder has, and refuses class maps that disagree."""
    opened, refusal = {}, None
    for split in USUAL:
        try:
            opened[split] = ShardSet.of(os.path.join(folder, file_of(split)))
        except FileNotFoundError as error:
            refusal = refusal or (error if isinstance(error, PermissionError) else None)
    if refusal and not opened:
        raise refusal
    class_maps.shared(opened.values(), class_maps.renumber_in_place(folder))
    return opened


def _besides_split(name: str) -> list[str]:
    return [word for word in re.findall("t10k|[a-z]+", name.lower()) if word not in SPLIT_WORDS]


def split_of_folder(folder: str) -> str | None:
    """Returns the split that a folder's name mentions, if its like for another lies beside it.

    A folder called "test" by itself is as likely to be where somebody tries things out, and
    test_project has nothing to do with training_notes.
    """
    parent, name = storage.split(folder)
    own = names.split_mentioned(name)
    for other in storage.list_folder(parent) if own else ():
        words = _besides_split(name), _besides_split(other)
        alike = words[0] == words[1] or not all(words)
        mentions_another = names.split_mentioned(other) not in (own, None)
        if alike and mentions_another and storage.is_folder(os.path.join(parent, other)):
            return own
    return None


def split_in(path: str) -> str | None:
    """Returns the split that a file's name mentions, or else that of its folder.

    >>> split_in("/a/mnist_test.csv"), split_in("/a/val00.tfrec"), split_in("/a/latest.csv")
    ('test', 'validation', None)
    """
    folder, name = storage.split(path)
    return names.split_mentioned(name) or split_of_folder(folder)


def by_name(paths: list[str]) -> tuple[dict[str, list[str]], list[str]]:
    """Returns files by the split in their names, and a note on those left out for naming none.

    If no file names a split, all are training data.
    """
    splits: dict[str, list[str]] = {}
    others = []
    for path in paths:
        if split := split_in(path):
            splits.setdefault(split, []).append(path)
        else:
            others.append(os.path.basename(path))
    if not splits:
        return {TRAIN: paths}, []
    return splits, [f"Skipped for naming no split: {first_few(others)}."] if others else []


def one_per_split(paths: list[str]) -> tuple[dict[str, str], list[str]]:
    """As `by_name`, for formats in which two files may be different sets or copies of one."""
    splits, notes = by_name(paths)
    for split, files in splits.items():
        if len(files) > 1:
            raise DataError(
                f"{files[0]} and {files[1]} could both be the {split} split. Name one of them as "
                "the source, or give a pattern that matches one file per split."
            )
    return {split: files[0] for split, files in splits.items()}, notes


def own_name(selection: finding.Selection) -> str | None:
    """Returns the name under which `convert` would have written this split, if there is one."""
    stem, dot, suffix = selection.split.partition(".")
    return stem if dot + suffix == names.SUFFIX else None


def by_split(files: finding.Files, directory: str = "") -> dict[str, list[finding.Selection]]:
    """Sorts TFRecords into the splits that their names mention; all into train, if none does.

    Splits that lie in `directory` keep their names, so that none is written over another.
    """
    selections = finding.find_splits(files)
    mentioned = [split_in(each.path(each.split)) for each in selections]
    splits: dict[str, list[finding.Selection]] = {}
    for selection, split in zip(selections, mentioned, strict=True):
        selection.refuse_if_incomplete()
        if lies_in(selection, directory):
            split = own_name(selection) or split
        other = selection.split.partition(".")[0] if any(mentioned) else TRAIN
        splits.setdefault(split or other or TRAIN, []).append(selection)
    return splits


def lies_in(selection: finding.Selection, directory: str) -> bool:
    return bool(directory) and storage.resolved(selection.folder) == storage.resolved(directory)
