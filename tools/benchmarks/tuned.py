"""The best plain TensorFlow that we can write for each job, and ways to drain a dataset."""

import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import tfrecord_mnist as tm

from benchmarks.harness import Result, race

AUTOTUNE = tf.data.AUTOTUNE
LABEL = tf.io.FixedLenFeature([], tf.int64)
BYTES = tf.io.FixedLenFeature([], tf.string)
RECIPE = tm.Transform(size=224, random_crop=(0.08, 1.0), flip=True)
Variants = dict[str, tf.data.Dataset]


def in_function(dataset: tf.data.Dataset) -> Callable[[], int]:
    """Returns a call that drains a new iterator inside a `tf.function`, and counts its batches."""

    @tf.function
    def drain(dataset: tf.data.Dataset) -> tf.Tensor:
        count = 0
        for _ in dataset:
            count += 1
        return count

    return lambda: int(drain(dataset))


def in_python(dataset: tf.data.Dataset) -> Callable[[], int]:
    return lambda: sum(1 for _ in dataset)


@tf.function(autograph=False)
def _advance(iterator: tf.data.Iterator, steps: tf.Tensor) -> tf.Tensor:
    def step(done: tf.Tensor) -> tuple:
        iterator.get_next()
        return (done + 1,)

    return tf.while_loop(lambda done: done < steps, step, (0,), parallel_iterations=1)[0]


def epoch_seconds(endless: tf.data.Dataset, steps: int, least_seconds: float) -> float:
    """Returns the mean time of whole epochs from an iterator that has started, as in a long run."""
    iterator, times = iter(endless), []
    # A short epoch runs once untimed, which fills any cache.
    start = time.perf_counter()
    _advance(iterator, tf.constant(part := max(1, steps // 8)))
    if time.perf_counter() - start < least_seconds:
        _advance(iterator, tf.constant(steps - part))
    while sum(times) < least_seconds:
        start = time.perf_counter()
        _advance(iterator, tf.constant(steps))
        times.append(time.perf_counter() - start)
    return sum(times) / len(times)


def variants(dataset: tf.data.Dataset, name: str = "") -> Variants:
    """Returns the pipeline with autotuning and without, since either can be the faster."""
    off = tf.data.Options()
    off.autotune.enabled = False
    off.threading.max_intra_op_parallelism = 1
    ready = dataset.prefetch(AUTOTUNE)
    return {f"{name} autotuned": ready, f"{name} untuned": ready.with_options(off)}


def soonest(built: Variants) -> tf.data.Dataset:
    """Returns the variant that starts first: untuned, and without the graph rewrites."""
    off = tf.data.Options()
    off.experimental_optimization.apply_default_optimizations = False
    return built[" untuned"].with_options(off)


def records(files: Sequence[str], compression: str = "") -> tf.data.Dataset:
    return tf.data.TFRecordDataset(list(files), compression, buffer_size=2**18)


def batched(source: tf.data.Dataset, batch_size: int, epochs: int) -> tf.data.Dataset:
    return source.shuffle(10_000 + 3 * batch_size).repeat(epochs).batch(batch_size)


def parse_pixels(serialized: tf.Tensor, shape: Sequence[int]) -> tuple:
    parsed = tf.io.parse_example(serialized, {"image_raw": BYTES, "label": LABEL})
    pixels = tf.io.decode_raw(parsed["image_raw"], tf.uint8)
    return tf.reshape(pixels, [-1, *shape]), parsed["label"]


def scale(images: tf.Tensor, labels: tf.Tensor) -> tuple:
    return tf.cast(images, tf.float32) * (1 / 255), labels


def decode_five_features(record: tf.Tensor) -> tuple:
    sizes = ["height", "width", "depth"]
    specs = {"image_raw": BYTES, **dict.fromkeys(["label", *sizes], LABEL)}
    parsed = tf.io.parse_single_example(record, specs)
    pixels = tf.io.decode_raw(parsed["image_raw"], tf.uint8)
    return scale(tf.reshape(pixels, [parsed[key] for key in sizes]), parsed["label"])


def raw_images(
    source: tf.data.Dataset,
    shape: Sequence[int],
    batch_size: int,
    epochs: int,
    *,
    finish: Callable = scale,
    preprocess: Callable | None = None,
) -> Variants:
    """The tuned pipeline: shuffle, batch, `parse_example`, prefetch."""
    parse = lambda batch: finish(*parse_pixels(batch, shape))  # noqa: E731
    dataset = batched(source, batch_size, epochs).map(parse, AUTOTUNE)
    if preprocess:
        dataset = dataset.unbatch().map(preprocess, AUTOTUNE).batch(batch_size)
    return variants(dataset)


def cached_images(
    source: tf.data.Dataset, shape: Sequence[int], batch_size: int, epochs: int
) -> Variants:
    parsed = source.batch(1024).map(lambda batch: parse_pixels(batch, shape)).unbatch().cache()
    return variants(batched(parsed, batch_size, epochs).map(scale, AUTOTUNE))


def image_files(
    source: tf.data.Dataset, shape: Sequence[int], batch_size: int, epochs: int, *, resize: bool
) -> Variants:
    def decode(record: tf.Tensor) -> tuple:
        parsed = tf.io.parse_single_example(record, {"image": BYTES, "label": LABEL})
        image = tf.io.decode_image(parsed["image"], shape[2], expand_animations=False)
        image = tf.image.resize(image, shape[:2]) if resize else tf.ensure_shape(image, shape)
        return image, parsed["label"]

    singles = source.shuffle(10_000 + 3 * batch_size).repeat(epochs).map(decode, AUTOTUNE)
    return variants(singles.batch(batch_size).map(scale))


def cropped_photos(path: Path, count: int, batch_size: int, epochs: int | None) -> Variants:
    """The tuned pipeline for `RECIPE`, which decodes only the part that it keeps."""

    def example(record: tf.Tensor) -> tuple:
        parsed = tf.io.parse_single_example(record, {"image": BYTES, "label": LABEL})
        begin, size, _ = tf.image.sample_distorted_bounding_box(
            tf.image.extract_jpeg_shape(parsed["image"]),
            tf.zeros([0, 0, 4]),
            min_object_covered=0,
            area_range=RECIPE.random_crop,
            max_attempts=10,
            use_image_if_no_bounding_boxes=True,
        )
        window = tf.concat([begin[:2], size[:2]], 0)
        image = tf.image.resize(tf.io.decode_and_crop_jpeg(parsed["image"], window, 3), RECIPE.size)
        return tf.image.random_flip_left_right(image) * (1 / 255), parsed["label"]

    source = records([str(path)]).shuffle(count).repeat(epochs)
    return variants(source.map(example, AUTOTUNE).batch(batch_size))


def features(
    source: tf.data.Dataset, specs: dict[str, Any], batch_size: int, epochs: int
) -> Variants:
    parse = lambda batch: tf.io.parse_example(batch, specs)  # noqa: E731
    return variants(batched(source, batch_size, epochs).map(parse, AUTOTUNE))


def compare_all(
    ours: dict[str, tuple[tf.data.Dataset | Callable[[], int], float | None]],
    theirs: Variants,
    count: int,
    *,
    against: str = "tuned tf.data",
    drain: Callable = in_function,
    rounds: int = 5,
) -> list[Result]:
    """Races ours, given with their targets, with every variant of a baseline; the best counts."""
    runners = {name: drain(dataset) for name, dataset in theirs.items()}
    runners |= {what: each if callable(each) else drain(each) for what, (each, _) in ours.items()}
    batches = set()
    times = race({name: lambda f=f: batches.add(f()) for name, f in runners.items()}, rounds)
    if len(batches) != 1:
        raise RuntimeError(f"{list(ours)}: the numbers of batches differ: {batches}")
    best = min(times[name] for name in theirs)
    return [Result(what, against, count, times[what], best, each[1]) for what, each in ours.items()]


def compare(
    what: str, ours: Any, theirs: Variants, count: int, target: float | None = None, **options: Any
) -> Result:
    return compare_all({what: (ours, target)}, theirs, count, **options)[0]


def write_images(path: Path, images: np.ndarray, labels: np.ndarray, compression: str = "") -> None:
    """The tuned loop: one Example, in which only the image and the label change."""
    example = tf.train.Example()
    feature = example.features.feature
    for key, size in zip(["height", "width", "depth"], images.shape[1:], strict=True):
        feature[key].int64_list.value.append(size)
    image_value, label_value = (
        feature["image_raw"].bytes_list.value,
        feature["label"].int64_list.value,
    )
    image_value.append(b"")
    label_value.append(0)
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for image, label in zip(images, labels.tolist(), strict=True):
            image_value[0], label_value[0] = image.tobytes(), label
            writer.write(example.SerializeToString())


def write_rows(path: Path, kinds: dict[str, str], rows: Iterable[Sequence[list]]) -> None:
    """The tuned loop for any features, given as a list of values per key."""
    example = tf.train.Example()
    lists = [getattr(example.features.feature[key], kind).value for key, kind in kinds.items()]
    with tf.io.TFRecordWriter(str(path)) as writer:
        for row in rows:
            for stored, values in zip(lists, row, strict=True):
                del stored[:]
                stored.extend(values)
            writer.write(example.SerializeToString())
