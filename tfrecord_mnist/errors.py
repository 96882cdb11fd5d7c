"""The error for bad files, and the checks for arguments. Each check names the argument."""

import numbers
from collections.abc import Collection, Iterable
from typing import Any, TypeVar

import numpy as np

_Choice = TypeVar("_Choice")
USE_WSL = "On Windows, run tfrecord_mnist in WSL: it needs the file locks of Linux or macOS."


class DataError(ValueError):
    """A file is damaged, stale, or not what it should be. The message names it."""


def whole_number(name: str, value: object, *, at_least: int) -> int:
    """Returns an argument as an int, or raises a ValueError."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < at_least:
        raise ValueError(f"{name} must be a whole number of at least {at_least}, not {value!r}.")
    return int(value)


def one_of(name: str, value: object, choices: Collection[_Choice]) -> _Choice:
    """Returns the choice that an argument is, or raises a ValueError. 1 is not True.

    >>> one_of("preload", 1, [True, False, "auto"])
    Traceback (most recent call last):
    ValueError: preload must be True, False or 'auto', not 1.
    """
    plain = value.item() if isinstance(value, np.generic) else value
    for choice in choices:
        if isinstance(plain, type(choice)) and plain == choice:
            return choice
    listed = " or ".join(", ".join(map(repr, choices)).rsplit(", ", 1))
    raise ValueError(f"{name} must be {listed}, not {value!r}.")


def flag(name: str, value: object, *, optional: bool = False) -> Any:
    """Returns an argument that is True or False, or None if `optional`; else raises ValueError."""
    return one_of(name, value, (True, False, None) if optional else (True, False))


def none_or(name: str, value: object, kind: Any, described: str) -> None:
    """Raises a ValueError unless an argument is None or an instance of `kind`."""
    if value is not None and not isinstance(value, kind):
        raise ValueError(f"{name} must be {described}, not {value!r}.")


def first_few(items: Iterable[str], most: int = 3) -> str:
    """Lists the first few.

    >>> first_few("abcde")
    'a, b, c and 2 more'
    """
    listed = list(items)
    more = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + more
