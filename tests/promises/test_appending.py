"""Appending adds shards, and changes nothing that a directory already holds."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import tfrecord_mnist as tm

from damage import contents
from helpers import photos


def classes_by_file(path):
    records = tm.Records(path)
    return {each["filename"]: records.info.class_names[int(each["label"])] for each in records}


@pytest.fixture
def data(tmp_path):
    tm.convert(tmp_path / "data", photos(tmp_path / "old", ["cat", "dog"]))
    return tmp_path / "data"


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_old_records_class_numbers_and_validation_stay(tmp_path, compression):
    data, old = tmp_path / "data", photos(tmp_path / "old", ["cat", "dog"])
    tm.convert(data, old, compression=compression)
    train, before = data / "train.tfrecords", contents(data)
    files, inode = classes_by_file(train), train.stat().st_ino

    result = tm.convert(data, photos(tmp_path / "a", ["ant", "dog"], [10, 11]), append=True)
    tm.convert(data, photos(tmp_path / "b", ["eel"], [0, 1]), append=True, num_shards=2)

    first = data / "train-00000-of-00004.tfrecords"
    assert (first.read_bytes(), first.stat().st_ino) == (before["train.tfrecords"], inode)
    assert contents(data)["validation.tfrecords"] == before["validation.tfrecords"]
    assert result.class_counts == {"dog": 2, "ant": 2}
    added = ["ant/10.png", "ant/11.png", "dog/10.png", "dog/11.png", "eel/0.png", "eel/1.png"]
    assert classes_by_file(train) == files | {name: name[:3] for name in added}
    names = tm.Records(data / "validation.tfrecords").info.class_names
    assert names == {0: "cat", 1: "dog", 2: "ant", 3: "eel"}
    assert tm.verify(data).ok
    assert len({path.read_bytes()[:2] == b"\x1f\x8b" for path in data.glob("train-*")}) == 1
    assert sum(len(y) for _, y in tm.input_fn(train, 5, shuffle=False, preload=False)) == 24


def test_validation_grows_only_when_asked(data, tmp_path):
    before = classes_by_file(data / "validation.tfrecords")

    tm.convert(data, photos(tmp_path / "a", ["cat"], range(10, 20)), 3, append=True)

    after = classes_by_file(data / "validation.tfrecords")
    assert after.items() > before.items() and len(after) == len(before) + 3
    assert after.keys().isdisjoint(classes_by_file(data / "train.tfrecords"))


def test_what_is_there_or_does_not_fit_is_refused(data, tmp_path):
    held = min(classes_by_file(data / "validation.tfrecords"))
    copy, namesake = (photos(tmp_path / name, ["cat"], [20, 21]) for name in "ab")
    shutil.copy(tmp_path / "old" / held, copy / "cat/renamed.png")
    os.rename(namesake / "cat/20.png", namesake / "cat/0.png")
    before = contents(data)

    for source, words, options in [
        (copy, "validation.tfrecords already has 1 .* cat/renamed.png", {}),
        (namesake, "cat/0.png.*only the names", {}),
        (data, "already", {}),
        (photos(tmp_path / "c", ["cat"], [30], side=7), "6x6x1", {}),
        (photos(tmp_path / "d", ["cat"], [30]), "features label", {"labels": "none"}),
        (tmp_path / "d", "class_names", {"class_names": "dog,cat"}),
        (tmp_path / "d", "overwrite", {"overwrite": True}),
        (None, "needs a source", {}),
    ]:
        with pytest.raises((FileExistsError, ValueError), match=words):
            tm.convert(data, source, append=True, **options)
    assert contents(data) == before


def test_arrays_are_appended_too_even_where_files_cannot_be_linked(tmp_path, monkeypatch):
    fixtures = Path(__file__).parent.parent / "fixtures/version_1"
    old = tm.Records(fixtures / "plain.tfrecords")[:]
    (tmp_path / "data").mkdir()
    tm.convert(tmp_path / "data", fixtures / "plain.tfrecords", shuffle=False)
    np.savez(tmp_path / "more.npz", 255 - old["image_raw"], old["label"])

    def no_links(*paths):
        raise PermissionError

    monkeypatch.setattr(os, "link", no_links)
    tm.convert(tmp_path / "data", tmp_path / "more.npz", append=True, split="train", shuffle=False)

    both = tm.Records(tmp_path / "data/train.tfrecords")[:]["image_raw"]
    np.testing.assert_array_equal(both, [*old["image_raw"], *(255 - old["image_raw"])])
