"""The type of a CSV column, judged from all its cells, and those cells as values of that type."""

import enum
import numbers
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrecord_mnist.errors import DataError
from tfrecord_mnist.format import schema
from tfrecord_mnist.sources import csv_text

Default = int | float | str | None
Defaults = str | Sequence[Any] | Mapping[str, Any] | None
_CURRENCY = r"[$€£¥₹%]|usd|eur|gbp"
# When a column has at least this share of numbers, its other cells are taken for mistakes.
_MOSTLY = 0.8


class Cell(enum.IntEnum):
    """What a cell holds. The first form that fits counts."""

    MISSING = 0
    INTEGER = 1
    CODE = 2  # Digits that a number would not keep: 007, or beyond int64.
    DECIMAL = 3
    THOUSANDS_OR_DECIMAL = 4
    DECIMAL_COMMA = 5
    FORMATTED = 6
    TEXT = 7


_FORMS = {
    Cell.MISSING: "|".join(map(re.escape, csv_text.MISSING)),
    Cell.INTEGER: r"[+-]?(0|[1-9][0-9]{0,18})",
    Cell.CODE: r"[+-]?[0-9]+",
    Cell.DECIMAL: csv_text.NUMBER,
    Cell.THOUSANDS_OR_DECIMAL: r"[+-]?[1-9][0-9]{0,2},[0-9]{3}",
    Cell.DECIMAL_COMMA: r"[+-]?[0-9]*,[0-9]+(e[+-]?[0-9]+)?",
    Cell.FORMATTED: rf"[-+(\x{{2212}}]?({_CURRENCY})?\pZ?-?"
    rf"([0-9]+|[0-9]{{1,3}}(\pZ[0-9]{{3}}|[,'\x{{2019}}][0-9]{{3}})+|[0-9]{{1,3}}\.[0-9]{{3}})"
    rf"([.,][0-9]+)?\pZ?({_CURRENCY})?[-)]?",
}
_NUMBERS = (Cell.INTEGER, Cell.DECIMAL, Cell.THOUSANDS_OR_DECIMAL, Cell.DECIMAL_COMMA)


def _forms(cells: pa.Array) -> np.ndarray:
    forms = np.full(len(cells), Cell.TEXT, np.int8)
    left = np.arange(len(cells))
    for form, pattern in _FORMS.items():
        fits = pc.match_substring_regex(cells, f"^({pattern})$", ignore_case=True)
        forms[left[mask := fits.to_numpy(zero_copy_only=False)]] = form
        left, cells = left[~mask], cells.filter(pc.invert(fits))
        if not len(left):
            break
    return forms


def _numbers(cells: pa.Array, kind: pa.DataType) -> pa.Array:
    return pc.replace_substring(pc.ascii_ltrim(cells, "+"), ",", ".").cast(kind)


def _parse_default(text: str) -> Default:
    if re.fullmatch("[+-]?[0-9]+", text):
        return int(text)
    return float(text) if re.fullmatch(csv_text.NUMBER, text, re.IGNORECASE) else text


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


def parse_defaults(given: Defaults) -> dict[str, Default] | list[Default]:
    """Returns defaults by column name, or one for each column.

    >>> parse_defaults("Age=0,city="), parse_defaults("0.5,,x"), parse_defaults([[0], [], "a"])
    ({'age': 0, 'city': ''}, [0.5, None, 'x'], [0, None, 'a'])
    """
    if isinstance(given, str):
        items = [item.strip() for item in given.split(",")]
        if all("=" in item for item in items):
            pairs = (item.split("=", 1) for item in items)
            given = {name: _parse_default(text.strip()) for name, text in pairs}
        else:
            given = [_parse_default(item) if item else None for item in items]
    if given is None or isinstance(given, Mapping):
        return {name.strip().lower(): _plain(value) for name, value in (given or {}).items()}
    return list(map(_plain, given))


@dataclass
class Column:
    """Follows a column through every file, and then settles its dtype."""

    name: str
    default: Default = None
    dtype: str = "str"
    total: float = 0  # Of its numbers so far.
    _counts: np.ndarray = field(default_factory=lambda: np.zeros(len(Cell), np.int64))
    _first: dict[int, str] = field(default_factory=dict)  # Of each form: where, and the cell.
    _fits_float32: bool = True
    _fits_float64: bool = True
    _whole: bool = True
    _as_label: bool = False

    def add(self, cells: Sequence[str], path: str, lines: Sequence[int]) -> None:
        if isinstance(self.default, str):
            return
        text = pa.array(cells, pa.string())
        forms = _forms(text)
        numeric = np.flatnonzero(np.isin(forms, _NUMBERS))
        values = _numbers(text.take(numeric), pa.float64())
        array = values.to_numpy()
        self.total += pc.sum(values, min_count=0).as_py()
        self._whole &= bool(((np.abs(array) < 2**53) & (array == np.rint(array))).all())
        for index in numeric[np.abs(array) >= 2**53].tolist():
            if forms[index] == Cell.INTEGER:
                self._fits_float64 = False
                forms[index] = Cell.INTEGER if abs(int(cells[index])) < 2**63 else Cell.CODE
        if self._fits_float32 and len(values):
            # float32 will do if it prints every number as the file has it.
            shown = values.cast(pa.float32(), safe=False).cast(pa.string()).cast(pa.float64())
            self._fits_float32 = np.array_equal(shown, values, equal_nan=True)
        self._counts += np.bincount(forms, minlength=len(Cell))
        for form, index in zip(*np.unique(forms, return_index=True), strict=True):
            cell = repr(cells[index][:40]) if cells[index] else "empty"
            self._first.setdefault(
                int(form), f"{path}, line {lines[index]:,}: {self.name!r} is {cell}"
            )

    def _error(self, form: Cell, problem: str) -> DataError:
        return DataError(
            f"{self._first[form]}, {problem}, or keep the column as text with "
            f"record_defaults '{self.name}='."
        )

    def settle(self) -> None:
        """Chooses the dtype, or raises for the first cell that makes the column unclear."""
        has = dict(zip(Cell, self._counts.tolist(), strict=True))
        count, declared = sum(has[form] for form in _NUMBERS), self.default is not None
        if isinstance(self.default, str):
            return
        if not declared:
            like_numbers = count + has[Cell.FORMATTED]
            if has[Cell.CODE] and not has[Cell.DECIMAL]:
                return
            if like_numbers < _MOSTLY * (like_numbers + has[Cell.TEXT]) or not like_numbers:
                return
        if has[Cell.TEXT]:
            raise self._error(Cell.TEXT, "in a column of numbers. Correct it")
        if has[Cell.FORMATTED]:
            raise self._error(Cell.FORMATTED, "a formatted number. Save plain numbers, as 1234.5")
        commas = [form for form in (Cell.THOUSANDS_OR_DECIMAL, Cell.DECIMAL_COMMA) if has[form]]
        if commas and (has[Cell.DECIMAL] or not has[Cell.DECIMAL_COMMA]):
            raise self._error(
                commas[0], "whose comma may mark decimals or thousands. Save numbers as 1234.5"
            )
        if has[Cell.MISSING] and not declared:
            raise self._error(
                Cell.MISSING,
                f"in a column of numbers. Give a value for such cells, as in record_defaults "
                f"'{self.name}=0'",
            )
        self._as_label = self._whole and self.name in schema.LABEL_KEYS  # pandas writes 1.0.
        whole = (count == has[Cell.INTEGER] or self._as_label) and not isinstance(
            self.default, float
        )
        if not whole and not self._fits_float64:
            raise self._error(Cell.INTEGER, "in a column that no float holds exactly. Round it")
        self.dtype = "int64" if whole else "float32" if self._fits_float32 else "float64"

    def values(self, cells: Sequence[str]) -> np.ndarray | list[str]:
        if self.dtype == "str":
            return [cell or str(self.default or "") for cell in cells]
        text = pa.array(cells, pa.string())
        if self.default is not None:
            missing = pc.is_in(pc.ascii_lower(text), pa.array(csv_text.MISSING))
            text = pc.if_else(missing, str(self.default), text)
        try:
            if self._as_label:
                return _numbers(text, pa.float64()).to_numpy().astype(self.dtype)
            return _numbers(text, pa.type_for_alias(self.dtype)).to_numpy()
        except pa.ArrowInvalid as error:
            raise DataError(
                f"The column {self.name!r} does not fit {self.dtype}: {error}."
            ) from None
