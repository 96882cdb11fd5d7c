"""The interface between `convert` and every kind of source."""

import collections
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

import numpy as np

from tfrecord_mnist.format.framing import Block
from tfrecord_mnist.format.schema import Feature
from tfrecord_mnist.parallel import Progress
from tfrecord_mnist.store.survey import Tally


@dataclass(frozen=True)
class Images:
    """Examples for the five-feature layout.

    Attributes:
        images: A `[count, height, width, depth]` array of values that fit uint8, or a list of byte
            strings, each one image's raw pixels or an encoded file.
        labels: `[count]` integers, or None for unlabelled images.
        shapes: `[count, 3]` heights, widths and depths, when `images` is a list.
        features: Further columns, as `write_features` takes them.
    """

    images: np.ndarray | list[bytes]
    labels: np.ndarray | None
    shapes: np.ndarray | None = None
    features: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Framed:
    """Records to copy unchanged, and the features of the set that they come from."""

    block: Block
    features: dict[str, Feature]


# A dict holds columns, as `write_features` takes them.
Batch = Images | Framed | dict[str, Any]


@dataclass(frozen=True)
class Classes:
    """Every example's class.

    Attributes:
        codes: An integer for each example.
        names: By code, if the classes are not those integers themselves.
        key: The feature that holds them, if that is not the label.
    """

    codes: np.ndarray
    names: list[str] | None = None
    key: str | None = None

    @classmethod
    def of(cls, blocks: Iterable[list], key: str | None = None) -> "Classes":
        """Numbers any values in the order in which they first occur."""
        seen: dict[object, int] = {}
        codes = [np.array([seen.setdefault(v, len(seen)) for v in b], np.int32) for b in blocks]
        names = [v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in seen]
        return cls(np.concatenate(codes), names, key)

    @property
    def grouped(self) -> bool:
        return Tally.of(self.codes).grouped

    @property
    def counts(self) -> collections.Counter[str]:
        codes, counts = (each.tolist() for each in np.unique(self.codes, return_counts=True))
        names = [self.names[code] for code in codes] if self.names else map(str, codes)
        return collections.Counter(dict(zip(names, counts, strict=True)))


class Split(Protocol):
    """Examples that can be read in any order.

    A split must pickle without its pixels: Beam's workers get a copy and read their own rows.
    """

    @property
    def classes(self) -> Classes | None:
        """Those that its labels give, by which `convert` sees whether examples are grouped."""

    @property
    def example_bytes(self) -> float:
        """The rough size of one example, which sets how many are taken at a time."""

    def __len__(self) -> int: ...

    def take(self, rows: np.ndarray) -> Batch:
        """Returns those examples, in that order. Unless shuffling, calls ask for rising runs."""


class Labelled:
    """A split that knows its integer labels, if it has any."""

    labels: np.ndarray | None

    @property
    def classes(self) -> Classes | None:
        return None if self.labels is None else Classes(self.labels)


@runtime_checkable
class Named(Protocol):
    """A split with a file for each example."""

    def file_names(self) -> Iterator[bytes]:
        """Yields each one's name within its own folder's, which is the same wherever that lies."""


@dataclass(frozen=True)
class Source:
    """What a source turned out to be.

    Attributes:
        description: Completes "Source: ...".
        splits: By name, usually `TRAIN`, `VALIDATION` or `TEST`.
        class_names: By label.
        notes: Sentences for the summary, such as what was skipped.
        already_split: Whether to take no validation split from the training set unless asked.
        taken_from: By split, the file name of the split that an earlier conversion cut it from.
        in_place: Those of its splits that lie in the very directory that is being written.
        bundled: Whether it is the MNIST of this package.
    """

    description: str
    splits: dict[str, Split]
    class_names: dict[int, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    already_split: bool = False
    taken_from: dict[str, str] = field(default_factory=dict)
    in_place: frozenset[str] = frozenset()
    bundled: bool = False


@dataclass(frozen=True)
class Request:
    """What a kind of source is asked to open.

    Each kind is a module with `open_source(request, *, option=default, ...) -> Source`.

    Attributes:
        name: The source, for messages.
        paths: Its files, or for images its folders, archives and tables. Absolute.
        directory: Where the splits will go.
        progress: For a kind that must read through its files before anything can be written.
        cuts_validation: Whether a validation size was given, which undoes an earlier cut.
    """

    name: str
    paths: list[str]
    directory: str = ""
    progress: Progress = lambda done, total: None
    cuts_validation: bool = False
