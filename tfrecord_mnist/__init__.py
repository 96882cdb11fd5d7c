"""A fast, checked TFRecord data pipeline.

Each name below is imported on first use, so only the calls that need TensorFlow load it.
"""

import importlib
from typing import TYPE_CHECKING, Any

from tfrecord_mnist import forking
from tfrecord_mnist.model import backend

if TYPE_CHECKING:
    from tfrecord_mnist.check.index import index as index
    from tfrecord_mnist.check.inspect import inspect as inspect
    from tfrecord_mnist.check.repair import repair as repair
    from tfrecord_mnist.check.verify import verify as verify
    from tfrecord_mnist.errors import DataError as DataError
    from tfrecord_mnist.exporting import export as export
    from tfrecord_mnist.model.cnn import build_cnn as build_cnn
    from tfrecord_mnist.model.evaluate import evaluate as evaluate
    from tfrecord_mnist.model.predict import predict as predict
    from tfrecord_mnist.model.train import train as train
    from tfrecord_mnist.read.data_sets import read_data_sets as read_data_sets
    from tfrecord_mnist.read.records import Records as Records
    from tfrecord_mnist.tfdata.features import read_features as read_features
    from tfrecord_mnist.tfdata.image_ops import decode_example as decode_example
    from tfrecord_mnist.tfdata.images import input_fn as input_fn
    from tfrecord_mnist.write.convert import convert as convert
    from tfrecord_mnist.write.values import write_features as write_features
    from tfrecord_mnist.write.values import write_images as write_images

_MODULES = {
    "DataError": "errors",
    "Records": "read.records",
    "build_cnn": "model.cnn",
    "convert": "write.convert",
    "decode_example": "tfdata.image_ops",
    "evaluate": "model.evaluate",
    "export": "exporting",
    "index": "check.index",
    "inspect": "check.inspect",
    "repair": "check.repair",
    "verify": "check.verify",
    "input_fn": "tfdata.images",
    "predict": "model.predict",
    "read_data_sets": "read.data_sets",
    "read_features": "tfdata.features",
    "train": "model.train",
    "write_features": "write.values",
    "write_images": "write.values",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with forking.held_off:
        if name in ("evaluate", "predict", "train"):
            backend.load_keras()
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
