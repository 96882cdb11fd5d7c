"""Where the time goes in the cases that miss their target. TensorFlow's part needs Linux's perf."""

import collections
import cProfile
import os
import pstats
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import tfrecord_mnist as tm

from benchmarks import samples, tuned
from benchmarks.harness import Result, run
from benchmarks.reading import RAGGED_SPECS

# Each kind of work, by the names of its native functions. The first match counts.
_NATIVE = {
    "TensorFlow's CRC": r"crc_internal",
    "inflating": r"inflate|adler|crc32_z|^crc32",
    "decoding JPEG": r"jsimd|jpeg|decode_mcu|decompress_|sep_upsample|h2v[12]_|ycc_",
    "resizing": r"[Rr]esize",
    "copying": r"memmove|memcpy|_copy_to_iter|memset",
    "allocating": r"malloc|_int_free|cfree|memalign|unlink_chunk|post_alloc|_pages|page_fault",
    "parsing": r"example::|Varint|Parse",
    "scaling to float": r"TensorMap<Eigen::Tensor<float|[Dd]equantize|dnnl",
    "switching threads": r"task_switch|spin_unlock|futex|ThreadPoolTempl|RunQueue|Mutex",
    "Python": r"^_?Py|pybind",
}
# Likewise for Python's functions, with all that they call. None of them calls another.
_PYTHON = {
    "tracing functions": r"^trace$",
    "copying the set into TensorFlow": r"^convert_to_eager_tensor$",
    "loading the set": r"^(load_table|_payloads)$",
    "reading a file without a manifest": r"^scan$",
    "`pread`": r"posix\.pread>",
    "`fsync`": r"posix\.fsync>",
    "encoding": r"^encode$",
    "the manifest": r"^dumps$",
    "waiting for batches": r"^iterator_get_next$",
    "making Python objects of batches": r"^from_compatible_tensor_list$",
    "gathering rows": r"^_gathered$",
}


def _shares(seconds: dict[str, float], total: float) -> str:
    largest = sorted(seconds.items(), key=lambda item: -item[1])
    return ", ".join(f"{kind} {part / total:.0%}" for kind, part in largest if part > total / 25)


def _native(job: Callable[[], object], folder: Path) -> str:
    if not shutil.which("perf"):
        return "`perf` is not installed"
    job()
    output = str(folder / "perf.data")
    record = ["perf", "record", "-q", "-o", output, "-p", str(os.getpid()), "--", "sleep", "4"]
    with subprocess.Popen(record) as recorder:
        while recorder.poll() is None:
            job()
    report = run(["perf", "report", "-i", output, "--stdio", "--sort", "symbol", "-n"])
    counts: collections.Counter = collections.Counter()
    for count, name in re.findall(r"^ +[\d.]+% +(\d+) +\[.\] (.*)", report, re.MULTILINE):
        kind = next((kind for kind, names in _NATIVE.items() if re.search(names, name)), "")
        counts[kind] += int(count)
    return _shares({kind: count for kind, count in counts.items() if kind}, counts.total())


def _python(job: Callable[[], object], times: int = 3) -> str:
    job()
    profile = cProfile.Profile()
    profile.runcall(lambda: [job() for _ in range(times)])
    stats = pstats.Stats(profile)
    seconds = {
        kind: max(
            (row[3] for (_, _, name), row in stats.stats.items() if re.search(names, name)),
            default=0,
        )
        for kind, names in _PYTHON.items()
    }
    return _shares(seconds, stats.total_tt)


def _ceiling(what: str, path: Path, compression: str, plain: Callable) -> Result:
    """Times TensorFlow's reader with nothing behind it, which no pipeline on one file can beat."""
    source = tuned.records([str(path)], compression)
    alone = tuned.in_function(tuned.variants(source.repeat(3).batch(1024))[" untuned"])
    theirs = plain(source)
    batches = tuned.in_function(theirs[" untuned"])()
    what = f"`TFRecordDataset.batch` alone, {what}"
    return tuned.compare(what, lambda: alone() and batches, theirs, 3 * len(tm.Records(path)))


def measure(folder: Path) -> Iterator[Result | str]:
    names = "mnist", "gzip", "colour", "tiny", "ragged", "photos", "hundred", "foreign"
    mnist, gzip, colour, tiny, ragged, photos, hundred, foreign = (folder / name for name in names)
    digits, noise = samples.mnist(), samples.noise(50_000, (32, 32, 3))
    tm.write_images(mnist, *digits)
    tm.write_images(gzip, *digits, compression="gzip")
    tm.write_images(colour, *noise)
    tm.write_images(tiny, *samples.noise(10**6, (8, 8, 1)))
    tm.write_features(ragged, samples.ragged(200_000))
    samples.write_photos(photos, 1000)
    samples.write_in_mixed_key_order(foreign, *digits)
    tm.write_images(large := folder / "large", *samples.noise(2000, (224, 224, 3)))
    one_by_one = tuned.records([str(mnist)]).map(tm.decode_example, tuned.AUTOTUNE)
    few = digits[0][:100], np.arange(100) % 10
    tm.write_images(hundred, *few)

    def images(shape: tuple) -> Callable:
        return lambda source: tuned.raw_images(source, shape, 128, 3)

    yield _ceiling("MNIST", mnist, "", images(samples.MNIST_SHAPE))
    yield _ceiling("MNIST, gzip", gzip, "GZIP", images(samples.MNIST_SHAPE))
    yield _ceiling("32x32x3", colour, "", images((32, 32, 3)))
    yield _ceiling("ragged", ragged, "", lambda s: tuned.features(s, RAGGED_SPECS, 128, 3))

    def epochs(path: Path, **options: object) -> Callable[[], int]:
        return lambda: sum(1 for _ in tm.Records(path).batches(**options))

    yield "| Case | Shares of the time |\n|---|---|"
    for what, dataset in {
        "Streamed MNIST": tm.input_fn(mnist, preload=False, num_epochs=5),
        "Streamed MNIST, gzip": tm.input_fn(gzip, preload=False, num_epochs=3),
        "Streamed 32x32x3": tm.input_fn(colour, preload=False, num_epochs=3),
        "Streamed 224x224x3": tm.input_fn(large, preload=False),
        "Streamed ragged features": tm.read_features(ragged, preload=False),
        "Streamed JPEG photos": tm.input_fn(photos, preload=False, image_size=224),
        "Preloaded 32x32x3, batch 1024": tm.input_fn(colour, 1024, num_epochs=5),
        "`decode_example`": tuned.variants(one_by_one.batch(128))[" untuned"],
    }.items():
        yield f"| {what} | {_native(tuned.in_function(dataset), folder)} |"
    for what, job in {
        "The first batch of MNIST, preloaded": lambda: next(iter(tm.input_fn(mnist))),
        "The first batch of MNIST, streamed": lambda: next(iter(tm.input_fn(mnist, preload=False))),
        "One epoch, no manifest, from the call": lambda: tuned.in_python(tm.input_fn(foreign))(),
        "One epoch, ragged, from the call": lambda: tuned.in_python(tm.read_features(ragged))(),
        "Preloaded MNIST, Python loop": tuned.in_python(tm.input_fn(mnist, num_epochs=5)),
        "`Records.batches`, MNIST, 10 epochs": epochs(mnist, num_epochs=10),
        "`Records.batches`, 32x32x3, 5 epochs": epochs(colour, num_epochs=5),
        "`Records.batches`, a million 8x8x1": epochs(tiny),
        "`Records.batches`, not preloaded": epochs(mnist, preload=False),
        "`write_images`, 100 records": lambda: tm.write_images(hundred, *few),
        "`write_images`, 64 shards": lambda: tm.write_images(
            folder / "many", *noise, num_shards=64
        ),
    }.items():
        yield f"| {what} | {_python(job)} |"
