"""`Loader`: order, workers, resuming, threads and errors."""

import json
import pickle
import threading

import numpy as np
import pytest

import tfrecord_mnist as tm

from helpers import image_file, run_command, write_numbered

SHAKY = tm.Transform(shift=1, flip=True, brightness=0.3)


@pytest.fixture
def path(tmp_path):
    write_numbered(tmp_path / "train.tfrecords", 101, (6, 5, 3), num_shards=3)
    return tmp_path / "train.tfrecords"


def whole(batches):
    images, labels = zip(*batches, strict=True)
    return np.concatenate(images), np.concatenate(labels)


def assert_same(first, second):
    for a, b in zip(whole(first), whole(second), strict=True):
        np.testing.assert_array_equal(a, b)


def together(loaders):
    """Returns each step's batch over all workers."""
    return [whole(step) for step in zip(*loaders, strict=True)]


def test_images_come_with_their_labels_as_writable_arrays(tmp_path):
    images = write_numbered(tmp_path / "a.tfrecords", 10, (6, 5, 3))
    loader = tm.Loader(tmp_path / "a.tfrecords", 4, channels_first=True)
    batches = list(loader)

    assert [len(y) for _, y in batches] == [4, 4, 2] and len(loader) == 3
    for x, y in batches:
        assert (x.dtype, y.dtype) == (np.float32, np.int64)
        assert x.flags.writeable and x.flags.c_contiguous and y.flags.writeable
        np.testing.assert_allclose(x * 255, images[y].transpose(0, 3, 1, 2), atol=1e-4)


def test_each_pass_is_a_new_shuffle_and_the_same_as_records_gives(path):
    loader, records = tm.Loader(path, 16), tm.Records(path)
    passes = [whole(loader)[1].tolist() for _ in range(2)]

    assert passes[0] != passes[1] and sorted(passes[0]) == sorted(passes[1]) == list(range(101))
    assert passes == [[y for b in records.batches(16) for y in b["label"]] for _ in range(2)]


def test_pixels_follow_from_the_seed_and_the_position_alone(path):
    def batches(size, **options):
        return tm.Loader(path, size, transform=SHAKY, num_epochs=2, **options)

    assert_same(batches(7, threads=1), batches(50, threads=3, preload=False))
    plain = whole(batches(7, shuffle=False))[0]
    assert not np.array_equal(plain[:101], plain[101:])
    assert not np.array_equal(plain, whole(batches(7, shuffle=False, seed=1))[0])


def test_writing_to_a_batch_changes_no_later_one(path):
    loader = tm.Loader(path, 101, shuffle=False, dtype=np.uint8)
    [(images, labels)] = loader
    expected = images.copy(), labels.copy()
    images[:], labels[:] = 0, 0

    assert_same(loader, [expected])


def test_no_part_of_a_batch_that_is_kept_is_ever_overwritten(path):
    loader = tm.Loader(path, 101, num_epochs=30, transform=SHAKY)
    kept = [(memoryview(x[3:, 1].T), x[3:, 1].T.copy()) for _ in range(3) for x, _ in loader]
    for view, copy in kept:
        np.testing.assert_array_equal(view, copy)


@pytest.mark.parametrize("batch_size, world", [(10, 2), (4, 4), (33, 3), (200, 8), (9, 2)])
def test_workers_take_equal_steps_none_empty_and_together_all(path, batch_size, world):
    loaders = [
        tm.Loader(path, batch_size, worker=(rank, world), transform=SHAKY) for rank in range(world)
    ]
    batches = [list(each) for each in loaders]

    assert {len(each) for each in batches + loaders} == {len(loaders[0])}
    assert all(len(y) for each in batches for _, y in each)
    assert_same(together(batches), tm.Loader(path, batch_size, transform=SHAKY))


@pytest.mark.parametrize("steps", [1, 5, 11])
def test_a_run_resumes_with_another_number_of_workers(path, steps):
    reference = tm.Loader(path, 10, transform=SHAKY)
    expected = [*reference, *reference]
    first = tm.Loader(path, 10, transform=SHAKY)
    before = [batch for _, batch in zip(range(steps), first, strict=False)]
    state = json.loads(json.dumps(first.state_dict()))
    later = [tm.Loader(path, 12, transform=SHAKY, worker=(rank, 3)) for rank in range(3)]
    for each in later:
        each.load_state_dict(state)

    after = together(later) + (together(later) if steps < 11 else [])

    assert_same(before + after, expected)
    assert_same(
        tm.Loader(path, 10, transform=SHAKY, start_step=steps), expected[steps:][: 11 - steps % 11]
    )


def test_a_state_of_other_data_is_refused(path):
    state = tm.Loader(path, seed=1).state_dict()
    with pytest.raises(ValueError, match="same files, subset and seed"):
        tm.Loader(path).load_state_dict(state)


def test_dropping_the_remainder_and_never_ending(path):
    assert [len(y) for _, y in tm.Loader(path, 50, drop_remainder=True)] == [50, 50]
    endless = zip(range(9), tm.Loader(path, 50, num_epochs=None), strict=False)
    assert_same((each for _, each in endless), list(tm.Loader(path, 50, num_epochs=5))[:9])


@pytest.mark.parametrize("preload", [True, False])
def test_a_subset_of_numbers_is_read_in_written_order_with_its_repeats(path, preload):
    options = {"subset": [7, 7, 40, 90], "preload": preload}
    assert whole(tm.Loader(path, shuffle=False, **options))[1].tolist() == [7, 7, 40, 90]
    assert sorted(whole(tm.Loader(path, **options))[1]) == [7, 7, 40, 90]
    [batch] = tm.Records(path).batches(shuffle=False, **options)
    assert batch["label"].tolist() == [7, 7, 40, 90]


def test_a_pickled_loader_goes_on_alike(path):
    loader = tm.Loader(path, 16, transform=SHAKY)
    list(loader)
    assert_same(pickle.loads(pickle.dumps(loader)), loader)


def test_leaving_a_loop_leaves_no_thread(path):
    before = threading.active_count()
    for _ in tm.Loader(path, 2, num_epochs=None):
        assert threading.active_count() > before
        break
    assert threading.active_count() == before


def test_a_program_exits_in_mid_pass_and_never_loads_tensorflow(path):
    program = (
        "import sys, tfrecord_mnist as tm\n"
        "batches = iter(tm.Loader(sys.argv[1], 2, num_epochs=None))\n"
        "print(next(batches)[0].shape, 'tensorflow' in sys.modules)"
    )
    done = run_command("python", "-c", program, path)
    assert (done.returncode, done.stdout, done.stderr) == (0, "(2, 6, 5, 3) False\n", "")


@pytest.mark.parametrize(
    "odd, problem",
    [
        (lambda good: good[:-30], "cannot be read as an image"),
        (lambda _: image_file(np.zeros((9, 8, 1), np.uint8), "JPEG"), "is 9 x 8.*image_size"),
        (lambda _: image_file(np.zeros((8, 8, 3), np.uint8), "JPEG"), "has colour"),
        (lambda _: image_file(np.zeros((8, 8, 1), np.uint16)), "has 16 bits"),
    ],
)
def test_an_odd_image_is_named_by_file_and_record(tmp_path, odd, problem):
    good = image_file(np.arange(64, dtype=np.uint8).reshape(8, 8, 1), "JPEG")
    files = [odd(good) if row == 101 else good for row in range(200)]
    tm.write_features(tmp_path / "a.tfrecords", {"image": files}, num_shards=2)
    before = threading.active_count()

    with pytest.raises(tm.DataError, match=rf"00001-of-00002.*, record 1: its image {problem}"):
        list(tm.Loader(tmp_path / "a.tfrecords", 8))
    assert threading.active_count() == before


def test_records_decodes_image_files_and_masks_when_asked(tmp_path):
    images = [np.full((4 + row, 5, 3), row, np.uint8) for row in range(3)]
    masks = [image_file(each[..., :1]) for each in images]
    features = {"photo": list(map(image_file, images)), "mask": masks, "note": [b"BM", b"", b"x"]}
    tm.write_features(tmp_path / "a.tfrecords", features)
    records = tm.Records(tmp_path / "a.tfrecords", decode=True)

    [batch] = records.batches(shuffle=False)
    for row, image in enumerate(images):
        for got in (records[row], list(records)[row], records.__getitems__([row])[0]):
            np.testing.assert_array_equal(got["photo"], image)
            np.testing.assert_array_equal(got["mask"], image[..., 0])
            assert got["photo"].flags.writeable and got["note"] == features["note"][row]
        np.testing.assert_array_equal(records[:]["photo"][row], image)
        np.testing.assert_array_equal(batch["photo"][row], image)
