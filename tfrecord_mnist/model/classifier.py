"""A saved model at work: from records, image files or arrays to each class's probability."""

import itertools
import logging
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfrecord_mnist import limits, storage
from tfrecord_mnist.errors import DataError, flag
from tfrecord_mnist.images import codec
from tfrecord_mnist.images.layout import find_layout, require_labels
from tfrecord_mnist.model import arrays, background, scoring
from tfrecord_mnist.model.cnn import image_shape
from tfrecord_mnist.model.preparation import Preparation, reading
from tfrecord_mnist.model.saving import ModelLike, load_model
from tfrecord_mnist.remote import reader
from tfrecord_mnist.store import file_names
from tfrecord_mnist.store.shards import ShardSet
from tfrecord_mnist.tfdata.input_fn import input_fn

_INVERTING = (
    "Inverting images such as %r and stretching their contrast, since the model was trained on a "
    "%s background. --no-invert (invert=False) turns this off."
)
_NOT_INVERTING = (
    "Images such as %r lack the %s background that the model was trained on, and are not marks on "
    "even paper, which could be inverted. Crop away any frame or surroundings."
)


class Place(NamedTuple):
    """Where an image is from. `Prediction` describes the fields."""

    path: str | None
    record: int | None = None
    filename: str | None = None

    def __str__(self) -> str:
        return (self.path or "image ") + ("" if self.record is None else f"#{self.record}")


class Batch(NamedTuple):
    """Some images as the network saw them, and its answers.

    Attributes:
        places: Of each image.
        images: float32 `[count, height, width, depth]`.
        inverted: Whether each was inverted.
        probabilities: `[count, classes]`.
        labels: Those that records have.
    """

    places: Sequence[Place]
    images: np.ndarray
    inverted: np.ndarray
    probabilities: np.ndarray
    labels: np.ndarray | None


class Classifier:
    """Prepares images as a model's were in training, and classifies them in order.

    Attributes:
        class_names: By label, if the training set had them.
        shape: Of the network's images.
        outputs: The number of classes.
    """

    def __init__(self, model: ModelLike, *, invert: bool) -> None:
        invert = flag("invert", invert)
        network, self.class_names = load_model(model)
        self._preparation = Preparation.named(network.name)
        self._background = self._preparation.background if invert else None
        self._said: set[str] = set()
        self.shape, self.outputs = image_shape(network.input_shape[1:]), network.output_shape[-1]
        self._size = scoring.batch_size(network)
        # Unless it is made concrete, TensorFlow warns of retracing from a program's fifth call on.
        function = tf.function(lambda images: scoring.probabilities(network, images))
        self._probabilities = function.get_concrete_function(tf.TensorSpec([None, *self.shape]))

    def _say_once(self, text: str, places: Sequence[Place], which: np.ndarray) -> None:
        if which.any() and text not in self._said:
            self._said.add(text)
            shade = "light" if (self._background or 0) > 0.5 else "dark"
            logging.getLogger("tfrecord_mnist").warning(
                text, str(places[int(which.argmax())]), shade
            )

    def _classified(
        self, places: Sequence[Place], images: np.ndarray, labels: np.ndarray | None = None
    ) -> Batch:
        inverted = np.zeros(len(images), bool)
        if self._background is not None:
            opposed = background.opposed(images, self._background)
            images, inverted = background.matched(images, self._background)
            self._say_once(_INVERTING, places, inverted)
            self._say_once(_NOT_INVERTING, places, opposed & ~inverted)
        found = self._probabilities(tf.constant(images)).numpy()
        return Batch(places, images, inverted, found, labels)

    def _refuse_if_unscaled(self, what: object) -> None:
        if self._preparation.unscaled:
            raise DataError(
                f"The model was trained on floats beyond 0 to 1, so it has no scale for the grey "
                f"levels in {what}. Give it floats like those of its training set."
            )

    def records(self, shards: ShardSet, **keys: Any) -> Iterator[Batch]:
        """Classifies a set. `keys` say where its images and labels are, as for `input_fn`."""
        layout = find_layout(shards, image_size=self.shape, **keys)
        require_labels(shards, layout)
        if not layout.floats:
            self._refuse_if_unscaled(shards)
        rows = ((each.path, row) for each in shards.shards for row in range(each.entry.records))
        names = file_names.in_order(shards)
        places = (Place(*row, name) for row, name in zip(rows, names, strict=True))
        options = reading(shards, self.shape, self._preparation.transform, **keys)
        with scoring.explained(shards):
            for images, labels in input_fn(shards, self._size, shuffle=False, **options):
                own = list(itertools.islice(places, len(images)))
                yield self._classified(own, images.numpy(), labels.numpy())

    def files(self, paths: Sequence[str]) -> Iterator[Batch]:
        def load(path: str) -> np.ndarray:
            self._refuse_if_unscaled(path)
            return self._preparation.applied(codec.read_file(path), self.shape, path)

        count = reader.AT_ONCE if any(map(storage.is_url, paths)) else limits.cores()
        with ThreadPoolExecutor(count) as threads:  # The decoders let other threads run.
            for start in range(0, len(paths), self._size):
                some = paths[start : start + self._size]
                images = np.stack(list(threads.map(load, some)))
                yield self._classified([Place(path) for path in some], images)

    def arrays(self, stacks: Iterable[np.ndarray], numbers: Iterator[int]) -> Iterator[Batch]:
        """Classifies `[count, height, width, depth]` arrays. Each image takes the next number."""

        def prepared(image: np.ndarray) -> np.ndarray:
            if image.dtype.kind != "f":
                self._refuse_if_unscaled("an array of integers")
            pixels = arrays.as_pixels(image, unscaled=self._preparation.unscaled)
            return self._preparation.applied(pixels, self.shape)

        images = map(prepared, itertools.chain.from_iterable(stacks))
        while some := list(itertools.islice(images, self._size)):
            yield self._classified([Place(None, next(numbers)) for _ in some], np.stack(some))
