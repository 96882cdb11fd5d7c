"""What has to hold for `preprocess`, for saved iterators and for the log."""

import gc
import traceback

import numpy as np
import pytest
import tensorflow as tf

import tfrecord_mnist as tm
from tfrecord_mnist.tfdata import pipeline

from helpers import image_file, numbered_images, run_command, tf_write, write_numbered

SMALL, LARGE = (4, 3, 1), (40, 40, 3)
# Small records at batch 32 go to threads batch by batch, and all others example by example.
both_ways = pytest.mark.parametrize(("shape", "batch"), [(SMALL, 32), (SMALL, 3), (LARGE, 32)])


def labels(dataset):
    return np.concatenate([each[1] for each in dataset]).tolist()


def branching(image, label):
    if label % 2 == 0:  # AutoGraph's work.
        label += 1000
    return image, label


def looping(image, label):
    return image, tf.while_loop(lambda n: n % 4 != 0, lambda n: (n + 1,), (label,))[0]


@both_ways
def test_preprocess_may_branch_loop_call_python_and_read_variables(path, shape, batch):
    write_numbered(path, 70, shape)
    offset, doubled = tf.Variable(5, dtype=tf.int64), tf.function(lambda n: 2 * n)
    cases = [
        (branching, [n + 1000 * (1 - n % 2) for n in range(70)]),
        (looping, [-(-n // 4) * 4 for n in range(70)]),
        (lambda image, n: (image, doubled(n)), list(range(0, 140, 2))),
        (lambda image, n: (image, n + offset), list(range(5, 75))),
        (
            lambda image, n: (image, tf.reshape(tf.numpy_function(lambda n: -n, [n], n.dtype), [])),
            list(range(0, -70, -1)),
        ),
    ]
    for preprocess, expected in cases:
        dataset = tm.input_fn(path, batch, shuffle=False, preprocess=preprocess)
        gc.collect()  # The dataset has to keep the callback alive.
        assert labels(dataset) == expected


def test_inside_a_function_autograph_rewrites_preprocess_but_not_the_package(path, monkeypatch):
    write_numbered(path, 4)
    callers = []

    @tf.autograph.experimental.do_not_convert
    def cpu_replicas():
        callers.extend(frame.name for frame in traceback.extract_stack())
        return 1

    @tf.function
    def batches():
        images = tm.input_fn(path, shuffle=False, preprocess=branching)
        return next(iter(images))[1], next(iter(tm.read_features(path, shuffle=False)))["label"]

    monkeypatch.setattr(pipeline, "cpu_replicas", cpu_replicas)

    assert [each.numpy().tolist() for each in batches()] == [[1000, 1, 1002, 3], [0, 1, 2, 3]]
    assert {"input_fn", "read_features"} <= set(callers)  # Rewritten, they start with "tf__".


def test_preprocess_may_return_ragged_and_sparse_values(path):
    write_numbered(path, 40)

    def preprocess(image, label):
        ragged = tf.RaggedTensor.from_row_lengths(tf.range(label), [label])
        return {"ragged": ragged, "sparse": tf.sparse.from_dense([label, 0])}

    first, _ = tm.input_fn(path, 32, shuffle=False, preprocess=preprocess)
    assert first["ragged"].to_list() == [[list(range(n))] for n in range(32)]
    assert tf.sparse.to_dense(first["sparse"]).numpy().tolist() == [[n, 0] for n in range(32)]


@both_ways
def test_seeded_random_draws_do_not_repeat_between_batches_or_epochs(path, shape, batch):
    write_numbered(path, 128, shape)
    tf.random.set_seed(1)

    def draw(image, label):
        return image, tf.random.uniform([], 0, 2**62, tf.int64)

    assert len(set(labels(tm.input_fn(path, batch, num_epochs=2, preprocess=draw)))) == 256


def test_branches_do_not_hang_a_pool_of_one_and_op_determinism_fixes_the_draws(path):
    write_numbered(path, 640)
    script = """
import sys, numpy as np, tensorflow as tf, tfrecord_mnist as tm
def draws(batch):
    tf.random.set_seed(1)
    def draw(image, label):
        return tf.image.random_flip_left_right(image), tf.random.uniform([])
    return np.concatenate([y for _, y in tm.input_fn(sys.argv[1], batch, preprocess=draw)])
if sys.argv[2] == "one":
    tf.config.threading.set_inter_op_parallelism_threads(1)
    print([len(draws(batch)) == 640 for batch in (3, 32)])
else:
    tf.config.experimental.enable_op_determinism()
    print([np.array_equal(draws(batch), draws(batch)) for batch in (3, 32)])
"""
    for mode in ("one", "deterministic"):
        assert run_command("python", "-c", script, path, mode).stdout == "[True, True]\n"


@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.parametrize("preload", [True, False])
def test_a_checkpointed_iterator_goes_on_where_it_was(path, shards, preload):
    images = write_numbered(path, 3000, num_shards=shards)
    options = {"min_after_dequeue": 100, "num_epochs": None, "dtype": tf.uint8}
    iterator = iter(tm.input_fn(path, 50, preload=preload, **options))
    next(iterator)
    checkpoint = tf.train.Checkpoint(iterator=iterator)
    saved = checkpoint.save(path.with_name("checkpoint"))
    expected = labels(next(iterator) for _ in range(100))

    checkpoint.restore(saved)

    again = [next(iterator) for _ in range(100)]
    assert labels(again) == expected
    assert np.array_equal(np.concatenate([pixels for pixels, _ in again]), images[expected])


def test_a_file_that_has_grown_since_it_was_opened_is_an_error(path):
    write_numbered(path, 1500)
    dataset = tm.input_fn(path, preload=False)
    with open(path, "ab") as file:
        file.write(path.read_bytes())
    with pytest.raises(tf.errors.OpError, match=path.name):
        labels(dataset)


def test_joining_blocks_logs_nothing(tmp_path):
    for name, shards in [("one", 1), ("many", 5)]:
        write_numbered(tmp_path / name, 6400, (8, 8, 1), num_shards=shards)
    tm.write_features(tmp_path / "ragged", ({"n": np.arange(n % 5)} for n in range(6400)))
    tm.write_features(tmp_path / "dense", {"n": np.ones((6400, 16), np.float32)})
    png = image_file(numbered_images(1)[0])
    tf_write(tmp_path / "png", [{"image": png, "label": 0}] * 640)
    script = """
import itertools, os, sys, tensorflow as tf, tfrecord_mnist as tm
os.chdir(sys.argv[1])
tf.zeros(1) + 1
print("started", file=sys.stderr, flush=True)
settings = [
    {"subset": slice(64, -64), "num_epochs": 2},
    {"start_step": 2, "num_epochs": None},
    {"input_context": tf.distribute.InputContext(2, 0, 4)},
]
# Every set meets every route, and the settings take turns so that each meets all sets and routes.
for (name, shuffle, preload), more in zip(
    itertools.product(["one", "many", "png", "ragged", "dense"], [True, False], [True, False]),
    itertools.cycle(settings),
):
    read = tm.read_features if name in ("ragged", "dense") else tm.input_fn
    batches = read(name, 96, shuffle=shuffle, preload=preload, min_after_dequeue=96, **more)
    assert batches.take(150).reduce(0, tf.autograph.experimental.do_not_convert(lambda n, _: n + 1))
with tf.Graph().as_default(), tf.compat.v1.Session() as session:
    for batches in (tm.input_fn("one"), tm.read_features("dense")):
        session.run(tf.compat.v1.data.make_one_shot_iterator(batches).get_next())
"""
    done = run_command("python", "-c", script, tmp_path)
    assert done.returncode == 0
    logged = done.stderr.split("started\n")[1].splitlines()
    assert not [line for line in logged if not line.startswith("I")]
