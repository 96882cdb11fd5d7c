"""`evaluate`: counting a model's right answers."""

import contextlib
import itertools
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrecord_mnist import storage
from tfrecord_mnist.errors import DataError
from tfrecord_mnist.images.layout import UNLABELLED, find_layout, require_labels
from tfrecord_mnist.model import backend
from tfrecord_mnist.model.cnn import image_shape
from tfrecord_mnist.model.saving import ModelLike, load_model
from tfrecord_mnist.store import class_maps, splits
from tfrecord_mnist.store.finding import Files
from tfrecord_mnist.store.shards import ShardSet
from tfrecord_mnist.tfdata.input_fn import input_fn

_BATCH_PIXELS, _SMALLEST_BATCH, _LARGEST_BATCH = 2**17, 128, 1024
_RENUMBER = (
    "To number the classes alike, convert these files into the training set's directory with "
    "--split test, and score that."
)


@dataclass(frozen=True)
class Score:
    """How many examples a model classified correctly, and how many there were."""

    correct: int
    count: int

    @property
    def accuracy(self) -> float:
        return self.correct / self.count


@contextlib.contextmanager
def explained(what: object) -> Iterator[None]:
    """Turns TensorFlow's errors, which name no file, into ones that say what to do."""
    try:
        yield
    except tf.errors.OpError as error:
        lines = [line.strip() for line in error.message.splitlines()]
        # The cause comes last before the list of nodes; Python's stack may precede it.
        cause = next((a for a, b in itertools.pairwise(lines) if b.startswith("[[")), lines[-1])
        if isinstance(error, tf.errors.DataLossError | tf.errors.InvalidArgumentError):
            raise DataError(f"{what}: {cause} Try `tfrecord_mnist verify`.") from error
        if isinstance(error, tf.errors.UnavailableError | tf.errors.AbortedError):
            raise ConnectionError(f"A worker was lost; start them all again. {cause}") from error
        raise


def probabilities(model: keras.Model, images: tf.Tensor) -> tf.Tensor:
    return model(tf.reshape(images, [-1, *model.input_shape[1:]]), training=False)


def batch_size(model: keras.Model) -> int:
    """Returns how many images to classify in a call: more if they are small, since calls cost."""
    height, width, _ = image_shape(model.input_shape[1:])
    return min(max(_BATCH_PIXELS // (height * width), _SMALLEST_BATCH), _LARGEST_BATCH)


class Scorer:
    """Counts a model's right answers on a set, each example once, over all replicas."""

    def __init__(
        self, model: keras.Model, shards: ShardSet, strategy: tf.distribute.Strategy, **layout: Any
    ) -> None:
        size = image_shape(model.input_shape[1:])
        require_labels(shards, find_layout(shards, image_size=size, **layout))
        self._batches = strategy.distribute_datasets_from_function(
            lambda context: input_fn(
                shards,
                batch_size(model) * strategy.num_replicas_in_sync,
                shuffle=False,
                input_context=context,
                image_size=size,
                **layout,
            )
        )
        self._shards, self._outputs = shards, model.output_shape[-1]

        def count(images: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
            right = tf.argmax(probabilities(model, images), axis=1) == labels
            beyond = (labels < UNLABELLED) | (labels >= self._outputs)
            flags = tf.stack([right, labels == UNLABELLED, beyond, tf.ones_like(right)])
            return tf.reduce_sum(tf.cast(flags, tf.int64), axis=1)

        self._count = tf.function(
            lambda batch: strategy.reduce("SUM", strategy.run(count, batch), axis=None)
        ).get_concrete_function(self._batches.element_spec)

    def __call__(self) -> Score:
        with explained(self._shards):
            counts = [self._count(batch).numpy() for batch in self._batches]
        correct, unlabelled, beyond, count = np.sum(counts, axis=0).tolist()
        if unlabelled:
            raise DataError(
                f"{unlabelled:,} of the {count:,} examples in {self._shards} have no label, so "
                "they cannot be scored. Use predict."
            )
        if beyond:
            raise DataError(
                f"{beyond:,} of the {count:,} examples in {self._shards} have a label that the "
                f"model cannot give: its labels run from 0 to {self._outputs - 1:,}."
            )
        return Score(correct, count)


def _to_score(files: Files) -> Files:
    if isinstance(files, str | os.PathLike) and splits.present(folder := storage.absolute(files)):
        return os.path.join(folder, splits.file_of(splits.to_score(folder)))
    return files


@backend.usual_settings()
def evaluate(
    model: ModelLike,
    files: Files,
    *,
    image_key: str | None = None,
    label_key: str | None = None,
    planar: bool | None = None,
) -> Score:
    """Scores a model on every example of a set.

    Args:
        model: A .keras file, a directory that holds model.keras, a Keras model, or what `train`
            returns.
        files: The records to score, named as for `input_fn`. A converted directory means its test
            split, or else its validation split. Images are resized to the model's input.
        image_key: The feature that holds the image, if it is not a usual one.
        label_key: The feature that holds the label, if it is not a usual one.
        planar: Whether raw colours come channel by channel, as for `input_fn`.

    Returns:
        The number of correct answers, the number of examples, and the accuracy.

    Raises:
        DataError: The files are damaged, an example has no label or one that the model cannot
            give, or the classes are numbered unlike the training set's.
        FileNotFoundError: The model or the files are missing.
        ValueError: An argument is wrong.
    """
    network, class_names = load_model(model)
    shards = ShardSet.of(_to_score(files))
    class_maps.merged([("the training set", class_names), (shards, shards.class_names)], _RENUMBER)
    layout = {"image_key": image_key, "label_key": label_key, "planar": planar}
    return Scorer(network, shards, tf.distribute.get_strategy(), **layout)()
