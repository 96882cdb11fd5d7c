import gzip
import hashlib
import os
import pty
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tfrecord_mnist as tm
from tfrecord_mnist.sources import idx

from helpers import run_command

BUNDLED = Path(idx.BUNDLED)


def published(name, header_bytes):
    return np.frombuffer(
        gzip.decompress((BUNDLED / name).read_bytes()), np.uint8, offset=header_bytes
    )


def test_the_bundled_files_are_the_published_ones():
    hashes = {p.name: hashlib.sha256(p.read_bytes()).hexdigest()[:16] for p in BUNDLED.glob("*.gz")}
    assert hashes == {
        "train-images-idx3-ubyte.gz": "440fcabf73cc546f",
        "train-labels-idx1-ubyte.gz": "3552534a0a558bbe",
        "t10k-images-idx3-ubyte.gz": "8d422c7b0a1c1c79",
        "t10k-labels-idx1-ubyte.gz": "f7ae60f92e00ec6d",
    }


@pytest.mark.parametrize(
    ("split", "source", "rows"),
    [
        ("validation", "train", slice(5000)),
        ("train", "train", slice(5000, None)),
        ("test", "t10k", slice(None)),
    ],
)
def test_the_splits_hold_mnist_in_source_order(mnist, split, source, rows):
    read = tm.Records(mnist / f"{split}.tfrecords")[:]
    images = published(f"{source}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28, 1)[rows]
    assert np.array_equal(read["image_raw"], images)
    assert np.array_equal(read["label"], published(f"{source}-labels-idx1-ubyte.gz", 8)[rows])
    assert (mnist / f"{split}.tfrecords").stat().st_size == 891 * len(images)


def test_no_validation_split_removes_the_one_that_would_overlap(mnist, tmp_path):
    folder = shutil.copytree(mnist, tmp_path / "data")
    result = tm.convert(folder, validation_size=0, num_shards=2)
    assert {name: split.count for name, split in result.splits.items()} == {
        "train": 60_000,
        "test": 10_000,
    }
    assert sorted(each.name for each in folder.glob("*.tfrecords")) == [
        f"{split}-0000{index}-of-00002.tfrecords" for split in ("test", "train") for index in (0, 1)
    ]


def test_idx_files_in_the_directory_come_before_the_bundled_ones(tmp_path):
    shutil.copy(BUNDLED / "t10k-labels-idx1-ubyte.gz", tmp_path)
    with pytest.raises(tm.DataError, match="t10k-labels"):
        tm.convert(tmp_path)
    images = gzip.decompress((BUNDLED / "t10k-images-idx3-ubyte.gz").read_bytes())
    (tmp_path / "t10k-images.idx3-ubyte").write_bytes(images)
    result = tm.convert(tmp_path)
    assert str(tmp_path) in result.source
    assert list(result.splits) == ["test"]


def test_the_command_reports_and_never_loads_tensorflow(tmp_path):
    done = run_command(
        "convert_to_tfrecords", "--directory", tmp_path, env={"PYTHONPROFILEIMPORTTIME": "1"}
    )
    assert done.returncode == 0
    assert "numpy" in done.stderr
    assert "tensorflow" not in done.stderr
    assert "bundled" in done.stdout
    assert "55,000" in done.stdout
    assert f"input_fn('{tmp_path}/train.tfrecords')" in done.stdout.splitlines()[-1]


def test_a_terminal_gets_a_progress_bar(tmp_path):
    screen, terminal = pty.openpty()
    command = [Path(sys.executable).with_name("convert_to_tfrecords"), "--directory", tmp_path]
    subprocess.run(
        command, stderr=terminal, stdout=subprocess.DEVNULL, env={"TERM": "xterm"}, check=True
    )
    shown = os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)
    assert b"Converting" in shown


@pytest.mark.parametrize(
    "flag", ["--validation_size=60000", "--validation_size=-1", "--num_shards=0"]
)
def test_a_mistake_gets_one_line_and_no_output(tmp_path, flag):
    done = run_command("convert_to_tfrecords", "--directory", tmp_path / "new", flag)
    assert done.returncode == 1
    [line] = done.stderr.splitlines()
    assert flag[2:].split("=")[0] in line
    assert not (tmp_path / "new").exists()


def test_importing_the_package_leaves_absl_flags_to_the_user():
    code = (
        "import tfrecord_mnist.cli.convert, tfrecord_mnist.cli.main; from absl import flags;"
        "flags.DEFINE_string('directory', 'mine', ''); flags.FLAGS(['x']);"
        "print(flags.FLAGS.directory)"
    )
    assert run_command("python", "-c", code).stdout == "mine\n"
