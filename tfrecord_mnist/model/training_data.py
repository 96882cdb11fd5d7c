"""What training needs to know about a converted directory."""

import logging
import os
from dataclasses import dataclass
from typing import Any

from tfrecord_mnist import storage
from tfrecord_mnist.errors import DataError
from tfrecord_mnist.format import framing
from tfrecord_mnist.images import layout as layouts
from tfrecord_mnist.images.shapes import ImageSize, Shape, parse_size
from tfrecord_mnist.store import splits
from tfrecord_mnist.store.labels import tally as tally_of
from tfrecord_mnist.store.names import TRAIN
from tfrecord_mnist.store.shards import ShardSet

# The first dense layer grows with the image's area: 17 million weights at this side.
_LONGEST_SIDE = 64
_MOST_CLASSES = 100_000
_log = logging.getLogger("tfrecord_mnist")


@dataclass(frozen=True)
class Splits:
    """The data of one training run.

    Attributes:
        opened: The fully labelled splits, by name.
        shape: The image shape to train at.
        num_classes: One more than the highest label.
        checksum: Identifies the training records.
    """

    opened: dict[str, ShardSet]
    shape: Shape
    num_classes: int
    checksum: int


def _training_shape(layout: layouts.Layout, image_size: ImageSize) -> Any:
    if asked := parse_size(image_size):
        return (*asked, layout.depth)[:3]
    height, width = (layout.stored_shape or (_LONGEST_SIDE, _LONGEST_SIDE))[:2]
    scale = min(1, _LONGEST_SIDE / max(height, width))
    return max(1, round(height * scale)), max(1, round(width * scale)), layout.depth


def labels_in(shards: ShardSet, layout: layouts.Layout) -> set[int]:
    layouts.require_labels(shards, layout)
    if layout.label_key is None:
        return {layouts.UNLABELLED}
    tally = tally_of(shards, layout.label_key)
    if tally is None:
        raise DataError(f"{layout.label_key!r} in {shards} has too many values to be a class.")
    missing = shards.survey.features[layout.label_key].optional
    return {*tally.counts, *([layouts.UNLABELLED] if missing else [])}


def can_be_scored(shards: ShardSet, labels: set[int]) -> bool:
    """Tells whether every example has a label, and says so if only some have."""
    if layouts.UNLABELLED in labels and len(labels) > 1:
        _log.warning("Skipping %r, since only some of its examples have labels.", str(shards))
    return layouts.UNLABELLED not in labels


def open_splits(directory: storage.PathLike, image_size: ImageSize, **keys: Any) -> Splits:
    """Checks all splits now, so that none fails after the training. Leaves out unlabelled ones."""
    folder = storage.absolute(directory)
    found = splits.open_directory(folder)
    if not (train := found.pop(TRAIN, None)):
        raise FileNotFoundError(
            f"There are no examples in {os.path.join(folder, splits.file_of(TRAIN))}. Check the "
            "path, or convert the data first."
        )
    layout = layouts.find_layout(train, image_size=image_size, **keys)
    shape, labels = _training_shape(layout, image_size), labels_in(train, layout)
    if min(labels) < 0:
        raise DataError(f"{train} has missing or negative labels. Training needs labels from 0 up.")
    opened = {TRAIN: train}
    for name, shards in found.items():
        more = labels_in(shards, layouts.find_layout(shards, image_size=shape, **keys))
        if min(more) < layouts.UNLABELLED:
            raise DataError(f"{shards} has the label {min(more)}. Training needs labels from 0 up.")
        if can_be_scored(shards, more):
            opened[name] = shards
        labels |= more
    num_classes = max(2, 1 + max(*labels, *train.class_names, 0))
    if num_classes > _MOST_CLASSES:
        raise DataError(
            f"The labels of {train} go up to {num_classes - 1:,}, past the limit of "
            f"{_MOST_CLASSES:,} classes. Number the classes from 0."
        )
    checksum = framing.crc32c(repr([shard.entry.crc32c for shard in train.shards]).encode())
    return Splits(opened, shape, num_classes, checksum)
