"""The rows of a CSV file as people save it: its delimiter, title lines, header and blank rows."""

import collections
import contextlib
import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple

from tfrecord_mnist.errors import DataError
from tfrecord_mnist.sources import content

NUMBER = r"[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?|inf|infinity|nan)"
# What R, spreadsheets and databases write in place of a number.
MISSING = (
    *("", "na", "n/a", "null", "none", "?", "-", "\\n"),
    *("#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"),
)
MOST_LINE_BYTES = 2**26
# In order of preference: a comma may also be a decimal mark, or part of a sentence.
_DELIMITERS = "\t;|,"
_SAMPLE_ROWS, _SAMPLE_BYTES = 100, 2**22
_BOM = "\ufeff"
_NUMBER = re.compile(NUMBER.replace(r"\.", "[.,]"), re.IGNORECASE)


class Row(NamedTuple):
    """A row's first line, counted from 1; where its bytes start and stop; its cells, stripped."""

    line: int
    start: int
    stop: int
    cells: list[str]


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def parse(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    unmarked = (line.removeprefix(_BOM) for line in lines)
    for cells in csv.reader(unmarked, delimiter=delimiter, skipinitialspace=True, strict=True):
        yield list(map(str.strip, cells))


def rows_of(stream: BinaryIO, path: str, delimiter: str, line: int = 0) -> Iterator[Row]:
    """Yields every row that is not blank. `line` lines come before the stream."""
    text = io.TextIOWrapper(stream, "utf-8", "surrogateescape", newline="")
    at = 0

    def lines() -> Iterator[str]:
        nonlocal at, line
        while each := text.readline(MOST_LINE_BYTES):
            line += 1
            if len(each) == MOST_LINE_BYTES:
                raise csv.Error(f"it is past the limit of {MOST_LINE_BYTES:,} characters")
            if "\0" in each:
                raise UnicodeError
            at += len(each.encode())
            yield each

    first, start = line + 1, 0
    try:
        for cells in parse(lines(), delimiter):
            if any(cells):
                yield Row(first, start, at, cells)
            first, start = line + 1, at
    except UnicodeError:
        raise DataError(
            f"{path}, line {line:,}, is not UTF-8 or has a NUL. Save the file as CSV in UTF-8."
        ) from None
    except csv.Error as error:
        raise DataError(
            f"{path}, line {first:,}, is not sound CSV ({error}). Check its quotation marks."
        ) from None


def _sample(path: str, delimiter: str) -> list[Row]:
    rows: list[Row] = []
    # Under the wrong delimiter quotes look unsound; under the right one, the error comes again.
    with content.opened(path) as stream, contextlib.suppress(DataError):
        for row in itertools.islice(rows_of(stream, path, delimiter), _SAMPLE_ROWS):
            rows.append(row)
            if row.stop > _SAMPLE_BYTES and len(rows) > 3:
                break
    return rows


def _usual_width(rows: list[Row]) -> tuple[int, int]:
    """Returns the commonest number of cells, and how many rows have it."""
    counts = collections.Counter(len(row.cells) for row in rows)
    return max(counts.items(), key=lambda item: item[::-1], default=(0, 0))


def _delimited(path: str) -> tuple[str, list[Row]]:
    """Returns the delimiter that splits the most rows alike, and the first rows under it."""
    samples = {delimiter: _sample(path, delimiter) for delimiter in _DELIMITERS}

    def agreement(delimiter: str) -> int:
        width, rows = _usual_width(samples[delimiter])
        return rows if width > 1 else 0

    best = max(_DELIMITERS, key=agreement)
    if agreement(best):
        return best, samples[best]
    spaced = _sample(path, " ")  # As np.savetxt writes numbers.
    if _usual_width(spaced)[0] > 1 and all(map(is_number, filter(None, spaced[-1].cells))):
        return " ", spaced
    return ",", samples[","]


def _filled(cells: list[str]) -> int:
    """Returns the number of cells up to the last one that is not empty."""
    return next(len(cells) - back for back, cell in enumerate(reversed(cells)) if cell)


def _count_titles(rows: list[Row]) -> int:
    """Returns how many rows stand above the table: text in the first cells and none after."""
    width = _usual_width(rows)[0]
    for count, row in enumerate(rows[:-1]):
        cells, below = row.cells, max(_filled(each.cells) for each in rows[count + 1 :])
        brief = _filled(cells) == 1 and below > 1
        narrow = len(cells) < width - 1 and _filled(cells) <= max(2, width // 2)
        padded = _filled(cells) == 2 and below > 4
        if not (brief or narrow or padded) or not cells[0] or is_number(cells[0]):
            return count
    return 0


def counts_up(cells: list[str], first: Iterable[int] = (0, 1)) -> bool:
    return any(cells == list(map(str, range(start, start + len(cells)))) for start in first)


def _is_header(path: str, rows: list[Row]) -> bool:
    first, numbers = rows[0].cells, [cell for cell in rows[0].cells if is_number(cell)]
    if not numbers:
        return True
    if len(set(numbers)) < len(numbers):
        return False
    for index, cell in enumerate(first):
        below = [row.cells[index] for row in rows[1:] if index < len(row.cells)]
        worded = cell.lower() not in MISSING and not is_number(cell)
        if worded and below and all(map(is_number, below)):
            return True
    # pandas numbers unnamed columns, and tables of years name theirs by number.
    if counts_up(numbers) and len(numbers) >= 8:
        return True
    years = len(numbers) > 1 and counts_up(numbers, range(1900, 2100))
    if years or (len(numbers) > 2 and counts_up(numbers, [0])):
        raise DataError(
            f"{path}, line {rows[0].line:,}, could be a header or data. Say which with "
            "header=True (--header) or header=False (--no-header)."
        )
    return False


@dataclass(frozen=True)
class Table:
    """How a file is laid out.

    Attributes:
        path: Absolute.
        delimiter: Between cells.
        names: Of the columns, in lower case; "" where there is none.
        header: The cells of the header row, if there is one.
        sample: The first rows of data.
        notes: On what was skipped.
    """

    path: str
    delimiter: str
    names: list[str]
    header: list[str] | None
    sample: list[Row]
    notes: list[str]

    def error(self, line: int, problem: str) -> DataError:
        return DataError(f"{self.path}, line {line:,}: {problem}")

    def checked(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Yields rows of data, each with a cell per column. A repeated header is none."""
        width = len(self.names)
        for row in rows:
            if row.cells == self.header:
                continue
            if len(row.cells) < width or any(row.cells[width:]):
                raise self.error(
                    row.line,
                    f"there are {len(row.cells):,} cells, but the table has {width:,} columns. "
                    "Correct or remove that line; if it is the last, the file may be cut off.",
                )
            del row.cells[width:]
            yield row

    def rows(self) -> Iterator[Row]:
        with content.opened(self.path) as stream:
            rows = rows_of(stream, self.path, self.delimiter)
            yield from self.checked(row for row in rows if row.line >= self.sample[0].line)

    def column(self, index: int) -> list[str]:
        """Returns the sample's cells in a column."""
        return [row.cells[index] for row in self.sample]

    @property
    def has_index(self) -> bool:
        """Whether the first column holds the row numbers that pandas and R add."""
        name, cells = self.names[0], self.column(0)
        if not self.header or len(self.names) == 1:
            return False
        if name in ("", "unnamed: 0"):
            return all(cell.isdigit() for cell in cells)
        return name in ("index", "#", "row") and counts_up(cells)


def read(path: str, header: bool | None) -> Table:
    content.refuse_unreadable(path)  # Up front, since an error page would parse as a table.
    delimiter, rows = _delimited(path)
    titles = _count_titles(rows)
    notes = (
        [f"Skipped the title of {path}: {delimiter.join(rows[0].cells)[:60]!r}."] if titles else []
    )
    rows = rows[titles:]
    if header is None:
        header = bool(rows) and _is_header(path, rows)
    data = rows[header:]
    if not data:
        with content.opened(path) as stream:  # Bad text explains it better.
            collections.deque(itertools.islice(rows_of(stream, path, delimiter), 100), 0)
        raise DataError(f"{path} has no rows of data. Check that it is the right file.")
    width, cells = _usual_width(data)[0], rows[0].cells
    if not header:
        # A delimiter at the end of every line makes no column.
        names = [""] * min(width, max(_filled(row.cells) for row in data))
    else:
        names = [name.lower() for name in cells[: _filled(cells)]]
        if len(cells) == width - 1 and all(_filled(row.cells) == width for row in data):
            names.insert(0, "")  # R gives the column of row names no header.
    table = Table(path, delimiter, names, cells if header else None, data, notes)
    data[:] = table.checked(data)
    if not data:
        raise DataError(f"{path} has headers but no data. Check that it is the right file.")
    return table
