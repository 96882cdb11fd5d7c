"""Measures the package beside the best alternatives, and prints Markdown tables.

    tools/run python tools/benchmark.py                 # everything but the slow groups
    tools/run python tools/benchmark.py reading writing # some groups

Each group is a module in benchmarks/ whose `measure(folder)` yields results, or lines of text for
figures that have no baseline. Keep the machine quiet meanwhile.
"""

import argparse
import importlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import Result

GROUPS = ["converting", "writing", "reading", "records", "sources", "verifying"]
SLOW_GROUPS = ["streaming", "augmenting", "loader", "survey", "scale", "model", "training"]
_HEADING = """\
| What | Against | Ours | Theirs | Ratio | Target | Note |
|---|---|--:|--:|--:|---|---|
"""


def _row(result: Result) -> str:
    def rate(seconds: float) -> str:
        if not result.count:
            return f"{seconds:.3g} s"
        thousands = result.count / seconds / 1000
        return f"{thousands:,.{int(thousands < 100)}f}k/s"

    target = f"{result.target:g}x" if result.target else ""
    if result.target and result.ratio < result.target and not result.met_otherwise:
        target += ", missed"
    cells = [result.what, result.against, rate(result.ours), rate(result.baseline)]
    return "| " + " | ".join([*cells, f"**{result.ratio:.2f}x**", target, result.note]) + " |"


def _report(group: str) -> None:
    print(f"\n## {group}\n")
    heading = _HEADING
    remarks = []
    with tempfile.TemporaryDirectory() as folder:
        for result in importlib.import_module(f"benchmarks.{group}").measure(Path(folder)):
            if isinstance(result, Result):
                print(heading + _row(result), flush=True)
                heading = ""
            else:
                remarks.append(result)
    print("", *remarks, sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("groups", nargs="*", help=", ".join(GROUPS + SLOW_GROUPS))
    groups = parser.parse_args().groups or GROUPS
    if unknown := set(groups) - {*GROUPS, *SLOW_GROUPS}:
        parser.error(f"no such group: {', '.join(sorted(unknown))}")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    if len(groups) == 1:
        _report(groups[0])
    else:  # A process each, so that no group inherits another's memory or threads.
        for group in groups:
            subprocess.run([sys.executable, __file__, group], check=True)


if __name__ == "__main__":
    main()
