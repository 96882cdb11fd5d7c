"""`write_images` and `write_features`."""

import dataclasses
import math
import os
import re
import reprlib
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal

import numpy as np
import numpy.typing as npt

from tfrecord_mnist import storage
from tfrecord_mnist.sources import base
from tfrecord_mnist.store import names, scanning
from tfrecord_mnist.store.class_maps import LABEL_NUMBER
from tfrecord_mnist.store.names import TRAIN, VALIDATION
from tfrecord_mnist.store.publishing import Publication, Written, publishing
from tfrecord_mnist.store.splits import file_of
from tfrecord_mnist.write import batching
from tfrecord_mnist.write.digests import Contents
from tfrecord_mnist.write.directory import Directory
from tfrecord_mnist.write.feature_columns import FeatureColumns
from tfrecord_mnist.write.image_columns import as_array, as_labels, as_pixels, given_shape
from tfrecord_mnist.write.shard_writer import Encoded, ShardWriter

Compression = Literal["gzip", "zlib"] | None
EngineName = Literal["auto", "numpy", "tensorflow"]
ClassNames = Mapping[int, str] | Iterable[str] | None


def _target(path: storage.PathLike) -> tuple[str, str]:
    folder, split = storage.split(storage.absolute(path))
    storage.require_writable(folder)
    if storage.is_folder(storage.absolute(path)) or str(path).endswith("/"):
        raise IsADirectoryError(f"{path} is a folder. Name the split too, as in train.tfrecords.")
    if names.is_companion(split):
        raise ValueError(f"The name {split} is reserved for manifests. Choose another.")
    return folder, split


def _by_label(class_names: ClassNames) -> dict[int, str]:
    if class_names is None:
        return {}
    unfit = str | bytes | set | frozenset  # Iterable, but by letter or in no fixed order.
    if isinstance(class_names, Iterable) and not isinstance(class_names, unfit):
        pairs = class_names.items() if isinstance(class_names, Mapping) else enumerate(class_names)
        found = {str(k): v.decode() if isinstance(v, bytes) else str(v) for k, v in pairs}
        if all(re.fullmatch(LABEL_NUMBER, label) for label in found):
            return {int(label): name for label, name in found.items()}
    raise ValueError(
        "class_names must be a list of names in the order of the labels, or a dict from label to "
        f"name, such as ['cat', 'dog']; not {reprlib.repr(class_names)}."
    )


def _add(
    publication: Publication,
    split: str,
    summaries: list[scanning.Summary],
    class_names: dict[int, str],
) -> Written:
    """Adds a split, and keeps a validation split that was cut from the training set apart."""
    old, taken_from = Directory(publication.folder), None
    if old.validation_was_cut and split in (file_of(TRAIN), file_of(VALIDATION)):
        shards = [(publication.staged(s.shard.name), s.shard.compression) for s in summaries]
        new = Contents(block for shard in shards for block in scanning.file_blocks(*shard))
        cut = old.contents(VALIDATION)
        if split == file_of(VALIDATION):
            taken_from = file_of(TRAIN) if new.found_in(cut).all() else None
        elif not old.keeps_cut(new):
            if not cut.found_in(new).all():
                raise FileExistsError(
                    f"{old.path(VALIDATION)} was cut from the training set that is being replaced, "
                    "so the new one may hold its examples. Replace or delete that split first, or "
                    "write to another directory."
                )
            old.settle(publication, [TRAIN], [VALIDATION])  # All its examples are in the new one.
    return publication.add(split, summaries, class_names=class_names, taken_from=taken_from)


def _require_examples(split: str, count: int) -> None:
    if not count:
        raise ValueError(f"There are no examples to write to {split}.")


def _write_shards(
    publication: Publication,
    writer: ShardWriter,
    split: str,
    count: int,
    blocks: Callable[[range], Iterable[Encoded]],
) -> list[scanning.Summary]:
    _require_examples(split, count)
    plan = writer.plan(split, 0, count)
    return writer.write(publication.staged(), ((name, blocks(rows)) for name, rows in plan))


def _image_blocks(
    images: Any, labels: np.ndarray | None, writer: ShardWriter
) -> tuple[int, Callable[[range], Iterator[Encoded]]]:
    """Returns the number of images, and a function that encodes a range of them."""
    shapes: Any = None
    if isinstance(images, list | tuple):
        images = list(map(as_array, images))
        shapes = np.array([given_shape(image.shape) for image in images]).reshape(-1, 3)
        sizes = shapes.prod(axis=1)
    else:
        # Anything with a shape, such as an HDF5 array, is sliced rather than loaded whole.
        images = images if hasattr(images, "shape") else np.asarray(images)
        sizes = math.prod(given_shape(tuple(images.shape[1:])))
    if labels is not None and len(labels) != len(images):
        raise ValueError(
            f"There are {len(images):,} images but {len(labels):,} labels. Check that both "
            "belong to the same split."
        )

    def blocks(rows: range) -> Iterator[Encoded]:
        for span in batching.spans(rows, sizes):
            some_labels = None if labels is None else labels[span]
            if shapes is None:
                batch = base.Images(np.asarray(images[span]), some_labels)
            else:
                pixels = [as_pixels(image).tobytes() for image in images[span]]
                batch = base.Images(pixels, some_labels, shapes[span])
            yield writer.encode(batch, span.stop - span.start, FeatureColumns())

    return len(images), blocks


def write_images(
    path: storage.PathLike,
    images: npt.ArrayLike,
    labels: npt.ArrayLike | None,
    *,
    num_shards: int = 1,
    compression: Compression = None,
    engine: EngineName = "auto",
    class_names: ClassNames = None,
) -> Written:
    """Writes images as Examples with height, width, depth, label and image_raw, in order.

    Args:
        path: The split, such as "data/train.tfrecords". An older one is replaced whole.
        images: `[count, height, width]` or `[count, height, width, depth]`, or a list of images
            of any sizes: uint8, or values that become uint8 without loss.
        labels: A whole number per image, or None for unlabelled images.
        num_shards: How many files to spread the records over, evenly and in order.
        compression: "gzip", "zlib" or None.
        engine: "numpy" or "tensorflow". "auto" is NumPy.
        class_names: The name of each class, as a list or a dict by label. The manifest keeps them.

    Returns:
        The split's path, shards, count and size.

    Raises:
        ValueError: An argument is wrong, or a value cannot be stored without loss.
        OSError: The files cannot be written, or a validation split that was cut from the
            training set being replaced may overlap the new one.
    """
    (folder, split), by_label = _target(path), _by_label(class_names)
    writer = ShardWriter.checked(num_shards, compression, engine)
    count, blocks = _image_blocks(images, None if labels is None else as_labels(labels), writer)
    with publishing(folder, name=split) as publication:
        summaries = _write_shards(publication, writer, split, count, blocks)
        return _add(publication, split, summaries, by_label)


def _column_blocks(
    data: Mapping[str, Any], writer: ShardWriter, features: FeatureColumns
) -> tuple[int, Callable[[range], Iterator[Encoded]]]:
    """Returns the number of examples, and a function that encodes a range of them."""
    columns = {key: batching.as_column(key, column) for key, column in data.items()}
    lengths = {len(column): key for key, column in columns.items()}
    if len(lengths) > 1:
        found = " and ".join(f"{key!r} has {length:,}" for length, key in lengths.items())
        raise ValueError(f"All columns need one value per example, but {found}.")
    count = next(iter(lengths), 0)
    for key, column in columns.items():
        if isinstance(column, list):
            features.settle(key, batching.one_of_each_form(column))
    sizes = sum(map(batching.example_bytes, columns.values()))

    def blocks(rows: range) -> Iterator[Encoded]:
        for span in batching.spans(rows, sizes):
            block = {key: column[span] for key, column in columns.items()}
            yield writer.encode(block, span.stop - span.start, features)

    return count, blocks


def _write_stream(
    publication: Publication, writer: ShardWriter, split: str, blocks: Iterator[Encoded]
) -> list[scanning.Summary]:
    """Writes records of unknown number. For even shards, they go through one plain file first."""
    if writer.num_shards == 1:
        [whole] = writer.write(publication.staged(), [(split, blocks)])
        _require_examples(split, whole.shard.records)
        return [whole]
    beside = None if storage.is_url(publication.folder) else publication.staged()
    with tempfile.TemporaryDirectory(dir=beside) as folder:
        [whole] = dataclasses.replace(writer, compression=None).write(folder, [(split, blocks)])
        return _recut(publication, writer, split, os.path.join(folder, split), whole)


def _recut(
    publication: Publication, writer: ShardWriter, split: str, path: str, whole: scanning.Summary
) -> list[scanning.Summary]:
    reader = scanning.file_blocks(path, None)
    waiting: Any = ()

    def recut(rows: range) -> Iterator[Encoded]:
        nonlocal waiting
        left = len(rows)
        while left:
            waiting = waiting if len(waiting) else next(reader)
            block, waiting = waiting[:left], waiting[min(left, len(waiting)) :]
            left -= len(block)
            yield writer.encode(
                base.Framed(block, whole.survey.features), len(block), FeatureColumns()
            )

    return _write_shards(publication, writer, split, whole.shard.records, recut)


def write_features(
    path: storage.PathLike,
    data: Mapping[str, object] | Iterable[Mapping[str, object]] | batching.Table,
    *,
    pad_to: Mapping[str, int] | None = None,
    num_shards: int = 1,
    compression: Compression = None,
    engine: EngineName = "auto",
    class_names: ClassNames = None,
) -> Written:
    """Writes any features as Examples, in order. They come back with their dtype and shape.

    Args:
        path: The split, such as "data/train.tfrecords". An older one is replaced whole.
        data: A dict of columns, a DataFrame or Arrow table, or an iterable of dicts, which is
            streamed. A value is a number, bool, bytes, text, or an array or nested list of those;
            None or no key means missing.
        pad_to: For some keys, the length to which the first axis is padded with zeros. The true
            length is stored as `<key>_count`, and a longer value is an error.
        num_shards: How many files to spread the records over, evenly and in order.
        compression: "gzip", "zlib" or None.
        engine: "numpy" or "tensorflow". "auto" is NumPy.
        class_names: The name of each class, as a list or a dict by label. The manifest keeps them.

    Returns:
        The split's path, shards, count and size.

    Raises:
        ValueError: An argument is wrong, or a value cannot be stored without loss.
        OSError: The files cannot be written, or a validation split that was cut from the
            training set being replaced may overlap the new one.
    """
    (folder, split), by_label = _target(path), _by_label(class_names)
    writer = ShardWriter.checked(num_shards, compression, engine)
    features = FeatureColumns(pad_to)

    def streamed(examples: Iterator[Any]) -> Iterator[Encoded]:
        while (block := batching.next_block(examples, features.unsettled))[1]:
            yield writer.encode(*block, features)

    with publishing(folder, name=split) as publication:
        if isinstance(data, Mapping):
            count, blocks = _column_blocks(data, writer, features)
            summaries = _write_shards(publication, writer, split, count, blocks)
        elif isinstance(data, batching.Table):
            encoded = (writer.encode(*block, features) for block in batching.table_blocks(data))
            summaries = _write_stream(publication, writer, split, encoded)
        else:
            summaries = _write_stream(publication, writer, split, streamed(iter(data)))
        return _add(publication, split, summaries, by_label)
