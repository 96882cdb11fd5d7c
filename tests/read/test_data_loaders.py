"""`Records.__getitems__`, and reading in forked workers. test_docs.py runs a real DataLoader."""

import numpy as np
import pytest

import tfrecord_mnist as tm

from helpers import image_file, numbered_images, run_command, write_numbered


class Doubled(tm.Records):
    def __getitem__(self, index):
        return 2 * super().__getitem__(index)["label"]


class DoubledInBulk(Doubled):
    def __getitems__(self, which):
        return [2 * each["label"] for each in super().__getitems__(which)]


@pytest.mark.parametrize("subclass", [Doubled, DoubledInBulk])
def test_a_subclass_transforms_each_record_once(path, subclass):
    write_numbered(path, 4)
    records = subclass(path)
    assert records[3] == 6
    assert records.__getitems__([3, 1]) == [6, 2]
    assert list(records) == [0, 2, 4, 6]


def test_the_first_record_of_a_batch_has_every_key_of_the_others(path):
    tm.write_features(path, [{"n": 1}, {"n": 2, "weight": 0.5}])
    records = tm.Records(path)
    assert records.__getitems__([0, 1]) == [{"n": 1, "weight": None}, {"n": 2, "weight": 0.5}]
    assert list(records) == [{"n": 1}, {"n": 2, "weight": 0.5}]


# A thread does the work, and stalls in each import that this takes. Every time, the main thread
# forks a child that does the same work. The alarm ends a child that hangs.
FORKS_DURING_IMPORTS = """
import os, queue, signal, sys, threading, time
import tfrecord_mnist as tm
parent, stalls = os.getpid(), queue.SimpleQueue()

class Stall:
    def find_spec(self, name, *_):
        if os.getpid() == parent and name.startswith(("tfrecord_mnist.", "numpy.ma", "PIL.Image")):
            stalls.put(name)
            time.sleep(0.005)

def work():
    for path in sys.argv[1:3]:
        records = tm.Records(path)
        records[0], records[:], list(records.batches(preload=False))
    tm.inspect(sys.argv[2])

sys.meta_path.insert(0, Stall())
threading.Thread(target=lambda: (work(), stalls.put(None))).start()
statuses = set()
while stalls.get() and statuses <= {0}:
    if not (child := os.fork()):
        signal.alarm(20)
        work()
        os._exit(0)
    statuses.add(os.waitpid(child, 0)[1])
    while stalls.qsize() > 1:
        stalls.get()
print(statuses)
"""
IMPORTS_ON_READING = """
import sys, tfrecord_mnist as tm
Records = tm.Records
before = set(sys.modules)
for path in sys.argv[1:]:
    records = Records(path)
    records[0], records[:], records.info, records.raw(0), list(records)
    list(records.batches()), list(records.batches(preload=False))
print(set(sys.modules) - before)
"""


@pytest.fixture
def files(tmp_path):
    write_numbered(tmp_path / "raw.tfrecords", 300, compression="gzip")
    rows = [
        {"image": image_file(image), "label": 1, "text": "é" * row, "list": [0.5] * row}
        for row, image in enumerate(numbered_images(40))
    ]
    tm.write_features(tmp_path / "mixed.tfrecords", rows)
    tm.write_features(tmp_path / "bare.tfrecords", {"x": np.arange(300), "rows": ["a"] * 300})
    (tmp_path / "_bare.manifest.json").unlink()
    return [tmp_path / f"{name}.tfrecords" for name in ("raw", "mixed", "bare")]


def test_a_fork_during_another_threads_first_call_does_not_hang(files):
    assert run_command("python", "-c", FORKS_DURING_IMPORTS, *files).stdout == "{0}\n"


def test_reading_imports_nothing_that_a_fork_could_catch_half_done(files):
    assert run_command("python", "-c", IMPORTS_ON_READING, *files).stdout == "set()\n"


# The thread stops in every Python call of one read, and each time a forked child reads too.
FORKS_DURING_A_READ = """
import os, queue, signal, sys, threading
import tfrecord_mnist as tm
records, stops, go, seen = tm.Records(sys.argv[1]), queue.SimpleQueue(), queue.SimpleQueue(), set()
records[:]

def stop(frame, *_):
    if frame.f_code not in seen:
        seen.add(frame.f_code)
        stops.put(True), go.get()

read = lambda: (sys.settrace(stop), records[:], stops.put(False))
threading.Thread(target=read, daemon=True).start()
statuses = set()
while statuses <= {0} and stops.get():
    if not (child := os.fork()):
        signal.alarm(10)
        records[:]
        os._exit(0)
    statuses.add(os.waitpid(child, 0)[1])
    go.put(True)
print(statuses)
"""


def test_a_fork_at_any_point_of_another_threads_read_does_not_hang(files):
    for path in files:
        assert run_command("python", "-c", FORKS_DURING_A_READ, path).stdout == "{0}\n"
