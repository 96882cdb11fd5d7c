"""CSV that is safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

# Where a formula would start: at a cell's start, and after what some locales take for a separator.
_FORMULA = re.compile(r"(?:^|(?<=[;\t\r\n]))(?=[\s\"]*[=+\-@\uff1d\uff0b\uff0d\uff20])")


def _as_text(cell: str) -> str:
    """Returns text with an apostrophe before whatever a spreadsheet would run.

    >>> _as_text("=1+1.png"), _as_text("a-b.png")
    ("'=1+1.png", 'a-b.png')
    """
    return _FORMULA.sub("'", cell)


def as_csv(rows: Iterable[Sequence[str | float]]) -> bytes:
    """Returns rows as UTF-8, with all text in quotes."""
    file = io.StringIO()
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([_as_text(c) if isinstance(c, str) else c for c in row] for row in rows)
    text = file.getvalue()
    # Excel needs a byte order mark to see UTF-8, but other readers may trip over one.
    return text.encode("ascii" if text.isascii() else "utf-8-sig", errors="backslashreplace")
