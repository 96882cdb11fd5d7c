"""Any feature as the target, pixels stored as numbers, and errors that lead to a working call."""

import ast
import io
import re

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import tfrecord_mnist as tm
from tfrecord_mnist.check.inspect import reading_call

from helpers import image_file, numbered_images, tf_write

IMAGES = numbered_images(3, (6, 4, 3))
FILES = list(map(image_file, IMAGES))
SIZES = {"height": 6, "width": 4}
BOXES = [np.float32([[7, 0.5, 0.5, 0.2, 0.1]] * count).reshape(-1, 5) for count in (2, 0, 1)]
CLASSES = (IMAGES[..., 0] % 5).astype(np.uint8)


def read(path, **options):
    [batch] = tm.Loader(path, 10_000, shuffle=False, **options)
    return batch


def advice(error):
    """Returns the arguments that an error first says to pass."""
    found = re.search(r"[Pp]ass (\w+)=('[^']*'|\([\d, ]+\)|False)", str(error))
    return {found[1]: ast.literal_eval(found[2])} if found else None


def with_palette(classes):
    image, file = Image.fromarray(classes).convert("P"), io.BytesIO()
    image.putpalette([200, 0, 0, 0, 200, 0, 0, 0, 200, 9, 9, 0, 0, 9, 9])
    image.save(file, "PNG")
    return file.getvalue()


@pytest.mark.parametrize(
    "key, values",
    [
        ("species", ["cat", "dog", "é"]),
        ("age", np.float32([1.5, 2, 3])),
        ("onehot", np.eye(3, dtype=int)),
        ("mask", CLASSES),
        ("boxes", BOXES),
    ],
)
def test_a_possible_target_is_never_replaced_by_minus_one(path, key, values):
    tm.write_features(path, {"image": FILES, "filename": ["a", "b", "c"], key: values})
    with pytest.raises(tm.DataError, match="label_key") as error:
        read(path)

    assert advice(error.value) == {"label_key": key}
    for found, expected in zip(read(path, label_key=key)[1], values, strict=True):
        np.testing.assert_array_equal(found, expected)
    printed = {}
    exec(tm.inspect(path).splits[0].code, printed)
    assert printed["images"].shape == (3, 6, 4, 3)
    assert reading_call(str(path)) == f"input_fn({str(path)!r}, label_key={key!r})"


def test_ids_file_names_sizes_and_formats_are_no_targets(path):
    about = {"id": 7, "image/filename": b"a", "src": b"a.JPG", "image/format": b"png", "imageId": 1}
    tf_write(path, [{"image": each, **about, **SIZES} for each in FILES])
    assert read(path)[1].tolist() == [-1] * 3


@pytest.mark.parametrize(
    "stored, expected",
    [
        ([0.5, 1.5, 2.5], [0.5, 1.5, 2.5]),
        ([[0, 1], [1, 0], [0, 1]], [[0, 1], [1, 0], [0, 1]]),
        ([b"\x00", b"\x09", b"a"], [0, 9, 97]),
        ([b"a", b"b", b"a"], ["a", "b", "a"]),
        ([b"\xff\x00", b"b", b"a"], [b"\xff\x00", b"b", b"a"]),
    ],
)
def test_a_label_of_any_kind_needs_no_argument(path, stored, expected):
    tf_write(path, [{"image": a, "label": b} for a, b in zip(FILES, stored, strict=True)])
    assert read(path)[1].tolist() == expected


def test_the_names_beside_a_tfds_set_number_its_texts_also_once_indexed(path):
    tf_write(path, [{"image": FILES[0], "label": 1, "kind": b"dog", "file": b"x"}])
    path.with_name("label.labels.txt").write_text("cat\ndog\n")
    for _ in range(2):
        assert tm.Records(path).info.class_names == {0: "cat", 1: "dog"}
        found = read(path, label_key=["label", "kind", "file"])[1]
        assert [each.tolist() for each in found.values()] == [[1], [1], ["x"]]
        tm.index(path)


@pytest.mark.parametrize(
    "stored",
    [
        list,
        lambda masks: [image_file(m[..., None]) for m in masks],
        lambda m: [*map(with_palette, m)],
    ],
)
@pytest.mark.parametrize(
    "arguments",
    [
        {"size": 24, "random_crop": (0.3, 1), "flip": True, "shift": 3},
        {"size": (40, 21), "fit": "pad", "flip": True},
        {"size": 30, "crop_fraction": 0.8, "rotate": 40, "zoom": 0.2, "flip": True, "shift": 2},
    ],
)
def test_a_mask_follows_its_image_and_gains_no_value(path, stored, arguments):
    masks = [
        np.kron(each // 3 * 4, np.ones((8, 9 + n), np.uint8)) for n, each in enumerate(CLASSES)
    ]
    images = [image_file(each[..., None] * 60) for each in masks]
    tm.write_features(path, {"image": images, "mask": stored(masks)})

    found, labels = read(path, label_key="mask", transform=tm.Transform(**arguments), num_epochs=9)

    assert labels.shape == found.shape[:3] and set(np.unique(labels)) == {0, 4}
    assert np.mean((found[..., 0] > 0.47) == (labels == 4)) > 0.97


def test_nothing_moves_an_image_from_under_its_boxes(path):
    pixels = [each * 100 for each in BOXES]
    tm.write_features(path, {"image": FILES, "boxes": BOXES, "corners": pixels})
    stretch = tm.Transform(size=9, fit="stretch", brightness=0.1)
    assert read(path, label_key="boxes", transform=stretch)[0].shape == (3, 9, 9, 3)
    for moving in ({"size": 9}, {"flip": True}, {"shift": 1}, {"crop_fraction": 0.5}):
        with pytest.raises(ValueError, match="from under 'boxes'"):
            read(path, label_key="boxes", transform=tm.Transform(**moving))
    for resizing in ({"transform": stretch}, {"image_size": 9}):
        with pytest.raises(ValueError, match="in pixels"):
            read(path, label_key="corners", **resizing)


@pytest.mark.parametrize(
    "features",
    [
        lambda image: {"x": tf.io.serialize_tensor(image).numpy()},
        lambda image: {"image": tf.io.serialize_tensor(np.float32(image / 255)).numpy()},
        lambda image: {"image": image.ravel().tolist(), **SIZES},
        lambda image: {"image": (image.ravel() / 255).tolist(), **SIZES},
        lambda image: {"image_raw": np.float32(image / 255).tobytes(), **SIZES, "depth": 3},
        lambda image: {"image": (image / 255).tobytes(), **SIZES},
        lambda image: {"image": image.astype(np.int32).tobytes(), **SIZES},
    ],
)
def test_pixels_stored_as_numbers_are_read(path, tmp_path, features):
    tf_write(path, [features(each) for each in IMAGES])
    np.testing.assert_allclose(read(path)[0], IMAGES / 255, atol=1e-6)
    small = tm.Transform(size=3, flip=True, rotate=5, contrast=0.1)
    assert 0.1 < read(path, transform=small)[0].mean() < 0.9
    assert tm.inspect(path, audit=True, preview=tmp_path / "a.png").audit == []


def test_pixels_of_no_stated_size_name_the_likely_one(path):
    tf_write(path, [{"image": list(range(16))}])
    with pytest.raises(tm.DataError) as error:
        read(path)
    assert read(path, **advice(error.value))[0].shape == (1, 4, 4, 1)


@pytest.mark.parametrize(
    "features",
    [
        {"image": ["a.png", "b.png", "c.png"], "label": [0, 1, 2]},
        {"image": [bytes(10)] * 3},
        {"image": [image_file(IMAGES[0, :n]) for n in (1, 2, 3)], "landmarks": [[9.0, 9.0]] * 3},
    ],
)
def test_the_printed_calls_run_on_what_is_no_plain_image_set(path, features):
    tm.write_features(path, features)
    exec(tm.inspect(path).splits[0].code, {})
    assert set(next(iter(eval(f"tm.{reading_call(str(path))}")))) == set(features)


def test_exporting_drops_no_target_unasked(path, tmp_path):
    tm.write_features(path, {"image": FILES, "label": [0.5, 1.5, 2.5]})
    with pytest.raises(tm.DataError, match="label_key=''"):
        tm.export(path, tmp_path / "out")


def test_for_every_file_of_the_corpus_the_printed_code_runs_and_the_advice_works(corpus):
    paths = [each for each in sorted(corpus.iterdir()) if re.search("record|tfevents", each.name)]
    assert paths
    for path in paths:
        exec(tm.inspect(path).splits[0].code, {})
        options = {}
        while True:
            try:
                images, _ = next(iter(tm.Loader(path, 2, **options)))
                assert images.ndim == 4
                break
            except tm.DataError as error:
                text = str(error)
                more = {"image_size": 32} if "differ in size" in text else advice(error)
            if not more:
                assert re.search(r"read_features|Records\.raw", text)
                assert (
                    tm.Records(path).raw(0) if "raw" in text else next(iter(tm.read_features(path)))
                )
                break
            assert not more.keys() & options.keys()
            options |= more
