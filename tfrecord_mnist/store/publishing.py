"""Replacing splits so that a reader sees the old set whole, the new set whole, or the mark.

New files are written and stored in a staging folder. The mark then records the remaining steps,
all of which can be repeated, so that the next writer can finish them if this one is killed.
"""

import contextlib
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import msgspec

from tfrecord_mnist import storage
from tfrecord_mnist.errors import DataError
from tfrecord_mnist.remote import listings
from tfrecord_mnist.store import committing, manifest, mark, names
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

    @listings.remembered()
    def _plan(self) -> mark.Mark:
        """Returns the steps that publish the splits, unless the folder has changed too much."""
        listing = set(storage.list_folder(self.folder))
        self.refuse_to_replace(())
        for shard in itertools.chain(*self._kept.values()):
            # A conversion may have replaced them since they were read.
            manifest.check_file(os.path.join(self.folder, shard.name), shard)
        for split, described in self._expected.items():
            if self._old_manifest(split) != described:
                raise committing.overtaken(os.path.join(self.folder, split))
        splits, move = self._splits + self._removed, self._shards + self._companions
        old_files = {name for split in splits for name in self._old_files(split, listing)}
        for name in old_files:
            if storage.is_folder(path := os.path.join(self.folder, name)):
                raise IsADirectoryError(f"{path} is a folder. Name a file, or move it away.")
        remove = sorted(old_files.difference(move))
        return mark.Mark(self._staging, splits + self._renamed, move, remove)

    def commit(self) -> None:
        with committing.locked(self.folder):
            if not storage.is_url(self.folder):  # In a bucket, a mark's writer may well be alive.
                committing.finish_marked(self.folder)
            committing.commit(self.folder, self._plan())


@contextlib.contextmanager
def publishing(folder: str, *, name: str) -> Iterator[Publication]:
    """Gives a publication, and commits it unless the body raises.

    Args:
        folder: Absolute; made if need be.
        name: Any split's name. In a bucket, the next run with it clears what this one leaves.
    """
    remote, staging = storage.is_url(folder), names.staging_name(name)
    is_new = not remote and not storage.exists(folder)
    publication = Publication(folder, staging)
    storage.make_folders(folder)
    with contextlib.ExitStack() as locks:
        try:
            with committing.locked(folder):
                committing.clear_leftovers(folder)
                storage.make_folders(publication.staged())
                locks.enter_context(committing.locked(publication.staged()))
            yield publication
            publication.commit()
            if is_new:
                storage.sync(storage.split(folder)[0])
        finally:
            # An error here would hide the first one, and the next run clears what is left.
            with contextlib.suppress(OSError):
                # Under a mark, the staged files are the only whole copy of the set.
                plan = mark.load(folder)
                if plan is None or plan.staging != staging:
                    storage.remove_folder(publication.staged())
                if is_new:
                    os.rmdir(folder)  # Succeeds only if nothing was published.
