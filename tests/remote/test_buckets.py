"""Publishing without a rename or a lock."""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tfrecord_mnist as tm
from tfrecord_mnist import storage
from tfrecord_mnist.remote import driver
from tfrecord_mnist.store import committing

from helpers import numbered_images


class Killed(BaseException):
    pass


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(committing, "_PATIENCE_SECONDS", 0)


def write(path, label, num_shards=2):
    tm.write_images(path, numbered_images(12), np.full(12, label), num_shards=num_shards)


def outcome(path):
    try:
        return tuple(tm.Records(path)[:]["label"].tolist())
    except (tm.DataError, FileNotFoundError):
        return "refused"


def killed_after(count, action):
    """Runs an action in which only so many changes reach the store. Tells whether it ended."""
    changes, lock = itertools.count(), threading.Lock()

    def dying(function):
        def call(*arguments, **options):
            with lock:
                if next(changes) >= count:
                    raise Killed
            return function(*arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in ("write", "upload", "copy", "remove"):
            patch.setattr(driver, name, dying(getattr(driver, name)))
        try:
            action()
        except Killed:
            return False
    return True


def test_shards_go_up_in_parallel_and_the_manifest_last(s3):
    s3.delay = 0.02
    write(f"{s3.bucket}/train.tfrecords", 1, num_shards=6)

    puts = [r.path.rpartition("/")[2] for r in s3.requests if r.method == "PUT"]
    assert puts[-1] == "_train.manifest.json"
    s3.reset()
    s3.fault = lambda r: (403, "AccessDenied") if r.method == "PUT" else None
    s3.delay = 0.2
    with pytest.raises(PermissionError):
        write(f"{s3.bucket}/train.tfrecords", 2, num_shards=6)
    assert s3.most_at_once > 1  # Nothing but uploads has run side by side.
    s3.reset()
    assert outcome(f"{s3.bucket}/train.tfrecords") == (1,) * 12


@pytest.mark.usefixtures("impatient")
@pytest.mark.parametrize("old_shards", [0, 2, 3])
def test_killed_at_any_point_it_leaves_the_old_set_the_new_or_a_refusal(memory, old_shards):
    seen = []
    for count in itertools.count():
        path = f"{memory}/{count}/train.tfrecords"
        if old_shards:
            write(path, 1, old_shards)
        ended = killed_after(count, lambda path=path: write(path, 2))
        seen.append(outcome(path))
        write(path, 3, num_shards=1)
        assert outcome(path) == (3,) * 12
        assert storage.list_folder(f"{memory}/{count}") == [
            "_train.manifest.json",
            "train.tfrecords",
        ]
        if ended:
            break

    old = [(1,) * 12] if old_shards else []
    assert [each for each, _ in itertools.groupby(seen)] == [*old, "refused", (2,) * 12]


@pytest.mark.usefixtures("impatient")
def test_resharding_in_place_loses_nothing_when_killed(memory):
    for count in itertools.count():
        write(f"{(folder := f'{memory}/{count}')}/train.tfrecords", 1, num_shards=3)
        ended = killed_after(count, lambda at=folder: tm.convert(at, at, num_shards=2))
        tm.convert(folder, folder, num_shards=2)
        assert outcome(folder) == (1,) * 12
        if ended:
            break
    assert count > 8


def test_runs_that_write_other_splits_to_one_folder_all_succeed(s3):
    paths = [f"{s3.bucket}/part{number}.tfrecords" for number in range(5)]

    with ThreadPoolExecutor(5) as threads:
        list(threads.map(write, paths, range(5)))

    assert list(map(outcome, paths)) == [(number,) * 12 for number in range(5)]
    assert len(storage.list_folder(s3.bucket)) == 15


def test_a_run_that_another_overtakes_stops_and_changes_nothing(memory, monkeypatch):
    path, upload = f"{memory}/train.tfrecords", driver.upload

    def overtaken(*arguments):
        upload(*arguments)
        monkeypatch.setattr(driver, "upload", upload)
        write(path, 2)

    monkeypatch.setattr(driver, "upload", overtaken)

    with pytest.raises(tm.DataError, match="another run"):
        write(path, 1, num_shards=1)
    assert outcome(path) == (2,) * 12


def test_a_rivals_files_are_removed_only_while_it_cannot_publish(memory, monkeypatch):
    path, remove, marked = f"{memory}/train.tfrecords", driver.remove, []
    killed_after(2, lambda: write(path, 1))
    [rival] = storage.list_folder(memory)

    def noting(url):
        if rival in url:
            marked.append(storage.exists(f"{memory}/_updating.json"))
        remove(url)

    monkeypatch.setattr(driver, "remove", noting)
    write(path, 2)

    assert marked == [True, True]


def test_a_living_runs_marker_is_waited_for(memory, monkeypatch):
    copy, copying, copiers = driver.copy, threading.Event(), set()

    def slowly(source, target):
        if "train" in target:
            copiers.add((source, len(copiers)))
            copying.set()
            time.sleep(0.1)
        copy(source, target)

    monkeypatch.setattr(driver, "copy", slowly)
    with ThreadPoolExecutor(1) as thread:
        first = thread.submit(write, f"{memory}/train.tfrecords", 1, 1)
        copying.wait()
        write(f"{memory}/test.tfrecords", 2)
        first.result()

    assert len(copiers) == 2  # The shard and the manifest, once each.


@pytest.mark.usefixtures("impatient")
def test_a_marker_whose_files_are_not_all_staged_changes_nothing(memory):
    write(path := f"{memory}/train.tfrecords", 1)
    killed_after(4, lambda: write(path, 2))
    assert outcome(path) == "refused"
    storage.remove(*storage.glob(f"{memory}/_staging-*/train-00001*"))

    write(f"{memory}/test.tfrecords", 3)

    assert outcome(path) == (1,) * 12


def test_doubled_slashes_mean_what_they_do_in_a_path(s3):
    write(f"{s3.bucket}//a/./b//train.tfrecords", 1)

    assert outcome(f"{s3.bucket}/a/b") == (1,) * 12


def test_beam_writes_to_a_bucket(s3, tmp_path):
    pytest.importorskip("apache_beam")
    write(tmp_path / "train.tfrecords", 1)

    tm.convert(s3.bucket, tmp_path, num_shards=3, beam_pipeline_options="runner=FnApiRunner")

    assert outcome(s3.bucket) == (1,) * 12 and len(storage.list_folder(s3.bucket)) == 4
