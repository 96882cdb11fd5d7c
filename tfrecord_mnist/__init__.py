"""A fast, checked TFRecord data pipeline.

Each name below is imported on first use, so only the calls that need TensorFlow load it.
"""

import importlib
from typing import TYPE_CHECKING, Any

from tfrecord_mnist import forking
from tfrecord_mnist.model import backend

if TYPE_CHECKING:
    from tfrecord_mnist.checking.exporting import export as export
    from tfrecord_mnist.checking.indexing import index as index
    from tfrecord_mnist.checking.inspection import inspect as inspect
    from tfrecord_mnist.checking.repairing import repair as repair
    from tfrecord_mnist.checking.verification import verify as verify
    from tfrecord_mnist.format.errors import DataError as DataError
    from tfrecord_mnist.model.cnn import build_cnn as build_cnn
    from tfrecord_mnist.model.predicting import predict as predict
    from tfrecord_mnist.model.scoring import evaluate as evaluate
    from tfrecord_mnist.model.training import train as train
    from tfrecord_mnist.reading.data_sets import read_data_sets as read_data_sets
    from tfrecord_mnist.reading.features import read_features as read_features
    from tfrecord_mnist.reading.image_ops import decode_example as decode_example
    from tfrecord_mnist.reading.images import input_fn as input_fn
    from tfrecord_mnist.reading.records import Records as Records
    from tfrecord_mnist.writing.conversion import convert as convert
    from tfrecord_mnist.writing.write import write_features as write_features
    from tfrecord_mnist.writing.write import write_images as write_images

_MODULES = {
    "DataError": "format.errors",
    "Records": "reading.records",
    "build_cnn": "model.cnn",
    "convert": "writing.conversion",
    "decode_example": "reading.image_ops",
    "evaluate": "model.scoring",
    "export": "checking.exporting",
    "index": "checking.indexing",
    "inspect": "checking.inspection",
    "repair": "checking.repairing",
    "verify": "checking.verification",
    "input_fn": "reading.images",
    "predict": "model.predicting",
    "read_data_sets": "reading.data_sets",
    "read_features": "reading.features",
    "train": "model.training",
    "write_features": "writing.write",
    "write_images": "writing.write",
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
