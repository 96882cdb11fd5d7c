"""The `train`, `evaluate` and `predict` subcommands."""

import argparse
import os
import sys

from tfrecord_mnist import storage
from tfrecord_mnist.cli import layout_flags, quiet, terminal
from tfrecord_mnist.store import splits

_TRAIN = """\
Trains the CNN on a converted directory, and saves it.

It uses all local GPUs, or the machines in TF_CONFIG. After a kill, the same command resumes.

example:
  tfrecord_mnist train --directory /tmp/data
"""
_EVALUATE = """\
Scores a saved model on every example of a split.

example:
  tfrecord_mnist evaluate --directory /tmp/data
"""
_PREDICT = """\
Classifies image files or TFRecords with a saved model.

It prints a line per image, in order: where it is, its label, class name and probability.

example:
  tfrecord_mnist predict --model /tmp/data/model.keras digit.png /tmp/data/test.tfrecords
"""


def _add_shared(parser: terminal.Parser, *, labels: bool) -> None:
    add = parser.add_argument
    add("--directory", default="/tmp/data", help="holds the splits (default: %(default)s)")
    add("--model", help="the .keras file or its folder (default: model.keras in --directory)")
    layout_flags.add(parser, labels=labels)


def add_commands(commands: terminal.Commands) -> None:
    parser = terminal.add_command(commands, "train", _train, _TRAIN)
    _add_shared(parser, labels=True)
    add = parser.add_argument
    add(
        "--recipe",
        choices=["fast", "classic"],
        default="fast",
        help="fast: 2 epochs, or up to 50 of a small set; classic: the tutorial's 20,000 steps "
        "(default: %(default)s)",
    )
    add("--steps", type=int, help="how many batches to train on (default: the recipe's)")
    add(
        "--batch_size",
        type=int,
        help="examples per step, over all replicas (default: 128; classic: 50)",
    )
    add(
        "--image_size",
        nargs="+",
        metavar="HxW",
        help="the size to train at: a side, HxW or HxWxD (default: as stored, up to 64)",
    )
    add("--seed", type=int, default=0, help="fixes the weights and the order (default: 0)")
    add(
        "--checkpoint_seconds",
        type=float,
        default=10,
        help="seconds between checkpoints (default: 10)",
    )

    parser = terminal.add_command(commands, "evaluate", _evaluate, _EVALUATE)
    parser.add_argument(
        "files", nargs="*", help="the files to score (default: the test split, or else validation)"
    )
    _add_shared(parser, labels=True)

    parser = terminal.add_command(commands, "predict", _predict, _PREDICT)
    parser.add_argument("inputs", nargs="+", help="image files, folders of them, or TFRecords")
    _add_shared(parser, labels=False)


def _model(flags: argparse.Namespace) -> str:
    return flags.model or os.path.join(flags.directory, "model.keras")


def _train(flags: argparse.Namespace) -> None:
    quiet.load_tensorflow()
    from tfrecord_mnist.model.evaluate import Score
    from tfrecord_mnist.model.train import train

    settings = terminal.settings(flags)
    settings["image_size"] = flags.image_size and "x".join(flags.image_size)
    started = False
    with terminal.progress("Training") as bar:

        def progress(step: int, steps: int, validation: Score | None) -> None:
            nonlocal started
            if not started:
                terminal.say(
                    f"Resuming after step {step:,} of {steps:,}."
                    if step
                    else f"Training for {steps:,} steps."
                )
            started = True
            bar(step, steps)
            if validation:
                terminal.say(f"step {step:,}: validation accuracy {validation.accuracy:.4f}")

        result = train(**settings, progress=progress)
    if result.path:
        terminal.say(f"Saved {result.path}")
    if result.test:
        terminal.say(f"test accuracy {result.test.accuracy:.4f}")
    else:
        terminal.say("There is no labelled test split to score.")


def _evaluate(flags: argparse.Namespace) -> None:
    quiet.load_tensorflow()
    from tfrecord_mnist.model.evaluate import evaluate

    split = "" if flags.files else splits.to_score(storage.absolute(flags.directory))
    files = flags.files or os.path.join(flags.directory, splits.file_of(split))
    score = evaluate(
        _model(flags),
        files,
        image_key=flags.image_key,
        label_key=flags.label_key,
        planar=flags.planar,
    )
    terminal.say(f"{score.correct:,} of {score.count:,} right")
    terminal.say(f"{split} accuracy {score.accuracy:.4f}".lstrip())


def _predict(flags: argparse.Namespace) -> None:
    quiet.load_tensorflow()
    from tfrecord_mnist.model.predict import predict

    for each in predict(
        _model(flags), flags.inputs, image_key=flags.image_key, planar=flags.planar
    ):
        where = each.path if each.record is None else f"{each.path}#{each.record}"
        name = terminal.printable(each.class_name) if each.class_name else each.label
        origin = f"\t{terminal.printable(each.filename)}" if each.filename else ""
        sys.stdout.write(
            f"{terminal.printable(where)}\t{each.label}\t{name}\t{each.probability:.4f}{origin}\n"
        )
