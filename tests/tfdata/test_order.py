"""Which examples `input_fn` puts in which batch."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import tfrecord_mnist as tm
from tfrecord_mnist import limits

from helpers import numbered_images, run_command, tf_write, write_numbered

SMALL, LARGE = (4, 3, 1), (40, 40, 3)


def labels(dataset):
    return [y.tolist() for _, y in dataset.as_numpy_iterator()]


def flat(dataset):
    return [label for batch in labels(dataset) for label in batch]


@settings(max_examples=25)
@given(
    count=st.integers(1, 700),
    shape=st.sampled_from([SMALL, LARGE]),
    shards=st.integers(1, 6),
    compression=st.sampled_from([None, "gzip"]),
    batch_size=st.sampled_from([1, 7, 64, 5000]),
    epochs=st.integers(1, 3),
    first=st.sampled_from([0, 0.4]),
    options=st.fixed_dictionaries(
        {
            "shuffle": st.booleans(),
            "min_after_dequeue": st.sampled_from([0, 100, 10_000]),
            "read_threads": st.integers(1, 4),
        }
    ),
)
def test_every_epoch_holds_every_record_once_preloaded_or_streamed(
    tmp_path_factory, count, shape, shards, compression, batch_size, epochs, first, options
):
    path = tmp_path_factory.mktemp("order") / "train.tfrecords"
    images = write_numbered(path, count, shape, num_shards=shards, compression=compression)
    rows = list(range(int(first * count), count - count // 10))
    options |= {"num_epochs": epochs, "subset": slice(rows[0], rows[-1] + 1), "dtype": tf.uint8}
    preloaded, streamed = (
        tm.input_fn(path, batch_size, preload=each, **options) for each in (True, False)
    )

    orders = []
    for dataset in (preloaded, streamed):
        pixels, batches = zip(*dataset.as_numpy_iterator(), strict=True)
        seen = np.concatenate(batches)
        assert len(batches) == len(dataset)
        assert all(len(batch) == batch_size for batch in batches[:-1])
        assert np.array_equal(np.concatenate(pixels), images[seen])
        orders.append(seen.reshape(epochs, -1))
    assert np.array_equal(*orders)
    assert (np.sort(orders[0]) if options["shuffle"] else orders[0]).tolist() == [rows] * epochs


@pytest.mark.parametrize("shape", [SMALL, LARGE])
def test_a_finite_dataset_has_a_new_order_each_time_whatever_the_global_seed(path, shape):
    write_numbered(path, 200, shape, num_shards=2)
    runs = []
    for global_seed in (1, 2):
        tf.random.set_seed(global_seed)
        dataset = tm.input_fn(path, 50, num_epochs=2)
        runs.append([flat(dataset), flat(dataset)])
    assert runs[0] == runs[1]
    assert len({tuple(epoch) for epoch in np.reshape(runs[0], (4, 200))}) == 4
    assert flat(tm.input_fn(path, 50, num_epochs=2, seed=1)) != runs[0][0]


@pytest.mark.parametrize(
    ("shape", "shards", "options"),
    [
        (SMALL, 1, {"preload": True}),
        (SMALL, 3, {"preload": False}),
        (SMALL, 3, {"preload": False, "image_size": 2}),
        (SMALL, 1, {"shuffle": False}),
        (LARGE, 3, {"preload": True}),
        (LARGE, 1, {"preload": False}),
    ],
)
def test_start_step_continues_the_endless_stream(path, shape, shards, options):
    write_numbered(path, 301, shape, num_shards=shards)

    def stream(start, steps):
        return tm.input_fn(
            path, 16, num_epochs=None, min_after_dequeue=20, start_step=start, **options
        ).take(steps)

    whole = stream(0, 80)
    assert labels(whole)[50:] == labels(stream(50, 30))
    assert labels(whole) == labels(whole)
    assert labels(stream(10**12, 30))[25:] == labels(stream(10**12 + 25, 5))


def test_the_file_order_changes_and_read_threads_files_are_open_at_once(path):
    write_numbered(path, 8000, num_shards=8)
    epochs = np.reshape(
        flat(tm.input_fn(path, 10, min_after_dequeue=0, read_threads=2, num_epochs=6)), (6, -1)
    )
    opening = [frozenset(epoch[:1000] // 1000) for epoch in epochs]
    assert {len(files) for files in opening} == {2}
    assert len(set(opening)) > 2


def waits(order):
    """Returns how far, on average, examples come from their written place."""
    return np.abs(np.array(order) - np.arange(len(order))).mean()


@pytest.mark.parametrize("shape", [SMALL, LARGE])
def test_it_mixes_at_least_as_well_as_shuffle_batch(path, shape):
    write_numbered(path, 6000, shape)
    ours = flat(tm.input_fn(path, 50, min_after_dequeue=300))
    v1, theirs = tf.compat.v1, []
    with tf.Graph().as_default(), v1.Session() as session:
        numbers = v1.train.limit_epochs(tf.range(6000), 1)
        batch = v1.train.shuffle_batch([numbers], 50, 450, 300, enqueue_many=True, seed=0)
        session.run(v1.local_variables_initializer())
        threads = v1.train.start_queue_runners(session)
        for _ in range(120):
            theirs += session.run(batch).tolist()
        for thread in threads:
            thread.join()
    assert waits(ours) > 0.95 * waits(theirs)
    # The first batch is drawn from at least `capacity` examples, but not from the whole set.
    assert 400 < max(ours[:50]) < 2500


def write_grouped(path, shape=SMALL, **options):
    tm.write_images(path, numbered_images(6000, shape), np.arange(6000) // 600, **options)


def classes_per_batch(files, **options):
    batches = labels(tm.input_fn(files, 50, min_after_dequeue=200, **options))
    assert np.bincount(np.concatenate(batches)).tolist() == [600] * 10
    return np.mean([len(set(batch)) for batch in batches])


@pytest.mark.parametrize("manifest", [True, False])
def test_labels_grouped_by_class_are_mixed_whole(path, manifest):
    write_grouped(path)
    if not manifest:
        (path.parent / "_train.manifest.json").unlink()
    assert classes_per_batch(path, preload=False) > 9.8


def test_one_file_per_class_counts_as_grouped(tmp_path):
    for label in range(10):
        tm.write_images(tmp_path / f"{label}.tfrecords", numbered_images(600), [label] * 600)
    assert classes_per_batch(tmp_path / "*.tfrecords") > 9.8


@pytest.mark.parametrize("shape", [SMALL, LARGE])
def test_a_grouped_set_past_the_budget_is_read_at_many_places(path, shape, monkeypatch):
    monkeypatch.setattr(limits, "PRELOAD_BYTES", 1000)
    write_grouped(path, shape)
    assert classes_per_batch(path) > 9.5


def test_a_grouped_compressed_set_is_held_whole_or_refused_with_the_remedy(path, monkeypatch):
    monkeypatch.setattr(limits, "PRELOAD_BYTES", 1000)
    write_grouped(path, compression="gzip")
    assert classes_per_batch(path) > 9.8

    monkeypatch.setattr(limits, "BUFFER_BYTES", 50_000)
    with pytest.raises(tm.DataError, match="--shuffle"):
        tm.input_fn(path, 50)
    assert len(flat(tm.input_fn(path, 50, min_after_dequeue=200))) == 6000


def test_drop_remainder_gives_a_static_batch_size(path):
    write_numbered(path, 10)
    dataset = tm.input_fn(path, 4, shuffle=False, drop_remainder=True)
    assert labels(dataset) == [[0, 1, 2, 3], [4, 5, 6, 7]]
    assert dataset.element_spec[0].shape == (4, *SMALL)
    assert tm.input_fn(path, num_epochs=None).cardinality() == tf.data.INFINITE_CARDINALITY


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size"),
        ({"num_epochs": 0}, "None repeats forever"),
        ({"start_step": 1}, "num_epochs=None"),
        ({"subset": slice(20, 30)}, "holds none"),
        ({"subset": slice(0, 5, 2)}, "no step"),
        ({"drop_remainder": True}, "make no batch"),
        ({"preload": "yes"}, "preload"),
        ({"dtype": tf.float64}, "float32 or uint8"),
        ({"seed": 1.5}, "seed"),
    ],
)
def test_arguments_that_would_give_nothing_or_nonsense_are_refused(path, options, message):
    write_numbered(path, 10)
    with pytest.raises(ValueError, match=message):
        tm.input_fn(path, **options)


def test_no_match_and_only_empty_files_are_errors(path):
    with pytest.raises(FileNotFoundError, match=r"train\*"):
        tm.input_fn(path.parent / "train*")
    with pytest.raises(tm.DataError, match=r"no records in .*train\.tfrecords"):
        tm.input_fn(tf_write(path, []))


def test_the_order_is_the_same_on_one_thread_and_the_log_stays_clean(tmp_path):
    files = [str(tmp_path / name) for name in ("one", "many")]
    for shards, name in zip((1, 3), files, strict=True):
        write_numbered(name, 9001, num_shards=shards)
    datasets = (
        "[tm.input_fn(f, 100, num_epochs=2, min_after_dequeue=999, preload=p)"
        f" for f in {files} for p in (True, False)]"
    )
    code = (
        "import sys, tensorflow as tf, tfrecord_mnist as tm;"
        "tf.config.threading.set_inter_op_parallelism_threads(1);"
        "tf.config.threading.set_intra_op_parallelism_threads(1);"
        "tf.zeros(1) + 1; print('started', file=sys.stderr, flush=True);"
        f"print([[y.tolist() for _, y in each.as_numpy_iterator()] for each in {datasets}])"
    )
    done = run_command("python", "-c", code)
    assert done.stdout == f"{[labels(each) for each in eval(datasets)]}\n"
    assert not [
        line for line in done.stderr.split("started\n")[1].splitlines() if not line.startswith("I")
    ]


@pytest.mark.parametrize("classes", [10, 2000])
def test_grouping_is_noticed_under_any_key(path, classes):
    species = (np.arange(6000) * classes // 6000)[:, None]
    tm.write_features(path, {"image": numbered_images(6000), "species": species})
    [first] = labels(tm.input_fn(path, min_after_dequeue=0, label_key="species").take(1))
    assert max(first) - min(first) > 0.8 * classes
    if classes == 10:
        [batch] = tm.read_features(path, min_after_dequeue=0).take(1)
        assert len(np.unique(batch["species"])) == 10
