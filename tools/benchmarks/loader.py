"""`Loader` with a transform, on scikit-image's sample photographs. Every result is float32.

scikit-image, torchvision, DALI and SPDL are not among the project's dependencies. Install them
here, or in another environment whose Python TFRECORD_MNIST_PEERS names. That one needs the
package's dependencies too, but for TensorFlow.
"""

import itertools
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import tensorflow as tf
from PIL import Image

import tfrecord_mnist as tm

from benchmarks import tuned
from benchmarks.harness import SCRIPTS, Result, run

PEERS = os.environ.get("TFRECORD_MNIST_PEERS", sys.executable)
PHOTOS = ["astronaut.png", "chelsea.png", "coffee.png", "ihc.png", "motorcycle_left.png"]
PHOTOS += ["motorcycle_right.png", "hubble_deep_field.jpg", "rocket.jpg"]
BATCH, COUNT, SMALL_COUNT, LARGE_COUNT = 64, 1024, 16_384, 128
RECIPE = tm.Transform(size=224, random_crop=(0.08, 1.0), flip=True)
CROP = "`Loader`, random crop to 224 and flip, 500x375 JPEG"
NAMES = {"torchvision": "DataLoader with torchvision", "nvidia.dali": "DALI on the CPU"}


def _installed(module: str) -> bool:
    return not subprocess.run([PEERS, "-c", f"import {module}"], capture_output=True).returncode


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


def _tuned(path: Path) -> tuned.Variants:
    def example(record: tf.Tensor) -> tuple:
        parsed = tf.io.parse_single_example(record, {"image": tuned.BYTES, "label": tuned.LABEL})
        begin, size, _ = tf.image.sample_distorted_bounding_box(
            tf.image.extract_jpeg_shape(parsed["image"]),
            tf.zeros([0, 0, 4]),
            min_object_covered=0,
            area_range=RECIPE.random_crop,
            max_attempts=10,
            use_image_if_no_bounding_boxes=True,
        )
        window = tf.concat([begin[:2], size[:2]], 0)
        image = tf.image.resize(tf.io.decode_and_crop_jpeg(parsed["image"], window, 3), RECIPE.size)
        return tf.image.random_flip_left_right(image) * (1 / 255), parsed["label"]

    records = tuned.records([str(path)]).shuffle(COUNT)
    return tuned.variants(records.map(example, tuned.AUTOTUNE).batch(BATCH))


def _ours(path: Path) -> Callable[[], int]:
    loader = tm.Loader(path, BATCH, transform=RECIPE, preload=False)  # tf.data streams too.
    return lambda: sum(1 for _ in loader)


def _race(job: str, path: Path, *peers: str) -> dict[str, float]:
    root = str(Path(tm.__file__).parent.parent)
    script = [str(SCRIPTS / "loader_peers.py"), root, job, str(path), str(BATCH)]
    return json.loads(run([PEERS, *script, *peers]).splitlines()[-1])


def small(folder: Path, photos: list[Image.Image]) -> Iterator[Result]:
    tiles = [np.asarray(each.resize((128, 128))).reshape(4, 32, 4, 32, 3) for each in photos]
    images = np.concatenate([each.swapaxes(1, 2).reshape(-1, 32, 32, 3) for each in tiles])
    path, rows = folder / "small.tfrecords", np.arange(SMALL_COUNT)
    tm.write_images(path, images[rows % len(images)], rows % 10)
    times = _race("shift", path, "torchvision")
    what, against = "`Loader`, shift and flip, 32x32x3", NAMES["torchvision"]
    yield Result(what, against, SMALL_COUNT, times["ours"], times["torchvision"], 10)


def against_peers(path: Path, peers: list[str]) -> Iterator[Result]:
    times = _race("crop", path, *peers)
    for peer in peers:
        target = 2 if peer == "torchvision" else None
        yield Result(CROP, NAMES.get(peer, "SPDL"), COUNT, times["ours"], times[peer], target)


def against_tf_data(path: Path) -> Result:
    return tuned.compare(CROP, _ours(path), _tuned(path), COUNT, 1.5, rounds=3)


def large(folder: Path, photos: list[Image.Image]) -> Result:
    originals = _save([_mosaic(photos[at:] + photos[:at]) for at in (0, 3)], folder, LARGE_COUNT)
    tm.convert(folder.with_name("shrunk"), source=folder, max_side=512, validation_size=0)
    shrunk = folder.with_name("shrunk") / "train.tfrecords"
    what = "`Loader`, the same, 12 megapixels stored with `--max_side 512`"
    result = tuned.compare(what, _ours(shrunk), _tuned(originals), LARGE_COUNT, 15, rounds=3)
    return Result(**vars(result) | {"note": "The files differ: tf.data reads the originals."})


def write_photos(folder: Path, photos: list[Image.Image]) -> Path:
    return _save(
        [each.resize((500, 375), Image.Resampling.LANCZOS) for each in photos], folder, COUNT
    )


def measure(folder: Path) -> Iterator[Result | str]:
    modules = ["skimage", "torchvision", "nvidia.dali", "spdl.io"]
    missing = [module for module in modules if not _installed(module)]
    yield from (f"- `{module}` is not installed, so its rows are missing." for module in missing)
    if "skimage" in missing:
        return
    photos = photographs()
    if "torchvision" not in missing:
        yield from small(folder, photos)
    path = write_photos(folder / "photos", photos)
    yield from against_peers(path, [module for module in modules[1:] if module not in missing])
    yield against_tf_data(path)
    yield large(folder / "large", photos)
