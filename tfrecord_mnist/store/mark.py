"""The mark that a folder bears while some of its splits are being replaced."""

import json
import os

import msgspec

from tfrecord_mnist import storage
from tfrecord_mnist.errors import DataError
from tfrecord_mnist.store import names


class Mark(msgspec.Struct):
    """All that it takes to finish the update.

    Attributes:
        staging: The subfolder that holds the complete new files.
        splits: Those that readers must refuse meanwhile.
        move: The new files, in the order in which to move them up.
        remove: Older files that no new one replaces.
    """

    staging: str
    splits: list[str]
    move: list[str]
    remove: list[str]

    def __post_init__(self) -> None:
        if not names.is_staging(self.staging) or not all(
            map(names.is_plain, [*self.move, *self.remove])
        ):
            raise ValueError("it names a file outside the folder")
        splits = set(self.splits)
        for name in {*self.move, *self.remove}:
            if splits.isdisjoint(names.owners(name)):
                raise ValueError(f"{name!r} belongs to none of its splits")


def dumps(mark: Mark) -> bytes:
    return json.dumps(msgspec.to_builtins(mark)).encode()


def load(folder: str) -> Mark | None:
    path = os.path.join(folder, names.MARK)
    try:
        return msgspec.convert(json.loads(storage.read_bytes(path)), Mark)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise DataError(f"{path} is damaged: {error}. Delete it and convert again.") from error


def refuse_if_marked(folder: str, split: str) -> None:
    mark = load(folder)
    if mark and split in mark.splits:
        raise DataError(
            f"{os.path.join(folder, split)} is being replaced, or the conversion that was "
            "replacing it stopped. Wait for it, or run it again."
        )
