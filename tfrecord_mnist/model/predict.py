"""`predict`: classifying image files and records."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from tfrecord_mnist import limits, storage
from tfrecord_mnist.errors import flag, none_or
from tfrecord_mnist.images import codec, fitting
from tfrecord_mnist.images.shapes import Shape
from tfrecord_mnist.images.suffixes import is_picture_name
from tfrecord_mnist.model import backend, evaluate
from tfrecord_mnist.model.cnn import image_shape
from tfrecord_mnist.model.saving import ModelLike, load_model
from tfrecord_mnist.sources import image_files
from tfrecord_mnist.store import file_names
from tfrecord_mnist.store.shards import ShardSet
from tfrecord_mnist.tfdata.input_fn import input_fn

# The path, record and filename of each image of a batch, and the images.
_Named = tuple[list[tuple[str, int | None, str | None]], tf.Tensor]


@dataclass(frozen=True)
class Prediction:
    """The class that a model finds likeliest for one image.

    Attributes:
        path: The image file, or the shard that holds the record.
        record: The record's number within its shard; None for an image file.
        label: The number of the class.
        class_name: Its name, if the training set had names.
        probability: The model's probability for that class, from 0 to 1.
        filename: The name of the file that the record was made from, if it has one.
    """

    path: str
    record: int | None
    label: int
    class_name: str | None
    probability: float
    filename: str | None = None


def _picture_batches(paths: list[str], shape: Shape, size: int) -> Iterator[_Named]:
    def load(path: str) -> np.ndarray:
        picture = codec.decode(codec.read_file(path), path, shape)
        return fitting.as_float(fitting.fitted(picture.pixels, shape))

    with ThreadPoolExecutor(limits.cores()) as threads:  # The decoders let other threads run.
        for start in range(0, len(paths), size):
            some = paths[start : start + size]
            images = np.stack(list(threads.map(load, some)))
            yield [(path, None, None) for path in some], tf.constant(images)


def _record_batches(
    files: str, shape: Shape, size: int, image_key: str | None, planar: bool | None
) -> Iterator[_Named]:
    shards = ShardSet.of(files)
    rows = ((each.path, row) for each in shards.shards for row in range(each.entry.records))
    places = ((*row, name) for row, name in zip(rows, file_names.in_order(shards), strict=True))
    batches = input_fn(
        shards,
        size,
        shuffle=False,
        image_size=shape,
        label_key="",
        image_key=image_key,
        planar=planar,
    )
    with evaluate.explained(shards):
        for images, _ in batches:
            yield list(itertools.islice(places, len(images))), images


def _pictures_in(path: str) -> list[str] | None:
    """Returns the image files that an argument means; None if it means records."""
    if not os.path.isdir(path):
        return [path] if is_picture_name(path) and os.path.exists(path) else None
    return image_files.pictures_under(path) or None


def _paths(inputs: object) -> list[str]:
    paths: list = [inputs]
    if isinstance(inputs, Iterable) and not isinstance(inputs, str | bytes | Mapping):
        paths = list(inputs)
    for each in paths:
        if not isinstance(each, str | bytes | os.PathLike):
            raise ValueError(
                f"inputs must be a path or a list of paths, not {type(each).__name__}."
            )
    return list(map(os.fsdecode, paths))


@backend.usual_settings()
def predict(
    model: ModelLike,
    inputs: storage.PathLike | Iterable[storage.PathLike],
    *,
    image_key: str | None = None,
    planar: bool | None = None,
) -> Iterator[Prediction]:
    """Classifies images with a model, in the order given.

    Args:
        model: What `train` returns, a Keras model, or the path of a .keras file or its directory.
        inputs: One or a list of: image files, folders of them, and TFRecord paths or globs.
        image_key: The feature that holds the image in records, if not a usual one.
        planar: Whether raw pixels come channel by channel, where the file does not show it.

    Returns:
        An iterator with one `Prediction` per image. It reads the images as it goes.

    Raises:
        FileNotFoundError: There is no such model or, while iterating, no such input.
        DataError: The model is damaged or, while iterating, an image or record cannot be read.
    """
    none_or("image_key", image_key, str, "the name of a feature")
    planar = flag("planar", planar, optional=True)
    meant = [(path, _pictures_in(path)) for path in _paths(inputs)]
    network, class_names = load_model(model)
    height, width, depth = image_shape(network.input_shape[1:])
    shape, size = (height, width, depth), evaluate.batch_size(network)
    # Unless it is made concrete, TensorFlow warns of retracing from a program's fifth call on.
    function = tf.function(lambda images: evaluate.probabilities(network, images))
    classify = function.get_concrete_function(tf.TensorSpec([None, *shape]))
    batches: list[Iterator[_Named]] = []
    for are_records, run in itertools.groupby(meant, key=lambda each: each[1] is None):
        if are_records:
            batches += [_record_batches(path, shape, size, image_key, planar) for path, _ in run]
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
            for (path, record, name), label, probability in best:
                yield Prediction(path, record, label, class_names.get(label), probability, name)

    return predictions()
