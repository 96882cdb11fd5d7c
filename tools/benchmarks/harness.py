"""What a case is, and how the package and its baseline are timed in turn."""

import functools
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

# The Python that has PyTorch, DALI, SPDL and scikit-image.
PEERS = os.environ.get("TFRECORD_MNIST_PEERS", sys.executable)
# Does the work once, and returns the seconds that count.
Timer = Callable[[], float]
# A variant of a baseline that is this many times slower than the best gets no second round.
_HOPELESS = 1.3


@dataclass(frozen=True)
class Result:
    """The figures of one case. Each may be left out.

    Attributes:
        ours: The seconds of each round.
        theirs: Those of the baseline, in the same rounds.
        count: The examples in one round. With it, times are shown as rates.
        facts: Other figures by their unit, such as `{"requests": 12, "MB at the peak": 57.3}`.
    """

    ours: Sequence[float] = ()
    theirs: Sequence[float] = ()
    count: int = 0
    facts: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Bench:
    """What a case works with: an empty folder, and the size of the run."""

    folder: Path
    rounds: int
    smoke: bool = False

    @property
    def path(self) -> Path:
        return self.folder / "train.tfrecords"

    @property
    def output(self) -> Path:
        """A folder that is emptied before each turn, so none pays for another's unsynced files."""
        return self.folder / "output"

    def size(self, count: int, least: int = 256) -> int:
        """Returns `count`, or a small part of it for a smoke test."""
        return min(count, max(count // 100, least)) if self.smoke else count

    def race(self, ours: Timer, *theirs: Timer, count: int = 0, **facts: float) -> Result:
        """Runs the timers in turn, after one untimed turn each. The fastest of `theirs` counts."""
        times: dict[Timer, list[float]] = {timer: [] for timer in (ours, *theirs)}
        for done in range(2 if self.smoke else 1 + self.rounds):
            if done == 2 and theirs:
                limit = _HOPELESS * min(times[each][-1] for each in theirs)
                theirs = tuple(each for each in theirs if times[each][-1] <= limit)
            for timer in (ours, *theirs):
                shutil.rmtree(self.output, ignore_errors=True)
                self.output.mkdir()
                times[timer].append(float(f"{timer():.4g}"))
        best = min((times[each][1:] for each in theirs), key=statistics.median, default=())
        return Result(times[ours][1:], best, count, facts)


@dataclass(frozen=True)
class Case:
    """One row of figures.

    Attributes:
        name: Unique in its group.
        what: Our side, as the row gives it.
        against: The baseline, and whatever is not like for like; or "" if there is none.
        measure: Makes the data and takes the figures.
        needs_peers: Whether to run in the Python of `PEERS`, which need not have TensorFlow.
        timeout_seconds: When to give it up.
    """

    name: str
    what: str
    against: str
    measure: Callable[[Bench], Result]
    needs_peers: bool = False
    timeout_seconds: float | None = 300


def timed(function: Callable, /, *arguments: object, **options: object) -> Timer:
    """Returns a timer of that call."""
    call = functools.partial(function, *arguments, **options)

    def timer() -> float:
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    return timer


def command(name: str, *arguments: object) -> list[str]:
    """Returns the command line of a program beside this Python, such as `tfrecord_mnist`."""
    return [str(Path(sys.executable).with_name(name)), *map(str, arguments)]


def run(arguments: Sequence[str]) -> str:
    """Runs a command to its end, and returns what it printed."""
    done = subprocess.run(arguments, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(arguments)} failed:\n{done.stderr}")
    return done.stdout


def peak_memory(arguments: Sequence[str]) -> dict[str, float]:
    """Returns, as a fact, the most memory that a command or any one of its children held."""
    # A child inherits its parent's peak, so a small parent has to stand in between.
    measure = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    unit = 1 if sys.platform == "darwin" else 1024
    peak = int(run([sys.executable, "-S", "-c", measure, *arguments]).splitlines()[-1])
    return {"MB at the peak": round(peak * unit / 1e6, 1)}
