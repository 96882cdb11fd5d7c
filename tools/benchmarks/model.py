"""The whole `train`, `evaluate` and `predict` commands, beside plain Keras."""

from collections.abc import Iterator
from pathlib import Path

import tfrecord_mnist as tm

from benchmarks import samples
from benchmarks.harness import Result, command, race, run, script


def measure(folder: Path) -> Iterator[Result]:
    path = folder / "train.tfrecords"
    for count, side, steps, rounds in [(100, 28, 50, 3), (10**6, 8, 1000, 1)]:
        tm.write_images(path, *samples.noise(count, (side, side, 1), 10))
        for job, arguments in {
            "train": ["--steps", steps],
            "evaluate": [path],
            "predict": [path],
        }.items():
            ours = command("tfrecord_mnist", job, "--directory", folder, *arguments)
            plain = script("plain_model.py", job, folder, side, steps)
            times = race({"ours": lambda c=ours: run(c), "plain": lambda c=plain: run(c)}, rounds)
            what = f"`{job}`, {count:,} of {side}x{side}x1" + f", {steps:,} steps" * (
                job == "train"
            )
            yield Result(what, "plain Keras", 0, *times.values(), 1)
