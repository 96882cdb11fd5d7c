"""Splits that arrive one after the other end up as one data set, or the run stops."""

import shlex
import shutil

import numpy as np
import pytest

import tfrecord_mnist as tm
from tfrecord_mnist.sources import idx

from damage import contents
from helpers import image_file, numbered_images, photos, run_command, write_numbered


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def refusal(folder, source, **options):
    before = contents(folder)
    with pytest.raises(FileExistsError) as caught:
        tm.convert(folder, source, **options)
    assert contents(folder) == before
    return str(caught.value)


def counts(folder):
    return {path.stem: len(tm.Records(path)) for path in folder.glob("*.tfrecords")}


def classes_in(path):
    records = tm.Records(path)
    return [records.info.class_names[each["label"]] for each in records]


def table(path, header, rows):
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
    return path


@pytest.mark.parametrize("names", [("seg_train", "seg_test"), ("train", "test_images")])
def test_a_folder_takes_the_split_in_its_name_beside_anothers(out, tmp_path, names):
    train, test = (tmp_path / name for name in names)
    photos(train, "ab"), photos(test, "ab", [20, 21])

    tm.convert(out, test), tm.convert(out, train)

    assert counts(out) == {"train": 18, "validation": 2, "test": 4}


@pytest.mark.parametrize("name", ["test", "test_images"])
def test_a_lone_folder_named_like_a_test_split_does_not_replace_train(out, tmp_path, name):
    tm.convert(out, photos(tmp_path / "one/train", "ab"))
    test = photos(tmp_path / "two" / name, "ab", [20, 21])

    assert "--split test or --split train" in refusal(out, test)

    tm.convert(out, test, split="test")
    assert counts(out) == {"train": 18, "validation": 2, "test": 4}


def test_a_folder_for_trying_things_out_converts_again_and_again(out, tmp_path):
    (tmp_path / "training_notes").mkdir()
    source = photos(tmp_path / "test_project", "ab")

    for _ in range(2):
        assert "pass --split test" in " ".join(tm.convert(out, source).notes)

    assert counts(out) == {"train": 18, "validation": 2}


@pytest.mark.parametrize("change", ["column", "dtype", "values", "other table"])
def test_a_test_table_does_not_stay_beside_rows_that_cannot_be_compared(out, tmp_path, change):
    rows = [(i, 7 * i % 41, "ab"[i % 2]) for i in range(40)]
    parts = {"train.csv": rows[:30], "test.csv": rows[30:]}
    tm.convert(out, [table(tmp_path / name, "id,x,label", some) for name, some in parts.items()])
    header, changed = {
        "column": ("id,x,label,extra", [(*row, 1) for row in rows]),
        "dtype": ("id,x,label", [(i, f"{x}.0", label) for i, x, label in rows]),
        "values": ("id,x,label", [(i + 1, x, label) for i, x, label in rows]),
        "other table": ("id,y,z", rows),
    }[change]

    assert "test.tfrecords would stay" in refusal(out, table(tmp_path / "all.csv", header, changed))


def test_named_tables_whose_columns_mostly_differ_are_two_data_sets(out, tmp_path):
    tm.convert(out, table(tmp_path / "train.csv", "id,x,price", [(i, i, i) for i in range(9)]))

    assert "features price, x, y" in refusal(
        out, table(tmp_path / "test.csv", "id,y,z", [(50, 1, 2)])
    )

    tm.convert(out, table(tmp_path / "test.csv", "id,x", [(50, 1)]))
    assert counts(out) == {"train": 9, "test": 1}


@pytest.mark.parametrize("encoding", ["raw", "original"])
def test_a_test_split_does_not_stay_beside_photos_that_were_saved_again(out, tmp_path, encoding):
    for number, pixels in enumerate(numbered_images(12, (16, 16, 3))):
        for folder, quality in [("s/test" if number < 4 else "s/train", 95), ("all", 60)]:
            path = tmp_path / folder / "ab"[number % 2] / f"{number}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(image_file(pixels, "JPEG", quality=quality))
    tm.convert(out, tmp_path / "s", encoding=encoding)

    assert "--split train" in refusal(out, tmp_path / "all", encoding=encoding)


def test_a_joining_table_takes_the_directorys_dtypes_or_stops(out, tmp_path):
    train = table(tmp_path / "train.csv", "id,price", [(i, i + 0.5) for i in range(9)])
    test = table(tmp_path / "test.csv", "id,price", [(20, 3), (21, 4)])

    tm.convert(out, test)
    assert "'price' is int64" in (message := refusal(out, train)) and "one run" in message
    tm.convert(out, [train, test])
    together = contents(out)
    tm.convert(out, test)

    assert contents(out) == together
    assert tm.Records(out / "test.tfrecords")[:]["price"].dtype == np.float32
    assert "'price'" in refusal(out, table(test, "id,price", [(20, "low")]))


def test_the_command_that_verify_names_repairs_class_maps_that_disagree(out):
    write_numbered(out / "train.tfrecords", 3, class_names=["a", "b", "c"])
    write_numbered(out / "test.tfrecords", 2, class_names=["c", "d"])

    said = run_command("tfrecord_mnist", "verify", out).stdout
    assert "repair" not in said
    assert run_command(*shlex.split(said.split("run: ")[1].splitlines()[0])).returncode == 0

    assert tm.verify(out).ok
    assert classes_in(out / "train.tfrecords") == ["a", "b", "c"]
    assert classes_in(out / "test.tfrecords") == ["c", "d"]


@pytest.mark.parametrize("shuffle", [False, True])
def test_merged_files_are_renumbered_by_name(out, tmp_path, shuffle):
    files = [tmp_path / "a.tfrecords", tmp_path / "b.tfrecords"]
    write_numbered(files[0], 3, class_names=["x", "y", "z"], num_shards=2)
    write_numbered(files[1], 2, class_names=["z", "w"])

    result = tm.convert(out, files, shuffle=shuffle)

    assert result.class_names == dict(enumerate("xyzw"))
    found = zip(
        tm.Records(out / "train.tfrecords"), classes_in(out / "train.tfrecords"), strict=True
    )
    images = [*numbered_images(3), *numbered_images(2)]
    assert {bytes(each["image_raw"]): name for each, name in found} == dict(
        zip(map(bytes, images), "xyzzw", strict=True)
    )


def test_labels_that_cannot_be_found_are_not_merged_under_one_class_map(out, tmp_path):
    for name in ("ab", "ba"):
        tm.write_features(tmp_path / f"{name}.tfrecords", {"y": [0, 1]}, class_names=list(name))

    with pytest.raises(tm.DataError, match="to renumber"):
        tm.convert(out, tmp_path / "*.tfrecords")


@pytest.mark.parametrize("order", ["test train val", "val test train", "test val train"])
def test_numbered_folders_with_gaps_join_in_any_order(out, tmp_path, order):
    photos(tmp_path / "train", ["0_cat", "1_dog", "2_fox"])
    photos(tmp_path / "val", ["1_dog", "2_fox"], [30])
    photos(tmp_path / "test", ["0_cat", "2_fox"], [20])

    for name in order.split():
        result = tm.convert(out, tmp_path / name)

    assert sorted(result.class_names.values()) == ["cat", "dog", "fox"]
    assert classes_in(out / "test.tfrecords") == ["cat", "fox"]
    assert classes_in(out / "validation.tfrecords") == ["dog", "fox"]


def test_read_data_sets_prefers_converted_splits_to_idx_files(out):
    shutil.copytree(idx.BUNDLED, out)
    write_numbered(out / "train.tfrecords", 30)

    assert tm.read_data_sets(out, validation_size=0).train.num_examples == 30


def test_a_split_whose_shards_were_deleted_is_gone(out, tmp_path):
    write_numbered(out / "test.tfrecords", 4, num_shards=2)
    for shard in out.glob("test-*"):
        shard.unlink()

    tm.convert(out, photos(tmp_path / "s", "ab"))

    assert not list(out.glob("*test*")) and tm.verify(out).ok


def test_refusals_name_the_size_that_matches_and_the_classes_that_differ(out, tmp_path):
    tm.convert(out, photos(tmp_path / "held", "abcd", [20]), split="test")
    larger = photos(tmp_path / "s", "abc", side=9)

    assert "--image_size 6x6x1" in refusal(out, larger)
    assert "only it has the classes d;" in refusal(out, larger, image_size="6x6x1")


def test_a_cut_validation_split_is_cut_anew_in_place(out, tmp_path):
    write_numbered(tmp_path / "a.tfrecords", 50)
    tm.convert(out, tmp_path / "a.tfrecords", 5)

    tm.convert(out, out, 0.3)
    assert counts(out) == {"train": 35, "validation": 15}
    tm.convert(out, out, 0)

    assert counts(out) == {"train": 50} and not list(out.glob("*validation*"))
    assert (out / "train.tfrecords").read_bytes() == (tmp_path / "a.tfrecords").read_bytes()


def test_a_table_with_text_labels_is_resharded_in_place_and_its_classes_counted(out, tmp_path):
    for name, numbers in {"train.csv": range(20), "test.csv": range(20, 24)}.items():
        tm.convert(out, table(tmp_path / name, "id,label", [(i, "ab"[i % 2]) for i in numbers]))

    assert tm.convert(out, out, num_shards=2).class_counts == {"a": 12, "b": 12}


def test_a_validation_split_of_the_datas_own_is_never_merged(out):
    write_numbered(out / "train.tfrecords", 20)
    write_numbered(out / "validation.tfrecords", 5)

    tm.convert(out, out, 0)

    assert counts(out) == {"train": 20, "validation": 5}
    with pytest.raises(ValueError, match="Leave validation_size out"):
        tm.convert(out, out, 0.3)


@pytest.mark.parametrize("shuffle", [None, False])
@pytest.mark.parametrize("step", [0.5, -0.5, 3])
def test_a_table_sorted_by_its_label_is_sampled_at_random(out, tmp_path, step, shuffle):
    source = table(tmp_path / "a.csv", "place,label", [(i, i * step) for i in range(400)])

    tm.convert(out, source, 100, shuffle=shuffle)

    places = tm.Records(out / "validation.tfrecords")[:]["place"]
    assert np.bincount(places // 100, minlength=4).min() > 12


@pytest.mark.parametrize("size", [19, 500])
def test_the_largest_validation_size_that_is_offered_works(out, tmp_path, size):
    with pytest.raises(ValueError, match="from 0 to 18"):
        tm.convert(out, photos(tmp_path / "s", "ab"), size)

    assert tm.convert(out, tmp_path / "s", 18).splits["train"].count == 2
