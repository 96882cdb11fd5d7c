"""`verify`, `inspect`, `index` and `repair`."""

from collections.abc import Callable
from functools import partial

import numpy as np

import tfrecord_mnist as tm

from benchmarks import samples
from benchmarks.harness import Bench, Case, Result, command, peak_memory, run, timed

_LARGE = 300_000


def _verify(bench: Bench) -> Result:
    import tensorflow as tf

    count = samples.write(bench.path, samples.mnist(bench.size(2 * _LARGE))).count
    batches = tf.data.TFRecordDataset(str(bench.path), buffer_size=2**18).batch(1024)
    drain = tf.function(lambda: batches.reduce(0, lambda total, batch: total + tf.size(batch)))
    memory = peak_memory(command("tfrecord_mnist", "verify", bench.path))
    return bench.race(timed(tm.verify, bench.path), timed(drain), count=count, **memory)


def _inspect(bench: Bench, count: int, **options: bool) -> Result:
    return bench.race(timed(tm.inspect, bench.path, **options))


def _index(bench: Bench, count: int) -> Result:
    copy = bench.output / "other.tfrecords"  # Without the manifest.
    return bench.race(timed(lambda: copy.hardlink_to(bench.path) or tm.index(copy)), count=count)


def _repair(bench: Bench, count: int) -> Result:
    """Damages every other record: in its pixels, or in its header so that the next is sought."""
    data = np.fromfile(bench.path, np.uint8)
    pairs = data.reshape(count // 2, -1)
    pairs[0::2, 400] ^= 1
    pairs[1::2, :100] = 0
    data.tofile(bench.path)

    def repair() -> None:
        assert tm.repair(bench.path, bench.output / bench.path.name).kept == count // 2

    line = command("tfrecord_mnist", "repair", bench.path, "--output", bench.folder / "once")
    return bench.race(timed(repair), count=count, **peak_memory(line))


def _command(bench: Bench, count: int, name: str) -> Result:
    return bench.race(timed(run, command("tfrecord_mnist", name, bench.path)))


def _on_digits(name: str, what: str, measure: Callable, count: int) -> Case:
    def written_and_measured(bench: Bench) -> Result:
        return measure(bench, samples.write(bench.path, samples.mnist(bench.size(count))).count)

    return Case(name, f"{what} on {count:,} digits", "", written_and_measured)


CASES = [
    Case("verify", "`verify` on MNIST", "reading through a `TFRecordDataset`", _verify),
    _on_digits("inspect", "`inspect`", _inspect, _LARGE),
    _on_digits("audit", "`inspect --audit`", partial(_inspect, audit=True), _LARGE),
    _on_digits("index", "`index`", _index, _LARGE),
    _on_digits("repair", "`repair` of every other record", _repair, 80_000),
    *(
        _on_digits(f"{n}_command", f"The whole command `{n}`", partial(_command, name=n), 100)
        for n in ("inspect", "verify", "index")
    ),
]
