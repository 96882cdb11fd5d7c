"""A digest of every example in a split, to tell which examples two splits have in common."""

import hashlib
from collections.abc import Iterable

import numpy as np

from tfrecord_mnist.format import decoding, encoding, framing, schema
from tfrecord_mnist.format.columns import Columns
from tfrecord_mnist.format.strings import Strings
from tfrecord_mnist.store.survey import Survey

_DIGEST_BYTES = 8


def _without_labels(block: framing.Block, columns: Columns | None, survey: Survey) -> Strings:
    """Returns each record's image, or else all its features but the label, in one key order."""
    image = survey.features.get(survey.image_key or "")
    if columns and image and image.kind == "bytes" and not image.sequence:
        column = columns[str(survey.image_key)]
        if (column.counts == 1).all():
            return column.values
    if not columns or any(f.sequence or f.kind == "mixed" for f in survey.features.values()):
        return block.payloads
    others = {key: column for key, column in columns.items() if key not in schema.LABEL_KEYS}
    return encoding.encode(others or columns, len(block)).payloads


def _digests(values: list[bytes]) -> bytes:
    return b"".join([hashlib.blake2b(each, digest_size=_DIGEST_BYTES).digest() for each in values])


class Contents:
    """What one pass over a split shows.

    Attributes:
        survey: Of its records.
        digests: A uint64 for each example, which its label and the order of its keys do not change.
        labels: Those under the usual key.
        file_names: A uint64 for each `filename`, if the records have any.
        image_forms: Whether its images are "raw", "png" or "other" files.
    """

    def __init__(self, blocks: Iterable[framing.Block]) -> None:
        self.survey = Survey()
        self.image_forms: set[str] = set()
        digests, file_names, labels = bytearray(), bytearray(), [np.empty(0, np.int64)]
        for block, columns in decoding.decode_all(blocks):
            survey = Survey.of(columns, len(block))
            self.survey.add(survey)
            examples = _without_labels(block, columns, survey).tolist()
            digests += _digests(examples)
            if (named := (columns or {}).get(schema.FILE_NAME_KEY)) and named.kind == "bytes":
                file_names += _digests(named.values.tolist())
            if columns and survey.label_key:
                labels.append(columns[survey.label_key].values)
            if survey.image_key and survey.features[survey.image_key].packed:
                self.image_forms.add("raw")
            elif survey.image_key:
                self.image_forms |= {
                    "png" if each.startswith(schema.PNG_START) else "other" for each in examples
                }
        self.digests, self.labels = np.frombuffer(digests, "<u8"), np.concatenate(labels)
        self.file_names = np.frombuffer(file_names, "<u8")

    def __len__(self) -> int:
        return len(self.digests)

    def found_in(self, other: "Contents") -> np.ndarray:
        """Tells for each example whether the other split has it too."""
        return np.isin(self.digests, other.digests)

    @property
    def repeated_share(self) -> float:
        """The share of examples that occur twice or more: the chance that a new one is here."""
        counts = np.unique(self.digests, return_counts=True)[1]
        return int(counts[counts > 1].sum()) / max(len(self), 1)

    @property
    def image_shape(self) -> tuple[int, ...] | None:
        """The height, width and depth that all records state, if they agree."""
        tallies = list(map(self.survey.tallies.get, schema.IMAGE_SHAPE_KEYS))
        shape = tuple(tally.first for tally in tallies if tally and len(tally.counts) == 1)
        return shape if len(shape) == len(tallies) else None


def same_examples(these: Iterable[Contents], those: Iterable[Contents]) -> bool:
    """Tells whether two groups of splits hold the same labelled examples, in whatever order."""

    def pooled(splits: Iterable[Contents]) -> np.ndarray:
        each = [
            s.digests ^ s.labels.view("<u8") if len(s.labels) == len(s) else s.digests
            for s in splits
        ]
        return np.sort(np.concatenate([np.empty(0, "<u8"), *each]))

    return np.array_equal(pooled(these), pooled(those))
