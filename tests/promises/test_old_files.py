"""Files that earlier releases wrote stay readable. Never rewrite a fixture: add a new version's."""

import json
import shutil
from pathlib import Path

import msgspec
import numpy as np
import pytest

import tfrecord_mnist as tm
from tfrecord_mnist.store import manifest

from damage import as_version_1, contents, load
from helpers import run_command, write_numbered

VERSION_1, VERSION_2 = (Path(__file__).parents[1] / "fixtures" / f"version_{n}" for n in (1, 2))
IMAGES = np.arange(5 * 2 * 3 * 3, dtype=np.uint8).reshape(5, 2, 3, 3)
LABELS = [0, 1, 2, 1, 100]
CLASS_NAMES = {0: "zero", 1: "één", 2: "two", 100: "many"}
FEATURES = {
    "flag": np.array([True, False, True]),
    "half": np.array([0.5, -2, 3], np.float16),
    "exact": np.array([0.1, 1e300, -0.0]),
    "wide": np.array([0, 2**31, 2**32 - 1], np.uint32),
    "matrix": np.arange(-6, 6, dtype=np.int16).reshape(3, 2, 2),
    "ragged": [np.ones((1, 2), np.uint8), np.ones((2, 3), np.uint8), np.ones((3, 1), np.uint8)],
    "text": ["é", None, ""],
    "blob": [b"\0", b"", b"\xff"],
}


@pytest.fixture(params=[VERSION_1, VERSION_2], ids=lambda folder: folder.name)
def stored(request):
    return request.param


@pytest.mark.parametrize("name", ["plain", "gzip", "zlib", "sharded"])
def test_stored_images_are_read(stored, name):
    path = stored / f"{name}.tfrecords"
    records = tm.Records(path)

    assert records.info.class_names == CLASS_NAMES
    np.testing.assert_array_equal(records[:]["image_raw"], IMAGES)
    [(images, labels)] = tm.input_fn(path, shuffle=False, preload=False, dtype="uint8")
    np.testing.assert_array_equal(images, IMAGES)
    assert labels.numpy().tolist() == LABELS


def test_stored_features_keep_their_dtypes_and_shapes(stored):
    records = tm.Records(stored / "features.tfrecords")

    for row in range(3):
        expected = {key: column[row] for key, column in FEATURES.items() if column[row] is not None}
        assert records[row].keys() == expected.keys()
        for key, value in expected.items():
            np.testing.assert_array_equal(records[row][key], value, strict=True)


def test_stored_manifests_and_indexes_are_found_and_valid(stored):
    result = tm.verify(stored)

    assert result.ok and not result.without_manifest and len(result.records) == 8
    assert tm.Records(stored / "indexed.record").raw(2) == b"three"


def test_index_upgrades_version_1_and_says_so(tmp_path):
    folder = shutil.copytree(VERSION_1, tmp_path / "copy")

    said = run_command("tfrecord_mnist", "index", folder).stdout

    assert said.count("upgraded") == 6
    assert contents(folder) == contents(VERSION_2)
    assert not any(split.written or split.upgraded for split in tm.index(folder))


def test_an_upgrade_keeps_all_that_the_manifest_knew(path):
    write_numbered(path, 5, class_names=["a"])
    known = msgspec.structs.replace(load(path), taken_from="other.tfrecords", bundled=True)
    path.with_name("_train.manifest.json").write_bytes(manifest.dumps(known))
    current = contents(path.parent)
    as_version_1(path)

    [split] = tm.index(path)

    assert split.upgraded and contents(path.parent) == current


def test_a_version_1_manifest_is_written_back_as_it_was():
    for file in VERSION_1.glob("*.json"):
        again = json.loads(manifest.dumps(manifest.loads(file.read_bytes(), file.name)))
        before = {"bundled": False} | json.loads(file.read_bytes())

        assert again | {"checksum": 0} == before | {"checksum": 0}
