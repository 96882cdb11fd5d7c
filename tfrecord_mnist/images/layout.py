"""Where a set keeps its images and targets, and in what form. The bytes decide, not the keys."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfrecord_mnist import limits
from tfrecord_mnist.errors import DataError, flag, none_or
from tfrecord_mnist.format import framing, schema
from tfrecord_mnist.images import codec
from tfrecord_mnist.images.packing import (
    Packing,
    fits_a_byte,
    likely_dtypes,
    pixel_dtype,
    stated_packing,
)
from tfrecord_mnist.images.shapes import ImageSize, Shape, likely_shape, parse_size, raw_shape
from tfrecord_mnist.images.targets import (
    UNLABELLED,
    LabelKey,
    Target,
    asked_keys,
    check_boxes,
    find_targets,
    named_as_mask,
)
from tfrecord_mnist.images.transform import Transform, normalising
from tfrecord_mnist.store.shards import ShardSet
from tfrecord_mnist.store.tables import decode_block, load_table, unclear

# Gives some keys' values in the same few records each time.
_Sample = Callable[[Sequence[str]], dict[str, Any]]
_SIZE_KEYS = (
    ("height", "width", "depth"),
    ("height", "width", "channels"),
    ("image/height", "image/width", "image/channels"),
)
_SAMPLES = 32
# Real pictures are about twice as rough when their channels are read the wrong way.
_CLEARLY_ROUGHER = 1.25


@dataclasses.dataclass(frozen=True)
class Layout:
    """Where and how a set stores its images and targets.

    Attributes:
        image_key: Holds one byte string per record, unless `packing` says otherwise.
        raw: Whether some images are raw pixels.
        encoded: Whether some are image files, such as JPEG.
        stored_shape: Of every image, if they agree (for image files: as far as a sample shows).
        size_keys: The int64 keys whose values, in turn, begin with a raw image's height and width.
        planar: Whether raw pixels come channel by channel.
        depth: The number of channels that loses no image's colour.
        deep: Whether the pixels have 16 bits (for image files: as far as a sample shows).
        packing: How raw pixels are stored, unless as the bytes of uint8 values. Those that it
            leaves flat have the height and width in `size_keys`, or else `stored_shape`.
        floats: Whether those are given out as float32, unscaled. If neither this nor `deep` holds,
            they are grey levels, and one outside 0 to 255 is an error.
        targets: What comes with each image. With none, that is the label -1.
        as_dict: Whether the targets come as a dict by key. If not, there is at most one.
    """

    image_key: str
    raw: bool
    encoded: bool
    stored_shape: Shape | None
    size_keys: tuple[str, ...]
    planar: bool
    depth: int
    deep: bool = False
    packing: Packing | None = None
    floats: bool = False
    targets: tuple[Target, ...] = ()
    as_dict: bool = False

    @property
    def label_key(self) -> str | None:
        """The first target that holds one integer per record, if any does."""
        return next((each.key for each in self.targets if each.feature.single_integer), None)

    @property
    def dtype(self) -> str:
        """Of the pixels, until they are scaled."""
        return "float32" if self.floats else "uint16" if self.deep else "uint8"

    @property
    def keys(self) -> list[str]:
        """All that the image and the targets take to read."""
        keys = [self.image_key, *self.size_keys, *(each.key for each in self.targets)]
        return list(dict.fromkeys(keys))

    def image(self, example: dict[str, Any]) -> np.ndarray | bytes:
        """Returns a `Records` example's `[height, width, depth]` pixels, or its image file."""
        value = example[self.image_key]
        if self.packing:
            value = self._numbers(value)
        if isinstance(value, np.ndarray) and value.ndim > 1:
            own = np.atleast_3d(value).shape
            return _arranged(value, (self.planar and self.stored_shape) or own, self.planar)
        if not self.raw:
            return bytes(value)
        sizes = [int(example[key]) for key in self.size_keys] or self.stored_shape or ()
        if self.packing:
            if not (shape := _flat_shape(value, sizes)):
                raise DataError(f"{self.image_key!r} has {len(value):,} values, not {list(sizes)}.")
            return _arranged(value, shape, self.planar)
        data = bytes(value)
        shape = raw_shape(data, sizes)
        return _arranged(np.frombuffer(data, np.uint8), shape, self.planar) if shape else data

    def _numbers(self, value: Any) -> np.ndarray:
        assert self.packing
        try:
            numbers = self.packing.unpack(value)
        except ValueError as error:
            raise DataError(f"{self.image_key!r} cannot be read: {error}.") from None
        if self.dtype == "uint8" and not fits_a_byte(numbers):
            raise DataError(
                f"{self.image_key!r} goes beyond 0 to 255, unlike in other records. "
                "Read it with read_features or Records."
            )
        return numbers.astype(self.dtype, copy=False)

    def label(self, example: dict[str, Any]) -> int:
        """Returns the first target that is a label; -1 without one."""
        labels = (each.label(example.get(each.key)) for each in self.targets if each.is_label)
        return next(labels, UNLABELLED)


def _flat_shape(numbers: np.ndarray, sizes: Sequence[int]) -> Shape | None:
    return raw_shape(bytes(len(numbers)), sizes)


def _arranged(pixels: np.ndarray, shape: Shape, planar: bool) -> np.ndarray:
    return (
        np.moveaxis(pixels.reshape(shape[2], *shape[:2]), 0, -1)
        if planar
        else pixels.reshape(shape)
    )


def sampler(shards: ShardSet) -> _Sample:
    """Samples records from all over the set; from its start where seeking is slow."""
    count = min(_SAMPLES, len(shards), 4 * limits.block_records(shards.mean_record_bytes))

    @functools.cache
    def block() -> framing.Block:
        if any(shard.entry.compression for shard in shards.shards):
            return next(shards.blocks(0, count))
        return shards.take(np.linspace(0, len(shards) - 1, count).astype(np.int64))

    return lambda keys: decode_block(shards, block(), keys) if keys else {}


def is_file(data: bytes) -> bool:
    """Tells whether some bytes are an image file, sound or not."""
    return data.startswith((schema.PNG_START, schema.JPEG_START)) or bool(codec.file_shape(data))


def _looks_like_an_image(feature: schema.Feature, value: Any) -> bool:
    if feature.numeric:
        return feature.packed and len(feature.shape) > 1
    packing = stated_packing(feature, value)
    return packing.unpack(value).ndim > 1 if packing else is_file(value)


def _image_key(shards: ShardSet, asked: str | None, targets: list[str], sample: _Sample) -> str:
    features = shards.survey.features
    usable = [
        key
        for key, each in features.items()
        if not (each.optional or each.sequence or each.kind in ("none", "mixed"))
        and (0 < len(each.shape) <= 3 if each.numeric else each.dtype == "bytes" and not each.shape)
    ]
    if asked is None:
        found = [key for key in schema.IMAGE_KEYS if key in usable][:1]
        if not found:
            strings = [key for key in usable if features[key].kind == "bytes"]
            found = [
                key
                for key, values in sample([key for key in strings if key not in targets]).items()
                if _looks_like_an_image(features[key], values[0])
            ]
            found = [key for key in found if not named_as_mask(key)] or found
        if len(found) == 1:
            return found[0]
        problem = "several keys hold" if found else "no key clearly holds"
        advice = f"Pass image_key={found[0]!r} or another" if found else "Pass image_key"
        raise unclear(
            shards, f"{problem} an image in every record. {advice}, or use read_features."
        )
    if asked not in usable:
        raise unclear(
            shards,
            f"image_key={asked!r} does not hold pixels or an image file in every record. "
            "Use read_features for other values.",
        )
    return asked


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


def _no_size(shards: ShardSet, problem: str, count: int, sizes: Sequence[int]) -> DataError:
    """Returns the error for so many values that are not pixels of those sizes, or of any."""
    if sizes:
        return unclear(shards, f"{problem}, nor pixels of size {list(sizes)}. Use read_features.")
    shape = likely_shape(count)
    likely = f"image_size={shape}, or their size if it is another" if shape else "image_size"
    return unclear(
        shards, f"{problem}. If they are raw pixels, pass {likely}. Or use read_features."
    )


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
    raise _no_size(shards, problem, len(data), sizes)


def _packing(shards: ShardSet, key: str, images: list, sizes: list) -> Packing | None:
    """Returns how pixels of those sizes are stored, unless as bytes of uint8 or as image files."""
    feature = shards.survey.features[key]
    if feature.packed:
        return None
    if packing := stated_packing(feature, images[0]):
        return packing
    if not all(sizes) or raw_shape(images[0], sizes[0]) or is_file(images[0]):
        return None
    dtypes = likely_dtypes(images, [each[0] * each[1] * (*each, 1)[2] for each in sizes])
    if len(dtypes) > 1:
        raise unclear(
            shards,
            f"{key!r} holds raw {' or '.join(dtypes)} pixels, and nothing says which. Read them as "
            f"np.frombuffer(Records(files)[0][{key!r}], {dtypes[0]!r}).",
        )
    return Packing("bytes", dtypes[0]) if dtypes else None


def _shape_of(shards: ShardSet, key: str, numbers: np.ndarray, sizes: Sequence[int]) -> Shape:
    shape: Any = np.atleast_3d(numbers).shape if numbers.ndim > 1 else _flat_shape(numbers, sizes)
    if shape is None:
        problem = f"{key!r} holds {len(numbers):,} numbers that are no array of rows"
        raise _no_size(shards, problem, len(numbers), sizes)
    return shape


def _is_planar(shards: ShardSet, images: list[np.ndarray], shape: Shape) -> bool:
    def roughness(planar: bool) -> float:
        stack = np.array([_arranged(each, shape, planar) for each in images], float)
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


def _declared(shards: ShardSet, image_key: str, planar: bool) -> Layout:
    """Returns the layout of arrays whose every shape is known."""
    feature = shards.survey.features[image_key]
    shape: Any = (*feature.shape, 1)[:3]
    if planar and len(feature.shape) == 3 and feature.shape_from != schema.IMAGE_SHAPE_KEYS:
        if None in shape:
            raise unclear(shards, "planar=True needs arrays of one shape. Use read_features.")
        shape = (*shape[1:], shape[0])  # An array's own shape then begins with its depth.
    if None not in shape:
        return Layout(image_key, True, False, shape, (), planar, shape[2])
    if not feature.shape_from:
        raise unclear(shards, f"the files disagree on the shape of {image_key!r}. Open them apart.")
    depth = shape[2]
    if depth is None:
        tally = shards.survey.tallies.get(feature.shape_from[-1])
        depth = _depth(set(tally.counts)) if tally else 3
    return Layout(image_key, True, False, None, feature.shape_from, planar, depth)


def _sampled(
    shards: ShardSet,
    key: str,
    sample: _Sample,
    asked: Sequence[int],
    planar: bool | None,
) -> Layout:
    """Returns the layout of images whose shapes only the records themselves give."""
    size_keys = _size_keys(shards.survey.features)
    found = sample([key, *size_keys])
    images = list(found[key])
    stated = [[int(found[each][row]) for each in size_keys] for row in range(len(images))]
    packing = _packing(shards, key, images, [each or asked for each in stated])
    files: Sequence[codec.Header | None] = [None]
    if packing:
        try:
            images = [packing.unpack(each) for each in images]
        except ValueError as error:
            raise unclear(shards, f"a value of {key!r} cannot be read: {error}.") from None
        shapes = {
            _shape_of(shards, key, a, b or asked) for a, b in zip(images, stated, strict=True)
        }
        if images[0].ndim > 1:  # A tensor's own shape counts, and its depth comes first if planar.
            size_keys, planar = (), bool(planar) and images[0].ndim == 3
            shapes = {(*each[1:], each[0]) for each in shapes} if planar else shapes
    else:
        pairs = zip(map(bytes, images), stated, strict=True)
        examined = [_examine(shards, key, *each, asked) for each in pairs]
        shapes, files = {shape for shape, _ in examined}, [header for _, header in examined]
    # Sizes that the records state are known for the whole set, and not only for the sample.
    tallies = [shards.survey.tallies.get(each) for each in size_keys]
    varies = len(shapes) > 1 or any(not tally or len(tally.counts) > 1 for tally in tallies)
    depths = {shape[2] for shape in shapes}
    if len(tallies) == 3 and tallies[2]:
        depths |= {depth for depth in tallies[2].counts if depth == 3}
    shape, encoded, raw = min(shapes), any(files), not all(files)
    if key == schema.RAW_IMAGE_KEY and not packing:
        # Files converted apart may be raw in one and encoded in another, beyond the sample.
        raw |= len(size_keys) == 3
        encoded |= size_keys == schema.IMAGE_SHAPE_KEYS
    shaped = packing and images[0].ndim > 1 and not planar
    if raw and not (size_keys or shaped) and (varies or encoded):
        raise unclear(shards, f"{key!r} differs in length, and no key gives its size.")
    if planar is None and raw and not size_keys and shape[2] > 1:
        flat = images if packing else [np.frombuffer(each, np.uint8) for each in images]
        planar = _is_planar(shards, flat, shape)
    return Layout(
        key,
        raw=raw,
        encoded=encoded,
        stored_shape=None if varies else shape,
        size_keys=size_keys,
        planar=bool(planar),
        depth=_depth(depths),
        deep=any(header.deep for header in files if header),
        packing=packing,
    )


def _image_layout(
    shards: ShardSet, key: str, sample: _Sample, asked: Sequence[int], planar: bool | None
) -> Layout:
    feature = shards.survey.features[key]
    if len(feature.shape) <= 1:
        layout = _sampled(shards, key, sample, asked, planar)
    else:
        packing = None if feature.packed else Packing("list", feature.dtype)
        layout = dataclasses.replace(_declared(shards, key, bool(planar)), packing=packing)
    if not layout.packing:
        return layout
    dtype = pixel_dtype(layout.packing, list(map(layout.packing.unpack, sample([key])[key])))
    return dataclasses.replace(layout, deep=dtype == "uint16", floats=dtype == "float32")


def _sizes(layout: Layout, sample: _Sample) -> list[tuple[int, ...]]:
    """Returns the height and width of the sample's images."""
    found = sample([layout.image_key, *layout.size_keys])
    rows = zip(*found.values(), strict=True)
    images = (layout.image(dict(zip(found, row, strict=True))) for row in rows)
    return [
        (codec.file_shape(each) or (0, 0) if isinstance(each, bytes) else each.shape)[:2]
        for each in images
    ]


def find_layout(
    shards: ShardSet,
    *,
    image_key: str | None = None,
    label_key: LabelKey = None,
    image_size: ImageSize = None,
    planar: bool | None = None,
) -> Layout:
    """Works out a set's layout, or raises a DataError that names the argument it needs."""
    asked, planar = parse_size(image_size), flag("planar", planar, optional=True)
    none_or("image_key", image_key, str, "the name of a feature")
    target_keys = asked_keys(label_key)
    shards.require_records()
    if not shards.survey.examples:
        raise DataError(f"The records in {shards} are not tf.train.Examples. Use `Records.raw`.")
    sample = sampler(shards)
    image_key = _image_key(shards, image_key, target_keys, sample)
    layout = _image_layout(shards, image_key, sample, asked, planar)
    targets = find_targets(shards, label_key, image_key, sample, lambda: _sizes(layout, sample))
    return dataclasses.replace(layout, targets=targets, as_dict=isinstance(label_key, list | tuple))


def output_shape(
    shards: ShardSet, layout: Layout, image_size: ImageSize, transform: Transform, dtype: str
) -> Shape:
    """Returns the shape of the images that come out as `dtype`, or says why none can."""
    asked = parse_size(image_size)
    size = parse_size(transform.size) or asked or layout.stored_shape
    if size is None:
        raise unclear(
            shards,
            "the images differ in size or depth. Pass image_size=(height, width) to stretch them, "
            "or transform=Transform(size=...) to crop them.",
        )
    depth = (*asked, layout.depth)[2] if asked else layout.depth
    if dtype == "uint8" and layout.dtype != "uint8":
        held = "floats" if layout.floats else "16 bits a channel"
        raise DataError(f"The images in {shards} have {held}, so dtype must be float32.")
    if dtype == "uint8" and transform.normalises:
        raise ValueError("A transform with mean or std gives floats, so dtype must be float32.")
    if depth != layout.depth and max(depth, layout.depth) > 4:
        raise DataError(f"Images of depth {layout.depth} cannot be given depth {depth}.")
    normalising(transform, depth)
    # Beyond the sample, image files that state no size may have any.
    stored = () if layout.encoded and not layout.size_keys else layout.stored_shape or ()
    resizes = any(each and each[:2] != stored[:2] for each in (asked, parse_size(transform.size)))
    check_boxes(layout.targets, transform, resizes)
    return size[0], size[1], depth


def require_labels(shards: ShardSet, layout: Layout) -> None:
    """Refuses targets that are no class labels, for a call that has no use for others."""
    for target in layout.targets:
        if not target.feature.single_integer:
            raise unclear(
                shards,
                f"{target.key!r} does not hold one integer label per record. Pass another "
                "label_key, or label_key='' to go without.",
            )


def loads_as_arrays(shards: ShardSet, layout: Layout) -> bool:
    """Tells whether each record has uint8 pixels of one shape, and no target but one integer."""
    features = shards.survey.features
    plain = all(each.feature.single_integer and each.feature.dense for each in layout.targets)
    image = features[layout.image_key]
    return plain and not layout.as_dict and image.dense and image.packed


def load_arrays(shards: ShardSet, layout: Layout, rows: range) -> tuple[np.ndarray, np.ndarray]:
    """Returns `[count, bytes]` stored pixels and int64 labels, if `loads_as_arrays`."""
    keys = [layout.image_key, *filter(None, [layout.label_key])]
    images, *labels = load_table(shards, rows, keys).values()
    flat = labels[0].reshape(-1) if labels else np.full(len(rows), UNLABELLED)
    return images.reshape(len(rows), -1), flat.astype(np.int64, copy=False)
