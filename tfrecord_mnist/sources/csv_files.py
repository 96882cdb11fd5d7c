"""CSV files: images if their columns are pixels, and else a table of features."""

import os
from typing import Any

from tfrecord_mnist.errors import DataError, first_few, flag, none_or
from tfrecord_mnist.images.shapes import ImageSize, parse_size
from tfrecord_mnist.sources import (
    base,
    csv_layout,
    csv_pixels,
    csv_text,
    well_known,
)
from tfrecord_mnist.store import class_maps
from tfrecord_mnist.store.names import TRAIN
from tfrecord_mnist.store.splits import one_per_split


def _open_images(
    request: base.Request,
    tables: dict[str, csv_text.Table],
    columns: dict[str, csv_layout.Columns],
    notes: list[str],
) -> base.Source:
    splits = {
        name: csv_pixels.Pixels(table, columns[name], request.progress)
        for name, table in tables.items()
    }
    written = {name: split.labels for name, split in splits.items() if split.labels is not None}
    labels, class_names = class_maps.number_labels(written)
    for name, split in splits.items():
        table, label = tables[name], columns[name].label
        split.labels = labels.get(name)
        class_names = class_names or well_known.recognised(
            os.path.basename(table.path), split.labels
        )
        if label is None:
            notes.append(f"{table.path} has no labels.")
        elif not table.names[label] or table.names[label].isdigit():
            end = "first" if label < columns[name].pixels[0] else "last"
            notes.append(f"Took the {end} column of {table.path} as the label.")
        used = {label, *columns[name].pixels}
        unused = [each or str(i + 1) for i, each in enumerate(table.names) if i not in used]
        if unused:
            notes.append(f"Skipped these columns of {table.path}: {first_few(unused)}.")
        if split.transposed:
            notes.append(f"{table.path} is part of EMNIST, so its images were turned upright.")
    return base.Source(f"the images in {request.name}", dict(splits), class_names, notes)


def open_source(
    request: base.Request,
    *,
    header: bool | None = None,
    record_defaults: Any = None,
    label_column: str | None = None,
    shape: ImageSize = None,
    as_table: bool = False,
) -> base.Source:
    asked = parse_size(shape, "shape")
    header, as_table = flag("header", header, optional=True), flag("as_table", as_table)
    none_or("label_column", label_column, str, "a column's name, 'first' or 'last'")
    files, notes = one_per_split(request.paths)
    tables = {name: csv_text.read(files[name], header) for name in sorted(files, key=_train_first)}
    notes += [note for table in tables.values() for note in table.notes]
    found = {
        name: columns
        for name, table in tables.items()
        if not as_table and (columns := csv_layout.find_columns(table, asked, label_column))
    }
    if others := [table for name, table in tables.items() if name not in found]:
        if found or asked or label_column:
            raise DataError(
                f"The {len(others[0].names):,} columns of {others[0].path} are not an image's "
                "pixels, with at most a label at either end. Give the right shape; or, for a "
                "feature per column, pass as_table without shape and label_column."
            )
        from tfrecord_mnist.sources import csv_table  # Arrow's compute functions load slowly.

        splits, more = csv_table.open_tables(tables, record_defaults, request.progress)
        return base.Source(f"the table in {request.name}", splits, notes=notes + more)
    if record_defaults is not None:
        raise ValueError(
            f"{request.name} holds images, which have no empty cells to fill. Leave "
            "record_defaults out, or add as_table for a feature per column."
        )
    return _open_images(request, tables, found, notes)


def _train_first(split: str) -> bool:
    """Its columns are the ones that a list of defaults follows."""
    return split != TRAIN
