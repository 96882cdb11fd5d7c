"""`input_fn` with a transform, on the photographs of the `loader` group. All give float32.

Each side is timed over whole epochs of one iterator that has started, as in a long training run.
"""

import math
from collections.abc import Callable, Iterator
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from PIL import Image

import tfrecord_mnist as tm

from benchmarks import samples, tuned
from benchmarks.harness import Result

BATCH, SMALL_COUNT, SHIFT, ROTATE, ZOOM = 128, 8192, 4, 15, 0.1
SHAPES = [(32, 32, 3), (28, 28, 1), (64, 64, 3)]
PHOTO_BATCH, LEAST_SECONDS = 64, 1.5


def _shifted(image: tf.Tensor) -> tf.Tensor:
    padded = tf.pad(image, [[SHIFT, SHIFT], [SHIFT, SHIFT], [0, 0]])
    return tf.image.random_flip_left_right(tf.image.random_crop(padded, image.shape))


def _warped(image: tf.Tensor) -> tf.Tensor:
    """Shifts, rotates and zooms in one step."""
    most = [math.radians(ROTATE), ZOOM, SHIFT, SHIFT]
    angle, zoom, right, down = tf.unstack(tf.random.uniform([4], -1, 1) * most)
    cos, sin, centre = tf.cos(angle) * (1 + zoom), tf.sin(angle) * (1 + zoom), image.shape[0] / 2
    across, along = centre * (1 - cos - sin) + right, centre * (1 + sin - cos) + down
    [warped] = tf.unstack(
        tf.raw_ops.ImageProjectiveTransformV3(
            images=image[None],
            transforms=[[cos, sin, across, -sin, cos, along, 0, 0]],
            output_shape=image.shape[:2],
            fill_value=0.0,
            interpolation="BILINEAR",
        )
    )
    return tf.image.random_flip_left_right(warped)


def _from_memory(images: np.ndarray, *, warps: bool) -> tuned.Variants:
    each: Callable = _warped if warps else _shifted
    share, fill = SHIFT / images.shape[1], {"fill_mode": "constant"}
    layers = [
        keras.layers.RandomFlip("horizontal"),
        keras.layers.RandomTranslation(share, share, interpolation="nearest", **fill),
    ]
    if warps:
        layers += [keras.layers.RandomRotation(ROTATE / 360, **fill)]
        layers += [keras.layers.RandomZoom(ZOOM, **fill)]

    def layered(batch: tf.Tensor, labels: tf.Tensor) -> tuple:
        batch, labels = tuned.scale(batch, labels)
        for layer in layers:
            batch = layer(batch, training=True)
        return batch, labels

    rows = tf.data.Dataset.from_tensor_slices((images, np.arange(len(images))))
    rows = rows.shuffle(len(images)).repeat()
    singly = rows.map(lambda image, label: (each(image), label), tuned.AUTOTUNE).batch(BATCH)
    batched = rows.batch(BATCH).map(layered, tuned.AUTOTUNE)
    return tuned.variants(singly.map(tuned.scale), "ops") | tuned.variants(batched, "layers")


def _seconds(ours: tf.data.Dataset, theirs: tuned.Variants, steps: int) -> tuple[float, float]:
    """Returns the time of our epoch, and that of the best variant of the baseline."""
    times = [tuned.epoch_seconds(each, steps, LEAST_SECONDS) for each in [ours, *theirs.values()]]
    return times[0], min(times[1:])


def small(
    path: Path, photos: list[Image.Image], shape: tuple[int, int, int], *, warps: bool
) -> Result:
    images = samples.tiles(photos, shape, SMALL_COUNT)
    tm.write_images(path, images, np.arange(SMALL_COUNT) % 10)
    transform = tm.Transform(shift=SHIFT, flip=True, rotate=ROTATE * warps, zoom=ZOOM * warps)
    ours = tm.input_fn(path, BATCH, num_epochs=None, transform=transform)
    seconds = _seconds(ours, _from_memory(images, warps=warps), SMALL_COUNT // BATCH)
    steps = "shift, flip, rotation and zoom" if warps else "shift and flip"
    what = f"`input_fn`, {steps}, {'x'.join(map(str, shape))}"
    against = "the faster of per-example ops and Keras layers"
    return Result(what, against, SMALL_COUNT, *seconds, 2 if warps else 5)


def _cropping(our_set: Path, their_set: Path, count: int) -> tuple[float, float]:
    ours = tm.input_fn(our_set, PHOTO_BATCH, num_epochs=None, transform=tuned.RECIPE)
    theirs = tuned.cropped_photos(their_set, count, PHOTO_BATCH, None)
    return _seconds(ours, theirs, count // PHOTO_BATCH)


def photos_of_usual_size(folder: Path, photos: list[Image.Image]) -> Result:
    path, count = samples.write_usual_photographs(folder, photos), samples.PHOTO_COUNT
    what = "`input_fn`, random crop to 224 and flip, 500x375 JPEG"
    return Result(what, "tuned tf.data", count, *_cropping(path, path, count), 1)


def large(folder: Path, photos: list[Image.Image]) -> Result:
    originals, shrunk = samples.write_large_photographs(folder, photos)
    seconds = _cropping(shrunk, originals, samples.LARGE_COUNT)
    what = "`input_fn`, the same, 12 megapixels stored with `--max_side 512`"
    note = "The files differ: tf.data reads the originals."
    return Result(what, "tuned tf.data", samples.LARGE_COUNT, *seconds, 15, note)


def measure(folder: Path) -> Iterator[Result | str]:
    if not samples.installed("skimage"):
        yield "- `skimage` is not installed, so all rows are missing."
        return
    photos = samples.photographs()
    for shape in SHAPES:
        yield small(folder / "small.tfrecords", photos, shape, warps=False)
    yield small(folder / "small.tfrecords", photos, SHAPES[0], warps=True)
    yield photos_of_usual_size(folder / "photos", photos)
    yield large(folder / "large", photos)
