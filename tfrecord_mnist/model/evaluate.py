"""`evaluate`: counting a model's right answers."""

import os
from collections.abc import Iterator
from typing import Any, cast

import numpy as np

from tfrecord_mnist import storage
from tfrecord_mnist.errors import DataError
from tfrecord_mnist.images.layout import UNLABELLED, find_layout
from tfrecord_mnist.images.suffixes import is_picture_name
from tfrecord_mnist.model import backend, folders, saving, training_data
from tfrecord_mnist.model.classifier import Batch, Classifier
from tfrecord_mnist.model.plot import Plot
from tfrecord_mnist.model.saving import ModelLike
from tfrecord_mnist.model.scoring import Score, score_of
from tfrecord_mnist.store import class_maps, splits
from tfrecord_mnist.store.finding import Files
from tfrecord_mnist.store.names import TEST, VALIDATION, is_usual
from tfrecord_mnist.store.shards import ShardSet

_RENUMBER = (
    "To number the classes alike, convert these files into the training set's directory with "
    "--split test, and score that."
)
# What is scored, for messages; its split, if that was chosen; and each batch with its labels.
_Chosen = tuple[object, str | None, Iterator[tuple[Batch, Any]]]


def _paths_in(files: Files) -> list[str]:
    """Returns the paths that an argument lists. Anything else is for `ShardSet` to judge."""
    listed = files if isinstance(files, list | tuple) else [files]
    are_paths = all(isinstance(each, str | os.PathLike) for each in listed)
    return list(map(storage.absolute, cast(list[str], listed))) if are_paths else []


def _holds_images(path: str) -> bool:
    if not storage.is_folder(path):
        return is_picture_name(path) or bool(folders.pictures_in(path))
    # A plot or a preview may lie beside records.
    has_records = any(map(is_usual, storage.list_folder(path)))
    return not has_records and bool(folders.pictures_in(path))


def _from_images(classifier: Classifier, folder: str) -> _Chosen:
    paths, labels, split = folders.labelled_in(folder, classifier.class_names, classifier.outputs)

    def batches() -> Iterator[tuple[Batch, np.ndarray]]:
        done = 0
        for batch in classifier.files(paths):
            yield batch, labels[done : done + len(batch.places)]
            done += len(batch.places)

    return folder, split, batches()


def _split_to_score(classifier: Classifier, folder: str, **keys: Any) -> tuple[ShardSet, str]:
    """Returns the test split, unless only the validation split has all its labels."""

    def opened(split: str) -> ShardSet:
        return ShardSet.of(os.path.join(folder, splits.file_of(split)))

    there = splits.present(folder)
    if VALIDATION not in there:
        return opened(TEST), TEST
    if TEST in there:
        test = opened(TEST)
        layout = find_layout(test, image_size=classifier.shape, **keys)
        if training_data.can_be_scored(test, training_data.labels_in(test, layout)):
            return test, TEST
    return opened(VALIDATION), VALIDATION


def _chosen(classifier: Classifier, files: Files, **keys: Any) -> _Chosen:
    paths, split = _paths_in(files), None
    one_folder = len(paths) == 1 and storage.is_folder(paths[0])
    if one_folder and splits.present(paths[0]):
        shards, split = _split_to_score(classifier, paths[0], **keys)
    elif paths and _holds_images(paths[0]):
        if one_folder:
            return _from_images(classifier, paths[0])
        raise ValueError("To score images, name the one folder that holds a folder for each class.")
    else:
        shards = ShardSet.of(files)
    maps = [("the training set", classifier.class_names), (shards, shards.class_names)]
    class_maps.merged(maps, _RENUMBER)
    return shards, split, ((each, each.labels) for each in classifier.records(shards, **keys))


@backend.usual_settings()
def evaluate(
    model: ModelLike,
    files: Files,
    *,
    plot: storage.PathLike | None = None,
    invert: bool = True,
    image_key: str | None = None,
    label_key: str | None = None,
    planar: bool | None = None,
) -> Score:
    """Scores a model on every example of a set. Images are prepared as in its training.

    Args:
        model: A .keras file, a directory that holds model.keras, a Keras model, or what `train`
            returns.
        files: Records, named as for `input_fn`; a converted directory; or a folder of images, whose
            classes are matched to the model's by name. A directory or folder with several splits
            means its test split, or validation where that lacks labels.
        plot: A .png file on which to draw the confusion matrix and the most confident mistakes.
        invert: Whether to invert images with the opposite background, as for `predict`.
        image_key: The feature that holds the image, if it is not a usual one.
        label_key: The feature that holds the label, if it is not a usual one.
        planar: Whether raw colours come channel by channel, as for `input_fn`.

    Returns:
        The number of correct answers, the number of examples and the accuracy, also by class.

    Raises:
        DataError: The files are damaged, an example has no label or one that the model cannot
            give, or the classes are named or numbered unlike the training set's.
        FileNotFoundError: The model or the files are missing.
        ValueError: An argument is wrong.
    """
    picture = None if plot is None else saving.output_path("plot", plot, ".png")
    classifier = Classifier(model, invert=invert)
    keys = {"image_key": image_key, "label_key": label_key, "planar": planar}
    what, split, batches = _chosen(classifier, files, **keys)
    outputs, drawing = classifier.outputs, Plot()
    correct, counts = np.zeros((2, outputs), np.int64)
    total = unlabelled = 0
    for batch, labels in batches:
        total, unlabelled = total + len(labels), unlabelled + int(np.sum(labels == UNLABELLED))
        np.add.at(counts, labels[(labels >= 0) & (labels < outputs)], 1)
        np.add.at(correct, labels[labels == batch.probabilities.argmax(axis=1)], 1)
        if picture:
            drawing.add(batch, labels)
    if unlabelled:
        raise DataError(
            f"{unlabelled:,} of the {total:,} examples in {what} have no label, so they cannot be "
            "scored. Use predict."
        )
    if beyond := total - int(counts.sum()):
        raise DataError(
            f"{beyond:,} of the {total:,} examples in {what} have a label that the model cannot "
            f"give: its labels run from 0 to {outputs - 1:,}."
        )
    score = score_of(correct, counts, classifier.class_names, split)
    if picture:
        saving.publish(picture, drawing.as_png(score, classifier.class_names))
    return score
