"""The convolutional network."""

import math
from collections.abc import Sequence

import keras

from tfrecord_mnist.errors import flag, whole_number
from tfrecord_mnist.images.shapes import Shape


def image_shape(input_shape: Sequence[int]) -> Shape:
    """Returns height, width and depth. A flat input is a square, grey or in colour."""
    if len(input_shape) in (2, 3):
        return input_shape[0], input_shape[1], (*input_shape, 1)[2]
    for depth in (1, 3) if len(input_shape) == 1 else ():
        side = math.isqrt(input_shape[0] // depth)
        if side * side * depth == input_shape[0]:
            return side, side, depth
    raise ValueError(
        f"input_shape must be (height, width, depth), or a square's flat size; not {input_shape}."
    )


def build_cnn(
    input_shape: Sequence[int] = (28, 28, 1),
    num_classes: int = 10,
    *,
    classic: bool = False,
    seed: int | None = None,
) -> keras.Model:
    """Builds the "deep MNIST" network, uncompiled. It gives each class's probability.

    Args:
        input_shape: `(height, width, depth)`, or flat, such as `(784,)`.
        num_classes: One more than the highest label.
        classic: Whether to start from the tutorial's values (weights truncated normal with a
            deviation of 0.1, biases 0.1) rather than from Keras's defaults.
        seed: Fixes the initial weights and the dropout.

    Returns:
        A Keras model from a batch of images, scaled from 0 to 1, to `[batch, num_classes]`.

    Raises:
        ValueError: An argument is wrong.
    """

    def seed_of(layer: int) -> int | None:
        return None if seed is None else (5 * seed + layer) % 2**31

    def start(layer: int) -> dict[str, keras.initializers.Initializer]:
        if not classic:
            return {"kernel_initializer": keras.initializers.GlorotUniform(seed=seed_of(layer))}
        return {
            "kernel_initializer": keras.initializers.TruncatedNormal(0, 0.1, seed=seed_of(layer)),
            "bias_initializer": keras.initializers.Constant(0.1),
        }

    num_classes = whole_number("num_classes", num_classes, at_least=2)
    classic = flag("classic", classic)
    seed = None if seed is None else whole_number("seed", seed, at_least=0)
    shape, layers = image_shape(input_shape), keras.layers
    # Left out, the data format would come from keras.json.
    window = {"padding": "same", "data_format": "channels_last"}
    return keras.Sequential(
        [
            keras.Input(tuple(input_shape)),
            *([] if len(input_shape) == 3 else [layers.Reshape(shape)]),
            layers.Conv2D(32, 5, activation="relu", **window, **start(0)),
            layers.MaxPooling2D(2, **window),
            layers.Conv2D(64, 5, activation="relu", **window, **start(1)),
            layers.MaxPooling2D(2, **window),
            layers.Flatten(data_format="channels_last"),
            layers.Dense(1024, activation="relu", **start(2)),
            layers.Dropout(0.5, seed=seed_of(3)),
            layers.Dense(num_classes, activation="softmax", **start(4)),
        ],
        name="cnn",
    )
