"""Class maps, which give each label a name. The splits of one data set share one."""

import collections
import os
import re
import shlex
import unicodedata
from collections.abc import Iterable
from typing import Protocol

import numpy as np

from tfrecord_mnist import limits, storage
from tfrecord_mnist.errors import DataError

ClassMap = dict[int, str]
# Beside numbered class folders or flat files: a JSON object from label to class name.
CLASS_NAMES_FILE = "class_names.json"
LABEL_NUMBER = r"-?[0-9]{1,18}"
_MERGE = "To number the classes alike, give them all to convert_to_tfrecords as one --source."


class _Named(Protocol):
    class_names: ClassMap


def renumber_in_place(folder: str) -> str:
    """Returns the remedy for a directory whose splits disagree."""
    both = f"--source {shlex.quote(folder)} --directory {shlex.quote(folder)}"
    return f"To number the classes alike, run: convert_to_tfrecords {both}"


def merged(maps: Iterable[tuple[object, ClassMap]], remedy: str = _MERGE) -> ClassMap:
    """Returns the one map that covers all, given each with its owner; or says where two differ."""
    names: dict[int, tuple[str, object]] = {}
    labels: dict[str, tuple[set[int], object]] = {}
    for owner, class_names in maps:
        own: dict[str, set[int]] = {}  # ImageNet, for one, has two classes of one name.
        for label, name in class_names.items():
            own.setdefault(name, set()).add(label)
            if (first := names.setdefault(label, (name, owner)))[0] != name:
                raise DataError(
                    f"Label {label} is {name!r} in {owner}, but {first[0]!r} in {first[1]}. "
                    f"{remedy}"
                )
        for name, numbers in own.items():
            if (other := labels.setdefault(name, (numbers, owner)))[0].isdisjoint(numbers):
                raise DataError(
                    f"Class {name!r} is label {min(numbers)} in {owner}, but {min(other[0])} in "
                    f"{other[1]}. {remedy}"
                )
    return {label: name for label, (name, _) in sorted(names.items())}


def shared(sets: Iterable[_Named], remedy: str = _MERGE) -> ClassMap:
    """As `merged`, for opened sets of shards."""
    return merged(((each, each.class_names) for each in sets), remedy)


def from_tfds(folder: str) -> ClassMap:
    """Returns the names that TensorFlow Datasets lists beside its shards, one a line; or none."""
    path = os.path.join(folder, "label.labels.txt")
    if not storage.is_file(path):
        return {}
    if storage.size(path) > limits.MAX_MANIFEST_BYTES:
        raise DataError(f"{path} is past the limit of {limits.MAX_MANIFEST_BYTES:,} bytes.")
    lines = storage.read_bytes(path).decode(errors="backslashreplace").split("\n")
    return dict(enumerate(filter(None, map(str.strip, lines))))  # As its own reader does.


def _bare(name: str) -> str:
    return re.sub(f"^{LABEL_NUMBER}_", "", name)


def numbers_in(known: ClassMap, own: ClassMap) -> tuple[dict[int, int], ClassMap]:
    """Returns what each of a split's own labels becomes in a known map, and the map for both.

    A class folder such as 1_b loses its number from its name only where no number is missing, so
    either side may call that class "b" or "1_b".

    >>> numbers_in({0: "a", 1: "b", 2: "5_c"}, {0: "c", 1: "d", 2: "1_b"})
    ({0: 2, 1: 3, 2: 1}, {0: 'a', 1: 'b', 2: 'c', 3: 'd'})
    """
    by_name = {f"{label}_{name}": label for label, name in known.items()}
    by_name |= {name: label for label, name in known.items()}
    by_bare = {_bare(name): label for label, name in known.items()}
    uses = [collections.Counter(map(_bare, each.values())) for each in (known, own)]
    numbers, both, free = {}, dict(known), max(known, default=-1) + 1
    for label, name in sorted(own.items()):
        bare = _bare(name)
        alone = all(each[bare] == 1 for each in uses)
        if alone and bare in (name, known[by_bare[bare]]):
            by_name[name], both[by_bare[bare]] = by_bare[bare], bare
        elif name not in by_name:
            by_name[name], both[free], free = free, name, free + 1
        numbers[label] = label if known.get(label) == name else by_name[name]
    return numbers, both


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
