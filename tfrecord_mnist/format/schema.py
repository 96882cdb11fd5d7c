"""What a feature holds: inferred from columns, or declared by the writer."""

import math

import msgspec
import numpy as np

from tfrecord_mnist.format.columns import ABSENT, Column, Columns, Kind
from tfrecord_mnist.format.strings import common

RAW_IMAGE_KEY = "image_raw"
IMAGE_SHAPE_KEYS = ("height", "width", "depth")
FILE_NAME_KEY = "filename"
# Raw pixels begin with these by chance too seldom to matter. A JPEG's end is checked as well.
PNG_START, JPEG_START, JPEG_END = b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff", b"\xff\xd9"
# In order of preference.
IMAGE_KEYS = (RAW_IMAGE_KEY, "image/encoded", "image", "img_raw")
LABEL_KEYS = ("label", "image/class/label", "class", "target", "image/object/class/label")
# What the labels are called among the arrays or columns of a source.
LABEL_NAMES = ("label", "labels", "target", "targets", "y")
MOST_LABELS = 2**17

INTEGER_DTYPES = ("bool", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)))
# The dtypes that each kind of list can stand for; the first needs no declaration.
DTYPES: dict[Kind, tuple[str, ...]] = {
    "bytes": ("bytes", "str", "uint8"),
    "float": ("float32", "float16", "float64"),
    "int64": ("int64", *INTEGER_DTYPES),
    "none": ("float32", "float16", "float64", *INTEGER_DTYPES),
    "mixed": ("bytes",),
}


def exact_key(key: str) -> str:
    """Returns the key that holds a float64 feature's exact bytes, beside its float32 list."""
    return f"{key}/float64"


def shape_key(key: str) -> str:
    return f"{key}/shape"


class Feature(msgspec.Struct, frozen=True, omit_defaults=True):
    """One feature of a set.

    Attributes:
        kind: The list that stores it.
        dtype: A NumPy dtype's name, "bytes" or "str".
        shape: Of one example's value, with None where examples differ.
        optional: Whether some records lack it.
        shape_from: The int64 keys whose values, in turn, give each example's shape.
        sequence: Whether it is a SequenceExample's feature list. The first axis is then the step.
    """

    kind: Kind
    dtype: str
    shape: tuple[int | None, ...]
    optional: bool = False
    shape_from: tuple[str, ...] = ()
    sequence: bool = False

    def __post_init__(self) -> None:
        if self.dtype not in DTYPES[self.kind] or any((size or 0) < 0 for size in self.shape):
            raise ValueError(f"no {self.kind} list holds {self.dtype} of shape {self.shape}")

    @property
    def dense(self) -> bool:
        """Whether every record has it, in the same shape."""
        return not self.optional and None not in self.shape

    @property
    def packed(self) -> bool:
        """Whether it is a uint8 array stored as one byte string."""
        return self.kind == "bytes" and self.dtype == "uint8"

    @property
    def single_integer(self) -> bool:
        """Whether it could be a label."""
        return self.kind == "int64" and self.shape in ((), (1,))

    @property
    def numeric(self) -> bool:
        return self.dtype not in ("bytes", "str")

    @property
    def fixed_size(self) -> int:
        """The product of the sizes that do not vary."""
        return math.prod(size for size in self.shape if size is not None)

    def stored_keys(self, key: str) -> set[str]:
        """Returns all the keys that it takes to read this feature."""
        return {key, *self.shape_from, *([exact_key(key)] if self.dtype == "float64" else [])}

    def __str__(self) -> str:
        sizes = ", ".join("?" if size is None else str(size) for size in self.shape)
        return f"{self.dtype}[{sizes}]" if self.shape else self.dtype


_MIXED = Feature("mixed", "bytes", (None,))
# The shape of feature lists of kind "none" that have no steps, and so fit any other.
_NO_STEPS = (None, None)


def _alike(empty: Feature, other: Feature) -> tuple[Feature, Feature]:
    """Records with no list at all hold an empty value of whatever the others hold."""
    if other.shape_from == IMAGE_SHAPE_KEYS:  # Their own sizes would contradict that.
        other = Feature("bytes", "bytes", (), other.optional)
    if other.sequence:
        shape = other.shape if empty.shape == _NO_STEPS else empty.shape
    else:
        shape = (0, *other.shape[1:])
    return other, msgspec.structs.replace(other, shape=shape, optional=empty.optional)


def merge(a: Feature, b: Feature) -> Feature:
    """Returns the feature that covers the records of both; of kind "mixed" if none does."""
    if a == b:
        return a
    if a.sequence != b.sequence:
        return _MIXED
    if "none" in (a.kind, b.kind):
        first_is_empty = a.kind == "none" and (b.kind != "none" or a.shape == _NO_STEPS)
        a, b = _alike(a, b) if first_is_empty else _alike(b, a)
    if a.kind != b.kind or a.kind == "mixed":
        return _MIXED
    dtype = a.dtype if a.dtype == b.dtype else DTYPES[a.kind][0]
    if a.dtype != b.dtype and "float64" in (a.dtype, b.dtype):
        return _MIXED
    # A packed array among other byte strings is one more byte string.
    shapes = [() if each.packed and dtype != "uint8" else each.shape for each in (a, b)]
    if {len(shape) for shape in shapes} == {a.sequence, a.sequence + 1}:
        shapes = [(*shape, 1)[: a.sequence + 1] for shape in shapes]
    if len(shapes[0]) != len(shapes[1]):
        return _MIXED
    merged = tuple(x if x == y else None for x, y in zip(*shapes, strict=True))
    shape_from = a.shape_from if a.shape_from == b.shape_from else ()
    if merged.count(None) > 1 and not shape_from and not a.sequence:
        return _MIXED
    return Feature(a.kind, dtype, merged, a.optional or b.optional, shape_from, a.sequence)


def _infer_one(column: Column) -> Feature:
    if column.kind == "mixed":
        return _MIXED
    present = column.held_counts[column.held_counts != ABSENT]
    sequence = column.step_counts is not None
    size = common(present if column.step_counts is None else column.step_counts)
    shape = (None,) * sequence + (() if size == 1 else (size,))
    optional = len(present) < column.count
    return Feature(column.kind, DTYPES[column.kind][0], shape, optional, sequence=sequence)


def infer(columns: Columns) -> dict[str, Feature]:
    """Returns what the records themselves say about their features."""
    features = {key: _infer_one(column) for key, column in columns.items()}
    if features.get(RAW_IMAGE_KEY) == Feature("bytes", "bytes", ()) and all(
        features.get(key) == Feature("int64", "int64", ()) for key in IMAGE_SHAPE_KEYS
    ):
        sizes = np.stack([columns[key].values for key in IMAGE_SHAPE_KEYS])
        # Some writers put JPEG bytes under the same keys. The length tells them apart.
        images = columns[RAW_IMAGE_KEY].values
        fits = sizes.min() > 0 and (sizes.prod(axis=0, dtype=float) == images.lengths).all()
        head = images.data[images.starts[0] :][: min(images.lengths[0], len(PNG_START))]
        if fits and head.tobytes() != PNG_START:
            shape = tuple(map(common, sizes))
            features[RAW_IMAGE_KEY] = Feature("bytes", "uint8", shape, shape_from=IMAGE_SHAPE_KEYS)
    return features
