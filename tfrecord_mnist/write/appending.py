"""Adding shards to a split. Its own shards get new names, and keep their bytes."""

import msgspec
import numpy as np

from tfrecord_mnist import limits, storage
from tfrecord_mnist.errors import first_few
from tfrecord_mnist.format import schema
from tfrecord_mnist.sources import base
from tfrecord_mnist.store import names, scanning
from tfrecord_mnist.store.publishing import Publication
from tfrecord_mnist.store.shards import ShardSet
from tfrecord_mnist.store.splits import file_of
from tfrecord_mnist.write.digests import Contents
from tfrecord_mnist.write.directory import Arriving, Directory


def check(source: object, overwrite: bool) -> None:
    if overwrite:
        raise ValueError("append keeps what the directory holds, and overwrite does not. Give one.")
    if source is None:
        raise ValueError("append needs a source.")


def other_features(old: Contents, new: Contents) -> str | None:
    """Returns why the records of two splits could not be read as one, if so."""
    theirs, ours = old.survey.features, new.survey.features
    odd = [key for key in theirs.keys() ^ ours.keys() if not (theirs | ours)[key].optional]
    if odd := sorted(set(odd) - {schema.FILE_NAME_KEY}):
        return f"only one of the two has the features {first_few(odd)}"
    for key in sorted(theirs.keys() & ours.keys() - {old.survey.image_key}):
        both = schema.merge(theirs[key], ours[key])
        # Lists may differ in length, unless they are vectors or padded.
        ragged = both.shape_from or None in (*theirs[key].shape, *ours[key].shape)
        first = 1 if ragged else 0
        alike = len({each.shape[first:] for each in (theirs[key], ours[key])}) == 1
        if both.dtype != theirs[key].dtype or not (alike or (both.shape_from and key != "boxes")):
            return f"its {key!r} is {theirs[key]}, and the new {ours[key]}"
    return None


def refuse_known_files(old: Directory, source: base.Source, new: Arriving) -> None:
    """Raises if the directory has an image file of the source already, by content or by name."""
    for name, split in source.splits.items():
        for held in old.manifests if isinstance(split, base.Named) else ():
            ours, theirs = new[name](), old.contents(held)
            copies, namesakes = ours.found_in(theirs), np.isin(ours.file_names, theirs.file_names)
            rows = np.flatnonzero(copies if copies.any() else namesakes)
            if not len(rows):
                continue
            batch = split.take(rows[:1])
            assert isinstance(batch, base.Images)
            remedy = "Take them out of the source" + (
                ""
                if copies.any()
                else "; or if only the names are the same, rename them or name the folder above"
            )
            raise FileExistsError(
                f"{old.path(held)} already has {len(rows):,} of the files to append, such as "
                f"{batch.features[schema.FILE_NAME_KEY][0]}. {remedy}."
            )


class Earlier:
    """The shards of a split that is to get `added` more."""

    def __init__(self, old: Directory, split: str, added: int) -> None:
        self._file, self.described = file_of(split), old.manifests[split]
        self._shards = ShardSet.of(old.path(split)).shards
        self.compression = self._shards[-1].entry.compression
        count = len(self._shards) + added
        if count > limits.MAX_SHARDS:
            raise ValueError(f"{old.path(split)} would have over {limits.MAX_SHARDS:,} shards.")
        self._names = [
            names.shard_name(self._file, index=i, num_shards=count) for i in range(count)
        ]
        self.new_names = self._names[len(self._shards) :]

    def stage(self, publication: Publication) -> list[scanning.Summary]:
        """Gives the publication each shard under its new name, as a link or a bucket's copy."""
        publication.expect(self._file, self.described)

        def staged(number: int) -> scanning.Summary:
            shard, path = self._shards[number], publication.staged(self._names[number])
            storage.duplicate(shard.path, path)
            summary = scanning.scan(path)
            shard.check_unchanged()
            if self.described and summary.survey.count:
                survey = msgspec.structs.replace(
                    summary.survey, features=self.described.survey.features
                )
                summary = scanning.Summary(summary.shard, survey, summary.index)
            return summary

        return list(storage.each(staged, range(len(self._shards)), at=publication.folder))
