"""The model calls, given other labels, folders, arguments and Keras settings than they expect."""

import json
import zipfile

import numpy as np
import pytest
from PIL import Image

import tfrecord_mnist as tm

from helpers import run_command, stripes, write_stripes


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = write_stripes(tmp_path_factory.mktemp("stripes"))
    return folder, tm.train(folder, steps=3)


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
        (tm.evaluate, [result.path, test], {}),
        (tm.predict, [result.path, test], {}),
    ]:
        for unknown in ("nonsense", "subset"):
            with pytest.raises(TypeError, match=unknown):
                call(*arguments, **{unknown: slice(5)})
        for name, value in (wrong | {"planar": "no", "image_key": 0}).items():
            with pytest.raises(ValueError, match=name):
                call(*arguments, **{name: value})
    for inputs in ({test: 0.5}, np.zeros((2, 8, 8, 3)), None):
        with pytest.raises(ValueError, match="inputs"):
            tm.predict(result.path, inputs)
    with pytest.raises(ValueError, match="classic"):
        tm.build_cnn(classic="no")


@pytest.mark.parametrize("way", ["command", "library"])
def test_keras_settings_do_not_change_the_model(trained, tmp_path, way):
    folder, usual = trained
    settings = {"image_data_format": "channels_first", "floatx": "float16", "epsilon": 0.4}
    (tmp_path / "keras.json").write_text(json.dumps(settings | {"backend": "jax"}))
    model, test = tmp_path / "m.keras", folder / "test.tfrecords"
    program = (
        f"import tfrecord_mnist as tm; m = tm.train({str(folder)!r}, model={str(model)!r}, steps=3)"
        f"; assert tm.evaluate(m.path, {str(test)!r}) == m.test"
        f"; assert len(list(tm.predict(m.path, {str(test)!r}))) == m.test.count"
        "; import keras; assert keras.config.floatx() == 'float16'"
    )
    command = {
        "command": [
            "tfrecord_mnist",
            "train",
            "--directory",
            folder,
            "--model",
            model,
            "--steps=3",
        ],
        "library": ["python", "-c", program],
    }[way]
    done = run_command(*command, env={"KERAS_HOME": str(tmp_path), "KERAS_BACKEND": "torch"})
    assert done.returncode == 0, done.stderr
    assert b"channels_first" not in zipfile.ZipFile(model).read("config.json")
    ours, theirs = (
        [each.probability for each in tm.predict(path, test)] for path in (model, usual.path)
    )
    assert np.allclose(ours, theirs, atol=1e-4)
