"""Streamed `input_fn` and `read_features`, on sets of at least five times the buffer.

Each set is timed in a fresh process, since page faults depend on what a process did before.
"""

import json
import math
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import tfrecord_mnist as tm
from tfrecord_mnist import limits

from benchmarks import samples
from benchmarks.harness import Result, run, script


def _mnist(classes: int = 10) -> tuple[np.ndarray, np.ndarray]:
    images, labels = samples.mnist()
    labels = np.tile(labels, 4) if classes == 10 else samples.noise(240_000, (1,), classes)[1]
    return np.tile(images, (4, 1, 1, 1)), labels


def _floats() -> dict[str, np.ndarray]:
    columns = samples.vectors(400_000, 128)
    return columns | {"label": columns["label"] % 10}


# What to write, how, and the target.
KINDS = {
    "MNIST": (_mnist, None, 4),
    "128 floats": (_floats, None, 4),
    "32x32x3": (lambda: samples.noise(80_000, (32, 32, 3), 10), None, 2),
    "MNIST's size, 1,000 classes": (lambda: _mnist(1000), None, 2),
    "ragged lists": (lambda: samples.ragged(300_000), None, 2),
    "MNIST, gzip": (_mnist, "gzip", 1.5),
}


def timed(what: str, path: Path, target: float, *sizes: int) -> Iterator[Result]:
    for line in run(script("stream.py", path, *sizes)).splitlines():
        size, ours, theirs, count = json.loads(line)
        yield Result(f"{what}, batch {size}", "tuned tf.data", count, ours, theirs, target)
    shutil.rmtree(path.parent)


def one_kind(kind: str, path: Path) -> Iterator[Result]:
    make, compression, target = KINDS[kind]
    data = make()
    for shards in (1, 64):
        options = {"num_shards": shards, "compression": compression}
        if isinstance(data, dict):
            tm.write_features(path, data, **options)
        else:
            tm.write_images(path, *data, **options)
        yield from timed(f"{kind}, {shards} shard{'s' * (shards > 1)}", path, target, 128, 1024)


def one_size(side: int, path: Path) -> Iterator[Result]:
    """Times grey squares. They repeat, which no reader can tell, to spare the time to make them."""
    capacity = min(10_384, limits.BUFFER_BYTES // side**2)
    count = max(5 * capacity, min(400_000, 2**27 // side**2))
    some = samples.noise(math.ceil(2**24 / side**2), (side, side, 1))[0]
    tm.write_images(path, _Repeated(some, count), samples.noise(count, (1,), 10)[1])
    size = len(tm.Records(path).raw(0))
    yield from timed(f"Records of {size:,} bytes", path, 1.2, 128)


class _Repeated:
    def __init__(self, images: np.ndarray, count: int) -> None:
        self._images, self.shape = images, (count, *images.shape[1:])

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, span: slice) -> np.ndarray:
        return self._images[np.arange(span.start, span.stop) % len(self._images)]


SIDES = (4, 20, 44, 66, 68, 128, 256, 512, 1000)


def measure(folder: Path) -> Iterator[Result]:
    path = folder / "set" / "train.tfrecords"
    for kind in KINDS:
        yield from one_kind(kind, path)
    for side in SIDES:
        yield from one_size(side, path)
