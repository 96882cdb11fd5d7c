"""IDX files, the format in which MNIST is published."""

import dataclasses
import math
import os
import re
import struct

import numpy as np

from tfrecord_mnist import storage
from tfrecord_mnist.errors import DataError, first_few
from tfrecord_mnist.images.shapes import ImageSize, parse_size
from tfrecord_mnist.sources import arrays, base, content, well_known
from tfrecord_mnist.store.names import SPLIT_WORDS, TRAIN, is_clutter
from tfrecord_mnist.store.splits import one_per_split

_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_NAME = re.compile(
    rf"(?P<set>.*?)(?:(?P<split>{'|'.join(SPLIT_WORDS)})[-_.])?(?P<role>images|labels)"
    r"[-_.](?:idx[0-9]*(?:[-_.](?:[us]?byte|short|int|float|double))?|ubyte)(?:\.gz|\.xz)?",
    re.IGNORECASE,
)
_QMNIST_COLUMNS = 8
BUNDLED = os.path.join(os.path.dirname(__file__), "mnist")


def is_named_so(name: str) -> bool:
    """Tells whether a name is that of IDX images or labels.

    >>> is_named_so("train-images.idx3-ubyte"), is_named_so("train-images.tfrecords.idx")
    (True, False)
    """
    return not name.startswith(".") and _NAME.fullmatch(name) is not None


def starts_so(head: bytes) -> bool:
    return len(head) >= 4 and head[:2] == b"\0\0" and head[2] in _DTYPES


def _unwrapped(path: str) -> str:
    """Returns the file in a folder of its own name, which is how Windows unpacks it."""
    if not storage.is_folder(path):
        return path
    inside = [name for name in storage.list_folder(path) if not is_clutter(name)]
    if len(inside) != 1 or storage.is_folder(os.path.join(path, inside[0])):
        raise DataError(f"{path} is a folder, and holds no single file. Put the IDX file there.")
    return os.path.join(path, inside[0])


def _array(path: str) -> arrays.Array:
    path = _unwrapped(path)
    head = content.head_of(path)
    if not starts_so(head):
        content.refuse_unreadable(path)
        raise DataError(
            f"{path} is not an IDX file: it starts with {head[:8]!r}. Download it again."
        )
    header_bytes = 4 + 4 * head[3]
    if len(head) < header_bytes:
        raise DataError(f"{path} is cut off within its header. Download or copy it again.")
    shape, dtype = struct.unpack_from(f">{head[3]}I", head, 4), np.dtype(_DTYPES[head[2]])
    size = header_bytes + math.prod(shape) * dtype.itemsize
    return arrays.Array(path, content.Content(path, size), dtype, shape)


def _by_set(paths: list[str]) -> dict[str, dict[str, dict[str, str]]]:
    """Returns paths by set, split and role. Of two copies, the unpacked one is taken."""
    sets: dict[str, dict[str, dict[str, str]]] = {}
    for path in sorted(paths, key=lambda path: (path.lower().endswith((".gz", ".xz")), path)):
        folder, name = storage.split(path)
        if match := _NAME.fullmatch(name):
            split = SPLIT_WORDS[(match["split"] or TRAIN).lower()]
            splits = sets.setdefault(os.path.join(folder, match["set"]), {})
            splits.setdefault(split, {}).setdefault(match["role"].lower(), path)
    return sets


def files_in(folder: str) -> list[str]:
    return [os.path.join(folder, name) for name in storage.list_folder(folder) if is_named_so(name)]


def _split(
    files: dict[str, str], shape: tuple[int, ...]
) -> tuple[arrays.ArraySplit, dict[int, str]]:
    for have, lack in [("images", "labels"), ("labels", "images")]:
        if lack not in files:
            _array(files[have])  # That it is no IDX file at all would be the better thing to say.
            raise DataError(f"{files[have]} has no {lack} file beside it. Add that file.")
    images, stored = _array(files["images"]), _array(files["labels"])
    arrays.check_pair(images, stored)
    qmnist = stored.dtype == ">i4" and stored.shape[1:] == (_QMNIST_COLUMNS,)
    labels = arrays.read_labels(stored, first_column=qmnist)
    name = os.path.basename(files["images"])
    transposed = well_known.emnist_part(name) is not None
    split = arrays.ArraySplit(images, labels, shape=shape, transposed=transposed)
    return split, well_known.recognised(name, labels)


def _lone_file(request: base.Request, shape: tuple[int, ...]) -> base.Source:
    """Opens a file whose name gives it no partner, as unlabelled examples."""
    files, notes = one_per_split(request.paths)
    splits = {
        name: arrays.ArraySplit(_array(path), None, shape=shape) for name, path in files.items()
    }
    notes.append("There are no labels. For those, name a pair *-images.idx and *-labels.idx.")
    notes += arrays.agree(list(splits.values()))
    return base.Source(f"the IDX file {request.name}", dict(splits), notes=notes)


def open_source(request: base.Request, *, shape: ImageSize = None) -> base.Source:
    """Opens one set of IDX files. Either file of a pair stands for both."""
    asked, sets = parse_size(shape, "shape"), _by_set(request.paths)
    if not sets:
        return _lone_file(request, asked)
    if len(sets) > 1:
        patterns = [f"{prefix}*" for prefix in sets]
        raise DataError(
            f"{request.name} holds several sets of IDX files. Name one of them as the source: "
            f"{first_few(patterns, 6)}."
        )
    [(prefix, pairs)] = sets.items()
    beside = _by_set(files_in(storage.split(prefix)[0])).get(prefix, {})
    splits, class_names = {}, {}
    for name in sorted(pairs):
        splits[name], known = _split(beside.get(name, {}) | pairs[name], asked)
        class_names.update(known)
    notes = arrays.agree(list(splits.values()))
    if well_known.emnist_part(os.path.basename(prefix)):
        notes.append("EMNIST is stored transposed, so its images were turned upright.")
    return base.Source(f"the IDX files in {request.name}", dict(splits), class_names, notes)


def open_folder(folder: str) -> base.Source | None:
    """Returns the IDX files in a folder as a source, if there are any."""
    paths = files_in(folder)
    return open_source(base.Request(folder, paths)) if paths else None


def open_mnist() -> base.Source:
    """Returns the copy of MNIST that ships in the package."""
    source = open_folder(BUNDLED)
    if source is None:
        raise FileNotFoundError(f"{BUNDLED} has lost its MNIST files. Install the package again.")
    description = "the MNIST bundled with tfrecord_mnist"
    return dataclasses.replace(source, description=description, bundled=True)
