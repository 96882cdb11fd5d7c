"""The scripts that a user would write: plain_sources.py JOB SOURCE TARGET"""

import csv
import os
import sys

import numpy as np
import tensorflow as tf


def write(examples, path):
    def number(value):
        return tf.train.Feature(int64_list=tf.train.Int64List(value=[value]))

    with tf.io.TFRecordWriter(path) as writer:
        for image, label in examples:
            height, width, depth = np.atleast_3d(image).shape
            pixels = tf.train.BytesList(value=[image.tobytes()])
            feature = {
                "height": number(height),
                "width": number(width),
                "depth": number(depth),
                "label": number(label),
                "image_raw": tf.train.Feature(bytes_list=pixels),
            }
            example = tf.train.Example(features=tf.train.Features(feature=feature))
            writer.write(example.SerializeToString())


def from_images(folder):
    from PIL import Image

    for label, name in enumerate(sorted(os.listdir(folder))):
        for file in sorted(os.listdir(os.path.join(folder, name))):
            with Image.open(os.path.join(folder, name, file)) as image:
                yield np.asarray(image), label


def from_table(folder):
    from PIL import Image

    with open(os.path.join(folder, "labels.csv"), newline="") as file:
        for row in csv.DictReader(file):
            with Image.open(os.path.join(folder, "images", row["file"])) as image:
                yield np.asarray(image), int(row["label"])


def from_zip(path):
    import zipfile

    from PIL import Image

    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            if name.endswith(".png"):
                with archive.open(name) as file, Image.open(file) as image:
                    yield np.asarray(image), int(name.split("/")[-2])


def from_camera(folder):
    import io

    from PIL import Image

    for label, name in enumerate(sorted(os.listdir(folder))):
        for file in sorted(os.listdir(os.path.join(folder, name))):
            with Image.open(os.path.join(folder, name, file)) as image:
                image.thumbnail((512, 512))
                image.save(jpeg := io.BytesIO(), "JPEG", quality=95)
            yield np.frombuffer(jpeg.getvalue(), np.uint8), label


def from_csv(path):
    with open(path, newline="") as file:
        rows = csv.reader(file)
        next(rows)
        for row in rows:
            yield np.array(row[1:], np.uint8).reshape(28, 28), int(row[0])


def from_cifar(folder):
    for name in sorted(os.listdir(folder)):
        with open(os.path.join(folder, name), "rb") as file:
            while record := file.read(3073):
                planes = np.frombuffer(record, np.uint8, offset=1).reshape(3, 32, 32)
                yield planes.transpose(1, 2, 0), record[0]


def from_parquet(path):
    import io

    import pyarrow.parquet as pq
    from PIL import Image

    for batch in pq.ParquetFile(path).iter_batches(1024):
        for row in batch.to_pylist():
            yield np.asarray(Image.open(io.BytesIO(row["image"]["bytes"]))), row["label"]


def write_rows(source, target):
    import pyarrow.parquet as pq

    def feature(name, value):
        if name.startswith("x"):
            return tf.train.Feature(float_list=tf.train.FloatList(value=[float(value)]))
        if name.startswith("word"):
            return tf.train.Feature(bytes_list=tf.train.BytesList(value=[value.encode()]))
        return tf.train.Feature(int64_list=tf.train.Int64List(value=[int(value)]))

    with open(source, newline="") as file, tf.io.TFRecordWriter(target) as writer:
        if source.endswith(".csv"):
            rows = csv.DictReader(file)
        else:
            batches = pq.ParquetFile(source).iter_batches(1024)
            rows = (row for batch in batches for row in batch.to_pylist())
        for row in rows:
            features = tf.train.Features(feature={k: feature(k, v) for k, v in row.items()})
            writer.write(tf.train.Example(features=features).SerializeToString())


def export(path, folder):
    from PIL import Image

    for number, record in enumerate(tf.data.TFRecordDataset(path).as_numpy_iterator()):
        feature = tf.train.Example.FromString(record).features.feature
        label = feature["label"].int64_list.value[0]
        pixels = np.frombuffer(feature["image_raw"].bytes_list.value[0], np.uint8)
        os.makedirs(os.path.join(folder, str(label)), exist_ok=True)
        Image.fromarray(pixels.reshape(28, 28)).save(f"{folder}/{label}/{number}.png")


if __name__ == "__main__":
    job, source, target = sys.argv[1:]
    if job == "export":
        export(source, target)
    elif job == "rows":
        write_rows(source, target)
    elif job == "parquet":
        write(from_parquet(source), target)
    elif job in ("table", "zip", "camera"):
        write({"table": from_table, "zip": from_zip, "camera": from_camera}[job](source), target)
    else:
        write({"images": from_images, "csv": from_csv, "cifar": from_cifar}[job](source), target)
