"""`Records.batches`: shuffled, uint8, with opening, reading and every CRC inside the timing."""

import importlib.util
from collections.abc import Iterator
from pathlib import Path

import tfrecord_mnist as tm

from benchmarks import samples, tuned
from benchmarks.harness import Result, run, script


def batches(
    what: str, path: Path, shape: tuple, epochs: int, target: float | None, **options: object
) -> Result:
    info = tm.Records(path).info
    source = tuned.records(list(info.shards))
    plain = tuned.raw_images(source, shape, 128, epochs, finish=lambda *both: both)

    def ours() -> int:
        return sum(1 for _ in tm.Records(path).batches(num_epochs=epochs, **options))

    return tuned.compare(
        f"`Records.batches`, {what}", ours, plain, epochs * info.count, target, rounds=5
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
    yield batches("MNIST, `preload=False`", path, samples.MNIST_SHAPE, 3, None, preload=False)
    for peer in ("tfrecord", "array_record", "nvidia.dali"):
        if _installed(peer):
            times = map(float, run(script("peer.py", peer, path)).split())
            yield Result("`Records.batches`, MNIST, one epoch", f"`{peer}`", count, *times)
        else:
            yield f"- `{peer}` is not installed, and was not timed."
