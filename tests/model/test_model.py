import keras
import numpy as np
import pytest
from PIL import Image

import tfrecord_mnist as tm
from tfrecord_mnist.cli import convert

from helpers import stripes


def test_the_cnn_is_the_tutorials():
    assert tm.build_cnn().count_params() == 3_274_634
    assert tm.build_cnn((5, 9, 3), 4)(np.zeros((2, 5, 9, 3))).shape == (2, 4)
    weights = tm.build_cnn(classic=True, seed=0).get_weights()
    assert all((biases == np.float32(0.1)).all() for biases in weights[1::2])
    assert np.abs(weights[4]).max() == pytest.approx(0.2, abs=0.001)


def test_flat_input_gives_the_same_answers():
    images = np.random.default_rng(0).random((2, 28, 28, 1))
    assert np.allclose(
        tm.build_cnn((784,), seed=1)(images.reshape(2, -1)), tm.build_cnn(seed=1)(images)
    )
    with pytest.raises(ValueError, match="input_shape"):
        tm.build_cnn((785,))


def test_training_learns_and_saves_a_model_that_keras_loads(trained):
    folder, result = trained
    assert (result.validation.count, result.test.count) == (41, 131)
    assert result.test.accuracy > 0.95
    assert keras.saving.load_model(folder / "model.keras").input_shape == (None, 8, 8, 3)
    assert tm.evaluate(result.path, folder / "test.tfrecords").classes == result.test.classes
    assert not list(folder.glob("*.checkpoint*"))


def test_evaluate_and_predict_take_a_directory_or_what_train_returns(trained):
    folder, result = trained

    for model in (folder, result, result.model):
        assert tm.evaluate(model, folder) == result.test
        first = next(tm.predict(model, folder / "test.tfrecords"))
        assert first.class_name == ["red", "green", "blue"][first.label]
    with pytest.raises(ValueError, match="what train returns"):
        tm.evaluate(result.test, folder)


def test_classic_validates_every_100_steps_and_a_partly_labelled_split_is_skipped(
    tmp_path, caplog, command
):
    images, labels = stripes(10)
    images = images[:, 2:4, :2]
    tm.write_images(tmp_path / "train.tfrecords", images[:6], labels[:6])
    tm.write_images(tmp_path / "validation.tfrecords", images[6:8], labels[6:8])
    tm.write_images(tmp_path / "test.tfrecords", images[8:], [0, -1])

    said = command("train", "--directory", tmp_path, "--recipe=classic", "--steps=101")

    assert [line.split(":")[0] for line in said if "validation" in line] == ["step 100", "step 101"]
    assert said[-1] == "There is no labelled test split to score."
    assert "test.tfrecords', since only some of its examples have labels" in caplog.text
    assert command("evaluate", "--directory", tmp_path)[-1] == said[-3].removeprefix("step 101: ")


class Killed(Exception):
    pass


def test_an_interrupted_run_ends_with_the_same_weights(trained, tmp_path, caplog):
    folder, whole = trained
    options = {
        "model": tmp_path / "m.keras",
        "steps": 12,
        "batch_size": 32,
        "checkpoint_seconds": 0,
    }
    starts = []

    def until(last):
        def progress(step, *_):
            starts.append(step)
            if step >= last:
                raise Killed

        return progress

    with pytest.raises(Killed):
        tm.train(folder, **options, progress=until(5))
    with pytest.raises(Killed):  # Other settings do not take the checkpoint up.
        tm.train(folder, **options, seed=1, progress=until(0))
    checkpoint = tmp_path / "m.keras.checkpoint"
    with np.load(checkpoint) as saved:  # Nor is that of an older release.
        older = {key: saved[key] for key in saved if key != "order"}
    with open(tmp_path / "old.keras.checkpoint", "wb") as file:
        np.savez(file, **older)
    with pytest.raises(Killed):
        tm.train(folder, **options | {"model": tmp_path / "old.keras"}, progress=until(0))
    assert "other data or settings" in caplog.text and "another order" in caplog.text
    resumed = tm.train(folder, **options, progress=until(99))
    assert starts == [*range(6), 0, 0, *range(5, 13)]
    for a, b in zip(whole.model.get_weights(), resumed.model.get_weights(), strict=True):
        assert np.allclose(a, b, atol=1e-5)


def test_predict_keeps_the_order_of_files_and_records(trained, tmp_path):
    result = trained[1]
    images, labels = stripes(3, seed=9)
    paths = [tmp_path / name for name in ("z.png", "a.JPG", "m.png")]
    for image, path in zip(images, paths, strict=True):
        Image.fromarray(image).resize((16, 24), Image.NEAREST).save(path)
    tm.write_images(tmp_path / "new.tfrecords", images, None)

    found = list(tm.predict(result.path, [paths[0], tmp_path / "new.tfrecords", *paths[1:]]))
    assert [each.label for each in found] == [labels[0], *labels, *labels[1:]]
    assert [each.record for each in found] == [None, 0, 1, 2, None, None]
    assert found[0].class_name == ["red", "green", "blue"][labels[0]]
    assert [each.path for each in tm.predict(result.path, tmp_path)] == sorted(map(str, paths))


def test_predict_gives_the_filename_of_each_record(trained, tmp_path):
    (tmp_path / "new").mkdir()
    for image, name in zip(stripes(2)[0], ["a.png", "b.png"], strict=True):
        Image.fromarray(image).save(tmp_path / "new" / name)
    path = tm.convert(tmp_path / "data", tmp_path / "new").splits["train"].path

    assert [each.filename for each in tm.predict(trained[1].path, path)] == ["a.png", "b.png"]


def test_sets_that_cannot_be_scored_or_trained_on_are_refused(trained, path):
    model, (images, labels) = trained[1].path, stripes(5)
    tm.write_images(path, images, None)
    with pytest.raises(tm.DataError, match="5 of the 5 examples"):
        tm.evaluate(model, path)
    with pytest.raises(tm.DataError, match="needs labels"):
        tm.train(path.parent)
    tm.write_images(path, images, labels, class_names=["blue", "green", "red"])
    with pytest.raises(tm.DataError, match="Label 0 is 'blue'"):
        tm.evaluate(model, path)
    with pytest.raises(tm.DataError, match=r"not a whole \.keras"):
        tm.evaluate(path, path)


def test_any_keras_classifier_can_be_scored(path):
    layers = [
        keras.Input((2, 3)),
        keras.layers.Flatten(),
        keras.layers.Dense(2, kernel_initializer="zeros"),
    ]
    keras.Sequential(layers).save(path.parent / "own.keras")
    tm.write_features(path, {"image": np.zeros((3, 2, 3), np.uint8), "label": np.uint8([0, 0, 1])})
    assert tm.evaluate(path.parent / "own.keras", path) == tm.Score(correct=2, count=3)


def test_a_photo_folder_goes_from_conversion_to_a_score_as_the_commands_say(
    tmp_path, command, capsys
):
    for number, (image, label) in enumerate(zip(*stripes(30), strict=True)):
        (tmp_path / f"photos/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[number % 3 :]).save(tmp_path / f"photos/{label}/{number}.png")
    out = ["--directory", tmp_path / "out"]

    assert convert.main(list(map(str, ["--source", tmp_path / "photos", *out]))) == 0
    suggested = capsys.readouterr().out.split("Read it with: ")[1]
    assert sum(len(labels) for _, labels in eval(suggested, {"tfrecord_mnist": tm})) == 27

    said = command("train", *out, "--steps", 1, "--image_size", "4x3")
    assert keras.saving.load_model(tmp_path / "out/model.keras").input_shape == (None, 4, 3, 3)
    assert said[1].startswith("step 1: validation accuracy ")
    assert command("evaluate", *out, tmp_path / "photos")[-2].endswith(" of 30 right")
