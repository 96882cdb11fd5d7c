"""Two tiny trained models that the tests share. Do not change their folders."""

import numpy as np
import pytest

import tfrecord_mnist as tm
from tfrecord_mnist.cli import main

from helpers import write_stripes


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A directory of colour stripes on noise, and what `train` made of it."""
    folder = write_stripes(tmp_path_factory.mktemp("stripes"))
    return folder, tm.train(folder, steps=12, batch_size=32)


@pytest.fixture(scope="session")
def bars():
    """Light 12x12 bars on black, and their labels: 0 for lying, 1 for standing."""
    random = np.random.default_rng(0)
    images, labels = np.zeros((64, 12, 12, 1), np.uint8), np.arange(64) % 2
    for image, label in zip(images, labels, strict=True):
        at = random.integers(3, 8)
        (image.swapaxes(0, 1) if label else image)[at : at + 2, 2:10] = 255
    return images, labels


@pytest.fixture(scope="session")
def bars_model(bars, tmp_path_factory):
    """The file of a model that the accurate recipe made of them. It has no class names."""
    folder = tmp_path_factory.mktemp("bars")
    tm.write_images(folder / "train.tfrecords", *bars)
    return tm.train(folder, recipe="accurate", steps=25, batch_size=32).path


@pytest.fixture
def command(capsys):
    """Runs `tfrecord_mnist` in this process, and returns the lines that it prints."""

    def run(*arguments):
        status, said = main.main(list(map(str, arguments))), capsys.readouterr()
        assert status == 0, said.err
        return said.out.splitlines()

    return run
