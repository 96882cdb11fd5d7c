"""S3, on moto's server behind a proxy that adds 30 ms to every request.

Both servers share the machine with the program that is timed. That runs in a process of its own,
and its imports are left out.
"""

import contextlib
import functools
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import tfrecord_mnist as tm

from benchmarks.harness import Bench, Case, Result, Timer, run

sys.path.append(str(Path(__file__).parents[2] / "tests"))
import servers

URL = "s3://bucket/data/train.tfrecords"
_PROGRAM = """
import random, sys, time, numpy as np, s3fs, tfrecord_mnist as tm
from tfrecord_mnist.format import protos
tm.Loader, tm.Records, tm.verify
path = sys.argv[1]
{before}
start = time.perf_counter()
{work}
print(time.perf_counter() - start)
"""
_LOADER = "loader = tm.Loader(path, preload=False)"
_EPOCH = "for batch in loader: pass"
_ONE_BY_ONE = """
files = s3fs.S3FileSystem()
for name in files.glob(path.replace(".tfrecords", "*")):
    data = files.cat_file(name)
"""
# It shuffles within each shard only, and checks nothing.
_PARSING = """
    at, examples = 0, []
    while at < len(data):
        length = int.from_bytes(data[at : at + 8], "little")
        found = protos.parse(data[at + 12 : at + 12 + length]).context.by_key
        image, label = found["image_raw"].bytes_list, found["label"].int64_list
        examples.append((image.value[0], label.value[0]))
        at += length + 16
    random.shuffle(examples)
    for at in range(0, len(examples), 128):
        pixels, labels = zip(*examples[at : at + 128])
        images = np.frombuffer(b"".join(pixels), np.uint8).reshape(-1, 32, 32, 3)
        batch = images * np.float32(1 / 255), np.array(labels)
"""


@contextlib.contextmanager
def _bucket(bench: Bench, count: int, shards: int) -> Iterator[tuple[servers.Proxy, int]]:
    """Gives the proxy before a set of 32x32x3 images, also at `bench.path`, and its size."""
    random = np.random.default_rng(0)
    images = random.integers(0, 256, (count, 32, 32, 3), np.uint8)
    written = tm.write_images(bench.path, images, random.integers(0, 10, count), num_shards=shards)
    with servers.moto() as port, servers.proxy(port) as proxy:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            del os.environ[name]
        os.environ.update(servers.s3_environment(proxy.url))
        servers.send(port, "PUT", "/bucket")
        for file in bench.folder.glob("*train*"):
            servers.send(port, "PUT", f"/bucket/data/{file.name}", file.read_bytes())
        yield proxy, written.file_bytes


def _timer(proxy: servers.Proxy, work: str, before: str = "", path: object = URL) -> Timer:
    """Returns a timer of some lines, which begin with an empty cache."""

    def timer() -> float:
        proxy.reset()
        proxy.delay = 0.03
        with tempfile.TemporaryDirectory() as cache:
            os.environ["TFRECORD_MNIST_CACHE"] = cache
            program = _PROGRAM.format(before=before, work=work)
            return float(run([sys.executable, "-c", program, str(path)]))

    return timer


def opening(bench: Bench) -> Result:
    with _bucket(bench, 2048, bench.size(1024, 16)) as (proxy, _):
        (ours := _timer(proxy, "tm.Records(path)"))()
        return bench.race(ours, requests=len(proxy.requests))


def whole(work: str, plain: str, shards: int, bench: Bench) -> Result:
    count, shards = bench.size(50_000), bench.size(shards, 4)
    with _bucket(bench, count, shards) as (proxy, size):
        (ours := _timer(proxy, work))()
        facts = {"requests": len(proxy.requests), "times the set fetched": proxy.bytes_sent / size}
        return bench.race(ours, _timer(proxy, plain), count=count, **facts)


def later_epoch(bench: Bench) -> Result:
    count = bench.size(50_000)
    with _bucket(bench, count, 16) as (proxy, _):
        ours, theirs = (
            _timer(proxy, f"for _ in range(3):\n  {_EPOCH}", f"{_LOADER}\n{_EPOCH}", path)
            for path in (URL, bench.path)
        )
        return bench.race(ours, theirs, count=3 * count)


def uploading(bench: Bench) -> Result:
    count, folder = bench.size(50_000), repr(str(bench.output))
    before = f"import os; data = tm.Records({str(bench.path)!r})[:]; tm.write_images"
    write = "tm.write_images({}, data['image_raw'], data['label'], num_shards=64)"
    plain = f"""
{write.format(f"{folder} + '/train.tfrecords'")}
files = s3fs.S3FileSystem()
for name in os.listdir({folder}):
    files.put_file({folder} + "/" + name, "bucket/plain/" + name)
"""
    with _bucket(bench, count, 1) as (proxy, _):
        ours = _timer(proxy, write.format("path"), before, "s3://bucket/new/train.tfrecords")
        return bench.race(ours, _timer(proxy, plain, before), count=count)


_FIRST, _VERIFY = f"{_LOADER}\n{_EPOCH}", "assert tm.verify(path).ok"
_FETCHING = _ONE_BY_ONE, "s3fs fetching one shard after another, with no parsing"
_SCRIPT = _ONE_BY_ONE + _PARSING, "s3fs and protobuf, one shard after another"
CASES = [
    Case("opening", "Opening 1,024 shards on S3", "", opening),
    *(
        Case(name, f"{what}, {n:,} shards", against, functools.partial(whole, work, plain, n))
        for name, what, work, (plain, against), n in [
            ("first_epoch", "`Loader`'s first epoch from S3", _FIRST, _SCRIPT, 128),
            ("few_shards", "`Loader`'s first epoch from S3", _FIRST, _SCRIPT, 4),
            ("verify", "`verify` on S3", _VERIFY, _FETCHING, 64),
        ]
    ),
    Case("later_epochs", "`Loader`'s later epochs from S3", "the same files on disk", later_epoch),
    Case(
        "uploading", "`write_images` to S3, 64 shards", "writing, then s3fs's `put_file`", uploading
    ),
]
