"""`read_data_sets`: whole splits as NumPy arrays, fed batch by batch."""

import os
from typing import Any, NamedTuple

import numpy as np

from tfrecord_mnist import permutation
from tfrecord_mnist.format import names, storage
from tfrecord_mnist.format.errors import DataError, whole_number
from tfrecord_mnist.format.shards import ShardSet
from tfrecord_mnist.reading import layout
from tfrecord_mnist.sources import base, bundled, idx

_Arrays = tuple[np.ndarray, np.ndarray]
_USUAL_SIZE = 5000


class DataSet:
    """One split. `images` and `labels` stay in their written order."""

    def __init__(self, images: np.ndarray, labels: np.ndarray, seed: int) -> None:
        self.images, self.labels = images, labels
        self.epochs_completed = 0
        self._seed = seed
        self._order: np.ndarray | None = None
        self._position = 0

    @property
    def num_examples(self) -> int:
        return len(self.images)

    def next_batch(self, batch_size: int, shuffle: bool = True) -> _Arrays:
        """Returns the next images and labels, going on into the next epoch if need be.

        `shuffle` takes effect when an epoch begins. As in TensorFlow 1, `epochs_completed` rises
        when the first example of the next epoch is served.
        """
        left = whole_number("batch_size", batch_size, at_least=1)
        if not self.num_examples:
            raise ValueError("This split has no examples.")
        parts = []
        while left:
            if self._order is None or self._position == self.num_examples:
                self.epochs_completed += self._order is not None
                self._order, self._position = np.arange(self.num_examples), 0
                if shuffle:
                    seed = self._seed, self.epochs_completed
                    self._order = permutation.shuffled(self._order, self.num_examples, *seed)
            parts.append(self._order[self._position : self._position + left])
            self._position += len(parts[-1])
            left -= len(parts[-1])
        rows = np.concatenate(parts)
        return self.images.take(rows, axis=0), self.labels.take(rows, axis=0)


class DataSets(NamedTuple):
    train: DataSet
    validation: DataSet
    test: DataSet


def _from_source(source: base.Source) -> dict[str, _Arrays]:
    splits = {}
    for name, split in source.splits.items():
        batch = split.take(np.arange(len(split)))
        if not isinstance(batch, base.Images) or np.asarray(batch.images).dtype != np.uint8:
            raise DataError(f"There are no uint8 images in {source.description}. Convert it first.")
        splits[name] = np.asarray(batch.images), np.asarray(batch.labels)
    return splits


def _from_converted(folder: str) -> dict[str, _Arrays]:
    splits = {}
    for name in (base.TRAIN, base.VALIDATION, base.TEST):
        try:
            shards = ShardSet(os.path.join(folder, name + names.SUFFIX))
        except FileNotFoundError:
            continue
        found = layout.find_layout(shards)
        if not (found.stored_shape and layout.loads_as_arrays(shards, found)):
            raise DataError(
                f"{shards} does not hold raw images of one size, labelled throughout or not at "
                "all. Use input_fn or Records."
            )
        images, labels = layout.load_arrays(shards, found, range(len(shards)))
        splits[name] = images.reshape(-1, *found.stored_shape), labels
    return splits


def _hold_out(splits: dict[str, _Arrays], size: int, *, converted: bool) -> None:
    """Takes the validation split from the start of the training set, unless there is one."""
    if base.VALIDATION in splits and converted:
        if size in (_USUAL_SIZE, len(splits[base.VALIDATION][0])) or base.TRAIN not in splits:
            return
        both = zip(splits[base.VALIDATION], splits[base.TRAIN], strict=True)
        splits[base.TRAIN] = tuple(map(np.concatenate, both))  # type: ignore[assignment]
    if base.TRAIN in splits:
        images, labels = splits[base.TRAIN]
        if converted and size == _USUAL_SIZE:
            size = min(size, len(images) // 10)
        if not 0 <= size <= len(images):
            raise ValueError(f"validation_size must be from 0 to {len(images):,}, not {size}.")
        splits[base.VALIDATION] = images[:size], labels[:size]
        splits[base.TRAIN] = images[size:], labels[size:]


def read_data_sets(
    mnist_dir: storage.PathLike,
    one_hot: bool = False,
    dtype: Any = np.float32,
    reshape: bool = True,
    validation_size: int = _USUAL_SIZE,
    *,
    seed: int = 0,
) -> DataSets:
    """Loads train, validation and test into memory. Nothing is downloaded or written.

    Args:
        mnist_dir: Holds IDX files, or else converted splits. With neither, the bundled MNIST is
            used. A split that it lacks comes back empty.
        one_hot: Whether labels are float64 `[count, classes]`, rather than uint8 (int64 if any
            does not fit).
        dtype: float32 for pixels from 0 to 1, or uint8 for them as stored.
        reshape: Whether images are flat, rather than `[height, width, depth]`.
        validation_size: How many examples to take from the start of the training set. At its
            default, a converted directory's own validation split is kept, and without one at
            most a tenth is taken.
        seed: Of `next_batch`'s shuffles.
    """
    dtype = np.dtype(getattr(dtype, "as_numpy_dtype", dtype))
    if dtype not in (np.uint8, np.float32):
        raise TypeError(f"dtype must be uint8 or float32, not {dtype}.")
    folder = storage.absolute(mnist_dir)
    source = idx.open_folder(folder)
    converted = {} if source else _from_converted(folder)
    splits = converted or _from_source(source or bundled.open_mnist())
    _hold_out(splits, validation_size, converted=bool(converted))
    every_label = np.concatenate([labels for _, labels in splits.values()])
    lowest, highest = int(every_label.min()), int(every_label.max())
    if one_hot and lowest < 0:
        raise DataError(f"{folder} has unlabelled examples, so one_hot cannot be used.")
    nothing = tuple(array[:0] for array in next(iter(splits.values())))

    def data_set(name: str) -> DataSet:
        images, labels = splits.get(name, nothing)
        images = images * np.float32(1 / 255) if dtype == np.float32 else images.copy()
        if reshape:
            images = images.reshape(len(images), np.prod(images.shape[1:]))
        if one_hot:
            labels = (labels[:, None] == np.arange(highest + 1)).astype(np.float64)
        else:
            labels = labels.astype(np.uint8 if lowest >= 0 and highest <= 255 else np.int64)
        return DataSet(images, labels, seed)

    return DataSets(*map(data_set, DataSets._fields))
