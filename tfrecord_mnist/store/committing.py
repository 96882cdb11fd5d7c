"""Carrying out a mark: in a folder by renames under a lock, and in a bucket by copies."""

import contextlib
import fcntl
import os
from collections.abc import Iterator

from tfrecord_mnist import storage
from tfrecord_mnist.errors import DataError
from tfrecord_mnist.store import mark, names


@contextlib.contextmanager
def locked(folder: str, *, wait: bool = True) -> Iterator[None]:
    """Holds a lock that ends with the process. URLs have no locks."""
    if storage.is_url(folder):
        yield
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(descriptor)


def overtaken(path: str) -> DataError:
    return DataError(f"{path} was written by another run meanwhile. Run this one again.")


def _finish_in_folder(folder: str, plan: mark.Mark) -> None:
    staging = os.path.join(folder, plan.staging)
    if storage.exists(staging):
        for name in plan.move:
            if storage.exists(os.path.join(staging, name)):
                os.replace(os.path.join(staging, name), os.path.join(folder, name))
        for name in plan.remove:
            storage.remove(os.path.join(folder, name))
        storage.sync(folder)
    storage.remove(os.path.join(folder, names.MARK))
    storage.sync(folder)


def _finish_in_bucket(folder: str, plan: mark.Mark, staged: set[str]) -> None:
    """The staged files stay whole until the mark is gone, so any number of runs may do this."""

    def copy(name: str) -> None:
        storage.duplicate(os.path.join(folder, plan.staging, name), os.path.join(folder, name))

    move = [name for name in plan.move if name in staged]
    manifests = [name for name in move if names.is_manifest(name)]
    for some in (sorted(set(move) - set(manifests)), manifests):
        list(storage.each(copy, some, at=folder))
    old = (os.path.join(folder, name) for name in plan.remove if staged)
    list(storage.each(storage.remove, old, at=folder))
    if mark.load(folder) == plan:
        storage.remove(os.path.join(folder, names.MARK))


def finish_marked(folder: str) -> None:
    """Carries out what the folder's mark says, if it has one, and lifts it."""
    plan = mark.load(folder)
    if plan and not storage.is_url(folder):
        _finish_in_folder(folder, plan)
    elif plan:
        with contextlib.suppress(FileNotFoundError):  # Its own writer was alive, and is done.
            staged = storage.list_folder(os.path.join(folder, plan.staging))
            _finish_in_bucket(folder, plan, set(staged))


def _place_mark(folder: str, plan: mark.Mark) -> None:
    """Writes the mark on the condition that there is none, which serves a bucket as its lock."""
    while True:
        with contextlib.suppress(FileExistsError):
            return storage.write_bytes(os.path.join(folder, names.MARK), mark.dumps(plan), "x")
        other = mark.load(folder)
        if other == plan:  # The driver tried again after a lost answer.
            return
        if other and (shared := set(other.splits) & set(plan.splits)):
            raise overtaken(os.path.join(folder, min(shared)))
        finish_marked(folder)


def commit(folder: str, plan: mark.Mark) -> None:
    """Marks the folder and carries the mark out. The caller holds the folder's lock."""
    staging = os.path.join(folder, plan.staging)
    if not storage.is_url(folder):
        storage.write_bytes(os.path.join(staging, names.MARK), mark.dumps(plan))
        storage.sync(staging)
        os.replace(os.path.join(staging, names.MARK), os.path.join(folder, names.MARK))
        storage.sync(folder)
        return _finish_in_folder(folder, plan)
    _place_mark(folder, plan)
    if not (staged := set(storage.list_folder(staging))).issuperset(plan.move):
        storage.remove(os.path.join(folder, names.MARK))
        raise overtaken(os.path.join(folder, plan.splits[0]))
    _finish_in_bucket(folder, plan, staged)


def clear_leftovers(folder: str) -> None:
    """Finishes a killed update, and removes the staging folders that are known to be dead."""
    finish_marked(folder)
    for name in [] if storage.is_url(folder) else storage.list_folder(folder):
        if names.is_staging(name):
            path = os.path.join(folder, name)
            # A living writer holds the lock on its staging folder.
            with contextlib.suppress(BlockingIOError, FileNotFoundError), locked(path, wait=False):
                storage.remove_folder(path)


def clear_rivals(folder: str, staging: str) -> None:
    """Removes what other runs staged in a bucket for the split that has just been published.

    Nothing tells a killed run from a living one there. A living one finds out before it changes
    anything, and stops.
    """
    plan = mark.load(folder)
    for name in storage.list_folder(folder):
        if names.is_staging_like(name, staging) and not (plan and plan.staging == name):
            storage.remove_folder(os.path.join(folder, name))


def recover(folder: str) -> None:
    """Finishes an interrupted update, so that the folder can be read again."""
    if storage.is_folder(folder):
        with locked(folder):
            if mark.load(folder):
                clear_leftovers(folder)
