"""Joining the rows of label tables to images."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfrecord_mnist.errors import DataError, first_few
from tfrecord_mnist.sources import label_tables
from tfrecord_mnist.sources.image_files import Account, Files, text_of
from tfrecord_mnist.sources.image_tree import NO_SPLIT, split_named
from tfrecord_mnist.sources.label_tables import Table
from tfrecord_mnist.store.names import TEST, TRAIN
from tfrecord_mnist.store.splits import USUAL

# A competition's sample answers say which images are for testing, and nothing of their labels.
_ANSWERS = re.compile(rb"submission[^/]*$", re.IGNORECASE)


def _split_of(name: bytes) -> str | None:
    *folders, own = text_of(name).split("/")
    return TEST if _ANSWERS.search(name) else split_named(own) or split_named("".join(folders[-1:]))


class Join:
    """What some tables say of some images.

    Args:
        files: Reads the tables.
        names: Of the images.
        splits: Each image's place in `USUAL`, or `NO_SPLIT` if its folder names none.
        folders: Each image's class by its folder, or None.
        account: Is told what is left out.

    Attributes:
        splits: As given, and as the tables add to them.
        texts: Each image's label, as `labels_in` gives it, or None.
        refused: Whether each image is left out, because its rows disagree.
        columns: The names of those that hold the labels.
        used: The tables that are about these images.
    """

    def __init__(
        self,
        files: Files,
        names: np.ndarray,
        splits: np.ndarray,
        folders: np.ndarray,
        account: Account,
    ) -> None:
        self._files, self._names, self._folders, self._account = files, names, folders, account
        self._index, self._placed = label_tables.Index(names), splits
        self._classes = set(folders.tolist()) - {None}
        self.splits, self.texts = splits.copy(), np.full(len(names), None, object)
        self.refused, self._listed = np.zeros((2, len(names)), bool)
        self.columns: list[str] = []
        self._by_name = False  # Whether a header named those columns.
        self.used: list[bytes] = []

    def add_all(
        self, tables: list[bytes], asked: list[str] | None, *, stated: bool, **options: Any
    ) -> None:
        """Joins those tables that name the images, or all if the user has `stated` them."""

        def turn(name: bytes) -> tuple[bool, bool, bytes]:
            return bool(_ANSWERS.search(name)), _split_of(name) not in (TRAIN, None), name

        for name in sorted(tables, key=turn):
            path = self._files.path(name)
            content = self._files.read(name)
            try:
                table = label_tables.read(content, path, self._index, stated=stated, **options)
            except DataError:
                tokens = re.findall(r"[^\s,;\"]+\.\w+", content[:4096].decode(errors="replace"))
                prose = path.lower().endswith(".txt") and not any(map(self._index.knows, tokens))
                if stated or not (prose or len(self._classes) > 1):
                    raise
                continue
            if table:
                self.used.append(name)
                self._add(table, name, asked, chosen=stated or bool(asked))
            elif stated:
                raise DataError(
                    f"No column of {path} names the images in {self._files.root}, such as "
                    f"{text_of(self._names[0])}. Check that it is the right table."
                )

    def _images(self, table: Table, name: bytes) -> np.ndarray:
        """Returns the image of each row, or -1. Of several, one near the table wins."""
        own, folder = _split_of(name), name[: name.rfind(b"/") + 1]
        found = np.full(len(table.names), -1)
        for row, cell in enumerate(table.names):
            images = self._index.find(cell)
            if len(images) > 1:
                split = table.splits[row] if table.splits else own
                code = USUAL.index(split) if split else NO_SPLIT
                images = [i for i in images if self._placed[i] == code] or images
                images = [i for i in images if self._names[i].startswith(folder)] or images
            if len(images) > 1:
                both = " or ".join(text_of(self._names[i]) for i in sorted(images)[:2])
                raise DataError(
                    f"{cell!r} in {table.path} could be {both}. Give the folders in the table, "
                    "or name just one folder as the source and the table with --labels."
                )
            found[row] = images[0] if images else -1
        # Where splits share names, a missing training image must not pass its label to a test one.
        if own and not table.splits and (self._placed[found[found >= 0]] == USUAL.index(own)).any():
            found[~np.isin(self._placed[found], (USUAL.index(own), NO_SPLIT))] = -1
        return found

    def _repeats_folders(self, table: Table, images: np.ndarray) -> bool:
        """Tells whether class folders say what a column does. Raises if they say otherwise."""
        rows = np.flatnonzero(images >= 0).tolist()
        folders = self._folders[images[rows]].tolist()
        if len(classes := set(folders) - {None}) < 2:
            return False
        for cells in table.columns.values():
            pairs = {(folder, cells[row]) for folder, row in zip(folders, rows, strict=True)}
            if len(pairs) == len(classes) == len({cell for _, cell in pairs}):
                return True
        raise DataError(
            f"Both {table.path} and the folders ({first_few(sorted(classes))}) may give the "
            "labels. Pass --labels folders, or name the table's column with --label_column."
        )

    def _label_columns(self, table: Table, asked: list[str] | None) -> list[str]:
        """Returns those of the first table; none if this one, as test.csv may, lacks them."""
        if self._by_name and table.has_header:
            lacking = [key for key in self.columns if key not in table.columns]
            if 0 < len(lacking) < len(self.columns):
                raise DataError(f"{table.path} lacks the column {lacking[0]!r} of labels. Add it.")
            return [] if lacking else self.columns
        keys = label_tables.label_columns(table, asked, self._classes)
        if keys and self.columns and len(keys) != len(self.columns):
            raise DataError(f"{table.path} has other columns of labels than the other tables.")
        if keys and not self.columns:
            self.columns, self._by_name = keys, table.has_header
        return keys

    def _add(self, table: Table, name: bytes, asked: list[str] | None, *, chosen: bool) -> None:
        images, answers = self._images(table, name), bool(_ANSWERS.search(name))
        if answers:
            images = images[(images >= 0) & ~self._listed[images]]
            self.splits[images[self.splits[images] == NO_SPLIT]] = USUAL.index(TEST)
            self._account.remarks.append(f"Took no labels from {text_of(name)}, a sample answer.")
            return
        for row in np.flatnonzero(images < 0).tolist():
            problem = (
                f"{table.path} has a row for {table.names[row]!r}, but there is no such image."
            )
            self._account.problem("rows without an image", problem, "Add the image")
        idle = not table.columns or (not chosen and self._repeats_folders(table, images))
        keys = [] if idle else self._label_columns(table, asked)
        label_tables.refuse_unread_splits(table, keys)
        labels = label_tables.labels_in(table, keys) if keys else [""] * len(images)
        gaps = label_tables.gaps(set(labels))
        own = _split_of(name)
        splits: Sequence[str | None] = table.splits or [own] * len(images)
        for image, label, split in zip(images.tolist(), labels, splits, strict=True):
            if image >= 0:
                self._set(image, None if label in gaps else label, split, table)
        found = images[images >= 0]
        self._listed[found] = True
        what = f"labels from {first_few(keys, 6)}" if keys else "no labels"
        note = f"{text_of(name)}: {len(images):,} rows, {what}."
        if others := [key for key in table.columns if key not in keys]:
            note += f" Skipped columns: {first_few(others, 6)}."
        if repeats := len(found) - len(np.unique(found)):
            note += f" Rows that repeat an image: {repeats:,}."
        self._account.remarks += [note, *table.notes]

    def _set(self, image: int, label: str | None, split: str | None, table: Table) -> None:
        known, code = self.texts[image], USUAL.index(split) if split else NO_SPLIT
        # A table's name gives way to a split folder, but its own column of splits does not.
        settled = self._placed[image] != NO_SPLIT and not table.splits
        taken = self._listed[image] and self.splits[image] not in (NO_SPLIT, code)
        if label is not None and known not in (None, label):
            problem = f"the label {label!r} in {table.path}, and also {known!r}"
        elif split and taken and not settled:
            problem = f"the split {split} in {table.path}, and also {USUAL[self.splits[image]]}"
        else:
            self.texts[image] = known if label is None else label
            if split and not settled:
                self.splits[image] = code
            return
        self._account.problem(
            "images whose rows disagree",
            f"{self._files.path(self._names[image])} has {problem}.",
            "Keep one row for it, and name the table to use with --labels",
        )
        self.refused[image] = True
