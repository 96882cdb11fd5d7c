"""Carrying out a mark: in a folder by renames under a lock, and in a bucket by copies."""

import contextlib
import fcntl
import os
import time
from collections.abc import Iterator

from tfrecord_mnist import storage
from tfrecord_mnist.errors import DataError
from tfrecord_mnist.store import mark, names

# Nothing tells a killed run from a living one in a bucket, so its mark is given this long to go.
_PATIENCE_SECONDS, _POLL_SECONDS = 15, 0.2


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


def _clear_rivals(folder: str, staging: str) -> None:
    """Removes what other runs staged for the same split. The caller's mark keeps them waiting.

    A living one then finds its files gone before it changes anything, and stops.
    """
    for name in storage.list_folder(folder):
        if name != staging and names.is_staging_like(name, staging):
            storage.remove_folder(os.path.join(folder, name))


def _lift(folder: str, plan: mark.Mark) -> None:
    if mark.load(folder) == plan:
        storage.remove(os.path.join(folder, names.MARK))


def _finish_in_bucket(folder: str, plan: mark.Mark, move: list[str]) -> None:
    """Copies files into place. They stay staged until the mark is gone, so this can be repeated."""

    def copy(name: str) -> None:
        storage.duplicate(os.path.join(folder, plan.staging, name), os.path.join(folder, name))

    def remove(name: str) -> None:
        storage.remove(os.path.join(folder, name))

    manifests = list(filter(names.is_manifest, move))
    others = sorted(set(move) - set(manifests))
    for step, some in [(copy, others), (copy, manifests), (remove, plan.remove)]:
        # If another run has finished the plan meanwhile, the files may be newer ones by now.
        if some and mark.load(folder) == plan:
            list(storage.each(step, some, at=folder))


def _abandoned_mark(folder: str) -> mark.Mark | None:
    """Waits until a bucket's folder has no mark, or has had the same one for too long."""
    plan, since = None, 0.0
    while found := mark.load(folder):
        if found != plan:
            plan, since = found, time.monotonic()
        if time.monotonic() - since >= _PATIENCE_SECONDS:
            return plan
        time.sleep(_POLL_SECONDS)
    return None


def finish_marked(folder: str) -> None:
    """Carries out what the folder's mark says, if it has one, and lifts it."""
    if not storage.is_url(folder):
        if plan := mark.load(folder):
            _finish_in_folder(folder, plan)
    elif plan := _abandoned_mark(folder):
        staged = set(storage.list_folder(os.path.join(folder, plan.staging)))
        # A run that finds a file missing changes nothing. Release 0.2.0 moved its files away.
        if staged.issuperset(plan.move) or (staged and plan.staging.count("-") == 1):
            with contextlib.suppress(FileNotFoundError):  # Its writer was alive, and is done.
                _finish_in_bucket(folder, plan, [name for name in plan.move if name in staged])
        _lift(folder, plan)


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
    if whole := set(storage.list_folder(staging)).issuperset(plan.move):
        _finish_in_bucket(folder, plan, plan.move)
        _clear_rivals(folder, plan.staging)
    _lift(folder, plan)
    if not whole:
        raise overtaken(os.path.join(folder, plan.splits[0]))


def clear_leftovers(folder: str) -> None:
    """Finishes a killed update, and removes the staging folders that are known to be dead."""
    finish_marked(folder)
    for name in [] if storage.is_url(folder) else storage.list_folder(folder):
        if names.is_staging(name):
            path = os.path.join(folder, name)
            # A living writer holds the lock on its staging folder.
            with contextlib.suppress(BlockingIOError, FileNotFoundError), locked(path, wait=False):
                storage.remove_folder(path)


def recover(folder: str) -> None:
    """Finishes an interrupted update, so that the folder can be read again."""
    if storage.is_folder(folder):
        with locked(folder):
            if mark.load(folder):
                clear_leftovers(folder)
