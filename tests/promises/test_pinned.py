"""Orders and bytes that must not move unannounced, since runs resume by them."""

import hashlib
import itertools

import numpy as np
import pytest

import tfrecord_mnist as tm
from tfrecord_mnist import permutation

SMALL, LARGE = (4, 3, 1), (40, 40, 3)  # Records under and over 4 KiB.


def digest(batches):
    """Stands for the numbers in each batch, and for where the batches end."""
    return hashlib.sha256(repr([each.tolist() for each in batches]).encode()).hexdigest()[:16]


def shard_digest(folder):
    """Stands for the names and bytes of the shards. Manifests and indexes start with "_"."""
    whole = hashlib.sha256()
    for file in sorted(folder.glob("[!_.]*.tfrecords")):
        whole.update(file.name.encode() + file.read_bytes())
    return whole.hexdigest()


def pixels(count, shape):
    """Does without NumPy's generators, whose streams may change."""
    data = hashlib.shake_128(b"pixels").digest(count * int(np.prod(shape)))
    return np.frombuffer(data, np.uint8).reshape(count, *shape)


def numbered(path, shape=SMALL, shards=1):
    tm.write_images(path, pixels(301, shape), np.arange(301), num_shards=shards)
    return path


@pytest.mark.parametrize(
    ("size", "expected"),
    [
        (5, "c94c9634ac55c25c"),
        (64, "cafe8ea91d265df2"),
        (1000, "e1d7bb1a57bebefd"),
        (55_000, "75ba76078f9ca64a"),
        (2**32 + 5, "a287da08a1673f01"),
    ],
)
def test_a_permutation_keeps_its_order(size, expected):
    places = np.arange(max(size - 2000, 0), size)
    found = digest(permutation.shuffled(places, size, *seed) for seed in [(0,), (7, 3)])
    assert found == expected


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"seed": 0}, "ace2cefee11884f5"),
        ({"seed": 3, "num_epochs": 3}, "fd1bb60df3268fa6"),
        ({"seed": 3, "num_epochs": 2, "worker": (1, 3)}, "5bfa75ce4b00efb6"),
        ({"seed": 3, "num_epochs": None, "start_step": 10**9}, "73ef136a799674bf"),
        ({"start_step": 0}, "ace2cefee11884f5"),
        ({"seed": 3, "subset": slice(40, 250), "drop_remainder": True}, "88c591445cb06e0a"),
    ],
)
def test_records_keep_their_order(path, options, expected):
    records = tm.Records(numbered(path, shards=3))
    for preload in (True, False):
        batches = itertools.islice(records.batches(16, preload=preload, **options), 60)
        found = digest(batch["label"] for batch in batches)
        assert found == expected


@pytest.mark.parametrize(
    ("shape", "shards", "options", "expected"),
    [
        (SMALL, 1, {"seed": 0}, "619c50016af5fb8d"),
        (SMALL, 5, {"seed": 3, "num_epochs": 2}, "e398d927a49905f4"),
        (SMALL, 1, {"seed": 0, "num_epochs": None}, "8b6c03f9c920ab1c"),
        (SMALL, 5, {"seed": 3, "num_epochs": None, "start_step": 30}, "8c6fff0bd1ff968d"),
        (LARGE, 1, {"seed": 0}, "8871586f330d6e3b"),
        (LARGE, 5, {"seed": 3, "num_epochs": 2}, "94b06f1c62f78b0a"),
        (LARGE, 1, {"start_step": 0, "num_epochs": None}, "f35184f121b213a2"),
        (LARGE, 5, {"seed": 3, "num_epochs": None, "start_step": 30}, "491006956659b35d"),
    ],
)
def test_input_fn_keeps_its_order_in_two_passes(path, shape, shards, options, expected):
    numbered(path, shape, shards)
    for preload in (True, False):
        dataset = tm.input_fn(path, 16, min_after_dequeue=20, preload=preload, **options).take(45)
        found = digest(labels for _ in range(2) for _, labels in dataset.as_numpy_iterator())
        assert found == expected


@pytest.mark.parametrize(("shards", "expected"), [(1, "52890582c39b9276"), (5, "36deb4abc2607f13")])
def test_input_fn_keeps_the_order_of_a_buffer_of_hands(path, shards, expected):
    tm.write_images(path, pixels(3001, (32, 32, 3)), np.arange(3001), num_shards=shards)
    for preload in (True, False):
        dataset = tm.input_fn(path, min_after_dequeue=700, num_epochs=2, seed=3, preload=preload)
        found = digest(labels for _, labels in dataset.as_numpy_iterator())
        assert found == expected


def test_written_images_keep_their_bytes(path):
    tm.write_images(path, pixels(301, SMALL), np.arange(301) % 7)
    tm.write_images(path.with_name("test.tfrecords"), pixels(50, LARGE), None, num_shards=3)
    found = shard_digest(path.parent)
    assert found == "603a75e41c445a19e3792d4e07995950e0409650a7dcd854ab9448cb0ce2978a"


def test_written_features_keep_their_bytes(path):
    columns = {
        "count": np.arange(40) ** 5 - 9,
        "exact": np.arange(40) / 7,
        "grid": np.arange(240, dtype=np.float32).reshape(40, 2, 3),
        "ragged": [list(range(row % 4)) if row % 5 else None for row in range(40)],
        "species": ["cat"] * 20 + ["émeu"] * 20,
    }
    tm.write_features(path, columns, num_shards=2)
    found = shard_digest(path.parent)
    assert found == "8e710b2907eaaa9808d49940886d6095efcae38cac5c39af3bfe862273a9a56c"


def test_converted_mnist_keeps_its_bytes(mnist):
    found = shard_digest(mnist)
    assert found == "633c418b778816675cef3cb6e8d48fa5560276eb9ae2fc992826b60835eaa99c"
