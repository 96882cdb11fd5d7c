"""`write_images` and `write_features`. Ours sync to disk and write a manifest; the loops do not."""

from collections.abc import Callable, Iterator
from functools import partial

import tfrecord_mnist as tm

from benchmarks import plain, samples
from benchmarks.harness import Bench, Case, Result, timed

LOOP = "a tuned `TFRecordWriter` loop"
_KINDS = {"vector": "float_list", "scores": "float_list"}


def _images(name: str, what: str, make: Callable, count: int, **options: object) -> Case:
    def measure(bench: Bench) -> Result:
        images, labels = make(bench.size(count))
        path, compression = bench.output / "train.tfrecords", options.get("compression", "").upper()

        def theirs() -> None:
            plain.write_images(path, zip(images, labels.tolist(), strict=True), compression)

        ours = timed(tm.write_images, path, images, labels, **options)
        return bench.race(ours, timed(theirs), count=len(images))

    harder = ", which compresses harder" if "compression" in options else ""
    return Case(name, f"`write_images`: {what}", LOOP + harder, measure)


def _features(name: str, what: str, make: Callable, count: int, *, dicts: bool = False) -> Case:
    def measure(bench: Bench) -> Result:
        data, path = make(bench.size(count)), bench.output / "train.tfrecords"
        *arrays, labels = data.values()
        kinds = {key: _KINDS.get(key, "int64_list") for key in data}

        def rows() -> Iterator[tuple]:
            lists = ((each.tolist() for each in column) for column in arrays)
            return zip(*lists, ((int(label),) for label in labels), strict=True)

        if dicts:
            data = [dict(zip(data, row, strict=True)) for row in zip(*data.values(), strict=True)]
        theirs = timed(lambda: plain.write_rows(path, kinds, rows()))
        return bench.race(timed(tm.write_features, path, data), theirs, count=len(labels))

    return Case(name, f"`write_features`: {what}", LOOP, measure)


CASES = [
    _images("mnist", "MNIST", samples.mnist, 60_000),
    _images("mnist_shards", "MNIST in 64 shards", samples.mnist, 60_000, num_shards=64),
    _images("gzip", "MNIST with gzip", samples.mnist, 60_000, compression="gzip"),
    _images("tiny", "100 digits", samples.mnist, 100),
    _images("raw_224", "224x224x3 images", partial(samples.noise, shape=(224, 224, 3)), 2000),
    _features("floats", "vectors of 128 floats", samples.vectors, 100_000),
    _features("floats_tiny", "100 vectors", samples.vectors, 100),
    _features("ragged", "ragged lists, from columns", samples.ragged, 100_000),
    _features("ragged_dicts", "ragged lists, from dicts", samples.ragged, 100_000, dicts=True),
]
