"""`predict`: classifying image files, records and arrays."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tfrecord_mnist import storage
from tfrecord_mnist.errors import flag, none_or, whole_number
from tfrecord_mnist.model import arrays, backend, folders, saving, spreadsheet
from tfrecord_mnist.model.classifier import Batch, Classifier, Place
from tfrecord_mnist.model.saving import ModelLike
from tfrecord_mnist.store.class_maps import ClassMap
from tfrecord_mnist.store.shards import ShardSet


class Candidate(NamedTuple):
    """A class, and a model's probability for it."""

    label: int
    class_name: str | None
    probability: float


@dataclass(frozen=True)
class Prediction:
    """The class that a model finds likeliest for one image.

    Attributes:
        path: The image file, or the shard that holds the record; None for an array.
        record: The record's number within its shard, or the image's among all that were given as
            arrays; None for an image file.
        label: The number of the class.
        class_name: Its name, if the training set had names.
        probability: The model's probability for that class, from 0 to 1.
        filename: The name of the file that the record was made from, if it has one.
        inverted: Whether the image was inverted, to give it the training set's background.
        top: The `(label, class_name, probability)` of the likeliest classes, this one first.
    """

    path: str | None
    record: int | None
    label: int
    class_name: str | None
    probability: float
    filename: str | None = None
    inverted: bool = False
    top: tuple[Candidate, ...] = field(default=(), repr=False)


def _listed(inputs: Any) -> list:
    """Returns paths as `str`, and arrays as they are."""
    single = arrays.is_array(inputs) or isinstance(inputs, str | bytes | Mapping)
    listed = list(inputs) if isinstance(inputs, Iterable) and not single else [inputs]
    for number, each in enumerate(listed):
        if isinstance(each, str | os.PathLike) or (isinstance(each, bytes) and b"\0" not in each):
            listed[number] = os.fsdecode(each)
        elif not arrays.is_array(each):
            raise ValueError(
                f"inputs must be a path, an array or a list of them, not {type(each).__name__} "
                "values. Use np.array for lists of pixels, and PIL.Image.open for a file's bytes."
            )
    return listed


def _batches(classifier: Classifier, inputs: list, **keys: Any) -> Iterator[Batch]:
    """Checks the arrays and lists the folders now, and reads the images only while iterating."""

    def sorted_out(given: Any) -> tuple[str, list]:
        if not isinstance(given, str):
            return "arrays", [arrays.as_stack(given, classifier.shape)]
        pictures = folders.pictures_in(given, counting=True)
        return ("files", pictures) if pictures else ("records", [given])

    def batches(parts: list[tuple[str, list]]) -> Iterator[Batch]:
        numbers = itertools.count()
        for kind, run in itertools.groupby(parts, key=lambda part: part[0]):
            joined = [each for _, some in run for each in some]  # Neighbours share their batches.
            if kind == "arrays":
                yield from classifier.arrays(joined, numbers)
            elif kind == "files":
                yield from classifier.files(joined)
            else:
                for files in joined:
                    yield from classifier.records(ShardSet.of(files), label_key="", **keys)

    return batches(list(map(sorted_out, inputs)))


def _predictions(batches: Iterator[Batch], names: ClassMap, top: int) -> Iterator[Prediction]:
    for batch in batches:
        found = batch.probabilities
        order = found.argmax(1)[:, None] if top == 1 else (-found).argsort(kind="stable")[:, :top]
        columns = order, np.take_along_axis(found, order, axis=1), batch.inverted
        for place, labels, chances, inverted in zip(
            batch.places, *(each.tolist() for each in columns), strict=True
        ):
            best = tuple(map(Candidate, labels, map(names.get, labels), chances))
            yield Prediction(place.path, place.record, *best[0], place.filename, inverted, best)


def _table(predictions: list[Prediction], top: int) -> Iterator[list[str | float]]:
    endings = ["", *(f"_{rank}" for rank in range(2, top + 1))]
    yield ["file", *(word + end for end in endings for word in ("label", "class", "probability"))]
    for each in predictions:
        row: list[str | float] = [each.filename or str(Place(each.path, each.record))]
        for label, name, probability in each.top:
            row += [label, label if name is None else name, round(probability, 6)]
        yield row


@backend.usual_settings()
def predict(
    model: ModelLike,
    inputs: storage.PathLike | ArrayLike | Iterable[storage.PathLike | ArrayLike],
    *,
    top: int = 1,
    csv: storage.PathLike | None = None,
    invert: bool = True,
    image_key: str | None = None,
    planar: bool | None = None,
) -> Iterator[Prediction]:
    """Classifies images with a model, in the order given. They are prepared as in its training.

    Args:
        model: What `train` returns, a Keras model, or the path of a .keras file or its directory.
        inputs: One or a list of: image files, folders of them, TFRecords, globs of either, Pillow
            images, and arrays. An array is one image or a batch, with any channels last, and holds
            integers from 0 to 255, uint16, or floats from 0 to 1.
        top: How many of the likeliest classes each `Prediction.top` lists, if there are so many.
        csv: A .csv file to write, with a row for each image. All are then classified at once.
        invert: Whether to invert an image, and stretch its contrast, if the model was trained on
            one uniform background and the image has the opposite one.
        image_key: The feature that holds the image in records, if not a usual one.
        planar: Whether raw pixels come channel by channel, where the file does not show it.

    Returns:
        An iterator with one `Prediction` per image. It reads the images as it goes.

    Raises:
        FileNotFoundError: There is no such model or, while iterating, no such input.
        DataError: The model is damaged or, while iterating, an image or record cannot be read.
        ValueError: An argument is wrong.
    """
    none_or("image_key", image_key, str, "the name of a feature")
    planar, top = flag("planar", planar, optional=True), whole_number("top", top, at_least=1)
    table = None if csv is None else saving.output_path("csv", csv, ".csv")
    listed, classifier = _listed(inputs), Classifier(model, invert=invert)
    batches = _batches(classifier, listed, image_key=image_key, planar=planar)
    predictions = _predictions(batches, classifier.class_names, top)
    if table is None:
        return predictions
    made = list(predictions)
    saving.publish(table, spreadsheet.as_csv(_table(made, min(top, classifier.outputs))))
    return iter(made)
