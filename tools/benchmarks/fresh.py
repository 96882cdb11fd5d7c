"""Timing a call as the first thing that a new process does, when all its memory is new too.

The calls here need no TensorFlow, so the process does not import it.
"""

import pickle
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import tfrecord_mnist as tm

from benchmarks.harness import run

_PROGRAM = "import sys; sys.path[0] = sys.argv[1]; from benchmarks import fresh; fresh.serve()"


def drain(path: Path, **options: object) -> int:
    return sum(1 for _ in tm.Records(path).batches(**options))


def one_by_one(path: Path, rows: list[int]) -> None:
    records = tm.Records(path)
    for row in rows:
        records[row]


def serve() -> None:
    with open(sys.argv[2], "rb") as file:
        call = pickle.load(file)
    tm.Records  # noqa: B018  (Importing is left out of the timing.)
    start = time.perf_counter()
    call()
    print(time.perf_counter() - start)


def seconds(call: Callable[[], object], *, output: Path | None = None) -> float:
    """Returns the median of three processes. An `output` folder is emptied before each."""
    times = []
    with tempfile.NamedTemporaryFile() as file:
        pickle.dump(call, file, protocol=5)
        file.flush()
        for _ in range(3):
            if output:
                shutil.rmtree(output)
                output.mkdir()
            tools = str(Path(__file__).parents[1])
            times.append(float(run([sys.executable, "-c", _PROGRAM, tools, file.name])))
    return statistics.median(times)


def note(call: Callable[[], object], baseline: float, *, output: Path | None = None) -> str:
    return f"{baseline / seconds(call, output=output):.2f}x in a fresh process"
