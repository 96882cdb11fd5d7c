"""Each script in examples/ runs on a small input, and gives the result that it should."""

import csv
import importlib.util
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageDraw

from helpers import run_command, tinted_photo

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a script in this process, which has TensorFlow loaded. Returns its output and names."""

    def run(name, *arguments):
        tf.random.set_seed(0)  # Other tests leave theirs behind.
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        names = runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out, names

    return run


def percent(said, before):
    return float(re.search(rf"{before}: ([\d.]+)%", said)[1])


def test_keras_learns_the_digits(run, few_digits):
    said, _ = run("mnist_keras.py", few_digits, "--batch_size", 32, "--epochs", 1)

    assert "val_accuracy" in said
    assert percent(said, "Test accuracy") > 60


def test_the_old_tutorial_lowers_its_loss_and_drops_the_short_batch(run, few_digits):
    flags = ["--num_epochs", 7, "--batch_size", 20, "--learning_rate", 0.1]

    said, names = run("fully_connected_reader.py", "--train_dir", few_digits, *flags)

    first, _, last = map(float, re.findall(r"loss ([\d.]+)", said))
    assert first == pytest.approx(np.log(10), abs=0.2) and last < 1
    assert said.endswith(f"7 epochs, in {7 * 641 // 20} steps.\n")
    assert (names["images"].shape, names["labels"].dtype) == ((20, 784), "int32")


def test_photos_of_any_size_are_told_apart(run, tmp_path):
    for channel, name in enumerate(["roses", "ferns", "irises"]):
        for number in range(10):
            tinted_photo(tmp_path / "photos" / name / f"{number}.jpg", channel)

    flags = ["--size", 16, "--batch_size", 2, "--epochs", 2]
    said, names = run("photos_keras.py", "photos", "data", *flags)

    assert said.endswith("Classes: ferns, irises, roses\nValidation accuracy: 100.00%\n")
    [(images, _)] = names["validation"]
    assert images.shape == (6, 16, 16, 3) and images.numpy().min() < 0


def test_the_submission_has_the_class_of_each_test_image(run, tmp_path):
    classes = ["rose", "fern", "iris"]
    channels = np.random.default_rng(0).permutation(39) % 3
    rows = [[f"{number:03d}x", classes[channel]] for number, channel in enumerate(channels)]
    for number, channel in enumerate(channels):
        folder = tmp_path / "contest" / ("train" if number < 30 else "test")
        tinted_photo(folder / f"{rows[number][0]}.jpg", channel)
    with open(tmp_path / "contest" / "train.csv", "w", newline="") as file:
        csv.writer(file).writerows([["id", "label"], *rows[:30]])

    flags = ["--size", 8, "--folds", 2, "--epochs", 8]
    said, names = run("folds_and_submission.py", "contest", "data", *flags)

    assert said.startswith("Fold 0: 100.00% of 15 images\nFold 1: 100.00% of 15 images\n")
    each_fold = [np.bincount(names["labels"][names["fold_of"] == fold]) for fold in (0, 1)]
    assert np.ptp(each_fold, axis=0).max() <= 1
    with open(tmp_path / "submission.csv", newline="") as file:
        assert list(csv.reader(file)) == [["id", "label"], *rows[30:]]


def test_rotated_boxes_stay_on_their_objects_when_mirrored(run, tmp_path):
    (tmp_path / "ships").mkdir()
    for number in range(9):  # A white bar in the left half, turned clockwise.
        image, angle = Image.new("L", (96, 64)), 20 + 5 * number
        ImageDraw.Draw(image).rectangle((8, 26, 39, 37), 255)
        image.rotate(-angle, center=(24, 32)).save(tmp_path / "ships" / f"{number}.png")
        box = f"1 {24 / 96} {32 / 64} {angle} {32 / 96} {12 / 64}\n"
        (tmp_path / "ships" / f"{number}.txt").write_text(box)

    said, names = run("rotated_boxes.py", "ships", "data", "--max_boxes", 3)

    assert said == "Images (8, 64, 96, 3), boxes (8, 3, 6), of which real: 1 1 1 1 1 1 1 1\n"
    boxes = names["targets"]["boxes"]
    assert set(boxes[:, 0, 1]) == {0.25, 0.75} and not boxes[:, 1:].any()
    for image, box in zip(names["images"], boxes[:, 0], strict=True):
        inside = Image.new("1", (96, 64))
        ImageDraw.Draw(inside).polygon(names["corners"](box, inside.size), fill=1)
        bar, inside = image[..., 0] > 0.5, np.asarray(inside)
        assert (bar & inside).sum() > 0.8 * (bar | inside).sum()
    with Image.open(tmp_path / "boxes.png") as picture:
        assert picture.size == (8 * 96, 64)
        assert (255, 0, 0) in [colour for _, colour in picture.getcolors()]


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs the torch extra")
def test_two_pytorch_processes_learn_and_score_each_example_once(few_digits):
    # Both splits end in a batch of one example, which two processes cannot share.
    script, loopback = EXAMPLES / "pytorch_two_processes.py", {"GLOO_SOCKET_IFNAME": "lo"}

    done = run_command("python", script, few_digits, "--batch_size", 32, env=loopback)

    assert done.returncode == 0, done.stderr
    assert done.stdout.endswith("% of 129 images\n")
    assert percent(done.stdout, "Test accuracy") > 70


def test_a_set_goes_to_a_bucket_and_comes_back(run, few_digits, s3):
    said, _ = run("s3_bucket.py", f"{s3.bucket}/digits", "--source", few_digits)

    assert said == "Problems: none\nEpoch 1: 641 examples\nEpoch 2: 641 examples\n"
