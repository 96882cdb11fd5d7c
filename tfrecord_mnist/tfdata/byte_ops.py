"""Finding patterns and numbers in byte strings, with ops. In a pattern, a dot is any byte.

TensorFlow reads patterns as UTF-8, so only a dot can stand for a byte from 128 on.
"""

from typing import Any

import tensorflow as tf


def starts(data: tf.Tensor, pattern: str, within: int = 32) -> tf.Tensor:
    """Tells whether each string's first bytes begin as a pattern says."""
    head = tf.strings.substr(data, 0, within)
    return tf.strings.regex_full_match(head, f"({pattern}).*".replace(".", r"\C"))


def starts_with(data: tf.Tensor, start: bytes) -> tf.Tensor:
    return tf.equal(tf.strings.substr(data, 0, len(start)), start)


def _without_first(data: tf.Tensor, pattern: str) -> tf.Tensor:
    # Unlike a full match, replacing skips ahead to the pattern's first byte.
    return tf.strings.regex_replace(data, pattern.replace(".", r"\C"), "", replace_global=False)


def lacks(data: tf.Tensor, pattern: str) -> tf.Tensor:
    """Tells whether a pattern is nowhere in each string. It is quick if it has one first byte."""
    return tf.equal(tf.strings.length(_without_first(data, pattern)), tf.strings.length(data))


def place(data: tf.Tensor, pattern: str) -> tf.Tensor:
    """Returns where a pattern first begins, or else the string's length."""
    return tf.strings.length(_without_first(data, f"({pattern}).*"))


def part(data: tf.Tensor, at: Any, count: Any) -> tf.Tensor:
    """Returns up to so many bytes of one string; none if `at` lies outside it."""
    length = tf.strings.length(data)
    return tf.strings.substr(data, tf.where(at < 0, length, tf.minimum(at, length)), count)


def values(data: tf.Tensor, at: Any, count: int) -> tf.Tensor:
    """Returns so many bytes of one string as int32, with zeros past its end."""
    padded = tf.strings.join([part(data, at, count), bytes(count)])
    return tf.cast(tf.slice(tf.io.decode_raw(padded, tf.uint8), [0], [count]), tf.int32)


def number(digits: tf.Tensor, big_endian: Any = False) -> tf.Tensor:
    """Returns the numbers whose bytes lie along the last axis."""
    weights = [256**n for n in range(digits.shape[-1])]
    return tf.reduce_sum(digits * tf.where(big_endian, weights[::-1], weights), -1)
