"""Which features are the targets of a set's images, and how each is given out."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from tfrecord_mnist.errors import DataError
from tfrecord_mnist.format import schema
from tfrecord_mnist.images import codec, masks
from tfrecord_mnist.images.packing import Packing, stated_packing
from tfrecord_mnist.images.transform import Transform
from tfrecord_mnist.store.shards import ShardSet
from tfrecord_mnist.store.tables import unclear

UNLABELLED = -1
# A feature's name; a list of them, for a dict; "" for no target; or None for the usual one.
LabelKey = str | Sequence[str] | None
Kind = Literal["integer", "byte", "name", "text", "bytes", "numbers", "boxes", "mask"]

# Each of these is searched for in a key's words, which `_words` joins with spaces.
_NO_TARGET = re.compile(
    r"(^|(image|img|source|record|example|sample|file|tfds) )(id|uid|idx|index|key|name)$"
    r"|\b(uuid|sha256|md5|filename|fname|file|path|filepath|url|format|colorspace|encoding)$"
)
_SIZES = re.compile(r"\b(height|width|depth|channels?|size|shape|rows|cols|pixels)$")
_BOXES = re.compile(r"\b((b|bnd)?box(es)?|[xy] ?(min|max)s?|landmarks?|key ?points?)\b")
_ABOUT_BOXES = re.compile(r"\b(labels?|class(es)?|count|num|scores?)\b")
_MASKS = re.compile(r"\b(masks?|seg(mentation)?)\b")
_TARGETS = re.compile(r"\b(labels?|class|boxes|mask)$")
_IMAGE_FILE = re.compile(r"\.(png|jpe?g|bmp|gif|p[bgp]m|tiff?|webp|avif)$", re.IGNORECASE)
# A box in fractions may reach a little beyond its image.
_MOST_FRACTION = 1.5
# A shorter vector may have as many values as its image has pixels by chance.
_FEWEST_FLAT = 28 * 28


@dataclass(frozen=True)
class Target:
    """One feature that is given out beside the images.

    | `kind` | The record has | A batch has |
    |---|---|---|
    | integer | One integer, perhaps in a list of one | int64 `[batch]`; -1 where it is missing |
    | byte | One raw byte | The same |
    | name | One text that `numbers` knows | The same. Another text is an error. |
    | text, bytes | Strings, in UTF-8 or not | Those, as `read_features` or `Records` gives them |
    | numbers, boxes | Any other numbers | Likewise: one array if `feature.dense`, else ragged |
    | mask | A value for each pixel | `dtype` `[batch, height, width, *channels]` |

    Attributes:
        key: The feature's name.
        feature: How it is stored.
        kind: As above. Landmarks, and masks with their channels first, count as boxes.
        numbers: For a name, the label of each class name.
        fractions: For boxes, whether they are in fractions of the image, and not in pixels.
        dtype: For a mask, of its values, which are never scaled.
        channels: For a mask, () if each pixel has one value and no axis for it; else `(depth,)`.
        packing: For a mask, how its numbers are stored; None for image files. Flat numbers have
            their image's height and width.
    """

    key: str
    feature: schema.Feature
    kind: Kind
    numbers: dict[str, int] = field(default_factory=dict)
    fractions: bool = False
    dtype: str = ""
    channels: tuple[int, ...] = ()
    packing: Packing | None = None

    @property
    def is_label(self) -> bool:
        """Whether it comes as one int64 for each example."""
        return self.kind in ("integer", "byte", "name")

    def label(self, value: Any) -> int:
        """Returns one record's label, if `is_label`, or raises a ValueError."""
        if value is None:
            return UNLABELLED
        if self.kind == "integer":
            return int(np.ravel(value)[0])
        if self.kind == "name" and as_text(value) in self.numbers:
            return self.numbers[as_text(value)]
        if self.kind == "byte" and len(value) == 1:
            return value[0]
        wanted = "one byte" if self.kind == "byte" else "a class name"
        raise ValueError(f"{self.key!r} is {value!r:.60}, and not {wanted} as in other records")


LABEL = Target("label", schema.Feature("int64", "int64", ()), "integer")


def as_text(value: str | bytes) -> str:
    """Returns a string as text. Bytes that are not UTF-8 are kept, as in Python's file names."""
    return value if isinstance(value, str) else value.decode(errors="surrogateescape")


def _words(key: str) -> str:
    return " ".join(re.findall(r"[A-Z]?[a-z0-9]+|[A-Z]+(?![a-z])", key)).lower()


def named_as_mask(key: str) -> bool:
    return bool(_MASKS.search(_words(key)))


def _as_mask(key: str, feature: schema.Feature, value: Any, size: tuple[int, ...]) -> Target | None:
    """Returns a mask, given one record's value and the height and width of its image."""
    packing = stated_packing(feature, value)
    if packing is None and not isinstance(value, bytes):
        return None
    if packing is None and codec.file_shape(value):
        found = masks.decode(value, f"A value of {key!r}")
        return Target(key, feature, "mask", dtype=found.dtype.name, channels=found.shape[2:])
    packing = packing or Packing("bytes", "uint8")
    shape = np.shape(packing.unpack(value))
    flat = shape == (size[0] * size[1],)
    if named_as_mask(key):
        follows = flat or len(shape) > 1
    else:
        follows = shape[:2] == size or (flat and shape[0] >= _FEWEST_FLAT)
    if len(shape) > 3 or not follows:
        return None
    if shape[2:] and None in feature.shape[2:]:  # One for each object: no batch has one depth.
        raise DataError(f"The masks {key!r} differ in depth. Read them with Records.")
    return Target(key, feature, "mask", dtype=packing.dtype, channels=shape[2:], packing=packing)


def _is_stack(key: str, feature: schema.Feature, value: Any, size: tuple[int, ...]) -> bool:
    """Tells whether a value is `[count, height, width]` masks, for an image of that size."""
    packing = None if feature.sequence else stated_packing(feature, value)
    shape: tuple[int, ...] = np.shape(packing.unpack(value)) if packing else ()
    if len(shape) != 3 or shape[:2] == size:
        return False
    return shape[1:] == size or (named_as_mask(key) and shape[0] < min(shape[1:]))


def _in_fractions(feature: schema.Feature, sample: list) -> bool:
    # Five numbers begin with the class. Six also have an angle, after the centre.
    known: dict[tuple, list[int]] = {(5,): [1, 2, 3, 4], (6,): [1, 2, 4, 5]}
    columns = known.get(feature.shape[-1:], slice(None))
    places = (np.atleast_1d(each)[..., columns] for each in sample)
    return feature.kind == "float" and all(not (each > _MOST_FRACTION).any() for each in places)


def _string_kind(strings: list, names: dict[str, int], single: bool) -> Kind:
    texts = [as_text(each) for each in strings]
    if single and texts and all(each in names for each in texts):
        return "name"
    raw = all(isinstance(each, bytes) and len(each) == 1 for each in strings)
    if single and raw and not all(each.isprintable() for each in texts):
        return "byte"
    return "bytes" if re.search("[\0\udc80-\udcff]", "".join(texts)) else "text"


def _is_boxes(key: str, feature: schema.Feature) -> bool:
    words = _words(key)
    in_rows = feature.shape in ((None, 4), (None, 5), (None, 6)) and not feature.sequence
    return (
        feature.numeric and bool(in_rows or _BOXES.search(words)) and not _ABOUT_BOXES.search(words)
    )


def _is_one_integer(key: str, feature: schema.Feature) -> bool:
    one = feature.single_integer or (feature.packed and feature.shape in ((), (1,)))
    return one and not _is_boxes(key, feature)


def _describe(shards: ShardSet, key: str, sample: list, sizes: list[tuple[int, ...]]) -> Target:
    feature = shards.survey.features[key]
    present = [(each, size) for each, size in zip(sample, sizes, strict=True) if each is not None]
    sample = [each for each, _ in present]
    if _is_boxes(key, feature):
        return Target(key, feature, "boxes", fractions=_in_fractions(feature, sample))
    if any(_is_stack(key, feature, *each) for each in present):
        return Target(key, feature, "boxes")
    found = [_as_mask(key, feature, *each) for each in present if not feature.sequence]
    if found and all(found):
        # The deepest values cover the others.
        return max(filter(None, found), key=lambda each: np.dtype(each.dtype).itemsize)
    if feature.numeric:
        return Target(key, feature, "numbers")
    names = {name: label for label, name in shards.class_names.items()}
    if len(names) < len(shards.class_names):  # Two classes of one name have no one number.
        names = {}
    strings = [text for each in sample for text in flattened(each)]
    kind = _string_kind(strings, names, single=not feature.shape)
    return Target(key, feature, kind, numbers=names if kind == "name" else {})


def flattened(value: Any) -> list:
    """Returns the strings in a value of any depth."""
    if isinstance(value, str | bytes):
        return [value]
    return [text for each in value for text in flattened(each)]


def _is_about_the_file(key: str, feature: schema.Feature, sample: list) -> bool:
    """Tells whether a feature is an id, a file name, a size or a format."""
    words = _words(key)
    if _SIZES.search(words) and feature.kind == "int64" and feature.shape in ((), (1,), (2,), (3,)):
        return True
    strings = [as_text(each) for each in sample if isinstance(each, str | bytes)]
    return bool(_NO_TARGET.search(words) or (strings and all(map(_IMAGE_FILE.search, strings))))


class UnclearTarget(DataError):
    """Some features could be the target, and none is the usual one. `likely` is the best guess."""

    likely = ""


def _usual_key(shards: ShardSet, image_key: str, sample: Callable[[list[str]], dict]) -> list[str]:
    """Returns the key of the labels, or none if nothing could be a target."""
    features = shards.survey.features
    dense = (key for key in schema.LABEL_KEYS if key in features and features[key].dense)
    usual = shards.survey.label_key or next(dense, None)
    tally = shards.survey.tallies.get(usual or "")
    if usual and not (tally and set(tally.counts) == {UNLABELLED}):
        return [usual]
    helping = {key for own, each in features.items() for key in each.stored_keys(own) - {own}}
    others = [key for key in features if key not in {image_key, usual, *helping}]
    found = sample([key for key in others if features[key].kind != "mixed"])
    possible = [
        key for key in others if not _is_about_the_file(key, features[key], found.get(key, []))
    ]
    if not possible:
        return [usual] if usual else []
    possible = [key for key in possible if key in found] or [""]  # The others cannot be read.
    likely = next((key for key in possible if _TARGETS.search(_words(key))), possible[0])
    advice = f"Pass label_key={likely!r} or another target, or label_key='' to go without."
    error = UnclearTarget(unclear(shards, f"no usual key holds a label for each record. {advice}"))
    error.likely = likely
    raise error


def asked_keys(asked: LabelKey) -> list[str]:
    """Returns the keys that a `label_key` names, or raises a ValueError."""
    if asked is None or isinstance(asked, str):
        return [asked] if asked else []
    if isinstance(asked, list | tuple) and asked and all(isinstance(key, str) for key in asked):
        return list(dict.fromkeys(asked))
    raise ValueError(f"label_key must be the name of a feature, or a list of them, not {asked!r}.")


def find_targets(
    shards: ShardSet,
    asked: LabelKey,
    image_key: str,
    sample: Callable[[list[str]], dict],
    sizes: Callable[[], list[tuple[int, ...]]],
) -> tuple[Target, ...]:
    """Returns the targets asked for, or the usual one, or raises a DataError that lists the keys.

    Args:
        shards: The set.
        asked: The `label_key`.
        image_key: Where its images are.
        sample: Gives some keys' values in the same few records each time.
        sizes: Gives the height and width of the images in those records.
    """
    features = shards.survey.features
    keys = _usual_key(shards, image_key, sample) if asked is None else asked_keys(asked)
    for key in keys:
        if key not in features or features[key].kind == "mixed":
            problem = "differs in type between records" if key in features else "names no feature"
            raise unclear(
                shards, f"label_key={key!r} {problem}. Pass another, or label_key='' to go without."
            )
    return tuple(
        Target(key, features[key], "integer")
        if _is_one_integer(key, features[key])
        else _describe(shards, key, sample([key])[key], sizes())
        for key in keys
    )


def check_boxes(targets: Sequence[Target], transform: Transform, resizes: bool) -> None:
    """Refuses to move images from under their boxes, which come as stored.

    Args:
        targets: Of the images.
        transform: To be applied to them.
        resizes: Whether `image_size` or the transform gives some image another size.
    """
    stretches = transform.size is None or transform.fit == "stretch" or not resizes
    for target in (each for each in targets if each.kind == "boxes"):
        own = "Records(files, decode=True) gives images and targets to transform together."
        if resizes and not target.fractions:
            raise ValueError(
                f"{target.key!r} comes as stored, in pixels, so resizing would make it wrong. {own}"
            )
        if transform.crops or transform.moves or not stretches:
            raise ValueError(
                f"{transform} would move the images from under {target.key!r}, which comes as "
                f"stored. Keep to size with fit='stretch', brightness, contrast, mean and std. "
                + own
            )
