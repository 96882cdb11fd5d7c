"""Any feature can be `input_fn`'s target, and pixels may be stored as numbers."""

import ast
import io
import re

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import tfrecord_mnist as tm

from helpers import image_file, numbered_images, tf_write

IMAGES = numbered_images(3, (4, 6, 1))
FILES = [image_file(each) for each in IMAGES]


def batch(path, **options):
    """Returns the one batch, which must be the same preloaded and streamed."""
    [a], [b] = (tm.input_fn(path, shuffle=False, preload=each, **options) for each in (True, False))
    parts = (tf.nest.flatten(each, expand_composites=True) for each in (a, b))
    assert all(map(np.array_equal, *parts))
    return a


def listed(target):
    return target.to_list() if isinstance(target, tf.RaggedTensor) else target.numpy().tolist()


# The values that are stored, and those that come back if they differ.
TARGETS = {
    "text": ([b"cat", b"dog", b"cat"], None),
    "float": ([0.5, 1.5, 40.0], None),
    "one-hot": ([[0, 1], [1, 0], [0, 1]], None),
    "ragged": ([[0.5], [0.25, 1.0], []], None),
    "byte": ([b"\x00", b"\x07", b"\xf0"], [0, 7, 240]),
}


@pytest.mark.parametrize(("values", "expected"), TARGETS.values(), ids=TARGETS)
def test_a_target_is_never_minus_one_unasked_and_comes_when_named(path, values, expected):
    images = [{"image": x.tobytes(), "height": 4, "width": 6, "depth": 1} for x in IMAGES]
    kinds = [{"kind": each} if each != [] else {} for each in values]
    tf_write(path, [a | b for a, b in zip(images, kinds, strict=True)])

    with pytest.raises(tm.DataError, match="label_key='kind'"):
        tm.input_fn(path)
    found, target = batch(path, label_key="kind", dtype=tf.uint8)

    assert_array_equal(found, IMAGES)
    assert listed(target) == (expected or values)


def test_the_same_targets_come_with_image_files(path):
    rows = [{key: v[n] for key, (v, _) in TARGETS.items() if v[n] != []} for n in range(3)]
    tf_write(path, [{"image": data, **row} for data, row in zip(FILES, rows, strict=True)])

    with pytest.raises(tm.DataError, match="label_key="):
        tm.input_fn(path)
    found, targets = batch(path, label_key=list(TARGETS), dtype=tf.uint8)

    assert_array_equal(found, IMAGES)
    for key, (values, expected) in TARGETS.items():
        assert listed(targets[key]) == (expected or values)


def test_a_list_of_keys_gives_a_dict_which_preprocess_sees_too(path):
    boxes = [np.full((n, 4), 0.5, np.float32) for n in (2, 0, 1)]
    features = {"image": IMAGES, "label": [2, 0, 1], "name": ["a", "b", "c"], "boxes": boxes}
    tm.write_features(path, features)
    options = {"label_key": ["name", "label", "boxes"]}

    for more in ({}, {"preprocess": lambda image, target: (-image, target)}):
        _, targets = batch(path, transform=tm.Transform(size=3, fit="stretch"), **options, **more)
        assert {key: listed(each) for key, each in targets.items()} == {
            "name": [b"a", b"b", b"c"],
            "label": [2, 0, 1],
            "boxes": [each.tolist() for each in boxes],
        }
    with pytest.raises(ValueError, match="from under 'boxes'"):
        tm.input_fn(path, transform=tm.Transform(flip=True), **options)


def test_text_that_the_class_names_number_comes_as_labels(path):
    animals = ["dog", "eel", *["cat"] * 98]
    features = {"image": numbered_images(100), "label": [0, 1] * 50, "animal": animals}
    tm.write_features(path, features, class_names=["cat", "dog"])

    known = tm.input_fn(path, shuffle=False, label_key="animal", subset=[0, 2])
    assert [listed(labels) for _, labels in known] == [[1, 0]]
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"not a class name.*eel"):
        list(tm.input_fn(path, label_key="animal"))


def blocks(height, width):
    rows, columns = np.indices((height, width))
    return (1 + 2 * (rows * 2 // height) + columns * 2 // width).astype(np.uint8)


def with_palette(mask):
    image, file = Image.fromarray(mask).convert("P"), io.BytesIO()
    image.putpalette([9, 200, 7, 0, 0, 255, 30, 1, 2, 99, 99, 0, 5, 5, 5])
    image.save(file, "PNG")
    return file.getvalue()


MASKS = {
    "png": lambda mask: image_file(mask[..., None]),
    "deep png": lambda mask: image_file(mask[..., None].astype(np.uint16)),
    "palette": with_palette,
    "bytes": lambda mask: mask.tobytes(),
    "list": lambda mask: mask.ravel().tolist(),
    "tensor": lambda mask: tf.io.serialize_tensor(mask.astype(np.int32)).numpy(),
}


def write_masks(path, forms):
    masks = [blocks(40, 60), blocks(130, 70)]
    files = [image_file(50 * each[..., None], "JPEG", quality=98) for each in masks]
    rows = [{key: stored(mask) for key, stored in forms.items()} for mask in masks]
    tf_write(path, [{"image": data, **row} for data, row in zip(files, rows, strict=True)])


def test_masks_in_any_form_come_as_the_loader_gives_them(path):
    forms = {f"{name} mask": stored for name, stored in MASKS.items()}
    write_masks(path, forms)
    padded = tm.Transform(size=21, fit="pad")
    options = {"label_key": list(forms), "shuffle": False, "transform": padded}

    [(_, ours)], [(_, twin)] = tm.input_fn(path, **options), tm.Loader(path, **options)

    for key in forms:
        assert_array_equal(ours[key].numpy(), twin[key], key, strict=True)
        assert set(twin[key].ravel()) == {0, 1, 2, 3, 4}, key


@pytest.mark.parametrize(
    "options",
    [
        {"transform": tm.Transform(size=32, random_crop=(0.2, 1), flip=True)},
        {"transform": tm.Transform(size=32, shift=10, flip=True), "image_size": (40, 48)},
        {"transform": tm.Transform(size=32, rotate=40, zoom=0.2, flip=True)},
    ],
    ids=str,
)
def test_a_mask_follows_its_image(path, options):
    write_masks(path, {"mask": MASKS["bytes"]})

    images, masks = batch(path, label_key="mask", num_epochs=20, dtype=tf.uint8, **options)

    alike = np.abs(images.numpy()[..., 0] - 50.0 * masks.numpy()) < 25
    assert alike.mean(axis=(1, 2)).min() > 0.85
    assert set(masks.numpy().ravel()) <= {0, 1, 2, 3, 4}
    assert len(np.unique(masks, axis=0)) > 30


def test_arrays_of_varying_size_are_masks_too(path):
    masks = [blocks(4, 6), blocks(8, 4)]
    tm.write_features(path, {"image": [image_file(m[..., None]) for m in masks], "mask": masks})

    _, found = batch(path, label_key="mask", image_size=2)

    assert listed(found) == [[[1, 2], [3, 4]]] * 2


FLOATS = (IMAGES / 255).astype(np.float32)
SIZES = {"height": 4, "width": 6}


@pytest.mark.parametrize(
    "record",
    [
        lambda n: {"image": tf.io.serialize_tensor(IMAGES[n]).numpy()},
        lambda n: {"image": tf.io.serialize_tensor(FLOATS[n, ..., 0]).numpy()},
        lambda n: {"image": FLOATS[n].ravel().tolist(), **SIZES},
        lambda n: {"image": IMAGES[n].ravel().tolist(), **SIZES},
        lambda n: {"image": FLOATS[n].tobytes(), **SIZES},
    ],
    ids=["tensor", "float tensor", "float list", "integer list", "raw floats"],
)
def test_pixels_stored_as_numbers_are_read(path, record):
    tf_write(path, [{**record(n), "label": n} for n in range(3)])

    images, labels = batch(path)

    assert_allclose(images, FLOATS, atol=1e-6)
    assert listed(labels) == [0, 1, 2]


def follow_the_errors(path):
    """Does as each error says, until a call gives a batch. Returns the reader that did."""
    options = {}
    for _ in range(5):
        try:
            next(iter(tm.input_fn(path, 4, **options)))
            return "input_fn"
        except tm.DataError as error:
            advice = str(error).replace("(height, width)", "(32, 32)")
        found = re.search(r"[Pp]ass (\w+)=('[^']*'|\([\d, ]+\)|False)", advice)
        if found:
            options[found[1]] = ast.literal_eval(found[2])
        elif "read_features" in advice:
            next(iter(tm.read_features(path, 4)))
            return "read_features"
        else:
            assert "Records.raw" in advice
            assert tm.Records(path).raw(0)
            return "Records"
    raise AssertionError(f"{path} is still refused with {options}")


def test_every_error_about_other_tools_files_leads_to_a_call_that_works(corpus):
    paths = [each for each in corpus.iterdir() if re.search("record|tfevents", each.name)]

    readers = {each.name: follow_the_errors(each) for each in paths}

    assert readers["raccoon__test.first8.record"] == "input_fn"
    assert set(readers.values()) == {"input_fn", "read_features", "Records"}
