"""Working out a set's `Layout`, and what can be made of it."""

import dataclasses

import numpy as np

from tfrecord_mnist.errors import DataError, flag, none_or
from tfrecord_mnist.format.schema import IMAGE_SHAPE_KEYS
from tfrecord_mnist.images import codec
from tfrecord_mnist.images.examining import Sample, find_image_key, image_layout, sampler
from tfrecord_mnist.images.shapes import ImageSize, Shape, parse_size
from tfrecord_mnist.images.stored import Layout
from tfrecord_mnist.images.targets import (
    UNLABELLED,
    LabelKey,
    asked_keys,
    check_boxes,
    find_targets,
)
from tfrecord_mnist.images.transform import Transform, normalising
from tfrecord_mnist.store.shards import Rows, ShardSet
from tfrecord_mnist.store.tables import load_table, unclear


def _sizes(layout: Layout, sample: Sample) -> list[tuple[int, ...]]:
    """Returns the height and width of the sample's images."""
    found = sample(layout.image_keys)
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
    image_key = find_image_key(shards, image_key, target_keys, sample)
    layout = image_layout(shards, image_key, sample, asked, planar)
    targets = find_targets(shards, label_key, image_key, sample, lambda: _sizes(layout, sample))
    first, _, last = layout.stored_shape or (0, 0, 0)
    named = layout.size_keys or shards.survey.features[image_key].shape_from == IMAGE_SHAPE_KEYS
    return dataclasses.replace(
        layout,
        maybe_planar=planar is None and not named and first in (1, 3) and last > 4,
        targets=targets,
        as_dict=isinstance(label_key, list | tuple),
    )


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
    if layout.maybe_planar and not layout.planar and (resizes or transform != Transform()):
        raise unclear(
            shards,
            f"images of shape {stored} seem to have their channels first. Pass planar=True if "
            "they do, or else planar=False.",
        )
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


def load_arrays(shards: ShardSet, layout: Layout, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """Returns `[count, bytes]` stored pixels and int64 labels, if `loads_as_arrays`."""
    keys = [layout.image_key, *filter(None, [layout.label_key])]
    images, *labels = load_table(shards, rows, keys).values()
    flat = labels[0].reshape(-1) if labels else np.full(len(rows), UNLABELLED)
    return images.reshape(len(rows), -1), flat.astype(np.int64, copy=False)
