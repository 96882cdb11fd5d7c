"""Any CSV table, as one feature per column."""

import collections
import math
import re
from collections.abc import Iterator

import numpy as np

from tfrecord_mnist import limits
from tfrecord_mnist.errors import DataError, first_few
from tfrecord_mnist.format import schema
from tfrecord_mnist.parallel import Progress
from tfrecord_mnist.sources import base, content, csv_columns, csv_text

# Cells are Python strings while they are parsed, some 60 bytes each.
_CELL_BYTES = 16
# A label column with more values than this holds measurements.
_MOST_CLASSES = 2**15
_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)
_Placed = list[tuple[csv_columns.Column, int]]


def _names(table: csv_text.Table) -> dict[str, int]:
    """Returns the place of each column that becomes a feature."""
    first = int(table.has_index)
    names = [name or f"column_{i}" for i, name in enumerate(table.names[first:])]
    if len(names) > limits.MAX_FEATURES:
        raise DataError(
            f"{table.path} has {len(names):,} columns, past the limit of {limits.MAX_FEATURES:,} "
            "features. If each row is an image, give its shape."
        )
    name, count = collections.Counter(names).most_common(1)[0]
    if count > 1:
        raise DataError(
            f"{table.path} has {count} columns named {name!r}. Rename them; or, if the first row "
            "is data, pass header=False (--no-header)."
        )
    return {name: place for place, name in enumerate(names, start=first)}


def _is_total(row: csv_text.Row, columns: _Placed) -> bool:
    """Tells whether a row says "Total", and has the sum of a column so far."""
    return any(_TOTAL.fullmatch(cell) for cell in row.cells) and any(
        csv_text.is_number(cell := row.cells[place])
        and column.total
        and math.isclose(float(cell.replace(",", ".")), column.total, rel_tol=1e-4)
        for column, place in columns
    )


def _blocks(table: csv_text.Table) -> Iterator[list[csv_text.Row]]:
    """Yields lists of rows, and the last row by itself."""
    block: list[csv_text.Row] = []
    most = limits.block_records(_CELL_BYTES * len(table.names))
    for row in table.rows():
        if len(block) > most or (len(block) > 1 and row.stop - block[0].start > limits.BLOCK_BYTES):
            yield block
            block = []
        block.append(row)
    yield from filter(None, [block[:-1], block[-1:]])


class _Rows:
    """A table's rows, found by a first pass that also shows every cell to its column."""

    def __init__(
        self, table: csv_text.Table, columns: dict[str, csv_columns.Column], progress: Progress
    ) -> None:
        self._delimiter = table.delimiter
        self._columns = [(columns[name], place) for name, place in _names(table).items()]
        self._content = content.Content(table.path, content.size_of(table.path))
        label = next(
            (each for key in schema.LABEL_KEYS for each in self._columns if each[0].name == key),
            None,
        )
        classes: dict[str, int] = {}
        starts, lengths, labels = [], [], []
        self.notes = [f"Skipped the column of row numbers in {table.path}."] * table.has_index
        for block in _blocks(table):
            if len(block) == 1 and _is_total(block[0], self._columns):
                self.notes.append(f"Skipped the totals on line {block[0].line:,} of {table.path}.")
                continue
            lines, firsts, stops, rows = zip(*block, strict=True)
            cells = list(zip(*rows, strict=True))
            for column, place in self._columns:
                column.add(cells[place], table.path, lines)
            starts.append(np.array(firsts))
            lengths.append((stops - starts[-1]).astype(np.uint32))
            if label and len(classes) <= _MOST_CLASSES:
                numbers = [classes.setdefault(cell, len(classes)) for cell in cells[label[1]]]
                labels.append(np.array(numbers, np.int32))
            progress(stops[-1], self._content.size)
        self._starts, self._lengths = np.concatenate(starts), np.concatenate(lengths)
        self._label = label[0] if label and len(classes) <= _MOST_CLASSES else None
        self._classes = base.Classes(np.concatenate(labels), list(classes)) if self._label else None
        self.example_bytes = max(float(self._lengths.mean()), _CELL_BYTES * len(table.names))

    @property
    def classes(self) -> base.Classes | None:
        return self._classes if self._label and self._label.dtype in ("int64", "str") else None

    def __len__(self) -> int:
        return len(self._starts)

    def take(self, rows: np.ndarray) -> base.Batch:
        lengths = self._lengths[rows].astype(np.int64)
        data, ends = self._content.read(self._starts[rows], lengths), lengths.cumsum().tolist()
        lines = (data[start:end].decode() for start, end in zip([0, *ends], ends, strict=False))
        cells = list(zip(*csv_text.parse(lines, self._delimiter), strict=False))
        return {column.name: column.values(cells[place]) for column, place in self._columns}


def _columns(
    tables: list[csv_text.Table], record_defaults: csv_columns.Defaults
) -> dict[str, csv_columns.Column]:
    names = list(dict.fromkeys(name for table in tables for name in _names(table)))
    defaults = csv_columns.parse_defaults(record_defaults)
    if isinstance(defaults, list):
        if len(defaults) != len(names):
            raise ValueError(
                f"record_defaults has {len(defaults)} values, but {tables[0].path} has "
                f"{len(names)} columns. Give one for each, or name them, as in '{names[0]}=0'."
            )
        defaults = dict(zip(names, defaults, strict=True))
    if unknown := sorted(defaults.keys() - set(names)):
        raise ValueError(
            f"record_defaults names {unknown[0]!r}, but the columns of {tables[0].path} are "
            f"{first_few(names, 20)}."
        )
    return {name: csv_columns.Column(name, defaults.get(name)) for name in names}


def open_tables(
    tables: dict[str, csv_text.Table],
    record_defaults: csv_columns.Defaults,
    progress: Progress,
) -> tuple[dict[str, base.Split], list[str]]:
    """Returns the splits, in which a column has one dtype throughout, and notes."""
    columns = _columns(list(tables.values()), record_defaults)
    splits = {name: _Rows(table, columns, progress) for name, table in tables.items()}
    for column in columns.values():
        column.settle()
    listed = first_few((f"{each.name} ({each.dtype})" for each in columns.values()), 20)
    notes = [note for split in splits.values() for note in split.notes]
    return dict(splits), [*notes, f"Features: {listed}."]
