"""The data that the benchmarks run on."""

import io
import itertools
import os
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

import tfrecord_mnist as tm

from benchmarks.harness import run

MNIST_SHAPE = (28, 28, 1)
PEERS = os.environ.get("TFRECORD_MNIST_PEERS", sys.executable)
PHOTOS = ["astronaut.png", "chelsea.png", "coffee.png", "ihc.png", "motorcycle_left.png"]
PHOTOS += ["motorcycle_right.png", "hubble_deep_field.jpg", "rocket.jpg"]
PHOTO_COUNT, LARGE_COUNT = 1024, 128


def mnist() -> tuple[np.ndarray, np.ndarray]:
    """Returns the 60,000 training images and their labels."""
    train = tm.read_data_sets(
        "/nonexistent", dtype=np.uint8, reshape=False, validation_size=0
    ).train
    return train.images, train.labels.astype(np.int64)


def noise(count: int, shape: tuple[int, ...], classes: int = 1000) -> tuple[np.ndarray, np.ndarray]:
    draw = np.random.default_rng(0)
    return draw.integers(0, 256, (count, *shape), np.uint8), draw.integers(0, classes, count)


def _file(image: Image.Image, kind: str) -> bytes:
    file = io.BytesIO()
    image.save(file, kind, quality=90)
    return file.getvalue()


def write_pngs(path: Path, count: int) -> None:
    images, labels = mnist()
    files = [_file(Image.fromarray(image[..., 0]), "PNG") for image in images[:count]]
    tm.write_features(path, {"image": files, "label": labels[:count]})


def write_photos(path: Path, count: int) -> None:
    """Writes JPEG files of about 500 x 375: smooth noise, which compresses like a photo."""
    sizes = [(500 - 3 * n, 375 + 2 * n) for n in range(20)]
    files = [
        _file(Image.fromarray(pixels).resize(size, Image.Resampling.BICUBIC), "JPEG")
        for pixels, size in zip(noise(20, (45, 60, 3))[0], sizes, strict=True)
    ]
    tm.write_features(
        path, {"image": [files[n % 20] for n in range(count)], "label": np.arange(count) % 7}
    )


def write_in_mixed_key_order(path: Path, images: np.ndarray, labels: np.ndarray) -> None:
    import tensorflow as tf

    def entry(key: str, **value: dict) -> bytes:
        return tf.train.Features(feature={key: value}).SerializeToString()

    sizes = [
        entry(k, int64_list={"value": [v]})
        for k, v in zip(["height", "width", "depth"], MNIST_SHAPE, strict=True)
    ]
    shuffle = random.Random(0).shuffle
    with tf.io.TFRecordWriter(str(path)) as writer:
        for image, label in zip(images, labels.tolist(), strict=True):
            entries = [
                *sizes,
                entry("label", int64_list={"value": [label]}),
                entry("image_raw", bytes_list={"value": [image.tobytes()]}),
            ]
            shuffle(entries)
            # One bytes value has the tag and length that wrap an Example's features.
            writer.write(tf.train.BytesList(value=[b"".join(entries)]).SerializeToString())


def vectors(count: int, size: int) -> dict[str, np.ndarray]:
    draw = np.random.default_rng(0)
    return {
        "vector": draw.random((count, size), np.float32),
        "label": draw.integers(0, 1000, count),
    }


def ragged(count: int) -> dict[str, list]:
    """Returns 1 to 40 token numbers, 0 to 8 scores and a label per example."""
    draw = np.random.default_rng(0)
    return {
        "tokens": [draw.integers(0, 30_000, size) for size in draw.integers(1, 41, count)],
        "scores": [draw.random(size, np.float32) for size in draw.integers(0, 9, count)],
        "label": draw.integers(0, 10, count).tolist(),
    }


def installed(module: str) -> bool:
    """Says whether the Python that runs the other libraries has one."""
    check = f"import importlib.util as u; u.find_spec({module!r}).name"
    return not subprocess.run([PEERS, "-c", check], capture_output=True).returncode


def photographs() -> list[Image.Image]:
    folder = Path(run([PEERS, "-c", "import skimage.data as d; print(d.data_dir)"]).strip())
    return [Image.open(folder / name).convert("RGB") for name in PHOTOS]


def _save(images: list[Image.Image], folder: Path, count: int) -> Path:
    """Fills two class folders with JPEG files, and returns the set that holds them as they are."""
    paths = [folder / "ab"[number % 2] / f"{number}.jpg" for number in range(count)]
    for number, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        if number < len(images):
            images[number].save(path, quality=93)
        else:
            os.link(paths[number % len(images)], path)
    features = {"image": [path.read_bytes() for path in paths], "label": np.arange(count) % 2}
    tm.write_features(folder.with_suffix(".tfrecords"), features)
    return folder.with_suffix(".tfrecords")


def _mosaic(photos: list[Image.Image]) -> Image.Image:
    """Returns 12 megapixels with as much detail as the photographs have, which enlarging lacks."""
    mosaic = Image.new("RGB", (4000, 3000))
    places = itertools.product(range(0, 4000, 450), range(0, 3000, 300))
    for place, photo in zip(places, itertools.cycle(photos)):
        mosaic.paste(photo, place)
    return mosaic


def tiles(photos: list[Image.Image], shape: tuple[int, int, int], count: int) -> np.ndarray:
    side, _, depth = shape
    whole = [each.convert("RGB" if depth == 3 else "L").resize((4 * side,) * 2) for each in photos]
    parts = np.array(whole).reshape(-1, 4, side, 4, side, depth).swapaxes(2, 3).reshape(-1, *shape)
    return parts[np.arange(count) % len(parts)]


def write_usual_photographs(folder: Path, photos: list[Image.Image]) -> Path:
    resized = [each.resize((500, 375), Image.Resampling.LANCZOS) for each in photos]
    return _save(resized, folder, PHOTO_COUNT)


def write_large_photographs(folder: Path, photos: list[Image.Image]) -> tuple[Path, Path]:
    """Returns a set of 12-megapixel files as they are, and one stored with `max_side=512`."""
    originals = _save([_mosaic(photos[at:] + photos[:at]) for at in (0, 3)], folder, LARGE_COUNT)
    tm.convert(folder.with_name("shrunk"), source=folder, max_side=512, validation_size=0)
    return originals, folder.with_name("shrunk") / "train.tfrecords"
