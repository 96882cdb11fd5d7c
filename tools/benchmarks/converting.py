"""`convert` for each kind of source, and `export`. No side's imports are timed, unless stated."""

import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

import tfrecord_mnist as tm
from tfrecord_mnist.sources import idx

from benchmarks import plain, samples
from benchmarks.harness import Bench, Case, Result, command, peak_memory, run, timed


def _folders(folder: Path, count: int) -> Path:
    return samples.write_class_folders(folder / "digits", samples.pngs(count), ".png")


def _label_table(folder: Path, count: int) -> Path:
    (images := folder / "table" / "images").mkdir(parents=True)
    lines = ["file,label"]
    for path in list(_folders(folder, count).glob("*/*")):
        lines.append(f"{path.rename(images / path.name).name},{path.parent.name}")
    images.with_name("labels.csv").write_text("\n".join(lines))
    return images.parent


def _zip(folder: Path, count: int) -> Path:
    return Path(shutil.make_archive(str(folder / "packed"), "zip", _folders(folder, count)))


def _photos(folder: Path, count: int) -> Path:
    return samples.write_class_folders(folder / "photos", samples.photos(count), ".jpg")


def _camera(folder: Path, count: int) -> Path:
    return samples.write_class_folders(folder / "photos", samples.camera_photos(count), ".jpg")


def _csv(folder: Path, count: int) -> Path:
    images, labels = samples.mnist(count)
    columns = {f"pixel{n}": each for n, each in enumerate(images.reshape(count, -1).T)}
    pyarrow.csv.write_csv(pa.table({"label": labels} | columns), folder / "train.csv")
    return folder / "train.csv"


def _cifar(folder: Path, count: int) -> Path:
    (folder := folder / "cifar").mkdir()
    records, labels = samples.noise(count // 6, (3073,))
    records[:, 0] = labels
    for name in [*(f"data_batch_{n}.bin" for n in range(1, 6)), "test_batch.bin"]:
        records.tofile(folder / name)
    return folder


def _npz(folder: Path, count: int) -> Path:
    images, labels = samples.mnist(count)
    np.savez(folder / "digits.npz", x_train=images, y_train=labels)
    return folder / "digits.npz"


def _parquet_images(folder: Path, count: int) -> Path:
    data = samples.pngs(count)
    data["image"] = [{"bytes": each, "path": "a.png"} for each in data["image"]]
    pq.write_table(pa.table(data), folder / "train.parquet", 1000)
    return folder / "train.parquet"


def _table(count: int) -> pa.Table:
    draw = np.random.default_rng(0)
    columns = {"label": draw.integers(0, 10, count)}
    columns |= {f"n{i}": draw.integers(0, 10 ** (2 * i + 2), count) for i in range(3)}
    columns |= {f"x{i}": draw.normal(size=count).round(4).astype("f4") for i in range(6)}
    columns |= {f"word{i}": draw.choice(["red", "green", "deep blue"], count) for i in range(2)}
    return pa.table(columns)


def _parquet_table(folder: Path, count: int) -> Path:
    pq.write_table(_table(count), folder / "rows.parquet")
    return folder / "rows.parquet"


def _csv_table(folder: Path, count: int) -> Path:
    pyarrow.csv.write_csv(_table(count), folder / "rows.csv")
    return folder / "rows.csv"


def _records(folder: Path, count: int) -> Path:
    samples.write(folder / "train.tfrecords", samples.mnist(count))
    return folder / "train.tfrecords"


def _images(read: Callable[[Path], plain.Examples]) -> Callable[[Path, Path], None]:
    return lambda source, target: plain.write_images(target, read(source))


def _case(
    name: str, what: str, reader: str, make: Callable, theirs: Callable, count: int, **options: int
) -> Case:
    def measure(bench: Bench) -> Result:
        size = bench.size(count, least=12)
        source = make(bench.folder, size)
        flags = [f"--{key}={value}" for key, value in options.items()]
        places = ["--source", source, "--directory", bench.folder / "once"]
        memory = peak_memory(command("convert_to_tfrecords", *places, *flags))
        ours = timed(tm.convert, bench.output, source, **options)
        loop = timed(theirs, source, bench.output / "plain")
        return bench.race(ours, loop, count=size, **memory)

    return Case(name, f"Converting {what}", f"{reader} and a `TFRecordWriter` loop", measure)


def _mnist(bench: Bench) -> Result:
    theirs = timed(plain.convert_mnist, Path(idx.BUNDLED), bench.output)
    return bench.race(timed(tm.convert, bench.output), theirs)


def _whole_command(bench: Bench) -> Result:
    ours = command("convert_to_tfrecords", "--directory", bench.output)
    theirs = command("python", "-I", plain.__file__, idx.BUNDLED, bench.output)
    return bench.race(timed(run, ours), timed(run, theirs), **peak_memory(ours))


def _export(bench: Bench) -> Result:
    path = _records(bench.folder, count := bench.size(10_000))
    ours, theirs = (timed(each, path, bench.output) for each in (tm.export, plain.export))
    return bench.race(ours, theirs, count=count)


# fmt: off
CASES = [
    Case("mnist", "Converting MNIST", "gzip and a `TFRecordWriter` loop", _mnist),
    Case("command", "The whole command `convert_to_tfrecords` on MNIST",
         "a script, most of whose time is TensorFlow's import", _whole_command),
    _case("png", "30,000 small PNG files", "Pillow", _folders, _images(plain.from_folders), 30_000),
    _case("png_tiny", "100 small PNG files", "Pillow", _folders, _images(plain.from_folders), 100),
    _case("labels", "20,000 PNG files with a table of labels", "Pillow", _label_table,
          _images(plain.from_label_table), 20_000),
    _case("zip", "20,000 PNG files in a zip file", "Pillow", _zip, _images(plain.from_zip), 20_000),
    _case("photos", "2,000 JPEG files of 500x375, each checked", "Pillow on one core", _photos,
          _images(plain.from_jpeg_files), 2000),
    _case("camera", "12-megapixel photos with `--max_side 512`", "Pillow on one core", _camera,
          _images(plain.from_camera), 32, max_side=512),
    _case("csv", "Kaggle's MNIST CSV", "`np.loadtxt`", _csv, _images(plain.from_csv), 42_000),
    _case("cifar", "CIFAR-10's binary files", "NumPy", _cifar, _images(plain.from_cifar), 60_000),
    _case("npz", "MNIST from npz", "NumPy", _npz, _images(plain.from_npz), 60_000),
    _case("parquet_images", "20,000 PNG files in Parquet", "pyarrow, Pillow", _parquet_images,
          _images(plain.from_parquet), 20_000),
    _case("parquet_table", "a Parquet table of 12 columns", "pyarrow", _parquet_table,
          plain.convert_table, 100_000),
    _case("csv_table", "a CSV table of 12 columns", "`csv`", _csv_table, plain.convert_table,
          100_000),
    _case("reshard", "TFRecords to 8 shards", "`TFRecordDataset`", _records, plain.copy_records,
          120_000, num_shards=8),
    Case("export", "`export` of 10,000 digits to PNG", "`TFRecordDataset` and Pillow", _export),
]
# fmt: on
