"""The model calls, given other labels, folders, arguments and Keras settings than they expect."""

import json
import shutil
import zipfile

import numpy as np
import pytest
from PIL import Image

import tfrecord_mnist as tm

from helpers import image_file, run_command, stripes


@pytest.mark.parametrize("label", [3, -2])
def test_labels_that_the_model_cannot_give_are_refused(trained, path, label):
    tm.write_features(path, {"image": stripes(3)[0], "label": [0, label, 2]})
    with pytest.raises(tm.DataError, match=r"1 of the 3 examples .* from 0 to 2"):
        tm.evaluate(trained[1].path, path)


def moved_in(folder, split, class_names):
    """Writes a split apart, so that nothing reconciles its class map with the folder's."""
    labels = list(class_names)
    apart = folder / f"apart/{split}.tfrecords"
    tm.write_images(apart, stripes(len(labels))[0], labels, class_names=class_names)
    for file in apart.parent.iterdir():
        file.rename(folder / file.name)


@pytest.mark.parametrize(
    ("validation", "test", "message"),
    [
        ({0: "a"}, {1: "c"}, "Label 1 is 'c'"),
        ({0: "a"}, {2: "b"}, "Class 'b' is label 2"),
        ({2: "c"}, {2: "d"}, "Label 2 is 'd'"),
    ],
)
def test_splits_whose_class_maps_disagree_are_refused(tmp_path, validation, test, message):
    for split, names in {"train": {0: "a", 1: "b"}, "validation": validation, "test": test}.items():
        moved_in(tmp_path, split, names)
    with pytest.raises(tm.DataError, match=message):
        tm.train(tmp_path, steps=1)
    with pytest.raises(tm.DataError, match="convert_to_tfrecords as one --source"):
        tm.Records(tmp_path / "*.tfrecords")


def test_predict_follows_a_linked_subfolder(trained, tmp_path):
    for folder, image in zip(["photos/a", "elsewhere"], stripes(2)[0], strict=True):
        (tmp_path / folder).mkdir(parents=True)
        Image.fromarray(image).save(tmp_path / folder / "1.png")
    (tmp_path / "photos/b").symlink_to(tmp_path / "elsewhere")
    found = [each.path for each in tm.predict(trained[1].path, tmp_path / "photos")]
    assert found == [str(tmp_path / f"photos/{name}/1.png") for name in "ab"]


def test_unknown_keywords_and_arguments_of_the_wrong_kind_are_refused(trained):
    folder, result = trained
    test = folder / "test.tfrecords"
    for call, arguments, wrong in [
        (tm.train, [folder], {"checkpoint_seconds": "9", "progress": True, "strategy": "mirrored"}),
        (tm.train, [folder], {"transform": "{}", "flip": "no", "shift": -1, "zoom": 1}),
        (tm.evaluate, [result, test], {"plot": test, "invert": "no"}),
        (tm.predict, [result, test], {"csv": test, "top": 0, "invert": None}),
    ]:
        for unknown in ("nonsense", "subset"):
            with pytest.raises(TypeError, match=unknown):
                call(*arguments, **{unknown: slice(5)})
        for name, value in (wrong | {"planar": "no", "image_key": 0}).items():
            with pytest.raises(ValueError, match=name):
                call(*arguments, **{name: value})
    for inputs in ({test: 0.5}, [[0, 1], [1, 0]], None):
        with pytest.raises(ValueError, match="inputs"):
            tm.predict(result.path, inputs)
    with pytest.raises(ValueError, match="classic"):
        tm.build_cnn(classic="no")


def run_with_odd_keras_settings(program, home):
    settings = {"image_data_format": "channels_first", "floatx": "float16", "epsilon": 0.4}
    (home / "keras.json").write_text(json.dumps(settings | {"backend": "jax"}))
    environment = {"KERAS_HOME": str(home), "KERAS_BACKEND": "torch"}
    return run_command("python", "-c", program, env=environment, cwd=home)


def assert_as_usual(model, trained):
    folder, usual = trained
    assert b"channels_first" not in zipfile.ZipFile(model).read("config.json")
    ours, theirs = (
        [each.probability for each in tm.predict(one, folder / "test.tfrecords")]
        for one in (model, usual)
    )
    assert np.allclose(ours, theirs, atol=1e-4)


def test_the_library_ignores_and_restores_keras_settings(trained, tmp_path):
    program = f"""
import tfrecord_mnist as tm
folder = {str(trained[0])!r}
m = tm.train(folder, model="m.keras", steps=12, batch_size=32)
assert tm.evaluate(m.path, folder) == m.test
assert len(list(tm.predict(m.path, folder + "/test.tfrecords"))) == m.test.count
import keras
assert keras.config.floatx() == "float16"
"""
    done = run_with_odd_keras_settings(program, tmp_path)

    assert done.returncode == 0, done.stderr
    assert_as_usual(tmp_path / "m.keras", trained)


def test_the_commands_ignore_keras_settings_and_show_nothing_of_tensorflows_log(trained, tmp_path):
    shutil.copytree(trained[0], tmp_path / "data", ignore=shutil.ignore_patterns("*.keras"))
    images, labels = stripes(50)
    files = {"image": list(map(image_file, images)), "label": labels}
    tm.write_features(tmp_path / "data/validation.tfrecords", files)
    # One process runs both commands, since starting it takes most of the time.
    program = """
from tfrecord_mnist.cli.main import main
assert main(["train", "--directory=data", "--steps=12", "--batch_size=32"]) == 0
with open("data/test.tfrecords", "r+b") as file:
    file.seek(10_000)
    file.write(b"damage")
raise SystemExit(main(["evaluate", "--directory=data"]))
"""
    done = run_with_odd_keras_settings(program, tmp_path)

    [line] = done.stderr.splitlines()
    assert done.returncode == 1 and "test.tfrecords: record" in line
    assert done.stdout.splitlines()[-1] == f"test accuracy {trained[1].test.accuracy:.4f}"
    assert_as_usual(tmp_path / "data/model.keras", trained)
