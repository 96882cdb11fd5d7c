"""Looking for what makes a valid set a poor one: duplicates, leaks, sorted labels, odd shapes."""

import collections
import dataclasses
import hashlib
import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from tfrecord_mnist.check.opened import Opened
from tfrecord_mnist.errors import first_few
from tfrecord_mnist.format import decoding, encoding, framing
from tfrecord_mnist.format.columns import ABSENT, Columns
from tfrecord_mnist.images.codec import file_shape
from tfrecord_mnist.store import file_names
from tfrecord_mnist.store.survey import Tally

_DIGEST_BYTES = 12
# A shape is the usual one if this share of the records has it. Otherwise shapes simply vary.
_USUAL_SHARE = 0.8
_UNREADABLE = ("unreadable",)
Kind = Literal["duplicates", "conflicts", "overlap", "grouped", "shapes"]


@dataclass(frozen=True)
class Finding:
    """One result of the audit in `inspect`. Each group of equal images is one finding.

    Attributes:
        kind: One of "duplicates", "conflicts", "overlap", "grouped" and "shapes".
        paths: The split's path. For an overlap, the path of each record's split.
        count: How many records it concerns.
        records: The numbers of all members of a group; for shapes, of one example.
        text: The finding, as a sentence.
        filenames: For each of `records`, the file that it was made from, or None.
    """

    kind: Kind
    paths: list[str]
    count: int
    records: list[int]
    text: str
    filenames: list[str | None] = field(default_factory=list)


def _groups(digests: np.ndarray, chosen: np.ndarray) -> list[np.ndarray]:
    """Returns the rows of each of the chosen digests, in the order of their first rows."""
    rows = np.flatnonzero(np.isin(digests, chosen))
    rows = rows[np.argsort(digests[rows], kind="stable")]
    ends = np.flatnonzero(digests[rows[1:]] != digests[rows[:-1]]) + 1
    return sorted(np.split(rows, ends), key=lambda group: group[0]) if len(rows) else []


def _repeated(digests: np.ndarray) -> np.ndarray:
    distinct, counts = np.unique(digests, return_counts=True)
    return distinct[counts > 1]


def _files(names: list[str | None]) -> str:
    return f" Files: {first_few(filter(None, names), 6)}." if any(names) else ""


class _Contents:
    """A digest and label per record, and a count of the shapes, from one pass over a split."""

    def __init__(self, split: Opened, name: str) -> None:
        self.split, self.name = split, name
        self.noun = "image" if split.layout else "content"
        self.shapes: dict[str, collections.Counter] = collections.defaultdict(collections.Counter)
        self.first_with: dict[tuple[str, tuple], int] = {}
        digests, labels, row = bytearray(), [np.empty(0, np.int64)], 0
        for block, decoded in decoding.decode_all(split.shards.blocks()):
            columns = decoded if split.shards.survey.examples else None
            each = self._images(block, row) if split.layout else self._records(block, columns, row)
            for content in each:
                digests += hashlib.blake2b(content, digest_size=_DIGEST_BYTES).digest()
            if columns and split.label_key in columns:
                labels.append(columns[split.label_key].values)
            row += len(block)
        self.digests = np.frombuffer(digests, f"S{_DIGEST_BYTES}")
        self.labels = np.concatenate(labels)

    def _note(self, key: str, shape: tuple, row: int, count: int = 1) -> None:
        self.shapes[key][shape] += count
        self.first_with.setdefault((key, shape), row)

    def _images(self, block: framing.Block, start: int) -> Iterator[bytes]:
        """Yields the images alone, so that a copy with another label or name is found too."""
        assert self.split.layout
        key = self.split.layout.image_key
        for row, example in enumerate(self.split.examples(block), start):
            image = self.split.layout.image(example)
            shape = file_shape(image) if isinstance(image, bytes) else image.shape
            self._note(key, shape or _UNREADABLE, row)
            stored = example[key]
            yield repr(shape).encode() + (stored if isinstance(stored, bytes) else stored.tobytes())

    def _records(self, block: framing.Block, columns: Columns | None, start: int) -> list[bytes]:
        features = self.split.shards.survey.features
        columns = columns or {}
        for key in features.keys() & columns.keys():
            for size, first, count in zip(
                *np.unique(columns[key].counts, return_index=True, return_counts=True), strict=True
            ):
                if size != ABSENT:
                    self._note(key, (int(size),), start + int(first), int(count))
        if columns and not any(f.sequence or f.kind == "mixed" for f in features.values()):
            block = encoding.encode(columns, len(block))  # Writers differ in the order of keys.
        return block.payloads.tolist()

    def file_name(self, row: int) -> str | None:
        shards = self.split.shards
        if not file_names.key_of(shards):
            return None
        return file_names.in_block(shards, shards.take(np.array([row])))[0]

    def _finding(self, kind: Kind, count: int, records: Sequence[int], text: str) -> Finding:
        names = list(map(self.file_name, records))
        text = f"{self.name}: {text}{_files(names)}"
        return Finding(kind, [self.split.path], count, list(records), text, names)

    def repeats(self) -> Iterator[Finding]:
        for group in _groups(self.digests, _repeated(self.digests)):
            rows = group.tolist()
            text = f"records {first_few(map(str, rows), 6)} have the same {self.noun}"
            yield self._finding("duplicates", len(rows), rows, f"{text}.")
            if len(self.labels) == len(self.digests) and len(set(self.labels[group])) > 1:
                labels = first_few(map(str, np.unique(self.labels[group])), 6)
                yield self._finding("conflicts", len(rows), rows, f"{text}, but labels {labels}.")

    def order(self) -> Iterator[Finding]:
        if len(self.labels) and Tally.of(self.labels).grouped:
            text = (
                "the records are grouped by class, so a small shuffle buffer gives batches of few "
                "classes. `convert_to_tfrecords --shuffle` mixes them."
            )
            yield self._finding("grouped", len(self.labels), [], text)

    def odd_shapes(self) -> Iterator[Finding]:
        for key, counts in sorted(self.shapes.items()):
            if unreadable := counts.pop(_UNREADABLE, 0):
                row = self.first_with[key, _UNREADABLE]
                text = f"{unreadable:,} values of {key!r} are no image, such as record {row:,}."
                yield self._finding("shapes", unreadable, [row], text)
            if len(counts) < 2:
                continue
            (usual, most), *_, (rarest, _) = counts.most_common()
            odd, row = counts.total() - most, self.first_with[key, rarest]
            if most >= _USUAL_SHARE * counts.total():
                text = (
                    f"{key!r} has shape {list(usual)}, except in {odd:,} records, such as "
                    f"{list(rarest)} in record {row:,}."
                )
                yield self._finding("shapes", odd, [row], text)
            elif self.split.layout:
                text = f"the images come in {len(counts):,} shapes, so `input_fn` needs image_size."
                found = self._finding("shapes", odd, [row], text)  # No one file is at fault.
                yield dataclasses.replace(found, text=f"{self.name}: {text}")


def _overlaps(contents: list[_Contents]) -> Iterator[Finding]:
    shared = _repeated(np.concatenate([np.unique(each.digests) for each in contents]))
    starts = np.cumsum([0, *(len(each.digests) for each in contents)])
    for group in _groups(np.concatenate([each.digests for each in contents]), shared):
        places = starts.searchsorted(group, "right") - 1
        holders, rows = [contents[place] for place in places], (group - starts[places]).tolist()
        members = (f"record {row} of {each.name}" for each, row in zip(holders, rows, strict=True))
        text = f"The same {holders[0].noun} is in {first_few(members, 4)}."
        names = [each.file_name(row) for each, row in zip(holders, rows, strict=True)]
        paths = [each.split.path for each in holders]
        yield Finding("overlap", paths, len(rows), rows, text + _files(names), names)


def findings(splits: Sequence[Opened]) -> list[Finding]:
    """Reads all the splits once. Only exact copies count as duplicates or overlap."""
    one_folder = len({os.path.dirname(split.path) for split in splits}) == 1
    contents = [_Contents(s, os.path.basename(s.path) if one_folder else s.path) for s in splits]
    own = (itertools.chain(each.repeats(), each.order(), each.odd_shapes()) for each in contents)
    return [*itertools.chain.from_iterable(own), *_overlaps(contents)]
