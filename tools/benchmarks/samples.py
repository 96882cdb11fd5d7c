"""The data that the benchmarks run on."""

import io
import random
from pathlib import Path

import numpy as np
from PIL import Image

import tfrecord_mnist as tm

MNIST_SHAPE = (28, 28, 1)


def mnist() -> tuple[np.ndarray, np.ndarray]:
    """Returns the 60,000 training images and their labels."""
    train = tm.read_data_sets(
        "/nonexistent", dtype=np.uint8, reshape=False, validation_size=0
    ).train
    return train.images, train.labels.astype(np.int64)


def noise(count: int, shape: tuple[int, ...], classes: int = 1000) -> tuple[np.ndarray, np.ndarray]:
    draw = np.random.default_rng(0)
    return draw.integers(0, 256, (count, *shape), np.uint8), draw.integers(0, classes, count)


def _file(image: Image.Image, kind: str) -> bytes:
    file = io.BytesIO()
    image.save(file, kind, quality=90)
    return file.getvalue()


def write_pngs(path: Path, count: int) -> None:
    images, labels = mnist()
    files = [_file(Image.fromarray(image[..., 0]), "PNG") for image in images[:count]]
    tm.write_features(path, {"image": files, "label": labels[:count]})


def write_photos(path: Path, count: int) -> None:
    """Writes JPEG files of about 500 x 375: smooth noise, which compresses like a photo."""
    sizes = [(500 - 3 * n, 375 + 2 * n) for n in range(20)]
    files = [
        _file(Image.fromarray(pixels).resize(size, Image.Resampling.BICUBIC), "JPEG")
        for pixels, size in zip(noise(20, (45, 60, 3))[0], sizes, strict=True)
    ]
    tm.write_features(
        path, {"image": [files[n % 20] for n in range(count)], "label": np.arange(count) % 7}
    )


def write_in_mixed_key_order(path: Path, images: np.ndarray, labels: np.ndarray) -> None:
    import tensorflow as tf

    def entry(key: str, **value: dict) -> bytes:
        return tf.train.Features(feature={key: value}).SerializeToString()

    sizes = [
        entry(k, int64_list={"value": [v]})
        for k, v in zip(["height", "width", "depth"], MNIST_SHAPE, strict=True)
    ]
    shuffle = random.Random(0).shuffle
    with tf.io.TFRecordWriter(str(path)) as writer:
        for image, label in zip(images, labels.tolist(), strict=True):
            entries = [
                *sizes,
                entry("label", int64_list={"value": [label]}),
                entry("image_raw", bytes_list={"value": [image.tobytes()]}),
            ]
            shuffle(entries)
            # One bytes value has the tag and length that wrap an Example's features.
            writer.write(tf.train.BytesList(value=[b"".join(entries)]).SerializeToString())


def vectors(count: int, size: int) -> dict[str, np.ndarray]:
    draw = np.random.default_rng(0)
    return {
        "vector": draw.random((count, size), np.float32),
        "label": draw.integers(0, 1000, count),
    }


def ragged(count: int) -> dict[str, list]:
    """Returns 1 to 40 token numbers, 0 to 8 scores and a label per example."""
    draw = np.random.default_rng(0)
    return {
        "tokens": [draw.integers(0, 30_000, size) for size in draw.integers(1, 41, count)],
        "scores": [draw.random(size, np.float32) for size in draw.integers(0, 9, count)],
        "label": draw.integers(0, 10, count).tolist(),
    }
