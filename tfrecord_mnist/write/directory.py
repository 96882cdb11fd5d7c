"""A directory is one data set: what becomes of its splits when new ones arrive.

The records are the evidence, so the rules hold for any splits, whoever wrote them.
"""

import contextlib
import functools
import os
import shlex
from collections.abc import Callable, Collection, Iterator, Sequence

from tfrecord_mnist.errors import DataError
from tfrecord_mnist.format import framing
from tfrecord_mnist.remote import listings
from tfrecord_mnist.sources import base
from tfrecord_mnist.store import finding, manifest, splits
from tfrecord_mnist.store.names import TEST, TRAIN, VALIDATION
from tfrecord_mnist.store.publishing import Publication
from tfrecord_mnist.store.shards import ShardSet
from tfrecord_mnist.store.splits import file_of
from tfrecord_mnist.write.digests import Contents, same_examples
from tfrecord_mnist.write.shard_writer import ShardWriter
from tfrecord_mnist.write.tasks import ShardTask

# The contents of a source's splits, by name, each read when it is first asked for.
Arriving = dict[str, Callable[[], Contents]]


def arriving(source: base.Source) -> Arriving:
    writer = ShardWriter.checked(1, None, "numpy")

    def contents(name: str) -> Contents:
        task = ShardTask("", name, range(len(source.splits[name])), None)
        return Contents(block for block, _ in task.blocks(source.splits, writer))

    return {name: functools.cache(functools.partial(contents, name)) for name in source.splits}


class Directory:
    """The train, validation and test splits that a folder has now. Others are no part of the set.

    Attributes:
        folder: Absolute.
        manifests: By the name of each split that is there; None if it has no valid one. A
            split whose shards were all deleted is gone, and `settle` removes what is left of it.
    """

    @listings.remembered()
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._found: dict[str, manifest.Manifest | None] = dict.fromkeys(splits.present(folder))
        for split in self._found:
            with contextlib.suppress(DataError):
                self._found[split] = manifest.load(folder, file_of(split))
        with_shards = finding.splits_in(folder)
        self.manifests = {k: each for k, each in self._found.items() if file_of(k) in with_shards}
        self._damaged: set[str] = set()
        self.contents = functools.cache(lambda split: Contents(self._blocks(split)))

    def path(self, split: str) -> str:
        return os.path.join(self.folder, file_of(split))

    def _blocks(self, split: str) -> Iterator[framing.Block]:
        """Yields the records up to any damage: a damaged split is a usual one to replace."""
        try:
            yield from ShardSet.of(self.path(split)).blocks()
        except (DataError, FileNotFoundError):
            self._damaged.add(split)

    def class_names(self, split: str) -> dict[int, str]:
        described = self.manifests[split]
        return described.class_names if described else {}

    def is_intact(self, split: str) -> bool:
        """Tells whether a split has records, and all of them can be read."""
        return len(self.contents(split)) > 0 and split not in self._damaged

    @property
    def validation_was_cut(self) -> bool:
        described = self.manifests.get(VALIDATION)
        return described is not None and described.taken_from == file_of(TRAIN)

    def keeps_cut(self, train: Contents) -> bool:
        """Tells whether the cut validation split may stay beside a new training set.

        That must hold none of it. Since changed copies would go unseen, it must also hold some of
        the old training set, unless that is too damaged to tell.
        """
        old, validation = self.contents(TRAIN), self.contents(VALIDATION)
        leaked = validation.found_in(train) & ~validation.found_in(old)
        return not leaked.any() and bool(train.found_in(old).any() or not self.is_intact(TRAIN))

    def require_earlier_conversion(self, going: Sequence[str], origins: Sequence[Arriving]) -> None:
        """Raises unless the splits that are to go hold just what one of the origins does."""
        for group in [(TRAIN, VALIDATION), (TEST,)]:
            old = [split for split in group if split in going]
            if all((each := self.manifests[split]) and each.bundled for split in old):
                continue
            if not all(map(self.is_intact, old)) or not any(
                same_examples(
                    map(self.contents, old), (origin[split]() for split in group if split in origin)
                )
                for origin in origins
            ):
                raise FileExistsError(
                    f"{self.path(old[0])} is not an intact conversion of MNIST or of IDX files "
                    "beside it, so a conversion with no source does not replace it. To convert "
                    f"those files, pass --source {shlex.quote(self.folder)}; to replace them, "
                    "pass --overwrite."
                )

    def settle(
        self,
        publication: Publication,
        written: Collection[str],
        removed: Collection[str],
        class_names: dict[int, str] | None = None,
    ) -> None:
        """Has a publication remove some splits, and extend the class maps of those that stay."""
        for split in (each for each in splits.USUAL if each not in written):
            described = self._found.get(split)
            publication.expect(file_of(split), described)
            if split in removed or split in self._found.keys() - self.manifests.keys():
                publication.remove(file_of(split))
            elif described and class_names and described.class_names != class_names:
                publication.rename_classes(file_of(split), described, class_names)

    def notes(
        self, written: Collection[str], removed: Collection[str], appended: bool = False
    ) -> list[str]:
        """Returns sentences on what became of each split."""
        changed = "Added to" if appended else "Replaced"
        by_fate: dict[str, list[str]] = {changed: [], "Removed": [], "Kept": []}
        for split, found in self.manifests.items():
            fate = changed if split in written else "Removed" if split in removed else "Kept"
            size = f" ({found.survey.count:,} examples)" if found else ""
            by_fate[fate].append(file_of(split) + size)
        return [f"{fate} the older {', '.join(some)}." for fate, some in by_fate.items() if some]
