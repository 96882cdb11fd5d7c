"""Tables whose rows name image files: which column names them, and which hold their labels."""

import os
import re
import shlex
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfrecord_mnist.errors import DataError, first_few
from tfrecord_mnist.format import schema
from tfrecord_mnist.images.suffixes import is_picture_name
from tfrecord_mnist.sources import csv_text
from tfrecord_mnist.sources.image_files import text_of
from tfrecord_mnist.sources.image_tree import words
from tfrecord_mnist.store.names import SPLIT_WORDS, VALIDATION

_LABEL_NAMES = {*schema.LABEL_NAMES, "class", "classes", "class_name", "class_id", "category"}
_NAME_WORDS = {"file", "filename", "path", "filepath", "image", "img", "name", "id"}
_BITS = {"0": "0", "1": "1", "0.0": "0", "1.0": "1", "false": "0", "true": "1", "-1": "0"}
_SPLITS = SPLIT_WORDS | {"dev": VALIDATION}
_SPLIT_NAMES = {"split", "set", "subset", "usage", "partition"}
_CORNERS = {"xmin", "ymin", "xmax", "ymax"}
_SAMPLE_ROWS, _FEWEST_CAPTIONS = 200, 20
_is_integer = re.compile(r"[+-]?[0-9]+").fullmatch
_is_whole = re.compile(r"[0-9]+(\.0)?").fullmatch


def _steps(cell: str) -> list[str]:
    text = cell if cell.isascii() else text_of(cell.encode(errors="surrogateescape"))
    return [step for step in text.replace("\\", "/").split("/") if step not in ("", ".")] or [""]


class Index:
    """Finds images by their names, with or without the extension and any of the folders."""

    def __init__(self, names: np.ndarray) -> None:
        self._names = names
        self._last: dict[str, int] = {}  # With `_earlier`, a chain of the images of each stem.
        self._earlier = np.full(len(names), -1)
        for row, name in enumerate(names):
            stem = text_of(name.rpartition(b"/")[2].rpartition(b".")[0]).lower()
            self._earlier[row], self._last[stem] = self._last.get(stem, -1), row
        # One folder may have been renamed since the table was made.
        self._one_folder = len({name.rpartition(b"/")[0] for name in names}) == 1
        self._deeper: dict[str, dict[tuple[str, ...], list[int]]] = {}

    def _path(self, row: int) -> list[str]:
        return text_of(self._names[row]).split("/")

    def _by_folders(self, stem: str) -> dict[tuple[str, ...], list[int]]:
        """Returns the images of one stem under each end of their folders' path."""
        if stem in self._deeper:
            return self._deeper[stem]
        found: dict[tuple[str, ...], list[int]] = {}
        row = self._last[stem]
        while row >= 0:
            folders = tuple(self._path(row)[:-1])
            for start in range(len(folders) + 1):
                found.setdefault(folders[start:], []).append(row)
            row = int(self._earlier[row])
        if len(found[()]) > 8:  # Else a name that every folder has would take quadratic time.
            self._deeper[stem] = found
        return found

    def knows(self, cell: str) -> bool:
        own = _steps(cell)[-1].lower()
        return (own.rpartition(".")[0] if is_picture_name(own) else own) in self._last

    def find(self, cell: str) -> list[int]:
        """Returns the images that a cell may mean."""
        *folders, own = _steps(cell)
        whole = is_picture_name(own)
        stem = (own.rpartition(".")[0] if whole else own).lower()
        if stem not in self._last:
            return []
        if not folders and self._earlier[row := self._last[stem]] < 0:
            return [row]
        known = self._by_folders(stem)
        depth = next(i for i in range(len(folders) + 1) if tuple(folders[i:]) in known)
        rows = known[tuple(folders[depth:])]
        if folders and depth == len(folders) and not self._one_folder:
            return []
        files = [self._path(row)[-1] for row in rows]
        exact = [own == (file if whole else file.rpartition(".")[0]) for file in files]
        return [row for row, same in zip(rows, exact, strict=True) if same] or rows


@dataclass
class Table:
    """A table that names images.

    Attributes:
        path: For messages.
        names: The cells that name them.
        columns: The other columns, by name.
        splits: The split of each row, if a column gives it.
        notes: On what the parser skipped.
    """

    path: str
    names: list[str]
    columns: dict[str, list[str]]
    splits: list[str] | None
    notes: list[str]

    @property
    def has_header(self) -> bool:
        return not all(key.startswith("column_") for key in self.columns)


def _naming(columns: dict[str, list[str]], index: Index, least: float) -> str | None:
    """Returns the column that names the most images, if over that share of its cells do."""

    def score(key: str) -> tuple[float, bool, bool]:
        sample = columns[key][:: max(1, len(columns[key]) // _SAMPLE_ROWS)]
        known = [cell for cell in sample if index.knows(cell)]
        # Rows may repeat a file's name; but numbers that repeat are labels.
        count = len(known) if any(map(is_picture_name, known)) else len(set(known))
        named = not _NAME_WORDS.isdisjoint(words(key))
        return count / max(len(sample), 1), any(map(is_picture_name, sample)), named

    scores = {key: score(key) for key in columns if key not in _LABEL_NAMES}
    likely = [key for key, (share, *_) in scores.items() if share > least]
    return max(likely, key=lambda key: (*scores[key][1:], scores[key][0]), default=None)


def _parse(
    content: bytes, path: str, index: Index, stated: bool, options: dict[str, Any]
) -> tuple[dict[str, list[str]], list[str], str] | None:
    """Returns the columns, the parser's notes, and the column that names images, if one does."""

    def parse(header: bool | None) -> tuple[dict[str, list[str]], list[str], str | None]:
        asked: dict[str, Any] = options | {"header": header}
        columns, notes = csv_text.read_text_columns(content, path, **asked)
        return columns, notes, _naming(columns, index, 0 if stated else 0.5)

    # A first row that names an image is no header, whatever else it looks like.
    header = options.get("header")
    try:
        columns, notes, key = parse(header)
        if key and header is None and index.knows(key):
            columns, notes, key = parse(False)
    except DataError:
        columns, notes, key = parse(False)
        if key is None or header or not index.knows(columns[key][0]):
            raise
    return (columns, notes, key) if key else None


def read(content: bytes, path: str, index: Index, *, stated: bool, **options: Any) -> Table | None:
    """Reads a table, or returns None if it is not about these images.

    Args:
        content: Of its file.
        path: For messages.
        index: Of the images.
        stated: Whether the user named it, so that one row with an image is enough.
        **options: As for `read_text_columns`.
    """
    found, failures = None, []
    # Lists such as train.txt have spaces between their cells, and no header.
    for delimiter in [options["delimiter"]] if options.get("delimiter") else [None, " "]:
        try:
            found = (
                _parse(content, path, index, stated, options | {"delimiter": delimiter}) or found
            )
        except DataError as error:
            if delimiter == options.get("delimiter"):
                failures.append(error)
        if found and any(map(index.find, found[0][found[2]])):
            break
    if failures and not found:
        raise failures[0]
    if not found:
        return None
    columns, notes, key = found
    names, splits = columns.pop(key), None
    for name, cells in list(columns.items()):
        if name not in _LABEL_NAMES and all(cell.lower() in _SPLITS for cell in set(cells)):
            splits = [_SPLITS[cell.lower()] for cell in columns.pop(name)]
    return Table(path, names, columns, splits, notes)


def refuse_unread_splits(table: Table, labels: list[str]) -> None:
    """Refuses a column of splits with another word in it, lest test images be trained on."""
    for key in (key for key in table.columns if key not in labels and not table.splits):
        cells = {cell.lower() for cell in set(table.columns[key])}
        odd, named = cells - _SPLITS.keys(), {_SPLITS[cell] for cell in cells & _SPLITS.keys()}
        if odd and len(named) + (key in _SPLIT_NAMES) > 1:
            raise DataError(
                f"The column {key!r} of {table.path} names splits, but also has {min(odd)!r}. "
                "Write train, val or test on every row, or remove the column."
            )


def is_about(content: bytes, path: str, images: list[str]) -> bool:
    """Tells whether a file is a table that names these images."""
    names = [os.fsencode(os.path.basename(image)) for image in images]
    try:
        return read(content, path, Index(np.array(names)), stated=False) is not None
    except DataError:  # It may take a flag to read it, whichever it is.
        return any(name.rpartition(b".")[0] in content for name in names)


def _is_bits(cells: Iterable[str]) -> bool:
    """-1 is "no" beside 1 alone. Beside 0 it may be "unknown"."""
    found = {cell.lower() for cell in set(cells)} - {""}
    return found <= _BITS.keys() - {"-1"} or found <= {"-1", "1"}


def label_columns(table: Table, asked: list[str] | None, classes: set[str]) -> list[str]:
    """Returns the one column of labels, or several of 0 and 1; none if the table has no other.

    Args:
        table: Its columns are to choose from.
        asked: Those that the user named.
        classes: Those that folders give to other images.
    """
    columns = {key: cells for key, cells in table.columns.items() if any(cells)}
    if asked:
        if missing := [key for key in asked if key not in table.columns]:
            raise DataError(
                f"{table.path} has no column {missing[0]!r} of labels. It has "
                f"{first_few(table.columns, 10) or 'only file names'}."
            )
        return asked
    if {key.replace("_", "") for key in columns} >= _CORNERS:
        raise DataError(
            f"{table.path} holds boxes, which are not read from a table. Save them as YOLO's box "
            "files; or to take one class for each image, name its column with --label_column."
        )
    texts = [key for key, cells in columns.items() if not all(map(csv_text.is_number, cells))]
    for found in (
        list(columns),
        [key for key in columns if key in _LABEL_NAMES],
        [key for key, cells in columns.items() if classes.issuperset(cells)],
        [] if table.has_header else texts,
    ):
        if len(found) == 1:
            cells = columns[found[0]]
            unique = len(set(cells)) >= max(_FEWEST_CAPTIONS, 0.9 * len(cells))
            if unique and found[0] in texts and found[0] not in _LABEL_NAMES:
                raise DataError(
                    f"Hardly two rows of {table.path} have the same {found[0]!r}. If those are "
                    f"classes, pass --label_column {shlex.quote(found[0])}; else --labels none."
                )
            return found
    if all(map(_is_bits, columns.values())):
        return list(columns)
    raise DataError(
        f"Several columns of {table.path} could be the label: {first_few(columns, 10)}. Name one "
        "with --label_column, or several of 0 and 1 with commas between them."
    )


def labels_in(table: Table, keys: list[str]) -> list[str]:
    """Returns each row's label as text: a vector as its digits, and a gap as ""."""
    if len(keys) == 1:
        cells = table.columns[keys[0]]
        # pandas writes the class 1 as 1.0.
        if keys[0] in _LABEL_NAMES and all(map(_is_whole, set(cells) - gaps(set(cells)))):
            return [cell.removesuffix(".0") for cell in cells]
        return [unicodedata.normalize("NFC", cell) for cell in cells]
    for key in keys:
        if not _is_bits(table.columns[key]):
            raise DataError(
                f"The column {key!r} of {table.path} holds other values than 0 and 1, so it cannot "
                "be part of a vector. Name just one with --label_column."
            )
    rows = zip(*(table.columns[key] for key in keys), strict=True)
    return ["".join([_BITS[cell.lower()] for cell in row]) if all(row) else "" for row in rows]


def gaps(labels: set[str]) -> set[str]:
    """Returns those labels that stand for none: "", and among numbers the likes of "NA"."""
    marks = {each for each in labels if each.lower() in (*csv_text.MISSING, "nan")}
    return marks if all(map(csv_text.is_number, labels - marks)) else labels & {""}


def refuse_unclear_classes(labels: set[str], path: str) -> None:
    """Refuses labels that may not be a class each, such as cat and Cat. A and a are two."""
    if labels == {"-1", "1"}:
        raise DataError(
            f"{path} has the labels -1 and 1, but a stored -1 means no label. To store them as 0 "
            "and 1, pass --class_names=-1,1."
        )
    parts = {label: re.split("[ ,;|]+", label) for label in labels}
    lists = [label for label, own in parts.items() if len(own) > 1 and labels.issuperset(own)]
    if 10 * len(lists) > len(labels):
        raise DataError(
            f"{path} has the label {min(lists)!r}, which may be several. If so, give each class a "
            "column of 0 and 1; else list all classes with --class_names."
        )
    first: dict[str, str] = {}
    for label in sorted(each for each in labels if len(each) > 1):
        plain = " ".join(unicodedata.normalize("NFKC", label).casefold().rstrip(".").split())
        if first.setdefault(plain, label) != label:
            raise DataError(
                f"{path} has the labels {first[plain]!r} and {label!r}. If they are one class, "
                "spell them alike; else list all classes with --class_names."
            )


def numbers(labels: set[str], path: str) -> dict[str, float] | None:
    """Returns the value of each label if they are measurements; None if they are classes.

    >>> numbers({"1,5"}, ""), numbers({"1", "2"}, ""), numbers({"cat", "1"}, "")
    ({'1,5': 1.5}, None, None)
    """
    texts = sorted(each for each in labels if not csv_text.is_number(each))
    fractions = [each for each in labels if csv_text.is_number(each) and not _is_integer(each)]
    # Digits with a sign, a unit or marks between thousands are neither plainly one nor the other.
    dressed = texts and all(re.fullmatch(r"[-+($€£ ]*[0-9][0-9.,' ]*[%)$€£]?", t) for t in texts)
    thousands = [each for each in fractions if "," in each]
    if not all(re.fullmatch(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}", each) for each in thousands):
        thousands = []
    if dressed or thousands or (fractions and texts):
        raise DataError(
            f"{path} has the label {min(texts or thousands)!r}, which is no plain number, among "
            "numbers. Correct it; or if the labels are classes, list them with --class_names."
        )
    if texts or not fractions:
        return None
    values = {each: float(each.replace(",", ".")) for each in labels}
    if odd := [k for k, value in values.items() if not abs(value) <= float(np.finfo("f").max)]:
        raise DataError(f"{path} has the label {min(odd)!r}, which is no float32. Correct it.")
    return values
