"""The copy of MNIST that ships in the package."""

import dataclasses
import os

from tfrecord_mnist.sources import base, idx

FOLDER = os.path.join(os.path.dirname(__file__), "mnist")


def open_mnist() -> base.Source:
    source = idx.open_folder(FOLDER)
    if source is None:
        raise FileNotFoundError(f"{FOLDER} has lost its MNIST files. Install the package again.")
    description = "the MNIST bundled with tfrecord_mnist"
    return dataclasses.replace(source, description=description, bundled=True)
