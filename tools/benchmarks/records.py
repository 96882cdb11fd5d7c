"""`Records.batches`: shuffled, uint8, with opening, reading and every check inside the timing."""

import dataclasses
import functools
import importlib.util
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import tfrecord_mnist as tm

from benchmarks import fresh, samples, tuned
from benchmarks.harness import Result, race, run, script


def batches(
    what: str, path: Path, shape: tuple, epochs: int, target: float | None, **options: object
) -> Result:
    info = tm.Records(path).info
    source = tuned.records(list(info.shards))
    plain = tuned.raw_images(source, shape, 128, epochs, finish=lambda *both: both)
    ours = functools.partial(fresh.drain, path, num_epochs=epochs, **options)
    count = epochs * info.count
    result = tuned.compare(f"`Records.batches`, {what}", ours, plain, count, target, rounds=3)
    return dataclasses.replace(result, note=fresh.note(ours, result.baseline))


def one_by_one(path: Path, count: int) -> str:
    rows = np.random.default_rng(0).permutation(count).tolist()
    ours = functools.partial(fresh.one_by_one, path, rows)
    warm, new = race({"ours": ours}, 3)["ours"], fresh.seconds(ours)
    return (
        f"- `records[i]` on MNIST, in random order: {warm / count * 1e6:.1f} µs, and "
        f"{new / count * 1e6:.1f} µs in a fresh process. The target is 20 µs."
    )


def _installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:
        return False


def measure(folder: Path) -> Iterator[Result | str]:
    path = folder / "train.tfrecords"
    count = tm.write_images(path, *samples.mnist()).count
    yield batches("MNIST, 10 epochs", path, samples.MNIST_SHAPE, 10, 10)
    yield batches("MNIST, one epoch", path, samples.MNIST_SHAPE, 1, None)
    yield batches("MNIST, `preload=False`", path, samples.MNIST_SHAPE, 3, 2, preload=False)
    yield one_by_one(path, count)
    images, labels = samples.mnist()
    large = folder / "large.tfrecords"
    tm.write_images(large, np.tile(images, (15, 1, 1, 1)), np.tile(labels, 15), num_shards=8)
    yield batches("800 MB of MNIST, too large to preload", large, samples.MNIST_SHAPE, 1, 2)
    for peer in ("tfrecord", "array_record", "nvidia.dali"):
        if _installed(peer):
            times = map(float, run(script("peer.py", peer, path)).split())
            yield Result("`Records.batches`, MNIST, one epoch", f"`{peer}`", count, *times)
        else:
            yield f"- `{peer}` is not installed, and was not timed."
