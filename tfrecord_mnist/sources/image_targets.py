"""Gives each image its split and its targets, from folders, names, tables, box files and masks."""

import array
import collections
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfrecord_mnist import storage
from tfrecord_mnist.errors import DataError, first_few, none_or
from tfrecord_mnist.format.strings import starts_of
from tfrecord_mnist.sources import image_classes, image_files, image_tree
from tfrecord_mnist.sources.image_files import Account, Files, Folder, text_of
from tfrecord_mnist.sources.image_pairs import Boxes, masks_among, pair, parse_boxes
from tfrecord_mnist.sources.image_tree import NO_SPLIT
from tfrecord_mnist.sources.kinds import ARCHIVE_SUFFIX
from tfrecord_mnist.store import class_maps
from tfrecord_mnist.store.names import SPLIT_WORDS, TRAIN
from tfrecord_mnist.store.splits import USUAL, split_of_folder

_WORDS = ("folders", "names", "none")
TABLE_NAME = re.compile(r"\.(csv|tsv|txt)$", re.IGNORECASE)
_BOX_CLASS_FILES = (b"classes.txt", b"obj.names")
# What may hold labels that are not read, by the end of its path.
_UNREAD = {
    r"(annotation|instances|coco).*\.json": "COCO's annotations are not read",
    r"\.xml": "Pascal VOC's XML is not read",
    r"\.(jsonl?|mat|xlsx?|parquet|pkl|h5)": "its format is not read",
    r"\.[ct]sv": "no column of it names these images (to convert it alone, name it as the source)",
}
_FILES_AT_ONCE = 512


@dataclass(frozen=True)
class Asked:
    """What the user says of the targets. `convert` describes each."""

    labels: str | None
    columns: list[str] | None
    class_names: list[str] | None
    text: dict[str, Any]

    @classmethod
    def checked(
        cls,
        labels: storage.PathLike | None,
        label_column: str | None,
        class_names: str | Sequence[str] | None,
        header: bool | None,
        delimiter: str | None,
        text_encoding: str | None,
    ) -> "Asked":
        none_or("labels", labels, str | os.PathLike, f"a path, or one of {', '.join(_WORDS)}")
        none_or("label_column", label_column, str, "names of columns, with commas between them")
        return cls(
            None if labels is None else os.fspath(labels),
            [name.strip().lower() for name in label_column.split(",")] if label_column else None,
            image_classes.checked_names(class_names),
            {"header": header, "delimiter": delimiter, "text_encoding": text_encoding},
        )


@dataclass(frozen=True)
class Examples:
    """Some images with their targets, as arrays because there can be millions.

    Attributes:
        names: Of their files.
        labels: int64 classes, float32 numbers, or int64 rows of 0 and 1.
        masks: The names of those files.
        boxes: With the class first.
    """

    names: np.ndarray
    labels: np.ndarray | None = None
    masks: np.ndarray | None = None
    boxes: Boxes | None = None

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, rows: np.ndarray) -> "Examples":
        parts: list[Any] = [self.names, self.labels, self.masks, self.boxes]
        chosen: list[Any] = [None if part is None else part[rows] for part in parts]
        return Examples(*chosen)

    @property
    def classes(self) -> np.ndarray | None:
        single = self.labels is not None and self.labels.ndim == 1 and self.labels.dtype == np.int64
        return self.labels if single else None


def _split_of_source(path: str, top: Folder, several: bool) -> str | None:
    if ARCHIVE_SUFFIX.search(path) or several:
        return image_tree.split_named(top.name) or split_of_folder(os.path.dirname(path))
    return split_of_folder(path)


def _own_name(name: bytes) -> str:
    return text_of(name.rpartition(b"/")[2])


class _Search:
    """All the images of a source, and what is known of each so far.

    Attributes:
        names: Of their files.
        splits: Each one's place in `USUAL`, or `NO_SPLIT`.
        texts: Each one's label as text, or None.
        tabled: Whether each has that from a table.
        kept: Whether each is still to be converted.
    """

    def __init__(self, paths: list[str], asked: Asked, account: Account) -> None:
        self._asked, self._account = asked, account
        self._stated = [
            os.fsencode(p) for p in paths if TABLE_NAME.search(p) and storage.is_file(p)
        ]
        paths = sorted(p for p in paths if os.fsencode(p) not in self._stated) or paths
        self.files = Files(paths)
        self._tops = self.files.open(account)
        self._folders = [each for top in self._tops for each in top.walk()]
        self._of_targets = self._find_labels()
        self._tree = image_tree.Tree(
            self.files,
            [
                (top, _split_of_source(path, top, len(paths) > 1))
                for path, top in zip(paths, self._tops, strict=True)
            ],
            account,
            as_classes=asked.labels == "folders",
            of_targets=self._of_targets,
        )
        parts, self._masks_beside = self._tree.parts, list[bytes]()
        for folder in (part.folder for part in parts if asked.labels != "folders"):
            masks = masks_among(folder.pictures, self.files)
            self._masks_beside += folder.pictures[masks].tolist()
            folder.pictures = folder.pictures[~masks]
        self._sizes = [len(part.folder.pictures) for part in parts]
        if not sum(self._sizes):
            raise DataError(
                f"There are no images in {self.files.root}. Check the path. Unpack an archive of "
                "other data, and convert the result."
            )
        self.names = np.concatenate([part.folder.pictures for part in parts])
        codes = [USUAL.index(part.split) if part.split else NO_SPLIT for part in parts]
        self.splits = np.repeat(np.array(codes, np.int8), self._sizes)
        self.texts = np.full(len(self.names), None, object)
        self.kept = np.ones(len(self.names), bool)
        self._order = np.zeros(len(self.names), np.int64)
        self._used: set[bytes] = set()
        self.tabled = np.zeros(len(self.names), bool)
        self._columns: list[str] = []
        self._table_path = ""

    def _find_labels(self) -> Folder | None:
        """Returns the folder that `labels` names, or adds the table that it does."""
        if self._asked.labels is None or self._asked.labels in _WORDS:
            return None
        path = storage.absolute(self._asked.labels)
        if storage.exists(path):
            folders = [each for each in self._folders if self.files.path(each.path) == path]
            if storage.is_folder(path):
                outside = os.fsencode(path + "/")
                return folders[0] if folders else image_files.scan(outside, outside)
            names = [os.fsencode(path)]
        else:
            end = b"/" + os.fsencode(self._asked.labels).strip(b"/")
            folders = [each for each in self._folders if (b"/" + each.path).endswith(end + b"/")]
            others = (name for each in self._folders for name in each.others.tolist())
            names = [name for name in others if (b"/" + name).endswith(end)]
        if len(folders) + len(names) != 1:
            raise FileNotFoundError(
                f"labels must name one table or folder, by its path or within the source, or be "
                f"one of {', '.join(_WORDS)}; not {self._asked.labels!r}."
            )
        if names and re.search(r"(?i)\.(jsonl?|xml|mat|xlsx?|parquet|pkl|h5|np[yz])$", path):
            raise DataError(f"Labels are not read from a file such as {path}. Save them as CSV.")
        self._stated += names
        return folders[0] if folders else None

    def _each_split(self) -> dict[str, np.ndarray]:
        codes = np.where(self.splits == NO_SPLIT, USUAL.index(TRAIN), self.splits)
        found = {name: np.flatnonzero((codes == i) & self.kept) for i, name in enumerate(USUAL)}
        return {name: rows for name, rows in found.items() if len(rows)}

    def _require(self, has: np.ndarray, what: str) -> None:
        """Leaves out the images that lack what others of their split have."""
        for rows in self._each_split().values():
            for row in rows[~has[rows]] if has[rows].any() else ():
                problem = f"{self.files.path(self.names[row])} has no {what}."
                self._account.problem("images without a target", problem, "Add that")
                self.kept[row] = False

    def _paired(self, targets: list[bytes], what: str) -> np.ndarray:
        """Returns each image's place among those files, or -1."""
        anywhere = self._of_targets is not None
        found = pair(self.names, targets, self.files, anywhere=anywhere)
        used = {targets[place] for place in found[found >= 0].tolist()}
        folders = {name.rpartition(b"/")[0] for name in used}
        for name in (name for name in targets if name not in used):
            beside = name.rpartition(b"/")[0] in folders and self._is_for_targets(name)
            if beside or what == "mask":
                problem = f"{self.files.path(name)} is a {what} without an image."
                self._account.problem("targets without an image", problem, "Add the image")
                self._used.add(name)
        self._used |= used
        self._require(found >= 0, what)
        return found

    def _is_for_targets(self, name: bytes) -> bool:
        folders = image_tree.words(text_of(name.rpartition(b"/")[0]))
        return self._of_targets is not None or not image_tree.TARGET_WORDS.isdisjoint(folders)

    def masks(self) -> np.ndarray | None:
        """Returns the name of each image's mask; empty if it has none."""
        folders = [self._of_targets] if self._of_targets else self._tree.masks
        targets = [name for folder in folders for name in folder.all_pictures()]
        if self._asked.labels == "none":
            targets = []
        elif not self._of_targets:
            targets += self._masks_beside
        every = {name for each in self._tree.masks for name in each.all_pictures()}
        self._account.skip("masks", list(every.union(self._masks_beside).difference(targets)))
        return np.array([*targets, b""], "S")[self._paired(targets, "mask")] if targets else None

    def _box_files(self) -> list[bytes]:
        """Returns the text files that may hold boxes, but not captions that lie beside images."""
        folders = self._of_targets.walk() if self._of_targets else self._folders
        found = [
            name
            for folder in ([] if self._asked.labels in _WORDS else folders)
            for name in folder.others.tolist()
            if name.lower().endswith(b".txt") and name.rpartition(b"/")[2] not in _BOX_CLASS_FILES
        ]
        if not found:
            return []
        places = pair(self.names, found, self.files, anywhere=bool(self._of_targets))
        for name in (found[place] for place in places if place >= 0):
            if self._is_for_targets(name):
                return found
            try:
                if parse_boxes(self.files.read(name), "", self._asked.text["text_encoding"]):
                    return found
            except DataError:
                break
        return []

    def boxes(self) -> Boxes | None:
        """Returns those of all images, with a count of -1 where there is no file."""
        if not (targets := self._box_files()):
            return None
        places, names = self._paired(targets, "box file"), np.array(targets, "S")
        rows, counts = np.flatnonzero(places >= 0), np.full(len(places), -1)
        values, widths = array.array("f"), dict[int, str]()
        for some in np.split(rows, range(_FILES_AT_ONCE, len(rows), _FILES_AT_ONCE)):
            for row, item in zip(some, self.files.items(names[places[some]]), strict=True):
                path, encoding = image_files.path_of(item), self._asked.text["text_encoding"]
                try:
                    boxes = parse_boxes(image_files.read(item), path, encoding)
                except DataError as error:
                    self._account.problem("images with a bad box file", str(error), "Correct it")
                    self.kept[row], boxes = False, []
                counts[row] = len(boxes)
                for box in boxes:
                    values.extend(box)
                    widths.setdefault(len(box), path)
        if len(widths) > 1:
            raise DataError(
                f"The boxes in {widths[5]} have five numbers, and those in {widths[6]} six. Give "
                "all of them an angle, or none."
            )
        table = np.array(values, np.float32).reshape(-1, min(widths, default=5))
        return Boxes(table, starts_of(counts.clip(0))[:-1], counts)

    def _beside(self) -> list[bytes]:
        """Returns the files that lie in no class, and that nothing has used."""
        others = (name for folder in self._tree.outer for name in folder.others.tolist())
        return [name for name in others if name not in self._used]

    def _from_tables(self, folders: np.ndarray) -> None:
        """Takes labels and splits from the tables, given each image's class by its folder."""
        found = [name for name in self._beside() if TABLE_NAME.search(text_of(name))]
        if not (names := self._stated or ([] if self._asked.labels else found)):
            return
        from tfrecord_mnist.sources.label_joins import Join  # Others do not need pyarrow.

        join = Join(self.files, self.names, self.splits, folders, self._account)
        join.add_all(names, self._asked.columns, stated=bool(self._stated), **self._asked.text)
        used = {self.files.path(name) for name in join.used}
        self._used |= {*join.used, *(name for name in found if self.files.path(name) in used)}
        self.splits, self.texts = join.splits, join.texts
        self.tabled = np.not_equal(self.texts, np.array(None))
        self._columns, self._table_path = join.columns, first_few(map(_own_name, join.used))
        self.kept &= ~join.refused

    def _from_names(self, rows: np.ndarray, stated: bool) -> bool:
        """Takes labels from file names, and tells whether those were an export's."""
        if not stated and (exported := image_classes.exported(self.names[rows], self.files)):
            self.splits[rows] = [USUAL.index(each.split) for each in exported]
            self._order[rows] = [each.number for each in exported]
            self.texts[rows] = [each.label for each in exported]
            return True
        stated |= self._asked.class_names is not None
        self.texts[rows] = image_classes.prefixes(self.names[rows], self.files, stated=stated)
        return False

    def _from_folders(self, rows: np.ndarray, folders: np.ndarray) -> None:
        """Labels the images of one split, but for a few that lie beside the class folders."""
        if self._tree.doubts and self._asked.labels != "folders" and not self._asked.class_names:
            raise DataError(
                f"{self._tree.doubts[0]}. If the folders are classes, pass --labels folders. Else "
                "name a table or a folder of masks with --labels, or pass --labels none."
            )
        loose = rows[np.equal(folders[rows], np.array(None))]
        if 2 * len(loose) > len(rows):
            raise DataError(
                f"Most images, such as {self.files.path(self.names[loose[0]])}, are in no class "
                "folder. Sort them into a folder per class, or pass --labels none."
            )
        self._account.skip("images outside any class folder", self.names[loose].tolist())
        self.texts[rows], self.kept[loose] = folders[rows], False

    def label(self, *, has_others: bool) -> np.ndarray:
        """Gives images their `texts`, and returns whether each has that from its folder."""
        by_folder, asked = np.zeros(len(self.names), bool), self._asked.labels
        if asked == "none":
            return by_folder
        folders = np.repeat(np.array(self._tree.classes(), object), self._sizes)
        self._from_tables(folders)
        bare, in_folders = [], np.not_equal(folders, np.array(None))
        for rows in self._each_split().values():
            if self.tabled[rows].any():
                continue
            classed = asked != "names" and in_folders[rows].any()
            if classed and not self._is_place(rows, folders, has_others):
                self._from_folders(rows, folders)
                by_folder[rows] = True
            else:
                bare.append(rows)
        if bare and not (self.tabled.any() or by_folder.any() or (has_others and asked != "names")):
            self._from_names(np.concatenate(bare), asked == "names")
        what = f"label in {self._table_path}" if self._table_path else "class in its name"
        self._require(np.not_equal(self.texts, np.array(None)), what)
        return by_folder

    def _is_place(self, rows: np.ndarray, folders: np.ndarray, has_others: bool) -> bool:
        """Tells whether the one folder of a split's images is no class, since others label them."""
        if self._asked.labels == "folders" or len(set(folders[rows].tolist())) > 1:
            return False
        if len(set(folders[~self.tabled].tolist()) - {None}) > 1:
            return False
        if has_others or self.tabled.any():
            return True
        if folders[rows[0]] in (self._asked.class_names or ()) or folders[rows[0]][0].isdigit():
            return False
        names = self.names[rows]
        return bool(
            image_classes.exported(names, self.files)
            or image_classes.prefixes(names, self.files, stated=False)
        )

    def _listed_names(self) -> dict[int, str] | None:
        """Returns the class names that an export left, or that come with box files."""
        above = os.path.join(storage.split(self.files.root)[0], class_maps.CLASS_NAMES_FILE)
        in_export = os.path.basename(self.files.root).lower() in SPLIT_WORDS
        for name in [
            *self._beside(),
            *[os.fsencode(above)] * (in_export and storage.is_file(above)),
        ]:
            if _own_name(name) == class_maps.CLASS_NAMES_FILE:
                self._used.add(name)
                return image_classes.exported_names(self.files.read(name), self.files.path(name))
        return None

    def box_classes(self, boxes: Boxes) -> dict[int, str]:
        listed = self._asked.class_names
        folders = [*self._folders, *(self._of_targets.walk() if self._of_targets else ())]
        for name in (name for folder in folders for name in folder.others.tolist()):
            if not listed and name.rpartition(b"/")[2] in _BOX_CLASS_FILES:
                from tfrecord_mnist.sources.csv_text import to_text

                encoding = self._asked.text["text_encoding"]
                text = to_text(self.files.read(name), self.files.path(name), encoding)
                listed = [line.strip() for line in text.strip().splitlines()]
                self._used.add(name)
        if listed and (most := int(boxes.values[:, 0].max(initial=0))) >= len(listed):
            raise DataError(
                f"A box in {self.files.root} has class {most}, but the classes are only "
                f"{first_few(listed, 6)}. List them all with --class_names."
            )
        return dict(enumerate(listed or ()))

    def numbered(self, by_folder: np.ndarray) -> tuple[np.ndarray | None, dict[int, str]]:
        """Returns every image's label as it is stored, and the class names."""
        texts = np.where(self.kept, self.texts, np.array(None)).tolist()
        distinct, listed, known = set(texts) - {None}, self._asked.class_names, self._listed_names()
        if not distinct:
            return None, dict(enumerate(listed)) if listed else known or {}
        if len(self._columns) > 1:
            if listed and sorted(map(str.lower, listed)) != sorted(self._columns):
                raise ValueError(f"class_names must be the columns {first_few(self._columns, 6)}.")
            listed = listed or self._columns
            digits = "".join([text or "0" * len(listed) for text in texts]).encode()
            vectors = np.frombuffer(digits, np.uint8).reshape(len(texts), -1) == ord("1")
            order = [self._columns.index(name.lower()) for name in listed]
            return vectors[:, order].astype(np.int64), dict(enumerate(listed))
        tabled = set(self.texts[self.tabled].tolist())
        if tabled and by_folder.any() and tabled.isdisjoint(self.texts[by_folder].tolist()):
            raise DataError(
                f"The labels in {self._table_path} are none of the class folders' names. Name "
                "their column with --label_column, or pass --labels folders."
            )
        if tabled and not listed:
            from tfrecord_mnist.sources import label_tables

            if values := label_tables.numbers(distinct, self._table_path):
                return np.array([values.get(text, 0) for text in texts], np.float32), {}
            label_tables.refuse_unclear_classes(tabled, self._table_path)
        if listed:
            numbers, names = image_classes.among(distinct, listed), dict(enumerate(listed))
        else:
            numbers, names = image_classes.numbered(distinct, known)
        labels = np.array([numbers.get(text, -1) for text in texts], np.int64)
        self._order[by_folder] = labels[by_folder]
        trained = labels[self._each_split().get(TRAIN, np.arange(len(labels)))]
        if absent := sorted({*numbers.values(), *(names if listed else ())} - {*trained.tolist()}):
            shown = first_few(names.get(label, str(label)) for label in absent)
            self._account.remarks.append(f"These classes have no training images: {shown}.")
        return labels, names

    def refuse_unread_labels(self) -> None:
        """Stops where images would go without the labels that seem to lie beside them."""
        if self._asked.labels == "none":
            return
        if self._asked.labels:
            raise DataError(
                f"--labels {self._asked.labels} gives no image in {self.files.root} a target."
            )
        for pattern, reason in _UNREAD.items():
            for name in self._beside():
                if re.search(f"(?is){pattern}$", text_of(name)):
                    raise DataError(
                        f"{self.files.path(name)} may hold the labels, but {reason}. Save them as "
                        "a table of file names and labels, or as YOLO's box files; or go without "
                        "them, with --labels none."
                    )

    def refuse_unread_splits(self) -> None:
        """Stops where folders would be the classes, though a table such as train.csv lies there."""
        for name in () if self._asked.labels else self._beside():
            if name.lower().endswith((b".csv", b".tsv")) and image_tree.split_named(
                _own_name(name)
            ):
                raise DataError(
                    f"{self.files.path(name)} may hold the labels, but most of its rows name no "
                    "image. Name it with --labels, or pass --labels folders."
                )

    def by_split(self, found: Examples) -> dict[str, Examples]:
        splits = {}
        for split, rows in self._each_split().items():
            some = found[rows[np.argsort(self._order[rows], kind="stable")]]
            labels = None if self.texts[rows[0]] is None else some.labels
            masks = some.masks if some.masks is not None and some.masks[0] else None
            boxes = some.boxes if some.boxes is not None and some.boxes.counts[0] >= 0 else None
            splits[split] = Examples(some.names, labels, masks, boxes)
            if labels is None and masks is None and boxes is None:
                self._account.remarks.append(f"The {split} split has no labels.")
            for what, part in {"Masks": masks, "Box files": boxes}.items():
                if part is not None:
                    self._account.remarks.append(f"{what} of the {split} split: {len(rows):,}.")
        return splits

    def count_the_rest(self) -> None:
        for folder in self._folders:
            unused = [name for name in folder.others.tolist() if name not in self._used]
            self._account.skip("files that are no images", unused)
        used = collections.Counter(name.rpartition(b"/")[0] + b"/" for name in self._used)
        for folder in (each for each in self._folders if each.count):
            bare = (child for child in folder.children if not child.count)
            unused = [e.path[:-1] for e in bare if not any(used[f.path] for f in e.walk())]
            self._account.skip("folders without images", unused)


def find(
    paths: list[str], asked: Asked, account: Account
) -> tuple[Files, dict[str, Examples], dict[int, str]]:
    """Returns the files of some sources, their examples by split, and the class names."""
    search = _Search(paths, asked, account)
    masks, boxes = search.masks(), search.boxes()
    has_others = masks is not None or boxes is not None
    labels, class_names = search.numbered(search.label(has_others=has_others))
    if labels is None and boxes is not None:
        class_names = search.box_classes(boxes)
    lone_class = labels is not None and labels.ndim == 1 and len(set(labels.tolist())) == 1
    if not has_others and (
        labels is None or (lone_class and not (asked.labels or search.tabled.any()))
    ):
        search.refuse_unread_labels()
    elif labels is not None and not search.tabled.any():
        search.refuse_unread_splits()
    splits = search.by_split(Examples(search.names, labels, masks, boxes))
    search.count_the_rest()
    return search.files, splits, class_names
