"""The `tfrecord_mnist` command. Each subcommand imports its library call only when it runs."""

from collections.abc import Sequence

from tfrecord_mnist.cli import checking, export, model, terminal

_DESCRIPTION = """\
Trains on, inspects and repairs TFRecord files. convert_to_tfrecords writes them.

example:
  tfrecord_mnist train --directory /tmp/data
"""


def main(arguments: Sequence[str] | None = None) -> int:
    parser = terminal.Parser(prog="tfrecord_mnist", description=_DESCRIPTION)
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for module in (model, checking, export):
        module.add_commands(commands)
    return terminal.run(parser, arguments)
