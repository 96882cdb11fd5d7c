"""`input_fn`: batches of images and labels."""

import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfrecord_mnist.errors import none_or
from tfrecord_mnist.images import layout as layouts
from tfrecord_mnist.images.shapes import ImageSize
from tfrecord_mnist.read.order import Preload, Subset
from tfrecord_mnist.store.finding import Files
from tfrecord_mnist.store.shards import ShardSet
from tfrecord_mnist.tfdata import origins, parsing, pipeline
from tfrecord_mnist.tfdata.examples import each_example
from tfrecord_mnist.tfdata.image_ops import Decoder, checked_dtype, scaled
from tfrecord_mnist.tfdata.ops import plain
from tfrecord_mnist.tfdata.plan import Plan, Request, make_plan

_LABEL_BYTES = 8


def _example_bytes(decoder: Decoder, dtype: tf.DType) -> int:
    return math.prod(decoder.shape) * dtype.size + _LABEL_BYTES


def _streamed(plan: Plan, decoder: Decoder, dtype: tf.DType) -> tf.data.Dataset:
    """Returns batches from the files: raw pixels of the right shape by block, and others singly."""
    survey, layout, size = plan.shards.survey, decoder.layout, _example_bytes(decoder, dtype)

    def scale(images: tf.Tensor, labels: tf.Tensor) -> tuple:
        return scaled(images, dtype), labels

    def finish(pixels: tf.Tensor, labels: tf.Tensor) -> tuple:
        return scale(decoder.arranged(pixels), labels)

    def slice_out(framed: tf.Tensor) -> tuple:
        pixels = parsing.sliced(framed, survey, layout.image_key)
        if not layout.label_key:
            return pixels, tf.fill(tf.shape(pixels)[:1], tf.constant(layouts.UNLABELLED, tf.int64))
        return pixels, tf.cast(parsing.sliced(framed, survey, layout.label_key), tf.int64)[:, 0]

    if not decoder.by_block:
        records = pipeline.batches(plan, origins.Files(plan), lambda records: (records,))
        size = _example_bytes(decoder, decoder.pixel_dtype) + plan.shards.mean_record_bytes
        return each_example(records, plain(decoder.decode), plan, size).map(plain(scale))
    if not plan.in_blocks:
        origin, parse = origins.Files(plan), decoder.parse_block
    elif parsing.can_slice(survey, filter(None, [layout.image_key, layout.label_key])):
        origin, parse = origins.Files(plan, framed=True), slice_out
    else:  # Rows of pixels pass the buffer faster than strings.
        return pipeline.batches(plan, origins.Files(plan, decoder.parse_block), finish, size)
    return pipeline.batches(plan, origin, lambda records: finish(*parse(records)), size)


def _preloaded(plan: Plan, decoder: Decoder, dtype: tf.DType) -> tf.data.Dataset:
    shards, layout = plan.shards, decoder.layout
    # In a TensorFlow 1 graph, arrays would be copied into it many times over.
    if decoder.by_block and layouts.loads_as_arrays(shards, layout) and tf.executing_eagerly():
        rows, arranged = layouts.load_arrays(shards, layout, plan.share.rows), decoder.arranged
    else:
        rows = pipeline.lazy_table(
            plan, lambda whole: _streamed(whole, decoder, decoder.pixel_dtype)
        )
        arranged = tf.identity

    def finish(pixels: tf.Tensor, labels: tf.Tensor) -> tuple:
        return scaled(arranged(pixels), dtype), labels

    return pipeline.batches(plan, origins.Table(plan, rows), finish, _example_bytes(decoder, dtype))


def input_fn(
    files: Files | ShardSet,
    batch_size: int = 128,
    *,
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
        min_after_dequeue: Each example is drawn from at least this many plus three batches. The
            default is 10,000, or as many as fit 1 GiB. If the labels are grouped by class, the
            buffer holds the whole set where that fits 512 MiB.
        read_threads: How many files are read at once when shuffling.
        seed: Fixes the shuffled order. Without it, the first pass has the order of seed 0.
        drop_remainder: Whether to drop a short last batch.
        subset: The records to keep to: a slice, or their numbers, which may repeat.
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

    Returns:
        A dataset of `(images, labels)`, or of what `preprocess` makes of them.

    Raises:
        FileNotFoundError: Nothing matches.
        DataError: The files are empty, damaged or stale, or do not say enough. What shows only
            while streaming is a `tf.errors.OpError` from the iterator, which names the file.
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
    dtype = checked_dtype(dtype)
    none_or("preprocess", preprocess, Callable, "a function of an image and its label")
    shards = ShardSet.of(files)
    layout = layouts.find_layout(
        shards, image_key=image_key, label_key=label_key, image_size=image_size, planar=planar
    )
    decoder = Decoder.of(shards, layout, image_size)
    plan = make_plan(
        shards, request, label_key=layout.label_key, split_ways=pipeline.cpu_replicas()
    )
    held = plan.count * _example_bytes(decoder, decoder.pixel_dtype)
    with tf.device("CPU"):
        read = _preloaded if request.preloads(shards, plan.count, held) else _streamed
        batches = read(plan, decoder, dtype)
        if preprocess:
            batches = each_example(batches, preprocess, plan, _example_bytes(decoder, dtype))
        return pipeline.finished(batches, plan)
