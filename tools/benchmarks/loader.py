"""`Loader` with a transform, on scikit-image's sample photographs. Every result is float32.

scikit-image, torchvision, DALI and SPDL are not among the project's dependencies. Install them
here, or in another environment whose Python TFRECORD_MNIST_PEERS names. That one needs the
package's dependencies too, but for TensorFlow.
"""

import json
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image

import tfrecord_mnist as tm

from benchmarks import samples, tuned
from benchmarks.harness import SCRIPTS, Result, run

BATCH, SMALL_COUNT = 64, 16_384
CROP = "`Loader`, random crop to 224 and flip, 500x375 JPEG"
NAMES = {"torchvision": "DataLoader with torchvision", "nvidia.dali": "DALI on the CPU"}


def _ours(path: Path) -> Callable[[], int]:
    loader = tm.Loader(path, BATCH, transform=tuned.RECIPE, preload=False)  # tf.data streams too.
    return lambda: sum(1 for _ in loader)


def _race(job: str, path: Path, *peers: str) -> dict[str, float]:
    root = str(Path(tm.__file__).parent.parent)
    script = [str(SCRIPTS / "loader_peers.py"), root, job, str(path), str(BATCH)]
    return json.loads(run([samples.PEERS, *script, *peers]).splitlines()[-1])


def small(folder: Path, photos: list[Image.Image]) -> Iterator[Result]:
    path, images = folder / "small.tfrecords", samples.tiles(photos, (32, 32, 3), SMALL_COUNT)
    tm.write_images(path, images, np.arange(SMALL_COUNT) % 10)
    times = _race("shift", path, "torchvision")
    what, against = "`Loader`, shift and flip, 32x32x3", NAMES["torchvision"]
    yield Result(what, against, SMALL_COUNT, times["ours"], times["torchvision"], 10)


def against_peers(path: Path, peers: list[str]) -> Iterator[Result]:
    times = _race("crop", path, *peers)
    for peer in peers:
        target = 2 if peer == "torchvision" else None
        yield Result(
            CROP, NAMES.get(peer, "SPDL"), samples.PHOTO_COUNT, times["ours"], times[peer], target
        )


def against_tf_data(path: Path) -> Result:
    theirs = tuned.cropped_photos(path, samples.PHOTO_COUNT, BATCH, 1)
    return tuned.compare(CROP, _ours(path), theirs, samples.PHOTO_COUNT, 1.5, rounds=3)


def large(folder: Path, photos: list[Image.Image]) -> Result:
    originals, shrunk = samples.write_large_photographs(folder, photos)
    theirs = tuned.cropped_photos(originals, samples.LARGE_COUNT, BATCH, 1)
    what = "`Loader`, the same, 12 megapixels stored with `--max_side 512`"
    result = tuned.compare(what, _ours(shrunk), theirs, samples.LARGE_COUNT, 15, rounds=3)
    return Result(**vars(result) | {"note": "The files differ: tf.data reads the originals."})


def measure(folder: Path) -> Iterator[Result | str]:
    modules = ["skimage", "torchvision", "nvidia.dali", "spdl.io"]
    missing = [module for module in modules if not samples.installed(module)]
    yield from (f"- `{module}` is not installed, so its rows are missing." for module in missing)
    if "skimage" in missing:
        return
    photos = samples.photographs()
    if "torchvision" not in missing:
        yield from small(folder, photos)
    path = samples.write_usual_photographs(folder / "photos", photos)
    yield from against_peers(path, [module for module in modules[1:] if module not in missing])
    yield against_tf_data(path)
    yield large(folder / "large", photos)
