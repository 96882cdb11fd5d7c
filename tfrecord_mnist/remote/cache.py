"""The folder of local copies. It keeps to a size limit, and any number of processes share it.

A reader names the copies that it needs in a lease: a file that stays locked while it lives.
Leased copies count towards the limit before they arrive, and are never removed. The others make
room, the longest unused first.
"""

import contextlib
import fcntl
import json
import os
import re
import secrets
import shutil
import time
import weakref
from collections.abc import Callable, Iterator
from typing import BinaryIO

import platformdirs

FOLDER_VARIABLE, LIMIT_VARIABLE = "TFRECORD_MNIST_CACHE", "TFRECORD_MNIST_CACHE_LIMIT"
_LEASE, _PART = ".lease", ".part"
# Nothing else in the folder is ever removed.
_COPY = re.compile(r"[0-9a-f]{32}\.shard")
_UNITS = "kMGT"


class Full(OSError):
    """The copies would not fit."""


def root() -> str:
    """Returns the folder for all that the package downloads."""
    named = os.environ.get(FOLDER_VARIABLE) or platformdirs.user_cache_dir("tfrecord_mnist")
    return os.path.abspath(os.path.expanduser(named))


def folder() -> str:
    return os.path.join(root(), "shards")


def parse_size(text: str) -> int:
    """Returns a number of bytes.

    >>> parse_size("200GB"), parse_size("1.5 mib"), parse_size("0")
    (200000000000, 1572864, 0)
    """
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) *(?:([KMGT])(I)?)?B?", text.strip().upper())
    if not match:
        raise ValueError(f"{LIMIT_VARIABLE} must be a size such as 200GB, not {text!r}.")
    power = _UNITS.upper().index(match[2]) + 1 if match[2] else 0
    return int(float(match[1]) * (1024 if match[3] else 1000) ** power)


def shown(size: float) -> str:
    """Returns a size to three digits.

    >>> shown(49_005_000), shown(999_999), shown(12)
    ('49 MB', '1 MB', '12 B')
    """
    size = float(f"{size:.3g}")
    power = min((len(str(int(size))) - 1) // 3, len(_UNITS))
    return f"{size / 1000**power:g} {('', *_UNITS)[power]}B"


@contextlib.contextmanager
def _locked(path: str) -> Iterator[BinaryIO]:
    with open(path, "ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        try:
            yield file
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # Closing would not do, if the process has forked.


class _Lease:
    """A file with a line of sizes by name for each reservation. It is locked while this lives."""

    def __init__(self, where: str) -> None:
        self.path, self._names = os.path.join(where, secrets.token_hex(8) + _LEASE), set[str]()
        descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT, 0o666)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        weakref.finalize(self, os.close, descriptor)

    def add(self, sizes: dict[str, int]) -> None:
        if not self._names.issuperset(sizes):
            with open(self.path, "a") as file:
                print(json.dumps(sizes), file=file)
            self._names.update(sizes)


_leases: weakref.WeakKeyDictionary[object, _Lease] = weakref.WeakKeyDictionary()


def _leased(where: str) -> dict[str, int]:
    """Returns the sizes of the copies that living readers need, and clears the other leases."""
    sizes: dict[str, int] = {}
    for name in filter(lambda name: name.endswith(_LEASE), os.listdir(where)):
        with open(os.path.join(where, name), "rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                os.remove(file.name)
            except BlockingIOError:
                for line in file:
                    sizes |= json.loads(line)
    return sizes


def _files(where: str) -> list[tuple[float, str, int]]:
    """Returns the time of last use, the name and the size of each copy, whole or begun."""
    found = []
    for name in os.listdir(where):
        if _COPY.fullmatch(name.removesuffix(_PART)):
            with contextlib.suppress(FileNotFoundError):  # It has just been finished.
                details = os.stat(os.path.join(where, name))
                found.append(
                    (0 if name.endswith(_PART) else details.st_mtime, name, details.st_size)
                )
    return sorted(found)


def _limit(where: str, held: int) -> tuple[int, str]:
    """Returns how much the cache may hold, and how to raise that."""
    room = shutil.disk_usage(where).free + held
    stated = os.environ.get(LIMIT_VARIABLE)
    limit = parse_size(stated) if stated else room // 2
    elsewhere = f"{FOLDER_VARIABLE} to a folder on a larger disk"
    return min(limit, room), (
        elsewhere if limit >= room else f"a higher {LIMIT_VARIABLE}, or {elsewhere}"
    )


def reserve(holder: object, sizes: dict[str, int], what: str) -> None:
    """Makes room for some copies, and keeps them for as long as the holder lives.

    Args:
        holder: Any object that can be referred to weakly.
        sizes: The bytes of each copy, by name.
        what: Describes them, for a message.

    Raises:
        Full: They do not fit beside those in use. Nothing has been removed.
    """
    where = folder()
    os.makedirs(where, mode=0o700, exist_ok=True)  # A bucket's data is not for all who log in.
    with _locked(os.path.join(where, "lock")):
        needed, files = _leased(where) | sizes, _files(where)
        limit, remedy = _limit(where, sum(size for *_, size in files))
        total, own = sum(needed.values()), sum(sizes.values())
        if total > limit:
            in_use = f", of which {shown(total - own)} are in use" * (own <= limit)
            raise Full(
                f"{what} would take {shown(own)} in the cache {where}, which may hold "
                f"{shown(limit)}{in_use}. Set {remedy}; or read fewer shards."
            )
        spare = [each for each in files if each[1].removesuffix(_PART) not in needed]
        excess = total + sum(size for *_, size in spare) - limit
        for _, name, size in spare:
            if excess > 0 or name.endswith(_PART):
                os.remove(os.path.join(where, name))
                excess -= size
        lease = _leases.get(holder)
        if not (lease and os.path.dirname(lease.path) == where and os.path.exists(lease.path)):
            lease = _leases[holder] = _Lease(where)
        lease.add(sizes)


def _seal(path: str) -> None:
    """Notes the use of a checked copy. The time is a whole second, so a later write shows."""
    os.utime(path, (now := int(time.time()), now))


def is_sealed(path: str) -> bool:
    """Tells whether a copy is there, and has not been written to since it was checked."""
    try:
        return os.stat(path).st_mtime_ns % 10**9 == 0
    except FileNotFoundError:
        return False


def provide(
    path: str, download: Callable[[BinaryIO], object], check: Callable[[str], object]
) -> None:
    """Makes sure of a reserved copy. Of several processes, one downloads it while the rest wait.

    Args:
        path: Of the copy.
        download: Writes it to a file.
        check: Raises unless the file at a path is right.
    """
    if not is_sealed(path):
        with _locked(part := path + _PART) as file:
            if is_sealed(path):
                with contextlib.suppress(FileNotFoundError):
                    os.remove(part)
            else:
                file.truncate(0)
                download(file)
                file.flush()
                check(part)
                os.fsync(file.fileno())
                _seal(part)
                os.replace(part, path)
    _seal(path)
