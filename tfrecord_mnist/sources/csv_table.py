"""Any CSV table, as one feature per column. A column's type is judged from all its cells."""

import collections
import enum
import functools
import numbers
import re
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrecord_mnist import limits
from tfrecord_mnist.errors import DataError, first_few
from tfrecord_mnist.format import arrow, schema
from tfrecord_mnist.parallel import Progress, in_order
from tfrecord_mnist.sources import base, grouping
from tfrecord_mnist.sources.csv_parsing import Rows
from tfrecord_mnist.sources.csv_text import MISSING, NUMBER, UNNAMED, Table
from tfrecord_mnist.sources.spooling import SpooledRows

Default = int | float | str | None
_CURRENCY = r"[$€£¥₹%]|usd|eur|gbp"
# When a column has at least this share of numbers, its other cells are taken for mistakes.
_MOSTLY = 0.8
_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)


class Cell(enum.IntEnum):
    """What a cell holds. The first form that fits counts; the first six are numbers."""

    INTEGER = 0
    CODE = 1  # Digits that a number would not keep: 007, or beyond int64.
    CODE_OR_POWER = 2  # 12E3. Programs write a point, or the exponent's sign.
    DECIMAL = 3
    THOUSANDS_OR_DECIMAL = 4
    DECIMAL_COMMA = 5
    MISSING = 6
    FORMATTED = 7
    TEXT = 8


_FORMS = (
    r"[+-]?(0|[1-9][0-9]{0,18})",
    r"[+-]?[0-9]+",
    r"[0-9]+e[0-9]+",
    NUMBER,
    r"[+-]?[1-9][0-9]{0,2},[0-9]{3}",
    r"[+-]?[0-9]*,[0-9]+(e[+-]?[0-9]+)?",
    "|".join(map(re.escape, MISSING)),
    rf"[-+(\x{{2212}}]?({_CURRENCY})?\pZ?-?"
    rf"([0-9]+|[0-9]{{1,3}}(\pZ[0-9]{{3}}|[,'\x{{2019}}][0-9]{{3}})+|[0-9]{{1,3}}(\.[0-9]{{3}})+)"
    rf"([.,][0-9]+)?\pZ?({_CURRENCY})?[-)]?|[-+]?\p{{Nd}}+([.,\x{{ff0e}}]\p{{Nd}}+)?",
)


def _cast(cells: pa.Array, dtype: str) -> pa.Array:
    try:
        return cells.cast(dtype)
    except pa.ArrowInvalid:
        return pc.replace_substring(pc.ascii_ltrim(cells, "+"), ",", ".").cast(dtype)


def judge(cells: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Returns each cell's form, and its number or else 0."""
    found = pc.dictionary_encode(cells)
    forms, values = (
        np.full(len(found.dictionary), Cell.TEXT, np.int8),
        np.zeros(len(found.dictionary)),
    )
    left, texts = np.arange(len(forms)), found.dictionary
    for form, pattern in enumerate(_FORMS):
        fits = pc.match_substring_regex(texts, f"^(?:{pattern})$", ignore_case=True)
        forms[places := left[mask := arrow.numbers(fits)]] = form
        if form < Cell.MISSING:
            values[places] = arrow.numbers(_cast(texts.filter(fits), "float64"))
        left, texts = left[~mask], texts.filter(pc.invert(fits))
    for at in np.flatnonzero((np.abs(values) >= 2**63) & (forms == Cell.INTEGER)):
        forms[at] = (
            Cell.INTEGER if -(2**63) <= int(found.dictionary[at].as_py()) < 2**63 else Cell.CODE
        )
    return forms[which := arrow.numbers(found.indices)], values[which]


def _survey(table: Table, rows: Rows) -> tuple[Rows, np.ndarray, np.ndarray, np.ndarray]:
    """Returns the rows; and by column their forms, numbers, and what the numbers need."""
    cells = table.cells(rows, range(len(table.names)))
    forms, values = (each.reshape(len(table.names), -1) for each in judge(cells))
    large, fraction = np.abs(values) > 2**24, values != np.rint(values)
    with np.errstate(over="ignore"):
        narrow = values.astype(np.float32)
    # float32 will do if it is exact, or if it prints a small number as the file has it.
    wide = (narrow != values) & ~np.isnan(values)
    asked = wide & ~(wide & large).any(axis=1, keepdims=True)
    printed = arrow.array(narrow[asked]).cast(pa.string()).cast(pa.float64())
    wide[asked] = arrow.numbers(printed) != values[asked]
    huge = np.abs(values) >= 2**53
    needs = [fraction | huge, wide, huge & (forms <= Cell.CODE)]
    return rows, forms, values, np.stack([each.any(axis=1) for each in needs], axis=1)


class _Column(NamedTuple):
    """How text becomes a feature: by way of `parsed`, since pandas writes a label as 1.0."""

    dtype: str
    parsed: str
    default: Default

    def values(self, cells: pa.Array) -> pa.Array:
        if self.default not in (None, ""):
            gaps = "" if self.dtype == "string" else _FORMS[Cell.MISSING]
            missing = pc.match_substring_regex(cells, f"^(?:{gaps})$", ignore_case=True)
            cells = pc.if_else(missing, str(self.default), cells)
        return _cast(cells, self.parsed).cast(self.dtype)


class _Split:
    """A table's rows, which wait in a temporary file while the types are settled.

    Attributes:
        counts: By column, how many cells have each form.
        needs: By column, whether a number is no exact integer, no float32, and no float64.
        first_number: If the first column may be the row numbers, where they start.
        columns: By name, the place and type of each feature; set by the caller.
    """

    def __init__(self, table: Table, progress: Progress) -> None:
        width = len(table.names)
        if width > limits.MAX_FEATURES + (table.names[0] in UNNAMED and table.has_header):
            raise DataError(
                f"{table.path} has {width:,} columns, past the limit of {limits.MAX_FEATURES:,} "
                "features. If each row is an image, give its shape."
            )
        self.table, self._rows, self.notes = table, SpooledRows([table.path]), list[str]()
        self.counts, self.needs = np.zeros((width, len(Cell)), int), np.zeros((width, 3), bool)
        self.columns: dict[str, tuple[int, _Column]] = {}
        self._last: Rows | None = None
        self._totals, starts = np.zeros(width), set()
        with ThreadPoolExecutor(count := min(limits.cores(), 8)) as threads:
            jobs = ((table, rows) for rows in self._blocks())
            for rows, forms, values, needs in in_order(threads, _survey, jobs, count):
                if rows is self._last and self._is_total(rows, values[:, 0]):
                    self.notes = [f"Skipped the totals on line {rows.lines[0]:,} of {table.path}."]
                    continue
                self.counts += np.stack([(forms == form).sum(axis=1) for form in Cell], axis=1)
                self.needs |= needs
                with np.errstate(all="ignore"):
                    self._totals += np.nansum(values, axis=1)
                offsets = values[0] - np.arange(len(self), len(self) + len(rows.texts))
                starts |= {offsets.min(), offsets.max()}
                self._rows.append(rows.texts)
                progress(self._rows.size, max(self._rows.size, self._rows.source_bytes))
        self._rows.check_unchanged()
        named = table.has_header and width > 1 and table.names[0] in (*UNNAMED, "index", "#", "row")
        counted = named and len(starts) == 1 and self.counts[0, Cell.INTEGER] == len(self)
        self.first_number = starts.pop() if counted else None
        self.example_bytes = max(self._rows.size / len(self), 8 * width)

    def _blocks(self) -> Iterator[Rows]:
        """Yields the last row by itself."""
        blocks = self.table.blocks()
        last = next(blocks)
        for rows in blocks:
            yield last
            last = rows
        self._last = last.part(slice(-1, None))
        yield from (rows for rows in [last.part(slice(-1)), self._last] if rows.texts)

    def _is_total(self, row: Rows, values: np.ndarray) -> bool:
        """Tells whether a row says "Total", and has the sum of a column so far."""
        cells = self.table.cells(row, range(len(values))).to_pylist()
        sums = np.isclose(values, self._totals, rtol=1e-4, atol=0) & (values != 0)
        return any(map(_TOTAL.fullmatch, cells)) and bool(sums.any())

    def first(self, name: str, place: int, form: Cell) -> str:
        """Says where a column first has a cell of that form."""
        for rows in self.table.blocks():
            cells = self.table.cells(rows, [place])
            if (fits := judge(cells)[0] == form).any():
                break
        line, cell = rows.lines[fits.argmax()], cells[fits.argmax()].as_py()
        return (
            f"{self.table.path}, line {line:,}: {name!r} is {repr(cell[:40]) if cell else 'empty'}"
        )

    @functools.cached_property
    def classes(self) -> base.Classes | None:
        key = next(filter(self.columns.get, schema.LABEL_KEYS), None)
        if key is None or self.columns[key][1].dtype not in ("int64", "string"):
            return None
        return grouping.by_label(self._typed(rows, [key])[key] for rows in grouping.spans(self))

    def __len__(self) -> int:
        return len(self._rows)

    def _typed(self, rows: np.ndarray, names: Sequence[str]) -> dict[str, pa.Array]:
        if self._rows.lost:  # This is a copy, in another process.
            self._rows.refill(each.texts for each in self.table.blocks())
        alike = collections.defaultdict(list)
        for name in names:
            alike[self.columns[name][1]].append(name)
        places = [self.columns[name][0] for group in alike.values() for name in group]
        cells = self.table.cells(Rows(rows, self._rows.take(rows).tolist()), places)
        typed: dict[str, pa.Array] = {}
        for column, group in alike.items():
            values = column.values(cells.slice(len(typed) * len(rows), len(group) * len(rows)))
            typed |= {name: values.slice(i * len(rows), len(rows)) for i, name in enumerate(group)}
        return typed

    def take(self, rows: np.ndarray) -> base.Batch:
        return arrow.columns(self._typed(rows, list(self.columns)))


def _settled(name: str, default: Default, places: dict[_Split, int]) -> _Column:
    """Returns a column's type in all splits, or raises for the first cell that makes it unclear."""
    has = np.sum([split.counts[place] for split, place in places.items()], axis=0).tolist()
    inexact, wide, huge = np.any([split.needs[place] for split, place in places.items()], axis=0)
    count = sum(has[: Cell.MISSING])
    decimals = sum(has[Cell.DECIMAL : Cell.MISSING])

    def error(form: Cell, problem: str) -> DataError:
        split, place = next(each for each in places.items() if each[0].counts[each[1], form])
        return DataError(
            f"{split.first(name, place, form)}, {problem}, or keep the column as text with "
            f"record_defaults '{name}='."
        )

    like = count + has[Cell.FORMATTED]
    codes = has[Cell.CODE] or (has[Cell.CODE_OR_POWER] and not decimals)
    worded = not like or like < _MOSTLY * (like + has[Cell.TEXT])
    if isinstance(default, str) or (default is None and (codes or worded)):
        return _Column("string", "string", default)
    if has[Cell.TEXT]:
        raise error(Cell.TEXT, "in a column of numbers. Correct it")
    if has[Cell.FORMATTED]:
        raise error(Cell.FORMATTED, "a formatted number. Save plain numbers, as 1234.5")
    commas = [form for form in (Cell.THOUSANDS_OR_DECIMAL, Cell.DECIMAL_COMMA) if has[form]]
    if commas and (has[Cell.DECIMAL] or not has[Cell.DECIMAL_COMMA]):
        raise error(commas[0], "whose comma may mark decimals or thousands. Save numbers as 1234.5")
    if has[Cell.MISSING] and default is None:
        remedy = f"Give a value for such cells, as in record_defaults '{name}=0'"
        raise error(Cell.MISSING, f"in a column of numbers. {remedy}")
    if not isinstance(default, float):
        if count == has[Cell.INTEGER] + has[Cell.CODE] * (not huge):
            return _Column("int64", "int64", default)
        if name in schema.LABEL_KEYS and not inexact:
            return _Column("int64", "float64", default)
    if huge:
        form = Cell.CODE if has[Cell.CODE] else Cell.INTEGER
        raise error(form, "in a column that no float holds exactly. Round it")
    dtype = "float64" if wide else "float32"
    return _Column(dtype, dtype, default)


def _parse_default(text: str) -> Default:
    if re.fullmatch("[+-]?[0-9]+", text):
        return int(text)
    return float(text) if re.fullmatch(NUMBER, text, re.IGNORECASE) else text


def _plain(value: Any) -> Default:
    """Returns a default as a Python value. As for decode_csv, [0] is 0, and [] is none."""
    if np.ndim(value) == 1 and len(value) <= 1:
        value = value[0] if len(value) else None
    value = value.decode() if isinstance(value, bytes) else value
    if isinstance(value, numbers.Integral) and abs(int(value)) < 2**63:
        return int(value)
    if isinstance(value, float | np.floating):
        return float(value)
    if value is not None and not isinstance(value, str):
        raise ValueError(f"record_defaults must hold numbers, text or None, not {value!r}.")
    return value


def _defaults(given: Any, names: list[str], path: str) -> dict[str, Default]:
    """Returns `record_defaults` by column.

    >>> _defaults("A=0,b=", ["a", "b"], ""), _defaults("0.5,", ["a", "b"], "")
    ({'a': 0, 'b': ''}, {'a': 0.5, 'b': None})
    """
    if isinstance(given, str):
        items = [item.strip() for item in given.split(",")]
        if all("=" in item for item in items):
            pairs = (item.split("=", 1) for item in items)
            given = {name: _parse_default(text.strip()) for name, text in pairs}
        else:
            given = [_parse_default(item) if item else None for item in items]
    if not (given is None or isinstance(given, Mapping)):
        if len(given) != len(names):
            raise ValueError(
                f"record_defaults has {len(given)} values, but {path} has {len(names)} columns. "
                f"Give one for each, or name them, as in '{names[0]}=0'."
            )
        given = dict(zip(names, given, strict=True))
    defaults = {name.strip().lower(): _plain(value) for name, value in (given or {}).items()}
    if unknown := sorted(defaults.keys() - set(names)):
        raise ValueError(
            f"record_defaults names {unknown[0]!r}, but the columns of {path} are "
            f"{first_few(names, 20)}."
        )
    return defaults


def open_tables(
    tables: dict[str, Table], record_defaults: Any, request: base.Request
) -> base.Source:
    """Returns splits in which a column has one dtype throughout."""
    splits = {name: _Split(table, request.progress) for name, table in tables.items()}
    notes = [note for split in splits.values() for note in split.table.notes + split.notes]
    # A test split's row numbers may go on from those of the training split.
    counted = any(split.first_number in (0, 1) for split in splits.values())
    places: dict[str, dict[_Split, int]] = collections.defaultdict(dict)
    for split in splits.values():
        numbered = counted and split.first_number is not None
        notes += [f"Skipped the column of row numbers in {split.table.path}."] * numbered
        for name, place in split.table.feature_names(numbered).items():
            places[name][split] = place
    defaults, listed = _defaults(record_defaults, list(places), request.name), []
    for name, where in places.items():
        column = _settled(name, defaults.get(name), where)
        listed.append(f"{name} ({column.dtype.removesuffix('ing')})")
        for split, place in where.items():
            split.columns[name] = place, column
    notes.append(f"Features: {first_few(listed, 20)}.")
    return base.Source(f"the table in {request.name}", dict(splits), notes=notes)
