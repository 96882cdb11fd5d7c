"""`input_fn`: batches of images and their targets."""

from collections.abc import Callable
from typing import Any, TypeAlias

import tensorflow as tf
from numpy.typing import DTypeLike

from tfrecord_mnist.errors import none_or
from tfrecord_mnist.images import layout as layouts
from tfrecord_mnist.images.shapes import ImageSize
from tfrecord_mnist.images.targets import LabelKey
from tfrecord_mnist.images.transform import Transform
from tfrecord_mnist.read.order import Preload, Subset
from tfrecord_mnist.store.finding import Files
from tfrecord_mnist.store.shards import ShardSet
from tfrecord_mnist.tfdata import examples, origins, parsing, pipeline, transform_ops
from tfrecord_mnist.tfdata.decoder import Decoder, Rows
from tfrecord_mnist.tfdata.draws import map_with_draws
from tfrecord_mnist.tfdata.ops import plain, unconverted
from tfrecord_mnist.tfdata.pixel_ops import checked_dtype
from tfrecord_mnist.tfdata.plan import Plan, Request, make_plan
from tfrecord_mnist.tfdata.target_ops import unlabelled

Dataset: TypeAlias = tf.data.Dataset
# Augmenting takes many ops for each chunk, which larger chunks repay.
_AUGMENTED_CHUNKS = 4


class _Ending:
    """Takes chunks of rows through the rest of the transform, and gives their pixels a dtype."""

    def __init__(self, plan: Plan, decoder: Decoder, rest: Transform, dtype: tf.DType) -> None:
        self._plan, self._rest, self._dtype = plan, rest, dtype
        self._masks, self._draws = len(decoder.targets.masks), rest.moves or rest.tones
        self.row_bytes = decoder.row_bytes(dtype) / (_AUGMENTED_CHUNKS if self._draws else 1)

    def now(self, images: tf.Tensor, *columns: tf.Tensor) -> Rows:
        """Does all the work if it takes no draws, within the call that made the rows."""
        return (images if self._draws else self._scaled(images)), *columns

    def then(self, chunks: Dataset) -> Dataset:
        return map_with_draws(chunks, self._augmented, self._plan) if self._draws else chunks

    def _scaled(self, images: tf.Tensor) -> tf.Tensor:
        return transform_ops.normalised(images, self._rest, self._dtype)

    def _augmented(self, numbers: tf.Tensor, images: tf.Tensor, *columns: tf.Tensor) -> Rows:
        how = self._rest, transform_ops.as_draws(numbers)
        masks = [transform_ops.moved_masks(each, *how) for each in columns[: self._masks]]
        done = self._scaled(transform_ops.toned(transform_ops.moved(images, *how), *how))
        planes = zip([done, *masks], [images, *columns], strict=False)
        return *(tf.ensure_shape(new, old.shape) for new, old in planes), *columns[self._masks :]


def _decoded(plan: Plan, origin: origins.Origin, decoder: Decoder, ending: _Ending) -> Dataset:
    """Returns batches of rows whose images are decoded one by one, from serialized records."""
    parsed = pipeline.batches(plan, origin, decoder.parse)
    if decoder.draws:
        parsed = map_with_draws(parsed, lambda numbers, *parts: (*parts, numbers), plan)
    size = decoder.row_bytes(decoder.dtype) + plan.record_bytes
    rows = examples.each_example(parsed, decoder.row, plan, size)
    return ending.then(rows.map(plain(ending.now)))


def _streamed(plan: Plan, decoder: Decoder, ending: _Ending) -> Dataset:
    """Returns batches of rows from the files."""
    survey, targets = plan.shards.survey, decoder.layout.targets
    keys = [decoder.layout.image_key, *(each.key for each in targets)]

    def slice_out(framed: tf.Tensor) -> Rows:
        pixels, *labels = (parsing.sliced(framed, survey, key) for key in keys)
        columns = [tf.cast(each, tf.int64)[:, 0] for each in labels]
        return pixels, *(columns or [unlabelled(pixels)])

    if not decoder.by_block:
        return _decoded(plan, origins.Files(plan), decoder, ending)
    parse: Callable[..., Rows]
    if not plan.in_blocks or decoder.targets.late_keys:
        origin, parse = origins.Files(plan), decoder.parse_block
    elif all(each.kind == "integer" for each in targets) and parsing.can_slice(survey, keys):
        origin, parse = origins.Files(plan, framed=True), slice_out
    else:  # Rows of pixels pass the buffer faster than strings.
        origin, parse = origins.Files(plan, decoder.parse_block), lambda *rows: rows

    def finish(*stored: tf.Tensor) -> Rows:
        return ending.now(*decoder.arranged(*parse(*stored)))

    return pipeline.batches(plan, origin, finish, ending.row_bytes, ending.then)


def _preloaded(plan: Plan, decoder: Decoder, ending: _Ending) -> Dataset:
    """Returns the same batches from memory, which holds all that is the same in each epoch."""
    shards, layout = plan.shards, decoder.layout

    def records(whole: Plan) -> Dataset:
        return pipeline.batches(whole, origins.Files(whole), lambda each: (each,))

    def unscaled(whole: Plan) -> Dataset:
        return _streamed(whole, decoder, _Ending(whole, decoder, Transform(), decoder.dtype))

    if decoder.draws:
        table = origins.Table(plan, pipeline.lazy_table(plan, records))
        return _decoded(plan, table, decoder, ending)
    # In a TensorFlow 1 graph, arrays would be copied into it many times over.
    if decoder.by_block and layouts.loads_as_arrays(shards, layout) and tf.executing_eagerly():
        table = origins.Table(plan, layouts.load_arrays(shards, layout, plan.share.rows))
        finish = lambda *rows: ending.now(*decoder.arranged(*rows))  # noqa: E731
    else:
        table, finish = origins.Table(plan, pipeline.lazy_table(plan, unscaled)), ending.now
    return pipeline.batches(plan, table, finish, ending.row_bytes, ending.then)


@unconverted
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
    dtype: tf.DType | DTypeLike = tf.float32,
    image_size: ImageSize = None,
    transform: Transform | None = None,
    preprocess: Callable[[tf.Tensor, Any], Any] | None = None,
    image_key: str | None = None,
    label_key: LabelKey = None,
    planar: bool | None = None,
    dynamic_sharding: bool = False,
) -> tf.data.Dataset:
    """Returns batches of `[batch, height, width, depth]` images, and their labels or targets.

    Every epoch holds every record once. Batches run across epochs, so only the last can be short.
    The order depends on the data, the arguments and the seed, and on nothing else.

    Args:
        files: A path, a split's name, a glob, a folder, or a list of them.
        batch_size: The number of examples in a batch; with `input_context`, over all replicas.
        shuffle: Whether to shuffle the files each epoch and draw examples from a buffer. The
            dataset then has a new order each time it is iterated, and refuses `skip`.
        num_epochs: How many times to go through the set. None repeats forever, and with `seed` or
            `start_step` every iterator then has the same stream.
        min_after_dequeue: Each example is drawn from at least this many plus three batches. The
            default is 10,000, or as many as fit 1 GiB. If the labels are grouped by class, the
            buffer holds the whole set where that fits 512 MiB.
        read_threads: How many files are read at once when shuffling.
        seed: Fixes the shuffled order. Without it, the first pass has the order of seed 0.
        drop_remainder: Whether to drop a short last batch.
        subset: The records to read: a slice, a bool for each, or their numbers, which may repeat.
        start_step: The batch to begin at, to resume a run. It needs `num_epochs=None`.
        input_context: From `distribute_datasets_from_function`: reads only this worker's part.
        preload: Whether to hold the decoded set in memory. "auto" does for sets of up to
            512 MiB. The batches are the same either way.
        dtype: float32 for pixels from 0 to 1, or uint8 for them as stored.
        image_size: A side, `(height, width)` or `(height, width, depth)` to resize to. For raw
            pixels whose records give no size, it states that size.
        transform: How to crop, resize, augment and normalise, after any `image_size`. Each
            example's draws follow from the seed and its place in the stream, so they are new in
            each epoch, and in each pass as the shuffled order is.
        preprocess: A function of each `(image, target)`, run after the transform, before batching.
        image_key: The feature that holds the image, if not a usual one.
        label_key: The feature to give as the target, a list of them for a dict, or "" for none.
            Labels come as int64, with -1 for none. Masks follow their images, and any other
            feature comes as `read_features` gives it.
        planar: Whether raw pixels come channel by channel, where the file does not show it.
        dynamic_sharding: For tf.data service's dynamic sharding. The length is then unknown.

    Returns:
        A dataset of `(images, targets)`, or of what `preprocess` makes of them.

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
    none_or("transform", transform, Transform, "a Transform")
    none_or("preprocess", preprocess, Callable, "a function of an image and its label")
    shards = ShardSet.of(files)
    layout = layouts.find_layout(
        shards, image_key=image_key, label_key=label_key, image_size=image_size, planar=planar
    )
    decoder = Decoder(shards, layout, image_size, transform or Transform(), dtype)
    plan = make_plan(
        shards, request, label_key=layout.label_key, split_ways=pipeline.cpu_replicas()
    )
    row_bytes = plan.record_bytes if decoder.draws else decoder.row_bytes(decoder.dtype)
    held = int(plan.count * row_bytes)
    read = _preloaded if request.preloads(shards, plan.share.rows, held) else _streamed
    with tf.device("CPU"):
        batches = read(plan, decoder, _Ending(plan, decoder, decoder.rest, dtype))
        if not decoder.targets.ready:
            batches = batches.map(plain(decoder.targets.finished))
        if preprocess:
            function = examples.traced(preprocess, batches)
            batches = examples.each_example(batches, function, plan, decoder.row_bytes(dtype))
        return pipeline.finished(batches, plan)
