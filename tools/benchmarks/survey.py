"""Data and settings beyond MNIST's, each beside the best plain TensorFlow for it."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import tfrecord_mnist as tm

from benchmarks import records, samples, tuned, writing
from benchmarks.harness import Result, command, race, run, script
from benchmarks.reading import RAGGED_SPECS
from benchmarks.samples import MNIST_SHAPE


def _both_ways(
    what: str,
    path: Path,
    shape: tuple,
    *,
    batch: int = 128,
    epochs: int = 5,
    compression: str = "",
    targets: tuple = (5, 2),
    drain: Callable = tuned.in_function,
    **options: object,
) -> Iterator[Result]:
    """Times `input_fn` preloaded and streamed; a target of None leaves that way out."""
    info = tm.Records(path).info
    files = list(info.shards)
    sources = [tuned.records(files, compression)]
    if len(files) > 1 and compression:  # Plain files are read faster one after another.
        sources.append(tf.data.TFRecordDataset(files, compression, 2**18, num_parallel_reads=2))
    plain = {
        f"{number}{name}": dataset
        for number, source in enumerate(sources)
        for name, dataset in tuned.raw_images(source, shape, batch, epochs, **options).items()
    }
    ours = {
        f"{what}, {way}": (
            tm.input_fn(path, batch, num_epochs=epochs, preload=preload, **options),
            target,
        )
        for preload, way, target in zip(
            (True, False), ("preloaded", "streamed"), targets, strict=True
        )
        if target
    }
    yield from tuned.compare_all(ours, plain, epochs * info.count, drain=drain, rounds=3)


def _in_keras(dataset: tf.data.Dataset) -> Callable[[], int]:
    model = keras.Sequential(
        [keras.Input(MNIST_SHAPE), keras.layers.Flatten(), keras.layers.Dense(10)]
    )
    model.compile(
        "sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True), steps_per_execution=32
    )

    def fit() -> int:
        before = int(model.optimizer.iterations)
        model.fit(dataset, shuffle=False, verbose=0)
        return int(model.optimizer.iterations) - before

    return fit


def _from_the_call(what: str, path: Path, ours: Callable, theirs: Callable) -> Result:
    """Times building a pipeline and one epoch of it in a Python loop."""
    runners = {"ours": ours, "theirs": lambda: tuned.soonest(theirs(tuned.records([str(path)])))}
    times = race({name: lambda f=f: tuned.in_python(f())() for name, f in runners.items()})
    return Result(
        f"{what}, from the call to the end of one epoch", "tuned tf.data", 0, *times.values(), 1
    )


def _reading(folder: Path) -> Iterator[Result]:
    path, digits = folder / "train.tfrecords", samples.mnist()
    tm.write_images(path, *samples.noise(50_000, (32, 32, 3)))
    yield from _both_ways("32x32x3, 1,000 classes", path, (32, 32, 3))
    yield from _both_ways("32x32x3, batch 1024", path, (32, 32, 3), batch=1024, targets=(10, None))
    yield records.batches("32x32x3, 5 epochs", path, (32, 32, 3), 5, 10)
    tm.write_images(path, *samples.noise(2000, (224, 224, 3)))
    yield from _both_ways("224x224x3", path, (224, 224, 3), epochs=2, targets=(5, 1))
    yield records.batches("224x224x3", path, (224, 224, 3), 3, 1)
    tm.write_images(path, *samples.noise(10**6, (8, 8, 1)))
    yield from _both_ways("a million 8x8x1", path, (8, 8, 1), epochs=1)
    yield records.batches("a million 8x8x1", path, (8, 8, 1), 1, 10)
    tm.write_images(path, np.tile(digits[0], (20, 1, 1, 1)), np.tile(digits[1], 20), num_shards=64)
    yield from _both_ways(
        "1.2 million MNIST, 1 GB, 64 shards", path, MNIST_SHAPE, epochs=1, targets=(None, 2)
    )
    yield records.batches("1.2 million MNIST, too large to preload", path, MNIST_SHAPE, 1, 10)
    for shards, compression in [(64, ""), (1, "GZIP"), (64, "GZIP")]:
        tm.write_images(path, *digits, num_shards=shards, compression=compression)
        what = f"MNIST, {shards} {compression.lower() or 'plain'} shard{'s' * (shards > 1)}"
        yield from _both_ways(what, path, MNIST_SHAPE, epochs=3, compression=compression)
    tm.write_images(path, *digits)
    for batch, epochs, target in [(1, 1, 1), (50, 5, 1), (4096, 5, 10)]:
        yield from _both_ways(
            f"MNIST, batch {batch}",
            path,
            MNIST_SHAPE,
            batch=batch,
            epochs=epochs,
            targets=(target, 2),
        )
    flip = lambda image, label: (tf.image.random_flip_left_right(image), label)  # noqa: E731
    yield from _both_ways(
        "MNIST, `preprocess`", path, MNIST_SHAPE, epochs=1, targets=(1, 1), preprocess=flip
    )
    yield from _both_ways("MNIST, Python loop", path, MNIST_SHAPE, drain=tuned.in_python)
    yield from _both_ways(
        "MNIST, Keras, one dense layer", path, MNIST_SHAPE, targets=(1, 1), drain=_in_keras
    )


def _starting(folder: Path) -> Iterator[Result]:
    (images, labels), path = samples.mnist(), folder / "foreign"
    raw = lambda source: tuned.raw_images(source, MNIST_SHAPE, 128, 1)  # noqa: E731
    samples.write_in_mixed_key_order(path, images, labels)
    yield from _both_ways("MNIST, mixed key orders, no manifest", path, MNIST_SHAPE)
    yield _from_the_call(
        "MNIST, mixed key orders, no manifest", path, lambda: tm.input_fn(path), raw
    )
    path = folder / "own.tfrecords"
    for count in (60_000, 100):
        tm.write_images(path, images[:count], labels[:count])
        yield _from_the_call(f"`input_fn`, {count:,} records", path, lambda: tm.input_fn(path), raw)
    times = race(
        {way: lambda way=way: run(script("first_epoch.py", way, path)) for way in ("ours", "plain")}
    )
    yield Result("a whole program that reads 100 records", "tuned tf.data", 0, *times.values(), 1)
    streamed = lambda: tm.input_fn(path, preload=False)  # noqa: E731
    yield _from_the_call("`input_fn`, 100 records, streamed", path, streamed, raw)
    yield records.batches("100 records", path, MNIST_SHAPE, 1, 1)
    ragged = lambda source: tuned.features(source, RAGGED_SPECS, 128, 1)  # noqa: E731
    for count in (100, 500_000):
        tm.write_features(path, samples.ragged(count))
        what = f"`read_features`, {count:,} ragged"
        yield _from_the_call(what, path, lambda: tm.read_features(path), ragged)

    def lists() -> int:
        return sum(1 for _ in tm.Records(path).batches())

    plain = ragged(tuned.records([str(path)]))
    yield tuned.compare("`Records.batches`, ragged", lists, plain, count, 1, rounds=3)


def _decode_example(folder: Path) -> Iterator[Result]:
    """Both sides are a pipeline of the user's, record by record. The plain one knows no JPEG."""
    path = folder / "train.tfrecords"
    for count, shape, rounds in [(100, MNIST_SHAPE, 9), (10**6, (8, 8, 1), 1)]:
        tm.write_images(path, *samples.noise(count, shape))
        ours, plain = (
            tuned.variants(tuned.records([str(path)]).map(decode, tuned.AUTOTUNE).batch(128))
            for decode in (tm.decode_example, tuned.decode_five_features)
        )
        what = f"`decode_example`, {count:,} of {'x'.join(map(str, shape))}"
        plain = {"": plain[" untuned"]}
        yield tuned.compare(
            what, ours[" untuned"], plain, count, 1, against="`parse_single_example`", rounds=rounds
        )


def _writing(folder: Path) -> Iterator[Result]:
    for count, shape, shards in [
        (100, MNIST_SHAPE, 1),
        (50_000, (32, 32, 3), 1),
        (50_000, (32, 32, 3), 64),
        (2000, (224, 224, 3), 1),
        (10**6, (8, 8, 1), 1),
    ]:
        what = f"`write_images`, {count:,} of {'x'.join(map(str, shape))}" + ", 64 shards" * (
            shards > 1
        )
        yield writing.images(
            what, folder, samples.noise(count, shape), 4 if count > 100 else 1, shards=shards
        )
    yield writing.vectors(folder, 100, 128, 1)


def _others(folder: Path) -> Iterator[str]:
    """Times the calls and commands that TensorFlow has no counterpart to."""
    yield "| Seconds for | 100 records | 1,000,000 records |\n|---|--:|--:|"
    columns = []
    for count in (100, 10**6):
        data = folder / str(count)
        path = data / "train.tfrecords"
        tm.write_images(path, *samples.noise(count, MNIST_SHAPE, 10))
        opened, rows = tm.Records(path), np.random.default_rng(0).integers(0, count, 12_800)

        def tool(*words: object, path: Path = path) -> Callable:
            return lambda: run(command("tfrecord_mnist", words[0], path, *words[1:]))

        def writing_anew(name: str, flag: str, data: Path = data) -> Callable:
            return lambda: tool(name, flag, Path(tempfile.mkdtemp(dir=data)) / "new")()

        reshard = command(
            "convert_to_tfrecords", "--source", path, "--directory", data / "out", "--num_shards", 8
        )
        runners = {
            "`Records(files)`": lambda path=path: tm.Records(path),
            "1,000 times `records[i]`": lambda r=opened, rows=rows: [r[i] for i in rows[:1000]],
            "100 times `records[128 numbers]`": lambda r=opened, rows=rows: [
                r[each] for each in rows.reshape(100, -1)
            ],
            "`read_data_sets`": lambda data=data: tm.read_data_sets(data, validation_size=0),
            "`inspect`": tool("inspect"),
            "`inspect --audit`": tool("inspect", "--audit"),
            "`verify`": tool("verify"),
            "`index`": tool("index"),
            "`repair`": writing_anew("repair", "--output"),
            "`export`": writing_anew("export", "--to"),
            "`convert_to_tfrecords`, resharding": lambda reshard=reshard: run(reshard),
        }
        columns.append(race(runners, rounds=1))
    for name in columns[0]:
        yield f"| {name} | {columns[0][name]:.3f} | {columns[1][name]:.3f} |"


def measure(folder: Path) -> Iterator[Result | str]:
    for part in (_reading, _starting, _decode_example, _writing, _others):
        with tempfile.TemporaryDirectory(dir=folder) as own:
            yield from part(Path(own))
