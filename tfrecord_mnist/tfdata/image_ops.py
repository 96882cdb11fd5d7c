"""From serialized records to their images as stored: raw pixels, numbers or image files."""

from dataclasses import dataclass

import tensorflow as tf
from numpy.typing import DTypeLike

from tfrecord_mnist.format import schema
from tfrecord_mnist.images import shapes
from tfrecord_mnist.images.layout import Layout
from tfrecord_mnist.images.targets import LABEL
from tfrecord_mnist.tfdata import byte_ops, file_ops, target_ops
from tfrecord_mnist.tfdata.file_ops import Decoded, Files
from tfrecord_mnist.tfdata.ops import asserted
from tfrecord_mnist.tfdata.pixel_ops import checked_dtype, scaled, whole_branches

# What it takes to decode an image: its "data", and its "sizes", "kind" or "record" if needed.
Stored = dict[str, tf.Tensor]
_FIVE_FEATURES = Layout(schema.RAW_IMAGE_KEY, True, True, None, schema.IMAGE_SHAPE_KEYS, False, 0)
_RAW = file_ops.ODD + 1


def _is_raw(data: tf.Tensor, sizes: tf.Tensor) -> tf.Tensor:
    """The twin of `shapes.raw_shape`."""
    length, count = tf.strings.length(data), tf.reduce_prod(sizes, -1)
    fits = tf.equal(tf.cast(length, tf.int64), count)
    if sizes.shape[-1] == 2:
        fits |= tf.equal(tf.cast(length, tf.int64), 3 * count)
    end = tf.strings.substr(data, tf.maximum(length - 2, 0), tf.ones_like(length) * 2)
    jpeg = byte_ops.starts_with(data, schema.JPEG_START) & tf.equal(end, schema.JPEG_END)
    return fits & ~(jpeg | byte_ops.starts(data, shapes.FILE_START))


def arranged(pixels: tf.Tensor, sizes: list[int | tf.Tensor], planar: bool) -> tf.Tensor:
    """Returns flat pixels in the shape `sizes`, which ends with height, width and depth."""
    if not planar:
        return tf.reshape(pixels, sizes)
    *batch, height, width, depth = sizes
    first = len(batch)
    planes = tf.reshape(pixels, [*batch, depth, height, width])
    return tf.transpose(planes, [*range(first), first + 1, first + 2, first])


@dataclass(frozen=True)
class Images:
    """The twin of `Layout.image`, followed by `codec.decode` for a file."""

    layout: Layout
    features: dict[str, schema.Feature]

    @property
    def _listed(self) -> bool:
        return self.layout.packing is not None and self.layout.packing.form == "list"

    @property
    def specs(self) -> dict[str, tf.io.FixedLenFeature]:
        """What `stored` needs to have parsed."""
        key, size_keys = self.layout.image_key, self.layout.size_keys * self.layout.raw
        # One key holds a whole shape; several hold a size each.
        shape = [len(self.features[key].shape)] if len(size_keys) == 1 else []
        specs = dict.fromkeys(size_keys, tf.io.FixedLenFeature(shape, tf.int64))
        return specs if self._listed else specs | {key: tf.io.FixedLenFeature([], tf.string)}

    def stored(self, records: tf.Tensor, parsed: dict[str, tf.Tensor], files: Files) -> Stored:
        """Does all that can be done for one or more records at once."""
        layout, key = self.layout, self.layout.image_key
        if not self._listed:
            stored = {"data": parsed[key]}
        elif self.features[key].dense:
            stored = {"data": target_ops.restored(records, self.features, [key])[key]}
        else:
            stored = {"record": records}
        if not layout.raw:
            return stored | {"kind": files.kinds(stored["data"])}
        if not layout.size_keys:
            return stored
        listed = [parsed[each] for each in layout.size_keys]
        sizes = stored["sizes"] = listed[0] if len(listed) == 1 else tf.stack(listed, -1)
        # With three sizes, reshaping refuses a file that the sample missed. With two, it may not.
        if layout.packing or not (layout.encoded or len(listed) == 2):
            return stored
        raw = _is_raw(stored["data"], sizes)
        stored["kind"] = tf.cond(
            tf.reduce_all(raw),
            lambda: tf.fill(tf.shape(raw), _RAW),
            lambda: tf.where(raw, _RAW, files.kinds(stored["data"])),
        )
        return stored

    def decode(self, stored: Stored, files: Files) -> Decoded:
        """Returns one image as `files` would, had it been a file."""

        def raw() -> Decoded:
            return files.finished(scaled(self._pixels(stored), files.dtype))

        if "kind" not in stored:
            return raw()
        branches = files.branches(stored["data"]) + [raw] * self.layout.raw
        return tf.switch_case(stored["kind"], branches)

    def _pixels(self, stored: Stored) -> tf.Tensor:
        layout, key = self.layout, self.layout.image_key
        sizes = tf.unstack(stored["sizes"]) if "sizes" in stored else layout.stored_shape or ()
        shape = [*sizes, -1][:3]
        if layout.packing is None:
            return arranged(tf.io.decode_raw(stored["data"], tf.uint8), shape, layout.planar)
        value = stored.get("data")
        if value is None:
            value = target_ops.stored_value(stored["record"], self.features, key)
        numbers = target_ops.unpacked(value, layout.packing)
        if layout.dtype == "uint8" and numbers.dtype not in (tf.uint8, tf.bool):
            wide = tf.cast(numbers, tf.int64)
            message = (
                f"{key!r} goes beyond 0 to 255, unlike in other records. Read it with "
                "read_features or Records."
            )
            numbers = asserted(tf.reduce_all((wide >= 0) & (wide <= 255)), [message], numbers)
        numbers = tf.cast(numbers, layout.dtype)
        if layout.planar:
            return arranged(numbers, shape, planar=True)
        return target_ops.as_image(numbers, sizes[:2] or (0, 0))


@tf.autograph.experimental.do_not_convert
def decode_example(
    serialized: tf.Tensor, *, dtype: tf.DType | DTypeLike = tf.float32
) -> tuple[tf.Tensor, tf.Tensor]:
    """Parses one image record, as `write_images` or `convert` writes it, for your own pipeline.

    Args:
        serialized: The record. Its `image_raw` may hold raw pixels or an image file.
        dtype: float32 for pixels from 0 to 1, or uint8, which a 16-bit image refuses.

    Returns:
        The `[height, width, depth]` image, and the int64 label, which is -1 if there is none. An
        image file comes upright, in grey or RGB, with white behind whatever is transparent.

    Raises:
        ValueError: `dtype` is neither of the two.
    """
    images, files = Images(_FIVE_FEATURES, {}), Files(checked_dtype(dtype))
    label = target_ops.Targets([LABEL], False, {}).specs
    parsed = tf.io.parse_single_example(serialized, images.specs | label)
    with whole_branches():
        return images.decode(images.stored(serialized, parsed, files), files).image, parsed[
            LABEL.key
        ]
