"""`read_features`: batches of any features, as dicts."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfrecord_mnist.errors import DataError, none_or
from tfrecord_mnist.format import values
from tfrecord_mnist.read.order import Preload, Subset
from tfrecord_mnist.store.finding import Files
from tfrecord_mnist.store.shards import Rows, ShardSet
from tfrecord_mnist.store.tables import load_table, table_bytes, unclear
from tfrecord_mnist.tfdata import origins, parsing, pipeline, stacking
from tfrecord_mnist.tfdata.ops import unconverted
from tfrecord_mnist.tfdata.plan import Plan, Request, make_plan

# Each feature that passes the buffer by itself adds to the cost of every hand.
_FEW_KEYS = 4


def _check_specs(shards: ShardSet, specs: Mapping[str, Any]) -> None:
    """Refuses now what TensorFlow would refuse only in mid-epoch, without naming the files."""
    features = shards.survey.features
    stored = {name for key, each in features.items() for name in each.stored_keys(key)}
    for key, spec in specs.items():
        required = isinstance(spec, tf.io.FixedLenFeature) and spec.default_value is None
        if required and (key not in stored or (key in features and features[key].optional)):
            raise unclear(shards, f"not every record has {key!r}. Give its spec a default_value.")


def _payloads(shards: ShardSet, rows: Rows) -> np.ndarray:
    blocks = shards.blocks_at(rows)
    each = itertools.chain.from_iterable(block.payloads.tolist() for block in blocks)
    # Not given the count, so that the blocks run to their end, where each shard is checked whole.
    return np.fromiter(each, object)


def _as_arrays(plan: Plan, size: int) -> tf.data.Dataset | None:
    """Returns batches of dense numbers that pass the buffer parsed, if that is the faster way."""
    shards, found = plan.shards, plan.shards.survey.features

    sliceable = plan.in_blocks and parsing.can_slice(shards.survey, found)

    def slice_out(framed: tf.Tensor) -> tuple:
        return tuple(
            tf.reshape(parsing.sliced(framed, shards.survey, key), [-1, *each.shape])
            for key, each in found.items()
        )

    def parse(records: tf.Tensor) -> tuple:
        return tuple(parsing.restore(records, found).values())

    def by_key(*rows: tf.Tensor) -> dict[str, tf.Tensor]:
        return dict(zip(found, rows, strict=True))

    def streamed(plan: Plan, finish: Any) -> tf.data.Dataset:
        if sliceable:
            files = origins.Files(plan, framed=True)
            return pipeline.batches(plan, files, lambda f: finish(*slice_out(f)), size / plan.count)
        return pipeline.batches(plan, origins.Files(plan, parse), finish, size / plan.count)

    if plan.request.preloads(shards, plan.share.rows, size):
        if tf.executing_eagerly():
            rows, finish = stacking.stacked(load_table(shards, plan.share.rows, list(found)))
        else:  # In a TensorFlow 1 graph, arrays would be copied into it many times over.
            rows = pipeline.lazy_table(plan, lambda whole: streamed(whole, lambda *rows: rows))
            finish = by_key
        return pipeline.batches(plan, origins.Table(plan, rows), finish, size / plan.count)
    # Rows of numbers pass the buffer faster than strings, but small integers grow eightfold.
    light = size <= plan.count * plan.record_bytes and len(found) <= _FEW_KEYS
    return streamed(plan, by_key) if sliceable or (plan.in_blocks and light) else None


def _as_records(plan: Plan, specs: Mapping[str, Any] | None, preloaded: bool) -> tf.data.Dataset:
    """Returns batches that are parsed once they have left the buffer."""
    shards, found = plan.shards, plan.shards.survey.features
    if specs is None:
        for key, feature in found.items():
            values.check_readable(key, feature)
        dense = all(each.dense for each in found.values())
    else:
        _check_specs(shards, specs)
        dense = all(isinstance(spec, tf.io.FixedLenFeature) for spec in specs.values())

    def parse(records: tf.Tensor) -> dict[str, Any]:
        if specs is None:
            return parsing.restore(records, found)
        return parsing.parse(records, specs, found)

    def streamed(plan: Plan) -> tf.data.Dataset:
        return pipeline.batches(plan, origins.Files(plan), lambda records: (records,))

    origin: origins.Origin
    if not preloaded:
        origin = origins.Files(plan)
    elif tf.executing_eagerly():
        origin = origins.Table(plan, (_payloads(shards, plan.share.rows),))
    else:
        origin = origins.Table(plan, pipeline.lazy_table(plan, streamed))
    return pipeline.batches(plan, origin, parse, plan.record_bytes if dense else None)


@unconverted
def read_features(
    files: Files,
    batch_size: int = 128,
    *,
    features: Mapping[str, Any] | None = None,
    shuffle: bool = True,
    num_epochs: int | None = 1,
    min_after_dequeue: int | None = None,
    read_threads: int = 4,
    seed: int | None = None,
    drop_remainder: bool = False,
    subset: Subset = None,
    start_step: int | None = None,
    input_context: tf.distribute.InputContext | None = None,
    preload: Preload = "auto",
    dynamic_sharding: bool = False,
) -> tf.data.Dataset:
    """Returns batches as dicts by feature name. `input_fn` describes the other arguments.

    Args:
        features: `tf.io` specs by key, applied after batching. By default every feature comes
            back, as the manifest or a pass over all the records describes it: as a tensor if all
            records have it in one shape, and else as a ragged tensor, empty where it is missing.

    Returns:
        A dataset of dicts, whose values have a leading batch axis.

    Raises:
        FileNotFoundError: Nothing matches.
        DataError: The files are empty, damaged or stale, or their features cannot be batched.
    """
    request = Request(
        batch_size=batch_size,
        shuffle=shuffle,
        num_epochs=num_epochs,
        min_after_dequeue=min_after_dequeue,
        read_threads=read_threads,
        seed=seed,
        drop_remainder=drop_remainder,
        subset=subset,
        start_step=start_step,
        input_context=input_context,
        preload=preload,
        dynamic_sharding=dynamic_sharding,
    )
    none_or("features", features, Mapping, "a dict of tf.io specs by key")
    shards = ShardSet.of(files)
    plan = make_plan(shards, request, split_ways=pipeline.cpu_replicas())
    found = shards.survey.features
    if not shards.survey.examples or not found:
        raise DataError(
            f"The records in {shards} hold no features. `Records.raw` gives their bytes."
        )
    size = None if features is not None else table_bytes(found, plan.count)
    with tf.device("CPU"):
        batches = _as_arrays(plan, size) if size else None
        if batches is None:
            batches = _as_records(plan, features, request.preloads(shards, plan.share.rows, size))
        return pipeline.finished(batches, plan)
