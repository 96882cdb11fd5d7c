"""Small tools for the functions of a pipeline."""

import contextvars
import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np
import tensorflow as tf

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def plain(function: Callable[..., Any]) -> Callable[..., Any]:
    """Spares a function AutoGraph, which takes a tenth of a second. Ours need none of it."""
    return tf.autograph.experimental.do_not_convert(functools.partial(function))


def unconverted(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Keeps a caller's `tf.function` from rewriting all that a function calls, which takes seconds.

    Unlike `plain`, it leaves AutoGraph on, for the caller's own `preprocess`.
    """

    @functools.wraps(function)
    def call(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
        # `run` is written in C, and AutoGraph does not follow a call through it.
        return contextvars.copy_context().run(function, *arguments, **keywords)

    return call


def lookup(column: np.ndarray) -> Callable[[Any], tf.Tensor]:
    """Returns a function from a number to that entry of a column."""
    if (column == column[0]).all():
        return lambda number: tf.fill(tf.shape(number), tf.constant(column[:1])[0])
    return functools.partial(tf.gather, tf.constant(column))


def length(rows: tuple[tf.Tensor, ...]) -> tf.Tensor:
    """Returns how many rows a block has. A block is a tuple of tensors with one first axis."""
    return tf.shape(rows[0], tf.int64)[0]


def gather(rows: tuple[tf.Tensor, ...], places: tf.Tensor) -> tuple[tf.Tensor, ...]:
    return tuple(tf.gather(each, places) for each in rows)


def copied(*rows: tf.Tensor) -> tuple[tf.Tensor, ...]:
    """A part of a batch shares its memory, which `rebatch` and `unbatch` log as an error."""
    return tf.nest.map_structure(lambda each: tf.raw_ops.DeepCopy(x=each), rows)


def no_rows(spec: tuple[tf.TensorSpec, ...]) -> tuple[tf.Tensor, ...]:
    return tuple(tf.zeros([0, *each.shape[1:]], each.dtype) for each in spec)


def asserted(condition: tf.Tensor, message: list[Any], value: tf.Tensor) -> tf.Tensor:
    """Returns the value, or fails with the message."""
    with tf.control_dependencies([tf.raw_ops.Assert(condition=condition, data=message)]):
        return tf.identity(value)
