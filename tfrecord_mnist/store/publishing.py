"""Replacing splits so that a reader sees the old set whole, the new set whole, or the mark.

New files are written and synced in a staging folder. The mark then records the remaining steps,
all of which can be repeated, so that the next writer can finish them if this one is killed.
"""

import contextlib
import fcntl
import itertools
import os
import secrets
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import msgspec

from tfrecord_mnist import storage
from tfrecord_mnist.errors import DataError
from tfrecord_mnist.store import manifest, mark, names
from tfrecord_mnist.store.scanning import Summary
from tfrecord_mnist.store.survey import Survey


@dataclass(frozen=True)
class Written:
    """A description of a split that has been written.

    Attributes:
        path: The path to pass to `input_fn` or `Records`, however many shards there are.
        shards: The paths of its files, in order.
        count: The number of records.
        file_bytes: The size of all its shards on disk.
        label_counts: How many records have each integer label, by label.
    """

    path: str
    shards: list[str]
    count: int
    file_bytes: int
    label_counts: dict[int, int] = field(repr=False)


@contextlib.contextmanager
def _locked(folder: str, *, wait: bool = True) -> Iterator[None]:
    """Holds a lock that ends with the process. URLs have no locks."""
    if storage.has_scheme(folder):
        yield
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(descriptor)


def _finish_marked(folder: str) -> None:
    """Carries out what the folder's mark says, if it has one, and lifts it."""
    plan = mark.load(folder)
    if plan is None:
        return
    staging = os.path.join(folder, plan.staging)
    if storage.exists(staging):
        for name in plan.move:
            if storage.exists(os.path.join(staging, name)):
                storage.replace(os.path.join(staging, name), os.path.join(folder, name))
        for name in plan.remove:
            storage.remove(os.path.join(folder, name))
        storage.sync(folder)
    storage.remove(os.path.join(folder, names.MARK))
    storage.sync(folder)


def _clear_leftovers(folder: str) -> None:
    _finish_marked(folder)
    for name in [] if storage.has_scheme(folder) else storage.list_folder(folder):
        if names.is_staging(name):
            path = os.path.join(folder, name)
            # A living writer holds the lock on its staging folder.
            with contextlib.suppress(BlockingIOError, FileNotFoundError), _locked(path, wait=False):
                storage.remove_folder(path)


def recover(folder: str) -> None:
    """Finishes an interrupted update, so that the folder can be read again."""
    if storage.is_folder(folder):
        with _locked(folder):
            if mark.load(folder):
                _clear_leftovers(folder)


class Publication:
    """Splits on their way into a folder. Shards go to `staged(name)`; `add` then describes them."""

    def __init__(self, folder: str, staging: str) -> None:
        self.folder, self._staging = folder, staging
        self._splits: list[str] = []
        self._shards: list[str] = []
        self._companions: list[str] = []
        self._expected: dict[str, manifest.Manifest | None] = {}
        self._kept: dict[str, list[manifest.Shard]] = {}
        self._only_new: set[str] = set()
        self._removed: list[str] = []
        self._renamed: list[str] = []

    def staged(self, name: str = "") -> str:
        return os.path.join(self.folder, self._staging, name)

    def add(
        self,
        split: str,
        summaries: Sequence[Summary],
        *,
        class_names: dict[int, str] | None = None,
        taken_from: str | None = None,
        bundled: bool = False,
        in_place: bool = False,
    ) -> Written:
        """Stages a split's manifest and index.

        Args:
            split: Such as "train.tfrecords".
            summaries: One for each of its shards, in order.
            class_names: By label.
            taken_from: The split that this one was cut from.
            bundled: Whether it is made from the MNIST of this package.
            in_place: The shards are not staged but already in the folder, and none is removed.
        """
        survey = Survey()
        for summary in summaries:
            survey.add(summary.survey)
        shards = [summary.shard for summary in summaries]
        companions = {
            names.index_name(split): b"".join(summary.index for summary in summaries),
            names.manifest_name(split): manifest.dumps(
                manifest.Manifest(shards, survey, class_names or {}, taken_from, bundled)
            ),
        }
        for name, data in companions.items():
            if data:
                storage.write_bytes(self.staged(name), data)
                self._companions.append(name)
        self._splits.append(split)
        if in_place:
            self._kept[split] = shards
        else:
            self._shards += [shard.name for shard in shards]
        paths = [os.path.join(self.folder, shard.name) for shard in shards]
        size = sum(shard.file_bytes for shard in shards)
        labels = survey.tallies.get(survey.label_key or "")
        counts = labels.counts if labels else {}
        return Written(os.path.join(self.folder, split), paths, survey.count, size, counts)

    def remove(self, split: str) -> None:
        """Takes an older split away, along with the publication."""
        self._removed.append(split)

    def rename_classes(self, split: str, old: manifest.Manifest, new: dict[int, str]) -> None:
        """Gives a split that stays another class map."""
        renamed = msgspec.structs.replace(old, class_names=new)
        storage.write_bytes(self.staged(names.manifest_name(split)), manifest.dumps(renamed))
        self._companions.append(names.manifest_name(split))
        self._renamed.append(split)

    def expect(self, split: str, described: manifest.Manifest | None) -> None:
        """Makes the commit fail unless the split still has this manifest, or still none."""
        self._expected[split] = described

    def refuse_to_replace(self, splits: Iterable[str]) -> None:
        """Raises, now and again on commit, if the folder has any file of those splits."""
        self._only_new.update(splits)
        # The manifest of a sharded split would disown a shard that is added to it.
        whole = {names.manifest_name(names.split_of(split)) for split in self._only_new}
        for name in storage.list_folder(self.folder) if self._only_new else ():
            if name in whole or names.owners(name) & self._only_new:
                path = os.path.join(self.folder, name)
                raise FileExistsError(f"{path} is in the way. Choose another name, or remove it.")

    def _old_manifest(self, split: str) -> manifest.Manifest | None:
        with contextlib.suppress(DataError):
            return manifest.load(self.folder, split)
        return None

    def _old_files(self, split: str, listing: set[str]) -> set[str]:
        old = set()
        if split not in self._kept:
            described = self._old_manifest(split)
            listed = [shard.name for shard in described.shards] if described else []
            old = {name for name in listed if names.split_of(name) == split}
            old |= {name for name in listing if names.is_own_shard(name, split)}
        # Shards that were written or indexed one by one have companions of their own.
        return old.union(*map(names.companions, [split, *old])).intersection(listing)

    def commit(self) -> None:
        with _locked(self.folder):
            _finish_marked(self.folder)
            self.refuse_to_replace(())
            for shard in itertools.chain(*self._kept.values()):
                # A conversion may have replaced them since they were read.
                manifest.check_file(os.path.join(self.folder, shard.name), shard)
            for split, described in self._expected.items():
                if self._old_manifest(split) != described:
                    raise DataError(
                        f"{os.path.join(self.folder, split)} was written by another run meanwhile. "
                        "Run this one again."
                    )
            splits, listing = self._splits + self._removed, set(storage.list_folder(self.folder))
            move = self._shards + self._companions
            old_files = {name for split in splits for name in self._old_files(split, listing)}
            for name in old_files:
                if storage.is_folder(path := os.path.join(self.folder, name)):
                    raise IsADirectoryError(f"{path} is a folder. Name a file, or move it away.")
            remove = sorted(old_files.difference(move))
            plan = mark.Mark(self._staging, splits + self._renamed, move, remove)
            storage.write_bytes(self.staged(names.MARK), mark.dumps(plan))
            storage.sync(self.staged())
            storage.replace(self.staged(names.MARK), os.path.join(self.folder, names.MARK))
            storage.sync(self.folder)
            _finish_marked(self.folder)


@contextlib.contextmanager
def publishing(folder: str, *, name: str) -> Iterator[Publication]:
    """Gives a publication, and commits it unless the body raises.

    Args:
        folder: Absolute; made if need be.
        name: Any split's name. Where there are no locks to tell leftovers from work in progress,
            it names the staging folder, so that the next run clears it.
    """
    remote, is_new = storage.has_scheme(folder), not storage.exists(folder)
    staging = names.staging_name(name if remote else secrets.token_hex())
    publication = Publication(folder, staging)
    storage.make_folders(folder)
    with contextlib.ExitStack() as locks:
        try:
            with _locked(folder):
                _clear_leftovers(folder)
                storage.remove_folder(publication.staged())
                storage.make_folders(publication.staged())
                locks.enter_context(_locked(publication.staged()))
            yield publication
            publication.commit()
            if is_new:
                storage.sync(storage.split(folder)[0])
        finally:
            # Under a mark, the staged files are the only whole copy of the set.
            plan = mark.load(folder)
            if plan is None or plan.staging != staging:
                storage.remove_folder(publication.staged())
            if is_new and not remote:
                with contextlib.suppress(OSError):
                    os.rmdir(folder)  # Succeeds only if nothing was published.
