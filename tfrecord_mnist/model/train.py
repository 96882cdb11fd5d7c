"""`train`: one loop for one device, several GPUs and several machines."""

import dataclasses
import math
import numbers
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import keras
import tensorflow as tf

from tfrecord_mnist import storage
from tfrecord_mnist.errors import none_or, one_of, whole_number
from tfrecord_mnist.format import framing
from tfrecord_mnist.images.shapes import ImageSize, parse_size
from tfrecord_mnist.images.transform import Transform, normalising
from tfrecord_mnist.model import backend, cluster, preparation
from tfrecord_mnist.model.cnn import build_cnn
from tfrecord_mnist.model.recipes import RECIPES
from tfrecord_mnist.model.saving import Checkpoint, class_names_of, model_path, save_model
from tfrecord_mnist.model.scoring import Score, Scorer, explained
from tfrecord_mnist.model.training_data import open_splits
from tfrecord_mnist.remote import driver
from tfrecord_mnist.store.names import TEST, TRAIN, VALIDATION
from tfrecord_mnist.tfdata.input_fn import input_fn

# Called with the steps done, their total and, where it was measured, the validation score.
Progress = Callable[[int, int, Score | None], object]


@dataclass(frozen=True)
class Trained:
    """What `train` made.

    Attributes:
        model: The trained network.
        path: Where this process saved it; None on any worker but the chief.
        validation: The score after the last step; None without a fully labelled validation split.
        test: The score on the test split; None without a fully labelled one.
    """

    model: keras.Model
    path: str | None
    validation: Score | None
    test: Score | None


def _step_function(
    strategy: tf.distribute.Strategy,
    model: keras.Model,
    optimizer: keras.optimizers.Optimizer,
    label_smoothing: float,
    batch_size: int,
) -> Callable[[Iterator], None]:
    def on_replica(images: tf.Tensor, labels: tf.Tensor) -> None:
        targets = tf.one_hot(labels, model.output_shape[-1])
        with tf.GradientTape() as tape:
            losses = keras.losses.categorical_crossentropy(
                targets, model(images, training=True), label_smoothing=label_smoothing
            )
            loss = tf.reduce_sum(losses) / batch_size  # The replicas' gradients are summed.
        weights = model.trainable_variables
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))

    return tf.function(lambda batches: strategy.run(on_replica, next(batches)))


def _size_asked(image_size: ImageSize, transform: Transform) -> ImageSize:
    size, own = parse_size(image_size), transform.size
    if size and own and size[:2] != own:
        raise ValueError("image_size and the transform's size differ. Give only one of them.")
    return size or own


def _normalised(network: keras.Model, transform: Transform) -> keras.Model:
    """Makes `mean` and `std` a first layer, so that every saved model takes pixels from 0 to 1."""
    if not transform.normalises:
        return network
    gain, lift = normalising(transform, network.input_shape[-1])
    first = keras.layers.Normalization(mean=(-lift / gain).tolist(), variance=(gain**-2).tolist())
    layers = [keras.Input(network.input_shape[1:]), first, *network.layers]
    return keras.Sequential(layers, name=network.name)


@backend.usual_settings()
def train(
    directory: storage.PathLike,
    *,
    model: storage.PathLike | None = None,
    recipe: Literal["fast", "accurate", "classic"] = "fast",
    steps: int | None = None,
    batch_size: int | None = None,
    image_size: ImageSize = None,
    flip: bool | None = None,
    shift: int | None = None,
    rotate: float | None = None,
    zoom: float | None = None,
    brightness: float | None = None,
    contrast: float | None = None,
    transform: Transform | None = None,
    seed: int = 0,
    checkpoint_seconds: float = 10,
    strategy: tf.distribute.Strategy | None = None,
    progress: Progress | None = None,
    image_key: str | None = None,
    label_key: str | None = None,
    planar: bool | None = None,
) -> Trained:
    """Trains the CNN on a converted directory, scores it and saves it.

    A killed run resumes from its checkpoint when it is started again with the same data and
    settings, and ends with the weights that it would have had anyway.

    Args:
        directory: Holds train.tfrecords and, optionally, validation and test.tfrecords.
        model: The .keras file to write, or a folder for model.keras. The default is `directory`.
        recipe: Chooses the settings: "fast"; "accurate", which augments and trains for longer; or
            "classic" for the tutorial's.
        steps: How many batches to train on. The default is the recipe's.
        batch_size: The examples per step, over all replicas. The default is the recipe's.
        image_size: The size to train at. The default is the stored size, up to a side of 64.
        flip: Whether to mirror half of the images. No recipe does. This and the next five are as
            in `Transform`, and each replaces that one setting of the recipe or of `transform`.
        shift: Up to so many pixels each way.
        rotate: Up to so many degrees each way.
        zoom: Up to that fraction, in or out.
        brightness: Up to that fraction, darker or lighter.
        contrast: Up to that fraction, less or more.
        transform: Replaces the recipe's augmentation, and its stretching of images to one size.
            The model's file records how to crop and normalise for `evaluate` and `predict`.
        seed: Fixes the initial weights, the dropout, the order and the augmentation.
        checkpoint_seconds: The time between checkpoints.
        strategy: Says where to train. The default is TF_CONFIG's machines, or all local GPUs.
        progress: Is called before the first step and after each, with the steps done, their total
            and a validation score or None.
        image_key: The feature that holds the image, if it is not a usual one.
        label_key: The feature that holds the label, if it is not a usual one.
        planar: Whether raw colours come channel by channel, as for `input_fn`.

    Returns:
        The network, the path of its file, and its scores. `evaluate` and `predict` take it.

    Raises:
        DataError: A split is damaged, the training set lacks labels, or class maps disagree.
        FileNotFoundError: The directory has no training split.
        ValueError: An argument is wrong.
    """
    method = RECIPES[one_of("recipe", recipe, RECIPES)]
    none_or("transform", transform, Transform, "a Transform")
    moves = {"flip": flip, "shift": shift, "rotate": rotate, "zoom": zoom}
    changes: dict[str, Any] = moves | {"brightness": brightness, "contrast": contrast}
    given = {name: value for name, value in changes.items() if value is not None}
    transform = dataclasses.replace(transform or method.transform, **given)
    seed = whole_number("seed", seed, at_least=0)
    if not (isinstance(checkpoint_seconds, numbers.Real) and checkpoint_seconds >= 0):
        raise ValueError(f"checkpoint_seconds must be 0 or more, not {checkpoint_seconds!r}.")
    none_or("progress", progress, Callable, "a function")
    if strategy is not None and not hasattr(strategy, "num_replicas_in_sync"):
        raise ValueError(f"strategy must be a tf.distribute.Strategy, not {strategy!r}.")
    keys: dict[str, Any] = {"image_key": image_key, "label_key": label_key, "planar": planar}
    path = model_path(model or os.path.join(directory, "model.keras"))
    if not path.endswith(".keras") or storage.is_folder(path):
        raise ValueError(
            f"The model must be a file whose name ends in .keras, not {path}. For a new folder, "
            "end it with a slash."
        )
    if driver.is_web(path):
        raise ValueError(f"{path} cannot be written. Say where the model goes with --model.")
    splits = open_splits(directory, _size_asked(image_size, transform), **keys)
    examples = splits.opened[TRAIN]
    prepared = preparation.for_training(examples, splits.shape, transform, **keys)
    strategy = strategy or cluster.choose_strategy()
    replicas, chief = strategy.num_replicas_in_sync, cluster.is_chief(strategy)
    if batch_size is None:
        batch_size = replicas * math.ceil(method.batch_size / replicas)
    batch_size = whole_number("batch_size", batch_size, at_least=1)
    if steps is None:
        steps = method.default_steps(len(examples), batch_size)
    steps = whole_number("steps", steps, at_least=1)

    with strategy.scope():
        network = build_cnn(splits.shape, splits.num_classes, classic=method.classic, seed=seed)
        network = _normalised(network, transform)
        network.name = prepared.name
        optimizer = keras.optimizers.Adam(method.schedule(steps))
        optimizer.build(network.trainable_variables)
    data = splits.checksum, splits.shape, splits.num_classes, [key for key in keys.values() if key]
    run = repr((data, method, transform, steps, batch_size, seed, replicas))
    checkpoint = Checkpoint(path + ".checkpoint", run, [*network.variables, *optimizer.variables])
    done = checkpoint.restore()
    if not cluster.all_agree(strategy, done, framing.crc32c(run.encode())):
        raise ValueError(
            "The workers differ in their data, settings or checkpoint. Give them the same flags, "
            f"and keep {checkpoint.path} where all can read it."
        )
    batches = strategy.distribute_datasets_from_function(
        lambda context: input_fn(
            examples,
            batch_size,
            num_epochs=None,
            seed=seed,
            start_step=done,
            input_context=context,
            **preparation.reading(examples, splits.shape, transform, **keys),
        )
    )
    scorers = {
        name: Scorer(
            network,
            shards,
            strategy,
            preparation.reading(shards, splits.shape, prepared.transform, **keys),
        )
        for name, shards in splits.opened.items()
        if name != TRAIN
    }

    def score(split: str) -> Score | None:
        return scorers[split](examples.class_names, split) if split in scorers else None

    take_step = _step_function(strategy, network, optimizer, method.label_smoothing, batch_size)
    report = progress or (lambda *_: None)
    report(done, steps, None)
    iterator, saved_at, validation = iter(batches), -math.inf, None
    for step in range(done + 1, steps + 1):
        with explained(examples):
            take_step(iterator)
        due = step == steps or step % method.validate_every(steps) == 0
        validation = score(VALIDATION) if due else None
        # The first checkpoint comes at once, so a folder that cannot be written fails early.
        if chief and step < steps and time.monotonic() - saved_at >= checkpoint_seconds:
            checkpoint.save(step)
            saved_at = time.monotonic()
        report(step, steps, validation)
    class_names_of[network] = examples.class_names
    if chief:
        save_model(network, path)
        checkpoint.remove()
    return Trained(network, path if chief else None, validation, score(TEST))
