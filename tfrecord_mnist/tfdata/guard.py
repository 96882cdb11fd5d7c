"""Keeps a dataset that has a new order for each iterator from being split by position."""

import functools
import inspect
import numbers
from collections.abc import Callable
from typing import Any

import tensorflow as tf

_REMEDY = (
    "this dataset has a new order on each pass, so the parts would share records. To hold records "
    "out, pass subset=slice(0, n) for one part and subset=slice(n, None) for the other."
)


def _passing_on(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def wrapper(self: Any, *arguments: Any, **keywords: Any) -> Any:
        result = method(self, *arguments, **keywords)
        if isinstance(result, tf.data.Dataset) and not hasattr(result, "_shards_taken"):
            guarded(result)._shards_taken = self._shards_taken
        return result

    return wrapper


@functools.cache
def _guarding(base: Any) -> type:
    """Returns a subclass of a dataset's class, whose transformations are guarded in turn."""
    methods = {
        name: _passing_on(getattr(base, name))
        for name, each in vars(tf.data.Dataset).items()
        if inspect.isfunction(each) and not name.startswith("_")
    }

    def skip(self: Any, count: Any, name: str | None = None) -> tf.data.Dataset:
        epoch = self._epoch_batches
        if not (epoch and isinstance(count, numbers.Integral) and count >= epoch):
            raise ValueError(f"skip cannot be used: {_REMEDY} To resume, pass start_step.")
        return methods["skip"](self, count, name)

    def shard(self: Any, num_shards: Any, index: Any, name: str | None = None) -> tf.data.Dataset:
        # Workers that take one shard each, of a dataset each, go through the same orders.
        if isinstance(index, numbers.Integral):
            if self._shards_taken - {index}:
                raise ValueError(f"A second shard cannot be taken: {_REMEDY}")
            self._shards_taken.add(index)
        return methods["shard"](self, num_shards, index, name)

    return type(base)(base.__name__, (base,), methods | {"skip": skip, "shard": shard})


def guarded(dataset: Any, epoch_batches: int | None = None) -> Any:
    """Makes a dataset, and all that its methods derive from it, refuse `skip` and a second shard.

    Args:
        dataset: It is changed in place, since TensorFlow has no public way to wrap one.
        epoch_batches: Of an endless dataset. Skipping so many holds nothing out, and is allowed.
    """
    dataset.__class__ = _guarding(dataset.__class__)
    dataset._epoch_batches, dataset._shards_taken = epoch_batches, set()
    return dataset
