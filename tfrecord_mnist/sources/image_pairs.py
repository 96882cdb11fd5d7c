"""Targets that have a file per image: masks, and text files of boxes."""

import functools
import os
import re
from dataclasses import dataclass

import numpy as np

from tfrecord_mnist.errors import DataError
from tfrecord_mnist.sources.image_files import Files, text_of
from tfrecord_mnist.sources.image_tree import TARGET_WORDS, without_role

_ROLE_SUFFIX = re.compile(rf"[._ -]({'|'.join(sorted(TARGET_WORDS))}|seg)$", re.IGNORECASE)
_MASK_NAME = re.compile(rf"{_ROLE_SUFFIX.pattern[:-1]}\.\w+$".encode(), re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?([0-9]+[.,]?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_WIDTHS = (5, 6)
_MOST_CLASS = 2**24  # Beyond this, float32 skips whole numbers.
_LARGEST = float(np.finfo(np.float32).max)
# A box in fractions may reach somewhat beyond its image.
_MOST_FRACTION = 2


def _shared_ending(names: list[bytes]) -> str:
    """Returns the last words of the stem that all these files have.

    >>> _shared_ending([b"a/11_gt_L.png", b"b/21_gt_L.png"]), _shared_ending([b"a_1.png"])
    ('_gt_L', '')
    """
    stems = [text_of(name.rpartition(b".")[0])[::-1] for name in names]
    shared = os.path.commonprefix(stems)[::-1]  # noqa: RUF071
    ending = re.search(r"([._ -][^\W\d_][^\W_]*)*$", shared)
    return ending[0] if ending else ""


def masks_among(pictures: np.ndarray, files: Files) -> np.ndarray:
    """Tells which files of one folder are masks of the others, as a_mask.png is of a.jpg."""
    names = pictures.tolist()
    named = np.array([_MASK_NAME.search(name) is not None for name in names], bool)
    if not named.any() or named.all():
        return np.zeros(len(names), bool)
    found = pair(pictures[~named], pictures[named].tolist(), files, anywhere=False)
    return named & (2 * (found >= 0).sum() >= len(found))


def pair(images: np.ndarray, targets: list[bytes], files: Files, *, anywhere: bool) -> np.ndarray:
    """Returns the place in `targets` of each image's file, or -1.

    The two have the same path, but for the suffix and for words such as "images" and "masks". If
    the files may lie `anywhere`, a name that only one of them has is enough. Failing that, what
    all names of one side end with is left out, as in 1_sat.jpg and 1_L.png.
    """
    found = _pair(images, targets, files, anywhere, "", "")
    if (found < 0).all() and 2 * len(targets) >= len(images):
        return _pair(
            images, targets, files, anywhere, *map(_shared_ending, (images.tolist(), targets))
        )
    return found


def _pair(
    images: np.ndarray, targets: list[bytes], files: Files, anywhere: bool, *endings: str
) -> np.ndarray:
    @functools.cache
    def place(folder: bytes) -> tuple[str, ...]:
        return tuple(word for step in text_of(folder).split("/") for word in without_role(step))

    def key(name: bytes, ending: str = endings[0]) -> tuple[tuple[str, ...], str]:
        folder, _, own = name.rpartition(b"/")
        return place(folder), text_of(own.rpartition(b".")[0]).removesuffix(ending)

    rows: dict[tuple, int] = {}
    by_stem: dict[str, list[int]] = {}
    for row, name in enumerate(targets):
        folder, stem = key(name, endings[1])
        if rows.setdefault((folder, stem), row) != row:
            raise DataError(
                f"{files.path(targets[rows[folder, stem]])} and {files.path(name)} belong to the "
                "same image. Name the folder to use with --labels."
            )
        if anywhere:
            by_stem.setdefault(_ROLE_SUFFIX.sub("", stem), []).append(row)
    for (folder, stem), row in list(rows.items()):
        rows.setdefault((folder, _ROLE_SUFFIX.sub("", stem)), row)
    found = np.full(len(images), -1)
    for row, (folder, stem) in enumerate(map(key, images)):
        alone = by_stem.get(stem, ())
        found[row] = rows.get((folder, stem), alone[0] if len(alone) == 1 else -1)
    used, counts = np.unique(found[found >= 0], return_counts=True)
    if len(shared := used[counts > 1]):
        first, second = (files.path(name) for name in images[found == shared[0]][:2])
        raise DataError(
            f"{files.path(targets[shared[0]])} could belong to {first} or to {second}. Rename one."
        )
    return found


def parse_boxes(content: bytes, name: str, text_encoding: str | None = None) -> list[list[float]]:
    """Returns the numbers on each line of a box file, or raises a DataError.

    >>> parse_boxes(b"1 .5 .5 0.25 1e-1\\r\\n\\r\\n0,1,1,1,1", "a.txt")
    [[1.0, 0.5, 0.5, 0.25, 0.1], [0.0, 1.0, 1.0, 1.0, 1.0]]
    """
    from tfrecord_mnist.sources.csv_text import to_text  # Other images do not need pyarrow.

    boxes: list[list[float]] = []
    text = to_text(content, name, text_encoding)
    for number, line in enumerate(text.splitlines(), start=1):
        # A comma is a decimal one only where something else stands between the numbers.
        cells = re.findall(r"[^\s;]+", line)
        if len(cells) < min(_WIDTHS) or not all(map(_NUMBER.fullmatch, cells)):
            cells = re.findall(r"[^\s;,]+", line)
        if not cells:
            continue
        if len(cells) not in _WIDTHS or not all(map(_NUMBER.fullmatch, cells)):
            problem = "is not five numbers (class, xc, yc, w, h) or six (with an angle after yc)"
        elif boxes and len(cells) != len(boxes[0]):
            problem = f"has {len(cells)} numbers, and the first {len(boxes[0])}"
        else:
            box = [float(cell.replace(",", ".")) for cell in cells]
            if 0 <= box[0] < _MOST_CLASS and box[0].is_integer() and max(map(abs, box)) < _LARGEST:
                boxes.append(box)
                continue
            problem = "has a class that is no whole number from 0 up, or a number beyond float32"
        raise DataError(f"{name}, line {number:,}, {problem}: {line[:80]!r}.")
    return boxes


@dataclass(frozen=True)
class Boxes:
    """Those of some images: image `i` has `values[starts[i] :][: counts[i]]`."""

    values: np.ndarray
    starts: np.ndarray
    counts: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Boxes":
        return Boxes(self.values, self.starts[rows], self.counts[rows])

    @property
    def in_pixels(self) -> bool:
        return bool((np.abs(self.values[:, [1, 2, -2, -1]]) > _MOST_FRACTION).any())

    def features(self, max_boxes: int | None) -> dict[str, object]:
        spans = zip(self.starts.tolist(), self.counts.tolist(), strict=True)
        each = [self.values[start : start + count] for start, count in spans]
        if max_boxes is None:
            return {"boxes": each}
        padded = np.zeros((len(each), max_boxes, self.values.shape[1]), np.float32)
        padded[np.arange(max_boxes) < self.counts[:, None]] = np.concatenate(each)
        return {"boxes": padded, "boxes_count": self.counts}
