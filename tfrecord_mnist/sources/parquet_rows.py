"""The rows of Parquet files, in any order and in bounded memory."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tfrecord_mnist import limits, storage
from tfrecord_mnist.errors import DataError
from tfrecord_mnist.format import arrow
from tfrecord_mnist.format.strings import Strings, join, starts_of
from tfrecord_mnist.sources import content
from tfrecord_mnist.sources.spooling import SpooledRows

Plain = dict[str, pa.Array]
# After so many passes through the files, a temporary file is the cheaper way.
_MOST_PASSES = 8
_MOST_ENTRIES, _MOST_TEXT_BYTES = 10**6, 10**8  # Arrow's own limits on a footer.


@contextlib.contextmanager
def opened(path: str) -> Iterator[pq.ParquetFile]:
    size = max(storage.size(path), 1)
    with storage.open_read(path) as file:
        try:
            yield pq.ParquetFile(
                file,
                buffer_size=2**20,
                pre_buffer=False,
                # Arrow makes room for whatever lengths the footer states, before it reads on.
                thrift_container_size_limit=min(size, _MOST_ENTRIES),
                thrift_string_size_limit=min(size, _MOST_TEXT_BYTES),
                page_checksum_verification=True,
            )
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            content.refuse_unreadable(path)
            raise DataError(
                f"{path} is cut off, damaged or no Parquet file ({str(error).strip()[:120]!r}). "
                "Download or save it again."
            ) from None
        except ValueError as error:
            raise DataError(f"{path}: {error}") from None


def _pieces(values: pa.Array, edges: np.ndarray) -> Iterator[Strings]:
    """Yields all that makes up a plain column, each cut into rows at these edges."""
    there, values = arrow.numbers(values.is_valid()), values.drop_null()
    yield Strings.cut(there, np.diff(edges))
    edges = starts_of(there)[edges]
    if pa.types.is_primitive(values.type):
        data = arrow.numbers(values)
        yield Strings.cut(data, np.diff(edges) * data.itemsize)
        return
    nested = pa.types.is_large_list(values.type)
    lengths = arrow.numbers((pc.list_value_length if nested else pc.binary_length)(values))
    yield Strings.cut(lengths.astype(np.uint32), np.diff(edges) * 4)
    edges = starts_of(lengths)[edges]
    if nested:
        yield from _pieces(values.flatten(), edges)
    else:
        data = pa.concat_arrays([values]).buffers()[2]  # A copy starts at its first byte.
        yield Strings.cut(np.frombuffer(data or b"", np.uint8), np.diff(edges))


def _whole(kind: pa.DataType, pieces: Iterator[np.ndarray]) -> pa.Array:
    """Puts a column together again."""
    there, data = next(pieces).view(bool), next(pieces)
    if pa.types.is_primitive(kind):
        stored = pa.uint8() if kind == pa.bool_() else kind
        count = len(data) // stored.byte_width
        values = pa.Array.from_buffers(stored, count, [None, pa.py_buffer(data)]).cast(kind)
    elif pa.types.is_large_list(kind):
        values = arrow.as_lists(_whole(kind.value_type, pieces), data.view(np.uint32))
    else:
        buffers = map(pa.py_buffer, [starts_of(data.view(np.uint32)), next(pieces)])
        values = pa.Array.from_buffers(kind, len(data) // 4, [None, *buffers])
    if there.all():
        return values
    buffers = map(pa.py_buffer, [np.packbits(there, bitorder="little"), starts_of(there)])
    return values.take(pa.Array.from_buffers(pa.int64(), len(there), list(buffers)))


class Rows:
    """Some columns of files that follow one another.

    Rows that are asked for in rising order are decoded as they are needed. For any other order,
    all are first laid out one by one in a temporary file.
    """

    def __init__(self, paths: list[str], names: list[str]) -> None:
        self._paths, self._names, self._spool = paths, names, SpooledRows(paths)
        self._groups: list[tuple[str, int, int]] = []  # The file, the number in it, and the rows.
        self.types: dict[str, pa.DataType] = {}
        size = 0
        for path in paths:
            with opened(path) as file:
                fields = file.read_row_groups([], names, use_threads=False).schema
                empty = [pa.nulls(0, each.type) for each in fields]
                plain = arrow.plain_columns(pa.RecordBatch.from_arrays(empty, fields.names))
                groups = list(map(file.metadata.row_group, range(file.num_row_groups)))
            types = {name: values.type for name, values in plain.items()}
            self.types = self.types or types
            if differing := sorted(key for key, _ in types.items() ^ self.types.items()):
                raise DataError(
                    f"{paths[0]} and {path} differ in the column {differing[0]!r}. Give a pattern "
                    "that matches the files of one table."
                )
            self._groups += [(path, i, g.num_rows) for i, g in enumerate(groups) if g.num_rows > 0]
            size += sum(group.total_byte_size for group in groups)
        self._count = sum(rows for _, _, rows in self._groups)
        self.example_bytes = max(size / max(self._count, 1), 8 * len(self.types), 1)
        self._passes, self._pieces = 0, 0
        self._stream: Iterator[tuple[int, int, Plain]] | None = None
        self._block: tuple[int, int, Plain] = (0, 0, {})
        self._wanted = np.zeros(1, np.int64)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_stream": None, "_block": (0, 0, {}), "_passes": 0}

    def __len__(self) -> int:
        return self._count

    def blocks(self, wanted: np.ndarray | None = None) -> Iterator[tuple[int, int, Plain]]:
        """Yields each block's first row, end and columns; no row group that ends by `wanted[0]`."""
        step, end = limits.block_records(self.example_bytes), 0
        for path, groups in itertools.groupby(self._groups, lambda group: group[0]):
            self._spool.check_unchanged()
            with opened(path) as file:
                for _, group, count in groups:
                    start, end = end, end + count
                    if wanted is not None and end <= wanted[0]:
                        continue
                    for batch in file.iter_batches(step, [group], self._names, use_threads=False):
                        batch.validate(full=True)
                        yield start, (start := start + len(batch)), arrow.plain_columns(batch)
                    if start != end:
                        raise pa.ArrowInvalid("a row group has another number of rows than stated")

    def _streamed(self, rows: np.ndarray) -> Plain:
        if self._stream is None or rows[0] < self._block[0]:
            self._stream, self._block = self.blocks(self._wanted), (0, 0, {})
            self._passes += 1
        parts = []
        while len(rows):
            self._wanted[0] = rows[0]
            while rows[0] >= self._block[1]:
                self._block = next(self._stream)
            start, stop, plain = self._block
            some, rows = np.split(rows, [rows.searchsorted(stop)])
            places = arrow.array(some - start)
            parts.append({name: values.take(places) for name, values in plain.items()})
        return {name: pa.concat_arrays([part[name] for part in parts]) for name in self.types}

    def _laid_out(self) -> Iterator[Strings]:
        """Yields rows as the lengths of their pieces, and then those."""
        for start, stop, plain in self.blocks():
            edges = np.arange(stop - start + 1)
            pieces = [piece for name in self.types for piece in _pieces(plain[name], edges)]
            lengths, self._pieces = np.array([p.lengths for p in pieces], np.uint32).T, len(pieces)
            head = Strings.cut(lengths, np.full(stop - start, 4 * len(pieces)))
            yield join([head, *pieces], stop - start)

    def take(self, rows: np.ndarray) -> Plain:
        if not self.types:
            return {}
        if self._passes <= _MOST_PASSES and (np.diff(rows) > 0).all():
            return self._streamed(rows)
        self._passes, self._stream, self._block = _MOST_PASSES + 1, None, (0, 0, {})
        if not len(self._spool):
            for block in self._laid_out():
                self._spool.append(block)
        elif self._spool.lost:  # This is a copy, in another process.
            self._spool.refill(self._laid_out())
        found, head = self._spool.take(rows), 4 * self._pieces
        lengths = Strings(found.data, found.starts, np.full(len(rows), head)).flat()
        lengths = lengths.view(np.uint32).reshape(len(rows), -1).T.astype(np.int64)
        starts = found.starts + head + lengths.cumsum(axis=0) - lengths
        pieces = (Strings(found.data, *each).flat() for each in zip(starts, lengths, strict=True))
        return {name: _whole(kind, pieces) for name, kind in self.types.items()}
