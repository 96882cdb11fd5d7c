"""Every route shows the same picture for the same file, whatever its kind."""

import io
import struct

import imagecodecs
import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

import tfrecord_mnist as tm
from tfrecord_mnist.images import codec, fitting
from tfrecord_mnist.model import scoring

from helpers import image_file, tf_write

SIDE = 112  # Fills a tile of the contact sheet.
ROWS, COLUMNS = np.indices((SIDE, SIDE))
COLOUR = np.dstack([2 * ROWS, 2 * COLUMNS, 250 - ROWS - COLUMNS]).astype(np.uint8)
GREY = (ROWS + COLUMNS // 2).astype(np.uint8)[..., None]
ALPHA = (2 * COLUMNS).astype(np.uint8)[..., None]
INDICES = (ROWS // 30 + COLUMNS // 50).astype(np.uint8)
PAINTS = np.array([[255, 0, 0], [0, 0, 255], [0, 90, 0], [9, 9, 9], [200, 200, 0], [0, 99, 99]])


def saved(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def painted(paints):
    image = Image.fromarray(INDICES).convert("P")
    image.putpalette(paints.ravel().tolist())
    return image


def exif(orientation, endian=">"):
    tags = Image.Exif()
    tags.endian, tags[0x0112] = endian, orientation
    return tags.tobytes()


def on_white(pixels):
    return 255 + (pixels - 255.0) * (ALPHA / 255)


def odd_files():
    """Returns files of many kinds, each with what a viewer shows, from 0 to 255."""
    greys, first = PAINTS[:, :1].repeat(3, 1), (INDICES == 0)[..., None]
    palette, keyed = painted(PAINTS), np.where(first, 255, PAINTS[INDICES])
    padded = bytearray(image_file(np.dstack([COLOUR, 0 * GREY]), "BMP"))
    padded[30:34] = bytes(4)  # No bit fields, so the fourth byte means nothing.
    deep, deep_colour = GREY * np.uint16(250), COLOUR * np.uint16(250)
    files = {
        "grey.png": (image_file(GREY), GREY),
        "colour.png": (image_file(COLOUR), COLOUR),
        "profile.png": (image_file(COLOUR, icc_profile=b"x" * 200), COLOUR),
        "rgba.png": (image_file(np.dstack([COLOUR, ALPHA])), on_white(COLOUR)),
        "la.png": (image_file(np.dstack([GREY, ALPHA])), on_white(GREY)),
        "palette.png": (saved(palette, bits=8), PAINTS[INDICES]),
        "four-bits.png": (saved(palette), PAINTS[INDICES]),
        "grey-palette.png": (saved(painted(greys), bits=8), greys[INDICES][..., :1]),
        "keyed-palette.png": (saved(palette, transparency=0, bits=8), keyed),
        "keyed-rgb.png": (saved(palette.convert("RGB"), transparency=(255, 0, 0)), keyed),
        "keyed-grey.png": (image_file(GREY, transparency=9), np.where(GREY == 9, 255, GREY)),
        "one-bit.png": (image_file(GREY > 99), (GREY > 99) * 255),
        "turned.png": (image_file(COLOUR, exif=exif(6)), np.rot90(COLOUR, -1)),
        "deep.png": (image_file(deep), deep / 257),
        "deep-colour.png": (imagecodecs.png_encode(deep_colour), deep_colour / 257),
        "deep-la.png": (
            imagecodecs.png_encode(np.dstack([GREY, ALPHA]) * np.uint16(257)),
            on_white(GREY),
        ),
        "deep.tif": (image_file(deep, "TIFF"), deep / 257),
        "turned.tif": (image_file(COLOUR, "TIFF", tiffinfo={0x0112: 8}), np.rot90(COLOUR)),
        "keyed.gif": (saved(palette, "GIF", transparency=0), keyed),
        "grey.gif": (saved(painted(greys), "GIF"), greys[INDICES][..., :1]),
        "colour.bmp": (image_file(COLOUR, "BMP"), COLOUR),
        "palette.bmp": (saved(palette, "BMP"), PAINTS[INDICES]),
        "padded.bmp": (bytes(padded), COLOUR),
        "rgba.webp": (
            image_file(np.dstack([COLOUR, ALPHA]), "WEBP", lossless=True),
            on_white(COLOUR),
        ),
        "colour.ppm": (image_file(COLOUR, "PPM"), COLOUR),
        "really-a-png.jpg": (image_file(COLOUR), COLOUR),
        "with-a-tail.jpg": (image_file(GREY, "JPEG", quality=95) + b"a phone's video", GREY),
        "cmyk.jpg": (saved(Image.fromarray(COLOUR).convert("CMYK"), "JPEG", quality=95), COLOUR),
    }
    inks = Image.fromarray(np.dstack([255 - COLOUR, 0 * GREY])).tobytes()
    inverted = Image.frombytes("CMYK", (SIDE, SIDE), bytes(255 - each for each in inks))
    adobe = saved(inverted, "JPEG", quality=95)
    marker = adobe.index(b"\xff\xee")
    turned, grey_palette = image_file(COLOUR, "JPEG", exif=exif(3)), painted(greys)
    upright = image_file(COLOUR, "JPEG", quality=95)
    comment = b"\xff\xfe" + struct.pack(">H", len(turned) + 2) + turned
    with_turn = image_file(COLOUR, "JPEG", quality=95, exif=exif(3, "<"))
    frames = {"save_all": True, "append_images": [Image.fromarray(COLOUR)]}
    files |= {
        "cmyk-not-adobe.jpg": (adobe[:marker] + adobe[marker + 16 :], COLOUR),
        "turned-preview.jpg": (upright[:2] + comment + upright[2:] + turned, COLOUR),
        "late-turn.jpg": (with_turn[:2] + comment * 40 + with_turn[2:], np.rot90(COLOUR, 2)),
        "turned.webp": (
            image_file(COLOUR, "WEBP", lossless=True, exif=exif(8, "<")),
            np.rot90(COLOUR),
        ),
        "frames.webp": (
            saved(palette.convert("RGB"), "WEBP", lossless=True, **frames),
            PAINTS[INDICES],
        ),
        "frames.gif": (
            saved(palette, "GIF", comment=b"!" * 600, loop=0, **frames),
            PAINTS[INDICES],
        ),
        "keyed-grey.gif": (
            saved(grey_palette, "GIF", transparency=3),
            np.where((INDICES == 3)[..., None], 255, greys[INDICES][..., :1]),
        ),
        "keyed-one-bit.png": (image_file(GREY > 99, transparency=0), GREY * 0 + 255),
        "grey.bmp": (image_file(GREY, "BMP"), GREY),
    }
    data = image_file(np.dstack([COLOUR, ALPHA]), "BMP")  # An older Pillow saves no alpha mask.
    masked = Image.open(io.BytesIO(data)).mode == "RGBA"
    files["rgba.bmp"] = data, on_white(COLOUR) if masked else COLOUR
    for turn in range(1, 9):
        data = image_file(COLOUR, "JPEG", quality=95, exif=exif(turn, "<>"[turn % 2]))
        shown = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
        files[f"turn-{turn}.jpg"] = data, np.asarray(shown)
    return files


FILES = odd_files()
SHOWN = np.array([np.broadcast_to(shown, (SIDE, SIDE, 3)) for _, shown in FILES.values()], float)
IN_OPS = {name: each for name, each in FILES.items() if not name.endswith((".tif", ".ppm"))}


def put(folder, files):
    for number, (name, data) in enumerate(files.items()):
        (folder / f"{number:02}").mkdir(parents=True)
        (folder / f"{number:02}" / name).write_bytes(data)
    return folder


def in_records(path, files):
    sizes = {"height": 1, "width": 1, "depth": 1}  # Writers often state them wrongly.
    return tf_write(path, [{"image_raw": f, "label": n, **sizes} for n, f in enumerate(files)])


def read(path, **options):
    batches = tm.input_fn(path, shuffle=False, preload=False, **options)
    return 255 * np.concatenate([images for images, _ in batches])


def converted(folder, to, **options):
    return tm.convert(to, folder, validation_size=0, **options).splits["train"].path


def seen_by_predict(inputs, shape, monkeypatch):
    seen = []

    def probabilities(network, images):
        tf.numpy_function(lambda batch: seen.append(batch.copy()), [images], [])
        return network(images)

    monkeypatch.setattr(scoring, "probabilities", probabilities)
    list(tm.predict(keras.Sequential([keras.Input(shape), keras.layers.Flatten()]), inputs))
    return 255 * np.concatenate(seen)


def assert_alike(found, expected, names=FILES, most=5):
    worst = np.abs(found - expected).max(axis=(1, 2, 3))
    assert {name: level for name, level in zip(names, worst, strict=True) if level > most} == {}


@pytest.fixture
def folder(tmp_path):
    return put(tmp_path / "files", {name: data for name, (data, _) in FILES.items()})


@pytest.fixture
def records(path):
    return in_records(path, [data for data, _ in IN_OPS.values()])


@pytest.mark.parametrize("name", FILES)
def test_the_decoder_and_the_header_give_what_a_viewer_shows(name):
    data, shown = FILES[name]
    picture = codec.decode(data, name)

    assert codec.header(data, name) == (shown.shape, "deep" in name)
    assert_allclose(255 * fitting.as_float(picture.shown), shown, atol=4 if "jpg" in name else 0.6)


def test_decode_example_shows_every_file_as_a_viewer_does(records):
    examples = tf.data.TFRecordDataset(str(records)).map(tm.decode_example)

    for (image, _), (name, (_, shown)) in zip(examples, IN_OPS.items(), strict=True):
        assert_allclose(255 * image.numpy(), shown, atol=5, err_msg=name, strict=False)
        assert image.shape == shown.shape, name


# Between them, the sides stay, grow, and shrink by less than 2, by 2 to 4, and by more.
@pytest.mark.parametrize("shape", [(SIDE, SIDE, 3), (70, 150, 1), (31, 50, 3), (25, 13, 3)])
def test_converting_input_fn_and_predict_agree(folder, records, tmp_path, monkeypatch, shape):
    train = converted(folder, tmp_path / "out", image_size=shape, encoding="png")
    ours = np.array(tm.Records(train, decode=True)[:]["image_raw"]) / 257  # They have 16 bits.

    if shape[0] == SIDE:
        assert_alike(read(train), SHOWN)
    assert_alike(seen_by_predict(folder, shape, monkeypatch), ours, most=0.01)
    ours = ours[[name in IN_OPS for name in FILES]]
    assert_alike(read(records, image_size=shape), ours, IN_OPS)
    if shape[2] == 1:  # Records go through input_fn, so one new size and depth shows enough.
        assert_alike(seen_by_predict(records, shape, monkeypatch), ours, IN_OPS)


@pytest.mark.parametrize("depth", [1, 3, 4])
def test_files_beyond_the_sample_are_shown_rightly_too(path, depth):
    odd = {name: data for name, (data, _) in IN_OPS.items() if "deep" not in name}
    in_records(path, [image_file(COLOUR), *odd.values(), *[image_file(COLOUR[:8, :8])] * 1500])
    shape = (SIDE, SIDE, depth)

    found = read(path, image_size=shape, subset=slice(1, len(odd) + 1))

    expected = [fitting.fitted(codec.decode(data, "").pixels, shape) for data in odd.values()]
    assert_alike(found, expected, odd)


@pytest.mark.parametrize("options", [{"preload": True}, {"preload": False}])
def test_the_graph_holds_no_python_callback(path, options):
    tf_write(path, [{"image": data} for data, _ in IN_OPS.values()])
    with tf.Graph().as_default() as graph:
        tm.input_fn(path, image_size=9, **options)
        tf.data.TFRecordDataset(str(path)).map(tm.decode_example)

    ops = {node.op for each in graph.as_graph_def().library.function for node in each.node_def}
    assert "DecodeBmp" in ops
    assert not [name for name in ops if "PyFunc" in name]


def test_files_that_ops_cannot_decode_are_refused_with_a_remedy_that_works(path, tmp_path):
    files = [image_file(COLOUR, each) for each in ("TIFF", "PPM", "AVIF")]
    files.append(image_file(GREY > 99, "BMP"))
    remedy = "tfrecord_mnist export FILES .* `convert_to_tfrecords --source FOLDER"
    usual = image_file(COLOUR[:8, :8])
    for data in files:
        with pytest.raises(tf.errors.InvalidArgumentError, match=remedy):
            read(in_records(path, [usual, data, *[usual] * 99]), image_size=8)
        with pytest.raises(tm.DataError, match=remedy):
            tm.input_fn(in_records(path, [data]), image_size=8)

    exported = tm.export(in_records(path, files), tmp_path / "files").folder
    again = converted(exported, tmp_path / "new", shuffle=False)
    for image, data in zip(read(again), files, strict=True):
        assert np.abs(image - codec.decode(data, "").shown).max() < 1e-3


@pytest.mark.parametrize("half", [slice(None, 24), slice(24, None)])
def test_export_and_the_contact_sheet_show_the_same(path, tmp_path, half):
    names = list(FILES)[half]  # A sheet has room for only so many classes.
    records = in_records(path, [FILES[name][0] for name in names])
    tm.export(records, tmp_path / "out", flat=True)
    tm.inspect(records, preview=tmp_path / "sheet.png")

    paths = [tmp_path / f"out/train_{n}_{n}.png" for n in range(len(names))]
    exported = [np.atleast_3d(imagecodecs.png_decode(path.read_bytes())) for path in paths]
    wide = [np.broadcast_to(255 * fitting.as_float(each), (SIDE, SIDE, 3)) for each in exported]
    assert_alike(np.array(wide), SHOWN[half], names)
    sheet = np.asarray(Image.open(tmp_path / "sheet.png"))
    corners = [(34 + n // 10 * 156, 8 + n % 10 * 120) for n in range(len(names))]
    assert_alike(
        np.array([sheet[y : y + SIDE, x : x + SIDE] for y, x in corners]), SHOWN[half], names
    )


@pytest.mark.parametrize("size", [(28, 28), (64, 64), (290, 300), (400, 50), (500, 150)])
def test_no_thin_line_vanishes(path, tmp_path, size):
    drawings = np.full((20, 560, 560, 1), 255, np.uint8)
    for n, drawing in enumerate(drawings):
        drawing[:, 200 + n] = 0
    files = {
        f"{n}.{format}": image_file(drawing, format, quality=95)
        for format in ("PNG", "JPEG")
        for n, drawing in enumerate(drawings)
    }

    found = read(in_records(path, files.values()), image_size=size)

    ink = (255 - found).sum(axis=2).min(axis=(1, 2))
    assert ink.min() > 0.1 * 255 * size[1] / 560
    train = converted(put(tmp_path / "files", files), tmp_path / "out", image_size=size)
    assert_alike(found, tm.Records(train)[:]["image_raw"], files)


def test_a_turned_file_has_its_upright_shape_in_a_session_too(path):
    in_records(path, [image_file(COLOUR[:40], "JPEG", quality=95, exif=exif(6))])
    v1 = tf.compat.v1

    with tf.Graph().as_default(), v1.Session() as session:
        dataset = tm.input_fn(path, dtype=tf.uint8, image_size=(SIDE, 40), preload=False)
        images, _ = session.run(v1.data.make_one_shot_iterator(dataset).get_next())

    assert_allclose(images[0], np.rot90(COLOUR[:40], -1).astype(int), atol=5)
    unsized = tf_write(path, [{"image": image_file(COLOUR[:40], "JPEG", exif=exif(6))}])
    assert read(unsized).shape == (1, SIDE, 40, 3)


LEVELS = np.arange(4096, dtype=np.uint16).reshape(64, 64, 1)


@pytest.mark.parametrize(
    ("name", "levels", "preload"),
    [
        ("a.png", LEVELS, False),
        ("a.png", LEVELS % 128, True),
        ("a.png", np.dstack([LEVELS, LEVELS + 1, LEVELS * 2]), True),
        ("a.tif", LEVELS.astype(np.int32) % 240, False),
    ],
)
def test_sixteen_bits_keep_their_levels(tmp_path, name, levels, preload):
    data = image_file(levels, "TIFF") if "tif" in name else imagecodecs.png_encode(levels)
    folder = put(tmp_path / "files", {name: data})
    train, same = (converted(folder, tmp_path / e, encoding=e) for e in ("auto", "original"))

    assert tm.Records(train).raw(0) == tm.Records(same).raw(0)
    [(images, _)] = tm.input_fn(train, preload=preload)
    assert_array_equal(np.rint(images[0] * 65535), levels)
    tm.export(train, tmp_path / "back", flat=True)
    back = imagecodecs.png_decode((tmp_path / "back/train_0_0.png").read_bytes())
    assert_array_equal(np.atleast_3d(back), levels)


def test_sixteen_bits_are_never_reduced_unasked(path, tmp_path):
    deep, usual = image_file(LEVELS), image_file(GREY[:64, :64])
    with pytest.raises(ValueError, match="float32"):
        tm.input_fn(in_records(path, [deep]), dtype=tf.uint8)
    with pytest.raises(tm.DataError, match="as PNG"):
        tm.export(path, tmp_path / "jpg", "jpg")
    with pytest.raises(tf.errors.InvalidArgumentError, match="16 bits"):
        read(in_records(path, [usual, deep, *[usual] * 99]), image_size=64)
    with pytest.raises(tm.DataError, match="holds only 8"):
        converted(put(tmp_path / "deep", {"a.png": deep}), tmp_path / "out", encoding="raw")

    mixed = put(tmp_path / "mixed", {"a.png": usual, "b.png": deep})
    with pytest.raises(tm.DataError, match=r"b\.png.*--encoding png"):
        converted(mixed, tmp_path / "out")
    notes = tm.convert(tmp_path / "out", mixed, validation_size=0, encoding="raw").notes
    assert "Images reduced from 16 bits a channel to 8: 1." in notes


@pytest.mark.parametrize("kind", ["tiff", "ppm"])
def test_deep_colour_that_pillow_would_cut_is_refused(kind):
    data = b"P6 1 1 65535\n" + bytes(6)
    if kind == "tiff":
        pytest.importorskip("imagecodecs", minversion="2026")  # Older ones write no TIFF.
        data = imagecodecs.tiff_encode(COLOUR * np.uint16(9))
    with pytest.raises(tm.DataError, match="only from PNG"):
        codec.decode(data, "a")


@pytest.mark.parametrize("writer", ["five features", "varying sizes", "write_features"])
def test_planar_is_obeyed_where_the_records_state_a_shape(path, tmp_path, writer):
    images = [COLOUR[:8, :6], COLOUR[:9, :6] if writer == "varying sizes" else COLOUR[8:16, :6]]
    planes = [np.moveaxis(image, 2, 0) for image in images]
    if writer == "write_features":
        tm.write_features(path, {"image": np.array(planes)})
    else:
        sizes = [{"height": len(image), "width": 6, "depth": 3} for image in images]
        tf_write(
            path, [{"image_raw": x.tobytes(), **s} for x, s in zip(planes, sizes, strict=True)]
        )

    assert_allclose(read(path, planar=True, image_size=(8, 6))[0], images[0], atol=1e-3)
    tm.export(path, tmp_path / "out", planar=True)
    assert_array_equal(Image.open(tmp_path / "out/train_1.png"), images[1])


@pytest.mark.parametrize("mode", ["P", "CMYK", "1", "YCbCr"])
def test_write_images_stores_the_colours_of_a_pillow_image(path, mode):
    image = painted(PAINTS).convert("RGB").convert(mode)

    tm.write_images(path, [image], None)

    shown = np.atleast_3d(image.convert("L" if mode == "1" else "RGB"))
    assert_array_equal(tm.Records(path)[0]["image_raw"], shown)


def test_write_images_refuses_channels_first(path):
    planes = np.zeros((10, 3, 32, 32), np.uint8)

    for images in (planes, list(planes)):
        with pytest.raises(ValueError, match="moveaxis"):
            tm.write_images(path, images, None)


def test_further_pages_and_frames_are_counted(tmp_path):
    first, *rest = (Image.fromarray(GREY[..., 0] + n) for n in range(10))
    files = {f"a.{f}": saved(first, f, save_all=True, append_images=rest) for f in ("TIFF", "PNG")}

    result = tm.convert(tmp_path / "out", put(tmp_path / "files", files), validation_size=0)

    assert "after a file's first: 18 (in 00/a.TIFF, 01/a.PNG)" in " ".join(result.notes)


def test_a_huge_jpeg_is_refused_in_our_own_words_on_every_route(path, tmp_path):
    small, limit = image_file(COLOUR, "JPEG"), Image.MAX_IMAGE_PIXELS
    at = small.index(b"\xff\xc0") + 5
    huge = small[:at] + struct.pack(">HH", 20_000, 20_000) + small[at + 4 :]
    sentence = "cannot be read as an image: .* past the limit of"

    with pytest.raises(tm.DataError, match=sentence):
        converted(put(tmp_path / "files", {"a.jpg": huge}), tmp_path / "out")
    with pytest.raises(tm.DataError, match=sentence):
        tm.input_fn(in_records(path, [huge]), image_size=28)
    assert tm.inspect(path, audit=True).splits[0].records == 1
    with pytest.raises(tf.errors.InvalidArgumentError, match=sentence):
        read(in_records(path, [small, huge, *[small] * 99]), image_size=28)
    assert limit == Image.MAX_IMAGE_PIXELS


@pytest.mark.filterwarnings("error")
def test_a_hundred_megapixels_are_read_without_a_warning():
    data = saved(Image.new("L", (10_000, 10_000), 90), "JPEG")

    assert_array_equal(fitting.fitted(codec.decode(data, "", (8, 8)).pixels, (8, 8, 1)), 90)
