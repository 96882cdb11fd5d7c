"""`input_fn` and `Loader` keep a mask on its image, however the two are stored, or refuse."""

import io

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal
from PIL import ExifTags, Image

import tfrecord_mnist as tm

MASK = np.arange(48, dtype=np.uint8).reshape(6, 8)
IMAGE = np.dstack([MASK] * 3)
either_reader = pytest.mark.parametrize("read", [tm.input_fn, tm.Loader])


def batch(read, path, **options):
    return [np.asarray(each) for each in next(iter(read(path, shuffle=False, **options)))]


def png(pixels, orientation=1, *, palette=False):
    image, exif, file = Image.fromarray(pixels), Image.Exif(), io.BytesIO()
    if palette:
        image.putpalette(bytes(range(256)) * 3)
    exif[ExifTags.Base.Orientation] = orientation
    image.save(file, "PNG", exif=exif)
    return file.getvalue()


@either_reader
def test_arrays_of_varying_size_come_with_their_masks(read, path):
    tm.write_features(path, {"image": [IMAGE, IMAGE[:, 2:]], "mask": [MASK, MASK[:, 2:]]})

    images, masks = batch(
        read, path, label_key="mask", transform=tm.Transform(size=6), dtype="uint8"
    )

    assert_array_equal(masks, [MASK[:, 1:7], MASK[:, 2:]])
    assert_array_equal(images[..., 0], masks)


def test_arrays_of_varying_size_are_drawn_and_exported(path, tmp_path):
    tm.write_features(path, {"image": [IMAGE, IMAGE[:, 2:]], "label": [0, 1]})

    tm.inspect(path, preview=tmp_path / "sheet.png", transform=tm.Transform(size=6))
    tm.export(path, tmp_path / "out")

    assert (tmp_path / "sheet.png").exists()
    assert {Image.open(each).size for each in tmp_path.glob("out/**/*.png")} == {(8, 6), (6, 6)}


@either_reader
@pytest.mark.parametrize("orientation", [3, 6])
def test_a_mask_with_a_palette_is_turned_upright_like_its_image(read, path, orientation):
    files = {"image": png(IMAGE, orientation), "mask": png(MASK, orientation, palette=True)}
    tm.write_features(path, [files])

    images, masks = batch(read, path, label_key="mask", dtype="uint8")

    assert_array_equal(masks[0], np.rot90(MASK, 2 if orientation == 3 else -1))
    assert_array_equal(images[..., 0], masks)


@either_reader
def test_a_mask_that_lies_sideways_is_refused(read, path):
    tm.write_features(path, [{"image": png(IMAGE, 6), "mask": png(MASK)}])

    with pytest.raises((tm.DataError, tf.errors.OpError), match="height and width swapped"):
        batch(read, path, label_key="mask")


@either_reader
@pytest.mark.parametrize(("key", "mask"), [("masks", MASK), ("y", MASK), ("mask", MASK[::2, ::2])])
def test_masks_with_their_count_first_come_as_stored_or_not_at_all(read, path, key, mask):
    stack = np.stack([mask, mask + 1])
    tm.write_features(path, [{"image": IMAGE, key: stack}])

    assert_array_equal(batch(read, path, label_key=key)[1], [stack])
    for transform in (tm.Transform(flip=True), tm.Transform(size=4, fit="stretch")):
        with pytest.raises(ValueError, match="comes as stored"):
            read(path, label_key=key, transform=transform)


@either_reader
def test_arrays_that_seem_to_have_their_channels_first_are_not_transformed_unasked(read, path):
    planes = IMAGE.transpose(2, 0, 1)[None]
    tm.write_features(path, {"image": planes, "label": [0]})
    options = {"transform": tm.Transform(size=6), "dtype": "uint8"}

    with pytest.raises(tm.DataError, match="planar=True"):
        read(path, **options)
    assert_array_equal(batch(read, path, planar=True, **options)[0], [IMAGE[:, 1:7]])
    assert batch(read, path, planar=False, **options)[0].shape == (1, 6, 6, 8)
    assert_array_equal(batch(read, path, dtype="uint8")[0], planes)
