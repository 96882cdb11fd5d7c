"""The `export` subcommand."""

import argparse
from typing import Any

from tfrecord_mnist.cli import layout_flags, terminal
from tfrecord_mnist.progress import progress_bar

_DESCRIPTION = """\
Writes the images in TFRecord files as PNG or JPEG files, in a folder per class.

example:
  tfrecord_mnist export /tmp/data/test.tfrecords --to /tmp/digits
"""


def _run(flags: argparse.Namespace) -> None:
    from tfrecord_mnist.exporting import export

    with progress_bar("Exporting") as progress:
        result = export(**terminal.settings(flags), progress=progress)
    for split, count in result.counts.items():
        terminal.say(f"Wrote {count:,} {split} images to {result.folder}")


def add_commands(commands: Any) -> None:
    parser = terminal.add_command(commands, "export", _run, _DESCRIPTION)
    add = parser.add_argument
    add("files", nargs="+", metavar="FILES", help="files, split names, globs or folders")
    add("--to", required=True, metavar="DIR", help="a new or empty folder")
    add("--format", type=str.lower, choices=["png", "jpg"], default="png", help="(default: png)")
    add("--flat", action="store_true", help="no class folders, only names like train_12_5.png")
    layout_flags.add(parser, size=True)
