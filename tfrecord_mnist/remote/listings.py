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
    """Nothing was found, and a web server gave an unclear answer on the way."""


@dataclass
class _Memory:
    listings: dict[str, dict[str, Entry]] = field(default_factory=dict)
    entries: dict[str, Entry | None] = field(default_factory=dict)
    look_ups: collections.Counter[str] = field(default_factory=collections.Counter)
    refusals: list[PermissionError] = field(default_factory=list)
    whole_file: tuple[str, bytes] = "", b""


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


def keep_whole_file(url: str, data: bytes) -> None:
    """Keeps the last file that came whole though a range was asked for."""
    if memory := _current.get():
        memory.whole_file = url, data


def whole_file(url: str) -> bytes:
    kept, data = (_current.get() or _Memory()).whole_file
    return data if kept == url else b""


def _split(url: str) -> tuple[str, str]:
    folder, _, name = url.rpartition("/")
    return folder + "/", name


def of(folder: str) -> dict[str, Entry]:
    """Returns what is in a folder, by name. A web server may leave out some of it, or all."""
    memory, key = _current.get() or _Memory(), os.path.join(folder, "")
    if key not in memory.listings:
        try:
            memory.listings[key] = driver.listing(folder)
        except OSError as error:
            parent, name = _split(key[:-1])
            # A web folder needs no page, unless one is linked to: its files would go unseen.
            if driver.is_web(folder):
                if name in memory.listings.get(parent, ()):
                    raise OSError(f"A folder cannot be listed. {error}") from None
            elif not isinstance(error, FileNotFoundError):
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
    except driver.Unclear as refusal:  # It counts as missing, and is raised if the search fails.
        if not _current.get():
            raise
        memory.refusals.append(refusal)
    memory.entries[url] = None
    return None


def known_absent(url: str) -> bool:
    """Tells whether a file is missing, where finding that out may spare other requests."""
    return _current.get() is not None and entry(url) is None
