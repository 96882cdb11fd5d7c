"""What the checking commands take: all that readers do, and folders."""

import dataclasses
import os
import re

from tfrecord_mnist.checking.inflating import likely_compression
from tfrecord_mnist.format import finding, manifest, mark, names, scanning, storage

_USUAL_NAME = re.compile(r".*\.(tfrecords?|tfrec|records?)(\.gz|\.zlib|\.z)?", re.I | re.DOTALL)


def _splits_of_folder(folder: str) -> list[str]:
    """Returns the splits that have a manifest, a usual name or a first record, as arguments."""
    for split in ((plan := mark.load(folder)) and plan.splits) or ():
        mark.refuse_if_marked(folder, split)
    described = set(filter(None, map(names.split_described_by, storage.list_folder(folder))))
    whole, found = set(map(names.split_of, described)), set()
    for split, members in finding.splits_in(folder).items():
        files = [path for name in members if storage.is_file(path := os.path.join(folder, name))]
        if files and (
            split in whole
            or _USUAL_NAME.fullmatch(split)
            or any(scanning.starts_with_record(path, likely_compression(path)) for path in files)
        ):
            found.add(split)
            # A file with the split's very name would otherwise hide the shards beside it.
            found.update(members if split in members else ())
    found.update(split for split in described if names.split_of(split) not in found)
    if not found:
        raise FileNotFoundError(f"There are no TFRecord files in {folder}.")
    return [os.path.join(folder, split) for split in sorted(found)]


def _with_gaps(selection: finding.Selection) -> finding.Selection:
    """Takes a list of all the shards that are there, as a shell's glob gives it, for the split."""
    if selection.manifest or selection.missing or len(selection.names) < 2:
        return selection
    if finding.splits_in(selection.folder)[selection.split] != selection.names:
        return selection
    return dataclasses.replace(selection, missing=finding.unlisted_siblings(selection.names))


def select(
    files: finding.Files, *, load: finding.Loader = manifest.load
) -> list[finding.Selection]:
    """Returns the files by split. A folder stands for all the TFRecord splits directly in it."""
    paths = []
    for path in finding.absolute_paths(files):
        paths += _splits_of_folder(path) if storage.is_folder(path) else [path]
    return list(map(_with_gaps, finding.find(paths, load=load)))


def is_whole(selection: finding.Selection) -> bool:
    """Tells whether the files are all of their split, so that its name means just them."""
    if selection.manifest:
        return {shard.name for shard in selection.manifest.shards} == set(selection.names)
    return selection.names == [selection.split] or (
        not finding.unlisted_siblings(selection.names)
        and finding.splits_in(selection.folder)[selection.split] == selection.names
    )
