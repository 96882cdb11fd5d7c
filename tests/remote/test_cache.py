"""The cache of shards: its limit, what it keeps, and several processes at once."""

import gc
import os
import pickle
import subprocess
import sys
import types

import numpy as np
import pytest

import tfrecord_mnist as tm
from tfrecord_mnist.remote import cache as shard_cache
from tfrecord_mnist.store import fetching

from helpers import numbered_images, photos, write_numbered

LIMIT = "TFRECORD_MNIST_CACHE_LIMIT"


def write(path, first=0, num_shards=4):
    """Writes 100 kB of records with the labels from `first` on."""
    images = numbered_images(100, (30, 30, 1))
    tm.write_images(path, images, np.arange(100) + first, num_shards=num_shards)
    return path


def epoch(loader):
    return sorted(label for _, labels in loader for label in labels.tolist())


def copies(cache):
    return sorted(cache.glob("shards/*.shard"))


def shards_fetched(proxy):
    return sorted(r.path.split("-")[-3] for r in proxy.requests if "-of-" in r.path)


def test_a_worker_copies_only_its_shards_and_reuses_them(s3, cache):
    path = write(f"{s3.bucket}/train.tfrecords")
    context = types.SimpleNamespace(
        input_pipeline_id=1, num_input_pipelines=2, num_replicas_in_sync=2
    )

    for expected in (["00002", "00003"], []):
        s3.reset()
        dataset = tm.input_fn(path, 50, preload=False, input_context=context)
        assert epoch(dataset.as_numpy_iterator()) == list(range(50, 100))
        assert shards_fetched(s3) == expected
    assert len(copies(cache)) == 2
    assert (cache / "shards").stat().st_mode & 0o077 == 0


def test_a_set_that_does_not_fit_is_refused_before_the_download(s3, monkeypatch):
    path = write(f"{s3.bucket}/train.tfrecords")
    monkeypatch.setenv(LIMIT, "50 kB")
    s3.reset()

    for read in (tm.input_fn, tm.Loader, lambda path, **more: tm.Records(path).batches(**more)):
        with pytest.raises(OSError, match=f"101 kB.*50 kB.*{LIMIT}"):
            next(iter(read(path, preload=False)))
    assert shards_fetched(s3) == []


def test_finding_the_form_of_image_files_copies_no_shard(s3, tmp_path, cache):
    source = photos(tmp_path, ["cat", "dog"], range(200), side=None)
    size = tm.convert(s3.bucket, source, num_shards=2).splits["train"].file_bytes
    s3.reset()

    loader = tm.Loader(f"{s3.bucket}/train.tfrecords", image_size=4, preload=False)

    assert len(loader) == 3 and copies(cache) == []
    assert sum(r.answer_bytes for r in s3.requests if "-of-" in r.path) < size / 5


def test_a_set_that_does_not_fit_is_still_preloaded_or_read_in_order(memory, monkeypatch, cache):
    path = write(f"{memory}/train.tfrecords")
    monkeypatch.setenv(LIMIT, "0")

    assert epoch(tm.Loader(path)) == list(range(100))
    assert epoch(tm.input_fn(path).as_numpy_iterator()) == list(range(100))
    assert epoch(tm.Loader(path, shuffle=False, preload=False)) == list(range(100))
    assert copies(cache) == []


def test_random_access_without_room_stops_with_the_remedy(memory, monkeypatch):
    records, fresh = map(tm.Records, [write(f"{memory}/train.tfrecords")] * 2)
    monkeypatch.setenv(LIMIT, "0")
    monkeypatch.setattr(fetching, "_MOST_WASTED_BYTES", 50_000)

    assert [records[row]["label"] for row in range(100)] == list(range(100))
    with pytest.raises(OSError, match=f"Random access.*{LIMIT}"):
        [fresh[row] for row in range(0, 100, 25)]


def test_a_limit_that_is_no_size_is_an_error(memory, monkeypatch):
    monkeypatch.setenv(LIMIT, "lots")

    with pytest.raises(ValueError, match=LIMIT):
        tm.Records(write(f"{memory}/a.tfrecords"))[0]


def test_the_longest_unused_copies_make_room_and_those_in_use_stay(memory, monkeypatch, cache):
    monkeypatch.setenv(LIMIT, "250kB")
    paths = [write(f"{memory}/{n}.tfrecords", n, num_shards=1) for n in range(3)]
    first, second, third = (tm.Loader(path, preload=False) for path in paths)
    epoch(first)
    [oldest] = copies(cache)
    os.utime(oldest, (1, 1))
    epoch(second)
    (other := cache / "shards/notes.txt").write_text("mine")

    with pytest.raises(OSError, match="201 kB are in use"):
        epoch(third)
    del first, second
    gc.collect()
    assert shard_cache._leased(shard_cache.folder()) == {}  # As any other process would find.

    assert epoch(third) == list(range(2, 102))
    assert len(copies(cache)) == 2 and not oldest.exists() and other.exists()


def test_a_dataset_keeps_its_copies(memory, monkeypatch):
    monkeypatch.setenv(LIMIT, "150kB")
    dataset = tm.input_fn(write(f"{memory}/a.tfrecords"), preload=False).map(lambda x, y: (x, y))
    gc.collect()

    with pytest.raises(OSError, match="in use"):
        epoch(tm.Loader(write(f"{memory}/b.tfrecords", 1), preload=False))
    assert epoch(dataset.as_numpy_iterator()) == list(range(100))


def test_a_copy_that_was_changed_or_deleted_is_fetched_again(memory, cache):
    path = write(f"{memory}/train.tfrecords")
    epoch(tm.Loader(path))
    changed, deleted, *_ = copies(cache)
    changed.write_bytes(bytes(changed.stat().st_size))
    deleted.unlink()

    assert epoch(tm.Loader(path, preload=False)) == list(range(100))


def test_a_pickled_set_finds_the_copies(s3):
    records = tm.Records(write(f"{s3.bucket}/train.tfrecords"))
    records[:]
    s3.reset()

    assert pickle.loads(pickle.dumps(records))[77]["label"] == 77
    assert s3.requests == []


PROGRAM = """
import multiprocessing, sys, tfrecord_mnist as tm
records = tm.Records(sys.argv[1])
def total(seed):
    return sum(int(b["label"].sum()) for b in records.batches(preload=False, seed=seed))
with multiprocessing.get_context("fork").Pool(3) as pool:
    print(*pool.map(total, range(3), 1), total(3), flush=True)
sys.stdin.read()
"""


def test_processes_share_one_download_and_a_killed_one_frees_its_room(s3, monkeypatch, cache):
    path, other = write(f"{s3.bucket}/a.tfrecords"), write(f"{s3.bucket}/b.tfrecords", 1)
    monkeypatch.setenv(LIMIT, "150kB")
    s3.reset()
    s3.delay = 0.05
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}

    with subprocess.Popen([sys.executable, "-c", PROGRAM, path], **pipes) as process:
        assert process.stdout.readline().split() == [b"4950"] * 4
        assert shards_fetched(s3) == ["00000", "00001", "00002", "00003"]
        with pytest.raises(OSError, match="in use"):
            epoch(tm.Loader(other, preload=False))
        process.kill()

    assert epoch(tm.Loader(other, preload=False)) == list(range(1, 101))
    assert sum(file.stat().st_size for file in cache.glob("shards/*.shard*")) <= 150_000


def test_a_large_download_is_announced(memory, monkeypatch, caplog):
    monkeypatch.setattr(fetching, "_ANNOUNCED_BYTES", 100)
    write_numbered(path := f"{memory}/a.tfrecords", 10)

    epoch(tm.Loader(path)), epoch(tm.Loader(path))

    assert [path in message for message in caplog.messages] == [True]
