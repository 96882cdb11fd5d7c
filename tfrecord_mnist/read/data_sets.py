"""`read_data_sets`: whole splits as NumPy arrays, fed batch by batch."""

import logging
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from tfrecord_mnist import permutation, storage
from tfrecord_mnist.errors import DataError, first_few, flag, whole_number
from tfrecord_mnist.images import layout
from tfrecord_mnist.remote import driver
from tfrecord_mnist.sources import base, idx
from tfrecord_mnist.store.names import TRAIN, VALIDATION, is_clutter
from tfrecord_mnist.store.splits import open_directory
from tfrecord_mnist.store.survey import Tally
from tfrecord_mnist.write import validation
from tfrecord_mnist.write.directory import Directory

_Arrays = tuple[np.ndarray, np.ndarray]
_log = logging.getLogger("tfrecord_mnist")


class DataSet:
    """One split from `read_data_sets`, held in memory.

    Attributes:
        images: All its images, in their written order.
        labels: Their labels.
        epochs_completed: How many epochs `next_batch` has finished.
    """

    def __init__(self, images: np.ndarray, labels: np.ndarray, seed: int) -> None:
        self.images, self.labels = images, labels
        self.epochs_completed = 0
        self._seed = seed
        self._order: np.ndarray | None = None
        self._position = 0

    @property
    def num_examples(self) -> int:
        """The number of examples in the split."""
        return len(self.images)

    def next_batch(self, batch_size: int, shuffle: bool = True) -> _Arrays:
        """Returns the next images and labels, going on into the next epoch if need be.

        `shuffle` takes effect when an epoch begins. As in TensorFlow 1, `epochs_completed` rises
        when the first example of the next epoch is served.
        """
        left, shuffle = whole_number("batch_size", batch_size, at_least=1), flag("shuffle", shuffle)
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
    """The result of `read_data_sets`: a `DataSet` each as `train`, `validation` and `test`."""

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
    for name, shards in open_directory(folder).items():
        found = layout.find_layout(shards)
        if not (found.stored_shape and layout.loads_as_arrays(shards, found)):
            raise DataError(
                f"{shards} does not hold raw images of one size, labelled throughout or not at "
                "all. Use input_fn or Records."
            )
        images, labels = layout.load_arrays(shards, found, range(len(shards)))
        splits[name] = images.reshape(-1, *found.stored_shape), labels
    return splits


def _cut(arrays: _Arrays, size: validation.Size, seed: int) -> tuple[_Arrays, _Arrays]:
    """Returns so many examples and the rest, chosen as `convert` would."""
    images, labels = arrays
    grouped = Tally.of(labels).grouped
    cut = validation.cut(len(labels), size, labels=labels if grouped else None, seed=seed)
    held, rest = (
        slice(rows.start, rows.stop) if isinstance(rows, range) else rows
        for rows in (cut.validation, cut.train)
    )
    return (images[held], labels[held]), (images[rest], labels[rest])


def _hold_out(
    splits: dict[str, _Arrays], size: validation.Size, seed: int, *, was_cut: bool
) -> None:
    """Makes the validation split. One that was not cut from the training set never joins it."""
    own = splits.get(VALIDATION)
    if own and (size is None or size == len(own[1])):
        return
    if own and not (was_cut and TRAIN in splits):
        wanted = validation.number_of(size, len(splits.get(TRAIN, own)[1]))
        if wanted > len(own[1]):
            raise ValueError(
                f"validation_size asks for {wanted:,} examples, but the data has a validation "
                f"split of its own, with {len(own[1]):,}. Leave validation_size out."
            )
        if wanted < len(own[1]):
            _log.warning("Taking %d of the validation split's %d examples.", wanted, len(own[1]))
            splits[VALIDATION] = _cut(own, wanted, seed)[0]
    elif TRAIN in splits:
        images, labels = splits[TRAIN]
        if own:
            images, labels = np.concatenate([own[0], images]), np.concatenate([own[1], labels])
        splits[VALIDATION], splits[TRAIN] = _cut((images, labels), size, seed)


def _load(folder: str) -> tuple[dict[str, _Arrays], bool]:
    """Returns the splits, and whether a conversion cut validation from the training set."""
    if converted := _from_converted(folder):
        return converted, Directory(folder).validation_was_cut
    if source := idx.open_folder(folder):
        return _from_source(source), False
    there = [name for name in storage.list_folder(folder) if not is_clutter(name)]
    if there or storage.is_file(folder):
        raise DataError(
            f"{folder} {'holds ' + first_few(there) if there else 'is a file'}. Name a folder "
            "with IDX files or train.tfrecords, which convert_to_tfrecords writes; or an empty "
            "one for MNIST."
        )
    if driver.is_web(folder):  # It may have data that it does not list.
        raise FileNotFoundError(f"There is no train.tfrecords or IDX file at {folder}.")
    _log.warning("There is no data in %r, so read_data_sets gives the bundled MNIST.", folder)
    return _from_source(idx.open_mnist()), False


def read_data_sets(
    mnist_dir: storage.PathLike,
    one_hot: bool = False,
    dtype: npt.DTypeLike = np.float32,
    reshape: bool = True,
    validation_size: float = validation.USUAL_SIZE,
    *,
    seed: int = 0,
) -> DataSets:
    """Loads train, validation and test into memory. Nothing is downloaded or written.

    Args:
        mnist_dir: Holds converted splits, or else IDX files. A split that it lacks comes back
            empty. A missing or empty folder gives the bundled MNIST, and a line that says so.
        one_hot: Whether labels are float64 `[count, classes]`, rather than uint8 (int64 if any
            does not fit).
        dtype: Either float32, for pixels from 0 to 1, or uint8, for them as stored.
        reshape: Whether images are flat, rather than `[height, width, depth]`.
        validation_size: How many examples, or what fraction, to take from the training set, as
            `convert` would. At its default, a validation split that is there is kept, and without
            one at most a tenth is taken.
        seed: Fixes `next_batch`'s shuffles, and which grouped examples go to validation.

    Returns:
        The three splits, each with `images`, `labels` and `next_batch`.

    Raises:
        DataError: The files are damaged, or hold something other than raw images of one size.
        ValueError: An argument is wrong.
        TypeError: The dtype is neither uint8 nor float32.
    """
    dtype = np.dtype(getattr(dtype, "as_numpy_dtype", dtype))
    if dtype not in (np.uint8, np.float32):
        raise TypeError(f"dtype must be uint8 or float32, not {dtype}.")
    folder = storage.absolute(mnist_dir)
    one_hot, reshape = flag("one_hot", one_hot), flag("reshape", reshape)
    size = validation.checked_size(validation_size)
    seed = whole_number("seed", seed, at_least=0)
    splits, was_cut = _load(folder)
    _hold_out(splits, None if size == validation.USUAL_SIZE else size, seed, was_cut=was_cut)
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
