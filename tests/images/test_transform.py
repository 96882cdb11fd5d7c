"""`Transform`, and what each of its steps does in `Loader`."""

import numpy as np
import pytest
from PIL import Image

import tfrecord_mnist as tm
from tfrecord_mnist.images import augmenting, codec, fitting
from tfrecord_mnist.images import transform as steps

from helpers import image_file, numbered_images


def smooth(height, width, depth=3):
    return fitting.resized(numbered_images(1, (5, 6, depth))[0], (height, width))


def results(path, images, count=1, dtype=np.uint8, **arguments):
    """Returns the transform's results for `count` epochs of some arrays or files."""
    tm.write_features(path, {"image": list(images)})
    options = {"shuffle": False, "num_epochs": count, "dtype": dtype}
    [(found, _)] = tm.Loader(path, 10_000, transform=tm.Transform(**arguments), **options)
    return found


def assert_close(found, expected, most):
    assert np.abs(found.astype(int) - expected).max() <= most


def test_a_transform_survives_json_and_its_repr():
    transform = tm.Transform(size=8, random_crop=[0.1, 1], mean=np.array([0.5]), std=[1, 2, 3])
    assert tm.Transform.from_json(transform.to_json()) == transform
    assert hash(eval(f"tm.{transform}")) == hash(transform)


@pytest.mark.parametrize(
    "given",
    [
        {"size": (8, 8, 3)},
        {"fit": "fill"},
        {"crop_fraction": 0},
        {"random_crop": 0.5},
        {"random_crop": (1, 0.5)},
        {"random_crop": (0.5, 1), "fit": "pad"},
        {"flip": 1},
        {"shift": 0.1},
        {"rotate": float("nan")},
        {"zoom": 1},
        {"std": 0},
        {"mean": []},
    ],
)
def test_a_wrong_argument_is_named(given):
    with pytest.raises(ValueError, match=f"^{next(iter(given))}"):
        tm.Transform(**given)


def test_fitting_crops_pads_or_stretches(tmp_path):
    image = numbered_images(1, (8, 16, 3))[0]
    fitted = {
        fit: results(tmp_path / f"{fit}.tfrecords", [image], size=size, fit=fit)[0]
        for fit, size in {"crop": 8, "pad": 16, "stretch": 8}.items()
    }
    np.testing.assert_array_equal(fitted["crop"], image[:, 4:12])
    np.testing.assert_array_equal(fitted["pad"], np.pad(image, ((4, 4), (0, 0), (0, 0))))
    assert_close(fitted["stretch"], image.reshape(8, 8, 2, 3).mean(2), 1)


@pytest.mark.parametrize("stored", [(375, 500), (500, 375), (100, 100)])
def test_random_crops_keep_their_share_and_proportions(stored):
    transform = tm.Transform(size=32, random_crop=(0.2, 0.7))
    draws = steps.Draws(*augmenting.draws_at(np.arange(5000), 1))
    top, left, height, width = steps.window(np, transform, draws, stored, (32, 32))
    shares, proportions = height * width / np.prod(stored), width / height

    assert (top.min(), left.min()) == (0, 0)
    assert ((top + height).max(), (left + width).max()) == stored
    assert [shares.min(), shares.max()] == pytest.approx([0.2, 0.7], abs=0.012)
    assert [proportions.min(), proportions.max()] == pytest.approx([3 / 4, 4 / 3], abs=0.025)


def test_draws_are_uniform_and_independent():
    draws = augmenting.draws_at(np.arange(20_000), 0, 0)
    both = np.vstack([draws, np.roll(draws, 1, 1), augmenting.draws_at(np.arange(20_000), 0, 1)])
    assert np.abs(np.corrcoef(both) - np.eye(len(both))).max() < 0.035
    assert np.abs(np.sort(draws) - np.linspace(0, 1, 20_000)).max() < 0.02


@pytest.mark.parametrize("as_file", [False, True])
def test_every_shift_and_flip_occurs_and_nothing_else(path, as_file):
    image = numbered_images(1, (5, 4, 3))[0]
    found = results(path, [image_file(image) if as_file else image], 400, shift=1, flip=True)
    padded = (np.pad(each, ((1, 1), (1, 1), (0, 0))) for each in (image, image[:, ::-1]))
    expected = {p[y : y + 5, x : x + 4].tobytes() for p in padded for y, x in np.ndindex(3, 3)}
    assert {each.tobytes() for each in found} == expected


def test_rotating_agrees_with_pillow(path):
    image = smooth(40, 50)
    found = results(path, [image], 4, rotate=30)
    angles = (steps.Draws(*augmenting.draws_at(np.arange(4), 0, 0)).angle - 0.5) * 60
    for each, angle in zip(found, angles, strict=True):
        turned = Image.fromarray(image).rotate(-angle, Image.Resampling.BILINEAR)
        assert_close(each[10:30, 12:38], np.asarray(turned)[10:30, 12:38], 1)


def test_a_tiny_zoom_leaves_the_shifts_and_flips_as_they_were(tmp_path):
    images, moves = numbered_images(20, (7, 6, 3)), {"shift": 9, "flip": True}
    warped = results(tmp_path / "a.tfrecords", images, 5, zoom=1e-7, **moves)
    np.testing.assert_array_equal(warped, results(tmp_path / "b.tfrecords", images, 5, **moves))


def test_brightness_scales_and_contrast_keeps_the_mean(tmp_path):
    image = np.array([[[80], [120]]], np.uint8)
    bright = results(tmp_path / "a.tfrecords", [image], 500, brightness=0.5)[:, 0, :, 0]
    sharp = results(tmp_path / "b.tfrecords", [image], 500, contrast=0.5)[:, 0, :, 0]
    assert [*bright.min(0), *bright.max(0)] == pytest.approx([40, 60, 120, 180], abs=1)
    assert (sharp[:, 0].min(), sharp[:, 0].max(), set(sharp.sum(1))) == (70, 90, {200})


@pytest.mark.parametrize("first", [False, True])
def test_mean_and_std_apply_to_each_channel(path, first):
    images, mean, std = numbered_images(3, (4, 5, 3)), [0.1, 0.2, 0.3], [0.5, 1, 2]
    tm.write_images(path, images, [0, 1, 2])
    transform = tm.Transform(mean=mean, std=std)
    [(found, rows)] = tm.Loader(path, transform=transform, channels_first=first)
    found = found.transpose(0, 2, 3, 1) if first else found
    np.testing.assert_allclose(found, (images[rows] / 255 - mean) / std, atol=1e-6)
    with pytest.raises(ValueError, match="float32"):
        tm.Loader(path, transform=transform, dtype=np.uint8)


@pytest.mark.parametrize("size", [(9, 9), (20, 31), (64, 40), (11, 60), (30, 16)])
def test_the_quick_resize_agrees_with_the_plain_one(size):
    image = numbered_images(1, (20, 31, 3))[0]
    found = fitting.quickly_resized(image, size, mirror=True)
    assert_close(found[:, ::-1], fitting.resized(image, size), 2)


@pytest.mark.parametrize("side", [40, 90, 200, 400])
@pytest.mark.parametrize("orientation", [None, 1, 6])
def test_a_jpeg_is_cropped_like_its_upright_pixels(tmp_path, side, orientation):
    exif = Image.Exif()
    exif[274] = orientation or 1
    options = {"exif": exif} if orientation else {}
    data = image_file(smooth(side, side * 3 // 2), "JPEG", quality=95, **options)
    recipe = {"size": 32, "random_crop": (0.3, 1), "flip": True}
    found = results(tmp_path / "a.tfrecords", [data], 8, **recipe)
    expected = results(tmp_path / "b.tfrecords", [codec.decode(data, "").shown], 8, **recipe)
    assert np.abs(found.astype(int) - expected).mean() < 4


def test_the_preview_draws_what_the_transform_gives(path, tmp_path):
    image = smooth(112, 150)
    found = results(path, [image], size=112, rotate=40)
    transform = tm.Transform(size=112, rotate=40, mean=0.5)
    tm.inspect(path, preview=tmp_path / "a.png", transform=transform)
    np.testing.assert_array_equal(
        np.asarray(Image.open(tmp_path / "a.png"))[34:146, 8:120], found[0]
    )
