"""Classes in the names of image files, and the numbers that classes get."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tfrecord_mnist.errors import DataError, first_few
from tfrecord_mnist.sources.image_files import Files, text_of
from tfrecord_mnist.store import class_maps
from tfrecord_mnist.store.names import SPLIT_WORDS

_EXPORTED = re.compile(
    rf"({'|'.join(SPLIT_WORDS)})_([0-9]{{1,18}})(?:_({class_maps.LABEL_NUMBER}))?\.\w+",
    re.IGNORECASE,
)
_PREFIXED = re.compile(r"(\D*[^\d\W_])([._ -]+)\(?[0-9]+\)?\.\w+", re.DOTALL)
_CAMERA_WORDS = {"img", "image", "dsc", "dscn", "dscf", "pxl", "photo", "pic", "frame", "scan"}
_NUMBERED = re.compile(rf"({class_maps.LABEL_NUMBER})(?:_(.*))?", re.DOTALL)


class Exported(NamedTuple):
    """What a name such as train_12_5.png says."""

    split: str
    number: int
    label: str | None


def _own_names(names: np.ndarray) -> Iterable[str]:
    return (text_of(name.rpartition(b"/")[2]) for name in names)


def exported(names: np.ndarray, files: Files) -> list[Exported] | None:
    """Reads names such as train_12_5.png; None unless most are so."""
    odd = [row for row, own in enumerate(_own_names(names)) if not _EXPORTED.fullmatch(own)]
    if 2 * len(odd) > len(names):
        return None
    if odd:
        raise DataError(
            f"{files.path(names[odd[0]])} is not named like train_12_5.jpg (split, number, label), "
            "as the other images are. Rename it or move it away."
        )
    matches = filter(None, map(_EXPORTED.fullmatch, _own_names(names)))
    return [
        Exported(SPLIT_WORDS[m[1].lower()], int(m[2]), m[3] and str(int(m[3]))) for m in matches
    ]


def prefixes(names: np.ndarray, files: Files, *, stated: bool) -> list[str | None] | None:
    """Returns the start of each name such as cat.0.jpg; None if the names hold no classes.

    Unless the user has `stated` that they do, only the form with dots is certain.
    """
    found, dotted = [], True
    for own in _own_names(names):
        match = _PREFIXED.fullmatch(own)
        found.append(match[1] if match else None)
        dotted &= not match or match[2] == "."
    classes = sorted(set(filter(None, found)))
    if stated:
        return found
    named = len(found) - found.count(None)
    likely = [name for name in classes if name.lower() not in _CAMERA_WORDS]
    if len(likely) < 2 or (not dotted and 2 * len(classes) > named):
        return None
    if not dotted:
        example = files.path(next(n for n, start in zip(names, found, strict=True) if start))
        raise DataError(
            f"Names such as {example} may begin with their class ({first_few(classes)}). If so, "
            "pass --labels names; if the images have no labels, --labels none."
        )
    return found


def checked_names(given: str | Sequence[str] | None) -> list[str] | None:
    """Returns `class_names` as a list. As text, it has commas between the names."""
    if given is None:
        return None
    listed = [name.strip() for name in given.split(",")] if isinstance(given, str) else given
    if (
        not isinstance(listed, list | tuple | np.ndarray)
        or not all(isinstance(name, str) and name for name in listed)
        or not 0 < len(listed) == len(set(listed))
    ):
        raise ValueError(
            "class_names must list different names in the order of their labels, such as "
            f"cat,dog; not {given!r}."
        )
    return [text_of(name.encode(errors="surrogateescape")) for name in listed]


def exported_names(data: bytes, path: str) -> dict[int, str]:
    """Returns the class names that `export` left in a folder."""
    try:
        return {int(label): name + "" for label, name in json.loads(data).items()}
    except (ValueError, AttributeError, TypeError, RecursionError) as error:
        raise DataError(
            f'{path} is not JSON of the form {{"0": "cat", "1": "dog"}}. Correct or remove it.'
        ) from error


def among(classes: set[str], listed: list[str]) -> dict[str, int]:
    """Returns each class's place in a list: by its name, one folder of its path, or its number."""
    places, labels = {name: label for label, name in enumerate(listed)}, {}
    by_number = classes.isdisjoint(places)
    for name in sorted(classes):
        steps = [name] if name in places else {*name.split("/")} & places.keys()
        number = _NUMBERED.fullmatch(name)
        if len(steps) == 1:
            labels[name] = places[min(steps)]
        elif number and number[2] in places:
            labels[name] = places[number[2]]
        elif by_number and number and not number[2] and 0 <= int(name) < len(listed):
            labels[name] = int(name)
        else:
            raise DataError(
                f"The class {name!r} is not among class_names ({first_few(listed, 6)}). Add it, or "
                "move its images away."
            )
    return labels


def numbered(classes: set[str], known: dict[int, str] | None) -> tuple[dict, dict[int, str]]:
    """Returns each class's label, and the class names. With `known` names, numbers are labels."""
    parts = {text: match for text in classes if (match := _NUMBERED.fullmatch(text))}
    if len(parts) < len(classes):
        return class_maps.number_classes(classes)
    own = {text: int(match[1]) for text, match in parts.items()}
    # Unless the numbers are known to be labels, 5_euro and 5_dollar are two classes.
    spellings = {match[1]: text for text, match in sorted(parts.items())}
    class_maps.refuse_shared_numbers(
        {text: own[text] for text in spellings.values()} if known is None else own
    )
    # As in 0_cat and 1_dog; but not in 5_euro and 20_euro.
    counted = sorted(own.values()) in [[*range(n, n + len(own))] for n in (0, 1)]
    if known is None and not counted:
        return class_maps.number_classes(classes)
    named = {own[text]: match[2] for text, match in parts.items() if match[2]}
    return own, known or dict(sorted(named.items()))
