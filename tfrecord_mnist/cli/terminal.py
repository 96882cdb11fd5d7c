"""What every command shows: safe text, tables, and one line for a user's mistake."""

import argparse
import io
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

from absl.flags import FlagValues, argparse_flags

from tfrecord_mnist import errors


def printable(text: object) -> str:
    r"""Returns text in which nothing can act on a terminal.

    >>> printable("red\x1b[31m\n")
    'red\\x1b[31m\\n'
    """
    text = str(text)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def say(text: object = "") -> None:
    """Prints one line, whole, so that a path or a line of code can be copied."""
    print(printable(text), flush=True)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints a table. Columns of whole numbers are aligned to the right."""
    from rich import box, console, table

    rows = list(rows)
    grid = table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for number, heading in enumerate(headings):
        numeric = all(isinstance(row[number], int) for row in rows)
        grid.add_column(heading, justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        grid.add_row(*(f"{cell:,}" if isinstance(cell, int) else printable(cell) for cell in row))
    width = None if sys.stdout.isatty() else 200
    console.Console(markup=False, emoji=False, highlight=False, width=width).print(grid)


class Commands(Protocol):
    """What `add_subparsers` returns."""

    def add_parser(self, name: str, *, help: str, description: str) -> "Parser": ...


class Parser(argparse_flags.ArgumentParser):
    """A parser that keeps a description's layout, and neither reads nor defines global flags."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
            inherited_absl_flags=FlagValues(),
            **settings,
        )


def add_command(
    commands: Commands, name: str, run: Callable[[argparse.Namespace], int | None], text: str
) -> Parser:
    """Adds a subcommand. The first line of `text` is its summary in the list of commands."""
    parser = commands.add_parser(name, help=text.splitlines()[0], description=text)
    parser.set_defaults(run=run)
    return parser


def settings(flags: argparse.Namespace, *but: str) -> dict[str, Any]:
    """Returns the flags as the arguments of a library call."""
    return {name: value for name, value in vars(flags).items() if name not in ("run", *but)}


def _is_users_mistake(error: ValueError | OSError) -> bool:
    """Tells whether an error is about a file, or is one that this package raised on purpose."""
    last = traceback.extract_tb(error.__traceback__)[-1]
    ours = last.filename.startswith(os.path.dirname(errors.__file__) + os.sep)
    on_purpose = ours and re.match(r"raise [\w.]+\(", last.line or "") is not None
    return on_purpose or isinstance(error, errors.DataError | OSError)


def run(parser: Parser, arguments: Sequence[str] | None) -> int:
    """Calls the `run` function that the arguments select, and returns the exit status."""
    flags = parser.parse_args(arguments)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        return flags.run(flags) or 0
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ValueError, OSError) as error:
        if not _is_users_mistake(error):
            raise
        print(f"error: {printable(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
