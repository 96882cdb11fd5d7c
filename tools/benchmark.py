"""Times the package beside the best alternatives, and updates the figures in the docs.

    tools/run python tools/benchmark.py                           # every group but training
    tools/run python tools/benchmark.py streaming loader.photos   # a group, and one case
    tools/run python tools/benchmark.py training.fast 'training.*.0'

Each group is a module in benchmarks/ with a list `CASES`. The cases that the docs show run first,
each in a process of its own, and each result is saved at once. Keep the machine quiet meanwhile.
"""

import argparse
import dataclasses
import fnmatch
import importlib
import importlib.metadata
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import figures

from tfrecord_mnist import limits

from benchmarks.harness import PEERS, Bench, Case

GROUPS = [
    "streaming",
    "reading",
    "augmenting",
    "loader",
    "records",
    "writing",
    "converting",
    "checking",
    "storage",
    "model",
]
ONLY_BY_NAME = ["training"]
SHOWN_ROUNDS, OTHER_ROUNDS = 5, 3
# Runs one case. Its first two arguments make the package importable in any Python.
_WORKER = (
    "import sys; sys.path[:0] = sys.argv[1:3]; import benchmark; benchmark.work(*sys.argv[3:])"
)


def cases_of(group: str) -> dict[str, Case]:
    cases = importlib.import_module(f"benchmarks.{group}").CASES
    return {f"{group}.{case.name}": case for case in cases}


def work(name: str, folder: str, rounds: str, size: str, output: str) -> None:
    case = cases_of(name.partition(".")[0])[name]
    result = case.measure(Bench(Path(folder), int(rounds), smoke=size == "smoke"))
    Path(output).write_text(json.dumps(dataclasses.asdict(result)))


def _measured(name: str, case: Case, *, rounds: int, smoke: bool) -> dict:
    """Returns a case's entry for the JSON file, from a new process."""
    with tempfile.TemporaryDirectory() as folder, tempfile.NamedTemporaryFile() as output:
        program = [PEERS if case.needs_peers else sys.executable, "-c", _WORKER]
        places = [str(figures.ROOT / "tools"), str(figures.ROOT)]
        settings = [name, folder, str(rounds), "smoke" if smoke else "full", output.name]
        options = {"capture_output": True, "timeout": case.timeout_seconds, "check": True}
        subprocess.run([*program, *places, *settings], **options)
        entry = {"what": case.what, "against": case.against, "smoke": smoke} | json.load(output)
    return {key: value for key, value in entry.items() if value}


def _machine() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text() if info.exists() else "")
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    tensorflow, numpy = map(importlib.metadata.version, ["tensorflow", "numpy"])
    return (
        f"{limits.cores()} cores ({model[1] if model else platform.machine()}) and "
        f"{memory:.0f} GiB, with {platform.system()}, Python {platform.python_version()}, "
        f"TensorFlow {tensorflow} and NumPy {numpy}"
    )


def save(path: Path, name: str, entry: dict) -> None:
    """Replaces one entry, and drops those of its group whose case no longer exists."""
    entries = json.loads(path.read_text())["cases"] if path.exists() else {}
    group = name.partition(".")[0]
    gone = set(fnmatch.filter(entries, f"{group}.*")) - set(cases_of(group))
    entries = {key: value for key, value in entries.items() if key not in gone} | {name: entry}
    lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(entries[key])}" for key in sorted(entries))
    path.write_text(f'{{"machine": {json.dumps(_machine())}, "cases": {{\n{lines}\n}}}}\n')
    if path.resolve() == figures.JSON:
        figures.main()


def _chosen(patterns: list[str]) -> dict[str, Case]:
    """Returns the cases that each pattern names, or whose names it begins up to a dot."""
    chosen = {}
    for pattern in patterns:
        group = pattern.partition(".")[0]
        if group not in GROUPS + ONLY_BY_NAME:
            sys.exit(f"There is no group {group}. Choose from {', '.join(GROUPS + ONLY_BY_NAME)}.")
        cases = cases_of(group)
        names = [name for name in cases if fnmatch.fnmatch(f"{name}.", f"{pattern}.*")]
        if not names:
            sys.exit(f"No case matches {pattern}. Choose from {', '.join(cases)}.")
        chosen |= {name: cases[name] for name in names}
    return chosen


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("names", nargs="*", help=f"cases, patterns or groups: {', '.join(GROUPS + ONLY_BY_NAME)}")
    add("--list", action="store_true", help="name the cases, and run none")
    add("--shown", action="store_true", help="keep to the cases that the docs show")
    add("--smoke", action="store_true", help="use tiny sizes, and save nothing without --json")
    add("--json", type=Path, help="where to save (default: docs/figures.json)")
    flags = parser.parse_args()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    path = flags.json or (None if flags.smoke else figures.JSON)
    cases, shown, failed = _chosen(flags.names or GROUPS), figures.shown_names(), []
    names = [name for name in cases if name in shown]
    names += [name for name in cases if name not in shown and not flags.shown]
    for name in names:
        if flags.list:
            print(f"{name}: {cases[name].what}")
            continue
        start, rounds = time.monotonic(), SHOWN_ROUNDS if name in shown else OTHER_ROUNDS
        try:
            entry = _measured(name, cases[name], rounds=rounds, smoke=flags.smoke)
        except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
            last_lines = (error.stderr or b"").decode(errors="replace").splitlines()[-12:]
            print(f"{name} failed ({type(error).__name__}):", *last_lines, sep="\n  ", flush=True)
            failed.append(name)
            continue
        print(f"{name} [{time.monotonic() - start:.0f} s]: {figures.summary(entry)}", flush=True)
        if path:
            save(path, name, entry)
    if failed:
        sys.exit(f"These failed, and keep their earlier figures: {' '.join(failed)}")


if __name__ == "__main__":
    main()
