"""Finding the images in a set's records, and their form. The bytes decide, not the keys."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfrecord_mnist import limits
from tfrecord_mnist.errors import DataError
from tfrecord_mnist.format import framing, schema
from tfrecord_mnist.images import codec
from tfrecord_mnist.images.packing import (
    Packing,
    likely_dtypes,
    pixel_dtype,
    stated_packing,
)
from tfrecord_mnist.images.shapes import Shape, likely_shape, raw_shape
from tfrecord_mnist.images.stored import Layout, arranged, flat_shape
from tfrecord_mnist.images.targets import (
    named_as_mask,
)
from tfrecord_mnist.store.shards import ShardSet
from tfrecord_mnist.store.tables import decode_block, unclear

# Gives some keys' values in the same few records each time.
Sample = Callable[[Sequence[str]], dict[str, Any]]
_SIZE_KEYS = (
    ("height", "width", "depth"),
    ("height", "width", "channels"),
    ("image/height", "image/width", "image/channels"),
)
_SAMPLES = 32
# Real pictures are about twice as rough when their channels are read the wrong way.
_CLEARLY_ROUGHER = 1.25


def sampler(shards: ShardSet) -> Sample:
    """Samples records from all over the set; from its start where seeking is slow."""
    count = min(_SAMPLES, len(shards), 4 * limits.block_records(shards.mean_record_bytes))

    @functools.cache
    def block() -> framing.Block:
        if any(shard.entry.compression for shard in shards.shards):
            return next(shards.blocks(0, count))
        return shards.take(np.linspace(0, len(shards) - 1, count).astype(np.int64), sample=True)

    return lambda keys: decode_block(shards, block(), keys) if keys else {}


def is_file(data: bytes) -> bool:
    """Tells whether some bytes are an image file, valid or not."""
    return data.startswith((schema.PNG_START, schema.JPEG_START)) or bool(codec.file_shape(data))


def _looks_like_an_image(feature: schema.Feature, value: Any) -> bool:
    if feature.numeric:
        return feature.packed and len(feature.shape) > 1
    packing = stated_packing(feature, value)
    return packing.unpack(value).ndim > 1 if packing else is_file(value)


def find_image_key(shards: ShardSet, asked: str | None, targets: list[str], sample: Sample) -> str:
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
    shape: Any = np.atleast_3d(numbers).shape if numbers.ndim > 1 else flat_shape(numbers, sizes)
    if shape is None:
        problem = f"{key!r} holds {len(numbers):,} numbers that are no array of rows"
        raise _no_size(shards, problem, len(numbers), sizes)
    return shape


def _is_planar(shards: ShardSet, images: list[np.ndarray], shape: Shape) -> bool:
    def roughness(planar: bool) -> float:
        stack = np.array([arranged(each, shape, planar) for each in images], float)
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
    sample: Sample,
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


def image_layout(
    shards: ShardSet, key: str, sample: Sample, asked: Sequence[int], planar: bool | None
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
