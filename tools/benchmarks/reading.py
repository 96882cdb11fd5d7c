"""`input_fn` and `read_features`: shuffled, float32, drained inside a `tf.function`."""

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


def _mnist(path: Path) -> Iterator[Result]:
    count = tm.write_images(path, *samples.mnist()).count
    source = tuned.records([str(path)])
    for size, target in [(128, 5), (1024, 10)]:
        preloaded, what = tm.input_fn(path, size, num_epochs=10), f"`input_fn`, batch {size}"
        streamed = tm.input_fn(path, size, num_epochs=10, preload=False)
        ours = {what: (preloaded, target), f"{what}, `preload=False`": (streamed, 2)}
        yield from tuned.compare_all(
            ours, tuned.raw_images(source, MNIST_SHAPE, size, 10), 10 * count
        )
        cached = tuned.cached_images(source, MNIST_SHAPE, size, 10)
        yield tuned.compare(
            what, preloaded, cached, 10 * count, against="the same over `cache()`", rounds=3
        )
    plain = tuned.raw_images(source, MNIST_SHAPE, 128, 1)
    for preload in ("auto", False):
        what = f"`input_fn(preload={preload!r})`"
        ours = tm.input_fn(path, preload=preload)
        yield tuned.compare(f"{what}, a new iterator for one epoch", ours, plain, count, rounds=9)
        times = race(
            {
                "ours": lambda preload=preload: next(iter(tm.input_fn(path, preload=preload))),
                "theirs": lambda: next(
                    iter(tuned.soonest(tuned.raw_images(source, MNIST_SHAPE, 128, 1)))
                ),
            }
        )
        yield Result(
            f"{what}, from the call to the first batch", "tuned tf.data", 0, *times.values()
        )


def _files(path: Path) -> Iterator[Result]:
    for what, write, count, shape, size in [
        ("small PNG files", samples.write_pngs, 60_000, MNIST_SHAPE, None),
        ("JPEG photos resized to 224", samples.write_photos, 3000, (224, 224, 3), 224),
    ]:
        write(path, count)
        source = tuned.records([str(path)])
        plain = tuned.image_files(source, shape, 128, 1, resize=bool(size))
        later = "from the second epoch"
        ours = {
            f"{what}, `preload=False`": (tm.input_fn(path, image_size=size, preload=False), 1),
            f"{what}, {later}": (tm.input_fn(path, image_size=size), 5),
        }
        yield from tuned.compare_all(ours, plain, count, rounds=3)
        plain = tuned.image_files(source, shape, 1024, 1, resize=bool(size))
        large = tm.input_fn(path, 1024, image_size=size)
        yield tuned.compare(f"{what}, batch 1024, {later}", large, plain, count, 10, rounds=1)


def _features(path: Path) -> Iterator[Result]:
    count, source = 200_000, tuned.records([str(path)])

    def both_ways(what: str, specs: dict) -> list[Result]:
        ours = {
            f"`read_features`, {what}{way}": (
                tm.read_features(path, num_epochs=2, preload=preload),
                1,
            )
            for preload, way in [("auto", ""), (False, ", `preload=False`")]
        }
        return tuned.compare_all(ours, tuned.features(source, specs, 128, 2), 2 * count, rounds=3)

    tm.write_features(path, samples.vectors(count, 128))
    specs = {"vector": tf.io.FixedLenFeature([128], tf.float32), "label": tuned.LABEL}
    yield from both_ways("128 floats", specs)
    tm.write_features(path, samples.ragged(count))
    yield from both_ways("ragged", RAGGED_SPECS)


def measure(folder: Path) -> Iterator[Result]:
    for part in (_mnist, _files, _features):
        yield from part(folder / "train.tfrecords")
