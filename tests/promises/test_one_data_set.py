"""A directory is one data set: its splits share a class map, do not overlap, and are not lost."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import tfrecord_mnist as tm

from damage import contents, flip
from helpers import numbered_images, photos, run_command, write_numbered

OLD_MNIST = Path(__file__).parents[1] / "fixtures" / "version_1_mnist"


def examples(path):
    """Returns the class name of each image in a split, by the image's bytes."""
    records = tm.Records(path)
    names = records.info.class_names
    return {bytes(each["image_raw"]): names.get(each["label"], each["label"]) for each in records}


def refused(folder, source, *words, **options):
    before, written = contents(folder), []
    with pytest.raises(FileExistsError) as caught:
        tm.convert(folder, source, progress=lambda *done: written.append(done), **options)
    assert [word for word in (*words, "--overwrite") if word not in str(caught.value)] == []
    assert contents(folder) == before and not written


def splits(folder):
    return sorted(path.stem for path in folder.glob("*.tfrecords"))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.mark.parametrize("split", ["train", "validation", "test"])
def test_no_source_replaces_no_split_of_ones_own(out, split):
    write_numbered(out / f"{split}.tfrecords", 30, (28, 28, 1))

    refused(out, None, f"--source {out}", num_shards=4)

    assert tm.convert(out, overwrite=True).splits["train"].count == 55_000


def test_no_source_does_not_take_changed_digits_for_mnist(mnist, out):
    shutil.copytree(mnist, out)
    test = tm.Records(out / "test.tfrecords")[:]

    for images, labels in [
        (255 - test["image_raw"], test["label"]),
        (test["image_raw"], test["label"] % 2),
        (test["image_raw"][:9000], test["label"][:9000]),
    ]:
        tm.write_images(out / "test.tfrecords", images, labels)
        refused(out, None, "test.tfrecords")


def test_no_source_replaces_mnist_as_the_last_release_wrote_it(mnist, out):
    shutil.copytree(mnist, out)
    shutil.copytree(OLD_MNIST, out, dirs_exist_ok=True)  # Its manifests; the shards are the same.

    result = tm.convert(out, validation_size=0, num_shards=2)

    assert {name: split.count for name, split in result.splits.items()} == {
        "train": 60_000,
        "test": 10_000,
    }
    assert not list(out.glob("*validation*"))


def test_no_source_replaces_mnist_that_was_resharded_or_damaged(mnist, out):
    shutil.copytree(mnist, out)
    tm.convert(out, out, num_shards=2, shuffle=True)
    tm.convert(out)
    flip(out / "train.tfrecords", 5000)

    tm.convert(out)

    assert contents(out) == contents(mnist)


def test_splits_of_other_classes_or_shapes_do_not_stay(mnist, out, tmp_path):
    shutil.copytree(mnist, out)
    pets, digits = photos(tmp_path / "pets", ["cat", "dog"], side=28), tmp_path / "digits"

    refused(out, pets, "test.tfrecords", "cat, dog")
    refused(out, pets, "cat, dog", split="train")
    refused(out, photos(digits, "0123456789"), "28x28x1", "6x6x1")
    (tmp_path / "a.csv").write_text("x,label\n1,2\n")
    refused(out, tmp_path / "a.csv", "images")
    result = tm.convert(out, pets, overwrite=True)

    assert splits(out) == ["train", "validation"] and len(list(out.iterdir())) == 4
    assert "Removed the older test.tfrecords (10,000 examples)." in result.notes
    assert "Replaced the older train.tfrecords (55,000 examples), valid" in " ".join(result.notes)
    refused(out, photos(tmp_path / "cars", ["bus", "car"], side=28), "bus, car", split="test")


@pytest.mark.parametrize(
    ("side", "options"), [(6, {}), (None, {}), (6, {"encoding": "png"}), (None, {"image_size": 6})]
)
def test_a_test_split_does_not_stay_beside_the_same_data_unsplit(out, tmp_path, side, options):
    photos(tmp_path / "s/train", "ab", range(10), side)
    photos(tmp_path / "s/test", "ab", range(10, 14), side)
    tm.convert(out, tmp_path / "s")

    refused(out, photos(tmp_path / "all", "ab", range(14), side), "test.tfrecords", **options)


def test_data_that_was_split_anew_does_not_join_the_older_splits(out, tmp_path):
    photos(tmp_path / "s/train", "ab", range(10))
    photos(tmp_path / "s/test", "ab", range(10, 14))
    tm.convert(out, tmp_path / "s")
    photos(tmp_path / "t/train", "ab", range(4, 14))
    photos(tmp_path / "t/test", "ab", range(4))

    refused(out, tmp_path / "t/train", "8 examples are in both")
    refused(out, tmp_path / "t/test", "are in both")


def test_one_shared_example_stops_a_source_that_names_no_split(out, tmp_path):
    tm.convert(out, photos(tmp_path / "held", "ab", range(20, 30)), split="test")
    tm.convert(out, photos(tmp_path / "mine", "ab"))
    photos(tmp_path / "mine", "a", [20])

    refused(out, tmp_path / "mine", "--split train")

    notes = tm.convert(out, tmp_path / "mine", split="train").notes
    assert "1 examples of train are also in test.tfrecords." in notes


@pytest.mark.parametrize("order", ["train val test", "test val train", "val train test"])
def test_splits_converted_one_by_one_give_what_converting_them_together_does(out, tmp_path, order):
    photos(tmp_path / "s/train", "abc")
    photos(tmp_path / "s/val", "bc", [10, 11])
    photos(tmp_path / "s/test", "ac", [12, 13])
    together = tm.convert(tmp_path / "together", tmp_path / "s")

    for name in order.split():
        tm.convert(out, tmp_path / "s" / name)

    maps = [tm.Records(out / f"{name}.tfrecords").info.class_names for name in together.splits]
    assert maps == [maps[0]] * 3 and sorted(maps[0].values()) == ["a", "b", "c"]
    for name, split in together.splits.items():
        assert examples(out / f"{name}.tfrecords") == examples(split.path)
    assert tm.verify(out).ok


@pytest.mark.parametrize("kind", ["folders", "npz", "values", "tfrecords"])
def test_a_joining_split_takes_the_class_map_and_a_new_class_the_next_number(out, tmp_path, kind):
    images = numbered_images(33, (6, 6, 1))
    data = images / 7 if kind == "values" else images
    np.savez(tmp_path / "train.npz", x=data[:30], y=list("bcd") * 10)
    source = tmp_path / "test.npz"
    np.savez(source, x=data[30:], y=list("abd"))
    if kind == "folders":
        source = photos(tmp_path / "s/test", "abd", [0])
        photos(tmp_path / "s/train", "b")
    elif kind == "tfrecords":
        source = tm.convert(tmp_path / "other", source).splits["test"].path
    tm.convert(out, tmp_path / "train.npz")

    result = tm.convert(out, source)

    assert tm.Records(out / "test.tfrecords")[:]["label"].tolist() == [3, 0, 2]
    assert "New classes: a is 3." in result.notes
    for name in ("train", "validation", "test"):
        assert tm.Records(out / f"{name}.tfrecords").info.class_names == dict(enumerate("bcda"))


@pytest.mark.parametrize(
    ("train", "test", "labels"),
    [(["0_a", "1_b", "2_c"], ["0_a", "2_c"], [0, 2]), (["2", "7", "x"], ["2", "7"], [0, 1])],
)
def test_numbered_folders_join_by_their_names(out, tmp_path, train, test, labels):
    photos(tmp_path / "s/test", test, [20])
    tm.convert(out, photos(tmp_path / "s/train", train))

    tm.convert(out, tmp_path / "s/test")

    assert tm.Records(out / "test.tfrecords")[:]["label"].tolist() == labels


def test_bare_numbers_take_the_directorys_names_only_if_told_to(out, tmp_path):
    tm.convert(out, photos(tmp_path / "pets", ["cat", "dog"]))
    np.savez(tmp_path / "test.npz", x=numbered_images(4, (6, 6, 1)), y=[0, 1, 1, 0])

    refused(out, tmp_path / "test.npz", "--split")

    assert tm.convert(out, tmp_path / "test.npz", split="test").class_counts == {"cat": 2, "dog": 2}


def test_tables_with_few_distinct_rows_join_though_they_share_them(out, tmp_path):
    for name, count in {"train": 200, "test": 20}.items():
        rows = "".join(f"{i % 3},{i % 5},{i % 2}\n" for i in range(count))
        (tmp_path / f"{name}.csv").write_text("a,b,label\n" + rows)
        tm.convert(out, tmp_path / f"{name}.csv")

    assert splits(out) == ["test", "train", "validation"]


def test_a_run_fails_if_another_has_added_a_split_meanwhile(out, tmp_path):
    def meanwhile(done, total):
        if done == total:
            tm.convert(out, photos(tmp_path / "b", "xy"), split="test")

    with pytest.raises(tm.DataError, match="another run"):
        tm.convert(out, photos(tmp_path / "a", "ab"), progress=meanwhile)

    assert splits(out) == ["test"]


@pytest.mark.parametrize("step", ["repair", "index", "reshard", "write_images", "copy"])
def test_a_cut_validation_split_goes_with_its_training_set_after(out, tmp_path, step):
    source = photos(tmp_path / "s", "ab", side=None if step == "index" else 6)
    tm.convert(out, source)
    if step == "repair":
        tm.repair(out, out := tmp_path / "repaired")
    elif step == "index":
        (out / "_validation.index.bin").unlink(missing_ok=True)
        tm.index(out)
    elif step == "reshard":
        tm.convert(out, out, num_shards=2)
    elif step == "copy":
        tm.convert(tmp_path / "copy", out)
        out = tmp_path / "copy"
    else:
        old = tm.Records(out / "validation.tfrecords")[:]
        tm.write_images(out / "validation.tfrecords", old["image_raw"], old["label"])

    tm.convert(out, source, validation_size=0)

    assert splits(out) == ["train"] and not list(out.glob("*validation*"))


def test_an_overlapping_validation_split_that_says_nothing_of_itself_stops_the_run(out, tmp_path):
    tm.convert(out, source := photos(tmp_path / "s", "ab"))
    (out / "_validation.manifest.json").unlink()

    refused(out, source, "validation.tfrecords", validation_size=0)


def test_writing_over_train_neither_leaks_nor_loses_the_validation_split(out, tmp_path):
    images, labels = numbered_images(50), np.arange(50) % 2
    np.savez(tmp_path / "a.npz", x=images, y=labels)
    tm.convert(out, tmp_path / "a.npz")
    before = contents(out)

    for unclear in (255 - images, images[2:]):
        with pytest.raises(FileExistsError, match="validation"):
            tm.write_images(out / "train.tfrecords", unclear, labels[: len(unclear)])
        assert contents(out) == before
    tm.write_images(out / "train.tfrecords", images[20:], labels[20:])
    assert splits(out) == ["train", "validation"]
    tm.write_features(out / "train.tfrecords", {"image_raw": images, "label": labels})
    assert splits(out) == ["train"]


def test_putting_back_a_repaired_training_split_keeps_the_validation_split(out, tmp_path):
    write_numbered(tmp_path / "a.tfrecords", 50)
    tm.convert(out, tmp_path / "a.tfrecords", 5)
    flip(out / "train.tfrecords", 2000)
    tm.repair(out / "train.tfrecords", tmp_path / "repaired/train.tfrecords")

    tm.convert(out, tmp_path / "repaired/train.tfrecords")

    assert [len(tm.Records(out / f"{name}.tfrecords")) for name in splits(out)] == [44, 5]


@pytest.mark.parametrize("other", [["a", "c"], {5: "a"}])
def test_verify_refuses_splits_whose_class_maps_disagree(out, other):
    write_numbered(out / "train.tfrecords", 3, class_names=["a", "b", "c"])
    write_numbered(out / "test.tfrecords", 2, class_names=other)

    [problem] = tm.verify(out).problems

    assert "class maps" in str(problem) and "test.tfrecords" in str(problem)
    with pytest.raises(tm.DataError, match=f"--source {out} --directory {out}"):
        tm.read_data_sets(out)


@pytest.mark.parametrize("class_names", ["cat", b"cat", {"cat", "dog"}, {"cat": 0}, {0.5: "a"}, 2])
def test_class_names_of_the_wrong_kind_are_refused(path, class_names):
    with pytest.raises(ValueError, match="class_names"):
        write_numbered(path, 3, class_names=class_names)


@pytest.mark.parametrize("option", ["overwrite", "shuffle", "skip_bad", "progress", "nonsense"])
def test_options_of_the_wrong_kind_are_refused(out, tmp_path, option):
    with pytest.raises((ValueError, TypeError), match=option):
        tm.convert(out, photos(tmp_path / "s", "ab", [0]), **{option: "no"})


def test_the_summary_gives_the_classes_with_their_counts(out, tmp_path):
    photos(tmp_path / "s", ["cat"], range(3))
    photos(tmp_path / "s", ["dog\x1b"], range(2))
    (tmp_path / "a.csv").write_text("x,class\n1,b\n2,a\n3,b\n")
    (tmp_path / "b.csv").write_text("x,y\n1,2.5\n")

    lines = [
        run_command("convert_to_tfrecords", "--directory", out, "--overwrite", "--source", source)
        for source in (tmp_path / "s", tmp_path / "a.csv", tmp_path / "b.csv")
    ]

    assert "Classes: 2: cat (3), dog\\x1b (2)\n" in lines[0].stdout
    assert "Classes: 2: a (1), b (2)\n" in lines[1].stdout
    assert "Classes: none" in lines[2].stdout
    assert json.loads((out / "_train.manifest.json").read_text())["class_names"] == {}
