"""Answering many questions about a folder from one listing of it.

Finding a set's files asks about each of them several times. Within `remembered`, no question costs
a second request. Outside it every answer is fresh.
"""

import collections
import contextlib
import contextvars
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from tfrecord_mnist.remote import driver
from tfrecord_mnist.remote.driver import Entry

# A folder may be huge, so it is listed unasked only after so many questions about single files.
_LOOK_UPS_BEFORE_LISTING = 8


class RefusedOrMissing(PermissionError, FileNotFoundError):
    """A web server said 403, as a bucket that is served as a website does for a file it lacks."""


@dataclass
class _Memory:
    listings: dict[str, dict[str, Entry]] = field(default_factory=dict)
    entries: dict[str, Entry | None] = field(default_factory=dict)
    look_ups: collections.Counter[str] = field(default_factory=collections.Counter)
    refusals: list[PermissionError] = field(default_factory=list)


_current: contextvars.ContextVar[_Memory | None] = contextvars.ContextVar("memory", default=None)


@contextlib.contextmanager
def remembered() -> Iterator[None]:
    """Keeps what is learnt about URLs until the outermost such block ends, or one is written."""
    memory = _current.get() or _Memory()
    token = _current.set(memory)
    try:
        yield
    except FileNotFoundError:
        if memory.refusals:
            raise RefusedOrMissing(str(memory.refusals[0])) from None
        raise
    finally:
        _current.reset(token)


def forget() -> None:
    if memory := _current.get():
        memory.listings.clear()
        memory.entries.clear()


def _split(url: str) -> tuple[str, str]:
    folder, _, name = url.rpartition("/")
    return folder + "/", name


def of(folder: str) -> dict[str, Entry]:
    """Returns what is in a folder, by name. A web server may leave out some of it, or all."""
    memory, key = _current.get() or _Memory(), os.path.join(folder, "")
    if key not in memory.listings:
        try:
            memory.listings[key] = driver.listing(folder)
        except PermissionError:
            if not driver.is_web(folder):
                raise
            memory.listings[key] = {}
    return memory.listings[key]


def assume(folder: str, names: Iterable[str]) -> None:
    """Takes files to be on a web server without asking, for as long as its listing is kept."""
    of(folder).update(dict.fromkeys(names, Entry(False)))


def fresh(url: str) -> Entry:
    """Returns what is there now, or raises FileNotFoundError."""
    found = driver.look_up(url)
    if memory := _current.get():
        memory.entries[url] = found
    return found


def entry(url: str) -> Entry | None:
    """Returns what is at a URL, if anything."""
    memory, (folder, name) = _current.get() or _Memory(), _split(url)
    if url in memory.entries:
        return memory.entries[url]
    memory.look_ups[folder] += 1
    listed = folder in memory.listings or memory.look_ups[folder] > _LOOK_UPS_BEFORE_LISTING
    if listed and not driver.is_top(url):
        found = of(folder).get(name)
        if found or not driver.is_web(url):
            return found
    try:
        return fresh(url)
    except FileNotFoundError:
        pass
    except PermissionError as refusal:
        # It counts as missing, and is raised only if the search fails.
        if not (driver.is_web(url) and _current.get() and "(403)" in str(refusal)):
            raise
        memory.refusals.append(refusal)
    memory.entries[url] = None
    return None


def known_absent(url: str) -> bool:
    """Tells whether a file is missing, where finding that out may spare other requests."""
    return _current.get() is not None and entry(url) is None
