"""The images in a folder, local or at a URL, and their classes as a model numbers them."""

import logging
from typing import NamedTuple

import numpy as np

from tfrecord_mnist import storage
from tfrecord_mnist.errors import DataError, first_few
from tfrecord_mnist.images.suffixes import is_picture_name
from tfrecord_mnist.images.targets import UNLABELLED
from tfrecord_mnist.remote import listings
from tfrecord_mnist.sources import image_classes, image_files, image_targets
from tfrecord_mnist.store.class_maps import ClassMap
from tfrecord_mnist.store.names import TEST, TRAIN, VALIDATION


class Labelled(NamedTuple):
    """Image files, their labels, and their split if it is one of several."""

    paths: list[str]
    labels: np.ndarray
    split: str | None


@listings.remembered()
def pictures_in(path: str) -> list[str]:
    """Returns the image files that a file or folder stands for; none if it holds something else."""
    path = storage.absolute(path) if storage.is_url(path) else path
    if not storage.is_folder(path):
        return [path] if is_picture_name(path) and storage.exists(path) else []
    return image_files.pictures_under(path)


def _model_label(label: int, name: str, known: list[str], folder: str) -> int:
    if label == UNLABELLED or known[label : label + 1] == [name]:  # Two may share a name.
        return label
    try:
        return image_classes.among({name}, known)[name]
    except DataError:
        raise DataError(
            f"The class {name!r} in {folder} is none of the model's ({first_few(known, 10)}). "
            "Rename it, or move its images away."
        ) from None


@listings.remembered()
def labelled_in(folder: str, class_names: ClassMap, outputs: int) -> Labelled:
    """Returns the images to score: a folder's test split, or else validation, or else all."""
    account, asked = image_files.Account(skip_bad=False), image_targets.Asked.checked(*[None] * 6)
    try:
        files, found, own_names = image_targets.find([folder], asked, account)
    except DataError as error:
        raise DataError(
            f"{error} For such flags, run convert_to_tfrecords and score that."
        ) from None
    for split in (TEST, VALIDATION, TRAIN):
        if split in found and (own := found[split].classes) is not None:
            break
    else:
        raise DataError(
            f"The images in {folder} have no classes, so they cannot be scored. Put them in a "
            "folder for each class, or use predict."
        )
    account.remarks.clear()  # Those are about converting. What is left says what was skipped.
    for note in account.notes:
        logging.getLogger("tfrecord_mnist").warning("%s", repr(note)[1:-1])
    known = [class_names.get(label, str(label)) for label in range(outputs)]
    distinct, which = np.unique(own, return_inverse=True)
    labels = [_model_label(n, own_names.get(n, str(n)), known, folder) for n in distinct.tolist()]
    paths = [files.path(name) for name in found[split].names.tolist()]
    return Labelled(paths, np.array(labels)[which], split if len(found) > 1 else None)
