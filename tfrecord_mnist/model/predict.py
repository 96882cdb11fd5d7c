"""`predict`: classifying image files and records."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from tfrecord_mnist import limits, storage
from tfrecord_mnist.errors import flag, none_or
from tfrecord_mnist.images import pictures
from tfrecord_mnist.images.suffixes import is_picture_name
from tfrecord_mnist.model import backend, evaluate
from tfrecord_mnist.model.cnn import image_shape
from tfrecord_mnist.model.saving import load_model
from tfrecord_mnist.sources import image_tree
from tfrecord_mnist.store.shards import ShardSet
from tfrecord_mnist.tfdata import image_ops
from tfrecord_mnist.tfdata.images import input_fn

# Where each image of a batch is from, and the images.
_Named = tuple[list[tuple[str, int | None]], tf.Tensor]


@dataclass(frozen=True)
class Prediction:
    """Attributes:
    path: Of the image file or shard.
    record: Its number within the shard; None for an image file.
    label: The likeliest.
    class_name: If the training set had names.
    probability: Of that label.
    """

    path: str
    record: int | None
    label: int
    class_name: str | None
    probability: float


def _picture_batches(paths: list[str], shape: Any, size: int) -> Iterator[_Named]:
    fitted = tf.function(lambda image: image_ops.fitted(image, shape), autograph=False)
    fitted = fitted.get_concrete_function(tf.TensorSpec([None] * 3, tf.uint8))
    # Pillow and TensorFlow both let other threads run.
    with ThreadPoolExecutor(limits.cores()) as threads:
        for start in range(0, len(paths), size):
            some = paths[start : start + size]
            images = list(threads.map(lambda path: fitted(tf.constant(pictures.load(path))), some))
            yield [(path, None) for path in some], image_ops.scaled(tf.stack(images), tf.float32)


def _record_batches(files: str, shape: Any, size: int, layout: dict[str, Any]) -> Iterator[_Named]:
    shards = ShardSet.of(files)
    places = ((each.path, row) for each in shards.shards for row in range(each.entry.records))
    batches = input_fn(shards, size, shuffle=False, image_size=shape, label_key="", **layout)
    with evaluate.explained(shards):
        for images, _ in batches:
            yield list(itertools.islice(places, len(images))), images


def _pictures_in(path: str) -> list[str] | None:
    """Returns the image files that an argument means; None if it means records."""
    if not os.path.isdir(path):
        return [path] if is_picture_name(path) and os.path.exists(path) else None
    return image_tree.pictures_under(path) or None


def _paths(inputs: Any) -> list[str]:
    several = isinstance(inputs, Iterable) and not isinstance(inputs, str | bytes | Mapping)
    paths = list(inputs) if several else [inputs]
    for each in paths:
        if not isinstance(each, str | bytes | os.PathLike):
            raise ValueError(
                f"inputs must be a path or a list of paths, not {type(each).__name__}."
            )
    return list(map(os.fsdecode, paths))


@backend.usual_settings()
def predict(
    model: storage.PathLike,
    inputs: storage.PathLike | Iterable[storage.PathLike],
    *,
    image_key: str | None = None,
    planar: bool | None = None,
) -> Iterator[Prediction]:
    """Classifies images with a saved model, in the order given.

    Args:
        model: The path of a .keras file.
        inputs: One or a list of: image files, folders of them, and TFRecord paths or globs.
        image_key: As for `input_fn`. So is `planar`.
    """
    none_or("image_key", image_key, str, "the name of a feature")
    layout = {"image_key": image_key, "planar": flag("planar", planar, optional=True)}
    meant = [(path, _pictures_in(path)) for path in _paths(inputs)]
    network, class_names = load_model(model)
    shape, size = image_shape(network.input_shape[1:]), evaluate.batch_size(network)
    classify = tf.function(
        lambda images: evaluate.probabilities(network, images), reduce_retracing=True
    )
    batches: list[Iterator[_Named]] = []
    for are_records, run in itertools.groupby(meant, key=lambda each: each[1] is None):
        if are_records:
            batches += [_record_batches(path, shape, size, layout) for path, _ in run]
        else:
            batches.append(
                _picture_batches([path for _, some in run for path in some or ()], shape, size)
            )

    def predictions() -> Iterator[Prediction]:
        for places, images in itertools.chain.from_iterable(batches):
            found = classify(images).numpy()
            best = zip(
                places, found.argmax(axis=1).tolist(), found.max(axis=1).tolist(), strict=True
            )
            for (path, record), label, probability in best:
                yield Prediction(path, record, label, class_names.get(label), probability)

    return predictions()
