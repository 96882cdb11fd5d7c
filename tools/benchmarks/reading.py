"""Preloaded `input_fn` and `read_features`, and how long each takes to start."""

from collections.abc import Callable
from functools import partial

import tensorflow as tf

import tfrecord_mnist as tm

from benchmarks import samples, tuned
from benchmarks.harness import Bench, Case, Result, timed


def _preloaded(name: str, what: str, make: Callable, count: int, batch_size: int = 128) -> Case:
    def measure(bench: Bench) -> Result:
        written = samples.write(bench.path, data := make(bench.size(count)))
        ours = tuned.reader(data)(bench.path, batch_size, num_epochs=None, preload=True)
        theirs = tuned.Plain(bench.path, batch_size).cached()
        return tuned.race(bench, ours, *theirs, count=written.count, batch_size=batch_size)

    return Case(name, f"Preloaded {what}", tuned.CACHED, measure)


def _files(
    name: str, what: str, make: Callable, count: int, shape: tuple, size: int | None
) -> Case:
    def measure(bench: Bench) -> Result:
        written = samples.write(bench.path, make(bench.size(count)))
        ours = tm.input_fn(bench.path, image_size=size, num_epochs=None, preload=True)
        theirs = tuned.Plain(bench.path).image_files(shape, resize=bool(size), cache=True)
        return tuned.race(bench, ours, theirs, count=written.count)

    return Case(name, f"Preloaded {what}", f"{tuned.CACHED} after decoding", measure)


def _first_batch(name: str, what: str, make: Callable, count: int, **options: object) -> Case:
    def measure(bench: Bench) -> Result:
        samples.write(bench.path, data := make(bench.size(count)))
        plain, is_photo = tuned.Plain(bench.path), "transform" in options
        read = tm.input_fn if is_photo else tuned.reader(data)

        def theirs() -> None:
            # It starts soonest without autotuning and graph rewrites.
            off = tf.data.Options()
            off.experimental_optimization.apply_default_optimizations = False
            dataset = plain.cropped_photos() if is_photo else plain.streamed()
            next(iter(tuned.variants(dataset)[1].with_options(off)))

        return bench.race(timed(lambda: next(iter(read(bench.path, **options)))), timed(theirs))

    return Case(name, f"From the call to the first batch: {what}", tuned.NAME, measure)


CASES = [
    _preloaded("mnist", "MNIST", samples.mnist, 60_000),
    _preloaded("mnist_1024", "MNIST, batch 1024", samples.mnist, 60_000, 1024),
    _preloaded("cifar", "32x32x3 images", partial(samples.noise, shape=(32, 32, 3)), 50_000),
    _preloaded("floats", "vectors of 128 floats", samples.vectors, 100_000),
    _preloaded("table", "tables of 200 columns", partial(samples.table, width=200), 16_384),
    _preloaded("ragged", "ragged lists", samples.ragged, 100_000),
    _files("png", "28x28 PNG files", samples.pngs, 20_000, samples.MNIST_SHAPE, None),
    _files("jpeg", "JPEG files, resized to 224", samples.photos, 1024, (224, 224, 3), 224),
    _first_batch("first_batch", "MNIST", samples.mnist, 60_000),
    _first_batch("first_batch_streamed", "MNIST, streamed", samples.mnist, 60_000, preload=False),
    _first_batch("first_batch_tiny", "100 digits", samples.mnist, 100),
    _first_batch("first_batch_photos", "photos", samples.photos, 1024, transform=samples.CROP),
    _first_batch("first_batch_ragged", "100 ragged lists", samples.ragged, 100),
    _first_batch("first_batch_wide", "2,000 columns", partial(samples.table, width=2000), 256),
]
