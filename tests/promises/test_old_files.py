"""Files that earlier releases wrote stay readable. Never rewrite a fixture: add a new version's."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import tfrecord_mnist as tm

from damage import contents

VERSION_1 = Path(__file__).parents[1] / "fixtures" / "version_1"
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


@pytest.mark.parametrize("name", ["plain", "gzip", "zlib", "sharded"])
def test_version_1_images_are_read(name):
    path = VERSION_1 / f"{name}.tfrecords"
    records = tm.Records(path)

    assert records.info.class_names == CLASS_NAMES
    np.testing.assert_array_equal(records[:]["image_raw"], IMAGES)
    [(images, labels)] = tm.input_fn(path, shuffle=False, preload=False, dtype="uint8")
    np.testing.assert_array_equal(images, IMAGES)
    assert labels.numpy().tolist() == LABELS


def test_version_1_features_keep_their_dtypes_and_shapes():
    records = tm.Records(VERSION_1 / "features.tfrecords")

    for row in range(3):
        expected = {key: column[row] for key, column in FEATURES.items() if column[row] is not None}
        assert records[row].keys() == expected.keys()
        for key, value in expected.items():
            np.testing.assert_array_equal(records[row][key], value, strict=True)


def test_version_1_manifests_and_indexes_are_found_and_valid(tmp_path):
    folder = shutil.copytree(VERSION_1, tmp_path / "copy")

    result = tm.verify(folder)

    assert result.ok and not result.without_manifest and len(result.records) == 8
    assert not any(split.written for split in tm.index(folder))
    assert contents(folder) == contents(VERSION_1)
    assert tm.Records(folder / "indexed.record").raw(2) == b"three"
