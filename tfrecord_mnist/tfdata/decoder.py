"""From serialized records to rows: an image of one shape, and what travels with it.

A batch is parsed at once. Its images are then decoded singly, unless they are ready as stored.
"""

import dataclasses
import functools
import math

import tensorflow as tf

from tfrecord_mnist.errors import DataError
from tfrecord_mnist.images import codec, fitting
from tfrecord_mnist.images import layout as layouts
from tfrecord_mnist.images.examining import sampler
from tfrecord_mnist.images.layout import Layout
from tfrecord_mnist.images.shapes import ImageSize, parse_size
from tfrecord_mnist.images.transform import Transform
from tfrecord_mnist.store.shards import ShardSet
from tfrecord_mnist.tfdata import file_ops, image_ops, transform_ops
from tfrecord_mnist.tfdata.file_ops import Files
from tfrecord_mnist.tfdata.image_ops import Stored
from tfrecord_mnist.tfdata.ops import asserted
from tfrecord_mnist.tfdata.pixel_ops import cut, resized, whole_branches, with_depth
from tfrecord_mnist.tfdata.target_ops import Targets

Rows = tuple[tf.Tensor, ...]


def _refuse_unreadable(shards: ShardSet, key: str) -> None:
    for value in sampler(shards)([key])[key]:
        if not file_ops.is_readable(data := bytes(value)) and codec.file_shape(data):
            raise DataError(f"The images in {shards} cannot all be read. {file_ops.UNREADABLE}")


class Decoder:
    """Takes a set's images through steps 1 and 2 of a transform.

    Attributes:
        layout: Where the set keeps them.
        targets: Reads the rest of each row.
        shape: Of the images to make.
        dtype: Of their pixels, not yet scaled.
        by_block: Whether all are raw and of that shape, and have no masks.
        draws: Whether `row` needs each example's draws, and so gives other pixels each time.
        rest: What is left of the transform afterwards.
    """

    def __init__(
        self,
        shards: ShardSet,
        layout: Layout,
        image_size: ImageSize,
        transform: Transform,
        dtype: tf.DType,
    ) -> None:
        features = shards.survey.features
        if layout.encoded and not features[layout.image_key].packed:
            _refuse_unreadable(shards, layout.image_key)
        self.layout, self.dtype = layout, tf.as_dtype(layout.dtype)
        self.shape = layouts.output_shape(shards, layout, image_size, transform, dtype.name)
        self.targets = Targets(layout.targets, layout.as_dict, features)
        self._images = image_ops.Images(layout, features)
        self._transform, self._asked = transform, parse_size(image_size)
        self._record_bytes = shards.mean_record_bytes
        # The size that every image has before step 1; () if that is its own.
        self._first_size = self._asked[:2] or (() if transform.size else self.shape[:2])
        self._cuts = transform.crops or self._first_size != self.shape[:2]
        as_stored = layout.stored_shape == self.shape and self._first_size in ((), self.shape[:2])
        plain = not (layout.encoded or layout.packing or self.targets.masks or transform.crops)
        self.by_block = as_stored and plain
        self.draws = transform.random_crop is not None
        # An image that is at hand is mirrored for less than a chunk takes to be sorted.
        self._flips = self.draws and transform.flip and not (transform.shift or transform.warps)
        self.rest = dataclasses.replace(transform, flip=False) if self._flips else transform

    def row_bytes(self, dtype: tf.DType) -> float:
        """Returns the size of a row whose pixels have that dtype."""
        pixels = math.prod(self.shape) * dtype.size
        return pixels + self.targets.row_bytes(self.shape[:2], self._record_bytes)

    def parse_block(self, records: tf.Tensor) -> Rows:
        """Returns rows that begin with `[count, bytes]` stored pixels, if `by_block`."""
        key = self.layout.image_key
        specs = self.targets.specs | {key: tf.io.FixedLenFeature([], tf.string)}
        parsed = tf.io.parse_example(records, specs)
        pixels = tf.io.decode_raw(parsed[key], tf.uint8)
        pixels = tf.ensure_shape(pixels, [records.shape[0], math.prod(self.shape)])
        return pixels, *self.targets.columns(records, parsed)

    def arranged(self, pixels: tf.Tensor, *columns: tf.Tensor) -> Rows:
        """Gives those pixels the shape `[count, height, width, depth]`."""
        shape = [pixels.shape[0] or -1, *self.shape]
        return image_ops.arranged(pixels, shape, self.layout.planar), *columns

    @property
    def _files(self) -> Files:
        return Files(self.dtype, self.shape[2])

    def parse(self, records: tf.Tensor) -> tuple[Stored, Rows]:
        """Returns the arguments of `row`, for each of a batch's records."""
        specs = self.targets.specs | self._images.specs
        parsed = tf.io.parse_example(records, specs) if specs else {}
        with whole_branches():
            stored = self._images.stored(records, parsed, self._files)
        if self.targets.masks:
            stored["record"] = records
        return stored, self.targets.columns(records, parsed)

    def row(self, stored: Stored, columns: Rows, numbers: tf.Tensor | None = None) -> Rows:
        """Returns one record's row. `numbers` are its draws."""
        transform, size = self._transform, self.shape[:2]
        draws = None if numbers is None else transform_ops.as_draws(numbers)
        window = functools.partial(transform_ops.window, transform, draws, size=size)

        def part(own: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            box = window(own)
            return box, transform_ops.placement(transform, box, size)[2:]

        with whole_branches():
            if self._first_size:
                files = dataclasses.replace(self._files, size=self._asked[:2], sized=self._masked)
                image, own, _ = self._images.decode(stored, files)
                image = self._fitted(image)
                if self._cuts:
                    kept = window(tf.constant(self._first_size))
                    image = cut(image, kept)
            else:
                files = dataclasses.replace(self._files, part=part, sized=True)
                image, own, kept = self._images.decode(stored, files)
                image = self._with_depth(image)
            if self._cuts:
                image = transform_ops.placed(image, transform, kept, size)
            planes = [tf.ensure_shape(image, self.shape)]
            for target in self.targets.masks:
                mask = transform_ops.nearest(self.targets.mask(target, stored["record"], own), own)
                if self._asked:
                    mask = transform_ops.nearest(mask, self._first_size)
                if self._cuts:
                    mask = transform_ops.placed_mask(mask, transform, kept, size)
                planes.append(tf.ensure_shape(mask, [*size, *(target.channels or [1])]))
            if self._flips and draws:
                planes = [transform_ops.mirrored(each, transform, draws) for each in planes]
        return *planes, *columns

    @property
    def _masked(self) -> bool:
        return bool(self.targets.masks)

    def _unless_changed_unasked(self, allowed: tf.Tensor, image: tf.Tensor) -> tf.Tensor:
        message = (
            f"An image is not of shape {self.layout.stored_shape or self.shape}, as the others "
            "are. Pass image_size=(height, width, depth). Its shape:"
        )
        return asserted(allowed, [message, tf.shape(image)], image)

    def _with_depth(self, image: tf.Tensor) -> tf.Tensor:
        depth, have = self.shape[2], tf.shape(image)[2]

        def changed() -> tf.Tensor:
            if len(self._asked) < 3 and depth < 3:
                return with_depth(self._unless_changed_unasked(have < 3, image), depth)
            return with_depth(image, depth)

        if depth > len(fitting.COLOUR_CHANNELS):
            return tf.ensure_shape(image, [None, None, depth])
        result = tf.cond(tf.equal(have, depth), lambda: image, changed)
        return tf.ensure_shape(result, [None, None, depth])

    def _fitted(self, image: tf.Tensor) -> tf.Tensor:
        """The twin of `fitting.fitted`. An image that the sample missed is not changed unasked."""
        size, shape = self._first_size, (*self._first_size, self.shape[2])

        def changed() -> tf.Tensor:
            if self._asked:
                return resized(self._with_depth(image), size)
            same = tf.reduce_all(tf.equal(tf.shape(image)[:2], size))
            return self._with_depth(self._unless_changed_unasked(same, image))

        same = tf.reduce_all(tf.equal(tf.shape(image), shape))
        return tf.ensure_shape(tf.cond(same, lambda: image, changed), shape)
