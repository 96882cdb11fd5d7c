"""A conversion leaves the old set whole, the new set whole, or a mark that readers refuse."""

import json
import os
import resource
import struct
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tfrecord_mnist as tm
from tfrecord_mnist.store.splits import USUAL

from damage import contents, flip
from helpers import photos, run_command, write_numbered

# Converts in a copy of the folder, stopping at the first step that touches the disk; then in
# another copy at the second, and so on until one runs to its end.
STOP_AT_EVERY_STEP = """
import errno, itertools, os, shutil, signal, sys
from tfrecord_mnist import convert

how, old, source, results, *append = sys.argv[1:]

def stopping(function, steps, stop_at):
    def step(*arguments, **options):
        if next(steps) == stop_at:
            if how == "full disk":
                raise OSError(errno.ENOSPC, "No space left on device")
            signal.raise_signal(getattr(signal, how))
        return function(*arguments, **options)
    return step

signal.signal(signal.SIGINT, signal.default_int_handler)
for stop_at in itertools.count(1):  # Step 0 makes the folder, which is there already.
    folder = shutil.copytree(old, f"{results}/{stop_at}")
    if not os.fork():
        steps = itertools.count()
        for name in ["mkdir", "fsync", "replace", "remove", "unlink", "rmdir"]:
            setattr(os, name, stopping(getattr(os, name), steps, stop_at))
        try:
            convert(folder, source, 2, num_shards=2, append=bool(append))
        except (OSError, KeyboardInterrupt):
            os._exit(3)
        os._exit(0 if next(steps) <= stop_at else 3)
    status = os.waitstatus_to_exitcode(os.wait()[1])
    assert status in (0, 3, -signal.SIGKILL), status
    if not status:
        break
"""


def idx_source(folder, label):
    """Returns a folder of eight IDX images, which all have that label."""
    folder.mkdir()
    images = struct.pack(">4I", 0x803, 8, 2, 2) + bytes(range(32))
    (folder / "train-images-idx3-ubyte").write_bytes(images)
    labels = struct.pack(">2I", 0x801, 8) + bytes([label] * 8)
    (folder / "train-labels-idx1-ubyte").write_bytes(labels)
    return folder


def state(folder):
    """Returns the label of the one whole conversion in a folder, or "marked"."""
    found = []
    for split in ("train.tfrecords", "validation.tfrecords"):
        try:
            found += tm.Records(folder / split)[:]["label"].tolist()
        except tm.DataError as error:
            assert "run it again" in str(error)
            found += ["marked"] * 4
    assert found == [found[0]] * 8
    return found[0]


@pytest.mark.parametrize("how", ["SIGKILL", "SIGINT", "full disk"])
def test_a_conversion_stopped_at_any_step_loses_nothing_and_can_be_run_again(tmp_path, how):
    old, new, results = tmp_path / "old", tmp_path / "new", tmp_path / "results"
    tm.convert(old, idx_source(tmp_path / "ones", 1), 2)
    source = idx_source(tmp_path / "twos", 2)
    tm.convert(new, source, 2, num_shards=2)

    done = run_command("python", "-c", STOP_AT_EVERY_STEP, how, old, source, results)

    assert done.returncode == 0, done.stderr
    folders = sorted(results.iterdir(), key=lambda folder: int(folder.name))
    states = list(map(state, folders))
    assert states == sorted(states, key=[1, "marked", 2].index) and len(set(states)) == 3
    for folder, found in zip(folders, states, strict=True):
        if found == 1 and how != "SIGKILL":
            assert contents(folder) == contents(old)
        tm.convert(folder, source, 2, num_shards=2)
        assert contents(folder) == contents(new)


@pytest.mark.parametrize("how", ["SIGKILL", "SIGINT", "full disk"])
def test_an_append_stopped_at_any_step_adds_all_or_nothing_and_never_twice(tmp_path, how):
    old, new, results = tmp_path / "old", tmp_path / "new", tmp_path / "results"
    source = photos(tmp_path / "more", ["ant"], range(4))
    for folder in (old, new):
        tm.convert(folder, photos(tmp_path / "first", ["cat"], range(6)), 2, num_shards=2)
    tm.convert(new, source, 2, num_shards=2, append=True)

    done = run_command("python", "-c", STOP_AT_EVERY_STEP, how, old, source, results, "append")

    assert done.returncode == 0, done.stderr
    seen = set()
    for folder in results.iterdir():
        try:
            counts = [len(tm.Records(folder / f"{s}.tfrecords")[:]["label"]) for s in USUAL[:2]]
        except tm.DataError as error:
            assert "run it again" in str(error)
            counts = []
        seen.add(tuple(counts))
        if counts == [4, 2]:
            tm.convert(folder, source, 2, num_shards=2, append=True)
        else:
            with pytest.raises(FileExistsError, match="already has"):
                tm.convert(folder, source, 2, num_shards=2, append=True)
        assert contents(folder).items() >= contents(new).items()
        assert {path.name for path in folder.glob("*.*")} == contents(new).keys()
    assert seen == {(4, 2), (), (6, 4)}


def test_a_write_that_finds_no_room_is_one_line_and_changes_nothing(tmp_path):
    write_numbered(tmp_path / "train.tfrecords", 3)
    before = contents(tmp_path)

    done = run_command(
        *("convert_to_tfrecords", "--directory", tmp_path, "--overwrite"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2**23, 2**23)),
    )

    assert (
        done.returncode == 1 and len(done.stderr.splitlines()) == 1 and "too large" in done.stderr
    )
    assert contents(tmp_path) == before


def test_files_are_synced_before_they_are_published_and_the_folder_after(path, monkeypatch):
    events, fsync, replace = [], os.fsync, os.replace
    monkeypatch.setattr(os, "fsync", lambda fd: (events.append(os.fstat(fd).st_ino), fsync(fd)))
    monkeypatch.setattr(os, "replace", lambda a, b: (events.append(b), replace(a, b)))

    tm.write_features(path, {"row": [[1], [1, 2], [1], [1, 2]]}, num_shards=2)

    marked, folder = events.index(str(path.with_name("_updating.json"))), path.parent.stat().st_ino
    published = list(path.parent.iterdir())
    assert len(published) == 4
    for file in published:
        assert events.index(file.stat().st_ino) < marked < events.index(str(file))
        assert folder in events[marked : events.index(str(file))]
    assert events[-1] == folder


def test_two_conversions_into_one_folder_do_not_mix(tmp_path):
    sources = {shards: idx_source(tmp_path / str(shards), shards) for shards in (1, 2)}
    folder = tmp_path / "out"

    def convert(shards, both_writing):
        def meet(done, total):
            if done == total:
                both_writing.wait(30)

        tm.convert(folder, sources[shards], 2, num_shards=shards, progress=meet)

    for _ in range(5):
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(convert, sources, [threading.Barrier(2)] * 2))

        assert len(os.listdir(folder)) == 2 * state(folder) + 2


def test_only_the_splits_own_files_are_removed(path):
    folder = path.parent
    write_numbered(path, 3, num_shards=3)
    write_numbered(folder / "train2.tfrecords", 2, num_shards=2)
    for name in [
        "train.tfrecords.bak",
        "train-00000-of-00003.csv",
        "train-notes.tfrecords",
        "train",
    ]:
        (folder / name).write_text("mine")
    (folder / "_staging-mine").mkdir()
    others = {k: v for k, v in contents(folder).items() if not k.endswith("00003.tfrecords")}
    del others["_train.manifest.json"]

    write_numbered(path, 1)

    assert contents(folder).items() >= others.items()
    assert contents(folder).keys() - others.keys() == {"train.tfrecords", "_train.manifest.json"}


def test_shards_written_one_by_one_are_replaced_with_their_manifests(path):
    for index in range(2):
        write_numbered(path.with_name(f"train-0000{index}-of-00002.tfrecords"), 2)

    write_numbered(path, 1)

    assert sorted(os.listdir(path.parent)) == ["_train.manifest.json", "train.tfrecords"]


@pytest.mark.parametrize("victim", ["thesis.tex", "../thesis.tex"])
def test_a_mark_cannot_have_other_files_removed(path, victim):
    folder = path.parent / "data"
    (folder / "_staging-00000000").mkdir(parents=True)
    (folder / victim).write_text("mine")
    mark = {"staging": "_staging-00000000", "splits": [path.name], "move": [], "remove": [victim]}
    (folder / "_updating.json").write_text(json.dumps(mark))

    with pytest.raises(tm.DataError, match=r"_updating\.json is damaged"):
        write_numbered(folder / path.name, 1)

    assert (folder / victim).exists()


def test_a_split_can_be_rewritten_from_itself(path):
    images = write_numbered(path, 40, num_shards=2)

    tm.write_features(path, iter(tm.Records(path)), num_shards=2, compression="gzip")

    np.testing.assert_array_equal(tm.Records(path)[:]["image_raw"], images)


def test_a_source_that_fails_half_way_is_not_replaced(path):
    write_numbered(path, 40_000)
    flip(path, path.stat().st_size * 4 // 5)
    before = contents(path.parent)

    with pytest.raises(tm.DataError):
        tm.write_features(path, iter(tm.Records(path)))

    assert contents(path.parent) == before


@pytest.mark.parametrize("engine", ["numpy", "tensorflow"])
@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("shards", [1, 3])
def test_a_write_that_fails_near_the_end_is_an_os_error_and_keeps_the_old_set(
    path, engine, compression, shards
):
    write_numbered(path, 5)
    soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, hard))
    try:
        with pytest.raises(OSError, match="too large"):
            options = {"engine": engine, "compression": compression, "num_shards": shards}
            write_numbered(path, 3000, (28, 28, 1), **options)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft, hard))

    assert len(tm.Records(path)) == 5
    assert sorted(os.listdir(path.parent)) == ["_train.manifest.json", "train.tfrecords"]
