"""`input_fn` and `read_features` on sets that are read from their files in every epoch."""

from collections.abc import Callable
from functools import partial

import tensorflow as tf

import tfrecord_mnist as tm

from benchmarks import samples, tuned
from benchmarks.harness import Bench, Case, Result
from benchmarks.samples import CIFAR_SHAPE, MNIST_SHAPE


def _case(
    name: str, what: str, make: Callable, count: int, batch_size: int = 128, **options: object
) -> Case:
    def measure(bench: Bench) -> Result:
        data = make(bench.size(count))
        written = samples.write(bench.path, data, **options)
        ours = tuned.reader(data)(bench.path, batch_size, num_epochs=None, preload=False)
        theirs = tuned.Plain(bench.path, batch_size, options.get("compression")).streamed()
        del data
        return tuned.race(bench, ours, theirs, count=written.count, batch_size=batch_size)

    return Case(name, f"Streaming {what}", tuned.NAME, measure)


def _noise(*shape: int, classes: int = 10) -> Callable:
    return partial(samples.noise, shape=shape, classes=classes)


def _files(bench: Bench, make: Callable, count: int, shape: tuple, size: int | None) -> Result:
    count = samples.write(bench.path, make(bench.size(count))).count
    ours = tm.input_fn(bench.path, image_size=size, num_epochs=None, preload=False)
    theirs = tuned.Plain(bench.path).image_files(shape, resize=bool(size), cache=False)
    return tuned.race(bench, ours, theirs, count=count)


def _preprocess(bench: Bench) -> Result:
    def brighten(image: tf.Tensor, label: tf.Tensor) -> tuple:
        return tf.image.random_brightness(image, 0.1), label

    count = samples.write(bench.path, samples.mnist(bench.size(30_000))).count
    ours = tm.input_fn(bench.path, num_epochs=None, preload=False, preprocess=brighten)
    theirs = tuned.Plain(bench.path).streamed().unbatch().map(brighten, tuned.AUTOTUNE).batch(128)
    return tuned.race(bench, ours, theirs, count=count)


def _decode_example(bench: Bench) -> Result:
    def decode(record: tf.Tensor) -> tuple:
        sizes = ["height", "width", "depth"]
        specs = {"image_raw": tuned.BYTES, **dict.fromkeys(["label", *sizes], tuned.LABEL)}
        parsed = tf.io.parse_single_example(record, specs)
        pixels = tf.io.decode_raw(parsed["image_raw"], tf.uint8)
        return tuned.scale(tf.reshape(pixels, [parsed[key] for key in sizes]), parsed["label"])

    count = samples.write(bench.path, samples.mnist(bench.size(10_000))).count
    records = tuned.Plain(bench.path).records().repeat()
    ours, theirs = (records.map(f, tuned.AUTOTUNE).batch(128) for f in (tm.decode_example, decode))
    return tuned.race(bench, tuned.variants(ours)[1], theirs, count=count)


CASES = [
    _case("mnist", "MNIST", samples.mnist, 240_000),
    _case("mnist_1024", "MNIST, batch 1024", samples.mnist, 240_000, 1024),
    _case("mnist_shards", "MNIST from 64 shards", samples.mnist, 240_000, num_shards=64),
    _case("gzip", "MNIST from gzip", samples.mnist, 120_000, compression="gzip"),
    _case("classes", "28x28x1 of 1,000 classes", _noise(*MNIST_SHAPE, classes=1000), 240_000),
    _case("tiny", "8x8x1 images", _noise(8, 8, 1), 300_000),
    _case("cifar", "32x32x3 images from 64 shards", _noise(*CIFAR_SHAPE), 80_000, num_shards=64),
    _case("raw_64", "raw 64x64x3 images, 12 KB each", _noise(64, 64, 3), 52_000),
    _case("raw_224", "raw 224x224x3 images, 150 KB each", _noise(224, 224, 3), 12_000),
    _case("floats", "vectors of 128 floats", samples.vectors, 300_000),
    _case("table", "tables of 12 columns", partial(samples.table, width=12), 200_000),
    _case("ragged", "ragged lists from 64 shards", samples.ragged, 200_000, num_shards=64),
    _case("ragged_1024", "ragged lists, batch 1024", samples.ragged, 200_000, 1024),
    Case(
        "png",
        "Streaming 28x28 PNG files",
        tuned.NAME,
        partial(_files, make=samples.pngs, count=20_000, shape=MNIST_SHAPE, size=None),
    ),
    Case(
        "jpeg",
        "Streaming 500x375 JPEG files, resized to 224",
        tuned.NAME,
        partial(_files, make=samples.photos, count=1024, shape=(224, 224, 3), size=224),
    ),
    Case("preprocess", "Streaming MNIST through `preprocess`", tuned.NAME, _preprocess),
    Case("decode_example", "`decode_example` on MNIST", "`parse_single_example`", _decode_example),
]
