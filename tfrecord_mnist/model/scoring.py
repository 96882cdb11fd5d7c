"""Running a network on batches, and counting its right answers."""

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfrecord_mnist.errors import DataError
from tfrecord_mnist.model.cnn import image_shape
from tfrecord_mnist.store.class_maps import ClassMap
from tfrecord_mnist.store.shards import ShardSet
from tfrecord_mnist.tfdata.input_fn import input_fn

_BATCH_PIXELS, _SMALLEST_BATCH, _LARGEST_BATCH = 2**17, 128, 1024


class ClassScore(NamedTuple):
    """How many examples of one class a model classified correctly, and how many there were."""

    label: int
    class_name: str | None
    correct: int
    count: int  # type: ignore[assignment]

    @property
    def accuracy(self) -> float:
        return self.correct / self.count


@dataclass(frozen=True)
class Score:
    """How many examples a model classified correctly, and how many there were.

    Attributes:
        correct: The number of right answers.
        count: The number of examples.
        classes: For each class with examples, in order: its `label`, `class_name`, `correct`,
            `count` and `accuracy`.
        split: The one that was scored, if it was chosen from a directory.
    """

    correct: int
    count: int
    classes: tuple[ClassScore, ...] = field(default=(), repr=False, compare=False)
    split: str | None = field(default=None, repr=False, compare=False)

    @property
    def accuracy(self) -> float:
        """The share of right answers, from 0 to 1."""
        return self.correct / self.count


def score_of(correct: np.ndarray, counts: np.ndarray, names: ClassMap, split: str | None) -> Score:
    """Returns the score, given the right answers and the examples of each label."""
    classes = tuple(
        ClassScore(label, names.get(label), int(correct[label]), int(counts[label]))
        for label in np.flatnonzero(counts).tolist()
    )
    return Score(int(correct.sum()), int(counts.sum()), classes, split)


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
    """Scores a network in training on a split, each example once, over all replicas.

    Args:
        model: Has an output for every label.
        shards: Has a label for every example.
        strategy: Holds the model.
        options: For `input_fn`.
    """

    def __init__(
        self,
        model: keras.Model,
        shards: ShardSet,
        strategy: tf.distribute.Strategy,
        options: dict[str, Any],
    ) -> None:
        size = batch_size(model) * strategy.num_replicas_in_sync
        self._shards = shards
        self._batches = strategy.distribute_datasets_from_function(
            lambda context: input_fn(shards, size, shuffle=False, input_context=context, **options)
        )

        def count(images: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
            right = tf.cast(tf.argmax(probabilities(model, images), axis=1) == labels, tf.int64)
            both = tf.stack([right, tf.ones_like(right)], axis=1)
            return tf.math.unsorted_segment_sum(both, labels, model.output_shape[-1])

        self._count = tf.function(
            lambda batch: strategy.reduce("SUM", strategy.run(count, batch), axis=None)
        ).get_concrete_function(self._batches.element_spec)

    def __call__(self, names: ClassMap, split: str) -> Score:
        with explained(self._shards):
            correct, counts = np.transpose(sum(self._count(each).numpy() for each in self._batches))
        return score_of(correct, counts, names, split)
