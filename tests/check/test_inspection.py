import dataclasses
import json

import numpy as np
import pytest
from PIL import Image

import tfrecord_mnist as tm

from damage import stream
from helpers import image_file, numbered_images, tf_write, write_numbered


def findings(files):
    return [(f.kind, f.count, f.records) for f in tm.inspect(files, audit=True).audit]


def test_the_report_describes_shards_features_and_labels(path):
    labels = [0, 1, 1, 0, 1]
    tm.write_images(
        path, numbered_images(5), labels, num_shards=2, compression="zlib", class_names=["a", "b"]
    )

    [split] = tm.inspect(path, first=4).splits

    assert [(shard.compression, shard.records) for shard in split.shards] == [
        ("zlib", 2),
        ("zlib", 3),
    ]
    assert dataclasses.astuple(split.features["image_raw"]) == (
        "bytes",
        "uint8",
        (4, 3, 1),
        False,
        5,
    )
    assert [record["label"] for record in split.first_records] == ["0", "1", "1", "0"]
    assert (split.labels, split.class_names) == ({0: 2, 1: 3}, {0: "a", 1: "b"})


def test_one_shard_of_a_split_is_reported_by_itself(path):
    write_numbered(path, 4, num_shards=2)

    [split] = tm.inspect(path.with_name("train-00001-of-00002.tfrecords")).splits

    assert (split.records, split.labels) == (2, {2: 1, 3: 1})
    assert "train-00001-of-00002" in split.code


def test_presence_and_mixed_kinds_are_counted(path):
    tf_write(path, [{"a": 1, "b": [1.0, 2.0]}, {"a": b"x"}, {"b": [3.0]}])

    features = tm.inspect(path).splits[0].features

    assert {key: (f.kind, f.shape, f.present) for key, f in features.items()} == {
        "a": ("mixed", (None,), 2),
        "b": ("float", (None,), 2),
    }


@pytest.mark.parametrize(
    ("write", "printed"),
    [
        (lambda path: write_numbered(path, 3, num_shards=2), "(3, 4, 3, 1) (3,)"),
        (
            lambda path: tm.write_images(
                path, [np.zeros((n, 2), np.uint8) for n in (2, 3)], [0, 1]
            ),
            "(2, 224, 224, 1) (2,)",
        ),
        (lambda path: tm.write_features(path, {"t": ["hi"]}), "1 {'t': 'hi'}"),
        (lambda path: path.write_bytes(stream([b"text"])), "1 b'text'"),
        (lambda path: path.touch(), "0"),
    ],
)
def test_the_printed_code_runs_whatever_the_file_is_called(tmp_path, capsys, write, printed):
    path = tmp_path / "'); raise SystemExit #\"\\\né.tfrecords"
    write(path)

    exec(tm.inspect(path).splits[0].code, {})

    assert capsys.readouterr().out == printed + "\n"


def test_the_audit_finds_nothing_in_a_good_set(path):
    tm.write_images(path, numbered_images(40), np.arange(40) % 4)

    assert findings(path) == []


def test_the_audit_finds_duplicates_overlap_grouping_and_odd_shapes(tmp_path):
    images = list(numbered_images(44))
    train = images[:40]
    train[7], train[30], train[12] = train[3], train[4], np.zeros((2, 2, 1), np.uint8)
    tm.write_images(tmp_path / "a.tfrecords", train, np.arange(40) // 20)
    tm.write_images(tmp_path / "b.tfrecords", [*images[40:], images[9]], [0, 1, 0, 1, 1])

    assert findings(tmp_path) == [
        ("duplicates", 2, [3, 7]),
        ("duplicates", 2, [4, 30]),
        ("conflicts", 2, [4, 30]),
        ("grouped", 40, []),
        ("shapes", 1, [12]),
        ("overlap", 2, [9, 4]),
    ]


def test_each_group_of_equal_images_is_one_finding_with_all_its_members(tmp_path):
    images = numbered_images(31)
    paths = [str(tmp_path / f"part{letter}.tfrecords") for letter in "abcdefghij"]
    for number, path in enumerate(paths):
        tm.write_images(path, images[[number + 1, *[0] * (1 if number else 17)]], None)

    duplicates, overlap = tm.inspect(tmp_path, audit=True).audit

    assert (duplicates.paths, duplicates.records) == (paths[:1], list(range(1, 18)))
    assert overlap.paths == paths[:1] * 17 + paths[1:]
    assert overlap.records == [*range(1, 18), *[1] * 9]


def test_duplicates_are_found_whatever_the_order_of_their_keys(path):
    a, b = (bytes.fromhex(f"0a0a0a01{key}12051a030a0105") for key in ("61", "62"))
    path.write_bytes(stream([b"\x0a\x18" + a + b, b"\x0a\x18" + b + a]))

    assert findings(path) == [("duplicates", 2, [0, 1])]


def test_the_preview_shows_raw_and_encoded_images_in_their_colours(tmp_path):
    red, green = (
        np.full((5, 5, 3), (255, 0, 0), np.uint8),
        np.full((9, 3, 3), (0, 255, 0), np.uint8),
    )
    tm.write_images(tmp_path / "a.tfrecords", [red], [0], class_names=["\x1b\n猫" * 99])
    tf_write(
        tmp_path / "b.tfrecords", [{"image": image_file(green)}, {"image": image_file(red)[:45]}]
    )

    tm.inspect(tmp_path, preview=tmp_path / "sheet.png")

    areas = {colour: area for area, colour in Image.open(tmp_path / "sheet.png").getcolors(2**16)}
    assert (areas[255, 0, 0], areas[0, 255, 0]) == (112 * 112, 112 * 37)


def test_the_preview_never_replaces_an_input(tmp_path):
    write_numbered(path := tmp_path / "records.png", 2)

    for preview in (path, tmp_path / "test.tfrecords"):
        with pytest.raises(ValueError, match="name of its own"):
            tm.inspect(path, preview=preview)


def test_a_preview_without_images_says_what_the_records_hold(path):
    tm.write_features(path, {"price": [1.5]})

    with pytest.raises(tm.DataError, match="'price'"):
        tm.inspect(path, preview=path.with_suffix(".png"))


def test_other_tools_files_can_be_inspected_and_audited(corpus):
    rows = [line.split("\t") for line in (corpus / "SOURCES.tsv").read_text().splitlines()]

    for row in [row for row in rows if row[5] == "tfrecord"]:
        result = tm.inspect(corpus / row[0], audit=True)

        [split] = json.loads(json.dumps(dataclasses.asdict(result)))["splits"]
        assert split["records"] == int(row[7])
        if "not tf.train.Example" in row[8]:
            assert not split["examples"] and not split["features"]
        else:
            keys = [part.removeprefix("list:").partition(":")[0] for part in row[8].split("; ")]
            assert list(split["features"]) == sorted(keys)
