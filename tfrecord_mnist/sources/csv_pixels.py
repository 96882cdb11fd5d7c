"""CSV files with an image on each row, as MNIST circulates."""

import contextlib
import copy
import itertools
import math
import os
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrecord_mnist import limits
from tfrecord_mnist.errors import DataError, first_few
from tfrecord_mnist.format import arrow
from tfrecord_mnist.format.schema import LABEL_NAMES
from tfrecord_mnist.format.strings import Strings
from tfrecord_mnist.images.shapes import flat_image_shape
from tfrecord_mnist.parallel import Progress, in_order
from tfrecord_mnist.sources import base, well_known
from tfrecord_mnist.sources.csv_parsing import Rows, flat_cells
from tfrecord_mnist.sources.csv_table import Cell, judge
from tfrecord_mnist.sources.csv_text import UNNAMED, Table, counts_up
from tfrecord_mnist.sources.spooling import SpooledRows
from tfrecord_mnist.store import class_maps
from tfrecord_mnist.store.names import SPLIT_WORDS, TEST, VALIDATION

_PIXEL_NAME = re.compile(r"(?:pixels?|pix|px)[ _.]?([0-9]{1,9})|([0-9]{1,9})x([0-9]{1,9})")
# Names that only number the columns.
_NUMBER_NAME = re.compile(r"[a-z_ .]{0,8}[0-9]+|")
_ID_NAMES = ("id", "imageid", "image_id", "index", "unnamed: 0", "#", "row")
_LABEL_NAMES = (*LABEL_NAMES, "class", "digit", "category")
_SPLIT_NAMES = ("usage", "split")
_SPLITS = {**SPLIT_WORDS, "publictest": VALIDATION, "privatetest": TEST}  # As FER-2013 has them.
# No set has this many classes with one example each, in order.
_LEAST_COUNTED_ROWS = 64
# Fewer columns named like pixels, if they make no square, are features that happen to be.
_MANY_PIXELS = 64
_PROBE_ROWS = 300
_OR_TABLE = "Correct it, or keep each column as it is with as_table."


class Layout(NamedTuple):
    """Where a row keeps its pixels, in their order or all in one cell, and its label if any."""

    pixels: list[int]
    label: int | None
    shape: tuple[int, ...]


def _label_end(table: Table, first: int) -> int:
    """Returns the end column whose values are unlike its neighbour's, as a pixel's are not."""
    last = len(table.names) - 1

    def unlikeness(rows: Rows, *places: int) -> float:
        """Kolmogorov's distance, from 0 to 1; or 2 for class names."""
        forms, values = judge(pa.concat_arrays([table.cells(rows, [at]) for at in places]))
        x, y = np.sort(values.reshape(2, -1))
        gap = np.abs(x.searchsorted(values, "right") - y.searchsorted(values, "right")).max()
        return 2 if forms.max() >= Cell.MISSING else gap / len(x)

    for block in table.blocks():
        for start in range(0, len(block.texts), _PROBE_ROWS):
            rows = block.part(slice(start, start + _PROBE_ROWS))
            front, back = unlikeness(rows, first, first + 1), unlikeness(rows, last, last - 1)
            if front < 0.2 > back:
                continue  # So far all labels are 0, like the corners.
            if 1.5 * front >= back > front and len(rows.texts) >= 20:
                raise DataError(
                    f"In {table.path}, either the first or the last column could be the label. "
                    "Say which with label_column=first or label_column=last."
                )
            return last if back > 1.5 * front else first
    return first


def _by_names(table: Table, shape: tuple[int, ...], label: int | None, first: int) -> Layout | None:
    """Finds columns named like pixel0 or 1x1, in whatever order; or one that holds all pixels."""
    numbers = {
        place: tuple(int(part) for part in match.groups() if part)
        for place, name in enumerate(table.names)
        if (match := _PIXEL_NAME.fullmatch(name)) and place != label
    }
    pixels = sorted(numbers, key=numbers.__getitem__)
    if pixels and not shape and len(last := numbers[pixels[-1]]) == 2:
        shape = last if math.prod(last) == len(pixels) else ()
    found = flat_image_shape(len(pixels), shape, least=4)
    if not found and len(pixels) >= _MANY_PIXELS:
        raise DataError(
            f"{table.path} has {len(pixels):,} columns of pixels, which fill no "
            f"{'image of that shape' if shape else 'square'}. Give the images' shape, or keep a "
            "feature per column with as_table."
        )
    if len(table.names) - first > 2 * len(pixels):
        found = None
    for place, cell in enumerate(table.sample[0] if not found else ()):
        if " " in cell and (shape or table.names[place] == "pixels") and not found:
            pixels, found = [place], flat_image_shape(len(cell.split()), shape)
    if found and label is None:
        unlike = (*_ID_NAMES, *_SPLIT_NAMES)
        others = sorted(set(range(first, len(table.names))) - set(pixels))
        others = [place for place in others if table.names[place] not in unlike]
        others = [place for place in others if table.names[place] in _LABEL_NAMES] or others
        if len(others) > 1:
            raise DataError(
                f"In {table.path}, any of {first_few(table.names[i] for i in others)} could be "
                "the label. Say which with label_column, or keep them all with as_table."
            )
        label = next(iter(others), None)
    return Layout(pixels, label, found) if found else None


def _by_count(table: Table, shape: tuple[int, ...], label: int | None, first: int) -> Layout | None:
    """Finds as many nameless or numbered columns as an image has, beside at most a label."""
    places = range(first, len(table.names))

    def fitting(label: int | None) -> Layout | None:
        pixels = [place for place in places if place != label]
        found = flat_image_shape(len(pixels), shape)
        return Layout(pixels, label, found) if found else None

    worded = [place for place in places if not _NUMBER_NAME.fullmatch(table.names[place])]
    if label is not None or len(worded) == 1:
        return fitting(worded[0] if label is None else label)
    if worded and not shape:
        return None
    return fitting(None) or (fitting(first) and fitting(_label_end(table, first)))


def find_layout(table: Table, shape: tuple[int, ...], label_column: str | None) -> Layout | None:
    """Returns where the image is; None for any other table."""
    name, cells = table.names[0], table.column(0)
    firsts = [int(name in _ID_NAMES)]
    if table.has_header and name in UNNAMED:
        firsts = [int(all(map(str.isdigit, cells)) and len(set(cells)) == len(cells))]
    elif not table.has_header and counts_up(cells):
        firsts = [1, 0] if len(cells) >= _LEAST_COUNTED_ROWS else [0, 1]
    for first, find in itertools.product(firsts, [_by_names, _by_count]):
        places = {"first": first, "last": len(table.names) - 1}
        places |= {name: place for place, name in enumerate(table.names) if name}
        label = places.get((label_column or "").lower())
        if label_column and label is None:
            raise DataError(
                f"{table.path} has no column {label_column!r}. Give a name, 'first' or 'last'."
            )
        if found := find(table, shape, label, first):
            return found
    return None


def _is_pixel(values: np.ndarray) -> np.ndarray:
    return (values >= 0) & (values <= 255) & (values == np.rint(values))


def _numbers(cells: pa.Array) -> np.ndarray:
    """Returns each cell's number, or NaN. A comma before three digits may be no decimal mark."""
    forms, values = judge(cells)
    return np.where((forms < Cell.MISSING) & (forms != Cell.THOUSANDS_OR_DECIMAL), values, np.nan)


class _Pixels(base.Labelled):
    """The images of one file, parsed once into a temporary file.

    Attributes:
        labels: Numbers, or names that the caller numbers once it has seen those of all splits.
        texts: By place, the cells of the label's column, and of one that names each row's split.
    """

    def __init__(self, table: Table, layout: Layout, progress: Progress) -> None:
        self._table, self._layout, self._rows = table, layout, SpooledRows([table.path])
        self.example_bytes = math.prod(layout.shape)
        self.transposed = well_known.emnist_part(os.path.basename(table.path)) is not None
        others = [place for place, name in enumerate(table.names) if name in _SPLIT_NAMES]
        self._others = sorted({at for at in [layout.label, *others] if at is not None})
        lines, texts, done = [], [], 0
        for rows, images, cells in self._parsed():
            self._rows.append(images)
            lines.append(rows.lines)
            texts.append(np.array([cell[:256] for cell in cells], str).reshape(-1, len(images)))
            done += sum(map(len, rows.texts))
            progress(done, max(done, self._rows.source_bytes))
        self._rows.check_unchanged()
        self.texts = dict(zip(self._others, np.concatenate(texts, axis=1), strict=True))
        self._own, self.labels = np.arange(len(self._rows)), None
        if layout.label is not None:
            self.labels = self._as_labels(self.texts[layout.label], np.concatenate(lines))

    def _from_text(self, rows: Rows) -> np.ndarray:
        """Returns pixels however they are written, or puts an error in words."""
        places, count = self._layout.pixels, len(rows.texts)
        cells = self._table.cells(rows, places)
        order = np.arange(len(cells)).reshape(-1, count).T
        if len(places) < self.example_bytes:
            lists = pc.ascii_split_whitespace(cells)
            if (wrong := arrow.numbers(pc.list_value_length(lists)) != self.example_bytes).any():
                problem = f"the image does not have {self.example_bytes:,} pixels. {_OR_TABLE}"
                raise self._table.error(rows.lines[wrong.argmax()], problem)
            cells, order = lists.flatten(), np.arange(count * self.example_bytes).reshape(count, -1)
        if not (valid := _is_pixel(values := _numbers(cells)[order])).all():
            row, at = np.argwhere(~valid)[0]
            raise self._table.error(
                rows.lines[row],
                f"cell {places[at % len(places)] + 1} holds {cells[order[row, at]].as_py()[:40]!r},"
                f" but a pixel is a whole number from 0 to 255. {_OR_TABLE}",
            )
        return values

    def _parse(self, rows: Rows) -> tuple[Rows, Strings, list[str]]:
        pixels, others = self._layout.pixels, dict.fromkeys(self._others, pa.string())
        for kind in (pa.uint8(), pa.float64()):
            with contextlib.suppress(pa.ArrowInvalid):
                batch = self._table.parse(rows, others | dict.fromkeys(pixels, kind))
                values = np.asarray(batch.select(list(map(str, pixels))).to_tensor())
                if len(pixels) == self.example_bytes and (
                    kind == pa.uint8() or _is_pixel(values).all()
                ):
                    break
        else:
            values, batch = self._from_text(rows), others and self._table.parse(rows, others)
        cells = flat_cells(batch.select(range(len(others)))).to_pylist() if others else []
        sizes = np.full(len(values), self.example_bytes)
        return rows, Strings.cut(values.astype(np.uint8, copy=False), sizes), cells

    def _parsed(self) -> Iterator[tuple[Rows, Strings, list[str]]]:
        with ThreadPoolExecutor(count := min(limits.cores(), 8)) as threads:
            yield from in_order(threads, self._parse, zip(self._table.blocks()), count)

    def _as_labels(self, cells: np.ndarray, lines: np.ndarray) -> np.ndarray:
        """Returns whole numbers if most cells are numbers, and else class names."""
        values = _numbers(arrow.array(cells.tolist()))
        numeric = np.isfinite(values).mean() > 0.5
        valid = (np.abs(values) < 2**53) & (values == np.rint(values)) if numeric else cells != ""
        if not valid.all():
            raise self._table.error(
                lines[valid.argmin()],
                f"the label is {str(cells[valid.argmin()])[:40]!r}, but labels must be all whole "
                f"numbers or all names. {_OR_TABLE}",
            )
        return values.astype(np.int64) if numeric else cells

    def part(self, chosen: np.ndarray) -> "_Pixels":
        part = copy.copy(self)
        part._own, part.labels = (
            self._own[chosen],
            None if self.labels is None else self.labels[chosen],
        )
        return part

    def __len__(self) -> int:
        return len(self._own)

    def take(self, rows: np.ndarray) -> base.Images:
        if self._rows.lost:  # This is a copy, in another process.
            self._rows.refill(images for _, images, _ in self._parsed())
        images = self._rows.take(self._own[rows]).data.reshape(-1, *self._layout.shape)
        labels = None if self.labels is None else self.labels[rows]
        return base.Images(images.swapaxes(1, 2) if self.transposed else images, labels)


def open_images(
    tables: dict[str, Table], layouts: dict[str, Layout], request: base.Request
) -> base.Source:
    splits, notes, file_names = dict[str, _Pixels](), list[str](), dict[str, str]()
    for name, table in tables.items():
        (pixels, label, _), path = layouts[name], table.path
        whole = _Pixels(table, layouts[name], request.progress)
        used, parts = {label, *pixels}, {name: whole}
        for place in [at for at in whole.texts if at != label and len(tables) == 1]:
            named = np.array([_SPLITS.get(cell.lower(), "") for cell in whole.texts[place]])
            if "" not in named:
                parts = {str(each): whole.part(named == each) for each in np.unique(named)}
                notes.append(f"Took each row's split from the column {table.names[place]!r}.")
                used.add(place)
        splits |= parts
        file_names |= dict.fromkeys(parts, os.path.basename(path))
        notes += table.notes
        if label is None:
            notes.append(f"{path} has no labels.")
        elif not table.names[label] or table.names[label].isdigit():
            end = "first" if label < pixels[0] else "last"
            notes.append(f"Took the {end} column of {path} as the label.")
        if unused := [each or str(i + 1) for i, each in enumerate(table.names) if i not in used]:
            notes.append(f"Skipped these columns of {path}: {first_few(unused)}.")
        if whole.transposed:
            notes.append(f"{path} is part of EMNIST, so its images were turned upright.")
    written = {name: split.labels for name, split in splits.items() if split.labels is not None}
    labels, class_names = class_maps.number_labels(written)
    for name, split in splits.items():
        split.labels = labels.get(name)
        class_names = class_names or well_known.recognised(file_names[name], split.labels)
    return base.Source(f"the images in {request.name}", dict(splits), class_names, notes)
