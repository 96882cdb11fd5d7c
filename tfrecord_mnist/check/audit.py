"""Looking for what makes a sound set a poor one: duplicates, leaks, sorted labels, odd shapes."""

import collections
import hashlib
import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from tfrecord_mnist.check.opened import Opened
from tfrecord_mnist.format import decoding, encoding, framing
from tfrecord_mnist.format.columns import ABSENT
from tfrecord_mnist.images.shapes import file_shape
from tfrecord_mnist.store.survey import Tally

_DIGEST_BYTES = 12
# A shape is the usual one if this share of the records has it. Otherwise shapes simply vary.
_USUAL_SHARE = 0.8
_UNREADABLE = ("unreadable",)


@dataclass(frozen=True)
class Finding:
    """One result of the audit.

    Attributes:
        kind: What was found.
        paths: The split, or for an overlap the two splits.
        count: How many records it concerns.
        records: The numbers of an example: one record, or a matching pair.
        text: The same as a sentence.
    """

    kind: Literal["duplicates", "conflicts", "overlap", "grouped", "shapes"]
    paths: list[str]
    count: int
    records: list[int]
    text: str


class _Contents:
    """A digest and label per record, and a count of the shapes, from one pass over a split."""

    def __init__(self, split: Opened, name: str) -> None:
        self.split, self.name = split, name
        self.noun = "images" if split.layout else "records"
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
            image = self.split.image(example)
            shape = file_shape(image) if isinstance(image, bytes) else getattr(image, "shape", None)
            self._note(key, shape or _UNREADABLE, row)
            stored = example[key]
            yield repr(shape).encode() + (stored if isinstance(stored, bytes) else stored.tobytes())

    def _records(self, block: framing.Block, columns: Any, start: int) -> list[bytes]:
        features = self.split.shards.survey.features
        for key in features.keys() & (columns or {}).keys():
            for size, first, count in zip(
                *np.unique(columns[key].counts, return_index=True, return_counts=True), strict=True
            ):
                if size != ABSENT:
                    self._note(key, (int(size),), start + int(first), int(count))
        if columns and not any(f.sequence or f.kind == "mixed" for f in features.values()):
            block = encoding.encode(columns, len(block))  # Writers differ in the order of keys.
        return block.payloads.tolist()

    def _finding(self, kind: Any, count: int, records: Sequence[int], text: str) -> Finding:
        return Finding(kind, [self.split.path], count, list(records), f"{self.name}: {text}")

    def repeats(self) -> Iterator[Finding]:
        _, firsts, which = np.unique(self.digests, return_index=True, return_inverse=True)
        original = firsts[which]
        repeated = original != np.arange(len(original))
        cases = [("duplicates", repeated, "repeat an earlier one")]
        if len(self.labels) == len(original):
            differs = self.labels != self.labels[original]
            cases.append(("conflicts", differs, "repeat an earlier one with another label"))
        for kind, found, what in cases:
            if count := int(found.sum()):
                pair = int(original[found.argmax()]), int(found.argmax())
                text = f"{count:,} {self.noun} {what}, such as records {pair[0]:,} and {pair[1]:,}."
                yield self._finding(kind, count, pair, text)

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
                yield self._finding("shapes", odd, [row], text)


def _overlaps(contents: list[_Contents]) -> Iterator[Finding]:
    distinct = [np.unique(each.digests) for each in contents]
    digests, holders = np.unique(np.concatenate(distinct), return_counts=True)
    shared = digests[holders > 1]
    if not len(shared):
        return
    # Only the few records that occur in several splits need comparing pair by pair.
    involved = []
    for each in contents:
        rows = np.flatnonzero(
            shared.take(shared.searchsorted(each.digests), mode="clip") == each.digests
        )
        if len(rows):
            involved.append((each, rows))
    for (a, rows_a), (b, rows_b) in itertools.combinations(involved, 2):
        found = rows_b[np.isin(b.digests[rows_b], a.digests[rows_a])]
        if len(found):
            pair = [int(rows_a[a.digests[rows_a] == b.digests[found[:1]]][0]), int(found[0])]
            text = (
                f"{b.name}: {len(found):,} {b.noun} are also in {a.name}, such as record "
                f"{pair[1]:,}, which is record {pair[0]:,} there."
            )
            yield Finding("overlap", [a.split.path, b.split.path], len(found), pair, text)


def findings(splits: Sequence[Opened]) -> list[Finding]:
    """Reads all the splits once. Only exact copies count as duplicates or overlap."""
    one_folder = len({os.path.dirname(split.path) for split in splits}) == 1
    contents = [_Contents(s, os.path.basename(s.path) if one_folder else s.path) for s in splits]
    own = (itertools.chain(each.repeats(), each.order(), each.odd_shapes()) for each in contents)
    return [*itertools.chain.from_iterable(own), *_overlaps(contents)]
