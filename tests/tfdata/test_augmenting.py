"""`input_fn(transform=...)` gives what `Loader` gives, and the same pixels however it is run."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import tfrecord_mnist as tm
from tfrecord_mnist import limits
from tfrecord_mnist.images import transform as rules
from tfrecord_mnist.tfdata import transform_ops

from helpers import image_file, tf_write, write_numbered

T = tm.Transform
CHUNKED = T(flip=True, shift=2, brightness=0.3)
CROPPED = T(size=5, random_crop=(0.3, 1), flip=True, contrast=0.3)


def picture(height, width):
    rows, columns = np.indices((height, width))
    down, across = 200 * rows / height, 200 * columns / width
    return np.dstack([20 + down, 20 + across, 240 - (down + across) / 2]).astype(np.uint8)


def pixels(batches):
    return np.concatenate([images for images, _ in batches])


def write_photos(path):
    turn = Image.Exif()
    turn[0x0112] = 6
    files = [
        *(image_file(picture(*size), "JPEG", quality=95) for size in [(50, 71), (613, 330)]),
        image_file(picture(201, 300), "JPEG", quality=95, exif=turn.tobytes()),
        image_file(picture(90, 40)[..., :1], "JPEG", quality=95),
        image_file(picture(33, 130)),
        image_file(picture(20, 24), "BMP"),
    ]
    return tf_write(path, [{"image": data, "label": n} for n, data in enumerate(files)])


@pytest.mark.parametrize(
    "options",
    [
        {"transform": T(size=32, crop_fraction=0.875, mean=(0.4, 0.5, 0.6), std=(1, 2, 3))},
        {"transform": T(size=(40, 24), fit="pad"), "preload": False},
        {"transform": T(size=(24, 40), fit="stretch")},
        {"transform": T(size=20), "image_size": (30, 50, 1), "preload": False},
    ],
    ids=str,
)
def test_without_randomness_it_agrees_with_the_loader(path, options):
    readers = (tm.input_fn, tm.Loader)
    ours, twin = (pixels(read(write_photos(path), shuffle=False, **options)) for read in readers)

    assert_allclose(ours, twin, atol=3 / 255)


@pytest.mark.parametrize(
    "transform",
    [
        T(size=12, random_crop=(0.1, 1), flip=True),
        T(shift=3, flip=True, brightness=0.4),
        T(rotate=30, zoom=0.3, shift=1, contrast=0.5),
    ],
    ids=str,
)
def test_with_randomness_it_agrees_with_the_loader_in_distribution(path, transform):
    image = picture(16, 20)
    tf_write(path, [{"image": image_file(image, "JPEG" if transform.size else "PNG")}] * 200)
    readers = (tm.input_fn, tm.Loader)
    ours, twin = (pixels(read(path, num_epochs=20, transform=transform)) for read in readers)

    assert twin.std(0).mean() > 0.05
    assert_allclose(ours.mean(0), twin.mean(0), atol=0.035)
    assert_allclose(ours.std(0), twin.std(0), atol=0.035)


@pytest.mark.parametrize(("shift", "flip"), [(0, True), (3, True), (20, False), (99, True)])
def test_each_image_moves_by_its_own_draws(shift, flip):
    random, transform = np.random.default_rng(0), T(shift=shift, flip=flip)
    images = random.integers(1, 256, (200, 25, 30, 2), np.uint8)
    numbers = random.random((200, rules.DRAWS), np.float32)

    found = transform_ops.moved(tf.constant(images), transform, transform_ops.as_draws(numbers))

    for image, each, moved in zip(images, numbers, found.numpy(), strict=True):
        draws = rules.Draws(*each)
        top, left = (shift - int(n) for n in rules.shifts(np, transform, draws))
        image = image[:, ::-1] if rules.flipped(np, transform, draws) else image
        padded = np.pad(image, [(shift, shift), (shift, shift), (0, 0)])
        assert_array_equal(moved, padded[top : top + 25, left : left + 30])


@pytest.mark.parametrize("transform", [CHUNKED, CROPPED], ids=str)
def test_the_pixels_follow_from_the_seed_and_the_position_alone(path, transform, monkeypatch):
    write_numbered(path, 50, (6, 7, 3))

    def stream(steps=12, seed=3, **options):
        batches = tm.input_fn(path, 16, num_epochs=None, seed=seed, transform=transform, **options)
        return pixels(batches.take(steps))

    whole = stream(preload=True)
    monkeypatch.setattr(limits, "cores", lambda: 5)
    assert_array_equal(stream(preload=False), whole)
    assert_array_equal(stream(5, start_step=7), whole[7 * 16 :])
    assert not np.array_equal(stream(shuffle=False), stream(shuffle=False, seed=4))


@pytest.mark.parametrize("transform", [CHUNKED, CROPPED], ids=str)
def test_each_epoch_pass_and_worker_draws_anew(path, transform):
    tm.write_images(path, [picture(16, 16)] * 20, None)
    options = {"shuffle": False, "num_epochs": 2, "transform": transform}
    contexts = [tf.distribute.InputContext(2, n, 2) for n in range(2)]
    first, second = (tm.input_fn(path, 8, input_context=each, **options) for each in contexts)

    seen = np.concatenate([pixels(first), pixels(first), pixels(second)])

    assert len(seen) == 60
    assert len(np.unique(seen, axis=0)) > 55


@pytest.mark.parametrize("transform", [CHUNKED, CROPPED], ids=str)
def test_a_session_gives_the_same_pixels(path, transform):
    write_numbered(path, 20, (6, 7, 3))
    v1 = tf.compat.v1

    with tf.Graph().as_default(), v1.Session() as session:
        dataset = tm.input_fn(path, transform=transform)
        images, _ = session.run(v1.data.make_one_shot_iterator(dataset).get_next())

    assert_array_equal(images, pixels(tm.input_fn(path, transform=transform)))


@pytest.mark.parametrize("dynamic", [False, True])
def test_it_runs_under_the_data_service(path, dynamic):
    service = tf.data.experimental.service
    dispatcher = service.DispatchServer()
    address = f"127.0.0.1:{dispatcher.target.rsplit(':', 1)[1]}"
    worker = service.WorkerServer(service.WorkerConfig(address, worker_address="127.0.0.1:%port%"))
    dataset = tm.input_fn(write_photos(path), 4, transform=CROPPED, dynamic_sharding=dynamic)
    policy = service.ShardingPolicy.DYNAMIC if dynamic else service.ShardingPolicy.OFF

    served = list(dataset.apply(service.distribute(policy, f"grpc://{address}")))

    assert sorted(np.concatenate([labels for _, labels in served])) == list(range(6))
    assert pixels(served).shape == (6, 5, 5, 3)
    del worker


def test_batches_keep_their_static_shape_and_preprocess_follows(path):
    write_numbered(path, 20, (6, 7, 3))
    options = {"drop_remainder": True, "transform": T(flip=True, shift=1, mean=0.5)}

    plain = tm.input_fn(path, 4, **options)
    negated = tm.input_fn(path, 4, preprocess=lambda image, label: (-image, label), **options)

    assert plain.element_spec[0] == tf.TensorSpec([4, 6, 7, 3])
    assert_array_equal(pixels(negated), -pixels(plain))
