"""`Transform` in `input_fn`, and in `Loader` where the baseline is tf.data."""

import math
from collections.abc import Callable
from functools import partial

import keras
import numpy as np
import tensorflow as tf

import tfrecord_mnist as tm

from benchmarks import samples, tuned
from benchmarks.harness import Bench, Case, Result, timed

SHIFT, ROTATE, ZOOM, PHOTO_BATCH = 4, 15, 0.1, 64
CROPPING = "random crop and flip of 500x375 JPEG files"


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


def _from_memory(images: np.ndarray, *, warps: bool) -> list[tf.data.Dataset]:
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
    singly = rows.map(lambda image, label: (each(image), label), tuned.AUTOTUNE).batch(128)
    batched = rows.batch(128).map(layered, tuned.AUTOTUNE)
    return [singly.map(tuned.scale), batched]


def _small(name: str, shape: tuple[int, int, int], *, warps: bool = False) -> Case:
    def measure(bench: Bench) -> Result:
        images, labels = samples.noise(bench.size(8192), shape)
        tm.write_images(bench.path, images, labels)
        transform = tm.Transform(shift=SHIFT, flip=True, rotate=ROTATE * warps, zoom=ZOOM * warps)
        ours = tm.input_fn(bench.path, num_epochs=None, transform=transform)
        return tuned.race(bench, ours, *_from_memory(images, warps=warps), count=len(images))

    steps = "shift, flip, rotation and zoom" if warps else "shift and flip"
    what = f"`input_fn`: {steps} of {'x'.join(map(str, shape))} images"
    return Case(name, what, "the faster of per-example ops and Keras layers", measure)


def _cropping(bench: Bench, *, shrunk: bool = False) -> Result:
    data = samples.camera_photos(bench.size(128, 8)) if shrunk else samples.photos(bench.size(1024))
    count, path = samples.write(bench.path, data).count, bench.path
    if shrunk:
        source = samples.write_class_folders(bench.folder / "photos", data, ".jpg")
        tm.convert(bench.folder / "shrunk", source, max_side=512, validation_size=0)
        path = bench.folder / "shrunk" / "train.tfrecords"
    size = 8 if shrunk else PHOTO_BATCH
    ours = tm.input_fn(path, size, num_epochs=None, transform=samples.CROP, preload=False)
    theirs = tuned.Plain(bench.path, size).cropped_photos()
    return tuned.race(bench, ours, theirs, count=count, batch_size=size)


def _loader(bench: Bench) -> Result:
    count = samples.write(bench.path, samples.photos(bench.size(2048))).count
    loader = tm.Loader(bench.path, PHOTO_BATCH, transform=samples.CROP, preload=False)
    variants = tuned.variants(tuned.Plain(bench.path, PHOTO_BATCH).cropped_photos())
    theirs = [tuned.epochs(bench, each, count // PHOTO_BATCH) for each in variants]
    return bench.race(timed(lambda: sum(1 for _ in loader)), *theirs, count=count)


CASES = [
    _small("shift", (32, 32, 3)),
    _small("shift_grey", (28, 28, 1)),
    _small("shift_64", (64, 64, 3)),
    _small("warp", (32, 32, 3), warps=True),
    Case("photos", f"`input_fn`: {CROPPING}", tuned.NAME, _cropping),
    Case("photos_loader", f"`Loader`: {CROPPING}", tuned.NAME, _loader),
    Case(
        "photos_shrunk",
        "`input_fn`: random crop and flip of 12-megapixel photos, stored with `--max_side 512`",
        f"{tuned.NAME}, which reads the originals",
        partial(_cropping, shrunk=True),
    ),
]
