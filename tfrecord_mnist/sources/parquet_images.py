"""Hugging Face's image column, whose cells are image files and are converted as any others."""

import dataclasses
import os
from typing import Any

import numpy as np
import pyarrow as pa

from tfrecord_mnist.errors import DataError, first_few, flag
from tfrecord_mnist.format import arrow, schema
from tfrecord_mnist.sources import base, images
from tfrecord_mnist.sources.archives import Member
from tfrecord_mnist.sources.image_files import Account, Files
from tfrecord_mnist.sources.image_targets import Examples
from tfrecord_mnist.sources.parquet_rows import Rows
from tfrecord_mnist.store import class_maps

_OWN_KEYS = (schema.RAW_IMAGE_KEY, *schema.IMAGE_SHAPE_KEYS, schema.FILE_NAME_KEY, "label")


def _row_numbers(names: np.ndarray) -> np.ndarray:
    return np.array([int(name.partition(b"/")[2]) for name in names.tolist()], np.int64)


class _Cells(Files):
    """The image files of each split, named as in train/12."""

    is_remote_folder = False

    def __init__(self, name: str, files: dict[str, list[str]], column: str) -> None:
        self.root, self._column = name, column
        self.rows = {split: Rows(paths, [column]) for split, paths in files.items()}

    def _of(self, names: np.ndarray) -> Rows:
        return self.rows[names[0].partition(b"/")[0].decode()]

    def path(self, name: bytes) -> str:
        return f"{self.root}, row {name.decode()},"

    def items(self, names: np.ndarray) -> list:
        if not len(names):
            return []
        cells = self._of(names).take(_row_numbers(names))[f"{self._column}/bytes"].to_pylist()
        start = os.fsencode(self.root) + b", row "
        pairs = zip(names.tolist(), cells, strict=True)
        return [Member.whole(start + name + b",", data or b"") for name, data in pairs]

    def mean_bytes(self, names: np.ndarray) -> int:
        return int(self._of(names).example_bytes)


class _WithColumns(base.Labelled):
    """Images with the other columns of their rows."""

    def __init__(self, split: Any, others: Rows, column: str) -> None:
        self._split, self._others, self._name_key = split, others, f"{column}/path"
        self.labels = split.labels
        self.example_bytes = max(split.example_bytes, others.example_bytes)
        keys = [key for key in others.types if key != self._name_key]
        free = {"label"} if self.labels is None else set()
        self.keys = {key: f"table/{key}" if key in set(_OWN_KEYS) - free else key for key in keys}

    def __len__(self) -> int:
        return len(self._split)

    def take(self, rows: np.ndarray) -> base.Images:
        batch = self._split.take(rows)
        found = arrow.columns(self._others.take(_row_numbers(self._split.examples.names[rows])))
        pairs = zip(found[self._name_key], batch.features[schema.FILE_NAME_KEY], strict=True)
        features = {name: found[key] for key, name in self.keys.items()}
        features[schema.FILE_NAME_KEY] = [own or numbered for own, numbered in pairs]
        return dataclasses.replace(batch, features=features)


def _labels(paths: list[str], column: str) -> np.ndarray | None:
    """Returns integers or names; None for other values, which then stay a feature."""
    rows = Rows(paths, [column])
    kind = rows.types.get(column, pa.null())
    if not (pa.types.is_integer(kind) or kind == pa.large_string()):
        return None
    cells = [cell for *_, plain in rows.blocks() for cell in plain[column].to_pylist()]
    if None in cells and any(cell is not None for cell in cells):
        raise DataError(
            f"Row {cells.index(None):,} of {first_few(paths, 1)} has no {column!r}. Remove such "
            "rows, or keep all columns as they are with --as_table."
        )
    return np.array([-1] * len(cells) if None in cells else cells)


def open_images(
    request: base.Request,
    files: dict[str, list[str]],
    columns: dict[str, list[str]],
    image: str,
    label: str | None,
    *,
    image_size: Any = None,
    max_side: int | None = None,
    depth: int | None = None,
    encoding: str = "auto",
    skip_bad: bool = False,
) -> base.Source:
    target = images.checked_target(image_size, max_side, depth, encoding)
    cells, written, others, notes = _Cells(request.name, files, image), {}, {}, []
    for split, paths in files.items():
        if not (len(cells.rows[split]) and image in columns[split]):
            raise DataError(f"{paths[0]} has no images. Check that it is the right file.")
        labels = _labels(paths, label) if label and label in columns[split] else None
        used = (image, None if labels is None else label)
        others[split] = Rows(
            paths, [f"{image}.path", *(n for n in columns[split] if n not in used)]
        )
        if labels is not None and (labels.dtype.kind == "U" or (labels != -1).any()):
            written[split] = labels  # Hugging Face marks hidden labels with -1.
        elif labels is not None:
            notes.append(f"The {split} split has no labels.")
    numbers, class_names = class_maps.number_labels(written)
    examples = {
        split: Examples(
            np.strings.add(
                f"{split}/".encode(), np.arange(len(rows)).astype(f"S{len(str(len(rows)))}")
            ),
            numbers.get(split),
        )
        for split, rows in cells.rows.items()
    }
    account = Account(flag("skip_bad", skip_bad))
    source = images.examined(request, cells, examples, class_names, target, account)
    splits = {name: _WithColumns(each, others[name], image) for name, each in source.splits.items()}
    if kept := dict.fromkeys(key for split in splits.values() for key in split.keys.values()):
        notes.append(f"Further features: {first_few(kept, 20)}.")
    return dataclasses.replace(source, splits=dict(splits), notes=source.notes + notes)
