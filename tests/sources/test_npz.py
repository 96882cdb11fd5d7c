import numpy as np
import pytest
from numpy.testing import assert_array_equal

from helpers import numbered_images

IMAGES, LABELS = numbered_images(20, (6, 5)), np.arange(20) % 4


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("shuffle", [False, True])
def test_x_train_and_x_test_give_both_splits(folder, convert, save, shuffle):
    arrays = {"x_train": IMAGES, "y_train": np.arange(20)[:, None]}
    save(folder / "mnist.npz", **arrays, x_test=IMAGES[:2], y_test=[0, 1])

    converted = convert(folder / "mnist.npz", shuffle=shuffle)

    assert [sorted(split["label"]) for split in converted.values()] == [list(range(20)), [0, 1]]
    for split in converted.values():
        assert_array_equal(split["image_raw"][..., 0], IMAGES[split["label"]])


@pytest.mark.parametrize("labels", [np.eye(4)[LABELS], np.array(list("abcd"))[LABELS]])
def test_one_hot_rows_and_names_become_numbers(folder, convert, labels):
    np.savez(folder / "a.npz", IMAGES, labels)

    assert_array_equal(convert(folder)["train"]["label"], LABELS)


def test_own_validation_split_is_kept_and_channels_go_last(folder, convert):
    images = numbered_images(20, (3, 6, 5))
    np.savez(folder / "a.npz", train_images=images, val_images=images[:7])

    converted = convert(folder, validation_size=None)

    assert len(converted["train"]["image_raw"]) == 20
    assert_array_equal(converted["validation"]["image_raw"], images[:7].transpose(0, 2, 3, 1))


def test_fractions_are_not_rounded_to_pixels(folder, convert):
    np.savez(folder / "a.npz", x=IMAGES / 255, y=LABELS)

    assert_array_equal(convert(folder)["train"]["values"], IMAGES / 255)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": np.array([{}, []], object)}, "never unpickled"),
        ({"x": np.asfortranarray(IMAGES)}, "ascontiguousarray"),
        ({"x": IMAGES, "y": LABELS[:3]}, "3 labels"),
        ({"x": IMAGES, "y": LABELS / 3}, "whole number"),
        ({"weights": IMAGES}, "x_train"),
    ],
)
def test_unusable_arrays_are_refused(folder, refused, arrays, cause):
    np.savez(folder / "a.npz", **arrays)

    refused(folder, "a.npz", cause)


def test_damage_is_refused(folder, refused):
    np.savez(path := folder / "a.npz", x=numbered_images(100, (28, 28)))
    data = bytearray(path.read_bytes())
    data[60_000] ^= 1

    for damaged, cause in [(data, "damaged"), (data[:900], "cut off"), (b"404 Not Found", "404")]:
        path.write_bytes(damaged)
        refused(path, "a.npz", cause)
