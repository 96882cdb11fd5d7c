import numpy as np
import pytest

from helpers import image_file, numbered_images


def write_classes(folder, *classes):
    for name, image in zip(classes, numbered_images(len(classes)), strict=True):
        (folder / name).mkdir()
        (folder / name / "a.png").write_bytes(image_file(image))


@pytest.mark.parametrize("classes", [("1", "01"), ("1", "+1"), ("0", "-0"), ("1_a", "01_b")])
def test_folders_that_spell_one_number_in_two_ways_are_refused(folder, refused, classes):
    write_classes(folder, *classes, "2")

    refused(folder, *map(repr, classes))


def test_folders_of_an_export_cannot_share_a_label(folder, refused):
    write_classes(folder, "1_a", "1_b")
    (folder / "class_names.json").write_text('{"1": "a"}')

    refused(folder, "'1_a'", "'1_b'")


def test_names_may_begin_with_the_same_number(folder, convert):
    write_classes(folder, "5_dollar", "5_euro")

    assert convert(folder).result.class_names == {0: "5_dollar", 1: "5_euro"}


def test_text_labels_that_spell_one_number_in_two_ways_are_refused(folder, refused):
    np.savez(folder / "a.npz", x=numbered_images(2), y=np.array(["1", "01"]))

    refused(folder, "'1'", "'01'")
