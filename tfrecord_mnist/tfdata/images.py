"""`input_fn`: batches of images and labels."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfrecord_mnist.errors import DataError, none_or
from tfrecord_mnist.images import layout as layouts
from tfrecord_mnist.images.shapes import ImageSize, parse_size
from tfrecord_mnist.read.order import preloads
from tfrecord_mnist.store.finding import Files
from tfrecord_mnist.store.shards import ShardSet
from tfrecord_mnist.store.tables import unclear
from tfrecord_mnist.tfdata import pipeline
from tfrecord_mnist.tfdata.image_ops import Decoder, checked_dtype, scaled
from tfrecord_mnist.tfdata.plan import Order, Plan, make_plan
from tfrecord_mnist.tfdata.transforms import plain

_LABEL_BYTES = 8


def _decoder(shards: ShardSet, layout: layouts.Layout, image_size: ImageSize) -> Decoder:
    asked = parse_size(image_size)
    known = asked or layout.stored_shape
    if known is None:
        raise unclear(
            shards, "the images differ in size or depth. Pass image_size=(height, width)."
        )
    shape = known[0], known[1], (*asked, layout.depth)[2] if asked else layout.depth
    # A single key holds the whole shape.
    rank = len(shards.survey.features[layout.image_key].shape)
    size_rank = rank if len(layout.size_keys) == 1 else len(layout.size_keys)
    return Decoder(layout, size_rank, shape, asked)


def _stages(
    shards: ShardSet, plan: Plan, decoder: Decoder, dtype: tf.DType, preloaded: bool
) -> pipeline.Stages:
    def scale(images: tf.Tensor, labels: tf.Tensor) -> tuple:
        return scaled(images, dtype), labels

    def finish(pixels: tf.Tensor, labels: tf.Tensor) -> tuple:
        return scale(decoder.arranged(pixels), labels)

    chunked = pipeline.Stages(
        per_chunk=finish, example_bytes=math.prod(decoder.shape) * dtype.size + _LABEL_BYTES
    )
    if preloaded:
        if decoder.by_block and layouts.loads_as_arrays(shards, decoder.layout):
            arrays = layouts.load_arrays(shards, decoder.layout, plan.rows)
            return dataclasses.replace(chunked, table=arrays)
        table = pipeline.lazy_table(shards, plan, pipeline.Stages(per_example=decoder.decode))
        return dataclasses.replace(chunked, table=table, per_chunk=scale)
    if not decoder.by_block:
        return pipeline.Stages(per_example=decoder.decode, per_batch=scale)
    if plan.small:
        return dataclasses.replace(chunked, parse=decoder.parse_block)
    return dataclasses.replace(
        chunked, per_chunk=lambda records: finish(*decoder.parse_block(records))
    )


def input_fn(
    files: Files | ShardSet,
    batch_size: int = 128,
    *,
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
    dtype: Any = tf.float32,
    image_size: ImageSize = None,
    preprocess: Callable[[tf.Tensor, tf.Tensor], Any] | None = None,
    image_key: str | None = None,
    label_key: str | None = None,
    planar: bool | None = None,
    dynamic_sharding: bool = False,
) -> tf.data.Dataset:
    """Returns batches of `[batch, height, width, depth]` images and int64 `[batch]` labels.

    Every epoch holds every record once. Batches run across epochs, so only the last can be short.
    The order depends on the data, the arguments and the seed, and on nothing else.

    Args:
        files: A path, a split's name, a glob, or a list of them.
        batch_size: With `input_context`, over all replicas together.
        shuffle: Whether to shuffle the files each epoch and draw examples from a buffer. The
            dataset then has a new order each time it is iterated, and refuses `skip`.
        num_epochs: None repeats forever. With `seed` or `start_step`, every iterator then has the
            same stream.
        min_after_dequeue: The buffer holds at least this plus three batches. If the labels are
            grouped by class, it holds the whole set where that fits 512 MiB.
        read_threads: How many files are read at once when shuffling.
        seed: Of the order. Without it, the first pass has the order of seed 0.
        drop_remainder: Whether to drop a short last batch.
        subset: A slice of record numbers to keep to.
        start_step: The batch of the endless stream to begin at.
        input_context: From `distribute_datasets_from_function`: reads only this worker's part.
        preload: Whether to hold the decoded set in memory. "auto" does for local sets of up to
            512 MiB. The batches are the same either way.
        dtype: float32 for pixels from 0 to 1, or uint8 for them as stored.
        image_size: A side, `(height, width)` or `(height, width, depth)` to resize to. For raw
            pixels whose records give no size, it states that size.
        preprocess: Applied to each `(image, label)`, after scaling and before batching.
        image_key: Where the image is, if not under a usual key.
        label_key: Likewise for the label; "" for none. Unlabelled records get -1.
        planar: Whether raw pixels come channel by channel, where the file does not show it.
        dynamic_sharding: For tf.data service's dynamic sharding. The length is then unknown.

    Raises:
        FileNotFoundError: Nothing matches.
        DataError: The files are empty, damaged or stale, or do not say enough.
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
    dtype = checked_dtype(dtype)
    none_or("preprocess", preprocess, Callable, "a function of an image and its label")
    shards = ShardSet.of(files)
    layout = layouts.find_layout(
        shards, image_key=image_key, label_key=label_key, image_size=image_size, planar=planar
    )
    decoder = _decoder(shards, layout, image_size)
    row_bytes = math.prod(decoder.shape) + _LABEL_BYTES
    plan = make_plan(
        shards,
        order,
        label_key=layout.label_key,
        held_bytes=row_bytes if decoder.by_block else None,
    )
    preloaded = preloads(preload, len(plan.rows) * row_bytes, shards) and not dynamic_sharding
    stages = _stages(shards, plan, decoder, dtype, preloaded)
    if preprocess and stages.per_chunk:
        stages = dataclasses.replace(stages, per_example=preprocess, from_user=True)
    elif preprocess:

        def decode_and_preprocess(record: tf.Tensor) -> Any:
            image, label = plain(Decoder.decode)(decoder, record)
            return preprocess(plain(scaled)(image, dtype), label)

        stages = pipeline.Stages(per_example=decode_and_preprocess, from_user=True)
    return pipeline.build(shards, plan, stages)
