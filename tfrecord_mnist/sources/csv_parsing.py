"""From bytes to text, to whole rows that know their lines, and through Arrow to cells."""

import functools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import webencodings
from pyarrow import csv as arrow_csv

from tfrecord_mnist import limits
from tfrecord_mnist.errors import DataError
from tfrecord_mnist.format.strings import starts_of


class Rows(NamedTuple):
    """The line on which each row starts, counted from 1, and its UTF-8 with the line's end."""

    lines: np.ndarray
    texts: list[bytes]

    def part(self, which: slice) -> "Rows":
        return Rows(self.lines[which], self.texts[which])


def decoded(parts: Iterable[bytes], name: str, text_encoding: str | None) -> Iterator[str]:
    """Yields text in the encoding that a BOM states, or else `text_encoding`, or else UTF-8."""
    if not (encoding := webencodings.lookup(str(text_encoding or "utf-8"))):
        raise ValueError(
            "text_encoding must be a name such as windows-1252, latin1, macintosh, shift_jis or "
            f"utf-16le, not {text_encoding!r}."
        )
    line = 1
    try:
        for text in webencodings.iter_decode(parts, encoding, "strict")[0]:
            line += text.partition("\0")[0].count("\n")
            if "\0" in text:
                break
            yield text
        else:
            return
    except UnicodeDecodeError as error:
        line += error.object.count(b"\n", 0, error.start)
    raise DataError(
        f"{name}, line {line:,}, is not {encoding.name.upper()} text, or has a NUL. Name its "
        "encoding, as in --text_encoding windows-1252, or save it as UTF-8."
    )


@functools.cache
def _patterns(delimiter: str) -> tuple[re.Pattern[bytes], ...]:
    """Returns those of a quoted cell with spaces around it, of a valid row, and of any piece."""
    inside, pad = rf"[^{re.escape(delimiter)}\r\n]", " *" * (delimiter != " ")
    opened, plain = '"[^"]*(?:""[^"]*)*', r'[^"\r\n]*'
    row = rf'{plain}(?:(?:(?<!{inside}){opened}"(?!{inside})|(?<={inside})"){plain})*(?:\r\n?|\n)'
    each = rf'(?<!{inside}){pad}({opened}(?:"|\Z)){pad}', row, rf"{row}|(?s:.+)"
    return tuple(re.compile(pattern.encode()) for pattern in each)


@dataclass(frozen=True)
class Dialect:
    """What parts cells, and whether quotation marks may enclose them."""

    delimiter: str
    quoted: bool = True

    def split(self, data: bytes) -> list[bytes]:
        """Returns rows. The last piece holds whatever is unfinished or unsound."""
        if not (self.quoted and b'"' in data):
            return data.splitlines(keepends=True)
        cell, _, piece = _patterns(self.delimiter)
        return piece.findall(cell.sub(rb"\1", data) if b' "' in data or b'" ' in data else data)

    def is_sound(self, row: bytes) -> bool:
        """Arrow itself would take an unclosed quotation mark, and the rows after it, for a cell."""
        return not self.quoted or _patterns(self.delimiter)[1].fullmatch(row) is not None

    def width(self, row: bytes) -> int:
        if self.quoted and b'"' in row:
            row = _patterns(self.delimiter)[0].sub(b"", row)
        return row.count(self.delimiter.encode()) + 1

    def rows(self, texts: Iterable[str], name: str) -> Iterator[Rows]:
        """Yields every row, a block at a time, but for the empty lines that end the text."""
        line, rest, parts, more = 1, b"", iter(texts), True
        while more:
            data = rest + (text := next(parts, "")).encode()
            while text and len(data) < min(2 * len(rest), limits.MAX_LINE_BYTES + 1):
                data += (text := next(parts, "")).encode()  # A long row is scanned few times.
            if not data.isascii():  # Files that were joined keep their BOMs.
                data = data.replace("\n\ufeff".encode(), b"\n")
            more, body = bool(text), data.rstrip(b"\r\n\x1a")
            rows = self.split(body if more else body + b"\n")
            rest = b"".join([rows.pop() if rows else b"", data[len(body) :]]) if more else b""
            spans = np.ones(len(rows), np.int64)
            if b'"' in data:
                spans[:] = [len(row.splitlines()) for row in rows]
            lines = line + starts_of(spans)
            line = int(lines[-1])
            if len(rest) > limits.MAX_LINE_BYTES or not (more or self.is_sound(rows[-1])):
                raise DataError(
                    f"{name}, line {line if more else lines[-2]:,}, has a quotation mark that does "
                    f"not end with its cell, or is past the limit of {limits.MAX_LINE_BYTES:,} "
                    'bytes. Enclose such a cell in ", and double each " within it.'
                )
            for at in np.flatnonzero(spans > 1) if self.delimiter == "\t" else ():
                if {each.count(b"\t") + 1 for each in rows[at].splitlines()} == {
                    self.width(rows[at])
                }:
                    raise DataError(
                        f"{name}, lines {lines[at]:,} to {lines[at + 1] - 1:,}, may be rows, or "
                        'one row in quotation marks. Enclose each such cell in ", and double '
                        'each " within it.'
                    )
            if self.delimiter == " ":  # Columns of numbers may be aligned.
                rows = [row if b'"' in row else b" ".join(row.split()) + b"\n" for row in rows]
            yield Rows(lines[:-1], rows)

    def parse(self, rows: list[bytes], width: int, types: dict[int, pa.DataType]) -> pa.RecordBatch:
        """Returns the columns that `types` names, in its order, or raises ArrowInvalid."""
        data, named = b"".join(rows), {str(place): kind for place, kind in types.items()}
        names, quote = list(map(str, range(width))), self.quoted and '"'
        table = arrow_csv.read_csv(
            pa.py_buffer(data),
            arrow_csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
            arrow_csv.ParseOptions(
                delimiter=self.delimiter, quote_char=quote, ignore_empty_lines=False
            ),
            arrow_csv.ConvertOptions(column_types=named, include_columns=named, null_values=[]),
        )
        return table.combine_chunks().to_batches()[0]


def flat_cells(columns: pa.RecordBatch) -> pa.Array:
    """Returns stripped text, column after column. One call then serves any number of columns."""
    return pc.utf8_trim_whitespace(pa.concat_arrays(columns.columns))
