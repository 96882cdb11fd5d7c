import keras
import numpy as np
import pytest
from PIL import Image

import tfrecord_mnist as tm

from helpers import image_file, run_command, stripes, write_stripes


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


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = write_stripes(tmp_path_factory.mktemp("stripes"))
    return folder, tm.train(folder, steps=30, batch_size=32)


def test_training_learns_and_saves_a_model_that_keras_loads(trained):
    folder, result = trained
    assert (result.validation.count, result.test.count) == (41, 131)
    assert result.test.accuracy > 0.95
    assert keras.saving.load_model(folder / "model.keras").input_shape == (None, 8, 8, 3)
    assert tm.evaluate(result.path, folder / "test.tfrecords") == result.test
    assert not list(folder.glob("*.checkpoint*"))


def test_evaluate_and_predict_take_a_directory_or_what_train_returns(trained):
    folder, result = trained

    for model in (folder, result, result.model):
        assert tm.evaluate(model, folder) == result.test
        first = next(tm.predict(model, folder / "test.tfrecords"))
        assert first.class_name == ["red", "green", "blue"][first.label]
    with pytest.raises(ValueError, match="what train returns"):
        tm.evaluate(result.test, folder)


def test_train_says_that_it_skips_a_partly_labelled_split(tmp_path, caplog):
    images, labels = stripes(8)
    tm.write_images(tmp_path / "train.tfrecords", images[:6], labels[:6])
    tm.write_images(tmp_path / "test.tfrecords", images[6:], [0, -1])

    assert tm.train(tmp_path, steps=1).test is None
    assert "test.tfrecords', since only some of its examples have labels" in caplog.text


class Killed(Exception):
    pass


def test_an_interrupted_run_ends_with_the_same_weights(trained, tmp_path):
    folder, whole = trained
    options = {
        "model": tmp_path / "m.keras",
        "steps": 30,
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
        tm.train(folder, **options, progress=until(13))
    with pytest.raises(Killed):  # Other settings do not take the checkpoint up.
        tm.train(folder, **options, seed=1, progress=until(0))
    resumed = tm.train(folder, **options, progress=until(99))
    assert starts == [*range(14), 0, *range(13, 31)]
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
    assert vars(tm.evaluate(path.parent / "own.keras", path)) == {"correct": 2, "count": 3}


def test_the_commands_are_quiet_and_end_with_the_accuracy(tmp_path):
    write_stripes(tmp_path)
    images, labels = stripes(50)
    files = {"image": list(map(image_file, images)), "label": labels}
    tm.write_features(tmp_path / "validation.tfrecords", files)
    done = run_command(
        "tfrecord_mnist", "train", "--directory", tmp_path, "--recipe=classic", "--steps=101"
    )
    assert done.stderr == ""
    lines = done.stdout.splitlines()
    assert [line.split(":")[0] for line in lines if "validation" in line] == [
        "step 100",
        "step 101",
    ]
    score = tm.evaluate(tmp_path / "model.keras", tmp_path / "test.tfrecords")
    assert lines[-1] == f"test accuracy {score.accuracy:.4f}"

    with open(tmp_path / "test.tfrecords", "r+b") as file:
        file.seek(10_000)
        file.write(b"damage")
    done = run_command("python", "-m", "tfrecord_mnist", "evaluate", "--directory", tmp_path)
    [line] = done.stderr.splitlines()
    assert done.returncode == 1
    assert "test.tfrecords: record" in line


def test_a_photo_folder_goes_from_conversion_to_a_score_as_the_commands_say(tmp_path):
    for number, (image, label) in enumerate(zip(*stripes(30), strict=True)):
        (tmp_path / f"photos/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[number % 3 :]).save(tmp_path / f"photos/{label}/{number}.png")
    out = ["--directory", tmp_path / "out"]

    converted = run_command("convert_to_tfrecords", "--source", tmp_path / "photos", *out)
    suggested = converted.stdout.split("Read it with: ")[1]
    assert sum(len(labels) for _, labels in eval(suggested, {"tfrecord_mnist": tm})) == 27

    run_command("tfrecord_mnist", "train", *out, "--steps", 2, "--image_size", "6x4")
    assert keras.saving.load_model(tmp_path / "out/model.keras").input_shape == (None, 6, 4, 3)
    scored = run_command("tfrecord_mnist", "evaluate", *out)
    assert " of 3 right\nvalidation accuracy " in scored.stdout


def test_a_checkpoint_of_an_older_release_is_not_resumed_and_train_says_why(tmp_path, caplog):
    def stop(step, steps, score):
        if step == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tm.train(write_stripes(tmp_path), steps=3, progress=stop)
    checkpoint = tmp_path / "model.keras.checkpoint"
    with np.load(checkpoint) as saved:
        older = {key: saved[key] for key in saved if key != "order"}
    with open(checkpoint, "wb") as file:
        np.savez(file, **older)
    steps = []

    tm.train(tmp_path, steps=3, progress=lambda step, *_: steps.append(step))

    assert steps == [0, 1, 2, 3]
    assert "starts afresh" in caplog.text and "another order" in caplog.text
