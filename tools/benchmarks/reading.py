"""Preloaded `input_fn` and `read_features`, image files, `preprocess`, and the start."""

from collections.abc import Iterator
from pathlib import Path

import tensorflow as tf

import tfrecord_mnist as tm

from benchmarks import samples, tuned
from benchmarks.harness import Result, race
from benchmarks.samples import MNIST_SHAPE

RAGGED_SPECS = {
    "tokens": tf.io.RaggedFeature(tf.int64),
    "scores": tf.io.RaggedFeature(tf.float32),
    "label": tuned.LABEL,
}
_LEAST_SECONDS = 0.5


def _steady(
    ours: dict[str, tf.data.Dataset], theirs: dict[str, tuned.Variants], count: int, size: int = 128
) -> Iterator[Result]:
    """Times endless datasets of ours against each baseline at its best."""

    def seconds(dataset: tf.data.Dataset) -> float:
        return tuned.epoch_seconds(dataset, count // size, _LEAST_SECONDS)

    best = {name: min(map(seconds, variants.values())) for name, variants in theirs.items()}
    for what, dataset in ours.items():
        own = seconds(dataset)
        for against, baseline in best.items():
            yield Result(what, against, count - count % size, own, baseline)


def _brighten(image: tf.Tensor, label: tf.Tensor) -> tuple:
    return tf.image.random_brightness(image, 0.1), label


def _mnist(path: Path) -> Iterator[Result]:
    count = tm.write_images(path, *samples.mnist()).count
    source = tuned.records([str(path)])
    for size in (128, 1024):
        theirs = {
            "tuned tf.data over `cache()`": tuned.cached_images(source, MNIST_SHAPE, size, None),
            "tuned tf.data, reading the file": tuned.raw_images(source, MNIST_SHAPE, size, None),
        }
        ours = {f"MNIST, preloaded, batch {size}": tm.input_fn(path, size, num_epochs=None)}
        yield from _steady(ours, theirs, count, size)
    streamed = tm.input_fn(path, num_epochs=None, preload=False, preprocess=_brighten)
    plain = tuned.raw_images(source, MNIST_SHAPE, 128, None, preprocess=_brighten)
    yield from _steady({"MNIST with `preprocess`": streamed}, {"tuned tf.data": plain}, count)
    for preload in (True, False):
        times = race(
            {
                "ours": lambda preload=preload: next(iter(tm.input_fn(path, preload=preload))),
                "theirs": lambda: next(
                    iter(tuned.soonest(tuned.raw_images(source, MNIST_SHAPE, 128, 1)))
                ),
            },
            rounds=3,
        )
        what = f"MNIST, `preload={preload}`, from the call to the first batch"
        yield Result(what, "tuned tf.data", 0, *times.values())


def _files(path: Path) -> Iterator[Result]:
    for what, write, count, shape, size in [
        ("Small PNG files", samples.write_pngs, 60_000, MNIST_SHAPE, None),
        ("JPEG files resized to 224", samples.write_photos, 3000, (224, 224, 3), 224),
    ]:
        write(path, count)
        plain = tuned.image_files(tuned.records([str(path)]), shape, 128, None, resize=bool(size))
        ours = tm.input_fn(path, image_size=size, num_epochs=None, preload=False)
        yield from _steady({f"{what}, streamed": ours}, {"tuned tf.data": plain}, count)


def _features(path: Path) -> Iterator[Result]:
    count = 200_000
    vector = {"vector": tf.io.FixedLenFeature([128], tf.float32), "label": tuned.LABEL}
    for what, data, specs in [
        ("128 floats", samples.vectors(count, 128), vector),
        ("Ragged lists", samples.ragged(count), RAGGED_SPECS),
    ]:
        tm.write_features(path, data)
        source = tuned.records([str(path)]).cache()
        ours = {f"{what}, preloaded": tm.read_features(path, num_epochs=None)}
        theirs = {"tuned tf.data over cached records": tuned.features(source, specs, 128, None)}
        yield from _steady(ours, theirs, count)


def measure(folder: Path) -> Iterator[Result]:
    for part in (_mnist, _files, _features):
        yield from part(folder / "train.tfrecords")
