"""`index`: a manifest and offsets for files that other tools, or older releases, wrote."""

import collections
import contextlib
import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass

from tfrecord_mnist import storage
from tfrecord_mnist.check import verify
from tfrecord_mnist.remote import listings
from tfrecord_mnist.store import finding, manifest, names, scanning
from tfrecord_mnist.store.class_maps import from_tfds
from tfrecord_mnist.store.committing import recover
from tfrecord_mnist.store.publishing import Publication, publishing
from tfrecord_mnist.store.shards import ShardSet
from tfrecord_mnist.store.survey import Survey


@dataclass(frozen=True)
class Indexed:
    """The result of `index` for one split, which now opens without being read through.

    Attributes:
        path: The path to pass to `input_fn` or `Records`.
        count: The number of records.
        shards: The number of files.
        written: Whether a manifest was written. It is False if a valid and current manifest and
            index were already there.
        upgraded: Whether it replaced a manifest of an older format version.
    """

    path: str
    count: int
    shards: int
    written: bool
    upgraded: bool


def _as_splits(selection: finding.Selection) -> list[finding.Selection]:
    """Returns what one manifest each will describe."""
    if selection.manifest:
        listed = [shard.name for shard in selection.manifest.shards]
        ShardSet([selection])  # Refuses a file that the manifest does not list.
        return [dataclasses.replace(selection, names=listed)]
    if selection.is_whole:
        return [selection]
    # A manifest for the whole split would deny that it has other shards.
    return [dataclasses.replace(selection, split=name, names=[name]) for name in selection.names]


def _index_split(selection: finding.Selection, publication: Callable[[], Publication]) -> Indexed:
    described = selection.manifest
    summaries = list(
        storage.each(scanning.scan, map(selection.path, selection.names), at=selection.folder)
    )
    if described:
        for summary, entry in zip(summaries, described.shards, strict=True):
            if not entry.describes(summary.shard):
                what = "holds other records than its manifest describes"
                raise manifest.stale(selection.path(entry.name), what)
        # The manifest knows more than the records tell, so its survey stands for all of theirs.
        scanned = Survey()
        for summary in summaries:
            scanned.add(summary.survey)
        surveys = [described.survey.laid_out_as(scanned), *(Survey() for _ in summaries[1:])]
        summaries = [
            dataclasses.replace(summary, survey=survey)
            for summary, survey in zip(summaries, surveys, strict=True)
        ]
    upgraded = described is not None and described.version < manifest.VERSION
    write = not described or upgraded or verify.index_problem(selection) is not None
    if write:
        if described:  # Another run may give the split new class names meanwhile.
            publication().expect(selection.split, described)
        publication().add(
            selection.split,
            summaries,
            class_names=described.class_names if described else from_tfds(selection.folder) or None,
            taken_from=described.taken_from if described else None,
            bundled=bool(described and described.bundled),
            in_place=True,
        )
    count = sum(summary.shard.records for summary in summaries)
    return Indexed(selection.path(selection.split), count, len(summaries), write, upgraded)


def _index_folder(folder: str, splits: list[finding.Selection]) -> list[Indexed]:
    """Publishes all the manifests together; a folder that needs none is not written to."""
    with contextlib.ExitStack() as stack:
        opening = publishing(folder, name=names.index_name(splits[0].split))
        publication = functools.cache(lambda: stack.enter_context(opening))
        return [_index_split(split, publication) for split in splits]


def index(files: finding.Files) -> list[Indexed]:
    """Checks TFRecord files and writes a manifest and index beside them, changing none of them.

    They then open at once, and a missing, truncated or swapped shard is noticed. A manifest that
    matches the files is kept, and its index is rebuilt if necessary. One of an older format version
    is upgraded, and keeps its class names, dtypes and shapes.

    Args:
        files: A path, a split's name, a glob, a folder, or a list of them.

    Returns:
        A description of each split.

    Raises:
        FileNotFoundError: No file matches.
        DataError: A split is damaged or incomplete, or no longer matches its manifest.
    """
    paths = finding.absolute_paths(files)
    with listings.remembered():
        folders = {path if storage.is_folder(path) else storage.split(path)[0] for path in paths}
    for folder in folders:
        recover(folder)  # An earlier run may have been killed.
    by_folder: dict[str, list[finding.Selection]] = collections.defaultdict(list)
    for selection in finding.find_splits(paths):
        selection.refuse_if_incomplete()
        by_folder[selection.folder] += _as_splits(selection)
    return [each for item in by_folder.items() for each in _index_folder(*item)]
