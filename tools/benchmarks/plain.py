"""The loops around `TFRecordWriter` that writing and converting are compared with.

`plain.py IDX_FOLDER OUTPUT` converts MNIST, as a whole program.
"""

import csv
import gzip
import io
import sys
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import tensorflow as tf
from PIL import Image

Examples = Iterable[tuple[np.ndarray, int]]


def write_images(path: Path, examples: Examples, compression: str = "") -> None:
    """Reuses one Example, in which only the image and the label change."""
    example = tf.train.Example()
    feature = example.features.feature
    pixels, labels = feature["image_raw"].bytes_list.value, feature["label"].int64_list.value
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for image, label in examples:
            if not labels:
                for key, size in zip(["height", "width", "depth"], [*image.shape, 1], strict=False):
                    feature[key].int64_list.value.append(size)
                pixels.append(b"")
                labels.append(0)
            pixels[0], labels[0] = image.tobytes(), label
            writer.write(example.SerializeToString())


def write_rows(path: Path, kinds: dict[str, str], rows: Iterable[Sequence[Sequence]]) -> None:
    """Does the same for any features, given as a list of values per key."""
    example = tf.train.Example()
    lists = [getattr(example.features.feature[key], kind).value for key, kind in kinds.items()]
    with tf.io.TFRecordWriter(str(path)) as writer:
        for row in rows:
            for stored, values in zip(lists, row, strict=True):
                del stored[:]
                stored.extend(values)
            writer.write(example.SerializeToString())


def _pixels(file: object) -> np.ndarray:
    with Image.open(file) as image:
        return np.asarray(image)


def from_folders(folder: Path) -> Examples:
    for label, each in enumerate(sorted(folder.iterdir())):
        yield from ((_pixels(path), label) for path in each.iterdir())


def from_label_table(folder: Path) -> Examples:
    with open(folder / "labels.csv", newline="") as file:
        for row in csv.DictReader(file):
            yield _pixels(folder / "images" / row["file"]), int(row["label"])


def from_zip(path: Path) -> Examples:
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            if name.endswith(".png"):
                yield _pixels(io.BytesIO(archive.read(name))), int(name.split("/")[-2])


def from_camera(folder: Path) -> Examples:
    """Gives the bytes of JPEG files of at most 512 pixels a side."""
    for path in folder.glob("*/*"):
        with Image.open(path) as image:
            image.thumbnail((512, 512))
            image.save(jpeg := io.BytesIO(), "JPEG", quality=95)
        yield np.frombuffer(jpeg.getvalue(), np.uint8), int(path.parent.name)


def from_jpeg_files(folder: Path) -> Examples:
    """Gives the bytes of the files, each once it has been decoded at its least size."""
    for path in folder.glob("*/*"):
        with Image.open(io.BytesIO(data := path.read_bytes())) as image:
            image.draft(None, (1, 1))
            image.load()
        yield np.frombuffer(data, np.uint8), int(path.parent.name)


def from_csv(path: Path) -> Examples:
    table = np.loadtxt(path, np.uint8, delimiter=",", skiprows=1)
    return zip(table[:, 1:].reshape(-1, 28, 28), table[:, 0].tolist(), strict=True)


def from_cifar(folder: Path) -> Examples:
    for path in folder.iterdir():
        table = np.fromfile(path, np.uint8).reshape(-1, 3073)
        images = np.stack(np.split(table[:, 1:], 3, axis=1), axis=-1).reshape(-1, 32, 32, 3)
        yield from zip(images, table[:, 0].tolist(), strict=True)


def from_npz(path: Path) -> Examples:
    with np.load(path) as arrays:
        return zip(arrays["x_train"], arrays["y_train"].tolist(), strict=True)


def _parquet_rows(path: Path) -> Iterator[dict]:
    return (row for batch in pq.ParquetFile(path).iter_batches(1024) for row in batch.to_pylist())


def from_parquet(path: Path) -> Examples:
    return ((_pixels(io.BytesIO(r["image"]["bytes"])), r["label"]) for r in _parquet_rows(path))


def convert_table(source: Path, target: Path) -> None:
    """Takes columns whose first letter gives their type: x for floats, w for words."""
    types = {"x": ("float_list", float), "w": ("bytes_list", str.encode)}
    with open(source, newline="") as file:
        rows = csv.DictReader(file) if source.suffix == ".csv" else _parquet_rows(source)
        names = rows.fieldnames if source.suffix == ".csv" else pq.read_schema(source).names
        kinds, casts = zip(*(types.get(n[0], ("int64_list", int)) for n in names), strict=True)
        values = ([(cast(v),) for cast, v in zip(casts, r.values(), strict=True)] for r in rows)
        write_rows(target, dict(zip(names, kinds, strict=True)), values)


def convert_mnist(source: Path, output: Path) -> None:
    def load(name: str, header_bytes: int) -> np.ndarray:
        with gzip.open(source / name) as file:
            return np.frombuffer(file.read(), np.uint8, offset=header_bytes)

    for prefix, splits in {
        "train": {"train": slice(5000, None), "validation": slice(5000)},
        "t10k": {"test": slice(None)},
    }.items():
        images = load(f"{prefix}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
        labels = load(f"{prefix}-labels-idx1-ubyte.gz", 8).tolist()
        for split, rows in splits.items():
            examples = zip(images[rows], labels[rows], strict=True)
            write_images(output / f"{split}.tfrecords", examples)


def copy_records(source: Path, target: Path) -> None:
    with tf.io.TFRecordWriter(str(target)) as writer:
        for batch in tf.data.TFRecordDataset(str(source)).batch(1024).as_numpy_iterator():
            for record in batch:
                writer.write(record)


def export(path: Path, folder: Path) -> None:
    batches = tf.data.TFRecordDataset(str(path)).batch(1024).as_numpy_iterator()
    for number, record in enumerate(record for batch in batches for record in batch):
        feature = tf.train.Example.FromString(record).features.feature
        pixels = np.frombuffer(feature["image_raw"].bytes_list.value[0], np.uint8)
        (place := folder / str(feature["label"].int64_list.value[0])).mkdir(exist_ok=True)
        Image.fromarray(pixels.reshape(28, 28)).save(place / f"{number}.png")


if __name__ == "__main__":
    convert_mnist(*map(Path, sys.argv[1:]))
