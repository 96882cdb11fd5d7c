"""The whole `convert_to_tfrecords` command on MNIST."""

from collections.abc import Iterator
from pathlib import Path

from tfrecord_mnist.sources import idx

from benchmarks.harness import Result, command, peak_megabytes, race, run, script


def measure(folder: Path) -> Iterator[Result]:
    ours = command("convert_to_tfrecords", "--directory", folder / "ours")
    classic = script("classic_convert.py", idx.BUNDLED, folder)
    times = race({"ours": lambda: run(ours), "classic": lambda: run(classic)}, 7, output=folder)
    note = f"{peak_megabytes(ours):.0f} MB resident, against {peak_megabytes(classic):.0f}"
    yield Result(
        "`convert_to_tfrecords`, whole", "the classic script", 0, *times.values(), 10, note
    )
