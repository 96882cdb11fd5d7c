"""`read_features`: batches of any features, as dicts."""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfrecord_mnist.errors import DataError, none_or
from tfrecord_mnist.format import values
from tfrecord_mnist.read.order import preloads
from tfrecord_mnist.store.finding import Files
from tfrecord_mnist.store.shards import ShardSet
from tfrecord_mnist.store.tables import load_table, table_bytes, unclear
from tfrecord_mnist.tfdata import feature_ops, pipeline
from tfrecord_mnist.tfdata.plan import Order, make_plan


def _check_specs(shards: ShardSet, specs: Mapping[str, Any]) -> None:
    """Refuses now what TensorFlow would refuse only in mid-epoch, without naming the files."""
    features = shards.survey.features
    stored = {name for key, each in features.items() for name in each.stored_keys(key)}
    for key, spec in specs.items():
        required = isinstance(spec, tf.io.FixedLenFeature) and spec.default_value is None
        if required and (key not in stored or (key in features and features[key].optional)):
            raise unclear(shards, f"not every record has {key!r}. Give its spec a default_value.")


def _payloads(shards: ShardSet, rows: range) -> np.ndarray:
    blocks = shards.blocks(rows.start, rows.stop)
    each = itertools.chain.from_iterable(block.payloads.tolist() for block in blocks)
    # Not given the count, so that the blocks run to their end, where each shard is checked whole.
    return np.fromiter(each, object)


def read_features(
    files: Files,
    batch_size: int = 128,
    *,
    features: Mapping[str, Any] | None = None,
    shuffle: bool = True,
    num_epochs: int | None = 1,
    min_after_dequeue: int = 10_000,
    read_threads: int = 4,
    seed: int | None = None,
    drop_remainder: bool = False,
    subset: slice | None = None,
    start_step: int | None = None,
    input_context: tf.distribute.InputContext | None = None,
    preload: bool | str = "auto",
    dynamic_sharding: bool = False,
) -> tf.data.Dataset:
    """Returns batches as dicts by feature name. `input_fn` describes the other arguments.

    Args:
        features: `tf.io` specs by key, applied after batching. By default every feature comes
            back, as the manifest or a pass over all the records describes it: as a tensor if all
            records have it in one shape, and else as a ragged tensor, empty where it is missing.
    """
    order = Order(
        batch_size,
        shuffle,
        num_epochs,
        min_after_dequeue,
        read_threads,
        seed,
        drop_remainder,
        subset,
        start_step,
        input_context,
        dynamic_sharding,
        pipeline.cpu_replicas(),
    )
    none_or("features", features, Mapping, "a dict of tf.io specs by key")
    shards = ShardSet.of(files)
    plan = make_plan(shards, order, label_key=None)  # Any feature may be the target.
    found = shards.survey.features
    if not shards.survey.examples or not found:
        raise DataError(
            f"The records in {shards} hold no features. `Records.raw` gives their bytes."
        )
    size = None if features is not None else table_bytes(found, len(plan.rows))
    in_memory = size or int(len(plan.rows) * shards.mean_record_bytes)
    preloaded = preloads(preload, in_memory, shards) and not dynamic_sharding

    def by_key(*rows: tf.Tensor) -> dict[str, tf.Tensor]:
        return dict(zip(found, rows, strict=True))

    if preloaded and size:
        stages = pipeline.Stages(
            table=tuple(load_table(shards, plan.rows, list(found)).values()),
            per_chunk=by_key,
            example_bytes=shards.mean_record_bytes,
        )
        return pipeline.build(shards, plan, stages)
    if features is None:
        for key, feature in found.items():
            values.check_readable(key, feature)
        dense = all(each.dense for each in found.values())
    else:
        _check_specs(shards, features)
        dense = all(isinstance(spec, tf.io.FixedLenFeature) for spec in features.values())

    def parse(records: tf.Tensor) -> dict[str, Any]:
        if features is None:
            return feature_ops.restore(records, found)
        return feature_ops.parse(records, features, found)

    stages = pipeline.Stages(
        table=(_payloads(shards, plan.rows),) if preloaded else None,
        per_chunk=parse,
        example_bytes=shards.mean_record_bytes if dense else None,
    )
    # Rows of numbers pass the buffer faster than strings, but small integers grow eightfold.
    if plan.small and size and size <= len(plan.rows) * shards.mean_record_bytes:
        stages = dataclasses.replace(
            stages, parse=lambda records: tuple(parse(records).values()), per_chunk=by_key
        )
    return pipeline.build(shards, plan, stages)
