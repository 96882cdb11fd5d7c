"""Telling TFRecord files from the other files in a folder, or among a glob's matches."""

import os
import re
from collections.abc import Callable

from tfrecord_mnist import storage
from tfrecord_mnist.store import names, scanning


def _is_tfrecord(path: str) -> bool:
    """Goes by a usual name, a manifest or a valid first record."""
    folder, name = storage.split(path)
    manifests = (os.path.join(folder, names.manifest_name(each)) for each in names.owners(name))
    return (
        names.is_usual(name)
        or any(map(storage.exists, manifests))
        or (storage.is_file(path) and scanning.starts_with_record(path))
    )


def _with_their_like(paths: list[str], telling: Callable[[str], str]) -> list[str]:
    """Returns the TFRecord files, and all that share the `telling` part of a name with one.

    Digits aside, that is. So a file that is empty, damaged at its start or a dangling link is not
    taken for some other kind of file, and skipped.
    """
    likenesses = [re.sub("[0-9]+", "0", telling(path)) for path in paths]
    known = set()
    for path, likeness in zip(paths, likenesses, strict=True):
        if likeness not in known and _is_tfrecord(path):
            known.add(likeness)
    return [path for path, likeness in zip(paths, likenesses, strict=True) if likeness in known]


def among(paths: list[str]) -> list[str]:
    """Returns those of some asked-for files that have the extension of a TFRecord file in them."""
    return _with_their_like(paths, lambda path: os.path.splitext(path)[1])


def _directly_in(folder: str) -> list[str]:
    paths = [
        os.path.join(folder, name) for name in storage.list_folder(folder) if names.is_data(name)
    ]
    found = _with_their_like(paths, os.path.basename)
    return [path for path in found if not storage.is_folder(path)]


def split_folders(folder: str) -> list[str]:
    """Returns the subfolders with names such as train or val."""
    named = [name for name in storage.list_folder(folder) if name.lower() in names.SPLIT_WORDS]
    paths = [os.path.join(folder, name) for name in named]
    for path in paths:
        storage.refuse_dangling_link(path)
    return list(filter(storage.is_folder, paths))


def files_in(folder: str) -> list[str]:
    """Returns the TFRecord files directly in a folder; if it has none, its split folders' files."""
    return _directly_in(folder) or [
        path for each in split_folders(folder) for path in _directly_in(each)
    ]
