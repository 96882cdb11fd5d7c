"""stream.py SPLIT BATCH_SIZE...: the seconds that we and tuned tf.data take to stream a set.

Each side is timed over whole epochs of one iterator that has started, as in a long training run.
"""

import json
import sys
from pathlib import Path

import tensorflow as tf

import tfrecord_mnist as tm
from tfrecord_mnist import limits

sys.path.insert(0, str(Path(__file__).parents[2]))
from benchmarks import tuned

SPECS = {
    "vector": tf.io.FixedLenFeature([128], tf.float32),
    "tokens": tf.io.RaggedFeature(tf.int64),
    "scores": tf.io.RaggedFeature(tf.float32),
    "label": tuned.LABEL,
}
_LEAST_SECONDS = 0.6


def pipelines(path: str, batch_size: int) -> list[tf.data.Dataset]:
    """Returns ours, and the variants of the baseline with a buffer of the same capacity."""
    records = tm.Records(path)
    features, paths = records.info.features, list(records.info.shards)
    with open(paths[0], "rb") as file:
        source = tuned.records(paths, "GZIP" * (file.read(3) == b"\x1f\x8b\x08"))
    capacity = min(10_000 + 3 * batch_size, limits.BUFFER_BYTES // len(records.raw(0)))
    batches = source.shuffle(capacity).repeat().batch(batch_size)
    if "image_raw" in features:
        read, shape = tm.input_fn, features["image_raw"].shape
        parse = lambda batch: tuned.scale(*tuned.parse_pixels(batch, shape))  # noqa: E731
    else:
        read, specs = tm.read_features, {key: SPECS[key] for key in features}
        parse = lambda batch: tf.io.parse_example(batch, specs)  # noqa: E731
    theirs = tuned.variants(batches.map(parse, tuned.AUTOTUNE))
    return [read(path, batch_size, num_epochs=None, preload=False), *theirs.values()]


def main(path: str, *sizes: str) -> None:
    count = sum(tm.verify(path).records.values())  # This also brings it into the page cache.
    for size in map(int, sizes):
        steps = count // size
        means = [tuned.epoch_seconds(each, steps, _LEAST_SECONDS) for each in pipelines(path, size)]
        print(json.dumps([size, means[0], min(means[1:]), steps * size]))


if __name__ == "__main__":
    main(*sys.argv[1:])
