"""From serialized records to the targets that `images/targets.py` describes."""

import math
import struct
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from tfrecord_mnist.format import schema
from tfrecord_mnist.format.schema import Feature
from tfrecord_mnist.images.masks import SIDEWAYS
from tfrecord_mnist.images.packing import Packing
from tfrecord_mnist.images.targets import UNLABELLED, Target
from tfrecord_mnist.tfdata import byte_ops, parsing
from tfrecord_mnist.tfdata.file_ops import Files
from tfrecord_mnist.tfdata.ops import asserted

_GREYS = b"PLTE" + bytes(n for n in range(256) for _ in "rgb")
# In place of a PNG's own palette, it makes each pixel's grey level its index.
_GREY_PALETTE = struct.pack(">I", 3 * 256) + _GREYS + struct.pack(">I", zlib.crc32(_GREYS))


def restored(records: tf.Tensor, features: dict[str, Feature], keys: Iterable[str]) -> dict:
    """Returns some features of a batch of records, as `read_features` gives them."""
    wanted = {key: features[key] for key in keys}
    sizes = {key for each in wanted.values() if len(each.shape_from) > 1 for key in each.shape_from}
    return parsing.restore(records, wanted | {key: features[key] for key in sorted(sizes)})


def stored_value(record: tf.Tensor, features: dict[str, Feature], key: str) -> tf.Tensor:
    """Returns one record's value of a feature."""
    value = restored(tf.reshape(record, [1]), features, [key])[key]
    if not isinstance(value, tf.RaggedTensor):
        return value[0]
    present = asserted(tf.size(value) > 0, [f"A record has no {key!r}."], value.to_tensor()[0])
    return present if features[key].shape else present[0]


def unpacked(value: tf.Tensor, packing: Packing) -> tf.Tensor:
    """The twin of `Packing.unpack`."""
    if packing.form == "list":
        return value
    return (tf.io.decode_raw if packing.form == "bytes" else tf.io.parse_tensor)(
        value, tf.as_dtype(packing.dtype)
    )


def as_image(numbers: tf.Tensor, flat_size: Any) -> tf.Tensor:
    """Returns an array as `[height, width, depth]`. A flat one has the height and width given."""
    own = tf.concat([tf.shape(numbers), [1]], 0)[:2]
    size = tf.where(tf.rank(numbers) > 1, own, tf.cast(flat_size, tf.int32))
    return tf.reshape(numbers, [size[0], size[1], -1])


def _mask_file(data: tf.Tensor, target: Target) -> tf.Tensor:
    """The twin of `masks.decode`."""
    bits, kind = tf.unstack(byte_ops.values(data, 24, 2), 2)
    png = byte_ops.starts_with(data, schema.PNG_START)
    paletted = png & tf.equal(kind, 3)

    def with_greys() -> tf.Tensor:
        at = byte_ops.place(data, r"\x00\x00[\x00-\x03].PLTE")
        end = at + 12 + byte_ops.number(byte_ops.values(data, at, 4), True)
        parts = [byte_ops.part(data, 0, at), _GREY_PALETTE, byte_ops.part(data, end, -1)]
        return tf.strings.join(parts)

    bits = tf.where(png & ~paletted, bits, 8)
    message = f"A mask in {target.key!r} has 16 bits, unlike the others. Read it with Records."
    bits = asserted(bits <= 8 * tf.as_dtype(target.dtype).size, [message], bits)
    data, files = tf.cond(paletted, with_greys, lambda: data), Files(tf.uint16, depth=4)
    image = tf.switch_case(files.kinds(data), files.branches(data)).image
    levels = image[..., : tf.where(tf.shape(image)[2] < 3, 1, 3)]
    return tf.cast(tf.cast(levels, tf.int32) // (tf.uint16.max // (2**bits - 1)), target.dtype)


def unlabelled(rows: tf.Tensor) -> tf.Tensor:
    return tf.fill([rows.shape[0] or tf.shape(rows)[0]], tf.constant(UNLABELLED, tf.int64))


def _labels(target: Target, values: tf.Tensor) -> tf.Tensor:
    """The twin of `Target.label`. A string that a record lacks comes empty."""
    if values.dtype == tf.int64:
        return values
    lengths = tf.strings.length(values)
    if target.kind == "name":
        names = [name.encode(errors="surrogateescape") for name in target.numbers]
        places = tf.unique(tf.concat([names, values], 0)).idx[len(names) :]
        numbers = tf.constant([*target.numbers.values(), UNLABELLED], tf.int64)
        labels, wanted = tf.gather(numbers, tf.minimum(places, len(names))), "a class name"
        known = places < len(names)
    else:
        first = tf.io.decode_raw(values, tf.uint8, fixed_length=1)[:, 0]
        known, wanted = tf.equal(lengths, 1), "one byte"
        labels = tf.where(known, tf.cast(first, tf.int64), tf.constant(UNLABELLED, tf.int64))
    if target.feature.optional:
        known |= tf.equal(lengths, 0)
    message = [f"{target.key!r} is not {wanted}, as in other records:", values[~known]]
    return asserted(tf.reduce_all(known), message, labels)


@dataclass(frozen=True)
class Targets:
    """Reads the targets of one set.

    They travel with their images as a row of plain tensors: first the masks, then the labels, and
    last the whole record if any other target is to be taken from it once the batch is made.
    """

    targets: Sequence[Target]
    as_dict: bool
    features: dict[str, Feature]

    @property
    def masks(self) -> list[Target]:
        return [each for each in self.targets if each.kind == "mask"]

    @property
    def labels(self) -> list[Target]:
        return [each for each in self.targets if each.is_label]

    @property
    def late_keys(self) -> list[str]:
        return [each.key for each in self.targets if not each.is_label and each.kind != "mask"]

    @property
    def ready(self) -> bool:
        """Whether a row is an image and its label, and need not be `finished`."""
        return not (self.as_dict or self.masks or self.late_keys)

    def row_bytes(self, size: Sequence[int], record_bytes: float) -> float:
        masks = (math.prod([*size, *m.channels]) * tf.as_dtype(m.dtype).size for m in self.masks)
        return sum(masks) + 8 * max(len(self.labels), 1) + record_bytes * bool(self.late_keys)

    @property
    def specs(self) -> dict[str, tf.io.FixedLenFeature]:
        """What `columns` needs to have parsed."""
        integer = tf.io.FixedLenFeature([], tf.int64, UNLABELLED)
        string = tf.io.FixedLenFeature([], tf.string, "")
        return {t.key: integer if t.feature.kind == "int64" else string for t in self.labels}

    def columns(self, records: tf.Tensor, parsed: dict[str, tf.Tensor]) -> tuple[tf.Tensor, ...]:
        """Returns all of the rows but their masks."""
        if not self.targets:
            return (unlabelled(records),)
        labels = [_labels(each, parsed[each.key]) for each in self.labels]
        return (*labels, records) if self.late_keys else tuple(labels)

    def mask(self, target: Target, record: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
        """Returns a mask as stored, with an axis for depth, given its image's height and width."""
        value = stored_value(record, self.features, target.key)
        if target.packing is None:
            mask = _mask_file(value, target)
        else:
            mask = as_image(unpacked(value, target.packing), size)
        own = tf.shape(mask)[:2]
        sideways = tf.reduce_all(tf.not_equal(own, size) & tf.equal(own, size[::-1]))
        return asserted(~sideways, [f"A record's {target.key!r} {SIDEWAYS}."], mask)

    def finished(self, images: tf.Tensor, *columns: tf.Tensor) -> tuple[tf.Tensor, Any]:
        """Returns a batch of rows as images and their targets."""
        found = {}
        for target, column in zip([*self.masks, *self.labels], columns, strict=False):
            flat = target.kind == "mask" and not target.channels
            found[target.key] = tf.squeeze(column, 3) if flat else column
        if self.late_keys:
            found |= restored(columns[-1], self.features, self.late_keys)
        given = {each.key: found[each.key] for each in self.targets}
        return images, given if self.as_dict else given[self.targets[0].key]
