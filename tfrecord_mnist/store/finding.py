"""From paths, split names, globs and folders to the files that they mean."""

import collections
import fnmatch
import itertools
import os
import reprlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import cast

from tfrecord_mnist import limits, storage
from tfrecord_mnist.errors import DataError
from tfrecord_mnist.remote import driver, listings
from tfrecord_mnist.store import manifest, mark, names, recognising

Files = storage.PathLike | Iterable[storage.PathLike]
# From a folder and a split to its manifest.
Loader = Callable[[str, str], manifest.Manifest | None]


@dataclass(frozen=True)
class Selection:
    """The files asked for from one split.

    Attributes:
        folder: Absolute.
        split: Such as "train.tfrecords".
        names: The files that are there, sorted.
        missing: Shards that ought to be among them, but are not there.
        manifest: The split's, if it has one.
    """

    folder: str
    split: str
    names: list[str]
    missing: list[str]
    manifest: manifest.Manifest | None

    def path(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def refuse_if_incomplete(self) -> None:
        if self.missing:
            storage.refuse_dangling_link(self.path(self.missing[0]))
            raise DataError(
                f"{self.path(self.missing[0])} is missing from its split. Restore it or convert "
                "again; `tfrecord_mnist verify` lists all that is missing. To take only some "
                "shards, give a quoted glob that fits no others."
            )

    @property
    def is_whole(self) -> bool:
        """Whether the files are all of their split, so that its name means just them."""
        if self.manifest:
            return {shard.name for shard in self.manifest.shards} == set(self.names)
        return self.names == [self.split] or (
            not unlisted_siblings(self.names) and splits_in(self.folder)[self.split] == self.names
        )


def splits_in(folder: str) -> dict[str, list[str]]:
    """Returns the names in a folder, by the split that each would belong to."""
    splits = collections.defaultdict(list)
    for name in filter(names.is_data, storage.list_folder(folder)):
        splits[names.split_of(name)].append(name)
    return splits


def _split_path(path: str) -> str:
    folder, name = storage.split(path)
    return os.path.join(folder, names.split_of(name))


def _in_folder(folder: str) -> list[str]:
    """Returns a folder's TFRecord files, and the splits of which only a manifest is left."""
    paths = recognising.files_in(folder)
    present = set(map(_split_path, paths))
    own = any(os.path.join(folder, os.path.basename(path)) == path for path in paths)
    for each in [folder] if own else [folder, *recognising.split_folders(folder)]:
        for split in ((plan := mark.load(each)) and plan.splits) or ():
            mark.refuse_if_marked(each, split)
        for split in filter(None, map(names.split_described_by, storage.list_folder(each))):
            if _split_path(path := os.path.join(each, split)) not in present:
                paths.append(path)
    if not paths:
        raise FileNotFoundError(f"There are no TFRecord files in {folder}.")
    return paths


def _refuse_several_splits(folder: str, paths: list[str]) -> None:
    """Refuses to read as one what is kept apart, which would train a model on its test set."""
    examples: dict[tuple[str, str | None], str] = {}
    for path in sorted(paths):
        parent, name = storage.split(path)
        example = _split_path(path).removeprefix(folder).lstrip("/")
        examples.setdefault((parent, names.split_mentioned(name)), example)
    if len(examples) > 1:
        raise DataError(
            f"{folder} holds several splits: {', '.join(examples.values())}. Name the one you "
            "mean, or list those to read together."
        )


def _look_around(folder: str, name: str, *, sure: bool) -> None:
    """Lists a folder at a URL, once. A web server need not, so there the manifest stands in.

    Unless the caller has to be `sure`, its shards are taken to be there.
    """
    split, listed = names.split_of(name), splits_in(folder)
    if driver.is_web(folder) and split not in listed:
        described = manifest.load(folder, split)
        paths = (
            [os.path.join(folder, shard.name) for shard in described.shards] if described else []
        )
        there = storage.each(storage.exists, paths, at=folder) if sure else [True] * len(paths)
        listings.assume(folder, map(os.path.basename, itertools.compress(paths, there)))


def _matches(path: str) -> tuple[list[str], str | None]:
    """Returns the files that one argument means, and a pattern for all the names it asks for."""
    folder, name = storage.split(path)
    if storage.is_folder(path):
        return _in_folder(path), "*"
    if storage.exists(path):
        return [path], None
    if shards := splits_in(folder).get(name):
        return [os.path.join(folder, shard) for shard in shards], "*"
    found = [
        match
        for match in storage.glob(path)
        if not names.is_companion(os.path.basename(match))
        and not names.is_staging(os.path.basename(os.path.dirname(match)))
        and (storage.is_file(match) or not storage.exists(match))
    ]
    if found:
        return recognising.among(found) or found, name
    mark.refuse_if_marked(folder, names.split_of(name))
    if any(
        storage.exists(os.path.join(folder, names.manifest_name(split)))
        for split in (name, names.split_of(name))
    ):
        return [path], "*" if name == names.split_of(name) else None
    raise FileNotFoundError(f"No file matches {path}. Check the path, or convert the data first.")


def unlisted_siblings(shards: list[str]) -> list[str]:
    """Returns the other shards that some of one split's, by their names, ought to have.

    >>> unlisted_siblings(["a-00000-of-00002"]), unlisted_siblings(["a-00002-of-00002"])
    (['a-00001-of-00002'], ['a-00001-of-00002'])
    """
    example = max(shards, key=names.shard_count, default="")
    count, present = names.shard_count(example), set(shards)
    if not example or count == 1:
        return []
    first = int(names.sibling(example, count) in present)  # Some tools number them from 1.
    numbers = range(first, first + min(count, limits.MAX_SHARDS))
    return [name for i in numbers if (name := names.sibling(example, i)) not in present]


def _select(
    folder: str, split: str, asked: set[str], patterns: set[str], load: Loader, whole_splits: bool
) -> Selection:
    mark.refuse_if_marked(folder, split)
    described = load(folder, split)
    chosen = {name for name in asked if storage.exists(os.path.join(folder, name))}
    for path in (os.path.join(folder, name) for name in sorted(chosen)):
        if not storage.is_file(path):
            what = "a folder" if storage.is_folder(path) else "a pipe or a device"
            raise DataError(f"{path} is {what}. Copy the records to a file first.")
    if described:
        expected = [shard.name for shard in described.shards]
    else:
        by_count = {names.shard_count(name): name for name in sorted(chosen)}
        if patterns and len(by_count) > 1:
            raise DataError(
                f"{folder} holds {' and '.join(by_count.values())}, which come from different "
                "conversions. Remove the older files, or list the ones you mean."
            )
        expected = unlisted_siblings(sorted(chosen))
    others = [name for name in expected if name not in chosen]
    if (described or (whole_splits and len(chosen) > 1)) and not patterns and not asked - chosen:
        # A list of all the files that are left, as a shell's glob makes it, asks for the split.
        whole = not any(storage.exists(os.path.join(folder, name)) for name in others)
        missing = others if whole else []
    else:
        missing = [
            name
            for name in others
            if name in asked or any(fnmatch.fnmatchcase(name, each) for each in patterns)
        ]
    dangling = {name for name in asked - chosen if os.path.islink(os.path.join(folder, name))}
    missing = sorted({*missing, *dangling})
    if not chosen and not missing:
        raise FileNotFoundError(f"No file matches {os.path.join(folder, min(asked))}.")
    return Selection(folder, split, sorted(chosen), missing, described)


def _with_own_manifests(selection: Selection, load: Loader) -> list[Selection]:
    """Sets apart the shards that were written one by one, each under its full name."""
    folder, split = selection.folder, selection.split
    if selection.manifest or selection.names == [split]:
        return [selection]
    own = {name: load(folder, name) for name in selection.names}
    if not any(own.values()):
        return [selection]
    parts = [Selection(folder, split, [], selection.missing, None)] if selection.missing else []
    for name, described in own.items():
        mark.refuse_if_marked(folder, name)
        parts.append(Selection(folder, name, [name], [], described))
    return parts


def absolute_paths(files: Files) -> list[str]:
    """Returns a `files` argument as a list of paths, and refuses one of any other kind."""
    if isinstance(files, Mapping):
        raise ValueError(
            "files must be a path or a list of paths, not a dict. To mix sets by weight, read "
            "each by itself and use tf.data.Dataset.sample_from_datasets."
        )
    one = isinstance(files, str | bytes) or not isinstance(files, Iterable)
    paths = []
    for each in [files] if one else cast(Iterable[object], files):
        if not isinstance(each, str | bytes | os.PathLike) or not os.fspath(each):
            raise ValueError(
                f"files must be a path or a list of paths, and {reprlib.repr(each)} is no path."
            )
        paths.append(storage.absolute(os.fsdecode(each)))
    if not paths:
        raise FileNotFoundError("The list of files is empty.")
    return paths


def _asked_for(files: Files, whole_splits: bool) -> dict[str, set[str]]:
    """Returns each file that the arguments mean, with the patterns that asked for it."""
    patterns: dict[str, set[str]] = collections.defaultdict(set)
    arguments = absolute_paths(files)
    # A shell's glob also lists manifests and indexes.
    data = [path for path in arguments if not names.is_companion(os.path.basename(path))]
    for argument in data or arguments:
        folder, name = storage.split(argument)
        if storage.is_url(folder) and names.is_usual(name) and "*" not in folder:
            _look_around(folder, name, sure=whole_splits)
        paths, pattern = _matches(argument)
        if pattern and not whole_splits and storage.is_folder(argument):
            _refuse_several_splits(argument, paths)
        for path in paths:
            patterns[path] |= {pattern} if pattern else set()
    named = [path for path in patterns if not patterns[path]]
    if (known := recognising.among(named)) and (others := set(named) - set(known)):
        raise DataError(
            f"{min(others)} is no TFRecord file, by its name and its first bytes. Leave it out; "
            "if it is a damaged one, name it alone."
        )
    return patterns


@listings.remembered()
def _find(files: Files, load: Loader, *, whole_splits: bool) -> list[Selection]:
    patterns = _asked_for(files, whole_splits)
    # Of several names for one file, its own is kept, since its manifest goes by that.
    distinct: dict[str, str] = {}
    for path in sorted(patterns, key=lambda path: (os.path.islink(path), path)):
        distinct.setdefault(storage.resolved(path), path)
    splits: dict[tuple[str, str], tuple[set[str], set[str]]] = {}
    for path in sorted(distinct.values()):
        folder, name = storage.split(path)
        asked, wanted = splits.setdefault((folder, names.split_of(name)), (set(), set()))
        asked.add(name)
        wanted |= patterns[path]
    return [
        part
        for key, value in splits.items()
        for part in _with_own_manifests(_select(*key, *value, load, whole_splits), load)
    ]


def find(files: Files, *, load: Loader = manifest.load) -> list[Selection]:
    """Returns the files to read as one set, by split and sorted, none of them twice.

    A folder stands for its TFRecord files, unless they are several of train, validation and test.
    """
    return _find(files, load, whole_splits=False)


def find_splits(files: Files, *, load: Loader = manifest.load) -> list[Selection]:
    """As `find`, for a caller that takes each split by itself, so that a folder may hold several.

    A list of all the shards that are there stands for their split even without a manifest.
    """
    return _find(files, load, whole_splits=True)
