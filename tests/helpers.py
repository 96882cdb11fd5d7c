"""What many tests share: examples that carry their own number, and TensorFlow's own writer."""

import io
import os
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np


def numbered_images(count, shape=(4, 3, 1)):
    """Returns random images whose first bytes spell their number, as far as they fit."""
    images = np.random.default_rng(count).integers(0, 256, (count, *shape), np.uint8)
    flat = images.reshape(count, -1)
    width = min(4, flat.shape[1])
    flat[:, :width] = np.arange(count, dtype="<u4").view(np.uint8).reshape(count, 4)[:, :width]
    return images


def write_numbered(path, count, shape=(4, 3, 1), **options):
    """Writes `numbered_images`, each labelled with its number, and returns them."""
    import tfrecord_mnist as tm

    images = numbered_images(count, shape)
    tm.write_images(path, images, np.arange(count), **options)
    return images


def tf_feature(value):
    import tensorflow as tf

    values = value if isinstance(value, list) else [value]
    if values and isinstance(values[0], bytes):
        return tf.train.Feature(bytes_list=tf.train.BytesList(value=values))
    if values and isinstance(values[0], float):
        return tf.train.Feature(float_list=tf.train.FloatList(value=values))
    return tf.train.Feature(int64_list=tf.train.Int64List(value=values))


def tf_example(features):
    """Returns a dict of numbers, bytes or lists of them as a serialized tf.train.Example."""
    import tensorflow as tf

    feature = {key: tf_feature(value) for key, value in features.items()}
    example = tf.train.Example(features=tf.train.Features(feature=feature))
    return example.SerializeToString(deterministic=True)


def tf_write(path, records, compression=""):
    """Writes payloads or dicts with TensorFlow's writer, so with no manifest."""
    import tensorflow as tf

    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for record in records:
            writer.write(record if isinstance(record, bytes) else tf_example(record))
    return path


def image_file(pixels, format="PNG", **options):
    from PIL import Image

    file = io.BytesIO()
    Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels).save(
        file, format, **options
    )
    return file.getvalue()


def photos(folder, classes, numbers=range(10), side=6):
    """Fills class folders with images that differ by class and number, and returns the folder."""
    for name in classes:
        (folder / name).mkdir(parents=True, exist_ok=True)
        for number in numbers:
            random = np.random.default_rng([zlib.crc32(name.split("_")[-1].encode()), number])
            pixels = random.integers(0, 256, (side or 5 + number % 3, side or 6, 1), np.uint8)
            (folder / name / f"{number}.png").write_bytes(image_file(pixels))
    return folder


def tinted_photo(path, channel):
    """Saves noise in which one channel is bright. Its size and pixels follow from its name."""
    from PIL import Image

    random = np.random.default_rng([zlib.crc32(path.name.encode()), channel])
    pixels = random.integers(0, 100, (*random.integers(24, 48, 2), 3), np.uint8)
    pixels[..., channel] += 150
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def run_command(name, *arguments, **options):
    """Runs an installed command, or "python", as a user's shell would."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith("TF_CPP")}
    options["env"] = environment | options.get("env", {})
    program = Path(sys.executable).with_name(name)
    return subprocess.run(
        [program, *map(str, arguments)], capture_output=True, text=True, timeout=240, **options
    )


def stripes(count, seed=0):
    """Returns noisy 8x8 colour images, and as labels the channel that has a bright stripe."""
    random = np.random.default_rng(seed)
    images, labels = (
        random.integers(0, 150, (count, 8, 8, 3), np.uint8),
        random.integers(0, 3, count),
    )
    images[np.arange(count), 2:6, :, labels] = 255
    return images, labels


def write_stripes(folder):
    """Writes three small splits that a few steps can learn."""
    import tfrecord_mnist as tm

    for split, count in {"train": 301, "validation": 41, "test": 131}.items():
        names = ["red", "green", "blue"]
        tm.write_images(folder / f"{split}.tfrecords", *stripes(count, count), class_names=names)
    return folder
