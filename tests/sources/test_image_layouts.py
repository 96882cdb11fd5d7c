"""Data sets as people download them: which files, in which split, with which target."""

import io
import json
import shutil
import tarfile
import zipfile
import zlib

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import tfrecord_mnist as tm
from tfrecord_mnist import limits
from tfrecord_mnist.sources import images

from helpers import image_file, run_command


def picture(name, size=(6, 4)):
    return np.random.default_rng(zlib.crc32(name.encode())).integers(0, 256, (*size, 1), np.uint8)


def make(folder, pictures="", **others):
    """Writes images, and other files given as `files={name: text or bytes}`."""
    files = {name: image_file(picture(name)) for name in pictures.split()} | others.get("files", {})
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data.encode() if isinstance(data, str) else data)
    return folder


def targets(converted, key="label"):
    """Returns each file's split and target, with a class as its name."""
    found, names = {}, converted.result.class_names
    for split, batch in converted.items():
        for row, name in enumerate(batch["filename"]):
            value = np.asarray(batch[key][row]).tolist() if key in batch else None
            found[name] = split, names.get(value, value) if isinstance(value, int) else value
    return found


def listed(text):
    """Reads "a.png train cat; b.png test -" as `targets` gives it."""
    rows = (row.split() for row in text.split(";"))
    plain = lambda value: None if value == "-" else int(value) if value.isdigit() else value  # noqa: E731
    return {name: (split.replace("val", "validation"), plain(value)) for name, split, value in rows}


LAYOUTS = {
    "doubled split folders": (
        "seg_train/seg_train/sea/1.png train sea; seg_train/seg_train/ice/1.png train ice;"
        "seg_test/seg_test/sea/2.png test sea",
        {},
    ),
    "numbered splits": ("train2017/a/1.png train a; val2017/b/1.png val b", {}),
    "train as a class": ("bus/1.png train bus; car/1.png train car; train/1.png train train", {}),
    "train as a class in splits": (
        "train/bus/1.png train bus; train/train/1.png train train; test/train/2.png test train",
        {},
    ),
    "classes that sound like splits": (
        "test_tube/1.png train test_tube; train_station/1.png train train_station",
        {},
    ),
    "classes that sound like masks": ("mask/1.png train mask; no_mask/1.png train no_mask", {}),
    "wrappers": ("a/b/c/d/cat/1.png train cat; a/b/c/d/dog/1.png train dog", {}),
    "a wrapper that mentions a split": (
        "my_test/train/cat/1.png train cat; my_test/val/dog/1.png val dog",
        {},
    ),
    "nested classes": (
        "train/Greek/c1/1.png train Greek/c1; train/Greek/c2/1.png train Greek/c2;"
        "train/Latin/c1/1.png train Latin/c1; train/Latin/c2/1.png train Latin/c2;"
        "test/Greek/c2/2.png test Greek/c2",
        {},
    ),
    "splits within classes": (
        "cat/train/1.png train cat; cat/test/2.png test cat; dog/train/1.png train dog;"
        "dog/test/2.png test dog",
        {},
    ),
    "prefixes": (
        "train/cat.0.png train cat; train/dog.0.png train dog; test1/1.png test -",
        {"sampleSubmission.csv": "id,label\n1,0\n"},
    ),
    "wrapped prefixes": ("all/cat.0.png train cat; all/dog.12.png train dog", {}),
    "wrapped export": ("flat/train_0_1.png train 1; flat/test_0_7.png test 7", {}),
    "no labels": ("IMG_1.png train -; IMG_2.png train -; DSC_1.png train -; DSC_2.png train -", {}),
    "no labels, wrapped": ("x/images/1.png train -", {}),
    "a table per split": (
        "train_images/0.png train 4; train_images/1.png train 0; test_images/0.png test -",
        {
            "train.csv": "id_code,age,label\n1,50,0\n0,61,4\n",
            "test.csv": "id_code,age\n0,33\n",
            "sample_submission.csv": "id_code,label\n0,0\n",
        },
    ),
    "a table for train alone": (
        "train/1.png train cat; train/2.png train dog; test/1.png test -",
        {"trainLabels.csv": "id,label\n1,cat\n2,dog\n"},
    ),
    "a table beside train": (
        "train/a.png train x; train/b.png train y; test/c.png test -",
        {"labels.csv": "id,breed\nb,y\na,x\n"},
    ),
    "a table beside the images": (
        "a.png train x; b.png train y",
        {"metadata.csv": "file_name,label\n./a.png,x\nC:\\data\\b.png,y\n"},
    ),
    "a table in each split": (
        "train/a.png train x; valid/a.png val y",
        {"train/labels.csv": "a.png,x\n", "valid/labels.csv": "a.png,y\n"},
    ),
    "no header and no extensions": (
        "A1.png train x; A2.png train y; A3.png train z",
        {"labels.csv": "A1,x\nA2,y\nA3,z\n"},
    ),
    "splits by the tables' names": (
        "images/a.png train 1; images/b.png train 0; images/c.png test 1",
        {"train.txt": "images/a.png 1\nimages/b.png 0\n", "test.txt": "images/c.png 1\n"},
    ),
    "splits by a column": (
        "images/a.png train x; images/b.png val y",
        {"meta/all.csv": "path,kind,split\na.png,x,train\nb.png,y,val\n"},
    ),
    "a table that repeats the folders": (
        "cat/1.png train cat; dog/1.png train dog",
        {"index.csv": "path,width,kind\ncat/1.png,4,0\ndog/1.png,4,1\n"},
    ),
    "folders for train and a table for validation": (
        "train/n1/images/n1_0.png train n1; train/n2/images/n2_0.png train n2;"
        "val/images/val_0.png val n2; val/images/val_1.png val n1; test/images/test_0.png test -",
        {
            "val/val_annotations.txt": "val_0.png\tn2\t0\t3\t4\t6\nval_1.png\tn1\t5\t2\t5\t5\n",
            "train/n1/n1_boxes.txt": "n1_0.png\t0\t1\t2\t3\n",
            "words.txt": "n1\tgoldfish, Carassius\nn2\tcat\n",
        },
    ),
    "captions": ("cat/1.png train cat; dog/1.png train dog", {"cat/1.txt": "A cat, asleep."}),
}


@pytest.mark.parametrize("packing", [None, "zip", "tar", "gztar"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_converts_from_a_folder_and_from_an_archive(folder, convert, layout, packing):
    expected, prefix = listed(LAYOUTS[layout][0]), "download/" if packing else ""
    source = make(folder / "download", " ".join(expected), files=LAYOUTS[layout][1])
    if packing:
        source = shutil.make_archive(folder / "download", packing, folder, "download")

    converted = convert(source)

    assert targets(converted) == {prefix + name: each for name, each in expected.items()}
    for batch in converted.values():
        own = [picture(name.removeprefix(prefix)) for name in batch["filename"]]
        assert_array_equal(batch["image_raw"], own)


@pytest.mark.parametrize(
    ("pictures", "files", "words", "labels", "classes"),
    [
        ("train2017/1.png val2017/2.png", {"annotations/a.json": "{}"}, "COCO", "none", []),
        ("images/1.png", {"Annotations/1.xml": "<a/>"}, "VOC", "none", []),
        ("plots/1.png", {"train.csv": "a,b\nx,y\n"}, "train.csv", "none", []),
        ("a_1.png a_2.png b_1.png b_2.png", {}, "--labels names", "names", ["a", "b"]),
        ("images/1.png depth/1.png", {}, "--labels folders", "folders", ["depth", "images"]),
        ("train/1.png test/1.png x/1.png", {}, "splits", "folders", ["test", "train", "x"]),
        ("p/1.png q/2.png", {"train.csv": "a,b\nx,y\n"}, "train.csv", "folders", ["p", "q"]),
        ("1.png 2.png a/3.png", {}, "--labels none", "none", []),
        (
            "a/1.png b/1.png all/a/1.png all/b/1.png",
            {},
            "may be a copy",
            "folders",
            ["a", "all/a", "all/b", "b"],
        ),
        (
            "images/a/1.png images/b/2.png images/b/3.png",
            {"images.txt": "7 a/1.png\n8 b/2.png\n9 b/3.png\n"},
            "--labels folders",
            "folders",
            ["a", "b"],
        ),
        (
            "p/1.png p/2.png q/3.png",
            {"t.csv": "id,dx\n1,x\n2,y\n3,x\n"},
            "--labels folders",
            "t.csv",
            ["x", "y"],
        ),
    ],
)
def test_a_doubt_stops_and_labels_settles_it(
    folder, convert, refused, pictures, files, words, labels, classes
):
    refused(make(folder, pictures, files=files), words)

    converted = convert(folder, labels=labels)

    assert list(converted.result.class_names.values()) == classes
    assert len(targets(converted)) == len(pictures.split())


def test_a_folder_of_archives_is_their_images_and_not_its_table(folder, tmp_path, convert):
    make(tmp_path / "d", "train/cat.0.png train/dog.0.png test1/1.png")
    for name in ("train", "test1"):
        shutil.make_archive(folder / name, "zip", tmp_path / "d", name)
    make(folder, files={"sampleSubmission.csv": "id,label\n1,0\n", "notes.md": ""})

    converted = convert(folder)

    assert targets(converted) == listed(
        "train.zip/train/cat.0.png train cat; train.zip/train/dog.0.png train dog;"
        "test1.zip/test1/1.png test -"
    )
    assert "notes.md" in converted.notes
    make(folder, files={"t.csv": "id,label\ncat.0,a\ndog.0,b\n"})
    assert "2 (notes.md, sampleSubmission.csv)" in convert(folder, labels=folder / "t.csv").notes


def test_a_table_is_converted_beside_the_archive_that_it_came_from(folder, tmp_path, convert):
    make(folder, files={"train.csv": "a,b\n1,2\n"})
    shutil.move(shutil.make_archive(tmp_path / "train", "zip", folder), folder)

    assert convert(folder)["train"]["b"].tolist() == [2]


@pytest.mark.parametrize(
    ("image", "mask", "named"),
    [
        ("{}.png", "{}_mask.png", None),
        ("cat/x({}).png", "cat/x({})_mask.png", None),
        ("train/{}_sat.png", "train/{}_mask.png", None),
        ("train/{}.png", "train_labels/{}_L.png", None),
        ("images/{}_left8bit.png", "gt/{}_gtFine_ids.png", None),
        ("images/{}_1.png images/{}_2.png", "other/{}_1.png other/{}_2.png", "other"),
        ("images/{}.png", "annotations/trimaps/{}.png", "trimaps"),
    ],
)
def test_masks_are_never_taken_for_examples(folder, convert, image, mask, named):
    images, masks = ([n for k in "ab" for n in s.replace("{}", k).split()] for s in (image, mask))
    make(folder, " ".join(images + masks))

    train = (converted := convert(folder, labels=named))["train"]

    assert "Skipped" not in converted.notes
    assert list(train["filename"]) == images
    for stored, name in zip(train["mask"], masks, strict=True):
        assert_array_equal(Image.open(io.BytesIO(stored)), picture(name)[..., 0])


def test_box_files_may_be_a_source_beside_their_images(folder, convert):
    make(folder, "images/a.png", files={"labels/a.txt": "1 .5 .5 .25 .25"})

    converted = convert([folder / "images", folder / "labels"])

    assert targets(converted, "boxes") == {"images/a.png": ("train", [[1, 0.5, 0.5, 0.25, 0.25]])}


def with_table(folder, header, rows):
    """Makes an image for each row, and a table whose first column names it."""
    text = "".join(f"{i:02}.png,{row}\n" for i, row in enumerate(rows))
    pictures = " ".join(f"{i:02}.png" for i in range(len(rows)))
    return make(folder, pictures, files={"t.csv": f"file,{header}\n{text}"})


@pytest.mark.parametrize(
    ("header", "rows", "words", "remedy", "labels"),
    [
        ("bald", ["-1", "1"], "--class_names=-1,1", {"class_names": "-1,1"}, [0, 1]),
        ("tags", ["a", "b", "a b"], "--class_names", {"class_names": "a,b,a b"}, [0, 1, 2]),
        ("class,xmin,ymin,xmax,ymax", ["a,1,1,2,2"], "boxes", {"label_column": "class"}, [0]),
        (
            "text",
            [f"a photo of {i:02}" for i in range(20)],
            "--label_column text",
            {"label_column": "text"},
            list(range(20)),
        ),
    ],
)
def test_labels_that_may_be_no_classes_stop_the_run(
    folder, convert, refused, header, rows, words, remedy, labels
):
    refused(with_table(folder, header, rows), words)

    assert convert(folder, **remedy)["train"]["label"].tolist() == labels


@pytest.mark.parametrize(
    ("header", "rows", "labels"),
    [("label", ["1.0", "0.0"], [1, 0]), ("a,b", ["-1,1", "1,-1"], [[0, 1], [1, 0]])],
)
def test_classes_and_vectors_are_read_in_other_spellings(folder, convert, header, rows, labels):
    stored = convert(with_table(folder, header, rows))["train"]["label"]

    assert (stored.tolist(), stored.dtype) == (labels, np.int64)


def test_a_column_of_splits_is_never_passed_over(folder, convert, refused):
    with_table(folder, "label,part", ["a,train", "a,dev", "a,test"])
    assert list(convert(folder, None)) == ["train", "validation", "test"]

    refused(with_table(folder, "label,part", ["a,train", "a,holdout", "a,test"]), "'holdout'")


def test_labels_in_a_format_that_is_not_read_are_refused_as_such(folder, refused):
    refused(make(folder, "a.png", files={"t.parquet": b"\0"}), "as CSV", labels="t.parquet")


def test_one_size_by_chance_keeps_nothing_from_a_set_of_mixed_sizes(folder, tmp_path):
    sizes = {"a/train/1.png": 3, "a/train/2.png": 4, "a/val/3.png": 5, "b/4.png": 6}
    make(folder, files={k: image_file(picture(k, (side, side))) for k, side in sizes.items()})
    tm.convert(tmp_path / "out", folder / "a")

    result = tm.convert(tmp_path / "out", folder / "b", append=True, encoding="original")

    assert result.splits["train"].count == 3


def test_boxes_show_their_class_names_and_export_names_a_way_that_works(folder, tmp_path):
    make(folder, "a.png", files={"a.txt": "1 .5 .5 .2 .2", "classes.txt": "car\nbus\n"})

    output = run_command("convert_to_tfrecords", "--source", folder, "--directory", tmp_path / "o")

    assert "Class names: 2: car, bus" in output.stdout
    with pytest.raises(tm.DataError, match="label_key=''") as caught:
        tm.export(tmp_path / "o", tmp_path / "e")
    assert "label_key='boxes'" not in str(caught.value)
    assert tm.export(tmp_path / "o", tmp_path / "e", label_key="").counts == {"train": 1}


def test_a_folder_beside_the_splits_is_counted(folder, convert):
    make(folder, "seg_train/a/1.png seg_test/a/2.png seg_pred/seg_pred/3.png")

    assert "beside the splits: 1 (seg_pred/seg_pred/3.png)" in convert(folder).notes


@pytest.mark.parametrize(
    ("table", "values", "dtype", "names"),
    [
        ("file;mass\na.png;1,5\nb.png;2\n", [1.5, 2], "float32", {}),
        ("filename, Cat, dog\na.png, 1, 1\nb.png, 0, 1\n", [[1, 1], [0, 1]], "int64", "cat dog"),
        ("file,label\na.png,7\nb.png,-3\na.png,7\n", [7, -3], "int64", {}),
    ],
)
def test_a_label_is_a_number_a_vector_or_a_class(folder, convert, table, values, dtype, names):
    converted = convert(make(folder, "a.png b.png", files={"_classes.csv": table}))

    labels = converted["train"]["label"]
    assert (labels.tolist(), labels.dtype) == (values, dtype)
    assert converted.result.class_names == (names and dict(enumerate(names.split())))


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ("c.png,2\nd.png,3\n", "'d.png', but there is no such image"),
        ("", "c.png has no label in labels.csv"),
        ("c.png,NA\n", "c.png has no label"),
        ("c.png,2\nc.png,3\n", "and also '2'"),
    ],
)
def test_rows_and_images_must_match_unless_skipped(folder, convert, refused, rows, words):
    make(folder, "a.png b.png c.png", files={"labels.csv": "file,label\na.png,0\nb.png,1\n" + rows})

    refused(folder, words, "--skip_bad")
    converted = convert(folder, skip_bad=True)

    assert words in converted.notes
    assert converted["train"]["label"].tolist() == [0, 1, 2][: 2 + ("d.png" in rows)]


def test_unclear_tables_are_refused(folder, convert, refused):
    make(folder, "a.png b.png", files={"t.csv": "file,age,sex\na.png,30,f\nb.png,$4,m\n"})
    refused(folder, "age, sex", "--label_column")
    refused(folder, "$4", "no plain number", label_column="age")
    refused(folder, "no column 'x'", label_column="x")
    refused(folder, "labels must name", labels="missing.csv")
    assert "Skipped columns: age" in convert(folder, label_column="Sex").notes

    refused(make(folder, files={"t.csv": "file,y\na.png,cat\nb.png,Cat\n"}), "'Cat' and 'cat'")
    make(folder, files={"t.csv": "file,y\na.png,\xe9\nb.png,e\u0301\n".encode("utf-16")})
    assert convert(folder).result.class_names == {0: "\xe9"}

    make(folder / "two", "train/1.png test/1.png", files={"labels.csv": "id,label\n1,x\n"})
    refused(folder / "two", "could be", "train/1.png", "test/1.png")


def test_a_table_elsewhere_and_several_sources_convert_together(folder, convert, refused):
    make(folder, "train/a.png train/b.png test/c.png", files={"l.csv": "id,y\na,p\nb,q\n"})
    zips = [shutil.make_archive(folder / name, "zip", folder, name) for name in ("train", "test")]
    make(folder, "day1/cat/1.png day2/cat/1.png day2/dog/1.png")

    assert targets(convert([*zips, folder / "l.csv"])) == listed(
        "train.zip/train/a.png train p; train.zip/train/b.png train q; test.zip/test/c.png test -"
    )
    assert targets(convert(folder / "train", labels=folder / "l.csv")) == listed(
        "a.png train p; b.png train q"
    )
    assert targets(convert([folder / "day1", folder / "day2"])) == listed(
        "day1/cat/1.png train cat; day2/cat/1.png train cat; day2/dog/1.png train dog"
    )
    classes = [folder / "day2/cat", folder / "day2/dog"]
    refused(classes, "--labels folders")
    assert convert(classes, labels="folders").result.class_names == {0: "cat", 1: "dog"}
    refused([folder / "day2", folder / "day2/cat"], "within")


def test_class_names_fix_the_list(folder, convert, refused):
    make(folder, "cat/may/1.png cat/june/1.png dog/1.png")

    converted = convert(folder, class_names="dog,eel,cat")

    assert converted.result.class_names == {0: "dog", 1: "eel", 2: "cat"}
    assert converted["train"]["label"].tolist() == [0, 2, 2]
    refused(folder, "'dog' is not among", class_names=["cat"])
    refused(folder, "different names", class_names="cat,cat")


@pytest.mark.parametrize(
    ("image", "text"),
    [
        ("images/train/{}.png", "labels/train/{}.txt"),
        ("train/images/{}.png", "train/labels/{}.txt"),
        ("obj/{}.png", "obj/{}.txt"),
    ],
)
def test_box_files_become_boxes(folder, convert, refused, image, text):
    two = [[1, 0.5, 0.25, 1.5, 0.125, 1], [0, 0.75, 0.5, -0.5, 0.25, 0.5]]
    lines = "\r\n".join(" ".join(map(str, box)) for box in two)
    files = {text.format("a"): "\ufeff" + lines, text.format("b"): "", "classes.txt": "p\nq\n"}
    make(folder, f"{image.format('a')} {image.format('b')}", files=files)

    ragged, padded = convert(folder), convert(folder, max_boxes=3)["train"]

    assert [each.shape for each in ragged["train"]["boxes"]] == [(2, 6), (0, 6)]
    assert ragged["train"]["boxes"][0].tolist() == two and "label" not in ragged["train"]
    assert ragged.result.class_names == {0: "p", 1: "q"} and "Skipped" not in ragged.notes
    assert padded["boxes"].tolist() == [[*two, [0] * 6], [[0] * 6] * 3]
    assert (padded["boxes"].dtype, padded["boxes_count"].tolist()) == (np.float32, [2, 0])
    refused(folder, "a.png has 2 boxes", "--max_boxes 2", max_boxes=1)


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({}, "b.png has no box file"),
        ({"labels/b.txt": "0 1 1 1 1", "labels/c.txt": ""}, "c.txt is a box file without an image"),
        ({"labels/b.txt": "0 1 1 1 1\n0 1 1 nan 1"}, "b.txt, line 2"),
        ({"labels/b.txt": "0.5 1 1 1 1"}, "no whole number"),
        ({"labels/b.txt": "0 1 1 1 1 1"}, "five numbers"),
        ({"labels/b.txt": "0 3 3 2 2"}, "in pixels"),
    ],
)
def test_bad_box_files_are_refused(folder, refused, files, words):
    make(folder, "images/a.png images/b.png", files={"labels/a.txt": "0 1 1 1 1"} | files)

    refused(folder, words, image_size=2)


def mask_values(data):
    return np.asarray(Image.open(io.BytesIO(data)))


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/1.png", "masks/1.png"),
        ("test/images/1.png", "test/masks/1.png"),
        ("train/1.png", "train_masks/1_mask.png"),
        ("JPEGImages/1.png", "SegmentationClass/1.png"),
    ],
)
@pytest.mark.parametrize("mode", ["L", "P", "RGB", "I;16", "1"])
def test_masks_keep_their_values(folder, convert, image, mask, mode):
    values = picture("mask")[..., 0] % (2 if mode == "1" else 5)
    values = {"RGB": np.dstack([values] * 3), "I;16": values * np.uint16(999)}.get(mode, values)
    drawn = Image.fromarray(values.astype(bool) if mode == "1" else values)
    if mode == "P":
        drawn.putpalette(range(200, 215))
    drawn.save(make(folder, f"{image} {mask}") / mask)

    [own], [small] = convert(folder).values(), convert(folder, image_size="2x4").values()

    assert list(own["filename"]) == [image] and "label" not in own
    assert_array_equal(mask_values(own["mask"][0]), values)
    assert_array_equal(mask_values(small["mask"][0]), values[[1, 4]])


def test_masks_must_match_their_images(folder, convert, refused):
    make(folder / "a", "images/1.png images/2.png masks/1.png")
    make(folder / "b", "images/1.png", files={"masks/1.png": image_file(picture("", (3, 2)))})
    make(folder / "c", "left/1.png right/1.png")

    refused(folder / "a", "2.png has no mask")
    refused(folder / "b", "is 3x2, but its image is 6x4")
    for source in (folder / "c", folder / "c/left"):
        [stored] = convert(source, labels=folder / "c/right")["train"]["mask"]
        assert_array_equal(mask_values(stored), picture("right/1.png")[..., 0])


def test_workers_and_beam_write_the_same_bytes_from_an_archive(folder, tmp_path, monkeypatch):
    pytest.importorskip("apache_beam")
    names = [f"{kind}/{c}/{n}.png" for kind in ("images", "masks") for c in "ab" for n in range(6)]
    boxes = {f"labels/{c}/{n}.txt": "0 .5 .5 .5 .5\n" * n for c in "ab" for n in range(6)}
    make(folder, " ".join(names), files=boxes)
    source = shutil.make_archive(tmp_path / "all", "gztar", folder)
    monkeypatch.setattr(images, "_PARALLEL_FILES", 0)

    tm.convert(tmp_path / "here", source, max_side=3)
    tm.convert(tmp_path / "beam", source, max_side=3, beam_pipeline_options="runner=FnApiRunner")

    here, beam = (tmp_path / name / "train.tfrecords" for name in ("here", "beam"))
    assert here.read_bytes() == beam.read_bytes()
    assert tm.Records(here)[0].keys() >= {"label", "boxes", "mask", "filename"}


@pytest.mark.parametrize("name", ["../a/1.png", "/a/1.png", "a\\..\\..\\1.png"])
def test_no_name_leads_outside_an_archive(folder, refused, name):
    with zipfile.ZipFile(folder / "a.zip", "w") as archive:
        archive.writestr(name, image_file(picture("")))

    refused(folder / "a.zip", "leads outside")


def test_links_in_an_archive_are_counted_and_not_followed(folder, convert):
    make(folder, "a/1.png b/1.png")
    (folder / "a/2.png").symlink_to(folder / "b/1.png")
    with tarfile.open(folder / "x.tar", "w") as archive:
        archive.add(folder / "a", "a")

    converted = convert(folder / "x.tar")

    assert list(targets(converted)) == ["a/1.png"] and "links in archives: 1" in converted.notes


def test_damaged_and_oversized_archives_are_refused(folder, refused, monkeypatch):
    make(folder / "d", "a/1.png a/2.png")
    tar, zipped = (shutil.make_archive(folder / "x", kind, folder / "d") for kind in ("tar", "zip"))
    with tarfile.open(tar) as archive:
        end = archive.getmembers()[-1].offset
    data = (folder / "x.zip").read_bytes()
    at = data.index(b"a/1.png") + 30
    make(folder, files={"cut.tar": (folder / "x.tar").read_bytes()[:end], "cut.zip": data[:-30]})
    make(folder, files={"bad.zip": data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]})

    refused(folder / "cut.tar", "cut off")
    refused(folder / "cut.zip", "no whole zip")
    refused(folder / "bad.zip", "a/1.png", "damaged")
    monkeypatch.setattr(limits, "MAX_DECOMPRESSED_BYTES", 100)
    refused(zipped, "limit")


def test_the_audit_and_export_show_the_filename(folder, tmp_path):
    same = image_file(picture(""))
    make(folder, files={"cat/猫.png": same, "dog/b.png": same})
    tm.convert(tmp_path / "data", folder, shuffle=False)

    findings = tm.inspect(tmp_path / "data", audit=True).audit
    tm.export(tmp_path / "data", tmp_path / "out")

    assert findings[0].filenames == ["cat/猫.png", "dog/b.png"] and "dog/b.png" in findings[0].text
    assert json.loads((tmp_path / "out/filenames.json").read_text()) == {
        "0_cat/train_0_0.png": "cat/猫.png",
        "1_dog/train_1_1.png": "dog/b.png",
    }
    assert not [n for n in tm.convert(tmp_path / "again", tmp_path / "out").notes if "Skip" in n]


def test_rotated_boxes_take_one_command_and_one_call(folder, tmp_path):
    boxes = {f"labels/{n}.txt": "1 .5 .5 .25 .5 .5\n" * n for n in range(4)}
    make(folder, " ".join(f"images/{n}.png" for n in range(4)), files=boxes)
    flags = ["--source", folder, "--directory", tmp_path / "data", "--max_boxes", 20]

    done = run_command("convert_to_tfrecords", *flags)

    assert done.returncode == 0, done.stderr
    path = tmp_path / "data/train.tfrecords"
    pixels, found = next(iter(tm.input_fn(path, 4, shuffle=False, label_key="boxes")))
    assert (pixels.shape, found.shape) == ((4, 6, 4, 1), (4, 20, 6))
    assert found.numpy()[..., 0].sum(axis=1).tolist() == [0, 1, 2, 3]
    assert_array_equal(next(iter(tm.Loader(path, 4, shuffle=False, label_key="boxes")))[1], found)


def test_an_angle_in_degrees_does_not_make_boxes_in_fractions_pixels(path):
    boxes = np.float32([[3, 0.5, 0.5, 30, 0.2, 0.1]])
    rows = [{"image": np.zeros((side, side, 3), np.uint8), "boxes": boxes} for side in (8, 12)]
    tm.write_features(path, rows, pad_to={"boxes": 20})

    [(images, targets)] = tm.Loader(path, label_key="boxes", image_size=6)

    assert images.shape == (2, 6, 6, 3) and (targets[:, 0] == boxes).all()
