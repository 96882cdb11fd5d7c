import os

import numpy as np
import pytest
import tensorflow as tf

import tfrecord_mnist as tm

from helpers import numbered_images, tf_write, write_numbered

LABELS = [-1, 0, 127, 128, 70_000, 2**63 - 1, -(2**63)] * 5


@pytest.mark.parametrize(
    "shape", [(28, 28, 1), (1, 1, 1), (1, 127, 1), (128, 1, 1), (32, 32, 3), (130, 129, 4)]
)
def test_both_engines_write_the_bytes_of_a_plain_tensorflow_loop(tmp_path, shape):
    images = numbered_images(len(LABELS), shape)
    sizes = dict(zip(["height", "width", "depth"], shape, strict=True))
    plain = tf_write(
        tmp_path / "plain",
        [
            {**sizes, "label": y, "image_raw": x.tobytes()}
            for x, y in zip(images, LABELS, strict=True)
        ],
    )
    for engine in ("numpy", "tensorflow"):
        tm.write_images(tmp_path / engine, images, LABELS, engine=engine)
        assert (tmp_path / engine).read_bytes() == plain.read_bytes()


@pytest.mark.parametrize("engine", ["numpy", "tensorflow"])
@pytest.mark.parametrize("compression", [None, "gzip", "ZLIB"])
def test_stock_tensorflow_reads_the_shards_in_order(path, engine, compression):
    images = numbered_images(50)
    options = {"num_shards": 3, "compression": compression, "engine": engine}
    written = tm.write_images(path, images, np.arange(50), **options)

    records = tf.data.TFRecordDataset(written.shards, (compression or "").upper())
    features = [
        tf.train.Example.FromString(r).features.feature for r in records.as_numpy_iterator()
    ]
    assert [each["label"].int64_list.value[0] for each in features] == list(range(50))
    assert b"".join(each["image_raw"].bytes_list.value[0] for each in features) == images.tobytes()
    assert np.array_equal(tm.Records(path)[:]["image_raw"], images)


@pytest.mark.parametrize(
    "convert",
    [np.float64, np.int64, np.float16, lambda x: x.tolist(), np.asfortranarray, tf.constant],
)
def test_values_that_fit_uint8_are_taken(path, convert):
    images = numbered_images(5)
    tm.write_images(path, convert(images), np.arange(5.0)[:, None])
    assert np.array_equal(tm.Records(path)[:]["image_raw"], images)
    assert tm.Records(path)[:]["label"].tolist() == [0, 1, 2, 3, 4]


def test_images_of_different_sizes_come_back_as_they_were(path):
    images = [numbered_images(1, (h, 3, d))[0] for h, d in [(2, 1), (5, 3), (2, 1)] * 8]
    tm.write_images(path, images, None)
    read = tm.Records(path)[:]
    assert all(np.array_equal(a, b) for a, b in zip(read["image_raw"], images, strict=True))
    assert "label" not in read


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        (np.full((2, 3, 3), 0.5), [0, 1], r"np.round\(images \* 255\)"),
        (np.full((2, 3, 3), 256), [0, 1], "holds 256"),
        (np.full((2, 3, 3), -1, np.int8), [0, 1], "holds -1"),
        (np.full((2, 3, 3), np.nan), [0, 1], "holds nan"),
        (np.zeros((2, 784), np.uint8), [0, 1], "Reshape"),
        (np.zeros((2, 3, 3), np.uint8), [0, 1, 2], "2 images but 3 labels"),
        (np.zeros((2, 3, 3), np.uint8), np.eye(2), "argmax"),
        (np.zeros((2, 3, 3), np.uint8), ["cat", "dog"], "np.unique"),
        (np.zeros((2, 3, 3), np.uint8), [0, 0.5], "label 1 is 0.5"),
        (np.zeros((2, 3, 3), np.uint8), np.array([0, 2**63], np.uint64), "fit int64"),
        (np.zeros((0, 3, 3), np.uint8), [], "no examples"),
    ],
)
def test_bad_input_says_what_to_do_and_leaves_the_old_split(path, images, labels, message):
    old = write_numbered(path, 3)
    before = sorted(os.listdir(path.parent))
    with pytest.raises(ValueError, match=message):
        tm.write_images(path, images, labels)
    assert sorted(os.listdir(path.parent)) == before
    assert np.array_equal(tm.Records(path)[:]["image_raw"], old)


def test_writing_again_leaves_no_stale_shard(path):
    for shards in (4, 1, 2):
        written = tm.write_images(path, numbered_images(9), np.arange(9), num_shards=shards)
        assert sorted(map(str, path.parent.glob("train*"))) == written.shards
        assert len(written.shards) == shards


@pytest.mark.parametrize("engine", ["numpy", "tensorflow"])
def test_new_files_follow_the_umask(path, engine):
    before = os.umask(0o027)
    try:
        write_numbered(path, 3, engine=engine)
    finally:
        os.umask(before)
    assert {each.stat().st_mode & 0o777 for each in path.parent.iterdir()} == {0o640}


def test_shards_written_one_by_one_read_as_one_split(tmp_path):
    for index in range(2):
        name = f"train-{index:05d}-of-00002.tfrecords"
        tm.write_features(tmp_path / name, {"x": np.array([index + 0.1])})
    assert tm.Records(tmp_path / "train.tfrecords")[:]["x"].tolist() == [0.1, 1.1]
