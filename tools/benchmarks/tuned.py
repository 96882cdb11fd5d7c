"""The best plain tf.data that we can write for each job, and how two pipelines are raced."""

import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import tensorflow as tf

import tfrecord_mnist as tm
from tfrecord_mnist import limits

from benchmarks.harness import Bench, Result, Timer
from benchmarks.samples import CROP

NAME, CACHED = "tuned tf.data", "tuned tf.data with `cache()`"
AUTOTUNE = tf.data.AUTOTUNE
LABEL = tf.io.FixedLenFeature([], tf.int64)
BYTES = tf.io.FixedLenFeature([], tf.string)
_LEAD_IN_SECONDS, _LEAST_SECONDS, _POLL_SECONDS = 0.05, 0.4, 0.02


@tf.function(autograph=False)
def _advance(iterator: tf.data.Iterator, steps: tf.Tensor) -> tf.Tensor:
    def step(done: tf.Tensor) -> tuple:
        iterator.get_next()
        return (done + 1,)

    return tf.while_loop(lambda done: done < steps, step, (0,), parallel_iterations=1)[0]


def _wait_until_idle() -> float:
    """Returns the seconds for which the process's other threads went on working."""
    start, used = time.perf_counter(), -math.inf
    while time.process_time() - used > _POLL_SECONDS / 10:
        used = time.process_time()
        time.sleep(_POLL_SECONDS)
    return time.perf_counter() - start


def epochs(bench: Bench, endless: tf.data.Dataset, steps: int) -> Timer:
    """Returns a timer of whole epochs from an iterator that has started, as in a long run.

    A pipeline works ahead after its turn. That must neither slow the other side nor count as
    speed, so each turn waits for it to stop, and the next first uses up what it made.
    """
    iterator, worked_ahead = iter(endless), 0.0

    def mean_seconds(steps: int, least_seconds: float) -> float:
        start, calls = time.perf_counter(), 0
        while not calls or time.perf_counter() - start < least_seconds:
            _advance(iterator, tf.constant(steps))
            calls += 1
        return (time.perf_counter() - start) / calls

    def timer() -> float:
        nonlocal worked_ahead
        mean_seconds(max(1, steps // 16), _LEAD_IN_SECONDS + worked_ahead / 2)
        seconds = mean_seconds(steps, 0 if bench.smoke else _LEAST_SECONDS)
        worked_ahead = _wait_until_idle()
        return seconds

    return timer


def variants(dataset: tf.data.Dataset) -> list[tf.data.Dataset]:
    """Returns the pipeline with autotuning and without, since either can be the faster."""
    off = tf.data.Options()
    off.autotune.enabled = False
    off.threading.max_intra_op_parallelism = 1
    return [dataset.prefetch(AUTOTUNE), dataset.prefetch(8).with_options(off)]


def race(
    bench: Bench, ours: tf.data.Dataset, *theirs: tf.data.Dataset, count: int, batch_size: int = 128
) -> Result:
    """Races endless pipelines over a set of `count` records."""
    steps = max(1, count // batch_size)
    pipelines = [ours, *(variant for each in theirs for variant in variants(each))]
    return bench.race(*(epochs(bench, each, steps) for each in pipelines), count=steps * batch_size)


class Plain:
    """Builds the baselines for one set. Their buffer holds as many records as ours."""

    def __init__(self, path: Path, batch_size: int = 128, compression: str | None = None) -> None:
        records = tm.Records(path)
        self.features, self.batch_size = records.info.features, batch_size
        self._capacity = min(10_000 + 3 * batch_size, limits.BUFFER_BYTES // len(records.raw(0)))
        self._files, self._compression = list(records.info.shards), (compression or "").upper()

    def records(self) -> tf.data.Dataset:
        return tf.data.TFRecordDataset(self._files, self._compression, buffer_size=2**18)

    def shuffled(self, source: tf.data.Dataset) -> tf.data.Dataset:
        return source.shuffle(self._capacity).repeat()

    def parse(self, batch: tf.Tensor) -> tuple | dict:
        """Returns uint8 images and labels if the set has raw pixels, and else all features."""
        if "image_raw" not in self.features:
            return tf.io.parse_example(batch, {key: self._spec(key) for key in self.features})
        parsed = tf.io.parse_example(batch, {"image_raw": BYTES, "label": LABEL})
        pixels = tf.io.decode_raw(parsed["image_raw"], tf.uint8)
        return tf.reshape(pixels, [-1, *self.features["image_raw"].shape]), parsed["label"]

    def _spec(self, key: str) -> object:
        if key in ("tokens", "scores"):
            return tf.io.RaggedFeature(tf.int64 if key == "tokens" else tf.float32)
        feature = self.features[key]
        return LABEL if key == "label" else tf.io.FixedLenFeature(feature.shape, tf.float32)

    def finished(self, batch: tf.Tensor) -> tuple | dict:
        return scale(*self.parse(batch)) if "image_raw" in self.features else self.parse(batch)

    def streamed(self, parse: Callable | None = None) -> tf.data.Dataset:
        """Shuffles, batches, and parses each batch at once."""
        batches = self.shuffled(self.records()).batch(self.batch_size)
        return batches.map(parse or self.finished, AUTOTUNE)

    def cached(self) -> list[tf.data.Dataset]:
        """Returns a pipeline that caches records and, unless ragged, one that caches tensors."""
        batches = self.shuffled(self.records().cache()).batch(self.batch_size)
        pipelines = [batches.map(self.finished, AUTOTUNE)]
        if "tokens" not in self.features:
            parsed = self.records().batch(1024).map(self.parse).unbatch().cache()
            batches = self.shuffled(parsed).batch(self.batch_size)
            is_image = "image_raw" in self.features
            pipelines.append(batches.map(scale, AUTOTUNE) if is_image else batches)
        return pipelines

    def image_files(self, shape: Sequence[int], *, resize: bool, cache: bool) -> tf.data.Dataset:
        """Decodes each PNG or JPEG file. A cache holds the results as uint8."""

        def decode(record: tf.Tensor) -> tuple:
            parsed = tf.io.parse_single_example(record, {"image": BYTES, "label": LABEL})
            image = tf.io.decode_image(parsed["image"], shape[2], expand_animations=False)
            image = tf.image.resize(image, shape[:2]) if resize else tf.ensure_shape(image, shape)
            return tf.cast(image, tf.uint8) if cache else image, parsed["label"]

        if cache:
            singles = self.shuffled(self.records().map(decode, AUTOTUNE).cache())
        else:
            singles = self.shuffled(self.records()).map(decode, AUTOTUNE)
        return singles.batch(self.batch_size).map(scale, AUTOTUNE)

    def cropped_photos(self) -> tf.data.Dataset:
        """Does what `CROP` does, without antialiasing. It decodes only the part that it keeps."""

        def example(record: tf.Tensor) -> tuple:
            parsed = tf.io.parse_single_example(record, {"image": BYTES, "label": LABEL})
            begin, size, _ = tf.image.sample_distorted_bounding_box(
                tf.image.extract_jpeg_shape(parsed["image"]),
                tf.zeros([0, 0, 4]),
                min_object_covered=0,
                area_range=CROP.random_crop,
                max_attempts=10,
                use_image_if_no_bounding_boxes=True,
            )
            window = tf.concat([begin[:2], size[:2]], 0)
            image = tf.io.decode_and_crop_jpeg(parsed["image"], window, 3)
            image = tf.image.random_flip_left_right(tf.image.resize(image, CROP.size))
            return image * (1 / 255), parsed["label"]

        return self.shuffled(self.records()).map(example, AUTOTUNE).batch(self.batch_size)


def scale(images: tf.Tensor, labels: tf.Tensor) -> tuple:
    return tf.cast(images, tf.float32) * (1 / 255), labels


def reader(data: tuple | dict) -> Callable[..., tf.data.Dataset]:
    """Returns our call for what `samples.write` makes of that data."""
    return tm.read_features if isinstance(data, dict) else tm.input_fn
