"""A table as people save it. Its first rows settle the delimiter, the titles and the header."""

import collections
import io
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from tfrecord_mnist import limits
from tfrecord_mnist.errors import DataError, flag
from tfrecord_mnist.format import signatures
from tfrecord_mnist.images.suffixes import is_picture_name
from tfrecord_mnist.sources import content as files
from tfrecord_mnist.sources.csv_parsing import Dialect, Rows, decoded, flat_cells

NUMBER = r"[+-]?(([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[+-]?[0-9]+)?|inf|infinity|nan)"
# What R, spreadsheets and databases write in place of a number.
MISSING = (
    *("", "na", "n/a", "null", "none", "?", "-", "\\n"),
    *("#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"),
)
# What pandas and R call the row numbers that they add.
UNNAMED = ("", "unnamed: 0")
is_number = re.compile(NUMBER.replace(r"\.", "[.,]"), re.IGNORECASE).fullmatch
_SAMPLE_ROWS = 100
_SAY_WHICH = "Say which with header=True (--header) or header=False (--no-header)."


def counts_up(cells: Sequence[str], first: Iterable[int] = (0, 1)) -> bool:
    return any(list(cells) == list(map(str, range(at, at + len(cells)))) for at in first)


def _usual(widths: Iterable[int]) -> tuple[int, int]:
    """Returns the commonest number of cells, and how many rows have it."""
    return max(collections.Counter(widths).items(), key=lambda item: item[::-1], default=(0, 0))


def _filled(cells: Sequence[str]) -> int:
    """Returns the number of cells up to the last one that is not empty."""
    return next((len(cells) - back for back, cell in enumerate(reversed(cells)) if cell), 0)


def _dialect(lines: list[bytes], name: str, delimiter: str | None) -> Dialect:
    """Returns the one under which most of these lines split alike, unless another does as well."""
    head, scores = b"\n".join(lines) + b"\n", {}
    for dialect in [*map(Dialect, delimiter or "\t;|,"), Dialect("\t", quoted=False)]:
        rows = [row for row in dialect.split(head) if dialect.is_sound(row)]
        width, count = _usual(map(dialect.width, rows))
        scores[dialect] = count * (width > 1)
    # Many files with tabs know no quoting. That shows where it cannot be followed.
    bare = scores.pop(Dialect("\t", quoted=False)) == len(lines) and delimiter in (None, "\t")
    if bare and not Dialect("\t").is_sound(Dialect("\t").split(head)[-1]):
        return Dialect("\t", quoted=False)
    best = [each.delimiter for each in scores if scores[each] == max(scores.values())]
    if delimiter or best[0] == "\t" * any(scores.values()):
        return Dialect(best[0])
    texts = [line.decode() for line in lines]
    if not any(scores.values()):
        spaced = len(last := texts[-1].split()) > 1 and all(map(is_number, last))  # np.savetxt.
        return Dialect(" " if spaced else "\t" if ".tsv" in os.path.basename(name) else ",")
    cells = (cell.strip(' "') for text in texts for cell in text.split(best[0]))
    if best[1:] == [","] and all(is_number(cell) for cell in cells if "," in cell):
        best.pop()
    # Under one name, commas may be decimal marks or punctuation.
    one_cell = rf"[+-]?[0-9]+(,[0-9]+)?|[^\d{best[0]}]+([{best[0]}] [^\d{best[0]}]+)*"
    if best[0] not in texts[0] and all(re.fullmatch(one_cell, text) for text in texts[1:]):
        best.append("|" if best[0] == ";" else ";")
    if len(best) > 1:
        raise DataError(
            f"In {name}, {best[0]!r} may part the cells, or belong to them. Say what parts them: "
            f"--delimiter '{best[0]}' or --delimiter '{best[1]}'."
        )
    return Dialect(best[0])


def _above_numbers(rows: list[list[str]]) -> Iterator[tuple[int, str]]:
    """Yields, with its place, each cell of the first row that has only numbers and gaps below."""
    others = [row for row in rows[1:] if row != rows[0]]
    for place, cell in enumerate(rows[0]):
        below = [row[place] for row in others if row[place].lower() not in MISSING]
        if below and all(map(is_number, below)):
            yield place, cell.lower()


def _is_header(rows: list[list[str]]) -> bool | None:
    """Returns None if the first row could be either."""
    first, numbers = rows[0], [cell for cell in rows[0] if is_number(cell)]
    if len(set(numbers)) < len(numbers) or any(map(is_picture_name, first)):
        return False
    if any(cell not in MISSING and not is_number(cell) for _, cell in _above_numbers(rows)):
        return True
    if not numbers:
        others = (zip(first, row, strict=True) for row in rows[1:] if row != first)
        recurs = any(a and a == b for pairs in others for a, b in pairs)
        return None if recurs or any(map(any, _above_numbers(rows))) else True
    if counts_up(numbers) and len(numbers) >= 8:  # pandas numbers unnamed columns.
        return True
    years = len(numbers) > 1 and counts_up(numbers, range(1900, 2100))
    return None if years or (len(numbers) > 2 and counts_up(numbers, [0])) else False


def _count_titles(rows: list[list[str]], widths: list[int]) -> int:
    """Returns how many rows at the top have text in their first cells, and none after."""
    width, filled = _usual(widths)[0], list(map(_filled, rows))
    for count, cells in enumerate(rows[:-1]):
        below = max(filled[count + 1 :])
        brief = (filled[count] == 1 and below > 1) or (filled[count] == 2 and below > 4)
        narrow = widths[count] < width - 1 and filled[count] <= max(2, width // 2)
        if not (brief or narrow) or not cells[0] or is_number(cells[0]):
            return count
    return len(rows) - 1


class Table:
    """A file's rows of data.

    Attributes:
        path: Of the file; or only its name for messages, if its `data` is given.
        names: Of the columns, in lower case; "" where there is none.
        sample: The cells of the first rows.
        notes: On what was skipped; whole once `blocks` has run to its end.
    """

    def __init__(
        self,
        path: str,
        header: bool | None = None,
        delimiter: str | None = None,
        text_encoding: str | None = None,
        data: bytes | None = None,
    ) -> None:
        delimiter = {"tab": "\t", "\\t": "\t", "space": " "}.get(str(delimiter), delimiter)
        if delimiter is not None and not re.fullmatch(r"[\t !#-~]", str(delimiter)):
            raise ValueError(f"delimiter must be one character, tab or space; not {delimiter!r}.")
        self.path, self._text_encoding, self._data = path, text_encoding, data
        # Up front, since an error page would parse as a table.
        signatures.refuse_unreadable(path, files.head_of(path) if data is None else data)
        head = b""
        for text in self._texts():
            head += text.encode()
            if len(lines := head.splitlines()[:-1]) > 4 or len(head) > limits.MAX_LINE_BYTES:
                break
        else:
            lines = head.splitlines()
        lines = list(itertools.islice(filter(bytes.strip, lines), _SAMPLE_ROWS))
        self._dialect = _dialect(lines or [b""], path, delimiter and str(delimiter))
        self._padding = b' \t\r\n"' + self._dialect.delimiter.encode()
        self._first_line, self._header, self._keeps_blanks = 0, b"", False
        self.names: list[str] = []
        self._titles: list[str] = []
        self._settle(flag("header", header, optional=True))

    def _texts(self) -> Iterator[str]:
        with files.opened(self.path) if self._data is None else io.BytesIO(self._data) as stream:
            parts = iter(lambda: stream.read(limits.BLOCK_BYTES // 2), b"")
            yield from decoded(parts, self.path, self._text_encoding)

    def _first_rows(self) -> tuple[Rows, list[int], list[list[str]]]:
        """Returns them, the width of each, and their cells, filled up to one width."""
        lines, texts, widths = [], [], []
        for line, text in (row for rows in self.blocks() for row in zip(*rows, strict=True)):
            lines.append(line)
            texts.append(text)
            widths.append(self._dialect.width(text))
            if widths[-1] > limits.MAX_COLUMNS:
                raise self.error(line, f"it is past the limit of {limits.MAX_COLUMNS:,} cells.")
            large = max(len(texts) * max(widths), sum(map(len, texts))) > limits.BLOCK_BYTES
            if len(texts) == _SAMPLE_ROWS or (large and len(texts) > 3):
                break
        if not texts:
            raise DataError(f"{self.path} has no rows of data. Check that it is the right file.")
        mark, most = self._dialect.delimiter.encode(), max(widths)
        ends = (mark * (most - width) + b"\n" for width in widths)
        padded = [text.rstrip(b"\r\n") + end for text, end in zip(texts, ends, strict=True)]
        parsed = self._dialect.parse(padded, most, dict.fromkeys(range(most), pa.string()))
        cells = flat_cells(parsed).to_pylist()
        return (
            Rows(np.array(lines), texts),
            widths,
            [cells[i :: len(texts)] for i in range(len(texts))],
        )

    def _settle(self, header: bool | None) -> None:
        rows, widths, cells = self._first_rows()
        titles = _count_titles(cells, widths)
        found = _is_header(cells[titles:]) if header is None else header
        # Above data, a row as wide as the others is data too, unless it has words above numbers.
        wide = [i for i in range(titles) if widths[i] >= _usual(widths[titles:])[0]]
        if wide and not found and 0 not in dict(_above_numbers([cells[0], *cells[titles:]])):
            titles, found = wide[0], header
        elif wide and header is None and rows.lines[titles] - rows.lines[0] == titles:
            # Above text alone, with no blank line between, nothing tells a title from a row.
            titles, found = (titles, found) if any(_above_numbers(cells[titles:])) else (0, None)
        if found is None:
            raise self.error(rows.lines[titles], f"this could be a header or data. {_SAY_WHICH}")
        start, top = titles + found, cells[titles]
        data = [row for row in cells[start:] if row != top or not found or len(top) == 1]
        if not data:
            raise DataError(f"{self.path} has no rows of data. Check that it is the right file.")
        if header is None and found and not any(map(is_number, data[0])):
            words = [cell for _, cell in _above_numbers(data) if cell not in MISSING]
            if len(words) > 1:
                problem = (
                    "this may be a second header. Remove one, or keep it as data with --header."
                )
                raise self.error(rows.lines[start], problem)
        width, filled = _usual(widths[start:])[0], list(map(_filled, cells[start:]))
        # A delimiter at the end of every line makes no column.
        self.names = [""] * max(1, min(width, max(filled)))
        if found:
            self.names = [name.lower() for name in top[: widths[titles]]]
            del self.names[max(1, _filled(top), *filled) :]
            if widths[titles] == width - 1 and set(filled) == {width}:
                self.names.insert(0, "")  # R gives the column of row names no header.
        # In a lone column, the header's word may be a value, and a blank line a missing number.
        self._keeps_blanks = len(self.names) == 1 and any(_above_numbers(cells[titles:]))
        if found and (len(self.names) > 1 or self._keeps_blanks):
            self._header = rows.texts[titles]
        self._first_line = rows.lines[titles] + 1 if found else rows.lines[titles]
        if titles:
            self._titles = [f"Skipped title lines in {self.path}: {titles} ({cells[0][0][:60]!r})."]
        self.has_header, self.sample = found, [row[: len(self.names)] for row in data]

    def error(self, line: int, problem: str) -> DataError:
        return DataError(f"{self.path}, line {line:,}: {problem}")

    def column(self, place: int) -> list[str]:
        """Returns the sample's cells in a column."""
        return [row[place] for row in self.sample]

    def blocks(self) -> Iterator[Rows]:
        """Yields all rows of data."""
        padding, lone = self._padding, self._dialect.delimiter != " " and len(self.names) < 2
        header, blank, repeated = self._header.strip(padding), 0, 0
        for rows in self._dialect.rows(self._texts(), self.path):
            lines, texts = rows.part(slice(rows.lines.searchsorted(self._first_line), None))
            bare = [text.strip(padding) for text in texts]
            if not all(bare) or (header and header in bare):
                kept = []
                for at, (text, core) in enumerate(zip(texts, bare, strict=True)):
                    if core and core == header:
                        repeated += 1
                    elif core or b'"""' in text or (lone and text.strip() == b'""'):
                        kept.append(at)
                    elif self._keeps_blanks:
                        kept.append(at)
                        texts[at] = b'""\n'
                    else:
                        blank += 1
                lines, texts = lines[kept], [texts[at] for at in kept]
            if texts:
                yield Rows(lines, texts)
        counts = {"blank rows": blank, "repeats of the header": repeated}
        skipped = [f"Skipped {what} in {self.path}: {n:,}." for what, n in counts.items() if n]
        self.notes = self._titles + skipped

    def _fitted(self, line: int, text: bytes) -> bytes:
        """Returns a row without the empty cells that follow the last column."""
        mark, width = self._dialect.delimiter.encode(), self._dialect.width(text)
        kept, *more = text.rstrip(b"\r\n").rsplit(mark, max(0, width - len(self.names)))
        if width < len(self.names) or any(cell.strip() not in (b"", b'""') for cell in more):
            raise self.error(
                line,
                f"there are {width:,} cells, but the table has {len(self.names):,} columns, parted "
                f"by {mark.decode()!r}. Correct or remove that line, or give the right --delimiter;"
                " if it is the last, the file may be cut off.",
            )
        return kept + b"\n"

    def parse(self, rows: Rows, types: dict[int, pa.DataType]) -> pa.RecordBatch:
        """Returns some columns. Raises ArrowInvalid if a cell is not of its column's type."""
        try:
            return self._dialect.parse(rows.texts, len(self.names), types)
        except pa.ArrowInvalid:
            return self._dialect.parse(list(map(self._fitted, *rows)), len(self.names), types)

    def cells(self, rows: Rows, places: Iterable[int]) -> pa.Array:
        """Returns the stripped text of some columns, one after the other."""
        return flat_cells(self.parse(rows, dict.fromkeys(places, pa.string())))

    def feature_names(self, first: int = 0) -> dict[str, int]:
        """Returns the places of the columns from `first` on, by names that tell them apart."""
        names = [name or f"column_{i}" for i, name in enumerate(self.names[first:])]
        name, count = collections.Counter(names).most_common(1)[0]
        if count > 1:
            raise DataError(
                f"{self.path} has {count} columns named {name!r}. Rename them; or, if the first "
                "row is data, pass header=False (--no-header)."
            )
        return {name: place for place, name in enumerate(names, start=first)}


def to_text(content: bytes, name: str, text_encoding: str | None = None) -> str:
    """Returns a small file's text, or raises a DataError that says `name`."""
    return "".join(decoded([content], name, text_encoding))


def read_text_columns(
    content: bytes,
    name: str,
    *,
    header: bool | None = None,
    delimiter: str | None = None,
    text_encoding: str | None = None,
) -> tuple[dict[str, list[str]], list[str]]:
    """Returns a table's stripped cells by the name of their column, and notes on what was skipped.

    >>> read_text_columns(b"File;Label\\r\\na.jpg; 07\\r\\n", "labels.csv")
    ({'file': ['a.jpg'], 'label': ['07']}, [])
    """
    table = Table(name, header, delimiter, text_encoding, content)
    columns: list[list[str]] = [[] for _ in table.names]
    for rows in table.blocks():
        cells, count = table.cells(rows, range(len(columns))).to_pylist(), len(rows.texts)
        for place, column in enumerate(columns):
            column += cells[place * count : (place + 1) * count]
    first = table.has_header and table.names[0] in UNNAMED and len(columns) > 1
    first = first and counts_up(columns[0])
    notes = table.notes + [f"Skipped the column of row numbers in {name}."] * first
    return {key: columns[place] for key, place in table.feature_names(first).items()}, notes
