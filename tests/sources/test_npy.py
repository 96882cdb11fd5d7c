import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from helpers import numbered_images

IMAGES = numbered_images(6, (8, 8, 1))


@pytest.mark.parametrize("names", [("x_{}", "y_{}"), ("digits_{}_images", "digits_{}_labels")])
def test_pairs_of_files_are_splits(folder, convert, names):
    for split, rows in {"train": slice(4), "test": slice(4, 6)}.items():
        np.save(folder / names[0].format(split), IMAGES[rows])
        np.save(folder / names[1].format(split), np.arange(6)[rows])
    np.save(folder / "mean", [1])

    converted = convert(folder)

    assert_array_equal(converted["train"]["image_raw"], IMAGES[:4])
    assert converted["test"]["label"].tolist() == [4, 5]
    assert "mean.npy" in converted.notes


@pytest.mark.parametrize("options", [{}, {"label_bytes": 0}])
def test_header_of_a_lone_file_is_never_pixels(folder, convert, options):
    np.save(folder / "digits", IMAGES.reshape(6, 64))

    train = convert(folder / "digits.npy", shape="8x8", **options)["train"]

    assert_array_equal(train["image_raw"], IMAGES)


def test_unclear_or_damaged_files_are_refused(folder, refused):
    np.save(folder / "cat", IMAGES)
    np.save(folder / "dog", IMAGES)
    refused(folder, "x_train.npy")
    refused(folder / "cat.npy", "NumPy", "label_bytes", shape="8x8", label_bytes=1)
    (folder / "cat.npy").write_bytes((folder / "dog.npy").read_bytes()[:-1])
    refused(folder / "cat.npy", "promises")


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("data_batch_1", pickle.dumps({"a": 1}, 2), ["pickle", "cifar10"]),
        ("a.pkl", pickle.dumps([1, 2, 3]), ["pickle", "np.savez"]),
        ("a.mat", b"MATLAB 5.0 MAT-file\0", ["MATLAB", "loadmat"]),
        ("a.h5", b"\x89HDF\r\n\x1a\n\0", ["HDF5", "h5py"]),
        ("a.jsonl", b'{"a": 1}\n', ["JSON", "write_features"]),
    ],
)
def test_other_formats_are_named_with_the_way_round(folder, refused, name, content, words):
    (folder / name).write_bytes(content)

    refused(folder, *words)
    refused(folder / name, *words)
    refused(folder / name, *words, shape="1x1")
