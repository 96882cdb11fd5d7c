"""CSV files with an image on each row, as MNIST circulates."""

import io
import os
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from tfrecord_mnist import limits, storage
from tfrecord_mnist.parallel import Progress, in_order
from tfrecord_mnist.sources import base, content, csv_layout, csv_text, well_known
from tfrecord_mnist.store import scanning


def _chunks(table: csv_text.Table) -> Iterator[tuple[bytes, int]]:
    """Yields the data as blocks of whole lines, each with the number of lines before it."""
    line, rest = table.sample[0].line - 1, b""
    with content.opened(table.path) as stream:
        stream.read(table.sample[0].start)
        while more := stream.read(limits.BLOCK_BYTES // 2):
            data = rest + more
            end = b"\n" if b"\n" in data else b"\r"
            cut = data.rfind(end, 0, len(data) - (end == b"\r")) + 1
            chunk, rest = data[:cut], data[cut:]
            if len(rest) > csv_text.MOST_LINE_BYTES:
                break  # Reading it as a row says what is wrong.
            if chunk:
                yield chunk, line
                line += chunk.count(end)
    if rest:
        yield rest, line


class Pixels(base.Labelled):
    """The images of one file, parsed once into a temporary file.

    Attributes:
        labels: Numbers, or names that the caller numbers once it has seen those of all splits.
        transposed: Whether the file's name says that it is part of EMNIST.
    """

    def __init__(
        self, table: csv_text.Table, columns: csv_layout.Columns, progress: Progress
    ) -> None:
        self._table, self._columns = table, columns
        self._stamp, self._spool = storage.stamp(table.path), storage.Spool()
        self.example_bytes = len(columns.pixels)
        self.transposed = well_known.emnist_part(os.path.basename(table.path)) is not None
        cells = self._parse_all(progress)
        self._count = self._spool.size // self.example_bytes
        self.labels = None if columns.label is None else self._as_labels(cells, columns.label)

    def _by_arrow(self, chunk: bytes, kind: pa.DataType) -> tuple[np.ndarray, list[str]] | None:
        """Parses a chunk in which every line is a full row of numbers of that type."""
        pixels, label = list(map(str, self._columns.pixels)), self._columns.label
        width = len(self._table.names)
        trailing = (
            chunk[: 2**16]
            .partition(b"\n")[0]
            .rstrip(b"\r")
            .endswith(self._table.delimiter.encode())
        )
        types = dict.fromkeys(pixels, kind)
        types |= {} if label is None else {str(label): pa.string()}
        types |= {str(width): pa.null()} if trailing else {}
        try:
            parsed = arrow_csv.read_csv(
                pa.py_buffer(chunk),
                arrow_csv.ReadOptions(
                    column_names=list(map(str, range(width + trailing))),
                    use_threads=False,
                    block_size=len(chunk) + 1,
                ),
                arrow_csv.ParseOptions(delimiter=self._table.delimiter),
                arrow_csv.ConvertOptions(
                    column_types=types, include_columns=list(types), null_values=[""]
                ),
            )
            [batch] = parsed.select(pixels).combine_chunks().to_batches()
            values = np.asarray(batch.to_tensor())
        except (pa.ArrowException, ValueError):
            return None
        if kind != pa.uint8() and not _is_pixel(values).all():
            return None
        labels = [] if label is None else parsed[str(label)].to_pylist()
        return values.astype(np.uint8, copy=False), list(map(str.strip, labels))

    def _by_row(self, chunk: bytes, line: int) -> tuple[np.ndarray, list[str]]:
        """Parses a chunk that has blank rows, or an error to be put in words."""
        table, places, label = self._table, self._columns.pixels, self._columns.label
        images, labels = [], []
        rows = csv_text.rows_of(io.BytesIO(chunk), table.path, table.delimiter, line)
        for row in table.checked(rows):
            cells = [row.cells[place] for place in places]
            try:
                values = np.array(cells, float)
            except ValueError:
                values = np.array(list(map(_value, cells)))
            if not (sound := _is_pixel(values)).all():
                index = int(sound.argmin())
                raise table.error(
                    row.line,
                    f"cell {places[index] + 1} holds {cells[index][:40]!r}, but a pixel is a whole "
                    "number from 0 to 255. Correct it, or keep each column as it is with as_table.",
                )
            images.append(values)
            labels += [] if label is None else [row.cells[label]]
        return np.array(images, np.uint8), labels

    def _parse(self, chunk: bytes, line: int) -> tuple[np.ndarray, list[str], int]:
        parsed = self._by_arrow(chunk, pa.uint8()) or self._by_arrow(chunk, pa.float64())
        return *(parsed or self._by_row(chunk, line)), len(chunk)

    def _parse_all(self, progress: Progress) -> np.ndarray:
        labels, done = [], 0
        with ThreadPoolExecutor(count := min(limits.cores(), 8)) as threads:
            chunks = _chunks(self._table)
            for images, cells, size in in_order(threads, self._parse, chunks, count):
                self._spool.append(images.tobytes())
                labels.append(np.array([cell[:256] for cell in cells], str))
                done += size
                progress(done, max(done, self._stamp[0]))
        if storage.stamp(self._table.path) != self._stamp:
            raise scanning.changed(self._table.path)
        return np.concatenate(labels)

    def _as_labels(self, cells: np.ndarray, column: int) -> np.ndarray:
        """Returns whole numbers if most cells are numbers, and else class names."""
        distinct, which = np.unique(cells, return_inverse=True)
        values = np.array(list(map(_value, distinct.tolist())))
        numeric = np.isfinite(values)[which].mean() > 0.5
        sound = (
            (np.abs(values) < 2**53) & (values == np.rint(values)) if numeric else distinct != ""
        )
        if not sound.all():
            bad = set(distinct[~sound].tolist())
            row = next(row for row in self._table.rows() if row.cells[column][:256] in bad)
            raise self._table.error(
                row.line,
                f"the label is {row.cells[column][:40]!r}, but labels must be all whole numbers or "
                "all names. Correct it, or keep each column as it is with as_table.",
            )
        return values.astype(np.int64)[which] if numeric else cells

    def __len__(self) -> int:
        return self._count

    def take(self, rows: np.ndarray) -> base.Images:
        if not self._spool.size:  # This is a copy, in another process.
            self._parse_all(lambda done, total: None)
        size = self.example_bytes
        data = self._spool.read(rows * size, np.full(len(rows), size))
        images = np.frombuffer(data, np.uint8).reshape(-1, *self._columns.shape)
        labels = None if self.labels is None else self.labels[rows]
        return base.Images(images.swapaxes(1, 2) if self.transposed else images, labels)


def _value(cell: str) -> float:
    """Returns a cell's number, or NaN. A comma before three digits may not be a decimal mark."""
    clear = csv_text.is_number(cell) and not re.search(",[0-9]{3}$", cell)
    return float(cell.replace(",", ".")) if clear else np.nan


def _is_pixel(values: np.ndarray) -> np.ndarray:
    return (values >= 0) & (values <= 255) & (values == np.rint(values))
