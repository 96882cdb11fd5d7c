import collections
import shutil

import numpy as np
import pytest

import tfrecord_mnist as tm

from helpers import image_file, numbered_images, run_command

IMAGES = numbered_images(700, (4, 4, 1))


def put(folder, counts):
    """Writes class folders of so many images each. An image's number is its file's name."""
    numbers = iter(range(len(IMAGES)))
    for name, count in counts.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        for number in (next(numbers) for _ in range(count)):
            (folder / name / f"{number}.png").write_bytes(image_file(IMAGES[number]))
    return folder


def sides(result, key="label"):
    """Returns a feature's values in the validation split, and in the training split."""
    return [
        tm.Records(result.splits[name].path)[:][key].tolist() for name in ("validation", "train")
    ]


def members(result):
    return [{np.array(image).tobytes() for image in side} for side in sides(result, "image_raw")]


@pytest.mark.parametrize(("size", "count"), [(0.2, 10), (0.001, 1), (7, 7), (None, 5)])
def test_mixed_data_gives_its_first_examples(tmp_path, size, count):
    np.savez(tmp_path / "a.npz", x=IMAGES[:50], y=np.arange(50))

    result = tm.convert(tmp_path / "out", tmp_path / "a.npz", size)

    assert sides(result) == [list(range(count)), list(range(count, 50))]


def test_the_command_takes_a_fraction(tmp_path):
    done = run_command("convert_to_tfrecords", "--directory", tmp_path, "--validation_size", "0.25")

    assert "15,000" in done.stdout and "45,000" in done.stdout


@pytest.mark.parametrize("size", [1.0, 2.5, -0.1, float("nan"), "10", True])
def test_other_sizes_are_refused(tmp_path, size):
    with pytest.raises(ValueError, match="validation_size"):
        tm.convert(tmp_path, validation_size=size)


@pytest.mark.parametrize("shuffle", [None, False, True])
@pytest.mark.parametrize("records", [False, True])
@pytest.mark.parametrize(
    ("column", "values"), [("species", "abc"), ("label", "abc"), ("label", "012"), ("kind", "012")]
)
def test_a_sorted_table_is_cut_class_by_class(tmp_path, column, values, records, shuffle):
    cells = [values[0]] * 80 + [values[1]] * 50 + [values[2]] * 20
    rows = "".join(f"{row},{row / 8},{cell}\n" for row, cell in enumerate(cells))
    source = tmp_path / "iris.csv"
    source.write_text(f"n,length,{column}\n{rows}")
    if records:
        source = tm.convert(tmp_path / "first", source, 0, shuffle=False).splits["train"].path

    result = tm.convert(tmp_path / "out", source, 0.1, shuffle=shuffle)

    held, rest = sides(result, "n")
    assert collections.Counter(cells[n] for n in held) == dict(zip(values, [8, 5, 2], strict=True))
    assert sorted(held + rest) == list(range(150))
    assert (rest == sorted(rest)) == (shuffle is False or (shuffle is None and column != "label"))
    assert result.class_counts == dict(zip(values, [80, 50, 20], strict=True))


def test_every_class_keeps_a_training_example(tmp_path):
    source = put(tmp_path / "s", {f"c{n}": 10 if n % 2 else 1 for n in range(100)})

    for size, count in {None: 55, 450: 450}.items():
        held, rest = sides(tm.convert(tmp_path / "out", source, size))
        assert (len(held), len(set(held)), len(set(rest))) == (count, 50, 100)
    with pytest.raises(ValueError, match="from 0 to 450"):
        tm.convert(tmp_path / "out", source, 451)


@pytest.mark.parametrize("seed", range(3))
def test_adding_a_file_moves_almost_none(tmp_path, seed):
    source = put(tmp_path / "s", {"a": 150, "b": 100, "c": 50})
    held, _ = members(tm.convert(tmp_path / "out", source, seed=seed))

    for number in range(300, 312):
        (source / "abc"[number % 3] / f"{number}.png").write_bytes(image_file(IMAGES[number]))
        was, (held, _) = held, members(tm.convert(tmp_path / "out", source, seed=seed))
        assert (
            len(held ^ was) <= 2 and len(held - was - {IMAGES[number].astype(int).tobytes()}) <= 1
        )


def test_a_files_side_follows_from_its_name_and_the_seed(tmp_path):
    source = put(tmp_path / "s", {"a": 60, "b": 40})
    moved = shutil.copytree(source, tmp_path / "elsewhere/train")

    held = [
        members(tm.convert(tmp_path / str(n), folder, **options))[0]
        for n, (folder, options) in enumerate(
            [(source, {}), (moved.parent, {"shuffle": False}), (source, {"seed": 1})]
        )
    ]

    assert held[0] == held[1] != held[2]


def test_read_data_sets_cuts_as_a_conversion_does(tmp_path):
    tm.write_images(tmp_path / "s/train.tfrecords", IMAGES[:150], np.arange(150) // 50)
    result = tm.convert(tmp_path / "out", tmp_path / "s", 0.1, shuffle=False)

    data = tm.read_data_sets(tmp_path / "s", dtype=np.uint8, reshape=False)

    assert data.validation.labels.tolist() == [0] * 5 + [1] * 5 + [2] * 5
    assert [data.validation.images.tolist(), data.train.images.tolist()] == sides(
        result, "image_raw"
    )
