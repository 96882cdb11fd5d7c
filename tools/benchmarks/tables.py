"""The part of `sources` that converts Parquet files and general tables."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from imagecodecs import png_encode

from benchmarks import harness
from benchmarks.harness import Result

# The file, the plain script's job, the row's name, what it is against, the count and the target.
SOURCES = [
    ("hub.parquet", "parquet", "Hugging Face's Parquet images", "pyarrow, Pillow", 60_000, 3),
    ("rows.parquet", "rows", "A Parquet table of 12 columns", "pyarrow", 100_000, 3),
    ("rows.csv", "rows", "A CSV table of 12 columns", "csv", 100_000, None),
]


def write_sources(folder: Path, digits: dict[str, np.ndarray], times: int) -> None:
    files = [{"bytes": bytes(png_encode(each)), "path": "a.png"} for each in digits["image_raw"]]
    hub = pa.table({"image": files, "label": digits["label"]})
    pq.write_table(pa.concat_tables([hub] * 10 * times), folder / f"{times}-hub.parquet", 1000)
    chance, count = np.random.default_rng(0), 100_000 * times
    columns = {"label": chance.integers(0, 10, count)}
    columns |= {f"n{i}": chance.integers(0, 10 ** (2 * i + 2), count) for i in range(3)}
    columns |= {f"x{i}": chance.normal(size=count).round(4).astype("f4") for i in range(6)}
    columns |= {f"word{i}": chance.choice(["red", "green", "deep blue"], count) for i in range(2)}
    pq.write_table(pa.table(columns), folder / f"{times}-rows.parquet")
    pyarrow.csv.write_csv(pa.table(columns), folder / f"{times}-rows.csv")


def convert(path: Path, *flags: str) -> list[str]:
    places = ["--source", path, "--directory", path.parent / "tables-out", "--overwrite"]
    return harness.command("convert_to_tfrecords", *places, *flags)


def measure(
    folder: Path, digits: dict[str, np.ndarray], seconds: Callable
) -> Iterator[Result | str]:
    write_sources(folder, digits, 1)
    write_sources(folder, digits, 10)
    for name, job, what, against, count, target in SOURCES:
        small, large = folder / f"1-{name}", folder / f"10-{name}"
        plain = harness.script("plain_sources.py", job, small, folder / "plain.tfrecords")
        taken = seconds(lambda small=small: convert(small), plain)
        yield Result(what, f"{against} and TFRecordWriter", count, *taken, target)
        peaks = [harness.peak_megabytes(convert(path, "--shuffle")) for path in (small, large)]
        yield (
            f"- {what}, shuffled: peak memory for {count:,}: {peaks[0]:.0f} MB; "
            f"for {10 * count:,}: {peaks[1]:.0f} MB."
        )
