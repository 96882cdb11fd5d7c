import fnmatch
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tfrecord_mnist as tm
from tfrecord_mnist.store import finding, names

from damage import forget_manifests
from helpers import write_numbered

SHARDS = [f"train-0000{index}-of-00003.tfrecords" for index in range(3)]


def found(files):
    return [name for selection in finding.find(files) for name in selection.names]


@pytest.fixture(params=["manifest", "no manifest"])
def folder(request, path):
    write_numbered(path, 6, num_shards=3)
    if request.param == "no manifest":
        forget_manifests(path.parent)
    return path.parent


@pytest.mark.parametrize("pattern", ["train.tfrecords", "train*", "*", "*.tfrecord*", "**/t*"])
def test_a_split_name_or_glob_means_the_shards_and_nothing_else(folder, pattern):
    assert found(folder / pattern) == SHARDS


def test_files_are_sorted_and_none_is_taken_twice(folder):
    (folder / "zlink").symlink_to(folder / SHARDS[0])

    assert found([folder / SHARDS[2], folder / "train*", folder / "zlink"]) == SHARDS


def test_some_shards_can_be_chosen(folder):
    assert found(folder / "train-0000[02]-*") == SHARDS[::2]
    assert tm.Records(folder / SHARDS[1])[:]["label"].tolist() == [2, 3]


@pytest.mark.parametrize("pattern", ["train.tfrecords", "train*"])
def test_a_missing_shard_is_named(folder, pattern):
    (folder / SHARDS[1]).unlink()

    assert finding.find(folder / pattern)[0].missing == [SHARDS[1]]


def test_shards_may_be_numbered_from_one(tmp_path):
    for index in (1, 2, 3):
        (tmp_path / f"a-0000{index}-of-00003").touch()
    assert finding.find(tmp_path / "a")[0].missing == []

    (tmp_path / "a-00002-of-00003").unlink()
    assert finding.find(tmp_path / "a")[0].missing == ["a-00002-of-00003"]


def test_shards_of_two_conversions_are_not_mixed(folder):
    (folder / "train-00000-of-00002.tfrecords").write_bytes((folder / SHARDS[0]).read_bytes())

    with pytest.raises(tm.DataError, match="00000-of-00002"):
        tm.Records(folder / "train*")


def test_a_name_with_glob_characters_means_itself(tmp_path):
    write_numbered(tmp_path / "[a]*" / "b?.tfrecords", 4, num_shards=2)

    assert len(found(tmp_path / "[a]*" / "b?.tfrecords")) == 2


@pytest.mark.parametrize("files", ["nothing*", "nothing.tfrecords", []])
def test_no_match_is_an_error(tmp_path, monkeypatch, files):
    monkeypatch.chdir(tmp_path)

    with pytest.raises(FileNotFoundError):
        finding.find(files)


def test_a_pipe_is_refused_rather_than_waited_for(path):
    os.mkfifo(path)

    with pytest.raises(tm.DataError, match="pipe or a device"):
        tm.verify(path)


@given(st.lists(st.sampled_from([*"a.-_%", "2D", "25", "bare", ".tfrecords"]), max_size=6))
def test_every_split_has_companions_of_its_own_that_globs_miss(parts):
    split = "train" + "".join(parts)

    for name in names.companions(split):
        assert names.split_described_by(name) == split
        assert not fnmatch.fnmatch(name, "train*") and not fnmatch.fnmatch(name, "*.tfrecord*")
