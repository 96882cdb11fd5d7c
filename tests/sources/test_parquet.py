import datetime
import io
import json
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import tfrecord_mnist as tm
from tfrecord_mnist import limits
from tfrecord_mnist.sources import detect

from helpers import numbered_images

IMAGES = numbered_images(12, (6, 5, 1))
ROWS = [
    {
        "id": i,
        "label": i // 20,
        "gappy": None if i % 3 else i / 2,
        "odd": bool(i % 2),
        "text": None if i % 7 == 0 else "é" * (i % 4),
        "tokens": None if i == 5 else list(range(i % 4)),
        "boxes": [[i, 0.5]] * (i % 3 + 1),
        "words": ["a", "bc"][: i % 2 + 1],
    }
    for i in range(60)
]


def plain(path):
    records = tm.Records(path)
    return [{k: np.asarray(v).tolist() for k, v in each.items()} for each in records]


def png(image):
    file = io.BytesIO()
    Image.fromarray(image[..., 0]).save(file, "PNG")
    return file.getvalue()


def write_hub(path, labels, files=None, **others):
    cells = [
        {"bytes": data, "path": f"{i}.png" if i else None}
        for i, data in enumerate(files or map(png, IMAGES))
    ]
    features = {"img": {"_type": "Image"}, "kind": {"_type": "ClassLabel", "names": ["a", "b"]}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(pa.table({"img": cells, "kind": labels, **others}, metadata=metadata), path, 5)
    return path


@pytest.mark.parametrize("shuffle", [False, True, None])
def test_table_comes_back_whole_in_any_order(folder, tmp_path, monkeypatch, shuffle):
    monkeypatch.setattr(limits, "BLOCK_RECORDS", 7)
    table = pa.Table.from_pylist(ROWS)
    pq.write_table(table[:25], folder / "train-00000-of-00002.parquet", 10)
    pq.write_table(table[25:], folder / "train-00001-of-00002.parquet", 10)

    splits = tm.convert(tmp_path / "out", folder, 6, shuffle=shuffle).splits

    train, validation = plain(splits["train"].path), plain(splits["validation"].path)
    expected = [{key: value for key, value in row.items() if value is not None} for row in ROWS]
    assert sorted(train + validation, key=lambda row: row["id"]) == expected
    assert sorted(row["label"] for row in validation) == [0, 0, 1, 1, 2, 2]
    assert (train == sorted(train, key=lambda row: row["id"])) == (shuffle is False)


def test_dtypes_dates_and_structs_are_kept(folder, convert):
    columns = {
        "small": pa.array([1, 2], pa.int8()),
        "day": [datetime.date(2020, 1, 2)] * 2,
        "kind": pa.array(["x", "y"]).dictionary_encode(),
        "at": [{"x": 1.5}, {"x": 2.5}],
    }
    pq.write_table(pa.table(columns), folder / "t.parquet")

    train = convert(folder)["train"]

    assert_array_equal(train["small"], np.int8([1, 2]), strict=True)
    assert [list(train[key]) for key in ("day", "kind", "at/x")] == [
        ["2020-01-02"] * 2,
        ["x", "y"],
        [1.5, 2.5],
    ]


@pytest.mark.parametrize("options", [{}, {"shuffle": True}, {"encoding": "png", "shuffle": True}])
def test_hugging_face_images_keep_classes_names_and_columns(folder, convert, options):
    (folder / "data").mkdir()
    write_hub(folder / "data/train-00000-of-00001.parquet", [0, 1] * 6, width=list(range(12)))
    write_hub(folder / "data/test-00000-of-00001.parquet", [-1] * 12)

    converted = convert(folder, **options)

    train = converted["train"]
    order = train["table/width"]
    assert sorted(order) == list(range(12))
    assert_array_equal(train["label"], order % 2)
    assert list(train["filename"]) == [f"{i}.png" if i else "train/0" for i in order]
    assert converted.result.class_names == {0: "a", 1: "b"}
    assert "label" not in converted["test"]
    if "encoding" in options:
        assert list(train["image_raw"]) == [png(IMAGES[i]) for i in order]
    else:
        assert_array_equal(train["image_raw"], IMAGES[order])


def test_bad_image_is_refused_or_skipped_with_its_row(folder, convert, refused):
    path = write_hub(
        folder / "a.parquet", [0, 1, 1], [png(IMAGES[0]), b"x", png(IMAGES[2])], n=[0, 1, 2]
    )

    refused(path, "row train/1", "skip_bad")
    assert convert(path, skip_bad=True)["train"]["n"].tolist() == [0, 2]


def test_bad_files_are_refused(folder, refused):
    pq.write_table(pa.table({"a": [1]}), folder / "a.parquet")
    pq.write_table(pa.table({"a": [1], "b": [2]}), folder / "b.parquet")
    refused(folder, "differ in the column 'b'")
    (folder / "b.parquet").write_bytes((folder / "a.parquet").read_bytes()[:-9])
    refused(folder / "b.parquet", "cut off")
    (folder / "b.parquet").write_text("version https://git-lfs.github.com/spec/v1\n")
    refused(folder / "b.parquet", "Git LFS")


def test_column_in_the_names_of_folders_is_not_lost(folder, refused):
    pq.write_to_dataset(pa.table({"a": [1, 2], "kind": ["x", "y"]}), folder, ["kind"])

    refused(sorted(folder.rglob("*.parquet")), "read_table")


def test_pickled_copy_reads_its_own_rows(folder):
    pq.write_table(pa.Table.from_pylist(ROWS), folder / "a.parquet")
    split = detect.open_source(folder, "").splits["train"]
    for rows in ([1, 3], [3, 1]):
        split.take(np.array(rows))
        assert pickle.loads(pickle.dumps(split)).take(np.array(rows))["id"].tolist() == rows


@pytest.mark.parametrize("kind", ["table", "images", "npy", "csv"])
def test_beam_writes_the_same_records(folder, tmp_path, kind):
    pytest.importorskip("apache_beam")
    if kind == "table":
        pq.write_table(pa.Table.from_pylist(ROWS), folder / "a.parquet")
    elif kind == "images":
        write_hub(folder / "a.parquet", [0, 1] * 6)
    elif kind == "npy":
        np.save(folder / "a.npy", IMAGES)
    else:
        (folder / "a.csv").write_text("a,b\n1,x\n2,y\n3,z\n")

    def shards(name, **options):
        result = tm.convert(tmp_path / name, folder, 0, shuffle=True, num_shards=2, **options)
        return plain(result.splits["train"].path)

    assert shards("beam", beam_pipeline_options="runner=FnApiRunner") == shards("here")


def test_a_folder_that_lacks_a_part_is_refused_unless_the_files_are_named(folder, convert, refused):
    paths = [folder / f"train-0000{i}-of-00003-9f3a.parquet" for i in (0, 2)]
    for path in paths:
        pq.write_table(pa.table({"a": [1]}), path)

    refused(folder, "2 of the 3 files")

    assert convert(paths)["train"]["a"].tolist() == [1, 1]


def test_a_footer_may_not_state_more_entries_than_its_file_has_bytes(folder, refused):
    footer = b"\x15\x02\x39\x1c\x19\xfc\xbf\x84\x3d" + bytes(8)  # 999,999 columns: 700 MB.
    (folder / "a.parquet").write_bytes(b"PAR1" + footer + bytes([len(footer), 0, 0, 0]) + b"PAR1")

    refused(folder, "damaged", "Exceeded size limit")
