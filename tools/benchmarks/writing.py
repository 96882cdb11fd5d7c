"""`write_images` and `write_features`. Ours sync to disk and write a manifest; the loops do not."""

import functools
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import tfrecord_mnist as tm

from benchmarks import fresh, samples, tuned
from benchmarks.harness import Result, race

LOOP = "one reused Example"


def images(
    what: str, folder: Path, data: tuple, target: float, compression: str = "", shards: int = 1
) -> Result:
    ours, theirs, plain = (folder / name for name in ("ours.tfrecords", "theirs", "plain"))

    def write_plain() -> None:
        with open(plain, "wb") as file:
            file.write(data[0].data)
            file.flush()
            os.fsync(file.fileno())

    runners = {
        "ours": functools.partial(
            tm.write_images, ours, *data, compression=compression, num_shards=shards
        ),
        "theirs": lambda: tuned.write_images(theirs, *data, compression),
    }
    times = race(
        runners if compression else runners | {"plain": write_plain},
        3 if compression or len(data[0]) > 100_000 else 7,
        output=folder,
    )
    if compression:
        runners["ours"]()
        note = f"the file is {ours.stat().st_size / theirs.stat().st_size - 1:.0%} larger"
    else:
        note = f"{times['plain'] / times['ours']:.0%} of a plain write and fsync of the pixels"
    note += "; " + fresh.note(runners["ours"], times["theirs"], output=folder)
    near_the_disk = target > 1 and times.get("plain", 0) >= 0.85 * times["ours"]
    seconds = times["ours"], times["theirs"]
    return Result(what, LOOP, len(data[0]), *seconds, target, note, near_the_disk)


def vectors(folder: Path, count: int, size: int, target: float) -> Result:
    data, kinds = samples.vectors(count, size), {"vector": "float_list", "label": "int64_list"}

    def rows() -> Iterator[tuple]:
        return zip(
            map(np.ndarray.tolist, data["vector"]), data["label"][:, None].tolist(), strict=True
        )

    ours = functools.partial(tm.write_features, folder / "ours.tfrecords", data)
    times = race(
        {
            "ours": ours,
            "theirs": lambda: tuned.write_rows(folder / "theirs", kinds, rows()),
        },
        output=folder,
    )
    note = fresh.note(ours, times["theirs"], output=folder)
    what = f"`write_features`, {count:,} x {size} floats"
    return Result(what, LOOP, count, *times.values(), target, note)


def _ragged(folder: Path, count: int) -> Iterator[Result]:
    data = samples.ragged(count)
    dicts = [dict(zip(data, row, strict=True)) for row in zip(*data.values(), strict=True)]
    kinds = {"tokens": "int64_list", "scores": "float_list", "label": "int64_list"}

    def rows() -> Iterator[tuple]:
        return ((a.tolist(), b.tolist(), (c,)) for a, b, c in zip(*data.values(), strict=True))

    ours = {
        form: functools.partial(tm.write_features, folder / "ours.tfrecords", given)
        for form, given in {"columns": data, "dicts": dicts}.items()
    }
    theirs = {"theirs": lambda: tuned.write_rows(folder / "theirs", kinds, rows())}
    times = race(ours | theirs, output=folder)
    for form, call in ours.items():
        note = fresh.note(call, times["theirs"], output=folder)
        what = f"`write_features`, ragged, from {form}"
        yield Result(what, LOOP, count, times[form], times["theirs"], 1, note)


def measure(folder: Path) -> Iterator[Result]:
    yield images("`write_images`, MNIST", folder, samples.mnist(), 4)
    yield images("`write_images`, MNIST, 64 shards", folder, samples.mnist(), 4, shards=64)
    tenfold = tuple(np.concatenate([each] * 10) for each in samples.mnist())
    yield images("`write_images`, ten times MNIST, 64 shards", folder, tenfold, 4, shards=64)
    yield images("`write_images`, MNIST, gzip", folder, samples.mnist(), 8, "GZIP")
    yield vectors(folder, 200_000, 128, 4)
    yield vectors(folder, 500_000, 8, 4)
    yield from _ragged(folder, 100_000)
