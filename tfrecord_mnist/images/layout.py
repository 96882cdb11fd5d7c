"""Where a set keeps its images and labels, and in what form. The bytes decide, not the keys."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfrecord_mnist import limits
from tfrecord_mnist.errors import DataError, flag, none_or
from tfrecord_mnist.format import schema
from tfrecord_mnist.images import codec
from tfrecord_mnist.images.shapes import ImageSize, Shape, parse_size, raw_shape
from tfrecord_mnist.store.shards import ShardSet
from tfrecord_mnist.store.tables import decode_block, load_table, unclear

UNLABELLED = -1
_SIZE_KEYS = (
    ("height", "width", "depth"),
    ("height", "width", "channels"),
    ("image/height", "image/width", "image/channels"),
)
_NOT_LABELS = {"pixels", "size", "id", *(key for keys in _SIZE_KEYS for key in keys)}
_SAMPLES = 32
# Real pictures are about twice as rough when their channels are read the wrong way.
_CLEARLY_ROUGHER = 1.25


@dataclass(frozen=True)
class Layout:
    """Where and how a set stores its images and labels.

    Attributes:
        image_key: Holds one byte string per record.
        label_key: Holds one integer per record; None if the set is unlabelled.
        raw: Whether some images are raw pixels.
        encoded: Whether some are image files, such as JPEG.
        stored_shape: Of every image, if they agree (for image files: as far as a sample shows).
        size_keys: The int64 keys whose values, in turn, begin with a raw image's height and width.
        planar: Whether raw pixels come channel by channel.
        depth: The number of channels that loses no image's colour.
        deep: Whether a sample shows image files of 16 bits.
    """

    image_key: str
    label_key: str | None
    raw: bool
    encoded: bool
    stored_shape: Shape | None
    size_keys: tuple[str, ...]
    planar: bool
    depth: int
    deep: bool = False

    @property
    def keys(self) -> list[str]:
        """All that `image` and `label` read."""
        return [self.image_key, *self.size_keys, *filter(None, [self.label_key])]

    def image(self, example: dict[str, Any]) -> np.ndarray | bytes:
        """Returns a `Records` example's `[height, width, depth]` pixels, or its image file."""
        value = example[self.image_key]
        if isinstance(value, np.ndarray) and value.ndim > 1:
            return _arranged(value, self.stored_shape or np.atleast_3d(value).shape, self.planar)
        data = bytes(value)
        if not self.raw:
            return data
        sizes = [int(example[key]) for key in self.size_keys] or self.stored_shape or ()
        shape = raw_shape(data, sizes)
        return _arranged(np.frombuffer(data, np.uint8), shape, self.planar) if shape else data

    def label(self, example: dict[str, Any]) -> int:
        return int(np.ravel(example.get(self.label_key or "", UNLABELLED))[0])


def _arranged(pixels: np.ndarray, shape: Shape, planar: bool) -> np.ndarray:
    return (
        np.moveaxis(pixels.reshape(shape[2], *shape[:2]), 0, -1)
        if planar
        else pixels.reshape(shape)
    )


def _sample(shards: ShardSet, keys: Sequence[str]) -> dict[str, Any]:
    """Returns some records from all over the set; from its start where seeking is slow."""
    count = min(_SAMPLES, len(shards), 4 * limits.block_records(shards.mean_record_bytes))
    if any(shard.entry.compression for shard in shards.shards):
        block = next(shards.blocks(0, count))
    else:
        block = shards.take(np.linspace(0, len(shards) - 1, count).astype(np.int64))
    return decode_block(shards, block, keys)


def _is_file(data: bytes) -> bool:
    return data.startswith((schema.PNG_START, schema.JPEG_START)) or bool(codec.file_shape(data))


def _image_key(shards: ShardSet, asked: str | None) -> str:
    features = shards.survey.features
    usable = [
        key
        for key, each in features.items()
        if each.kind == "bytes"
        and not (each.optional or each.sequence)
        and (len(each.shape) <= 3 if each.packed else each.dtype == "bytes" and not each.shape)
    ]
    if asked is None:
        found = [key for key in schema.IMAGE_KEYS if key in usable][:1]
        if not found:
            found = [
                key
                for key, values in _sample(shards, usable).items()
                if (len(features[key].shape) > 1 if features[key].packed else _is_file(values[0]))
            ]
        if len(found) == 1:
            return found[0]
        raise unclear(
            shards,
            f"{'several keys hold' if found else 'no key clearly holds'} an image in every record. "
            "Pass image_key, or use read_features.",
        )
    if asked not in usable:
        raise unclear(
            shards,
            f"image_key={asked!r} does not hold uint8 pixels or an image file in every record. "
            "Use read_features for other values.",
        )
    return asked


def _label_key(shards: ShardSet, asked: str | None, image_key: str) -> str | None:
    features = shards.survey.features
    if asked == "":
        return None
    key = asked or shards.survey.label_key
    if key in features and features[key].single_integer:
        return key
    might_be = [
        name
        for name, each in features.items()
        if name != image_key
        and (
            name in schema.LABEL_KEYS
            or "label" in name.lower()
            or (each.kind == "int64" and name not in _NOT_LABELS)
        )
    ]
    if asked or might_be:
        which = f"label_key={asked!r} does not hold" if asked else "no usual key holds"
        raise unclear(
            shards,
            f"{which} one integer label per record. Pass label_key, or label_key='' to go without.",
        )
    return None


def _size_keys(features: dict[str, schema.Feature]) -> tuple[str, ...]:
    single = {
        key
        for key, each in features.items()
        if each.kind == "int64" and each.dense and not each.shape
    }
    found = [
        tuple(key for key in keys if key in single)
        for keys in _SIZE_KEYS
        if single >= set(keys[:2])
    ]
    return max(found, key=len, default=())


def _examine(
    shards: ShardSet, key: str, data: bytes, stated: Sequence[int], asked: Sequence[int]
) -> tuple[Shape, codec.Header | None]:
    """Returns a stored image's shape, and its header if it is an image file."""
    sizes = stated or asked
    shape = raw_shape(data, sizes)
    if shape and stated:
        return shape, None
    try:  # A size that the caller gave may be one to resize files to, so files come first.
        header = codec.header(data, f"A value of {key!r} in {shards}")
        return header.shape, header
    except DataError as error:
        if shape:
            return shape, None
        if not isinstance(error, codec.NotAnImage):
            raise
    problem = f"{key!r} holds {len(data):,} bytes that are no {codec.FORMAT_NAMES} file"
    if sizes:
        raise unclear(shards, f"{problem}, nor uint8 pixels of size {list(sizes)}.")
    raise unclear(
        shards, f"{problem}. If they are raw pixels, pass image_size=(height, width, depth)."
    )


def _is_planar(shards: ShardSet, images: list[bytes], shape: Shape) -> bool:
    def roughness(planar: bool) -> float:
        stack = np.array(
            [_arranged(np.frombuffer(each, np.uint8), shape, planar) for each in images], float
        )
        return sum(np.abs(np.diff(stack, axis=axis)).sum() for axis in (1, 2))

    as_planes, as_pixels = roughness(True), roughness(False)
    if max(as_planes, as_pixels) <= _CLEARLY_ROUGHER * min(as_planes, as_pixels):
        raise unclear(
            shards,
            "nothing says whether the raw colours are stored pixel by pixel or channel by channel. "
            "Pass planar=False or planar=True.",
        )
    return as_planes < as_pixels


def _depth(depths: set[int]) -> int:
    """Returns the depth at which images of these depths can share a batch."""
    return min(depths) if len(depths) == 1 and depths != {2} else 3 if max(depths) > 2 else 1


def _declared(shards: ShardSet, image_key: str, label_key: str | None, planar: bool) -> Layout:
    """Returns the layout of arrays whose every shape is known."""
    feature = shards.survey.features[image_key]
    shape: Any = (*feature.shape, 1)[:3]
    if planar and len(feature.shape) == 3 and feature.shape_from != schema.IMAGE_SHAPE_KEYS:
        if None in shape:
            raise unclear(shards, "planar=True needs arrays of one shape. Use read_features.")
        shape = (*shape[1:], shape[0])  # An array's own shape then begins with its depth.
    if None not in shape:
        return Layout(image_key, label_key, True, False, shape, (), planar, shape[2])
    if not feature.shape_from:
        raise unclear(shards, f"the files disagree on the shape of {image_key!r}. Open them apart.")
    depth = shape[2]
    if depth is None:
        tally = shards.survey.tallies.get(feature.shape_from[-1])
        depth = _depth(set(tally.counts)) if tally else 3
    return Layout(image_key, label_key, True, False, None, feature.shape_from, planar, depth)


def find_layout(
    shards: ShardSet,
    *,
    image_key: str | None = None,
    label_key: str | None = None,
    image_size: ImageSize = None,
    planar: bool | None = None,
) -> Layout:
    """Works out a set's layout, or raises a DataError that names the argument it needs."""
    asked, planar = parse_size(image_size), flag("planar", planar, optional=True)
    for name, key in {"image_key": image_key, "label_key": label_key}.items():
        none_or(name, key, str, "the name of a feature")
    shards.require_records()
    if not shards.survey.examples:
        raise DataError(f"The records in {shards} are not tf.train.Examples. Use `Records.raw`.")
    features = shards.survey.features
    image_key = _image_key(shards, image_key)
    label_key = _label_key(shards, label_key, image_key)
    if len(features[image_key].shape) > 1:
        return _declared(shards, image_key, label_key, bool(planar))

    size_keys = _size_keys(features)
    sample = _sample(shards, [image_key, *size_keys])
    images = [bytes(image) for image in sample[image_key]]
    examined = [
        _examine(shards, image_key, image, [int(sample[key][row]) for key in size_keys], asked)
        for row, image in enumerate(images)
    ]
    shapes, files = {shape for shape, _ in examined}, [header for _, header in examined]
    # Sizes that the records state are known for the whole set, and not only for the sample.
    tallies = [shards.survey.tallies.get(key) for key in size_keys]
    varies = len(shapes) > 1 or any(not tally or len(tally.counts) > 1 for tally in tallies)
    depths = {shape[2] for shape in shapes}
    if len(tallies) == 3 and tallies[2]:
        depths |= {depth for depth in tallies[2].counts if depth == 3}
    shape, encoded = min(shapes), any(files)
    # Files converted apart may be raw in one and encoded in another, beyond the sample.
    raw = not all(files) or (len(size_keys) == 3 and image_key == schema.RAW_IMAGE_KEY)
    encoded |= image_key == schema.RAW_IMAGE_KEY and size_keys == schema.IMAGE_SHAPE_KEYS
    if raw and not size_keys and (varies or encoded):
        raise unclear(shards, f"{image_key!r} differs in length, and no key gives its size.")
    if planar is None and raw and not size_keys and shape[2] > 1:
        planar = _is_planar(shards, images, shape)
    return Layout(
        image_key,
        label_key,
        raw=raw,
        encoded=encoded,
        stored_shape=None if varies else shape,
        size_keys=size_keys,
        planar=bool(planar),
        depth=_depth(depths),
        deep=any(header.deep for header in files if header),
    )


def loads_as_arrays(shards: ShardSet, layout: Layout) -> bool:
    """Tells whether every record has a label, if any does, and a pixel array of one shape."""
    features = shards.survey.features
    dense = all(features[key].dense for key in (layout.image_key, layout.label_key) if key)
    return dense and features[layout.image_key].packed


def load_arrays(shards: ShardSet, layout: Layout, rows: range) -> tuple[np.ndarray, np.ndarray]:
    """Returns `[count, bytes]` stored pixels and int64 labels, if `loads_as_arrays`."""
    keys = [layout.image_key, *filter(None, [layout.label_key])]
    images, *labels = load_table(shards, rows, keys).values()
    flat = labels[0].reshape(-1) if labels else np.full(len(rows), UNLABELLED)
    return images.reshape(len(rows), -1), flat.astype(np.int64, copy=False)
