"""Whether a CSV file has an image on each row, and which columns are its pixels and its label."""

import itertools
import math
import re
from dataclasses import dataclass

import numpy as np

from tfrecord_mnist.errors import DataError, first_few
from tfrecord_mnist.format.schema import LABEL_NAMES
from tfrecord_mnist.images.shapes import flat_image_shape
from tfrecord_mnist.sources import csv_text

_PIXEL_NAME = re.compile(r"(?:pixels?|pix|px)[ _.]?([0-9]{1,9})|([0-9]{1,9})x([0-9]{1,9})")
# Names that only number the columns.
_NUMBER_NAME = re.compile(r"[a-z_ .]{0,8}[0-9]+|")
_ID_NAMES = ("id", "imageid", "image_id", "index", "unnamed: 0")
_LABEL_NAMES = (*LABEL_NAMES, "class", "digit", "category")
# No set has this many classes with one example each, in order.
_LEAST_COUNTED_ROWS = 64
# Fewer columns named like pixels, if they make no square, are features that happen to be.
_MANY_PIXELS = 64
_PROBE_ROWS = 300


@dataclass(frozen=True)
class Columns:
    """Where a row keeps its pixels, in their order, and its label if it has one."""

    pixels: list[int]
    label: int | None
    shape: tuple[int, ...]


def _unlikeness(a: tuple[str, ...], b: tuple[str, ...]) -> float:
    """Returns how far apart two columns' values lie, from 0 to 1 (Kolmogorov's distance)."""
    try:
        x, y = np.sort(np.array([a, b], float))
    except ValueError:
        return 2  # Class names.
    both = np.concatenate([x, y])
    return float(
        np.abs(x.searchsorted(both, "right") - y.searchsorted(both, "right")).max() / len(x)
    )


def _label_end(table: csv_text.Table, first: int) -> int:
    """Returns the end column whose values are unlike its neighbour's, as a pixel's are not."""
    ends = ((*row.cells[first : first + 2], *row.cells[-2:]) for row in table.rows())
    while probe := list(itertools.islice(ends, _PROBE_ROWS)):
        a, b, y, z = zip(*probe, strict=True)
        front, back = _unlikeness(a, b), _unlikeness(z, y)
        if front < 0.2 > back:
            continue  # So far all labels are 0, like the corners.
        if back > 1.5 * front:
            return len(table.names) - 1
        if back > front and len(probe) >= 20:
            raise DataError(
                f"In {table.path}, either the first or the last column could be the label. Say "
                "which with label_column=first or label_column=last."
            )
        break
    return first


def _asked_label(table: csv_text.Table, asked: str, first: int) -> int:
    ends = {"first": first, "last": len(table.names) - 1}
    if asked.lower() in table.names:
        return table.names.index(asked.lower())
    if asked not in ends:
        raise DataError(f"{table.path} has no column {asked!r}. Give a name, 'first' or 'last'.")
    return ends[asked]


def _named_label(table: csv_text.Table, others: list[int]) -> int | None:
    others = [i for i in others if table.names[i] not in _ID_NAMES]
    usual = [i for i in others if table.names[i] in _LABEL_NAMES]
    if len(usual or others) > 1:
        raise DataError(
            f"In {table.path}, any of {first_few(table.names[i] for i in usual or others)} could "
            "be the label. Say which with label_column, or keep them all with as_table."
        )
    return next(iter(usual or others), None)


def _by_names(
    table: csv_text.Table, shape: tuple[int, ...], label: int | None, first: int
) -> Columns | None:
    """Finds columns named like pixel0 or 1x1, in whatever order they stand."""
    numbers = {
        place: tuple(int(part) for part in match.groups() if part)
        for place, name in enumerate(table.names)
        if (match := _PIXEL_NAME.fullmatch(name)) and place != label
    }
    pixels = sorted(numbers, key=numbers.__getitem__)
    if pixels and not shape and len(last := numbers[pixels[-1]]) == 2:
        shape = last if math.prod(last) == len(pixels) else ()
    found = flat_image_shape(len(pixels), shape, least=4)
    others = [place for place in range(first, len(table.names)) if place not in numbers]
    if not found and len(pixels) >= _MANY_PIXELS:
        raise DataError(
            f"{table.path} has {len(pixels):,} columns of pixels, which fill no "
            f"{'image of that shape' if shape else 'square'}. Give the images' shape, or keep a "
            "feature per column with as_table."
        )
    if not found or len(others) > len(pixels):
        return None
    return Columns(pixels, _named_label(table, others) if label is None else label, found)


def _by_count(
    table: csv_text.Table, shape: tuple[int, ...], label: int | None, first: int
) -> Columns | None:
    """Finds as many nameless or numbered columns as an image has, beside at most a label."""
    places = range(first, len(table.names))

    def fitting(label: int | None) -> Columns | None:
        pixels = [place for place in places if place != label]
        found = flat_image_shape(len(pixels), shape)
        return Columns(pixels, label, found) if found else None

    if label is not None:
        return fitting(label)
    worded = [place for place in places if not _NUMBER_NAME.fullmatch(table.names[place])]
    if len(worded) == 1:
        return fitting(worded[0])
    if worded and not shape:
        return None
    return fitting(None) or (fitting(first) and fitting(_label_end(table, first)))


def find_columns(
    table: csv_text.Table, shape: tuple[int, ...], label_column: str | None
) -> Columns | None:
    """Returns where the image is; None for any other table."""
    firsts = [int(table.has_index or table.names[0] in _ID_NAMES)]
    if not table.header and csv_text.counts_up(table.column(0)):
        firsts = [1, 0] if len(table.sample) >= _LEAST_COUNTED_ROWS else [0, 1]
    for first, find in itertools.product(firsts, [_by_names, _by_count]):
        label = _asked_label(table, label_column, first) if label_column else None
        if found := find(table, shape, label, first):
            return found
    return None
