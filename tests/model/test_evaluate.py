"""Scores by class, the plot, image folders, and the choice of a split."""

import keras
import numpy as np
import pytest
from PIL import Image

import tfrecord_mnist as tm
from tfrecord_mnist.model import plot

from helpers import image_file, stripes

NAMES = ["red", "green", "blue"]


def put(folder, images, classes):
    for number, (image, name) in enumerate(zip(images, classes, strict=True)):
        (folder / name).mkdir(parents=True, exist_ok=True)
        (folder / name / f"{number}.png").write_bytes(image_file(image))
    return folder


@pytest.fixture
def drawn(monkeypatch):
    """The lines of text that go on a plot."""
    lines, write = [], plot.write
    monkeypatch.setattr(plot, "write", lambda *given: (lines.append(given[2]), write(*given)))
    return lines


def test_each_class_is_scored_and_the_surest_mistakes_are_drawn(trained, path, command, drawn):
    images, truth = stripes(40)
    labels = np.where(truth == 2, 0, truth)  # All the blue ones are now wrong.
    tm.write_images(path, images, labels)
    reds, greens, blues = np.bincount(truth).tolist()

    said = command("evaluate", path, "--directory", trained[0], "--plot", path.parent / "a.png")

    assert [line.split() for line in said[2:4]] == [
        ["red", str(reds), str(reds + blues), f"{reds / (reds + blues):.4f}"],
        ["green", str(greens), str(greens), "1.0000"],
    ]
    assert said[-2:] == [f"{40 - blues} of 40 right", f"accuracy {1 - blues / 40:.4f}"]
    wrong = [each for each in tm.predict(trained[1], path) if each.label == 2]
    wrong.sort(key=lambda each: -each.probability)
    assert [t for t in drawn if t.startswith("record")] == [f"record {p.record}" for p in wrong]
    assert [int(text) for text in drawn if text.isdigit()] == [reds, blues, greens]
    assert Image.open(path.parent / "a.png").format == "PNG"


def test_of_many_classes_the_worst_are_shown(path, command, drawn):
    keras.Sequential([keras.Input((1, 60)), keras.layers.Flatten()]).save(path.parent / "m.keras")
    labels = [*range(58), 59, 58]
    tm.write_images(path, np.eye(60, dtype=np.uint8)[:, None], labels)

    said = command("evaluate", path, "--model", path.parent / "m.keras", "--plot", f"{path}.png")

    assert said[0] == "The 50 least accurate of 60 classes:"
    assert [line.split()[0] for line in said[3:5]] == ["58", "59"]
    assert {"58", "59"} <= set(drawn) and "25 most confused of 60" in drawn[1]


def test_the_classes_of_an_image_folder_are_matched_by_name(trained, tmp_path, caplog):
    images, labels = stripes(12)
    images, labels = images[labels > 0], labels[labels > 0]  # Sorted, blue would be 0.
    put(tmp_path, images, [NAMES[each] for each in labels])
    (tmp_path / "blue/notes.md").touch()

    score = tm.evaluate(trained[1], tmp_path)

    greens, blues = np.bincount(labels)[1:]
    assert score.classes == ((1, "green", greens, greens), (2, "blue", blues, blues))
    assert "notes.md" in caplog.text
    with pytest.raises(tm.DataError, match=r"'pink' .* none of the model's \(red, green, blue\)"):
        tm.evaluate(trained[1], put(tmp_path, images[:1], ["pink"]))


def test_an_image_folder_gives_its_labelled_split_and_numbers_are_labels(
    bars, bars_model, tmp_path
):
    put(tmp_path, bars[0][:7], ["train/0", "train/1", "val/0", "val/1", "val/0", "test", "test"])

    score = tm.evaluate(bars_model, tmp_path)

    assert (score, score.split) == (tm.Score(3, 3), "validation")
    with pytest.raises(tm.DataError, match="no classes"):
        tm.evaluate(bars_model, tmp_path / "test")
    with pytest.raises(ValueError, match="one folder"):
        tm.evaluate(bars_model, [tmp_path / "val/0", tmp_path / "val/1"])


@pytest.mark.parametrize("labels", [None, [0, -1]])
def test_validation_is_scored_where_the_test_split_lacks_labels(trained, tmp_path, labels):
    tm.write_images(tmp_path / "validation.tfrecords", *stripes(5))
    tm.write_images(tmp_path / "test.tfrecords", stripes(2, seed=1)[0], labels)

    score = tm.evaluate(trained[1], tmp_path)

    assert (score.count, score.split) == (5, "validation")
