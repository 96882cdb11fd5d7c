import gzip
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tfrecord_mnist as tm
from tfrecord_mnist import limits
from tfrecord_mnist.sources import csv_text, detect

from helpers import numbered_images

IMAGES = numbered_images(12, (28, 28, 1))
IMAGES[:, [0, -1]] = 0
LABELS = np.array([5, 0, 4, 1, 9, 2, 1, 3, 1, 4, 3, 5])
PIXELS = IMAGES.reshape(12, -1).tolist()
NAMES = [f"pixel{i}" for i in range(784)]
FIRST = [[label, *row] for label, row in zip(LABELS, PIXELS, strict=True)]
LAST = [[*row[1:], row[0]] for row in FIRST]
KAGGLE = [["label", *NAMES], *FIRST]
PEOPLE = [["name", "age", "score"], ["Zoë", 31, 1.5], ["Bob", -4, 2.25], ["Ann", 27, 1000]]


def text(rows, delimiter=",", end="\n", cell="{}"):
    return "".join(delimiter.join(map(cell.format, row)) + end for row in rows)


def indexed(rows, name):
    return [[name, *rows[0]], *([i, *row] for i, row in enumerate(rows[1:]))]


SAVED_FORMS = {
    "clean": text,
    "semicolons": lambda rows: text(rows, ";"),
    "decimal commas": lambda rows: text(rows, ";").replace(".", ","),
    "tabs": lambda rows: text(rows, "\t"),
    "spaces": lambda rows: text(rows, ", "),
    "bom and crlf": lambda rows: "\ufeff" + text(rows, end="\r\n"),
    "utf-16": lambda rows: text(rows, "\t", "\r\n").encode("utf-16"),
    "quotes and spaces": lambda rows: text(rows, " , ", cell='"{}"'),
    "cr": lambda rows: text(rows, end="\r"),
    "no last newline": lambda rows: text(rows)[:-1],
    "quotes": lambda rows: text(rows, cell='"{}"'),
    "upper case": lambda rows: text(rows[:1]).upper() + text(rows[1:]),
    "title": lambda rows: "My data\n\n" + text(rows),
    "padded title": lambda rows: "My data" + "," * (len(rows[0]) - 1) + "\n" + text(rows),
    "index": lambda rows: text(indexed(rows, "")),
    "named index": lambda rows: text(indexed(rows, "Unnamed: 0")),
    "index of R": lambda rows: text(indexed(rows, ""))[1:],
    "blank rows": lambda rows: text(rows, end="\n\n,,\n") + "," * (len(rows[0]) - 1),
    "trailing commas": lambda rows: text(rows, end=",\n"),
    "joined files": lambda rows: text([*rows[:2], rows[0], *rows[2:]]),
    "reversed columns": lambda rows: text([row[::-1] for row in rows]),
}


@pytest.fixture
def csv(folder):
    def csv(content, name="data.csv"):
        content = content if isinstance(content, str | bytes) else text(content)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return folder / name

    return csv


def assert_digits(split):
    assert_array_equal(split["image_raw"], IMAGES)
    assert_array_equal(split["label"], LABELS)


def lists(split):
    return {key: np.asarray(values).tolist() for key, values in split.items()}


@pytest.mark.parametrize(
    "rows",
    [
        FIRST,
        LAST,
        [[*NAMES[1:], "pixel784", "class"], *LAST],
        [["label", *(f"{y}x{x}" for y in range(1, 29) for x in range(1, 29))], *FIRST],
        [["label", *range(784)], *FIRST],
        [list(range(785)), *LAST],
        [[i, *row] for i, row in enumerate(FIRST)],
        [[f"{value:.18e}" for value in row] for row in FIRST],
        [["label", *NAMES, "remark"], *([*row, "ok"] for row in FIRST)],
    ],
    ids=["first", "last", "openml", "1x1", "0..783", "pandas", "index", "savetxt", "extra"],
)
def test_mnist_layouts_give_the_same_images(csv, convert, rows):
    assert_digits(convert(csv(rows))["train"])


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_pixels_as_people_save_them(csv, convert, form):
    assert_digits(convert(csv(SAVED_FORMS[form](KAGGLE)))["train"])


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_table_as_people_save_it(csv, convert, form):
    train = convert(csv(SAVED_FORMS[form](PEOPLE)))["train"]

    assert lists(train) == {
        "name": ["Zoë", "Bob", "Ann"],
        "age": [31, -4, 27],
        "score": [1.5, 2.25, 1000],
    }
    assert (train["age"].dtype, train["score"].dtype) == (np.int64, np.float32)


@pytest.mark.parametrize("header", [[NAMES], []])
def test_kaggles_folder_has_an_unlabelled_test_split(csv, folder, convert, header):
    csv(gzip.compress(text(KAGGLE).encode()), "train.csv.gz")
    csv([*header, *PIXELS], "test.csv")
    csv("ImageId,Label\n1,0\n", "sample_submission.csv")

    converted = convert(folder)

    assert_digits(converted["train"])
    assert_array_equal(converted["test"]["image_raw"], IMAGES)
    assert "label" not in converted["test"]
    assert "sample_submission.csv" in converted.notes


def test_last_label_is_found_after_many_rows_of_class_zero(csv, convert):
    labels = [0] * 400 + [1] * 300

    train = convert(csv([[*PIXELS[0], label] for label in labels]))["train"]

    assert train["label"].tolist() == labels


def test_named_classes_and_other_shapes(csv, convert):
    path = csv("dog,1,2,3,4,5,6\ncat,7,8,9,10,11,12\n")

    converted = convert(path, shape="2x3")

    assert converted.result.class_names == {0: "cat", 1: "dog"}
    assert converted["train"]["label"].tolist() == [1, 0]
    assert converted["train"]["image_raw"][0, ..., 0].tolist() == [[1, 2, 3], [4, 5, 6]]


def test_numpys_default_text_is_read(folder, convert):
    np.savetxt(folder / "digits.txt", FIRST)

    assert_digits(convert(folder / "digits.txt")["train"])


def test_emnist_csv_comes_out_upright(csv, convert):
    test = convert(csv(FIRST, "emnist-digits-test.csv"))["test"]

    assert_array_equal(test["image_raw"], IMAGES.swapaxes(1, 2))


def test_real_files(corpus, convert, mnist):
    test = convert(corpus / "neural-network-py__mnist_test_10.csv")["test"]
    train = convert(corpus / "knn-ocr__train_small.csv")["train"]

    assert lists(test) == lists(tm.Records(mnist / "test.tfrecords")[:10])
    assert train["image_raw"].shape == (19, 28, 28, 1)


@pytest.mark.parametrize("form", ["clean", "bom and crlf", "cr", "blank rows"])
def test_blocks_lose_no_row_and_errors_name_the_line(csv, convert, refused, monkeypatch, form):
    monkeypatch.setattr(limits, "BLOCK_BYTES", 9001)
    save = SAVED_FORMS[form]
    assert_digits(convert(csv(save(KAGGLE)))["train"])

    line = 3 * 13 + 1 if form == "blank rows" else 14
    for cell in ("256", "0.5", "", "x", "-1"):
        refused(csv(save([*KAGGLE, [1, 0, cell, *PIXELS[0][2:]]])), f"line {line}", "cell 3")


def test_bad_rows_of_pixels_are_refused(csv, refused):
    refused(csv(text(KAGGLE)[:-100]), "line 13", "cut off")
    refused(csv([*KAGGLE, ["?", *PIXELS[0]]]), "line 14", "label")
    refused(csv([[3, "x", *PIXELS[0][1:]], *FIRST]), "line 1", "'x'")
    refused(csv([row[:-1] for row in KAGGLE]), "783 columns", "shape")
    refused(csv(KAGGLE[:1]), "no rows")


@pytest.mark.parametrize(
    "defaults",
    ["A=7,b=0.5,c=none", "7,0.5,none", [[7], [0.5], ["none"]], {"a": 7, "b": 0.5, "c": "none"}],
)
def test_defaults_fill_cells_and_set_types_as_in_decode_csv(csv, convert, defaults):
    import tensorflow as tf

    lines = ["1,2,3", ",,x", '4,5,"a,""b"', "6,7,"]
    expected = tf.io.decode_csv(lines, [[7], [0.5], ["none"]])

    train = convert(csv("a,b,c\n" + "\n".join(lines)), record_defaults=defaults)["train"]

    assert_array_equal(train["a"], expected[0])
    assert_array_equal(train["b"], expected[1].numpy(), strict=True)
    assert [cell.encode() for cell in train["c"]] == expected[2].numpy().tolist()


def test_no_digit_is_lost(csv, convert):
    rows = [
        ["zip", "id", "time", "huge", "note", "label"],
        ["00501", 2**63 - 1, 1700000000.25, 2**64, '"two\nlines"', "1.0"],
        ["12345", 1, 0.1, 1, "NA", "0.0"],
    ]

    train = convert(csv(rows))["train"]

    assert lists(train) == {
        "zip": ["00501", "12345"],
        "id": [2**63 - 1, 1],
        "time": [1700000000.25, 0.1],
        "huge": [str(2**64), "1"],
        "note": ["two\nlines", "NA"],
        "label": [1, 0],
    }
    assert train["label"].dtype == np.int64


def test_dtype_is_the_same_in_every_block_and_split(csv, folder, convert, monkeypatch):
    monkeypatch.setattr(limits, "BLOCK_RECORDS", 2)
    csv([["x"], *([i] for i in range(9))], "train.csv")
    csv([["x"], [0.5]], "test.csv")

    assert_array_equal(convert(folder)["train"]["x"], np.arange(9, dtype="f4"), strict=True)


def test_table_without_a_header_keeps_its_first_row(csv, convert):
    train = convert(csv("5.5,setosa\n7,virginica\n", "iris.data"))["train"]

    assert lists(train) == {"column_0": [5.5, 7], "column_1": ["setosa", "virginica"]}


def test_row_of_totals_is_skipped_only_if_it_adds_up(csv, convert):
    assert len(convert(csv([*PEOPLE, ["Total", 54, ""]]))["train"]["age"]) == 3
    assert len(convert(csv([*PEOPLE, ["Total", 55, 1]]))["train"]["age"]) == 4


def test_grouped_compressed_table_is_shuffled_whole(csv, convert):
    rows = [["id", "label"], *([i, i // 50] for i in range(200))]

    train = convert(csv(gzip.compress(text(rows).encode())), shuffle=None)["train"]

    assert sorted(train["id"]) == list(range(200)) != train["id"].tolist()
    assert_array_equal(train["label"], train["id"] // 50)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("a,b\n1,2\n3,\n", ["line 3", "'b' is empty", "record_defaults"]),
        ("a,b\n1,2\n3,N/A\n", ["line 3", "'N/A'"]),
        ("a,b\n" + "1,2\n" * 9 + "3,#DIV/0!\n", ["line 11", "#DIV/0!"]),
        ("a,b\n1,2\n3,#VALUE!\n4,#REF!\n", ["line 3", "#VALUE!", "record_defaults"]),
        ("a;b\n1;1,234\n", ["line 2", "thousands"]),
        ("a,b\n1,$5.00\n", ["line 2", "formatted"]),
        ("a,b\n1,2\n3,4,5\n6,7\n", ["line 3", "3 cells"]),
        ('a,b\n1,2\n3,"x\n4,5\n', ["line 3", "quotation"]),
        ("Group,,Cost\nid,text,price\n1,a,2\n", ["line 2", "second header"]),
        ("a\n\uff11\uff0e\uff15\n2\n", ["line 2", "formatted"]),
        ("a,A\n1,2\n", ["2 columns named 'a'"]),
        ("land,2019,2020\nPeru,1,2\n", ["line 1", "header"]),
        ("a,b\n1,é\n".encode("latin-1"), ["line 2", "UTF-8"]),
        ("a,b\n1,2\n".encode("utf-16le"), ["--text_encoding"]),
        ('id\ttext\n1\t"Hi\n2\tb\n3\tc\n4\tbye"\n5\te\n', ["lines 2 to 5"]),
        ('temp\n1.5\n""\n3.5\n', ["line 3", "'temp' is empty"]),
        ("temp\n1.5\n\n3.5\n", ["line 3", "'temp' is empty"]),
        ("price\n1,5\n2,25\n", ["--delimiter ';'"]),
        ("text\nwell, yes\noh, no\n", ["--delimiter"]),
        ("1,Good; really\n0,Bad; awful\n", ["--delimiter ','"]),
        ("ann,,\nbob,,\ncy,1,2\ndan,3,4\n", ["line 1", "--no-header"]),
        ("ann,,\nbob,,\ncy,x,y\ndan,z,w\n", ["line 1", "--no-header"]),
        ("tom,cat\nrex,dog\nkit,cat\n", ["line 1", "--no-header"]),
        ("<!DOCTYPE html>\n<p>a,b", ["web page"]),
        ("PK\x03\x04", ["spreadsheet"]),
    ],
)
def test_unclear_table_is_refused_with_its_cause(csv, refused, content, words):
    refused(csv(content), "data.csv", *words)


def test_pickled_copies_read_their_own_rows(csv):
    def copy(rows):
        pickled = pickle.dumps(detect.open_source(csv(rows), "").splits["train"])
        assert IMAGES[3].tobytes() not in pickled
        return pickle.loads(pickled)

    assert_array_equal(copy(KAGGLE).take(np.array([3, 1])).images, IMAGES[[3, 1]])
    assert copy(PEOPLE).take(np.array([2, 0]))["name"] == ["Ann", "Zoë"]


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ('n\tt\n1\t"Hi" he said\n2\t"b\n', {}, {"n": [1, 2], "t": ['"Hi" he said', '"b']}),
        ('n\tt\n1\t"a\nb"\n2\t5" tall\n', {}, {"n": [1, 2], "t": ["a\nb", '5" tall']}),
        ("word\napple\nword\npear\n", {}, {"word": ["apple", "word", "pear"]}),
        ('temp\n1.5\n""\n3.5\n\n', {"record_defaults": "0"}, {"temp": [1.5, 0, 3.5]}),
        (
            "ann,,\nbob,,\ncy,x,y\n",
            {"header": False},
            {
                "column_0": ["ann", "bob", "cy"],
                "column_1": ["", "", "x"],
                "column_2": ["", "", "y"],
            },
        ),
        ("price\n1,5\n2,25\n", {"delimiter": ";"}, {"price": [1.5, 2.25]}),
        (
            "1,A; b\n0,C; d\n",
            {"delimiter": ","},
            {"column_0": [1, 0], "column_1": ["A; b", "C; d"]},
        ),
        ("1,5;2\n2,5;3\n", {}, {"column_0": [1.5, 2.5], "column_1": [2, 3]}),
        ("time\n1600000100.0\n", {}, {"time": [1600000100]}),
        ("code\n1234\n12E3\n", {}, {"code": ["1234", "12E3"]}),
        ("x\n0.5\n12E3\n", {}, {"x": [0.5, 12000]}),
        (",score\n90210,1\n10001,2\n", {}, {"column_0": [90210, 10001], "score": [1, 2]}),
        ("t\n" + "a" * 253 + "\nmustard\n", {}, {"t": ["a" * 253, "mustard"]}),
        ("t\né€\n".encode("cp1252"), {"text_encoding": "windows-1252"}, {"t": ["é€"]}),
    ],
)
def test_rows_and_values_stay_as_written(csv, convert, content, options, expected):
    assert lists(convert(csv(content), **options)["train"]) == expected


def test_summary_counts_what_was_skipped(csv, convert):
    notes = convert(csv("Title\nMore\n,a,b\n0,1,2\n\n,,\n,a,b\n1,3,4\n")).notes

    for part in ("title lines", ": 2 ('Title')", "blank rows", "repeats of the", "row numbers"):
        assert part in notes


def test_pixels_in_one_cell_are_images_in_the_split_that_their_row_names(csv, convert, refused):
    rows = [
        ["emotion", "pixels", "Usage"],
        [3, "1 2 3 4", "Training"],
        [5, "5 6 7 8", "PrivateTest"],
    ]

    converted = convert(csv(rows), shape="2x2")

    assert converted["train"]["image_raw"].ravel().tolist() == [1, 2, 3, 4]
    assert converted["test"]["label"].tolist() == [5]
    refused(csv([*rows, [1, "1 2 3", "Training"]]), "line 4", "4 pixels", shape="2x2")


def test_quoted_cells_survive_any_cut_into_blocks(monkeypatch):
    content = b'a,b\r\n1, "x, ""y"",\r\nz" \r\n' + b'2,""\r\n3,w\r\n' * 3
    for size in range(2, 60, 2):
        monkeypatch.setattr(limits, "BLOCK_BYTES", size)
        columns, _ = csv_text.read_text_columns(content, "t", delimiter=",")
        assert columns["b"] == ['x, "y",\r\nz', *["", "w"] * 3]


def test_label_lists_without_a_header_keep_their_first_row():
    for content in (b"a.JPEG\tn01\t0\t32\nb.JPEG\tn02\t5\t7\n", b"a.JPEG,n01\nb.JPEG,n02\n"):
        assert csv_text.read_text_columns(content, "t")[0]["column_1"] == ["n01", "n02"]
