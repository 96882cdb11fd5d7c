"""Whole commands on people's own data, against the plain scripts, and their memory at ten times."""

import itertools
import os
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image

import tfrecord_mnist as tm

from benchmarks import harness, tables
from benchmarks.harness import Result


def _seconds(ours: Callable[[], list[str]], plain: list[str], rounds: int = 5) -> list[float]:
    """Times both commands. The plain one is slow, so it runs once, on files that ours has read."""
    median = harness.race({"ours": lambda: harness.run(ours())}, rounds)["ours"]
    start = time.perf_counter()
    harness.run(plain)
    return [median, time.perf_counter() - start]


def _write_csv(path: Path, digits: dict[str, np.ndarray], count: int) -> None:
    header = ",".join(["label", *(f"pixel{i}" for i in range(784))])
    table = np.column_stack([digits["label"], digits["image_raw"].reshape(-1, 784)])[:6000]
    lines = [",".join(map(str, row)) + "\n" for row in table.tolist()]
    with path.open("w") as file:
        file.write(header + "\n")
        file.writelines(itertools.islice(itertools.cycle(lines), count))


def _write_cifar(folder: Path, per_file: int) -> None:
    folder.mkdir()
    records = np.random.default_rng(0).integers(0, 256, (per_file, 3073), np.uint8)
    records[:, 0] %= 10
    for name in [*(f"data_batch_{n}.bin" for n in range(1, 6)), "test_batch.bin"]:
        records.tofile(folder / name)


def _link_tenth(source: Path, target: Path) -> None:
    for path in sorted(source.glob("*/*.png"))[::10]:
        (target / path.parent.name).mkdir(parents=True, exist_ok=True)
        os.link(path, target / path.parent.name / path.name)


def _write_image_sources(folder: Path, suffix: str, photos: int) -> None:
    """Writes the PNG files once more beside a table and in a zip file, and some camera photos."""
    pngs, table = folder / f"images{suffix}", folder / f"table{suffix}"
    (table / "images").mkdir(parents=True)
    with (table / "labels.csv").open("w") as file:
        file.write("file,label\n")
        for path in pngs.glob("*/*.png"):
            name = f"{path.name.split('_')[1]}.png"
            os.link(path, table / "images" / name)
            file.write(f"{name},{path.parent.name}\n")
    shutil.make_archive(str(folder / f"packed{suffix}"), "zip", pngs)
    # Smooth shapes under a sensor's noise: 12 megapixels in about 3 MB, as from a camera.
    draw = np.random.default_rng(0)
    shapes = Image.fromarray(draw.integers(0, 240, (150, 200, 3), np.uint8)).resize((4000, 3000))
    noisy = np.asarray(shapes) + draw.integers(0, 12, (3000, 4000, 1), np.uint8)
    Image.fromarray(noisy).save(photo := folder / f"photo{suffix}.jpg", quality=90)
    for number in range(photos):
        (place := folder / f"camera{suffix}" / str(number % 2)).mkdir(parents=True, exist_ok=True)
        os.link(photo, place / f"{number}.jpg")


# The plain script's job, the source with a place for a suffix, its flags, and what it holds.
_IMAGE_SOURCES = [
    ("table", "table{}", [], "PNG files with a table", 60_000),
    ("zip", "packed{}.zip", [], "PNG files in a zip file", 60_000),
    ("camera", "camera{}", ["--max_side", 512], "photos of 12 megapixels, --max_side 512", 200),
]


def _image_source(
    folder: Path, job: str, source: str, flags: list, what: str, count: int
) -> Iterator[Result | str]:
    def convert(suffix: str) -> list[str]:
        places = ["--source", folder / source.format(suffix), "--directory", folder / "out"]
        return harness.command("convert_to_tfrecords", *places, "--overwrite", *flags)

    places = folder / source.format(""), folder / "plain.tfrecords"
    seconds = _seconds(lambda: convert(""), harness.script("plain_sources.py", job, *places), 3)
    few = count < 1000  # Too few for thousands a second, so the row gives seconds.
    title = f"{count} {what}" if few else what
    yield Result(title, "Pillow and TFRecordWriter", 0 if few else count, *seconds, 3)
    peaks = [harness.peak_megabytes(convert(suffix)) for suffix in ("-tenth", "")]
    yield (
        f"- Peak memory for {count // 10:,} {what}: {peaks[0]:.0f} MB; "
        f"for {count:,}: {peaks[1]:.0f} MB."
    )


def measure(folder: Path) -> Iterator[Result | str]:
    tm.convert(folder / "mnist", validation_size=0)
    train, tenth = folder / "mnist" / "train.tfrecords", folder / "tenth.tfrecords"
    digits = tm.Records(train)[:6000]
    tm.write_images(tenth, digits["image_raw"], digits["label"])
    tm.export(train, folder / "images")
    _link_tenth(folder / "images", folder / "images-tenth")
    _write_csv(folder / "csv", digits, 42_000)
    _write_csv(folder / "csv-tenfold", digits, 420_000)
    _write_cifar(folder / "cifar", 10_000)
    _write_cifar(folder / "cifar-tenth", 1_000)
    harness.run(harness.command("python", "-c", "import tensorflow"))  # Into the page cache.
    fresh = (folder / f"export-{number}" for number in itertools.count())

    def convert(source: str) -> list[str]:
        flags = ["--source_type", "csv"] if source.startswith("csv") else []
        places = ["--source", folder / source, "--directory", folder / "out"]
        return harness.command("convert_to_tfrecords", *places, *flags)

    def export(path: Path) -> list[str]:
        return harness.command("tfrecord_mnist", "export", path, "--to", next(fresh))

    for job, what, against, count, target in [
        ("images", "A folder of PNG files", "Pillow and TFRecordWriter", 60_000, 3),
        ("csv", "Kaggle's MNIST CSV", "csv and TFRecordWriter", 42_000, 5),
        ("cifar", "CIFAR-10's binary files", "NumPy and TFRecordWriter", 60_000, 10),
    ]:
        plain = harness.script("plain_sources.py", job, folder / job, folder / "plain.tfrecords")
        seconds = _seconds(lambda job=job: convert(job), plain)
        yield Result(what, against, count, *seconds, target)

    _write_image_sources(folder, "", photos=200)
    _write_image_sources(folder, "-tenth", photos=20)
    for each in _IMAGE_SOURCES:
        yield from _image_source(folder, *each)

    yield from tables.measure(folder, digits, _seconds)

    plain = harness.script("plain_sources.py", "export", train, next(fresh))
    seconds = _seconds(lambda: export(train), plain, rounds=1)
    yield Result("Export to PNG", "TFRecordDataset and Pillow", 60_000, *seconds, 2)

    for what, count, small, large in [
        ("PNG files", 6_000, convert("images-tenth"), convert("images")),
        ("CSV rows", 42_000, convert("csv"), convert("csv-tenfold")),
        ("CIFAR records", 6_000, convert("cifar-tenth"), convert("cifar")),
        ("exported images", 6_000, export(tenth), export(train)),
    ]:
        peaks = [harness.peak_megabytes(command) for command in (small, large)]
        yield (
            f"- Peak memory for {count:,} {what}: {peaks[0]:.0f} MB; "
            f"for {10 * count:,}: {peaks[1]:.0f} MB."
        )
