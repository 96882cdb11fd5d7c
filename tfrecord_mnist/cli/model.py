"""The `train`, `evaluate` and `predict` subcommands."""

import argparse
import os
import sys

from tfrecord_mnist.cli import layout_flags, quiet, terminal
from tfrecord_mnist.progress import progress_bar

_TRAIN = """\
Trains the CNN on a converted directory, and saves it.

It uses all local GPUs, or the machines in TF_CONFIG. After a kill, the same command resumes.

examples:
  tfrecord_mnist train --directory /tmp/data
  tfrecord_mnist train --directory /tmp/data --recipe accurate
  tfrecord_mnist train --directory /tmp/photos --recipe accurate --flip --brightness 0.2
"""
_EVALUATE = """\
Scores a saved model on every example of a split or an image folder, class by class.

examples:
  tfrecord_mnist evaluate --directory /tmp/data
  tfrecord_mnist evaluate --model /tmp/data/model.keras photos/ --plot mistakes.png
"""
_PREDICT = """\
Classifies image files or TFRecords with a saved model.

It prints a line per image, in order: where it is, its label, class name and probability.

examples:
  tfrecord_mnist predict --model /tmp/data/model.keras digit.png /tmp/data/test.tfrecords
  tfrecord_mnist predict --model /tmp/data/model.keras photos/ --top 3 --csv answers.csv
"""
# Of a longer table, only the worst classes are shown.
_MOST_CLASSES = 50


def _add_shared(parser: terminal.Parser, *, labels: bool) -> None:
    add = parser.add_argument
    add("--directory", default="/tmp/data", help="holds the splits (default: %(default)s)")
    add("--model", help="the .keras file or its folder (default: model.keras in --directory)")
    layout_flags.add(parser, labels=labels)


def _add_augmentation(parser: terminal.Parser) -> None:
    described = "The default is none, or with --recipe accurate: --shift 2 --rotate 11 --zoom 0.1."
    add = parser.add_argument_group("augmentation", described).add_argument
    add("--flip", action="store_true", default=None, help="mirror half of the images")
    add("--shift", type=int, metavar="PIXELS", help="move by up to so much each way")
    add("--rotate", type=float, metavar="DEGREES", help="turn by up to so much each way")
    for name in ("zoom", "brightness", "contrast"):
        add(f"--{name}", type=float, metavar="FRACTION", help=f"vary the {name} by up to so much")
    add(
        "--transform",
        metavar="JSON",
        help="the arguments of a Transform to use instead of the recipe's, to crop or normalise",
    )


def _add_invert(parser: terminal.Parser) -> None:
    parser.add_argument(
        "--no-invert",
        "--no_invert",
        dest="invert",
        action="store_false",
        help="leave images as they are whose background is the opposite of the training set's",
    )


def add_commands(commands: terminal.Commands) -> None:
    parser = terminal.add_command(commands, "train", _train, _TRAIN)
    _add_shared(parser, labels=True)
    add = parser.add_argument
    add(
        "--recipe",
        choices=["fast", "accurate", "classic"],
        default="fast",
        help="fast: 2 epochs; accurate: 12 epochs, augmented; both take more of a small set; "
        "classic: the tutorial's 20,000 steps (default: %(default)s)",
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
    add("--seed", type=int, default=0, help="fixes all that is random (default: 0)")
    add(
        "--checkpoint_seconds",
        type=float,
        default=10,
        help="seconds between checkpoints (default: 10)",
    )
    _add_augmentation(parser)

    parser = terminal.add_command(commands, "evaluate", _evaluate, _EVALUATE)
    add = parser.add_argument
    add(
        "files",
        nargs="*",
        help="TFRecords or an image folder (default: the test split, or else validation)",
    )
    add("--plot", metavar="OUT.png", help="draw the confusion matrix and the worst mistakes")
    _add_invert(parser)
    _add_shared(parser, labels=True)

    parser = terminal.add_command(commands, "predict", _predict, _PREDICT)
    add = parser.add_argument
    add("inputs", nargs="+", help="image files, folders of them, or TFRecords")
    add("--top", type=int, default=1, metavar="N", help="give the N likeliest classes (default: 1)")
    add("--csv", metavar="OUT.csv", help="write a table instead of printing the lines")
    _add_invert(parser)
    _add_shared(parser, labels=False)


def _model(flags: argparse.Namespace) -> str:
    return flags.model or os.path.join(flags.directory, "model.keras")


def _train(flags: argparse.Namespace) -> None:
    quiet.load_tensorflow()
    from tfrecord_mnist.images.transform import Transform
    from tfrecord_mnist.model.scoring import Score
    from tfrecord_mnist.model.train import train

    settings = terminal.settings(flags)
    settings["image_size"] = flags.image_size and "x".join(flags.image_size)
    if flags.transform is not None:
        settings["transform"] = Transform.from_json(flags.transform)
    started = False
    with progress_bar("Training") as bar:

        def progress(step: int, steps: int, validation: Score | None) -> None:
            nonlocal started
            if not started:
                terminal.say(
                    f"Resuming after step {step:,} of {steps:,}."
                    if step
                    else f"Training for {steps:,} step{'s' * (steps != 1)}."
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

    options = terminal.settings(flags, "model", "directory", "files")
    score = evaluate(_model(flags), flags.files or flags.directory, **options)
    shown = list(score.classes)
    if len(shown) > _MOST_CLASSES:
        terminal.say(f"The {_MOST_CLASSES} least accurate of {len(shown):,} classes:")
        shown = sorted(shown, key=lambda each: each.accuracy)[:_MOST_CLASSES]
    terminal.table(
        ["class", "right", "of", "accuracy"],
        ([c.class_name or str(c.label), c.correct, c.count, f"{c.accuracy:.4f}"] for c in shown),
    )
    if flags.plot:
        terminal.say(f"Saved {flags.plot}")
    terminal.say(f"{score.correct:,} of {score.count:,} right")
    terminal.say(f"{score.split or ''} accuracy {score.accuracy:.4f}".lstrip())


def _predict(flags: argparse.Namespace) -> None:
    quiet.load_tensorflow()
    from tfrecord_mnist.model.predict import predict

    predictions = predict(_model(flags), **terminal.settings(flags, "model", "directory"))
    if flags.csv:
        terminal.say(f"Saved {flags.csv}. Images: {sum(1 for _ in predictions):,}.")
        return
    for each in predictions:
        cells: list[object] = [each.path if each.record is None else f"{each.path}#{each.record}"]
        for label, name, probability in each.top:
            cells += [label, name or label, f"{probability:.4f}"]
        cells += [each.filename] if each.filename else []
        sys.stdout.write("\t".join(map(terminal.printable, cells)) + "\n")
