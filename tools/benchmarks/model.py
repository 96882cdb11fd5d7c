"""`train`, `evaluate` and `predict`, beside plain Keras with the same network and tuned tf.data."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from PIL import Image

import tfrecord_mnist as tm

from benchmarks import samples, tuned
from benchmarks.harness import Bench, Case, Result, timed

_STEPS, _VALIDATIONS = 120, 4


def _in_order(path: Path) -> tf.data.Dataset:
    plain = tuned.Plain(path)
    return plain.records().batch(128).map(plain.finished, tuned.AUTOTUNE).prefetch(tuned.AUTOTUNE)


def _train(bench: Bench) -> Result:
    """Both sides follow the fast recipe, validate four times and save the model."""
    steps, validation = bench.size(_STEPS, _VALIDATIONS), bench.folder / "validation.tfrecords"
    samples.write(bench.path, samples.mnist(bench.size(55_000)))
    samples.write(validation, samples.mnist(bench.size(1000)))

    def one_hot(images: tf.Tensor, labels: tf.Tensor) -> tuple:
        return images, tf.one_hot(labels, 10)

    def theirs() -> None:
        warm_up = {"warmup_target": 3e-3, "warmup_steps": steps // 5}
        rate = keras.optimizers.schedules.CosineDecay(3e-3 / 25, steps - steps // 5, **warm_up)
        model, loss = tm.build_cnn(), keras.losses.CategoricalCrossentropy(label_smoothing=0.1)
        model.compile(keras.optimizers.Adam(rate), loss, metrics=["accuracy"])
        model.fit(
            tuned.Plain(bench.path).streamed().map(one_hot).prefetch(tuned.AUTOTUNE),
            epochs=_VALIDATIONS,
            steps_per_epoch=steps // _VALIDATIONS,
            validation_data=_in_order(validation).map(one_hot),
            shuffle=False,
            verbose=0,
        )
        model.save(bench.output / "plain.keras")

    ours = timed(tm.train, bench.folder, model=bench.output, steps=steps)
    return dataclasses.replace(bench, rounds=3).race(ours, timed(theirs))


def _evaluate(bench: Bench, path: Path, images: np.ndarray) -> tuple[Callable, Callable]:
    def theirs() -> None:
        model = keras.saving.load_model(path, compile=False)
        model.compile(loss="sparse_categorical_crossentropy", metrics=["accuracy"])
        model.evaluate(_in_order(bench.path), verbose=0)

    return lambda: tm.evaluate(path, bench.path), theirs


def _predictions(path: Path, ours: object, theirs: Callable) -> tuple[Callable, Callable]:
    def in_keras() -> None:
        keras.saving.load_model(path, compile=False).predict(theirs(), 128, verbose=0).argmax(1)

    return lambda: list(tm.predict(path, ours)), in_keras


def _records(bench: Bench, path: Path, images: np.ndarray) -> tuple[Callable, Callable]:
    return _predictions(path, bench.path, lambda: _in_order(bench.path))


def _arrays(bench: Bench, path: Path, images: np.ndarray) -> tuple[Callable, Callable]:
    return _predictions(path, images, lambda: images / np.float32(255))


def _files(bench: Bench, path: Path, images: np.ndarray) -> tuple[Callable, Callable]:
    folder = samples.write_class_folders(bench.folder / "digits", samples.pngs(len(images)), ".png")

    def loaded() -> np.ndarray:
        pixels = [np.asarray(Image.open(each)) for each in folder.glob("*/*")]
        return np.stack(pixels)[..., None] / np.float32(255)

    return _predictions(path, folder, loaded)


def _scoring(name: str, what: str, sides: Callable, count: int) -> Case:
    """Both sides load the model's file each time."""

    def measure(bench: Bench) -> Result:
        images, labels = samples.mnist(bench.size(count))
        tm.write_images(bench.path, images, labels)
        tm.build_cnn().save(path := bench.folder / "model.keras")
        return bench.race(*map(timed, sides(bench, path, images)))

    return Case(name, what, "plain Keras", measure)


CASES = [
    Case("train", f"`train`: {_STEPS} steps on MNIST", "Keras's `fit`, doing the same", _train),
    _scoring("evaluate", "`evaluate`: 10,000 digits", _evaluate, 10_000),
    _scoring("evaluate_tiny", "`evaluate`: 100 digits", _evaluate, 100),
    _scoring("predict", "`predict`: 5,000 records", _records, 5000),
    _scoring("predict_arrays", "`predict`: an array of 5,000 digits", _arrays, 5000),
    _scoring("predict_files", "`predict`: 5,000 PNG files", _files, 5000),
    _scoring("predict_one", "`predict`: one PNG file", _files, 1),
]
