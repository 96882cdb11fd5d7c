"""The `inspect` subcommand: its flags, and its report as text."""

import argparse
import dataclasses
import json
import os
from typing import TYPE_CHECKING, Any

from tfrecord_mnist.cli import layout_flags, terminal

if TYPE_CHECKING:
    from tfrecord_mnist.check.audit import Finding
    from tfrecord_mnist.check.inspect import FeatureReport, SplitReport

_DESCRIPTION = """\
Shows what any TFRecord files hold.

For each split: its shards, features, first records and labels, and Python that reads it.

examples:
  tfrecord_mnist inspect /tmp/data/test.tfrecords
  tfrecord_mnist inspect /tmp/data --audit --preview /tmp/digits.png
  tfrecord_mnist inspect /tmp/data --preview /tmp/turned.png --transform '{"rotate": 20}'
"""
# Longer lists are cut short; --json has them whole.
_MOST_SHARDS, _MOST_FEATURES, _MOST_LABELS, _MOST_FINDINGS = 10, 100, 64, 10
_BAR_WIDTH = 40


def _table(headings: list[str], rows: list[Any], most: int) -> None:
    terminal.say()
    terminal.table(headings, rows[:most])
    if len(rows) > most:
        terminal.say(f"... and {len(rows) - most:,} more; --json lists them all.")


def _feature_row(key: str, feature: "FeatureReport", records: int) -> tuple[str, ...]:
    shape = ", ".join("?" if size is None else str(size) for size in feature.shape)
    present = "all" if feature.present == records else f"{feature.present:,} of {records:,}"
    kind = feature.kind + " sequence" * feature.sequence
    return key, kind, feature.dtype, f"[{shape}]", present


def _chart(split: "SplitReport") -> None:
    most, rows = max(split.labels.values()), []
    for label, count in split.labels.items():
        name = split.class_names.get(label, str(label))
        bar = "#" * max(1, round(_BAR_WIDTH * count / most))
        rows.append((name if name == str(label) else f"{label} {name}", count, bar))
    _table([terminal.printable(split.label_key), "records", ""], rows, _MOST_LABELS)


def _show(split: "SplitReport") -> None:
    described = "with a manifest" if split.has_manifest else "no manifest"
    terminal.say(f"{split.path}: {split.records:,} records, {described}")
    shards = [
        (os.path.basename(each.path), each.compression or "none", each.records, each.file_bytes)
        for each in split.shards
    ]
    _table(["shard", "compression", "records", "bytes"], shards, _MOST_SHARDS)
    if not split.examples:
        terminal.say()
        terminal.say("The records are not all tf.train.Examples.")
    if features := [_feature_row(*item, split.records) for item in split.features.items()]:
        _table(["feature", "kind", "dtype", "shape", "present in"], features, _MOST_FEATURES)
    for number, record in enumerate(split.first_records):
        terminal.say()
        terminal.say(f"Record {number}")
        for key, value in list(record.items())[:_MOST_FEATURES]:
            terminal.say(f"  {key}: {value}" if key else f"  {value}")
    if split.labels:
        _chart(split)
    for line in ["", "Read it with:", "", *split.code.split("\n"), ""]:
        terminal.say(line)


def _show_audit(findings: list["Finding"]) -> None:
    for kind in dict.fromkeys(finding.kind for finding in findings):
        own = [finding for finding in findings if finding.kind == kind]
        for finding in own[:_MOST_FINDINGS]:
            terminal.say(f"  {finding.text}")
        if len(own) > _MOST_FINDINGS:
            terminal.say(
                f"  ... and {len(own) - _MOST_FINDINGS:,} more findings of {kind}; all concern "
                f"{sum(finding.count for finding in own):,} records, and --json lists them."
            )


def _run(flags: argparse.Namespace) -> None:
    from tfrecord_mnist.check.inspect import inspect
    from tfrecord_mnist.images.transform import Transform

    transform = None if flags.transform is None else Transform.from_json(flags.transform)
    result = inspect(transform=transform, **terminal.settings(flags, "json", "transform"))
    if flags.json:
        print(json.dumps(dataclasses.asdict(result), indent=2))
        return
    for split in result.splits:
        _show(split)
    if result.audit is not None:
        terminal.say("Audit:" if result.audit else "Audit: nothing found.")
        _show_audit(result.audit)
    if result.preview:
        terminal.say(f"Drew {result.preview}")


def add_command(commands: Any) -> terminal.Parser:
    parser = terminal.add_command(commands, "inspect", _run, _DESCRIPTION)
    add = parser.add_argument
    add("--json", action="store_true", help="print the whole report as JSON")
    add("--first", type=int, default=3, metavar="N", help="records to show (default: 3)")
    add(
        "--audit",
        action="store_true",
        help="look for duplicates, overlap between splits, labels grouped by class and odd shapes",
    )
    add("--preview", metavar="OUT.png", help="draw the first images with their labels")
    add("--transform", metavar="JSON", help="draw the results of a Transform with these arguments")
    layout_flags.add(parser, size=True)
    return parser
