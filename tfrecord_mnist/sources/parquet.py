"""Parquet files: a feature per column, and images where Hugging Face's image column is."""

import contextlib
import dataclasses
import functools
import re
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from tfrecord_mnist.errors import DataError, first_few, flag
from tfrecord_mnist.format import arrow, schema
from tfrecord_mnist.images.shapes import ImageSize
from tfrecord_mnist.sources import base, grouping
from tfrecord_mnist.sources.parquet_rows import Rows, opened
from tfrecord_mnist.store import class_maps
from tfrecord_mnist.store.splits import by_name


class _Declared(msgspec.Struct):
    """What Hugging Face says of a column."""

    kind: str = msgspec.field(name="_type", default="")
    names: list[str] = []


def _declared(table: pa.Schema) -> dict[str, _Declared]:
    found = {}
    with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
        features = msgspec.json.decode(table.metadata[b"huggingface"])["info"]["features"]
        for name, feature in features.items():
            if isinstance(feature, dict) and "_type" in feature:
                found[name] = msgspec.convert(feature, _Declared)
    return found


class _Table:
    def __init__(self, paths: list[str], names: list[str]) -> None:
        self._paths, self.rows = paths, Rows(paths, names)
        self.example_bytes = self.rows.example_bytes

    @functools.cached_property
    def classes(self) -> base.Classes | None:
        key = next(filter(self.rows.types.get, schema.LABEL_KEYS), None)
        kind = self.rows.types.get(key or "", pa.null())
        if not (pa.types.is_integer(kind) or kind in (pa.large_string(), pa.bool_())):
            return None
        blocks = Rows(self._paths, [str(key)]).blocks()
        return grouping.by_label(values for *_, plain in blocks for values in plain.values())

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: np.ndarray) -> base.Batch:
        plain = self.rows.take(rows)
        try:
            return arrow.columns(plain)
        except ValueError as error:
            raise DataError(f"{first_few(self._paths, 1)}: {error}") from None


def _has_row_numbers(table: pa.Schema) -> bool:
    described = (table.metadata or {}).get(b"pandas", b"")
    return len(arrow.data_names(table)) < len(table) or b'"kind": "range"' in described


def _image_column(path: str, table: pa.Schema, declared: dict[str, _Declared]) -> str | None:
    """Audio has the same two fields, so the description decides, or else the first file."""
    found = []
    for each in table:
        if pa.types.is_struct(each.type) and {f.name for f in each.type} == {"bytes", "path"}:
            if each.name in declared:
                found += [each.name] * (declared[each.name].kind == "Image")
            elif len(rows := Rows([path], [each.name])):
                from tfrecord_mnist.images import codec  # A plain table needs no Pillow.

                [data] = rows.take(np.zeros(1, int))[f"{each.name}/bytes"].to_pylist()
                found += [each.name] * bool(isinstance(data, bytes) and codec.file_shape(data))
    return min(found, key=lambda name: name not in ("image", "img"), default=None)


def _label_column(
    name: str, columns: list[str], declared: dict[str, _Declared], asked: str | None
) -> str | None:
    if asked is not None and asked not in columns:
        raise DataError(f"{name} has no column {asked!r}, but {first_few(columns, 20)}.")
    usual = [key for key in (asked, *schema.LABEL_KEYS, *schema.LABEL_NAMES) if key in columns]
    found = usual[:1] or [key for key in columns if key in declared and declared[key].names]
    if len(found) > 1:
        raise DataError(
            f"In {name}, any of {first_few(found)} could be the label. Say which, as in "
            f"--label_column {found[0]}."
        )
    return found[0] if found else None


def _class_names(label: str | None, declared: dict[str, dict[str, _Declared]]) -> dict[int, str]:
    maps = (
        (path, dict(enumerate(own[label].names))) for path, own in declared.items() if label in own
    )
    return class_maps.merged(maps, "Give a pattern that matches the files of one data set.")


def open_source(
    request: base.Request,
    *,
    label_column: str | None = None,
    as_table: bool = False,
    image_size: ImageSize = None,
    max_side: int | None = None,
    depth: int | None = None,
    encoding: str | None = None,
    skip_bad: bool | None = None,
) -> base.Source:
    files, notes = by_name(request.paths)
    schemas = {}
    for path in (path for paths in files.values() for path in paths):
        with opened(path) as file:
            schemas[path] = file.schema_arrow
    declared = {path: _declared(table) for path, table in schemas.items()}
    columns = {}
    for split, paths in files.items():
        columns[split] = list(dict.fromkeys(n for p in paths for n in arrow.data_names(schemas[p])))
        if len({tuple(re.findall("[^/=]+=[^/]*/", path)) for path in paths}) > 1:
            raise DataError(
                f"{request.name} keeps a column in the names of its folders. Pass "
                "pyarrow.parquet.read_table(folder) to tfrecord_mnist.write_features."
            )
        if not columns[split]:
            raise DataError(f"{paths[0]} has no columns. Check that it is the right file.")
    if any(map(_has_row_numbers, schemas.values())):
        notes.append("Skipped the index of pandas, where it has no name or is a plain range.")
    first, everyone = next(iter(schemas)), list({n: 0 for each in columns.values() for n in each})
    image = (
        None
        if flag("as_table", as_table)
        else _image_column(first, schemas[first], declared[first])
    )
    options: dict[str, Any] = {"image_size": image_size, "max_side": max_side, "depth": depth}
    options |= {"encoding": encoding, "skip_bad": skip_bad, "label_column": label_column}
    options = {name: value for name, value in options.items() if value is not None}
    if image:
        from tfrecord_mnist.sources import parquet_images

        described = {key: each for own in declared.values() for key, each in own.items()}
        label = _label_column(request.name, everyone, described, options.pop("label_column", None))
        source = parquet_images.open_images(request, files, columns, image, label, **options)
        class_names = source.class_names or _class_names(label, declared)
        return dataclasses.replace(source, class_names=class_names, notes=notes + source.notes)
    if options:
        raise ValueError(
            f"{min(options)} is for images, but {request.name} is a table. Leave it out."
        )
    splits = {split: _Table(paths, columns[split]) for split, paths in files.items()}
    types = {key: kind for each in splits.values() for key, kind in each.rows.types.items()}
    notes.append(
        f"Features: {first_few((f'{k} ({arrow.shown(v)})' for k, v in types.items()), 20)}."
    )
    label = next(filter(types.get, schema.LABEL_KEYS), None)
    return base.Source(
        f"the table in {request.name}", dict(splits), _class_names(label, declared), notes
    )
