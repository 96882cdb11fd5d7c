"""The registry of the kinds of source."""

import importlib
import re
from collections.abc import Callable
from typing import Literal, NamedTuple

from tfrecord_mnist.images.suffixes import is_picture_name
from tfrecord_mnist.sources import base, idx
from tfrecord_mnist.store import names

SourceType = Literal["idx", "csv", "parquet", "binary", "npz", "tfrecords", "images"]

# Images come in these too.
ARCHIVE_SUFFIX = re.compile(r"\.(zip|tar|tar\.[gx]z|t[gx]z)$", re.IGNORECASE)


class Kind(NamedTuple):
    """One kind of source.

    Attributes:
        module: Has its `open_source`, and is imported only for a source of this kind.
        matches: Tells whether a file's name is one of this kind.
        described: What messages call it.
    """

    module: str
    matches: Callable[[str], object]
    described: str

    @property
    def open_source(self) -> Callable[..., base.Source]:
        return importlib.import_module(f"{__package__}.{self.module}").open_source


# By `SourceType`. A name that several match is of the first.
KINDS: dict[str, Kind] = {
    "idx": Kind("idx", idx.is_named_so, "IDX files"),
    "csv": Kind("csv_files", re.compile(r"(?is).+\.(csv|tsv)(\.gz|\.xz)?").fullmatch, "CSV"),
    "parquet": Kind("parquet", re.compile(r"(?is)[^_].*\.(parquet|pq)").fullmatch, "Parquet"),
    "binary": Kind(
        "binary", re.compile(r"(?is)[^_].*\.bin(\.gz|\.xz)?").fullmatch, "CIFAR's binary files"
    ),
    "npz": Kind("npz", re.compile(r"(?is).+\.np[yz]").fullmatch, "npz, npy"),
    "tfrecords": Kind("tfrecords", names.is_usual, "TFRecords"),
    "images": Kind("images", is_picture_name, "images in a folder or archive"),
}
ALL_DESCRIBED = " or ".join(", ".join(kind.described for kind in KINDS.values()).rsplit(", ", 1))


def of_name(name: str) -> str | None:
    """Returns the kind that a file's name shows, if any."""
    if names.is_clutter(name):
        return None
    return next((key for key, kind in KINDS.items() if kind.matches(name)), None)
