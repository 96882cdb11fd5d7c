"""Files of fixed-length records, each some label bytes and then an image: CIFAR and its like."""

import math
import os
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from tfrecord_mnist import storage
from tfrecord_mnist.errors import DataError, flag, whole_number
from tfrecord_mnist.format.strings import groups, starts_of
from tfrecord_mnist.images.shapes import ImageSize, channels_last, parse_size
from tfrecord_mnist.sources import arrays, base, content, npz
from tfrecord_mnist.store.names import TRAIN
from tfrecord_mnist.store.splits import split_in

_CIFAR_SHAPE = (32, 32, 3)
_CIFAR_10_NAME = re.compile(r"(data_batch_[0-9]+|test_batch)\.bin(\.gz|\.xz)?")
_CIFAR_100_NAME = re.compile(r"(train|test)\.bin(\.gz|\.xz)?")
# By the number of label bytes and the label: the classes, and the file that names them.
_CIFAR_CLASSES = {
    (1, "fine"): (10, "batches.meta.txt"),
    (2, "fine"): (100, "fine_label_names.txt"),
    (2, "coarse"): (20, "coarse_label_names.txt"),
}
Label = Literal["fine", "coarse", "little_endian", "big_endian"]
# Finding the labels means reading every file through.
_LABEL_THREADS = 2
_ASK = "Give its shape, label_bytes and header_bytes"


@dataclass(frozen=True)
class _Format:
    header_bytes: int
    label_bytes: int
    shape: tuple[int, ...]
    planar: bool
    label: str

    @property
    def record_bytes(self) -> int:
        return self.label_bytes + math.prod(self.shape)

    def labels(self, records: np.ndarray) -> np.ndarray:
        stored = records[:, : self.label_bytes]
        if self.label in ("fine", "coarse"):
            return stored[:, -1 if self.label == "fine" else 0].copy()
        weights = 256 ** np.arange(self.label_bytes)
        return stored @ (weights if self.label == "little_endian" else weights[::-1])

    def images(self, records: np.ndarray) -> np.ndarray:
        pixels = records[:, self.label_bytes :]
        if not self.planar:
            return pixels.reshape(-1, *self.shape)
        return channels_last(pixels.reshape(-1, self.shape[2], *self.shape[:2]))


def _records(path: str, form: _Format) -> arrays.Array:
    size = content.size_of(path)
    count, tail = divmod(max(size - form.header_bytes, 0), form.record_bytes)
    if tail or not count:
        content.refuse_unreadable(path)
        raise DataError(
            f"{path} holds {count:,} records of {form.record_bytes:,} bytes, and {tail:,} bytes "
            f"left over. {_ASK} correctly; or, if it is cut off, download it again."
        )
    shape = (count, form.record_bytes)
    return arrays.Array(path, content.Content(path, size), np.dtype(np.uint8), shape)


class _Files(base.Labelled):
    """The records of some files, one after another."""

    def __init__(self, paths: list[str], form: _Format, num_classes: int | None) -> None:
        self._form, self.example_bytes = form, form.record_bytes
        self._files = [_records(path, form) for path in paths]
        self._starts = starts_of(np.array([len(file) for file in self._files]))
        self.labels: np.ndarray | None = None
        if form.label_bytes:
            with ThreadPoolExecutor(_LABEL_THREADS) as threads:
                each = threads.map(lambda file: self._labels(file, num_classes), self._files)
                self.labels = np.concatenate(list(each))

    def _labels(self, file: arrays.Array, num_classes: int | None) -> np.ndarray:
        labels = np.concatenate([self._form.labels(block) for block in file.blocks()])
        if num_classes and labels.max() >= num_classes:
            row = int((labels >= num_classes).argmax())
            raise DataError(
                f"{file.name} is named like CIFAR, but record {row:,} has label {labels[row]}, "
                f"beyond its {num_classes} classes. {_ASK}."
            )
        return labels

    def __len__(self) -> int:
        return int(self._starts[-1])

    def take(self, rows: np.ndarray) -> base.Images:
        parts = [
            (which, self._files[number].take(rows[which] - self._starts[number]))
            for number, which in groups(self._starts.searchsorted(rows, side="right") - 1)
        ]
        records = parts[0][1]
        if len(parts) > 1:
            records = np.empty((len(rows), self.example_bytes), np.uint8)
            for which, part in parts:
                records[which] = part
        labels = None if self.labels is None else self.labels[rows]
        return base.Images(self._form.images(records), labels)


def _cifar_label_bytes(request: base.Request) -> int:
    for label_bytes, pattern in [(1, _CIFAR_10_NAME), (2, _CIFAR_100_NAME)]:
        if all(pattern.fullmatch(os.path.basename(path)) for path in request.paths):
            return label_bytes
    raise DataError(f"Nothing says how the records in {request.name} are laid out. {_ASK}.")


def _class_names(path: str) -> dict[int, str]:
    if not storage.exists(path):
        return {}
    return dict(enumerate(storage.read_bytes(path).decode("utf-8-sig", "replace").split()))


def _in_number_order(path: str) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split("([0-9]+)", path)]


def open_source(
    request: base.Request,
    *,
    shape: ImageSize = None,
    header_bytes: int = 0,
    label_bytes: int | None = None,
    label: Label | None = None,
    planar: bool | None = None,
) -> base.Source:
    """Opens CIFAR's files by their names, and any others by `shape` and the other options."""
    if not header_bytes and (saved := next(filter(npz.is_npy, request.paths), None)):
        if label_bytes or planar:
            raise ValueError(
                f"{saved} is a NumPy array, which has its own header. Leave label_bytes and planar "
                "out; labels come from a second file, as y_train.npy beside x_train.npy."
            )
        return npz.open_source(request, shape=shape)
    size = parse_size(shape, "shape")
    cifar, planar = not size, flag("planar", planar, optional=True)
    if label_bytes is None:
        label_bytes = _cifar_label_bytes(request) if cifar else 1
    elif cifar:
        raise ValueError("label_bytes needs shape too, such as 32x32x3.")
    if whole_number("label_bytes", label_bytes, at_least=0) > 8:
        raise ValueError(f"label_bytes can be at most 8, not {label_bytes}.")
    if label not in get_args(Label) and (label is not None or (label_bytes > 1 and not cifar)):
        raise ValueError(
            "label must say what the label bytes are: 'fine' takes the last, 'coarse' the first, "
            "and 'little_endian' or 'big_endian' all of them as one number."
        )
    size = (*(size or _CIFAR_SHAPE), 1)[:3]
    if planar is None and not cifar and size[2] > 1:
        raise ValueError(
            "Say whether the colours are stored channel by channel, as in CIFAR (planar=True, "
            "--planar), or pixel by pixel (planar=False, --no-planar)."
        )
    header_bytes = whole_number("header_bytes", header_bytes, at_least=0)
    form = _Format(header_bytes, label_bytes, size, planar is not False, label or "fine")
    paths = sorted(request.paths, key=_in_number_order)
    num_classes, class_names = None, {}
    if cifar:
        if (label_bytes, form.label) not in _CIFAR_CLASSES:
            raise ValueError(f"{request.name} has no {form.label} label. Leave label out.")
        num_classes, names_file = _CIFAR_CLASSES[label_bytes, form.label]
        class_names = _class_names(os.path.join(storage.split(paths[0])[0], names_file))
    # CIFAR-10's training files name no split, so no file is left out for that.
    files: dict[str, list[str]] = {}
    for path in paths:
        files.setdefault(split_in(path) or TRAIN, []).append(path)
    splits = {split: _Files(each, form, num_classes) for split, each in files.items()}
    kind = f"CIFAR-{10**label_bytes}" if cifar else "fixed-length"
    return base.Source(f"the {kind} records in {request.name}", dict(splits), class_names)
