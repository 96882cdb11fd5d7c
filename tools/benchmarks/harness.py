"""Timing the package and its baselines in turn, and the shape of a result."""

import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

SCRIPTS = Path(__file__).parent / "scripts"


@dataclass(frozen=True)
class Result:
    """One line of the report. `ours` and `baseline` are seconds for the same `count` records."""

    what: str
    against: str
    count: int
    ours: float
    baseline: float
    target: float | None = None
    note: str = ""
    met_otherwise: bool = False  # The note then says how.

    @property
    def ratio(self) -> float:
        return self.baseline / self.ours


def race(
    runners: Mapping[str, Callable[[], object]], rounds: int = 5, *, output: Path | None = None
) -> dict[str, float]:
    """Returns each runner's median seconds. They take turns, after one untimed turn each.

    An `output` folder is emptied before each turn, so that none pays for another's unsynced files.
    """
    times: dict[str, list[float]] = {name: [] for name in runners}
    for _ in range(rounds + 1):
        for name, runner in runners.items():
            if output:
                shutil.rmtree(output, ignore_errors=True)
                output.mkdir()
            start = time.perf_counter()
            runner()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(each[1:]) for name, each in times.items()}


def command(name: str, *arguments: object) -> list[str]:
    """Returns the command line of one of the package's installed commands."""
    return [str(Path(sys.executable).with_name(name)), *map(str, arguments)]


def script(name: str, *arguments: object) -> list[str]:
    """Returns the command line of a program in scripts/."""
    return [sys.executable, str(SCRIPTS / name), *map(str, arguments)]


def run(arguments: Sequence[str]) -> str:
    """Runs a command to its end, and returns what it printed."""
    done = subprocess.run(arguments, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(arguments)} failed:\n{done.stderr}")
    return done.stdout


def run_with_peak(arguments: Sequence[str]) -> tuple[str, float]:
    """Returns what a command printed, and the most megabytes that it or any one child held."""
    # A child inherits its parent's peak, so a small parent has to stand in between.
    measure = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    unit = 1 if os.uname().sysname == "Darwin" else 1024
    *printed, peak = run([sys.executable, "-S", "-c", measure, *arguments]).splitlines()
    return "\n".join(printed), int(peak) * unit / 1e6


def peak_megabytes(arguments: Sequence[str]) -> float:
    return run_with_peak(arguments)[1]
