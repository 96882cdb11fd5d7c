"""The images in a folder, local or at a URL, and their classes as a model numbers them."""

import logging
import os
from typing import NamedTuple

import numpy as np

from tfrecord_mnist import storage
from tfrecord_mnist.errors import DataError, first_few
from tfrecord_mnist.images.suffixes import is_picture_name
from tfrecord_mnist.images.targets import UNLABELLED
from tfrecord_mnist.remote import listings
from tfrecord_mnist.sources import image_classes, image_files, image_targets
from tfrecord_mnist.sources.kinds import ARCHIVE_SUFFIX
from tfrecord_mnist.store import recognising
from tfrecord_mnist.store.class_maps import ClassMap
from tfrecord_mnist.store.names import TEST, TRAIN, VALIDATION

_log = logging.getLogger("tfrecord_mnist")


class Labelled(NamedTuple):
    """Image files, their labels, and their split if it is one of several."""

    paths: list[str]
    labels: np.ndarray
    split: str | None


@listings.remembered()
def pictures_in(path: str, *, counting: bool = False) -> list[str]:
    """Returns the image files that a file, folder or glob stands for; none if it means records."""
    path = storage.absolute(path) if storage.is_url(path) else path
    if storage.is_folder(path):
        top = image_files.scan(os.fsencode(path))
        others = [name for each in top.walk() for name in each.others.tolist()]
        if top.count and others and counting:
            shown = first_few(map(repr, map(os.fsdecode, others)))
            _log.warning("Skipped files not named like images: %d (%s).", len(others), shown)
        return [os.path.join(path, os.fsdecode(name)) for name in top.all_pictures()]
    if not storage.exists(path):
        return sorted(filter(is_picture_name, storage.glob(path)))
    if ARCHIVE_SUFFIX.search(path):
        raise DataError(f"{path} is an archive. Unpack it, or convert it first.")
    return [path] if is_picture_name(path) or not recognising.among([path]) else []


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
        _log.warning("%s", repr(note)[1:-1])
    known = [class_names.get(label, str(label)) for label in range(outputs)]
    distinct, which = np.unique(own, return_inverse=True)
    labels = [_model_label(n, own_names.get(n, str(n)), known, folder) for n in distinct.tolist()]
    paths = [files.path(name) for name in found[split].names.tolist()]
    return Labelled(paths, np.array(labels)[which], split if len(found) > 1 else None)
