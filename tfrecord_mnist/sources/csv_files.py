"""CSV files: images if their columns are pixels, and else a table of features."""

import dataclasses
from typing import Any

from tfrecord_mnist.errors import DataError, flag, none_or
from tfrecord_mnist.images.shapes import ImageSize, parse_size
from tfrecord_mnist.sources import base, csv_pixels, csv_table
from tfrecord_mnist.sources.csv_text import Table
from tfrecord_mnist.store.names import TRAIN
from tfrecord_mnist.store.splits import one_per_split


def open_source(
    request: base.Request,
    *,
    header: bool | None = None,
    delimiter: str | None = None,
    text_encoding: str | None = None,
    record_defaults: Any = None,
    label_column: str | None = None,
    shape: ImageSize = None,
    as_table: bool = False,
) -> base.Source:
    asked, as_table = parse_size(shape, "shape"), flag("as_table", as_table)
    none_or("label_column", label_column, str, "a column's name, 'first' or 'last'")
    files, notes = one_per_split(request.paths)
    order = sorted(files, key=TRAIN.__ne__)  # A list of defaults follows the training columns.
    tables = {name: Table(files[name], header, delimiter, text_encoding) for name in order}
    layouts = {
        name: layout
        for name, table in tables.items()
        if not as_table and (layout := csv_pixels.find_layout(table, asked, label_column))
    }
    others = [table for name, table in tables.items() if name not in layouts]
    if others and (layouts or asked or label_column):
        raise DataError(
            f"The {len(others[0].names):,} columns of {others[0].path} are not an image's "
            "pixels, with at most a label at either end. Give the right shape; or, for a "
            "feature per column, pass as_table without shape and label_column."
        )
    if others:
        source = csv_table.open_tables(tables, record_defaults, request)
    elif record_defaults is None:
        source = csv_pixels.open_images(tables, layouts, request)
    else:
        raise ValueError(
            f"{request.name} holds images, which have no empty cells to fill. Leave "
            "record_defaults out, or add as_table for a feature per column."
        )
    return dataclasses.replace(source, notes=notes + source.notes)
