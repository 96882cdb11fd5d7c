"""Sharing the records out among workers, and cutting each share into batches."""

import math
from typing import Any, NamedTuple

from tfrecord_mnist.read.order import Order, full_batches
from tfrecord_mnist.store.shards import Rows


def closing_batches(own: int, batches: int, batch_size: int, replicas: int) -> list[int]:
    """Returns the sizes of the fewest closing steps that fit `own` examples with no empty batch.

    >>> closing_batches(own=8, batches=3, batch_size=4, replicas=1)
    [2, 2]
    >>> closing_batches(own=11, batches=4, batch_size=4, replicas=2)
    [2, 1]
    """
    lacking = batches * batch_size - own
    count = replicas * math.ceil(lacking / (replicas * (batch_size - 1))) if lacking else 0
    left = count * batch_size - lacking
    return [left // count + (index < left % count) for index in range(count)]


def _splittable_tail(examples: int, batch_size: int, ways: int) -> list[int]:
    """Returns other sizes for the last two batches, if splitting the last leaves a replica none.

    tf.distribute gives each replica the rounded-up share, and an empty batch crashes a CPU's
    convolution.

    >>> _splittable_tail(301, 20, 2), _splittable_tail(302, 20, 2)
    ([19, 2], [])
    """
    last = examples % batch_size
    if not last or examples < batch_size or last > (ways - 1) * math.ceil(last / ways):
        return []
    moved = -last % ways
    return [batch_size - moved, last + moved] if last + moved <= batch_size else []


class Share(NamedTuple):
    """One worker's part of an epoch.

    Attributes:
        rows: The records that it reads.
        worker: Its number.
        batch_size: Per replica.
        replicas: How many it feeds.
        num_batches: Over all epochs; None if they are endless.
        tail: The sizes of the closing batches, where more than the last one is short.
    """

    rows: Rows
    worker: int
    batch_size: int
    replicas: int
    num_batches: int | None
    tail: list[int]


def share_of(rows: Rows, order: Order, context: Any, split_ways: int) -> Share:
    """Returns this worker's part of the rows, and batches of which all workers have as many.

    Args:
        rows: Of all workers together.
        order: With the batch size over all replicas.
        context: A `tf.distribute.InputContext`, or None.
        split_ways: Without a context, how many replicas tf.distribute may split each batch over.
    """
    worker, workers, replicas, batch_size = 0, 1, 1, order.batch_size
    if context is not None:
        worker, workers = context.input_pipeline_id, context.num_input_pipelines
        in_sync = max(context.num_replicas_in_sync, workers)
        if batch_size % in_sync:
            raise ValueError(
                f"batch_size {batch_size} cannot be split evenly over {in_sync} replicas."
            )
        replicas, batch_size = in_sync // workers, batch_size // in_sync
    if len(rows) < workers:
        raise ValueError(f"{len(rows):,} records are too few for {workers} workers.")
    own = rows[len(rows) * worker // workers : len(rows) * (worker + 1) // workers]
    if order.num_epochs is None:
        return Share(own, worker, batch_size, replicas, None, [])
    fewest, most = (order.num_epochs * ((len(rows) + up) // workers) for up in (0, workers - 1))
    if order.drop_remainder:
        steps = full_batches(fewest, batch_size * replicas)
        return Share(own, worker, batch_size, replicas, steps * replicas, [])
    batches = replicas * math.ceil(most / (batch_size * replicas))
    if fewest < batches:
        raise ValueError(
            f"{len(rows):,} records cannot give each of {workers * replicas} replicas a batch of "
            f"at most {batch_size} in every step. Raise batch_size, or pass drop_remainder=True."
        )
    tail = closing_batches(order.num_epochs * len(own), batches, batch_size, replicas)
    if context is None:
        tail = _splittable_tail(most, batch_size, split_ways)
    return Share(own, worker, batch_size, replicas, batches, tail if len(tail) > 1 else [])
