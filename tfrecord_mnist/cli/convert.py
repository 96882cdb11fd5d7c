"""The `convert_to_tfrecords` command."""

import argparse
import itertools
import os
from collections.abc import Sequence
from typing import get_args

from tfrecord_mnist.cli import terminal
from tfrecord_mnist.errors import first_few
from tfrecord_mnist.progress import progress_bar
from tfrecord_mnist.sources.binary import Label
from tfrecord_mnist.sources.kinds import KINDS

_CLASSES_SHOWN = 10
_DESCRIPTION = """\
Converts a data set to train.tfrecords, validation.tfrecords and test.tfrecords.

examples:
  convert_to_tfrecords --directory /tmp/data
  convert_to_tfrecords --directory /tmp/fashion --source fashion_mnist
  convert_to_tfrecords --directory /tmp/pets --source photos/ --image_size 64x64
  convert_to_tfrecords --directory /tmp/data --source /tmp/data --num_shards 8
"""


def number(text: str) -> float:
    """Returns a whole number as an int, and any other as a float."""
    try:
        return int(text)
    except ValueError:
        return float(text)


def _classes_line(counts: dict[str, int], names: dict[int, str]) -> str:
    if names and not counts:  # Those of boxes, or of a vector.
        return f"Class names: {len(names):,}: {first_few(names.values(), _CLASSES_SHOWN)}"
    if not counts:
        return "Classes: none; the examples have no class labels."
    first = itertools.islice(counts.items(), _CLASSES_SHOWN)
    listed = ", ".join(f"{name[:40]} ({count:,})" for name, count in first)
    more = ", ..." if len(counts) > _CLASSES_SHOWN else ""
    return f"Classes: {len(counts):,}: {listed}{more}"


def _add_source_flags(parser: terminal.Parser) -> None:
    """Each of these is None unless given, so that a source can refuse those of other kinds."""
    either = argparse.BooleanOptionalAction
    add = parser.add_argument_group("downloads").add_argument
    add("--source_url", action="append", metavar="URL", help="your own mirror; may be repeated")
    add(
        "--cache_dir",
        help="where to keep downloads (default: $TFRECORD_MNIST_CACHE, or your cache folder)",
    )

    add = parser.add_argument_group("image folders").add_argument
    add("--image_size", metavar="HxW", help="scale every image to this, as in 64x64")
    add("--max_side", type=int, metavar="N", help="shrink larger images to this, in proportion")
    add("--depth", type=int, choices=[1, 3], help="grey or colour (default: colour if any is)")
    add(
        "--encoding",
        choices=["auto", "raw", "original", "png", "jpeg"],
        help="how to store them (default: raw pixels if of one small size, else as they are)",
    )
    add(
        "--skip_bad",
        action="store_true",
        default=None,
        help="skip and list unreadable images, and images and targets that lack each other",
    )
    add(
        "--labels",
        metavar="FILE",
        help="a table of file names and labels, a folder of masks or box files, or one of the "
        "words folders, names and none (default: worked out from the source)",
    )
    add("--class_names", metavar="A,B,...", help="the classes, in the order of their labels")
    add("--max_boxes", type=int, metavar="N", help="pad each image's boxes to N, and count them")

    add = parser.add_argument_group("CSV").add_argument
    add(
        "--record_defaults",
        metavar="VALUES",
        help="for empty cells, and setting each type: age=0,city=unknown or one per column, 0,,0.5",
    )
    add("--delimiter", metavar="CHAR", help="what parts the cells: a character, tab or space")
    add("--text_encoding", metavar="NAME", help="such as windows-1252 (default: UTF-8, or a BOM)")
    add("--header", action=either, help="whether the first row names the columns")
    add("--label_column", metavar="NAME", help="the label of images: a name, or first or last")
    add(
        "--as_table",
        action="store_true",
        default=None,
        help="a feature per column, even if they look like pixels",
    )

    add = parser.add_argument_group("fixed-length records").add_argument
    add("--shape", metavar="HxWxD", help="one image's shape; also for flat CSV, IDX or npz rows")
    add("--header_bytes", type=int, help="bytes to skip in each file (default: 0)")
    add("--label_bytes", type=int, help="bytes of label in each record (default: 1)")
    add(
        "--label",
        choices=get_args(Label),
        help="of several label bytes: the last (CIFAR-100's default), the first, or one number",
    )
    add("--planar", action=either, help="whether colours come channel by channel")


def _parser() -> terminal.Parser:
    parser = terminal.Parser(prog="convert_to_tfrecords", description=_DESCRIPTION)
    add = parser.add_argument
    add("--directory", default="/tmp/data", help="where to write (default: %(default)s)")
    add(
        "--source",
        nargs="+",
        action="extend",
        help="a folder or files: IDX, class folders of images, CSV, CIFAR or other fixed-length "
        "records, Parquet, npz, npy, TFRecords; or mnist, fashion_mnist, kmnist, qmnist, "
        "emnist/letters and the other parts of EMNIST, cifar10, cifar100 "
        "(default: the IDX files in --directory, or else the bundled MNIST)",
    )
    add(
        "--source_type",
        choices=list(KINDS),
        help="what the source is (default: worked out from it)",
    )
    add(
        "--split",
        choices=["train", "validation", "test"],
        help="what a source of one split is (default: the split in its name, or else train)",
    )
    add(
        "--validation_size",
        type=number,
        help="how many examples, or what fraction, to take from the training set; 0 for none "
        "(default: 5000 or a tenth, whichever is less)",
    )
    add(
        "--overwrite",
        action="store_true",
        help="replace the whole data set in --directory, whatever it is",
    )
    add("--append", action="store_true", help="add the source to the splits in --directory")
    add("--num_shards", type=int, default=1, help="files per split (default: 1)")
    add(
        "--compression",
        type=str.lower,
        choices=["gzip", "zlib", "none"],
        help="compress each file (default: none)",
    )
    add(
        "--engine",
        choices=["auto", "numpy", "tensorflow"],
        default="auto",
        help="the writer (default: numpy)",
    )
    add(
        "--shuffle",
        action=argparse.BooleanOptionalAction,
        help="shuffle every split, or none (default: the training set, if sorted by label)",
    )
    add("--seed", type=int, default=0, help="fixes the shuffle and the split (default: 0)")
    add(
        "--beam_pipeline_options",
        metavar="NAME=VALUE,...",
        help="write the shards on Apache Beam, as in runner=FnApiRunner,direct_num_workers=2",
    )
    _add_source_flags(parser)
    parser.set_defaults(run=_run)
    return parser


def _run(flags: argparse.Namespace) -> None:
    from tfrecord_mnist.check.inspect import reading_call
    from tfrecord_mnist.write.convert import convert

    settings = terminal.settings(flags)
    sources = flags.source or []
    if len(sources) == 1:
        settings["source"] = sources[0]
    if flags.engine == "tensorflow":
        from tfrecord_mnist.cli import quiet

        quiet.load_tensorflow()
    with progress_bar("Converting") as progress:
        result = convert(**settings, progress=progress, source_progress=progress)
    terminal.say(f"Source: {result.source}")
    for note in result.notes:
        terminal.say(note)
    terminal.say(_classes_line(result.class_counts, result.class_names))
    terminal.table(
        ["split", "examples", "shards", "bytes"],
        [
            (os.path.basename(split.path), split.count, len(split.shards), split.file_bytes)
            for split in result.splits.values()
        ],
    )
    first = next(iter(result.splits.values()))
    terminal.say(f"Read it with: tfrecord_mnist.{reading_call(first.path)}")


def main(arguments: Sequence[str] | None = None) -> int:
    return terminal.run(_parser(), arguments)
