"""Which files of a folder are images, and the split and class that their places give them."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from tfrecord_mnist.errors import DataError, first_few
from tfrecord_mnist.images.suffixes import is_picture_name
from tfrecord_mnist.store import class_maps
from tfrecord_mnist.store.names import SPLIT_WORDS, TEST, TRAIN, VALIDATION, is_clutter
from tfrecord_mnist.store.splits import split_of_folder

_FLAT = re.compile(
    rf"({'|'.join(SPLIT_WORDS)})_([0-9]{{1,18}})(?:_({class_maps.LABEL_NUMBER}))?\.\w+".encode(),
    re.IGNORECASE,
)
_NO_CLASS_NAMES = {"data", "images", "img", "imgs", "unknown", "unlabeled", "unlabelled", "test"}
_NUMBERED = re.compile(rf"({class_maps.LABEL_NUMBER})(?:_(.*))?", re.DOTALL)


@dataclass(frozen=True)
class Files:
    """Image files, held as arrays because there can be millions.

    Attributes:
        folders: Paths, as bytes so that they mean the same under any locale.
        places: Each file's index into `folders`.
        names: Each file's name.
        labels: Each file's, if they have any.
    """

    folders: list[bytes]
    places: np.ndarray
    names: np.ndarray
    labels: np.ndarray | None

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, rows: np.ndarray) -> "Files":
        labels = None if self.labels is None else self.labels[rows]
        return Files(self.folders, self.places[rows], self.names[rows], labels)

    def paths(self, rows: np.ndarray | slice) -> list[bytes]:
        pairs = zip(self.places[rows].tolist(), self.names[rows].tolist(), strict=True)
        return [self.folders[place] + b"/" + name for place, name in pairs]


@dataclass
class _Folder:
    """A folder with images somewhere in it."""

    path: str
    pictures: np.ndarray
    children: dict[str, "_Folder"]

    def walk(self) -> Iterator["_Folder"]:
        yield self
        for child in self.children.values():
            yield from child.walk()

    @property
    def count(self) -> int:
        return sum(len(each.pictures) for each in self.walk())


@dataclass
class _Skipped:
    """Counts what is left out, and keeps a few names."""

    count: int = 0
    examples: list[str] = field(default_factory=list)

    def add(self, path: str, count: int = 1) -> None:
        self.count += count
        self.examples = sorted([*self.examples, path])[:3]

    def notes(self, what: str, root: str) -> list[str]:
        shown = ", ".join(os.path.relpath(path, root) for path in self.examples)
        more = ", ..." if self.count > len(self.examples) else ""
        return [f"Skipped {what}: {self.count:,} ({shown}{more})."] if self.count else []


def _scan(
    path: str, others: _Skipped, empty: _Skipped, above: frozenset[str] = frozenset()
) -> _Folder:
    """Walks a folder, following links, and counts the other files and the empty folders."""
    real = os.path.realpath(path)
    if real in above:
        raise DataError(f"{path} is a link to a folder above it. Remove the link.")
    pictures, folders = [], []
    with os.scandir(path) as entries:
        for entry in entries:
            if is_clutter(entry.name) or entry.name == class_maps.CLASS_NAMES_FILE:
                continue
            if entry.is_dir():
                folders.append(entry.name)
            elif is_picture_name(entry.name):
                pictures.append(os.fsencode(entry.name))
            else:
                others.add(entry.path)
    pictures.sort()
    folder = _Folder(path, np.array(pictures, "S"), {})
    for name in sorted(folders, key=os.fsencode):
        child = _scan(os.path.join(path, name), others, empty, above | {real})
        if child.count:
            folder.children[name] = child
        else:
            empty.add(child.path)
    return folder


def pictures_under(folder: str) -> list[str]:
    """Returns the images that `convert` sees, sorted, each folder's before its subfolders'."""
    return [
        os.path.join(each.path, os.fsdecode(name))
        for each in _scan(folder, _Skipped(), _Skipped()).walk()
        for name in each.pictures.tolist()
    ]


def _joined(folders: list[tuple[_Folder, int]], *, labelled: bool) -> Files:
    sizes = [len(folder.pictures) for folder, _ in folders]
    return Files(
        [os.fsencode(folder.path) for folder, _ in folders],
        np.arange(len(folders), dtype=np.int32).repeat(sizes),
        np.concatenate([folder.pictures for folder, _ in folders]),
        np.repeat([label for _, label in folders], sizes) if labelled else None,
    )


def _flat(folders: list[_Folder]) -> dict[str, Files] | None:
    """Returns files named like train_12_5.jpg by split and number; None if most are not."""
    files = _joined([(folder, 0) for folder in folders], labelled=False)
    words = list(SPLIT_WORDS)
    fields = np.dtype([("word", "i1"), ("number", "i8"), ("labelled", "?"), ("label", "i8")])

    def parse(match: re.Match | None) -> tuple[int, int, bool, int]:
        if not match:
            return -1, 0, False, 0
        word = words.index(match[1].decode().lower())
        return word, int(match[2]), match[3] is not None, int(match[3] or -1)

    parsed = np.fromiter(map(parse, map(_FLAT.fullmatch, files.names)), fields, len(files))
    odd = np.flatnonzero(parsed["word"] < 0)
    if 2 * len(odd) > len(files):
        return None
    if len(odd):
        raise DataError(
            f"{os.fsdecode(files.paths(odd[:1])[0])} is not named like train_12_5.jpg (split, "
            "number, label), as the other images are. Rename it or move it away."
        )
    splits = {}
    for split in (TRAIN, VALIDATION, TEST):
        own = [words.index(word) for word in words if SPLIT_WORDS[word] == split]
        rows = np.flatnonzero(np.isin(parsed["word"], own))
        rows = rows[np.argsort(parsed["number"][rows], kind="stable")]
        if len(rows):
            labels = parsed["label"][rows] if parsed["labelled"][rows].any() else None
            splits[split] = Files(files.folders, files.places[rows], files.names[rows], labels)
    return splits


def _is_unlabelled(split: str, tops: dict[str, _Folder]) -> bool:
    """Tells whether a split has no class folders, or only one such as test/unknown."""
    own = {class_maps.as_text(name) for name in tops[split].children}
    if len(own) != 1 or split == TRAIN or TRAIN not in tops:
        return not own
    trained = {class_maps.as_text(name) for name in tops[TRAIN].children}
    return not own & trained and min(own).lower() in _NO_CLASS_NAMES


def _check_only_class(top: _Folder, only: _Folder) -> None:
    flat = len(only.pictures) and _FLAT.fullmatch(only.pictures[0])
    name = os.path.basename(only.path).lower()
    if name in _NO_CLASS_NAMES or (flat and not _NUMBERED.fullmatch(name)):
        raise DataError(
            f"All images are in {only.path}, which is no class, so {top.path} is a level too high. "
            "Name a folder that holds class folders, or files like train_12_5.jpg."
        )


def _listed_names(folder: str) -> dict[int, str] | None:
    """Returns the class names that `export` left in a folder, if it did."""
    path = os.path.join(folder, class_maps.CLASS_NAMES_FILE)
    if not os.path.isfile(path):
        return None
    try:
        with open(path, encoding="utf-8-sig") as file:
            listed = json.load(file)
        return {int(label): name + "" for label, name in listed.items()}
    except (ValueError, AttributeError, TypeError, RecursionError) as error:
        raise DataError(
            f'{path} is not JSON of the form {{"0": "cat", "1": "dog"}}. Correct or remove it.'
        ) from error


class Tree:
    """The images under a folder.

    Attributes:
        splits: By name.
        class_names: By label, for all splits.
        notes: On whatever was skipped.
    """

    def __init__(self, root: str) -> None:
        self._others, self._empty, self._loose = _Skipped(), _Skipped(), _Skipped()
        self.notes: list[str] = []
        top = _scan(root, self._others, self._empty)
        if not top.count:
            raise DataError(f"There are no images in {root}. Check the path.")
        tops = self._split_folders(top)
        listed = _listed_names(root)
        if listed is None and os.path.basename(root).lower() in SPLIT_WORDS:
            listed = _listed_names(os.path.dirname(root))
        self.class_names = listed or {}
        plain = [folder for folder in tops.values() if not folder.children]
        flat = _flat(plain) if len(plain) == len(tops) else None
        self.splits = flat or self._by_class(top, tops, listed is not None)
        for name, files in self.splits.items():
            self.notes += [f"The {name} split has no labels."] * (files.labels is None)
        self.notes += self._others.notes("files that are no images", root)
        self.notes += self._empty.notes("folders without images", root)
        self.notes += self._loose.notes("images outside any class folder", root)

    def _skip_loose(self, folder: _Folder) -> None:
        """Leaves out a few images that lie beside the folders, such as a preview."""
        if 2 * len(folder.pictures) > folder.count:
            raise DataError(
                f"Most images in {folder.path} are in no class folder. If it is itself a class, "
                "name the folder above it; else sort the images into a folder per class."
            )
        if len(folder.pictures):
            first = os.path.join(folder.path, os.fsdecode(folder.pictures[0]))
            self._loose.add(first, len(folder.pictures))

    def _split_folders(self, top: _Folder) -> dict[str, _Folder]:
        splits = {name: SPLIT_WORDS.get(name.lower()) for name in top.children}
        named = [name for name, split in splits.items() if split]
        # Among other classes, a folder of images called "train" is one more class.
        if not named or (len(named) < len(splits) and not top.children[named[0]].children):
            return {split_of_folder(top.path) or TRAIN: top}
        if len(set(splits.values()) - {None}) < len(splits):
            raise DataError(
                f"{top.path} holds {first_few(splits, 6)}, which are not one folder each for "
                "train, val and test. Move the others away, or name one folder as the source."
            )
        self._skip_loose(top)
        return {str(split): top.children[name] for name, split in splits.items()}

    def _check_depth(self, top: _Folder, split: _Folder) -> None:
        for child in split.children.values():
            deeper = len(child.children) > 1 or len(split.children) == 1
            if child.children and deeper and 2 * len(child.pictures) < child.count:
                raise DataError(
                    f"{top.path} is a level too high: {child.path} holds further folders "
                    f"({first_few(child.children)}), where a class holds images. Name the "
                    "folder that holds the class folders, or train, val and test."
                )

    def _number(self, classes: set[str], numbered: bool) -> dict[str, int]:
        """Returns each class folder's label, and sets the class names."""
        parts = {text: match for text in classes if (match := _NUMBERED.fullmatch(text))}
        own = {text: int(match[1]) for text, match in parts.items()}
        if len(own) == len(classes):
            # Unless the numbers are known to be labels, 5_euro and 5_dollar are two classes.
            spellings = {match[1]: text for text, match in sorted(parts.items())}
            class_maps.refuse_shared_numbers(
                own if numbered else {text: own[text] for text in spellings.values()}
            )
        # As in 0_cat and 1_dog; but not in 5_euro and 20_euro.
        counted = sorted(own.values()) in [[*range(n, n + len(own))] for n in (0, 1)]
        if len(own) == len(classes) and (numbered or counted):
            named = {own[text]: match[2] for text, match in parts.items() if match[2]}
            self.class_names = self.class_names or dict(sorted(named.items()))
            return own
        labels, self.class_names = class_maps.number_classes(classes)
        return labels

    def _by_class(self, top: _Folder, tops: dict[str, _Folder], numbered: bool) -> dict[str, Files]:
        if not any(folder.children for folder in tops.values()):
            raise DataError(
                f"The images in {next(iter(tops.values())).path} have no class folders. If that "
                "is one class, it is a level too low: name the folder above it. Else sort them "
                "into a folder per class, or name them like train_12_5.jpg (split, number, label)."
            )
        unlabelled = {split for split in tops if _is_unlabelled(split, tops)}
        classes = {
            name: class_maps.as_text(name)
            for split in tops.keys() - unlabelled
            for name in tops[split].children
        }
        labels = self._number(set(classes.values()), numbered)
        splits = {}
        for split, folder in tops.items():
            self._check_depth(top, folder)
            if split in unlabelled:
                splits[split] = _joined([(part, 0) for part in folder.walk()], labelled=False)
                continue
            self._skip_loose(folder)
            if len(classes) == 1 and not numbered:
                _check_only_class(top, *folder.children.values())
            own = [(labels[classes[name]], name) for name in folder.children]
            parts = [
                (part, label)
                for label, name in sorted(own)
                for part in folder.children[name].walk()
            ]
            splits[split] = _joined(parts, labelled=True)
        self._note_untrained(tops, classes)
        return splits

    def _note_untrained(self, tops: dict[str, _Folder], classes: dict[str, str]) -> None:
        if TRAIN in tops:
            trained = {classes[name] for name in tops[TRAIN].children}
            if absent := sorted(set(classes.values()) - trained):
                self.notes.append(f"These classes have no training images: {first_few(absent)}.")
