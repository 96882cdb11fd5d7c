"""The data that the benchmarks run on. None of it needs TensorFlow."""

import io
import itertools
import os
from pathlib import Path

import numpy as np
from PIL import Image

import tfrecord_mnist as tm

from benchmarks.harness import PEERS, run

MNIST_SHAPE, CIFAR_SHAPE = (28, 28, 1), (32, 32, 3)
CROP = tm.Transform(size=224, random_crop=(0.08, 1.0), flip=True)
_PHOTOS = ["astronaut.png", "chelsea.png", "coffee.png", "ihc.png", "motorcycle_left.png"]
_PHOTOS += ["motorcycle_right.png", "hubble_deep_field.jpg", "rocket.jpg"]


def mnist(count: int = 60_000) -> tuple[np.ndarray, np.ndarray]:
    """Returns the training images and their labels, repeated if need be."""
    options = {"dtype": np.uint8, "reshape": False, "validation_size": 0}
    train = tm.read_data_sets("/nonexistent", **options).train
    rows = np.arange(count) % len(train.images)
    return train.images[rows], train.labels[rows].astype(np.int64)


def noise(count: int, shape: tuple[int, ...], classes: int = 10) -> tuple[np.ndarray, np.ndarray]:
    """Returns random images and labels. The images repeat, which no reader can tell."""
    draw = np.random.default_rng(0)
    some = draw.integers(0, 256, (min(count, 1 + 2**24 // np.prod(shape)), *shape), np.uint8)
    return some[np.arange(count) % len(some)], draw.integers(0, classes, count)


def vectors(count: int, size: int = 128) -> dict[str, np.ndarray]:
    draw = np.random.default_rng(0)
    return {"vector": draw.random((count, size), np.float32), "label": draw.integers(0, 10, count)}


def table(count: int, width: int) -> dict[str, np.ndarray]:
    columns = np.random.default_rng(0).random((width, count), np.float32)
    return {f"x{number}": column for number, column in enumerate(columns)}


def ragged(count: int) -> dict[str, list]:
    """Returns 1 to 40 token numbers, 0 to 8 scores and a label per example."""
    draw = np.random.default_rng(0)

    def lists(values: np.ndarray, least: int) -> list[np.ndarray]:
        sizes = draw.integers(least, values.shape[1] + 1, count).tolist()
        return [row[:size] for row, size in zip(values, sizes, strict=True)]

    return {
        "tokens": lists(draw.integers(0, 30_000, (count, 40)), 1),
        "scores": lists(draw.random((count, 8), np.float32), 0),
        "label": draw.integers(0, 10, count).tolist(),
    }


def write(path: Path, data: tuple | dict, **options: object) -> tm.Written:
    """Writes images with their labels, or columns."""
    if isinstance(data, dict):
        return tm.write_features(path, data, **options)
    return tm.write_images(path, *data, **options)


def _file(image: Image.Image, kind: str) -> bytes:
    image.save(file := io.BytesIO(), kind, quality=93)
    return file.getvalue()


def _repeated(files: list[bytes], count: int) -> dict:
    images = [files[number % len(files)] for number in range(count)]
    return {"image": images, "label": np.arange(count) % 2}


def pngs(count: int) -> dict:
    """Returns digits as PNG files, with labels."""
    images, labels = mnist(min(count, 5000))
    files = [_file(Image.fromarray(image[..., 0]), "PNG") for image in images]
    return _repeated(files, count) | {"label": np.resize(labels, count)}


def _photographs() -> list[Image.Image]:
    folder = Path(run([PEERS, "-c", "import skimage.data as d; print(d.data_dir)"]).strip())
    return [Image.open(folder / name).convert("RGB") for name in _PHOTOS]


def photos(count: int) -> dict:
    """Returns scikit-image's photographs as JPEG files of 500 x 375, with labels."""
    resized = [each.resize((500, 375), Image.Resampling.LANCZOS) for each in _photographs()]
    return _repeated([_file(each, "JPEG") for each in resized], count)


def camera_photos(count: int) -> dict:
    """Returns a mosaic of them in 12 megapixels, which has the detail that enlarging lacks."""
    mosaic = Image.new("RGB", (4000, 3000))
    places = itertools.product(range(0, 4000, 450), range(0, 3000, 300))
    for place, photo in zip(places, itertools.cycle(_photographs())):
        mosaic.paste(photo, place)
    return _repeated([_file(mosaic, "JPEG")], count)


def write_class_folders(folder: Path, data: dict, suffix: str) -> Path:
    """Saves image files in a folder for each label. Equal files are hard links."""
    saved: dict[bytes, Path] = {}
    for label in set(data["label"]):
        (folder / str(label)).mkdir(parents=True)
    for number, (image, label) in enumerate(zip(data["image"], data["label"], strict=True)):
        path = folder / str(label) / f"{number}{suffix}"
        if image in saved:
            os.link(saved[image], path)
        else:
            saved.setdefault(image, path).write_bytes(image)
    return folder
