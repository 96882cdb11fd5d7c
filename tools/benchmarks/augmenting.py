"""`input_fn` with a transform, on the photographs of the `loader` group. All give float32."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from PIL import Image

import tfrecord_mnist as tm

from benchmarks import loader, tuned
from benchmarks.harness import Result, race

BATCH, SMALL_COUNT, SHIFT, ROTATE, ZOOM = 128, 8192, 4, 15, 0.1
SHAPES = [(32, 32, 3), (28, 28, 1), (64, 64, 3)]
SHRUNK_EPOCHS = 16


def _tiles(photos: list[Image.Image], shape: tuple[int, int, int]) -> np.ndarray:
    side, _, depth = shape
    whole = [each.convert("RGB" if depth == 3 else "L").resize((4 * side,) * 2) for each in photos]
    tiles = np.array(whole).reshape(-1, 4, side, 4, side, depth).swapaxes(2, 3).reshape(-1, *shape)
    return tiles[np.arange(SMALL_COUNT) % len(tiles)]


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


def _from_memory(images: np.ndarray, epochs: int, *, warps: bool) -> tuned.Variants:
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
    rows = rows.shuffle(len(images)).repeat(epochs)
    singly = rows.map(lambda image, label: (each(image), label), tuned.AUTOTUNE).batch(BATCH)
    batched = rows.batch(BATCH).map(layered, tuned.AUTOTUNE)
    return tuned.variants(singly.map(tuned.scale), "ops") | tuned.variants(batched, "layers")


def small(
    path: Path, photos: list[Image.Image], shape: tuple[int, int, int], *, warps: bool
) -> Result:
    images, epochs = _tiles(photos, shape), 2 if warps or shape[0] > 32 else 4
    tm.write_images(path, images, np.arange(SMALL_COUNT) % 10)
    transform = tm.Transform(shift=SHIFT, flip=True, rotate=ROTATE * warps, zoom=ZOOM * warps)
    steps = "shift, flip, rotation and zoom" if warps else "shift and flip"
    return tuned.compare(
        f"`input_fn`, {steps}, {'x'.join(map(str, shape))}",
        tm.input_fn(path, BATCH, num_epochs=epochs, transform=transform),
        _from_memory(images, epochs, warps=warps),
        epochs * SMALL_COUNT,
        2 if warps else 5,
        against="the faster of per-example ops and Keras layers",
        rounds=3,
    )


def photos_of_usual_size(folder: Path, photos: list[Image.Image]) -> Result:
    path, epochs = loader.write_photos(folder, photos), 4
    ours = tm.input_fn(path, loader.BATCH, num_epochs=epochs, transform=loader.RECIPE)
    theirs = {name: each.repeat(epochs) for name, each in loader._tuned(path).items()}
    what = "`input_fn`, random crop to 224 and flip, 500x375 JPEG"
    return tuned.compare(what, ours, theirs, epochs * loader.COUNT, 1, rounds=3)


def large(folder: Path, photos: list[Image.Image]) -> Result:
    mosaics = [loader._mosaic(photos[at:] + photos[:at]) for at in (0, 3)]
    originals = loader._save(mosaics, folder, loader.LARGE_COUNT)
    shrunk = tm.convert(folder.with_name("shrunk"), folder, max_side=512, validation_size=0)
    what = "the same, 12 megapixels stored with `--max_side 512`"
    ours = tm.input_fn(
        shrunk.splits["train"].path, loader.BATCH, num_epochs=SHRUNK_EPOCHS, transform=loader.RECIPE
    )
    # Ours reads more epochs, so that each side runs for seconds; its time is then for one.
    theirs = {name: tuned.in_function(each) for name, each in loader._tuned(originals).items()}
    times = race({"ours": tuned.in_function(ours), **theirs}, 2)
    seconds = times.pop("ours") / SHRUNK_EPOCHS, min(times.values())
    note = "The files differ: tf.data reads the originals."
    return Result(f"`input_fn`, {what}", "tuned tf.data", loader.LARGE_COUNT, *seconds, 15, note)


def measure(folder: Path) -> Iterator[Result]:
    photos = loader.photographs()
    for shape in SHAPES:
        yield small(folder / "small.tfrecords", photos, shape, warps=False)
    yield small(folder / "small.tfrecords", photos, SHAPES[0], warps=True)
    yield photos_of_usual_size(folder / "photos", photos)
    yield large(folder / "large", photos)
