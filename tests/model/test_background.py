"""Dark ink on paper, for a model that knows light on black."""

import keras
import numpy as np
import pytest

import tfrecord_mnist as tm
from tfrecord_mnist.model import background, preparation

from helpers import image_file

SLOPE = np.linspace(0.9, 0.5, 28, dtype=np.float32)[:, None]
VIGNETTE = np.float32(0.9 - 0.1 * (np.mgrid[-1:1:28j, -1:1:28j] ** 2).sum(axis=0))[..., None]


@pytest.fixture(scope="module")
def digits(mnist):
    return next(iter(tm.Loader(mnist / "test.tfrecords", 10_000, shuffle=False)))[0]


@pytest.mark.parametrize(
    ("paper", "ink"), [(1, 1), (0.6, 0.5), (0.75, 0.15), (SLOPE, 0.4), (VIGNETTE, 0.1), (1, 0.03)]
)
def test_ink_on_any_paper_becomes_the_digit_again(digits, paper, ink):
    found, inverted = background.matched(paper - ink * digits[:300], 0)

    assert inverted.all()
    assert np.abs(found - digits[:300]).mean(axis=(1, 2, 3)).max() < 0.02


def test_a_model_of_dark_on_light_gets_the_reverse(digits):
    some = digits[:300]
    assert (background.common_to([some]), background.common_to([1 - some])) == (0, 1)

    found, inverted = background.matched(np.concatenate([some / 2, 1 - some]), 1)

    assert inverted.tolist() == [True] * 300 + [False] * 300
    np.testing.assert_allclose(found, 1 - np.concatenate([some, some]), atol=0.02)


def test_other_images_stay_as_they_are(digits):
    noise = np.random.default_rng(0).random((50, 28, 28, 1), np.float32)
    images = np.concatenate([digits, 0.4 + digits[:50] / 2, noise, np.ones_like(noise)])

    found, inverted = background.matched(images, 0)

    assert not inverted.any() and np.array_equal(found, images)


def test_a_set_without_one_dark_or_light_background_has_none(digits):
    some, noise = digits[:200], np.random.default_rng(0).random((50, 28, 28, 3))
    for batches in ([noise], [0.5 + some / 2], [some, 1 - some[:1]]):
        assert background.common_to(batches) is None


def test_predict_inverts_says_so_once_and_can_be_told_not_to(bars, bars_model, tmp_path, caplog):
    images, labels = bars
    on_paper = 200 - images // 4
    (tmp_path / "a.png").write_bytes(image_file(on_paper[0].repeat(9, 0).repeat(7, 1)))
    tm.write_images(tmp_path / "paper.tfrecords", on_paper, labels)
    inputs = [images, tmp_path / "a.png", on_paper, tmp_path / "paper.tfrecords"]

    found = list(tm.predict(bars_model, inputs))

    assert [each.label for each in found] == [*labels, labels[0], *labels, *labels]
    assert [each.inverted for each in found] == [False] * 64 + [True] * 129
    assert caplog.text.count("Inverting") == 1 and "a.png" in caplog.text
    assert not any(each.inverted for each in tm.predict(bars_model, on_paper, invert=False))


def test_a_model_that_keras_has_loaded_still_inverts(bars, bars_model):
    found = tm.predict(keras.saving.load_model(bars_model), 255 - bars[0])

    assert [each.label for each in found] == list(bars[1])


def test_an_image_that_cannot_be_inverted_is_named(bars, bars_model, caplog):
    noise = np.random.default_rng(0).integers(100, 256, bars[0].shape, np.uint8)

    assert not any(each.inverted for each in tm.predict(bars_model, noise))
    assert caplog.text.count("lack the dark background") == 1


def test_a_thin_line_in_a_jpeg_file_stays_whole():
    page = np.full((600, 600, 1), 255, np.uint8)
    page[np.arange(600), 100 + np.arange(600) // 2] = 0
    prepared = preparation.Preparation().applied(image_file(page, "JPEG", quality=95), (28, 28, 1))

    ink = (1 - prepared[1:-1]).sum(axis=1)

    assert ink.min() > 0.6 * ink.max()


def test_evaluate_inverts_as_predict_does(bars, bars_model, path, command):
    tm.write_images(path, 255 - bars[0], bars[1])

    assert command("evaluate", path, "--model", bars_model)[-1] == "accuracy 1.0000"
    assert command("evaluate", path, "--model", bars_model, "--no-invert")[-1] < "accuracy 0.9"


def test_a_model_without_one_background_inverts_nothing(trained, bars):
    assert not any(each.inverted for each in tm.predict(trained[1], [bars[0], 255 - bars[0]]))
