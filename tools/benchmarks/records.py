"""`Records` and `read_data_sets`. Opening the set and every check are inside the timing."""

from collections.abc import Callable
from functools import partial

import numpy as np

import tfrecord_mnist as tm

from benchmarks import samples, tuned
from benchmarks.harness import Bench, Case, Result, command, peak_memory, timed


def _batches(name: str, what: str, make: Callable, count: int, **options: object) -> Case:
    """Both sides read the files once, shuffle, and give images as uint8."""

    def measure(bench: Bench) -> Result:
        written = samples.write(bench.path, make(bench.size(count)), **options)
        plain = tuned.Plain(bench.path)
        variants = tuned.variants(plain.streamed(plain.parse))
        theirs = [tuned.epochs(bench, each, written.count // 128) for each in variants]
        ours = timed(lambda: sum(1 for _ in tm.Records(bench.path).batches(preload=False)))
        return bench.race(ours, *theirs, count=written.count)

    return Case(name, f"`Records.batches`: streaming {what}", tuned.NAME, measure)


def _alone(name: str, what: str, read: Callable, count: int = 60_000) -> Case:
    def measure(bench: Bench) -> Result:
        written = samples.write(bench.path, samples.mnist(bench.size(count)))
        return bench.race(timed(read, bench), count=written.count)

    return Case(name, what, "", measure)


def _by_number(bench: Bench, at_once: int | None = None) -> None:
    records = tm.Records(bench.path)
    rows = np.random.default_rng(0).permutation(len(records))
    for each in np.array_split(rows, len(rows) // at_once) if at_once else rows.tolist():
        records[each]


def _preloaded(bench: Bench) -> int:
    return sum(1 for _ in tm.Records(bench.path).batches())


def _data_sets(bench: Bench) -> None:
    tm.read_data_sets(bench.folder, validation_size=0)


def _at_scale(bench: Bench) -> Result:
    count = bench.size(2_000_000)
    samples.write(bench.path, samples.noise(count, (8, 8, 1)), num_shards=256)
    program = (
        "import sys, tfrecord_mnist as tm; all(tm.Records(sys.argv[1]).batches(preload=False))"
    )
    memory = peak_memory(command("python", "-c", program, bench.path))
    return bench.race(timed(lambda: next(tm.Records(bench.path).batches(preload=False))), **memory)


CASES = [
    _batches("mnist", "MNIST from 8 shards", samples.mnist, 600_000, num_shards=8),
    _batches("raw_224", "raw 224x224x3 images", partial(samples.noise, shape=(224, 224, 3)), 2048),
    _batches("ragged", "ragged lists", samples.ragged, 100_000),
    _alone("preloaded", "`Records.batches`: loading MNIST, and one epoch", _preloaded),
    _alone("tiny", "`Records.batches`: 100 digits", _preloaded, 100),
    _alone("one_by_one", "`records[i]` on MNIST, in random order", _by_number),
    _alone("by_number", "`records[128 numbers]` on MNIST", partial(_by_number, at_once=128)),
    _alone("read_data_sets", "`read_data_sets` on MNIST", _data_sets),
    Case("scale", "`Records`: the first batch of 2 million records in 256 shards", "", _at_scale),
]
