"""From image files to pixels: the twin of `images/codec.py`, in ops.

`kinds` sorts a whole batch at once, so that the plain JPEG and PNG files which nearly all sets hold
go straight to TensorFlow's decoders. The others go through `odd_files`, or are refused.
"""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import tensorflow as tf

from tfrecord_mnist.format import schema
from tfrecord_mnist.images import codec, fitting
from tfrecord_mnist.tfdata import byte_ops, odd_files
from tfrecord_mnist.tfdata.byte_ops import lacks, starts
from tfrecord_mnist.tfdata.ops import asserted
from tfrecord_mnist.tfdata.pixel_ops import ONLY_FLOAT, cut, scaled, with_depth

JPEG, TURNED_JPEG, PNG, ODD = range(4)
UNREADABLE = (
    "TensorFlow decodes only JPEG, PNG, GIF, WebP, and uncompressed BMP of 8, 24 or 32 bits. For "
    "other image files, run `tfrecord_mnist export FILES --to FOLDER` and then "
    "`convert_to_tfrecords --source FOLDER --directory NEW`."
)
_DEEP = (
    f"An image {ONLY_FLOAT}. `decode_example` reads it as float32. For `input_fn`, export the set, "
    "and convert the result with --encoding png."
)
_PNG_START = r".PNG\r\n\x1a\n.{16}"  # Then come the bits and the colour type.
_ODD_STARTS = (_PNG_START, odd_files.GIF, odd_files.BMP, odd_files.WEBP)
# An EXIF entry, in either byte order, that gives an orientation other than 1. As all begin with
# one byte, the search is quick; and a match by chance costs only time.
_TURNED = r"\x12(\x01.\x00\x01\x00{3}|\x00.\x00{3}\x01\x00{0,3})[\x02-\x08]"
# Pillow's limit as it comes, and TensorFlow's for colour.
_MOST_JPEG_PIXELS = 2**29 // 3


def is_readable(data: bytes) -> bool:
    """Tells whether these ops can decode an image file of that sort."""
    odd = re.match("|".join(_ODD_STARTS).encode(), data, re.DOTALL)
    return bool(odd) or data.startswith(schema.JPEG_START)


def _png(data: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    deep = starts(data, rf"{_PNG_START}\x10")
    if dtype == tf.uint8:
        return odd_files.png(asserted(~deep, [_DEEP], data), dtype)
    if dtype == tf.uint16:
        return odd_files.png(data, dtype)
    return tf.cond(
        deep,
        lambda: scaled(odd_files.png(data, tf.uint16), dtype),
        lambda: scaled(odd_files.png(data, tf.uint8), dtype),
    )


def _odd(data: tf.Tensor, dtype: tf.DType, *, keep_alpha: bool) -> tf.Tensor:
    found = tf.stack([starts(data, each, odd_files.HEAD_BYTES) for each in _ODD_STARTS])
    data = asserted(tf.reduce_any(found), [f"A record's image cannot be read. {UNREADABLE}"], data)
    branches = [lambda: _png(data, dtype)]
    for decode in (odd_files.gif, odd_files.bmp, odd_files.webp):
        branches.append(functools.partial(lambda each: scaled(each(data), dtype), decode))
    image = tf.switch_case(tf.argmax(found, output_type=tf.int32), branches)
    image = odd_files.upright(image, odd_files.chunk_orientation(data))
    if keep_alpha:
        return image
    shown = [lambda: with_depth(image, 1), lambda: with_depth(image, 3), lambda: image]
    return tf.switch_case(tf.gather([2, 0, 2, 1], tf.shape(image)[2] - 1), shown)


class Decoded(NamedTuple):
    """An image, or a part of it.

    Attributes:
        image: The pixels. Those of a JPEG may be shrunk part of the way.
        size: The height and width of the whole, upright and as stored; () unless asked for.
        kept: The top, left, height and width of the part within that; () for the whole.
    """

    image: tf.Tensor
    size: tf.Tensor | tuple[()] = ()
    kept: tf.Tensor | tuple[()] = ()


def _ratio_number(own: tf.Tensor, size: tuple[int, ...] | tf.Tensor) -> tf.Tensor:
    """The twin of `fitting.jpeg_ratio`, as a number from 0 to 3."""
    # `jpeg_thresholds` of 3 are whole, so they are the thirds of any other size.
    thirds = fitting.jpeg_thresholds((3, 3))[..., :2]
    reached = tf.reduce_any(tf.reduce_all(3 * own >= tf.multiply(thirds, size), 2), 1)
    message = (
        f"A record cannot be read as an image: it is past the limit of {_MOST_JPEG_PIXELS:,} "
        "pixels for its format."
    )
    allowed = tf.reduce_prod(tf.cast(own, tf.int64)) <= _MOST_JPEG_PIXELS
    return asserted(allowed, [message], tf.reduce_sum(tf.cast(reached, tf.int32)))


def _shrunk(box: tf.Tensor, ratio: tf.Tensor) -> tf.Tensor:
    """Returns the least box that covers another, in an image that is so many times smaller."""
    start = box[:2] // ratio
    return tf.concat([start, (box[:2] + box[2:] + (ratio - 1)) // ratio - start], 0)


@dataclass(frozen=True)
class Files:
    """Decodes image files.

    Attributes:
        dtype: Of the pixels to make: uint8, uint16 or float32.
        depth: The depth that they will be brought to. With None, they come as grey or RGB.
        size: The height and width that the whole will be resized to, if any.
        part: Or else, from its height and width to the box to keep and the size that it will get.
        sized: Whether to give the stored size. A `part` needs it.
    """

    dtype: tf.DType
    depth: int | None = None
    size: tuple[int, ...] = ()
    part: Callable[[tf.Tensor], tuple[tf.Tensor, tf.Tensor]] | None = None
    sized: bool = False

    def kinds(self, data: tf.Tensor) -> tf.Tensor:
        """Returns for each file which of the `branches` it needs."""
        jpeg = byte_ops.starts_with(data, schema.JPEG_START)

        def of_jpeg() -> tf.Tensor:
            return tf.where(lacks(data, _TURNED), JPEG, TURNED_JPEG)

        def of_others() -> tf.Tensor:
            types = r"\x00\x02"  # Grey and RGB.
            if self.depth:
                types += r"\x04\x06"  # The same with alpha.
            if self.depth == 3:
                types += r"\x03"  # A palette, which TensorFlow makes RGB even if it is grey.
            bits = r"\x10" if self.dtype == tf.uint16 else r"\x08"
            plain = starts(data, f"{_PNG_START}{bits}[{types}]")
            for chunk in codec.SHOWN_CHUNKS:
                plain &= lacks(data, chunk.decode())
            return tf.where(plain, PNG, ODD)

        return tf.cond(tf.reduce_all(jpeg), of_jpeg, lambda: tf.where(jpeg, of_jpeg(), of_others()))

    def branches(self, data: tf.Tensor) -> list[Callable[[], Decoded]]:
        """Returns the ways to decode one file, by kind."""
        whole = tf.uint16 if self.dtype == tf.uint16 else tf.uint8
        return [
            lambda: self._jpeg(data),
            lambda: self._jpeg(data, odd_files.jpeg_orientation(data)),
            lambda: self.finished(scaled(tf.io.decode_png(data, dtype=whole), self.dtype)),
            lambda: self.finished(_odd(data, self.dtype, keep_alpha=self.depth in (2, 4))),
        ]

    def finished(self, image: tf.Tensor) -> Decoded:
        """Returns what was asked for of a whole image."""
        own = tf.shape(image)[:2] if self.sized else ()
        if self.part is None:
            return Decoded(image, own)
        kept, _ = self.part(own)
        return Decoded(cut(image, kept), own, kept)

    def _jpeg(self, data: tf.Tensor, orientation: tf.Tensor | None = None) -> Decoded:
        def turned(image: tf.Tensor) -> tf.Tensor:
            return image if orientation is None else odd_files.upright(image, orientation)

        # The default method is up to eight grey levels from Pillow's at sharp edges.
        options = {"dct_method": "INTEGER_ACCURATE"}
        if not (self.size or self.part):
            return self.finished(scaled(turned(tf.io.decode_jpeg(data, **options)), self.dtype))
        own = tf.image.extract_jpeg_shape(data)[:2]
        if orientation is not None:
            own = tf.where(orientation > 4, own[::-1], own)
        kept, size = self.part(own) if self.part else ((), self.size)

        number = _ratio_number(kept[2:] if self.part else own, size)
        ratios = (1, *fitting.JPEG_RATIOS)
        decode = functools.partial(tf.io.decode_jpeg, data, **options)
        if self.part:
            box = _shrunk(kept, tf.gather(ratios, number))
        if self.part and orientation is None:
            decode = functools.partial(tf.io.decode_and_crop_jpeg, data, box, **options)
        image = turned(tf.switch_case(number, [functools.partial(decode, ratio=n) for n in ratios]))
        if self.part and orientation is not None:
            image = cut(image, box)
        return Decoded(scaled(image, self.dtype), own if self.sized else (), kept)
