"""Arrays in, and several classes or a table out."""

import csv
import io

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import tfrecord_mnist as tm
from tfrecord_mnist import storage
from tfrecord_mnist.model import spreadsheet

from helpers import image_file, stripes


def test_every_form_of_array_gives_the_answers_of_the_records(trained, path):
    images, _ = stripes(4, seed=3)
    tm.write_images(path, images, None)
    forms = [images, images / 255, images.astype(int), images * np.uint16(257)]
    forms += [images.reshape(4, -1), tf.constant(images), *images, *map(Image.fromarray, images)]

    found = list(tm.predict(trained[1], [path, *forms]))

    chances = np.reshape([each.probability for each in found], (9, 4))
    assert np.allclose(chances, chances[0], atol=1e-5)
    assert [(each.path, each.record) for each in found[4:]] == [(None, n) for n in range(32)]


def test_grey_arrays_need_no_depth_and_any_size_will_do(bars, bars_model):
    images, labels = bars[0][:3, ..., 0], bars[1][:3].tolist()
    forms = [images, images > 0, images.repeat(3, 2), *images, images[:0]]

    assert [each.label for each in tm.predict(bars_model, forms)] == labels * 4


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.full((8, 8, 3), 200.0), "images / 255"),
        (np.full((8, 8, 3), np.nan), "nan"),
        (np.full((8, 8, 3), -1), "from -1 to -1"),
        (np.zeros((2, 3, 8, 8)), "channels first"),
        (np.zeros((3, 8, 8)), "one image or several"),
        (np.zeros(5), "one image or several"),
        (np.zeros((8, 8), complex), "hold numbers"),
    ],
)
def test_unclear_arrays_are_refused(trained, array, message):
    with pytest.raises(ValueError, match=message):
        list(tm.predict(trained[1], array))


def test_top_lists_the_classes_from_the_likeliest(trained, path, command):
    tm.write_images(path, stripes(1)[0], None)

    [found] = tm.predict(trained[1], path, top=9)

    labels, names, chances = zip(*found.top, strict=True)
    assert found.top[0] == (found.label, found.class_name, found.probability)
    assert dict(zip(labels, names, strict=True)) == {0: "red", 1: "green", 2: "blue"}
    assert list(chances) == sorted(chances, reverse=True) and sum(chances) == pytest.approx(1)
    [line] = command("predict", path, "--directory", trained[0], "--top=2")
    cells = [f"{label}\t{name}\t{chance:.4f}" for label, name, chance in found.top[:2]]
    assert line == "\t".join([f"{path}#0", *cells])


def test_csv_has_a_row_for_each_image(trained, tmp_path, command, monkeypatch):
    monkeypatch.chdir(tmp_path)
    images, labels = stripes(3)
    (tmp_path / "=é,1.png").write_bytes(image_file(images[0]))
    tm.write_features("named.tfrecords", {"image": images[1:2], "filename": ["@b.png"]})
    tm.write_images("bare.tfrecords", images[2:], None)
    inputs = ["=é,1.png", "named.tfrecords", "bare.tfrecords"]

    command("predict", *inputs, "--directory", trained[0], "--csv=out/a.csv", "--top=2")

    with open("out/a.csv", encoding="utf-8-sig", newline="") as file:
        heading, *rows = csv.reader(file, quoting=csv.QUOTE_NONNUMERIC)
    assert ",".join(heading) == "file,label,class,probability,label_2,class_2,probability_2"
    assert [row[0] for row in rows] == ["'=é,1.png", "'@b.png", f"{tmp_path}/bare.tfrecords#0"]
    assert [row[1:3] for row in rows] == [[n, ["red", "green", "blue"][n]] for n in labels]
    assert all(1 >= row[3] > row[6] >= 0 for row in rows)


@pytest.mark.parametrize("text", ["=A1", "+1", "-1", "@x", " =A1", "\t=A1", "a;=A1", "a\n=A1"])
def test_no_text_becomes_a_formula_whatever_separates_the_cells(text):
    written = spreadsheet.as_csv([[0, text]]).decode()
    for separator in ",;\t":
        rows = csv.reader(io.StringIO(written, newline=""), delimiter=separator)
        assert not [cell for row in rows for cell in row if cell.lstrip().startswith(tuple("=+-@"))]


def test_a_failed_run_leaves_an_older_table_alone(trained, tmp_path):
    (tmp_path / "a.csv").write_text("older")
    (tmp_path / "bad.png").write_text("no image")
    with pytest.raises(tm.DataError, match=r"bad\.png"):
        tm.predict(trained[1], [stripes(2)[0], tmp_path / "bad.png"], csv=tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text() == "older"


def test_images_and_results_may_lie_at_urls(trained, tmp_path):
    url, (images, labels) = f"memory://{tmp_path.name}", stripes(4)
    paths = [f"{url}/photos/{['red', 'green', 'blue'][n]}/{i}.png" for i, n in enumerate(labels)]
    for path, image in zip(paths, images, strict=True):
        storage.make_folders(storage.split(path)[0])
        storage.write_bytes(path, image_file(image))

    found = tm.predict(trained[1], [paths[0], f"{url}/photos"], csv=f"{url}/out.csv")
    score = tm.evaluate(trained[1], f"{url}/photos", plot=f"{url}/out.png")

    assert [each.path for each in found] == [paths[0], *sorted(paths)]
    assert storage.read_bytes(f"{url}/out.csv").count(b"\n") == 6
    assert score == tm.Score(4, 4) and storage.read_bytes(f"{url}/out.png").startswith(b"\x89PNG")


def test_globs_and_files_without_a_suffix_are_images_too(trained, tmp_path, caplog):
    for name in ("a.png", "b.png", "bare"):
        (tmp_path / name).write_bytes(image_file(stripes(1)[0][0]))
    (tmp_path / "c.zip").write_bytes(b"PK")

    found = tm.predict(trained[1], [f"{tmp_path}/*.png", tmp_path / "bare", tmp_path])

    assert [each.path.rpartition("/")[2][0] for each in found] == list("abbab")
    assert "Skipped files not named like images: 2 ('bare', 'c.zip')" in caplog.text
    with pytest.raises(tm.DataError, match="is an archive"):
        tm.predict(trained[1], tmp_path / "c.zip")
