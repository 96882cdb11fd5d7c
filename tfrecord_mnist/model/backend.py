"""Keras as the training loop needs it, whatever keras.json and KERAS_BACKEND say."""

import contextlib
import os
from collections.abc import Iterator

_VARIABLE = "KERAS_BACKEND"
_EPSILON = 1e-7


def load_keras() -> None:
    """Imports Keras on TensorFlow. Its first import, which TensorFlow's includes, settles that."""
    before = os.environ.get(_VARIABLE)
    os.environ[_VARIABLE] = "tensorflow"
    try:
        import keras  # noqa: F401
    finally:
        del os.environ[_VARIABLE]
        os.environ.update({} if before is None else {_VARIABLE: before})


@contextlib.contextmanager
def usual_settings() -> Iterator[None]:
    """Has Keras compute in float32, and puts the program's own settings back afterwards."""
    from keras import config

    if config.backend() != "tensorflow":
        raise ValueError(
            f"This program has already loaded Keras on {config.backend()}, and this call needs it "
            f"on TensorFlow. Start the program with {_VARIABLE}=tensorflow, or use the command."
        )

    def use(policy: object, floatx: str, epsilon: float) -> None:
        config.set_dtype_policy(policy)
        config.set_floatx(floatx)
        config.set_epsilon(epsilon)

    before = config.dtype_policy(), config.floatx(), config.epsilon()
    use("float32", "float32", _EPSILON)
    try:
        yield
    finally:
        use(*before)
