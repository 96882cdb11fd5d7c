"""NumPy's npy files, and npz files as Keras saves its data sets. Nothing is ever unpickled."""

import contextlib
import functools
import io
import math
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from tfrecord_mnist import storage
from tfrecord_mnist.errors import DataError, first_few
from tfrecord_mnist.format import signatures
from tfrecord_mnist.format.schema import LABEL_NAMES
from tfrecord_mnist.images.shapes import ImageSize, parse_size
from tfrecord_mnist.sources import arrays, base, content, well_known
from tfrecord_mnist.store import class_maps
from tfrecord_mnist.store.names import SPLIT_WORDS, TRAIN
from tfrecord_mnist.store.splits import one_per_split, split_in

_ROLES = {
    **dict.fromkeys(["x", "image", "images", "data", "features"], "images"),
    **dict.fromkeys(LABEL_NAMES, "labels"),
}
# NumPy's names for the arguments of savez(file, images, labels).
_POSITIONAL = {"arr_0": "x", "arr_1": "y"}


@contextlib.contextmanager
def _readable(path: str) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        if what := signatures.failed_download(content.head_of(path)):
            raise signatures.download_again(path, what) from error
        raise DataError(
            f"{path} is cut off, damaged or no npz file ({error}). Download or save it again."
        ) from error


@contextlib.contextmanager
def _archive(path: str) -> Iterator[zipfile.ZipFile]:
    with storage.open_read(path) as file, _readable(path), zipfile.ZipFile(file) as archive:
        yield archive


class _Member(content.Content):
    def __init__(self, path: str, size: int, member: str) -> None:
        self._member = member
        super().__init__(path, size)

    def _is_packed(self) -> bool:
        return True  # Even if it is only stored: zipfile then checks its CRC.

    @contextlib.contextmanager
    def _open(self) -> Iterator[BinaryIO]:
        with _archive(self.path) as archive:
            stream: Any = archive.open(self._member)
            yield stream

    def read(self, starts: np.ndarray, lengths: np.ndarray) -> bytes:
        with _readable(self.path):
            return super().read(starts, lengths)


def _array(name: str, opened: Any, data: Callable[[int], content.Content]) -> arrays.Array:
    """Reads the header from the file that is `opened`. `data` is given the size that it states."""
    with opened as stream:
        head = io.BytesIO(stream.read(2**14))
    try:
        old = npy.read_magic(head) == (1, 0)
        shape, fortran, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(
            head
        )
    except Exception as error:  # It is parsed as Python, which fails in many ways.
        signatures.refuse_unreadable(name, head.getvalue())
        raise DataError(f"{name} has no valid header. Save the file again.") from error
    if dtype.kind not in "biufSU" or min(shape, default=0) < 0:
        what = "Python objects, which are never unpickled" if dtype.hasobject else dtype
        raise DataError(f"{name} holds {what}. Save it as an array of numbers.")
    if fortran and sum(size > 1 for size in shape) > 1:
        raise DataError(f"{name} is in Fortran order. Save np.ascontiguousarray(array) instead.")
    size = head.tell() + math.prod(shape) * dtype.itemsize
    return arrays.Array(name, data(size), dtype, shape)


def _words(name: str) -> list[str]:
    return re.findall("[a-z0-9]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())


def is_npy(path: str) -> bool:
    return path.lower().endswith(".npy") or content.head_of(path).startswith(npy.MAGIC_PREFIX)


def _npy_pairs(paths: list[str]) -> tuple[dict[str, dict[str, arrays.Array]], list[str]]:
    """Returns files by split and role, and the names of any others. A lone one holds images."""
    pairs: dict[str, dict[str, arrays.Array]] = {}
    others = []
    for path in paths:
        roles = {_ROLES.get(word) for word in _words(os.path.basename(path))}
        role = "labels" if "labels" in roles else "images"
        if roles == {None} and len(paths) > 1:
            others.append(os.path.basename(path))
            continue
        array = _array(path, content.opened(path), functools.partial(content.Content, path))
        split = split_in(path) or TRAIN
        if (other := pairs.setdefault(split, {}).setdefault(role, array)) is not array:
            raise DataError(f"{other.name} and {path} could both be the {split} {role}. Name one.")
    if paths and (not pairs or not all("images" in pair for pair in pairs.values())):
        raise DataError(
            f"Among {first_few(paths)}, there are no images for a split. Give files named as "
            "x_train.npy and y_train.npy, or images.npy and labels.npy."
        )
    return pairs, others


def _pairs(path: str, split: str) -> tuple[dict[str, dict[str, arrays.Array]], list[str]]:
    """Returns a file's arrays by split and role, and the names of any others."""
    pairs: dict[str, dict[str, arrays.Array]] = {}
    others = []
    with _archive(path) as archive:
        members = [member for member in archive.namelist() if member.endswith(".npy")]
        for member in members:
            key = member.removesuffix(".npy")
            key = _POSITIONAL.get(key, key) if len(members) <= 2 else key
            words = _words(key)
            roles = [_ROLES.get(word) for word in words if word not in SPLIT_WORDS]
            own = next(filter(None, map(SPLIT_WORDS.get, words)), split)
            if len(roles) == 1 and roles[0] and roles[0] not in pairs.get(own, {}):
                name = f"{member.removesuffix('.npy')!r} in {path}"
                data = functools.partial(_Member, path, member=member)
                pairs.setdefault(own, {})[roles[0]] = _array(name, archive.open(member), data)
            else:
                others.append(key)
    if not pairs or not all("images" in pair for pair in pairs.values()):
        raise DataError(
            f"{path} holds {first_few(members, 8) or 'no arrays'}, with no images for a split. "
            "Name the arrays x_train, y_train, x_test and y_test, or images and labels."
        )
    return pairs, others


def open_source(request: base.Request, *, shape: ImageSize = None) -> base.Source:
    single = list(filter(is_npy, request.paths))
    packed = [path for path in request.paths if path not in single]
    files, notes = one_per_split(packed) if packed else ({}, [])
    pairs, others = _npy_pairs(single)
    notes += [f"Skipped for naming no images or labels: {first_few(others)}."] if others else []
    for split, path in files.items():
        found, others = _pairs(path, split)
        if twice := found.keys() & pairs.keys():
            raise DataError(f"{path} and another file both hold {min(twice)} data. Name just one.")
        pairs |= found
        notes += [f"Skipped these arrays of {path}: {first_few(others)}."] if others else []
    labels = {}
    for split, pair in pairs.items():
        if pair["images"].dtype.kind in "SU":
            raise DataError(f"{pair['images'].name} holds text. Store it with write_features.")
        if "labels" in pair:
            arrays.check_pair(pair["images"], pair["labels"])
            labels[split] = arrays.read_labels(pair["labels"])
        else:
            notes.append(f"The {split} split has no labels.")
    labels, class_names = class_maps.number_labels(labels)
    for split_labels in labels.values():
        class_names = class_names or well_known.recognised("", split_labels)
    asked = parse_size(shape, "shape")
    splits = {
        split: arrays.ArraySplit(pair["images"], labels.get(split), shape=asked)
        for split, pair in pairs.items()
    }
    notes += arrays.agree(list(splits.values()))
    return base.Source(f"the NumPy arrays in {request.name}", dict(splits), class_names, notes)
