"""What the names of files and folders say about splits and classes."""

import os
import re
import unicodedata
from collections.abc import Iterable

import numpy as np

from tfrecord_mnist import storage
from tfrecord_mnist.errors import DataError, first_few
from tfrecord_mnist.store import names
from tfrecord_mnist.store.names import TRAIN

# Beside numbered class folders or flat files: a JSON object from label to class name.
CLASS_NAMES_FILE = "class_names.json"
SPLIT_WORDS = names.SPLIT_WORDS
LABEL_NUMBER = r"-?[0-9]{1,18}"
_PICTURE = re.compile(
    r".+\.(png|jpe?g|jpe|jfif|bmp|gif|p[bgpn]m|tiff?|webp|avif|hei[cf])", re.IGNORECASE | re.DOTALL
)
_CLUTTER = {"thumbs.db", "desktop.ini", "__macosx", "__pycache__", "@eadir", "$recycle.bin"}


def is_clutter(name: str) -> bool:
    """Tells whether an entry is hidden, or one that an operating system leaves behind."""
    return name.startswith(".") or name.lower() in _CLUTTER


def is_picture_name(name: str) -> bool:
    """Tells whether a file of this name, or at this path, counts as an image.

    >>> is_picture_name("cat.JPG"), is_picture_name("._cat.jpg"), is_picture_name("cat.txt")
    (True, False, False)
    """
    name = name.rpartition("/")[2]
    return not name.startswith(".") and _PICTURE.fullmatch(name) is not None


def split_of_folder(folder: str) -> str | None:
    """Returns the split that a folder is named, if another's lies beside it.

    A folder called "test" by itself is as likely to be where somebody tries things out.
    """
    parent, name = storage.split(folder)
    own = SPLIT_WORDS.get(name.lower())
    beside = {SPLIT_WORDS.get(each.lower()) for each in storage.list_folder(parent)} if own else ()
    return own if set(beside) - {own, None} else None


def split_in(path: str) -> str | None:
    """Returns the split that a file's name mentions, or else that of its folder.

    >>> split_in("/a/mnist_test.csv"), split_in("/a/val00.tfrec"), split_in("/a/latest.csv")
    ('test', 'validation', None)
    """
    folder, name = storage.split(path)
    return names.split_mentioned(name) or split_of_folder(folder)


def by_split(paths: list[str]) -> tuple[dict[str, list[str]], list[str]]:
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
    """As `by_split`, for formats in which two files may be different sets or copies of one."""
    splits, notes = by_split(paths)
    for split, files in splits.items():
        if len(files) > 1:
            raise DataError(
                f"{files[0]} and {files[1]} could both be the {split} split. Name one of them as "
                "the source, or give a pattern that matches one file per split."
            )
    return {split: files[0] for split, files in splits.items()}, notes


def as_text(name: str) -> str:
    """Returns a file name as the same text under any locale and from any file system."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))


def refuse_shared_numbers(numbers: dict[str, int]) -> None:
    """Refuses class names that stand for one number, and so may be one class or two."""
    first: dict[int, str] = {}
    for name, number in sorted(numbers.items()):
        if first.setdefault(number, name) != name:
            raise DataError(
                f"The classes {first[number]!r} and {name!r} both stand for the number {number}. "
                "If they are one class, spell them alike; else rename one."
            )


def number_classes(classes: Iterable[str]) -> tuple[dict[str, int], dict[int, str]]:
    """Returns each name's label, and the class names by label. Numbers stand for themselves.

    >>> number_classes(["dog", "cat"]), number_classes(["10", "2"])
    (({'cat': 0, 'dog': 1}, {0: 'cat', 1: 'dog'}), ({'10': 10, '2': 2}, {}))
    """
    distinct = sorted(set(classes))
    if all(re.fullmatch(rf"{LABEL_NUMBER}|\+[0-9]{{1,18}}", name) for name in distinct):
        refuse_shared_numbers({name: int(name) for name in distinct})
    if all(re.fullmatch(LABEL_NUMBER, name) for name in distinct):
        return {name: int(name) for name in distinct}, {}
    return {name: label for label, name in enumerate(distinct)}, dict(enumerate(distinct))


def number_labels(labels: dict[str, np.ndarray]) -> tuple[dict[str, np.ndarray], dict[int, str]]:
    """Returns each split's labels as numbers and, if any were names, one class map for all."""
    if not any(each.dtype.kind in "SU" for each in labels.values()):
        return labels, {}
    found = {}
    for split, each in labels.items():
        distinct, which = np.unique(each, return_inverse=True)
        texts = [
            name.decode(errors="backslashreplace") if isinstance(name, bytes) else str(name)
            for name in distinct.tolist()
        ]
        found[split] = texts, which
    numbers, class_names = number_classes(name for texts, _ in found.values() for name in texts)
    return {
        split: np.array([numbers[name] for name in texts])[which]
        for split, (texts, which) in found.items()
    }, class_names
