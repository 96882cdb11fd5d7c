import numpy as np
import pytest

import tfrecord_mnist as tm
from tfrecord_mnist.sources import idx

from helpers import write_numbered


def test_an_empty_directory_gives_the_bundled_mnist_and_says_so(tmp_path, caplog):
    train, validation, test = tm.read_data_sets(tmp_path / "nothing")
    assert [each.num_examples for each in (train, validation, test)] == [55_000, 5000, 10_000]
    assert (train.images.shape, train.images.dtype, train.images.max()) == ((55_000, 784), "f4", 1)
    assert (train.labels[:5].tolist(), train.labels.dtype) == ([7, 3, 4, 6, 1], np.uint8)
    assert not (tmp_path / "nothing").exists()
    assert "nothing" in caplog.text and "bundled MNIST" in caplog.text


@pytest.mark.parametrize("size", [5000, 100, 0])
def test_a_converted_directory_gives_what_idx_files_give(mnist, size):
    options = {"one_hot": True, "dtype": np.uint8, "reshape": False, "validation_size": size}
    for a, b in zip(
        tm.read_data_sets(mnist, **options),
        tm.read_data_sets(idx.BUNDLED, **options),
        strict=True,
    ):
        assert np.array_equal(a.images, b.images)
        assert np.array_equal(a.labels, b.labels)
    assert (a.images.shape, a.labels.shape, a.labels.dtype) == (
        (10_000, 28, 28, 1),
        (10_000, 10),
        "f8",
    )
    assert a.labels[0].tolist() == [0] * 7 + [1, 0, 0]


def test_next_batch_runs_across_epoch_ends(path):
    images = write_numbered(path, 300)
    train = tm.read_data_sets(path.parent, dtype=np.uint8, reshape=False, validation_size=0).train
    batches, completed = [], []
    for size in (200, 200, 800):
        batches.append(train.next_batch(size))
        completed.append(train.epochs_completed)
    assert completed == [0, 1, 3]
    seen = np.concatenate([labels for _, labels in batches])
    assert np.array_equal(np.concatenate([each for each, _ in batches]), images[seen])
    assert np.array_equal(np.sort(seen.reshape(4, 300)), np.tile(np.arange(300), (4, 1)))
    assert len({tuple(epoch) for epoch in seen.reshape(4, 300)}) == 4
    assert train.next_batch(3, shuffle=False)[1].tolist() == [0, 1, 2]


def test_bad_arguments_are_refused(path):
    write_numbered(path, 5)
    with pytest.raises(TypeError, match="uint8 or float32"):
        tm.read_data_sets(path.parent, dtype=np.float64)
    with pytest.raises(ValueError, match="from 0 to 4"):
        tm.read_data_sets(path.parent, validation_size=6)


def test_a_damaged_directory_is_not_replaced_by_the_bundled_mnist(path):
    write_numbered(path, 5)
    path.unlink()
    with pytest.raises(tm.DataError, match="missing"):
        tm.read_data_sets(path.parent)


def test_a_label_under_another_key_is_not_passed_off_as_none(path):
    tm.write_features(path, {"image_raw": np.zeros((3, 2, 2), np.uint8), "digit": [1, 2, 3]})
    with pytest.raises(tm.DataError, match="'digit'"):
        tm.read_data_sets(path.parent)


def test_a_validation_split_of_the_datas_own_never_joins_the_training_set(path):
    write_numbered(path, 50)
    tm.write_images(path.with_stem("validation"), np.ones((30, 4, 3), np.uint8), range(100, 130))

    for size, count in {10: 10, 0: 0, 5000: 30, 0.1: 5}.items():
        data = tm.read_data_sets(path.parent, validation_size=size)
        assert data.train.labels.tolist() == list(range(50))
        assert data.validation.labels.tolist() == list(range(100, 100 + count))
    with pytest.raises(ValueError, match="of its own"):
        tm.read_data_sets(path.parent, validation_size=40)


@pytest.mark.parametrize("name", ["own.tfrecords", "cat/1.png", "train.csv"])
def test_a_folder_of_other_data_does_not_give_mnist(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(b"data")

    for path in (tmp_path, tmp_path / name):
        with pytest.raises(tm.DataError, match="convert_to_tfrecords"):
            tm.read_data_sets(path)
