"""The image files that TensorFlow's decoders alone would show otherwise than `images/codec.py`.

They ignore EXIF rotations, a GIF's or PNG's clear colour and a BMP's palette. Few files come here,
but each `tf.cond` adds to the time that every new iterator takes to start.
"""

import tensorflow as tf

from tfrecord_mnist.images.codec import EXIF_START
from tfrecord_mnist.tfdata import byte_ops
from tfrecord_mnist.tfdata.byte_ops import number, values

GIF, WEBP = "GIF8[79]a", "RIFF....WEBP"
# Uncompressed, with a header of 40 bytes or more: 8, 24 or 32 bits, or 32 in the order BGRA.
_BMP_START, _BGR = r"BM.{12}[\x28-\x7c]\x00{3}.{10}", r"\x00\x00.\x00\x00.\x00\x00.\x00\x00\x00"
BMP = rf"{_BMP_START}([\x08\x18\x20]\x00{{5}}|\x20\x00\x03\x00{{3}}.{{20}}{_BGR})"
HEAD_BYTES = 70
_TIFF = r"(II\*\x00|MM\x00\*)"
_ORIENTATION_TAG, _ENTRY_BYTES = 0x0112, 12
# Turns a GIF's pixels into their places in its palette. Only a clear one then has no green.
_NUMBERING_PALETTE = b"".join(bytes([n, 255, 0]) for n in range(256))


def _orientation(data: tf.Tensor, at: tf.Tensor) -> tf.Tensor:
    """Returns the orientation in the EXIF data that begin there, or 1 if there is none."""
    exif = byte_ops.part(data, at, -1)
    exif = tf.strings.regex_replace(exif, r"^(Exif\x00\x00)+", "")
    big = byte_ops.starts_with(exif, b"MM")
    first = number(values(exif, 4, 4), big)
    listed = byte_ops.part(exif, first + 2, number(values(exif, first, 2), big) * _ENTRY_BYTES)
    flat = tf.cast(tf.io.decode_raw(listed, tf.uint8), tf.int32)
    entries = tf.reshape(flat[: tf.size(flat) // _ENTRY_BYTES * _ENTRY_BYTES], [-1, _ENTRY_BYTES])
    tag, kind = number(entries[:, :2], big), number(entries[:, 2:4], big)
    is_long = tf.equal(kind, 4) | tf.equal(kind, 9)
    value = tf.where(is_long, number(entries[:, 8:], big), number(entries[:, 8:10], big))
    whole = is_long | tf.equal(kind, 3) | tf.equal(kind, 8)
    found = tf.equal(tag, _ORIENTATION_TAG) & whole & (value <= 8) & byte_ops.starts(exif, _TIFF)
    return tf.maximum(tf.reduce_max(tf.where(found, value, 1)), 1)


def jpeg_orientation(data: tf.Tensor) -> tf.Tensor:
    """Goes from segment to segment, since a preview within the file may have EXIF data too."""
    length = tf.strings.length(data)

    def goes_on(at: tf.Tensor) -> tf.Tensor:
        marker = byte_ops.part(data, at, 2)
        named = tf.equal(byte_ops.part(data, at + 4, len(EXIF_START)), EXIF_START)
        return (at < length) & ~(tf.equal(marker, b"\xff\xe1") & named)

    def step(at: tf.Tensor) -> list[tf.Tensor]:
        lead, marker, high, low = tf.unstack(values(data, at, 4), 4)
        sized = (marker >= 0xC0) & (marker < 0xFF) & ((marker < 0xD0) | (marker > 0xD9))
        size = tf.where(tf.equal(marker, 0xDA), length, 2 + 256 * high + low)  # The pixels begin.
        return [at + tf.where(tf.equal(lead, 0xFF) & sized, size, 1)]

    [at] = tf.while_loop(goes_on, step, [tf.constant(2)])
    return _orientation(data, at + 4)


def chunk_orientation(data: tf.Tensor) -> tf.Tensor:
    """Returns the orientation of a PNG or WebP file."""
    chunk = rf"(....eXIf|EXIF....)(Exif\x00\x00)?{_TIFF}"
    return _orientation(data, byte_ops.place(data, chunk) + 8)


def upright(image: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    swapped = tf.transpose(image, tf.where(orientation > 4, [1, 0, 2], [0, 1, 2]))
    mirrored = [[n in (3, 4, 7, 8), n in (2, 3, 6, 7)] for n in range(9)]
    return tf.reverse(swapped, tf.where(tf.gather(mirrored, orientation))[:, 0])


def _colours(data: tf.Tensor, at: tf.Tensor, count: tf.Tensor, width: int = 3) -> tf.Tensor:
    """Returns a palette as `[256, 3]`, filled up with black."""
    listed = values(byte_ops.part(data, at, count * width), 0, 256 * width)
    return tf.cast(tf.reshape(listed, [256, width])[:, :3], tf.uint8)


def _grey_if(grey: tf.Tensor, image: tf.Tensor) -> tf.Tensor:
    """Drops green and blue if they only repeat red."""
    return tf.concat([image[..., :1], image[..., tf.where(grey, 3, 1) :]], 2)


def _is_grey(colours: tf.Tensor) -> tf.Tensor:
    return tf.reduce_all(tf.equal(colours, colours[:, :1]))


def png(data: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    kind = values(data, 25, 1)[0]
    # With a palette TensorFlow heeds tRNS by itself, and a fourth channel would be wrongly filled.
    paletted = tf.equal(kind, 3)
    keyed = ~paletted & (kind < 4) & ~byte_ops.lacks(data, r"\x00{3}[\x02\x06]tRNS")
    image = tf.cond(
        keyed, lambda: tf.io.decode_png(data, 4, dtype), lambda: tf.io.decode_png(data, 0, dtype)
    )
    at = byte_ops.place(data, r"\x00\x00[\x00-\x03].PLTE")
    colours = _colours(data, at + 8, number(values(data, at, 4), True) // 3)
    return _grey_if(tf.where(paletted, _is_grey(colours), keyed & tf.equal(kind, 0)), image)


def _first_frame(data: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.DecodeImage(contents=data, expand_animations=False)


def gif(data: tf.Tensor) -> tf.Tensor:
    def byte(at: tf.Tensor) -> tf.Tensor:
        return values(data, at, 1)[0]

    def palette_size(flags: tf.Tensor) -> tf.Tensor:
        return flags // 128 * 2 ** (flags % 8 + 1)

    def past_extension(at: tf.Tensor, clear: tf.Tensor) -> list[tf.Tensor]:
        _, label, _, flags, _, _, index = tf.unstack(values(data, at, 7), 7)
        [end] = tf.while_loop(lambda n: byte(n) > 0, lambda n: [n + byte(n) + 1], [at + 2])
        return [end + 1, tf.where(tf.equal(label, 0xF9) & (flags % 2 > 0), index, clear)]

    shared = palette_size(byte(10))
    frame, clear = tf.while_loop(
        lambda at, _: tf.equal(byte(at), ord("!")), past_extension, [13 + 3 * shared, -1]
    )
    own = palette_size(byte(frame + 9))
    at, count = tf.where(own > 0, frame + 10, 13), tf.where(own > 0, own, shared)
    numbering = tf.strings.substr(_NUMBERING_PALETTE, 0, 3 * count)
    parts = [byte_ops.part(data, 0, at), numbering, byte_ops.part(data, at + 3 * count, -1)]
    numbered = tf.ensure_shape(_first_frame(tf.strings.join(parts)), [None, None, 3])
    alpha = numbered[..., 1:2]
    places = tf.where(alpha[..., 0] > 0, tf.cast(numbered[..., 0], tf.int32), tf.maximum(clear, 0))
    colours = _colours(data, at, count)
    image = tf.concat([tf.gather(colours, places), alpha], 2)
    return _grey_if(_is_grey(colours), image[..., : tf.where(clear < 0, 3, 4)])


def bmp(data: tf.Tensor) -> tf.Tensor:
    head, image = values(data, 0, HEAD_BYTES), tf.io.decode_bmp(data)

    def painted() -> tf.Tensor:
        count = number(head[46:48])
        colours = _colours(data, 14 + head[14], tf.where(count > 0, count, 256), 4)[:, ::-1]
        return _grey_if(_is_grey(colours), tf.gather(colours, tf.cast(image[..., 0], tf.int32)))

    # A fourth byte is alpha only if the header has a mask for it.
    has_alpha = (head[14] >= 56) & (head[30] > 0) & (head[69] > 0)
    return tf.cond(tf.equal(head[28], 8), painted, lambda: image[..., : tf.where(has_alpha, 4, 3)])


def webp(data: tf.Tensor) -> tf.Tensor:
    return tf.ensure_shape(_first_frame(data), [None] * 3)
