import io
import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import tfrecord_mnist as tm
from tfrecord_mnist import exporting

from helpers import image_file, numbered_images, run_command, tf_write, write_numbered

NAMES = {0: "T-shirt/top", 2: "../../up", 7: "猫\n" * 200, 10: "", 11: "unused"}


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def examples(path):
    return sorted((int(each["label"]), each["image_raw"].tobytes()) for each in tm.Records(path))


@pytest.fixture
def data(tmp_path):
    folder = tmp_path / "data"
    for split, count in [("train", 9), ("test", 3)]:
        images = numbered_images(count, (4, 3, 3))
        tm.write_images(folder / f"{split}.tfrecords", images, np.resize([10, 0, 7, 2, -1], count))
        manifest = folder / f"_{split}.manifest.json"
        manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"class_names": NAMES}))
    return folder


@pytest.mark.parametrize("flat", [False, True])
def test_png_out_and_in_gives_the_same_pixels_labels_and_names(data, tmp_path, flat):
    before = files_in(tmp_path)

    result = tm.export(data / "*.tfrecords", tmp_path / "a/b/out", flat=flat)

    assert result.counts == {"train": 9, "test": 3}
    assert [name for name in files_in(tmp_path) if not name.startswith("a/b/out/")] == before
    again = tm.convert(tmp_path / "again", tmp_path / "a/b/out", validation_size=0)
    assert again.class_names == NAMES
    for split in ("train", "test"):
        assert examples(again.splits[split].path) == examples(data / f"{split}.tfrecords")


def test_command_numbers_the_class_folders(data, tmp_path):
    flags = ["--to", tmp_path / "out", "--format", "jpg"]

    done = run_command("tfrecord_mnist", "export", data / "test.tfrecords", *flags)

    assert "3 test images" in done.stdout, done.stderr
    assert files_in(tmp_path / "out")[:2] == ["0_T-shirt_top/test_1_0.jpg", "10/test_0_10.jpg"]
    assert Image.open(tmp_path / "out/10/test_0_10.jpg").format == "JPEG"


def test_workers_write_every_image_under_its_number(path, tmp_path, monkeypatch):
    monkeypatch.setattr(exporting, "_PARALLEL_IMAGES", 0)
    monkeypatch.setattr(exporting, "_JOB_IMAGES", 3)
    images = write_numbered(path, 20, num_shards=3, compression="gzip")

    tm.export(path, tmp_path / "out", flat=True)

    written = [np.array(Image.open(tmp_path / f"out/train_{i}_{i}.png")) for i in range(20)]
    assert_array_equal(written, images[..., 0])


def test_unlabelled_images_come_back_unlabelled(path, tmp_path):
    tm.write_images(path, images := numbered_images(3), None)

    tm.export(path, tmp_path / "out")

    again = tm.Records(tm.convert(tmp_path / "again", tmp_path / "out").splits["train"].path)[:]
    assert "label" not in again
    assert_array_equal(again["image_raw"], images)


def test_stored_file_is_copied_or_else_converted(path, tmp_path):
    jpeg = image_file(numbered_images(1, (16, 24, 3))[0], "JPEG")
    tf_write(path, [{"image/encoded": jpeg, "image/class/label": 3}])

    tm.export(path, tmp_path / "jpg", "jpg")
    tm.export(path, tmp_path / "png", "png")

    assert (tmp_path / "jpg/3/train_0_3.jpg").read_bytes() == jpeg
    assert_array_equal(Image.open(tmp_path / "png/3/train_0_3.png"), Image.open(io.BytesIO(jpeg)))


def test_original_scripts_file_is_exported(corpus, tmp_path):
    tm.export(corpus / "tensorflowML__validation.tfrecords", tmp_path)

    assert Image.open(tmp_path / "5/validation_0_5.png").size == (28, 28)
    assert len(files_in(tmp_path)) == 10


def test_folder_with_older_files_is_refused(data, tmp_path):
    tm.export(data / "test.tfrecords", tmp_path / "out")
    before = files_in(tmp_path / "out")

    with pytest.raises(FileExistsError, match="new or empty"):
        tm.export(data / "train.tfrecords", tmp_path / "out")

    assert files_in(tmp_path / "out") == before


def test_failure_leaves_nothing(path, tmp_path):
    valid = image_file(numbered_images(1)[0])
    tf_write(path, [{"image": image, "label": 0} for image in (valid, valid[:-20])])

    with pytest.raises(tm.DataError, match="Record 1 of"):
        tm.export(path, tmp_path / "out")

    assert not (tmp_path / "out").exists()


def test_a_bad_image_size_is_refused_even_where_the_records_give_their_own(path, tmp_path):
    tm.write_images(path, np.zeros((2, 4, 4), np.uint8), [0, 1])
    with pytest.raises(ValueError, match="image_size must be"):
        tm.export(path, tmp_path / "out", image_size="4y4")
