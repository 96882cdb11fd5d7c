"""The `inspect`, `verify`, `repair` and `index` subcommands."""

import argparse
from typing import Any

from tfrecord_mnist import storage
from tfrecord_mnist.cli import inspecting, terminal
from tfrecord_mnist.progress import progress_bar

_VERIFY = """\
Checks every record's checksums, and the manifest's fingerprints.

Lists each damaged stretch by file, record number and byte offset, and each shard that is missing
or is not the one in the manifest. Exits with 1 if anything is wrong.

example:
  tfrecord_mnist verify /tmp/data
"""
_REPAIR = """\
Copies every intact record of damaged files to new ones.

Finds the next valid record after changed, inserted or deleted bytes, and reports what was lost.
It never changes its input, and replaces no existing file.

example:
  tfrecord_mnist repair /tmp/data/train.tfrecords --output /tmp/repaired/train.tfrecords
"""
_INDEX = """\
Writes a manifest and offsets for other tools' files.

They then open at once, and a missing, cut or exchanged shard is noticed. The files themselves stay
as they are. A damaged split is refused. A manifest from an older release is upgraded.

example:
  tfrecord_mnist index 'imagenet/train-*'
"""


def _some(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _verify(flags: argparse.Namespace) -> int:
    from tfrecord_mnist.check.verify import verify

    with progress_bar("Verifying") as progress:
        result = verify(flags.files, progress=progress)
    for line in (*result.problems, *result.notes):
        terminal.say(line)
    records, files = sum(result.records.values()), _some(len(result.records), "file")
    if not result.ok:
        other = "save those records with `tfrecord_mnist repair`"
        other = other if records else "check that they are TFRecord files"
        # A problem of a whole folder is no damage, and names its own remedy.
        damaged = not all(storage.is_folder(problem.path) for problem in result.problems)
        advice = f" Restore the files, or {other}." if damaged else ""
        terminal.say(
            f"Found {_some(len(result.problems), 'problem')}; {_some(records, 'intact record')} in "
            f"{files}.{advice}"
        )
        return 1
    terminal.say(f"Valid: {_some(records, 'record')} in {files}.")
    if result.without_manifest:
        terminal.say(
            f"No manifest covers {_some(len(result.without_manifest), 'file')}, so a cut exactly "
            "between two records would not show. `tfrecord_mnist index` writes one."
        )
    return 0


def _repair(flags: argparse.Namespace) -> None:
    from tfrecord_mnist.check.repair import repair

    result = repair(flags.files, flags.output)
    for line in (*result.problems, *result.notes):
        terminal.say(line)
    for split in result.splits:
        terminal.say(f"Wrote {_some(split.count, 'record')} to {split.path}")
    if not result.problems:
        terminal.say("No damage was found.")
    elif result.lost_is_exact:
        terminal.say(f"Lost {_some(result.lost, 'record')}.")
    else:
        terminal.say(
            f"Lost about {_some(result.lost, 'record')}, and any that left no bytes behind: no "
            "manifest says how many there were."
        )


def _index(flags: argparse.Namespace) -> None:
    from tfrecord_mnist.check.index import index

    rows = []
    for each in index(flags.files):
        done = "upgraded" if each.upgraded else "written" if each.written else "already valid"
        rows.append((each.path, each.count, each.shards, done))
    terminal.table(["split", "records", "shards", "manifest"], rows)


def add_commands(commands: Any) -> None:
    parsers = [
        inspecting.add_command(commands),
        terminal.add_command(commands, "verify", _verify, _VERIFY),
        repair := terminal.add_command(commands, "repair", _repair, _REPAIR),
        terminal.add_command(commands, "index", _index, _INDEX),
    ]
    for parser in parsers:
        parser.add_argument(
            "files",
            nargs="+",
            metavar="FILES",
            help="files, splits such as train.tfrecords, globs, or folders of TFRecord files",
        )
    repair.add_argument(
        "--output",
        required=True,
        metavar="PATH",
        help="the new split; or a folder, in which the splits keep their names",
    )
