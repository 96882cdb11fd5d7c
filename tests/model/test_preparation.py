"""Augmentation in training, and the same preparation of images ever after."""

import gzip
from pathlib import Path

import keras
import numpy as np
import pytest

import tfrecord_mnist as tm
from tfrecord_mnist.model import preparation, train
from tfrecord_mnist.model.classifier import Classifier
from tfrecord_mnist.store.shards import ShardSet

from helpers import image_file, stripes


class Asked(Exception):
    pass


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], {}),
        (["--recipe=accurate"], {"shift": 2, "rotate": 11, "zoom": 0.1}),
        (["--recipe=accurate", "--flip", "--rotate=0"], {"shift": 2, "zoom": 0.1, "flip": True}),
        (
            ["--recipe=accurate", '--transform={"shift": 1}', "--contrast=0.5"],
            {"fit": "crop", "size": 8, "shift": 1, "contrast": 0.5},
        ),
    ],
)
def test_flags_change_the_recipes_augmentation(trained, command, monkeypatch, flags, expected):
    def input_fn(*_, transform, **options):
        raise Asked(transform)

    monkeypatch.setattr(train, "input_fn", input_fn)
    with pytest.raises(Asked) as asked:
        command("train", "--directory", trained[0], *flags)

    assert asked.value.args == (tm.Transform(**{"fit": "stretch"} | expected),)


def test_every_route_crops_and_normalises_as_the_models_file_says(tmp_path, path):
    down, across = np.mgrid[:16, :24]
    images = np.uint8([np.dstack([down * n, across * 9, down * 0 + 20 * n]) for n in range(4, 10)])
    tm.write_images(path, images, np.arange(6) % 2)
    tm.write_features(tmp_path / "files.tfrecords", {"image": list(map(image_file, images))})
    for number, image in enumerate(images):
        (tmp_path / f"{number}.png").write_bytes(image_file(image))
    transform = tm.Transform(size=4, crop_fraction=0.5, mean=0.4, std=0.2, flip=True)
    with pytest.raises(ValueError, match="only one"):
        tm.train(tmp_path, transform=transform, image_size=5)
    model = tm.train(tmp_path, transform=transform, image_size="4x4x1", steps=1).path

    centre = tm.Transform(size=4, crop_fraction=0.5)
    expected, _ = next(iter(tm.Loader(path, shuffle=False, transform=centre)))
    expected = expected @ np.float32([[0.299], [0.587], [0.114]])
    classifier = Classifier(model, invert=True)
    for [batch] in (
        classifier.records(ShardSet.of(path)),
        classifier.records(ShardSet.of(tmp_path / "files.tfrecords")),
        classifier.files([str(tmp_path / f"{number}.png") for number in range(6)]),
        classifier.arrays([images], iter(range(6))),
        classifier.arrays([images / 255], iter(range(6))),
    ):
        np.testing.assert_allclose(batch.images, expected, atol=2 / 255)
    first = keras.saving.load_model(model).layers[0]
    np.testing.assert_allclose(first(expected), (expected - 0.4) / 0.2, atol=1e-5)


def test_a_jpeg_file_is_cropped_as_its_record_is(path):
    data = image_file(stripes(1)[0][0].repeat(9, 0).repeat(13, 1), "JPEG")
    tm.write_features(path, {"image": [data]})
    [([expected], _)] = tm.Loader(path, transform=tm.Transform(size=12, crop_fraction=0.8))
    cropping = preparation.Preparation(fit="crop", crop_fraction=0.8)

    assert np.allclose(cropping.applied(data, (12, 12, 3)), expected)
    with pytest.raises(tm.DataError, match=r"a\.jpg"):
        cropping.applied(data[:-99], (12, 12, 1), "a.jpg")


def test_padding_keeps_the_whole_image():
    padded = preparation.Preparation(fit="pad").applied(np.full((2, 4, 3), 255, "u1"), (4, 4, 1))
    assert padded[..., 0].tolist() == [[0] * 4, [1] * 4, [1] * 4, [0] * 4]


def test_a_model_of_unscaled_floats_takes_only_those(tmp_path, path):
    images = np.random.default_rng(0).normal(0, 50, (4, 3, 5, 1)).astype(np.float32)
    tm.write_features(path, {"image": images, "label": [0, 1, 0, 1]})
    model = tm.train(tmp_path, steps=1).path

    found = [each.probability for each in tm.predict(model, [images, path])]
    assert found[:4] == pytest.approx(found[4:])
    with pytest.raises(tm.DataError, match="floats beyond 0 to 1"):
        list(tm.predict(model, np.zeros((3, 5), np.uint8)))


def test_a_model_of_release_0_2_0_predicts_as_it_did(tmp_path):
    """That release trained and saved it, with most units zeroed so that it packs small."""
    pytest.importorskip("keras", minversion="3.16")  # An older one cannot load what it saved.
    packed = Path(__file__).with_name("model_0.2.0.keras.gz").read_bytes()
    (tmp_path / "model.keras").write_bytes(gzip.decompress(packed))

    found = list(tm.predict(tmp_path, stripes(4, seed=9)[0]))

    assert [each.class_name for each in found] == ["blue", "red", "green", "blue"]
    said_then = [0.90394, 0.9188, 0.93902, 0.91776]
    assert [each.probability for each in found] == pytest.approx(said_then, abs=1e-4)


def test_a_preparation_that_is_not_understood_is_refused():
    model = tm.build_cnn((4, 4, 1))
    model.name = "tfrecord_mnist_cnn-fold-1.000000"
    with pytest.raises(tm.DataError, match="from a newer release"):
        tm.predict(model, [])


@pytest.mark.parametrize("fields", [(), ("crop", 0.875, 0.0), ("pad", 1.0, 0.9961, True)])
def test_a_name_gives_back_its_preparation(fields):
    prepared = preparation.Preparation(*fields)
    assert preparation.Preparation.named(prepared.name) == prepared
