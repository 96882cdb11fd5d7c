"""Files that change under a reader, more shards than descriptors, and leaving mid-epoch."""

import os
import resource

import numpy as np
import pytest

import tfrecord_mnist as tm
from tfrecord_mnist import limits, storage

from helpers import run_command, write_numbered


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)


def overwrite(path):
    with open(path, "r+b") as file:
        file.write(path.with_name("other").read_bytes())


def replace(path):
    os.replace(path.with_name("other"), path)


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("change", [truncate, overwrite, replace, os.remove])
def test_a_file_that_changes_under_records_gives_an_error(path, monkeypatch, change, compression):
    monkeypatch.setattr(limits, "BLOCK_RECORDS", 4)
    images = write_numbered(path, 100, compression=compression)
    tm.write_images(path.with_name("other"), ~images, np.arange(100), compression=compression)
    os.utime(path, (0, 0))  # However coarse the clock, any write now shows.
    records = tm.Records(path)
    readers = [iter(records), records.batches(4, preload=False)]
    for reader in readers:
        next(reader)

    change(path)

    for read in (lambda: records[3], lambda: records[99], records.batches):
        with pytest.raises((tm.DataError, FileNotFoundError)):
            read()
    for reader in readers:
        with pytest.raises((tm.DataError, FileNotFoundError)):
            for each in reader:
                np.testing.assert_array_equal(each["image_raw"], images[each["label"]])


def test_five_thousand_shards_need_no_more_than_1024_descriptors(path, monkeypatch):
    monkeypatch.setattr(storage, "sync", lambda path: None)  # 5,000 of those would take a while.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, hard))
    try:
        write_numbered(path, 5000, num_shards=5000)
        [batch] = tm.Records(path).batches(5000, preload=False)
        [(_, labels)] = tm.input_fn(path, 5000, preload=False)
        verified = tm.verify(path.parent)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))

    assert sorted(batch["label"]) == sorted(labels.numpy()) == list(range(5000))
    assert verified.ok and len(verified.records) == 5000


def test_the_interpreter_exits_cleanly_with_iterators_alive(path):
    write_numbered(path, 200, num_shards=4, compression="gzip")
    script = """
import sys, tfrecord_mnist as tm
records = tm.Records(sys.argv[1])
alive = [iter(records), records.batches(8, num_epochs=None, preload=False)]
alive += [iter(tm.input_fn(sys.argv[1], 8, num_epochs=None, preload=p)) for p in (True, False)]
print(len([next(each) for each in alive]))
"""
    done = run_command("python", "-c", script, path)

    assert (done.returncode, done.stdout) == (0, "4\n")
    assert "Traceback" not in done.stderr and "Exception ignored" not in done.stderr
