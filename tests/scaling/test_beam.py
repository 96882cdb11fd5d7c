import os
import pickle
import sys

import pytest

import tfrecord_mnist as tm
from tfrecord_mnist.sources import idx
from tfrecord_mnist.write import beam
from tfrecord_mnist.write.shard_writer import ShardWriter
from tfrecord_mnist.write.tasks import ShardTask

from helpers import run_command

TWO_PROCESSES = "runner=FnApiRunner,direct_num_workers=2,direct_running_mode=multi_processing"


def contents(folder):
    return {each.name: each.read_bytes() for each in folder.iterdir()}


def test_beam_workers_write_the_same_files(tmp_path):
    pytest.importorskip("apache_beam")
    tm.convert(tmp_path / "local", num_shards=3, compression="gzip")
    flags = ["--num_shards=3", "--compression=gzip", "--beam_pipeline_options", TWO_PROCESSES]
    done = run_command("convert_to_tfrecords", "--directory", tmp_path / "beam", *flags)
    assert done.returncode == 0, done.stderr
    assert contents(tmp_path / "beam") == contents(tmp_path / "local")


def test_a_repeated_task_duplicates_nothing_and_carries_no_pixels(tmp_path):
    splits = idx.open_mnist().splits
    task = ShardTask("test.tfrecords", "test", range(10, 30), seed=None)
    work = task, splits, ShardWriter.checked(1, None, "auto"), str(tmp_path)
    for _ in range(2):
        beam.attempt(*work)
    assert os.path.getsize(tmp_path / "test.tfrecords") == 20 * 891
    assert len(pickle.dumps(work)) < 1_000_000  # The labels, against 55 MB of pixels.


def test_without_the_extra_the_error_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "apache_beam.options.pipeline_options", None)
    with pytest.raises(ValueError, match=r"pip install '\.\[beam\]'"):
        tm.convert(tmp_path, beam_pipeline_options=TWO_PROCESSES)
