"""What `input_fn` makes of the records, ours and other tools'."""

import gzip
import itertools

import numpy as np
import pytest
import tensorflow as tf

import tfrecord_mnist as tm

from helpers import image_file, numbered_images, tf_example, tf_write, write_numbered


def read(files, **options):
    """Returns all images and labels in order, which must be the same preloaded and streamed."""
    options = {"shuffle": False, "dtype": tf.uint8, **options}
    results = [
        [
            np.concatenate(part)
            for part in zip(
                *tm.input_fn(files, preload=each, **options).as_numpy_iterator(), strict=True
            )
        ]
        for each in (True, False)
    ]
    assert all(map(np.array_equal, *results))
    return results[0]


def streamed(files, **options):
    """Returns the one batch, by one route: enough to see which features and sizes are taken."""
    dataset = tm.input_fn(files, shuffle=False, preload=False, dtype=tf.uint8, **options)
    [batch] = dataset.as_numpy_iterator()
    return batch


def smooth(count, shape=(12, 10, 3)):
    """Returns pictures whose neighbouring pixels are alike, as in photographs."""
    rows, columns, channels = np.indices(shape)
    return np.array([5 * rows + 3 * columns + 60 * channels + n for n in range(count)], np.uint8)


def five(image, label, data=None):
    sizes = dict(zip(["height", "width", "depth"], image.shape, strict=True))
    return {**sizes, "label": label, "image_raw": data or image.tobytes()}


def test_it_gives_what_a_plain_pipeline_gives(mnist):
    def plain(record):
        specs = {
            "image_raw": tf.io.FixedLenFeature([], tf.string),
            "label": tf.io.FixedLenFeature([], tf.int64),
        }
        parsed = tf.io.parse_single_example(record, specs)
        image = tf.reshape(tf.io.decode_raw(parsed["image_raw"], tf.uint8), [28, 28, 1])
        return tf.cast(image, tf.float32) * (1 / 255), parsed["label"]

    path = mnist / "validation.tfrecords"
    ours = read(path, dtype=tf.float32)
    assert len(np.unique(ours[0])) == 256
    for parse in (plain, tm.decode_example):
        theirs = tf.data.TFRecordDataset(path).map(parse).batch(5000).get_single_element()
        assert all(map(np.array_equal, ours, theirs))
    assert tm.input_fn(path).element_spec == (
        tf.TensorSpec([None, 28, 28, 1]),
        tf.TensorSpec([None], tf.int64),
    )


def test_files_of_the_classic_script_are_read_in_any_key_order(path):
    images, records = numbered_images(120), []
    for label, keys in enumerate(itertools.permutations(five(images[0], 0))):
        entries = b"".join(tf_example({key: five(images[label], label)[key]})[2:] for key in keys)
        records.append(bytes([0x0A, len(entries)]) + entries)
    pixels, labels = read(tf_write(path, records))
    assert np.array_equal(pixels, images)
    assert labels.tolist() == list(range(120))


@pytest.mark.parametrize(
    "options", [{"preload": True}, {"preload": False}, {"preload": False, "image_size": (4, 3, 3)}]
)
def test_preprocess_runs_per_example_after_scaling(path, options):
    images = write_numbered(path, 9)

    def preprocess(image, label):
        if label > 4:  # AutoGraph has to convert this.
            image = -image
        return {"x": image[0, :, 0]}, label * 2, tf.random.uniform([])

    [(x, y, noise)] = tm.input_fn(path, shuffle=False, preprocess=preprocess, **options)
    signs = np.where(np.arange(9) > 4, -1, 1)[:, None]
    assert np.array_equal(x["x"], images[:, 0, :, 0] * np.float32(1 / 255) * signs)
    assert y.numpy().tolist() == list(range(0, 18, 2))
    assert len(set(noise.numpy())) == 9


@pytest.mark.parametrize("preload", [True, False])
def test_it_works_in_keras_in_a_function_and_in_a_session(path, preload):
    images = numbered_images(40)
    tm.write_images(path, images, np.arange(40) % 2, num_shards=2)
    model = tm.build_cnn((4, 3, 1), 2)
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(tm.input_fn(path, 16, preload=preload), epochs=2, shuffle=False, verbose=0)
    assert model.optimizer.iterations == 6

    @tf.function
    def total():
        result = 0
        for x, _ in tm.input_fn(path, 16, preload=preload, dtype=tf.uint8):
            result += tf.reduce_sum(tf.cast(x, tf.int32))
        return result

    assert total() == images.sum()

    v1 = tf.compat.v1
    encoded = [five(x, y % 2, image_file(x)) for y, x in enumerate(images)]
    for files, size in [(path, None), (tf_write(path.parent / "png", encoded), (2, 2, 3))]:
        with tf.Graph().as_default(), v1.Session() as session:
            dataset = tm.input_fn(files, 16, preload=preload, image_size=size)
            _, y = v1.data.make_one_shot_iterator(dataset).get_next()
            assert sum(session.run(y).sum() for _ in range(3)) == 20
            with pytest.raises(tf.errors.OutOfRangeError):
                session.run(y)


LAYOUTS = {
    "tutorial": lambda x, y: five(x, y, image_file(x)),
    "tfds": lambda x, y: {"image": image_file(x), "label": y, "id": b"a"},
    "slim": lambda x, y: {
        "image/encoded": image_file(x),
        "image/class/label": y,
        "image/format": b"jpg",
        "image/height": 12,
        "image/width": 10,
    },
    "kaggle": lambda x, y: {"image": image_file(x), "class": y, "id": b"a"},
    "other kaggle": lambda x, y: {"image": image_file(x, "BMP"), "target": y, "image_name": b"a"},
    "unusual key": lambda x, y: {"photo": image_file(x), "label": y, "name": b"a"},
    "raw with two sizes": lambda x, y: {
        "image": x.tobytes(),
        "label": y,
        "height": 12,
        "width": 10,
    },
    "raw and encoded": lambda x, y: five(x, y, image_file(x) if y % 2 else None),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_usual_layouts_need_no_argument(path, name):
    images, reader = smooth(5), read if "raw" in name else streamed
    pixels, labels = reader(tf_write(path, map(LAYOUTS[name], images, range(5))))
    assert np.array_equal(pixels, images)
    assert labels.tolist() == list(range(5))


def test_jpeg_is_decoded_as_tensorflow_decodes_it(path):
    files = [image_file(image, "JPEG") for image in smooth(3)]
    tf_write(path, [five(smooth(1)[0], 0, data) for data in files])
    plain = [tf.io.decode_jpeg(data, dct_method="INTEGER_ACCURATE") for data in files]
    assert np.array_equal(read(path)[0], plain)


def test_an_image_file_as_long_as_its_pixels_is_still_decoded(path):
    [image] = smooth(1)
    tf_write(path, [five(image, 0, image_file(image).ljust(image.size, b"\0"))])
    assert np.array_equal(read(path)[0], [image])


def test_unlabelled_records_get_minus_one(path):
    [data] = map(image_file, smooth(1))
    assert streamed(tf_write(path, [{"image": data, "id": b"a"}]))[1].tolist() == [-1]
    assert read(tf_write(path, [{"image": data, "label": 3}, {"image": data}]))[1].tolist() == [
        3,
        -1,
    ]


@pytest.mark.parametrize("planar", [False, True])
def test_raw_pixels_without_a_size_need_it_and_show_their_channel_order(path, planar):
    images = smooth(4)
    stored = np.moveaxis(images, -1, 1) if planar else images
    tf_write(path, [{"image": each.tobytes(), "label": 1} for each in stored])
    with pytest.raises(
        tm.DataError, match=r"pass image_size.*'image' \(bytes\), 'label' \(int64\)"
    ):
        tm.input_fn(path)
    assert np.array_equal(read(path, image_size=(12, 10))[0], images)


def test_a_channel_order_that_does_not_show_is_not_guessed(path):
    images = numbered_images(9, (8, 8, 3))
    tf_write(path, [{"image": np.moveaxis(each, -1, 0).tobytes()} for each in images])
    with pytest.raises(tm.DataError, match="planar=True"):
        tm.input_fn(path, image_size=8)
    assert np.array_equal(read(path, image_size=8, planar=True)[0], images)


@pytest.mark.parametrize(
    ("extra", "argument", "value", "label"),
    [
        ({"b": image_file(smooth(1)[0]), "label": 1}, "image_key", "b", 1),
        ({"digit": 7}, "label_key", "digit", 7),
        ({"animal": b"cat"}, "label_key", "", -1),
        ({"digits": [1, 2]}, "label_key", "", -1),
    ],
)
def test_where_the_file_does_not_say_enough_the_error_names_the_argument(
    path, extra, argument, value, label
):
    tf_write(path, [{"a": image_file(smooth(1)[0]), **extra}])
    with pytest.raises(tm.DataError, match=rf"Pass {argument}.*'a' \(bytes\)"):
        tm.input_fn(path)
    assert streamed(path, **{argument: value})[1].tolist() == [label]


def test_raw_floats_are_not_taken_for_four_channels(path):
    tf_write(path, [{"image_raw": np.ones(6, np.float32).tobytes(), "height": 2, "width": 3}])
    assert np.array_equal(read(path, dtype=tf.float32)[0], np.ones((1, 2, 3, 1)))


@pytest.mark.parametrize("writer", ["files", "write_images", "write_features"])
def test_varying_sizes_and_depths_batch_through_image_size(path, writer):
    colours = [[10], [10, 20, 30], [10, 20, 30, 0], [10, 20, 30, 255]]
    images = [np.full((3 + n, 9 - n, len(c)), c, np.uint8) for n, c in enumerate(colours)]
    if writer == "files":
        tf_write(path, [{"image": image_file(each)} for each in images])
    elif writer == "write_images":
        tm.write_images(path, images, None)
    else:
        tm.write_features(path, {"picture": images})
    with pytest.raises(tm.DataError, match="image_size"):
        tm.input_fn(path)
    pixels, _ = read(path, image_size=(5, 4))
    assert pixels.shape == (4, 5, 4, 3)
    assert pixels[:, 2, 2].tolist() == [[10] * 3, [10, 20, 30], [255] * 3, [10, 20, 30]]
    assert streamed(path, image_size=(5, 4, 1))[0][:, 0, 0, 0].tolist() == [10, 18, 255, 18]


@pytest.mark.parametrize("odd", [(4, 4, 3), (5, 4, 1)])
def test_an_odd_image_that_the_sample_missed_is_not_changed_unasked(path, odd):
    shapes = [(4, 4, 1), odd, *[(4, 4, 1)] * 200]
    tf_write(path, [{"image": image_file(smooth(1, shape)[0])} for shape in shapes])
    with pytest.raises(tf.errors.InvalidArgumentError, match="image_size"):
        list(tm.input_fn(path))


def test_compressions_mix_and_empty_shards_do_no_harm(tmp_path):
    images = numbered_images(3)
    for number, compression in enumerate(["", "GZIP", "ZLIB"]):
        tf_write(tmp_path / f"{number}-empty", [], compression)
        tf_write(tmp_path / f"{number}-full", [five(images[number], number)], compression)
    assert np.array_equal(read(tmp_path / "*")[0], images)


def test_a_multi_member_gzip_gives_all_its_records_or_an_error(path):
    plain = tf_write(path, [five(image, 1) for image in numbered_images(4)]).read_bytes()
    path.write_bytes(gzip.compress(plain) * 2)
    assert len(read(path)[1]) == 8
    path.write_bytes(gzip.compress(b"") + gzip.compress(plain))  # TensorFlow reads none of this.
    assert len(next(iter(tm.input_fn(path)))[1]) == 4
    with pytest.raises(tf.errors.OpError, match=r"train\.tfrecords.*cannot be read"):
        list(tm.input_fn(path, preload=False))


def test_other_tools_files_open(corpus, mnist):
    test = tm.Records(mnist / "test.tfrecords")[:]
    ours = test["image_raw"], test["label"]
    theirs = read(corpus / "tensorflow_datasets__mnist-test.tfrecord-00000-of-00001")
    assert sorted(zip(map(bytes, theirs[0]), theirs[1], strict=True)) == sorted(
        zip(map(bytes, ours[0]), ours[1], strict=True)
    )
    assert read(corpus / "tensorflowML__validation.tfrecords")[1][:5].tolist() == [5, 0, 4, 1, 9]
    assert streamed(corpus / "raccoon__test.first8.record", image_size=32)[0].shape == (
        8,
        32,
        32,
        3,
    )
    with pytest.raises(tm.DataError, match=r"read_features.*'image_floats' \(float32\[784\]\)"):
        tm.input_fn(corpus / "tfx__mnist.tfrecord")


@pytest.mark.parametrize("labels", [np.uint8([1, 0]), np.int32([[1], [0]]), [True, False]])
def test_labels_of_any_integer_form_come_out_as_int64(path, labels):
    tm.write_features(path, {"image": smooth(2), "label": labels})
    assert tm.input_fn(path).element_spec[1] == tf.TensorSpec([None], tf.int64)
    assert read(path)[1].tolist() == [1, 0]
    assert tm.read_data_sets(path.parent).train.labels.tolist() == [1, 0]
