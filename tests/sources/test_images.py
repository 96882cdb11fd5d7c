import io
import os
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import tfrecord_mnist as tm
from tfrecord_mnist import limits
from tfrecord_mnist.sources import detect, images

from helpers import image_file, numbered_images, run_command

GREY, COLOUR = numbered_images(8, (6, 4, 1)), numbered_images(8, (6, 4, 3))


def put(folder, names, pixels=GREY):
    for name, image in zip(names, pixels, strict=False):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(image if isinstance(image, bytes) else image_file(image))
    return folder


def test_one_sorted_class_map_serves_all_splits(folder, convert):
    put(folder, ["Train/dog/a.png", "Train/cat/b.PNG", "Train/猫/c.png", "val/dog/d.png"])
    put(folder, ["test/e.png"], GREY[4:])

    converted = convert(folder, validation_size=None)

    assert converted.result.class_names == {0: "cat", 1: "dog", 2: "猫"}
    assert tm.Records(converted.result.splits["validation"].path).info.class_names[2] == "猫"
    assert_array_equal(converted["train"]["image_raw"], GREY[[1, 0, 2]])
    assert converted["train"]["label"].tolist() == [0, 1, 2]
    assert converted["validation"]["label"].tolist() == [1]
    assert "label" not in converted["test"]


def test_numbered_folders_keep_their_numbers(folder, convert):
    put(folder, ["10/a.png", "2/a.png", "007/a.png"])

    assert convert(folder)["train"]["label"].tolist() == [2, 7, 10]


@pytest.mark.parametrize(
    ("folders", "names"),
    [(["0_dog", "1_cat"], {0: "dog", 1: "cat"}), (["5_eur", "20_eur"], {0: "20_eur", 1: "5_eur"})],
)
def test_leading_numbers_are_labels_only_if_they_count(folder, convert, folders, names):
    assert convert(put(folder, [f"{name}/a.png" for name in folders])).result.class_names == names


def test_folder_of_unknown_test_images_is_no_class(folder, convert):
    converted = convert(put(folder, ["train/ant/1.png", "train/zebra/1.png", "test/unknown/1.png"]))

    assert converted.result.class_names == {0: "ant", 1: "zebra"}
    assert "label" not in converted["test"]


def test_train_among_other_classes_is_a_class(folder, convert):
    put(folder, ["bus/a.png", "train/a.png"])

    assert convert(folder).result.class_names == {0: "bus", 1: "train"}


def test_flat_names_give_split_order_and_label(folder, convert):
    put(folder, ["train_10_5.png", "train_9_3.png", "test_0_7.png", "validation_0_1.png"])

    converted = convert(folder)

    assert {name: split["label"].tolist() for name, split in converted.items()} == {
        "train": [3, 5],
        "validation": [1],
        "test": [7],
    }
    assert_array_equal(converted["train"]["image_raw"], GREY[[1, 0]])


def test_clutter_is_ignored_and_other_files_are_counted(folder, convert):
    put(folder, ["a/1.png", "b/1.png", "__MACOSX/a/1.png", ".git/1.png", "preview.png"])
    put(folder, ["a/._1.png", "a/Thumbs.db", "a/notes.txt", "labels.csv", "c/x.txt"], [b"x"] * 5)

    converted = convert(folder)

    assert converted.result.class_names == {0: "a", 1: "b"}
    assert len(converted["train"]["label"]) == 2
    assert "no images: 3 (a/notes.txt" in converted.notes
    assert "preview.png" in converted.notes


def test_mixed_sizes_keep_their_files_unless_told_otherwise(folder, convert):
    files = [image_file(numbered_images(1, (40, 48, 3))[0], "JPEG"), image_file(GREY[0])]
    put(folder, ["a/1.jpg", "b/1.png"], files)

    kept = convert(folder)["train"]
    assert list(kept["image_raw"]) == files
    assert [kept[key].tolist() for key in ("height", "width", "depth")] == [
        [40, 6],
        [48, 4],
        [3, 1],
    ]

    scaled = convert(folder, image_size="6x4", depth=1)["train"]["image_raw"]
    assert scaled.shape == (2, 6, 4, 1)
    assert_array_equal(scaled[1], GREY[0])

    raw = convert(folder, encoding="raw")["train"]["image_raw"]
    assert [image.shape for image in raw] == [(40, 48, 3), (6, 4, 3)]

    as_png = convert(folder, encoding="png")["train"]["image_raw"]
    assert_array_equal(Image.open(io.BytesIO(as_png[0])), Image.open(io.BytesIO(files[0])))


def flip_a_checksum(data):
    return data[:-13] + bytes([data[-13] ^ 1]) + data[-12:]


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"<html>Gone</html>",
        image_file(GREY[0])[:-30],
        flip_a_checksum(image_file(GREY[0])),
        image_file(numbered_images(1, (64, 64, 3))[0], "JPEG")[:-300],
        image_file(numbered_images(1, (64, 64, 3))[0], "JPEG")[:-300] + bytes(3000),
    ],
    ids=["empty", "page", "cut png", "checksum", "cut jpeg", "zeroed jpeg"],
)
@pytest.mark.parametrize("encoding", ["auto", "original"])
def test_bad_image_stops_the_run_unless_skipped(folder, convert, refused, data, encoding):
    put(folder, ["a/1.png", "a/2.png", "b/3.png"], [GREY[0], data, GREY[1]])

    refused(folder, "2.png", "skip_bad", encoding=encoding)
    converted = convert(folder, skip_bad=True, encoding=encoding)

    assert converted["train"]["label"].tolist() == [0, 1]
    assert "2.png cannot be read" in converted.notes
    if encoding == "auto":
        assert_array_equal(converted["train"]["image_raw"], GREY[:2])


def test_image_past_the_limit_is_refused(folder, refused, monkeypatch):
    monkeypatch.setattr(limits, "MAX_IMAGE_PIXELS", 23)

    refused(put(folder, ["a/1.png"]), "1.png", "limit")


def test_one_image_is_no_source(folder, refused):
    refused(put(folder, ["1.png"]) / "1.png", "folder")


def test_max_side_shrinks_in_proportion_and_keeps_each_format(folder, convert, refused):
    large, small = numbered_images(1, (90, 120, 3))[0], image_file(COLOUR[0], "JPEG")
    exif = Image.Exif()
    exif[0x0112] = 6
    files = [image_file(large, "JPEG"), image_file(large), image_file(large, "JPEG", exif=exif)]
    put(folder, ["a/1.jpg", "a/2.png", "a/3.jpg", "a/4.jpg"], [*files, small])

    stored = convert(folder, max_side=20)["train"]

    opened = [Image.open(io.BytesIO(each)) for each in stored["image_raw"]]
    assert [each.format for each in opened] == ["JPEG", "PNG", "JPEG", "JPEG"]
    assert [each.size for each in opened] == [(20, 15), (20, 15), (15, 20), (4, 6)]
    assert (stored["width"].tolist(), stored["image_raw"][3]) == ([20, 20, 15, 4], small)
    refused(folder, "max_side", "image_size", max_side=20, image_size=8)
    refused(folder, "max_side", max_side=0)


def test_max_side_is_suggested_for_camera_photos_only(folder, convert):
    put(folder, ["big/a/1.jpg"], [image_file(np.zeros((1500, 2000, 3), np.uint8), "JPEG")])
    put(folder, ["small/a/1.png"])

    assert "3 megapixels" in (notes := convert(folder / "big").notes) and "--max_side" in notes
    assert "max_side" not in convert(folder / "big", max_side=1900).notes
    assert "max_side" not in convert(folder / "small").notes


def test_link_to_a_folder_above_is_refused(folder, refused):
    (put(folder, ["a/1.png", "b/1.png"]) / "a/up").symlink_to(folder)

    refused(folder, "link")


def test_workers_spool_and_pickled_copy_all_give_the_same(folder, convert, monkeypatch):
    pixels = [*GREY[:4], *COLOUR[:4]]
    put(folder, [f"{i % 2}/{i}.png" for i in range(8)], pixels)
    expected = np.array([np.broadcast_to(image, (6, 4, 3)) for image in pixels[::2] + pixels[1::2]])
    monkeypatch.setattr(images, "_PARALLEL_FILES", 0)
    monkeypatch.setattr(images, "_JOB_FILES", 1)

    assert_array_equal(convert(folder)["train"]["image_raw"], expected)

    copy = pickle.dumps(detect.open_source(folder, "").splits["train"])
    assert GREY[0].tobytes() not in copy
    assert b"".join(pickle.loads(copy).take(np.arange(8)).images) == expected.tobytes()

    monkeypatch.setattr(images, "_SPOOL_BYTES", 1)
    assert_array_equal(convert(folder)["train"]["image_raw"], expected)


def test_command_gives_the_same_class_names_under_an_ascii_locale(folder, tmp_path):
    put(folder, ["猫/1.png", "e\u0301 [x]/1.png", os.fsdecode(b"\xff/1.png")])
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}

    flags = ["--source", folder, "--directory", tmp_path / "out", "--image_size", "3x2"]
    done = run_command("convert_to_tfrecords", *flags, env=locale)

    assert done.returncode == 0, done.stderr
    info = tm.Records(tmp_path / "out/train.tfrecords").info
    assert info.class_names == {0: "\\xff", 1: "é [x]", 2: "猫"}
    assert info.features["image_raw"].shape == (3, 2, 1)


@pytest.mark.parametrize(
    ("side", "options", "raw"),
    [
        (320, {}, True),
        (321, {}, False),
        (321, {"encoding": "raw"}, True),
        (9, {"image_size": 330}, True),
    ],
)
def test_large_photos_of_one_size_stay_files_unless_asked(tmp_path, side, options, raw):
    data = image_file(np.zeros((side, side, 3), np.uint8), "JPEG")
    put(tmp_path / "source", ["a/0.jpg", "b/1.jpg"], [data] * 2)

    tm.convert(tmp_path / "out", tmp_path / "source", **options)

    stored = tm.Records(tmp_path / "out")[1]["image_raw"]
    assert isinstance(stored, np.ndarray) if raw else stored == data
