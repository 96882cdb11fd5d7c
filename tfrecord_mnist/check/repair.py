"""`repair`: copying every intact record of damaged files to new ones."""

import dataclasses
import os
from collections.abc import Iterator
from dataclasses import dataclass

from tfrecord_mnist import storage
from tfrecord_mnist.check import damaged_compression, verify
from tfrecord_mnist.check.verify import FileCheck, Problem
from tfrecord_mnist.errors import DataError
from tfrecord_mnist.format import decoding, schema, values
from tfrecord_mnist.format.columns import Columns
from tfrecord_mnist.store import finding, names
from tfrecord_mnist.store.publishing import Publication, Written, publishing
from tfrecord_mnist.store.scanning import Summary
from tfrecord_mnist.store.survey import Survey
from tfrecord_mnist.write.shard_writer import Encoded, ShardWriter


@dataclass(frozen=True)
class Repair:
    """The result of `repair`: what was saved, and what was lost.

    Attributes:
        splits: The splits that were written.
        lost: The number of records that could not be saved.
        lost_is_exact: Whether that number comes from manifests. Otherwise it is estimated from
            the damaged bytes.
        problems: Everything that was wrong with the input, as `verify` reports it.
        notes: Sentences about anything else that could not be kept.
    """

    splits: list[Written]
    lost: int
    lost_is_exact: bool
    problems: list[Problem]
    notes: list[str]

    @property
    def kept(self) -> int:
        """The number of records that were saved."""
        return sum(split.count for split in self.splits)


def _fits(columns: Columns | None, declared: dict[str, schema.Feature], count: int) -> bool:
    if columns is None:
        return False
    try:
        values.check_all_known(columns, declared)
        values.Values(columns, {k: f for k, f in declared.items() if f.kind != "mixed"}, count)
    except DataError:
        return False
    return all(
        (columns[key].values.astype(feature.dtype).astype("int64") == columns[key].values).all()
        for key, feature in declared.items()
        if feature.kind == "int64" and key in columns
    )


def _copy(
    check: FileCheck, declared: dict[str, schema.Feature] | None, path: str
) -> tuple[Summary, Survey | None]:
    """Writes the intact records. Also surveys them as `declared`, unless they contradict it."""
    as_declared = None if declared is None else Survey()

    def blocks() -> Iterator[Encoded]:
        nonlocal as_declared
        for block, columns in decoding.decode_all(check.blocks()):
            if as_declared and declared is not None and _fits(columns, declared, len(block)):
                as_declared.add(Survey.of(columns, len(block), declared))
            else:
                as_declared = None
            yield block, Survey.of(columns, len(block))

    writer = ShardWriter.checked(1, damaged_compression.likely_compression(check.path), "auto")
    folder, name = storage.split(path)
    [summary] = writer.write(folder, [(name, blocks())])
    return summary, None if check.stale else as_declared


def _lost(selection: finding.Selection, checks: list[FileCheck]) -> tuple[int, bool]:
    """Returns how many records are gone, and whether that number is certain."""
    if selection.manifest and not any(check.stale for check in checks):
        asked = {*selection.names, *selection.missing}
        expected = sum(shard.records for shard in selection.manifest.shards if shard.name in asked)
        return expected - sum(check.records for check in checks), True
    return sum(p.stretch.lost for check in checks for p in check.problems if p.stretch), False


def _repair_split(selection: finding.Selection, split: str, publication: Publication) -> Repair:
    described, checks = selection.manifest, verify.file_checks(selection)
    declared = described.survey.features if described and described.survey.examples else None

    def copy(index: int) -> tuple[Summary, Survey | None]:
        name = names.shard_name(split, index=index, num_shards=len(checks))
        return _copy(checks[index], declared, publication.staged(name))

    copies = list(storage.each(copy, range(len(checks)), at=selection.folder))
    source = selection.path(selection.split)
    summaries, class_names, notes = [summary for summary, _ in copies], None, []
    if described and declared is not None and all(survey for _, survey in copies):
        summaries = [
            dataclasses.replace(summary, survey=survey.laid_out_as(summary.survey))
            for summary, survey in copies
            if survey
        ]
        class_names = described.class_names
    elif declared is not None:
        notes.append(
            f"The manifest of {source} describes other records, so its dtypes, shapes and class "
            "names were not carried over."
        )
    written = []
    if any(check.records for check in checks):
        cut = described.taken_from if described else None
        written.append(publication.add(split, summaries, class_names=class_names, taken_from=cut))
    else:
        notes.append(f"No record of {source} is intact.")
    problems = verify.missing_shards(selection) + [p for c in checks for p in c.problems]
    return Repair(written, *_lost(selection, checks), problems, notes)


def _targets(
    selections: list[finding.Selection], output: storage.PathLike
) -> tuple[str, list[str]]:
    """Returns the folder to write to, and each new split's name."""
    path = storage.absolute(output)
    if len(selections) > 1 or storage.is_folder(path) or os.fsdecode(output).endswith("/"):
        if storage.is_file(path):
            raise NotADirectoryError(f"{path} is a file. Name a folder for the repaired splits.")
        folder = path
        splits = [
            s.names[0] if len(s.names) == 1 and not s.missing else s.split for s in selections
        ]
        if len(set(splits)) < len(splits):
            raise ValueError("Some of the splits have the same name. Repair one folder at a time.")
    else:
        folder, *splits = storage.split(path)
    for selection, split in zip(selections, splits, strict=True):
        if names.is_companion(split) or names.is_staging(split):
            raise ValueError(f"The name {split} is reserved. Choose another.")
        beside = storage.resolved(folder) == storage.resolved(selection.folder)
        if beside and names.split_of(split) == names.split_of(selection.split):
            raise FileExistsError(
                f"{os.path.join(folder, split)} would replace or join the input, which repair "
                "never changes. Choose another output."
            )
    return folder, splits


def repair(files: finding.Files, output: storage.PathLike) -> Repair:
    """Writes every intact record to new files with a manifest, and leaves the input as it is.

    The new split keeps the order, shards and compression of the old, and what its manifest says of
    dtypes, shapes and class names.

    Args:
        files: A path, a split's name, a glob, a folder, or a list of them.
        output: The new split, which must not exist yet; or a folder, in which splits keep their
            names. Several splits always go to a folder.

    Returns:
        The new splits, the number of lost records, and what was wrong.

    Raises:
        FileNotFoundError: No file matches.
        FileExistsError: The output would replace a file.
        DataError: Not one record is intact.
    """
    problems: list[Problem] = []
    selections = verify.survivors(files, problems)
    notes = []
    if problems:
        notes.append("Without a valid manifest, declared dtypes, shapes and class names are lost.")
    folder, splits = _targets(selections, output)
    with publishing(folder, name=splits[0]) as publication:
        publication.refuse_to_replace(splits)
        parts = [_repair_split(*pair, publication) for pair in zip(selections, splits, strict=True)]
        if not any(part.splits for part in parts):
            raise DataError(f"{parts[0].notes[-1]} Check that it is a TFRecord file.")
    return Repair(
        [written for part in parts for written in part.splits],
        sum(part.lost for part in parts),
        all(part.lost_is_exact for part in parts),
        problems + [problem for part in parts for problem in part.problems],
        notes + [note for part in parts for note in part.notes],
    )
