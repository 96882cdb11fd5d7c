"""Loading TensorFlow without its start-up noise."""

import os
import sys
import tempfile


def load_tensorflow() -> None:
    """Imports TensorFlow and looks for devices. Set TF_CPP_MIN_LOG_LEVEL to see what it says."""
    os.environ["KERAS_BACKEND"] = "tensorflow"  # Importing TensorFlow imports Keras.
    if "TF_CPP_MIN_LOG_LEVEL" in os.environ:
        return
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    # Some lines come from C++ before that level is read, so only the descriptor can stop them.
    sys.stderr.flush()
    original = os.dup(2)
    with tempfile.TemporaryFile() as sink:
        os.dup2(sink.fileno(), 2)
        try:
            import tensorflow as tf

            tf.config.list_physical_devices()
        finally:
            os.dup2(original, 2)
            os.close(original)
    tf.get_logger().setLevel("ERROR")
