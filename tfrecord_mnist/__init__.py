"""A fast, checked TFRecord data pipeline.

Each name below is imported on first use, so only the calls that need TensorFlow load it.
"""

import importlib
import sys
from typing import TYPE_CHECKING

from tfrecord_mnist import errors, forking
from tfrecord_mnist.model import backend

if TYPE_CHECKING:
    from tfrecord_mnist.check.audit import Finding as Finding
    from tfrecord_mnist.check.index import Indexed as Indexed
    from tfrecord_mnist.check.index import index as index
    from tfrecord_mnist.check.inspect import FeatureReport as FeatureReport
    from tfrecord_mnist.check.inspect import Inspection as Inspection
    from tfrecord_mnist.check.inspect import ShardReport as ShardReport
    from tfrecord_mnist.check.inspect import SplitReport as SplitReport
    from tfrecord_mnist.check.inspect import inspect as inspect
    from tfrecord_mnist.check.repair import Repair as Repair
    from tfrecord_mnist.check.repair import repair as repair
    from tfrecord_mnist.check.verify import Problem as Problem
    from tfrecord_mnist.check.verify import Verification as Verification
    from tfrecord_mnist.check.verify import verify as verify
    from tfrecord_mnist.errors import DataError as DataError
    from tfrecord_mnist.exporting import Export as Export
    from tfrecord_mnist.exporting import export as export
    from tfrecord_mnist.images.transform import Transform as Transform
    from tfrecord_mnist.model.cnn import build_cnn as build_cnn
    from tfrecord_mnist.model.evaluate import evaluate as evaluate
    from tfrecord_mnist.model.predict import Prediction as Prediction
    from tfrecord_mnist.model.predict import predict as predict
    from tfrecord_mnist.model.scoring import Score as Score
    from tfrecord_mnist.model.train import Trained as Trained
    from tfrecord_mnist.model.train import train as train
    from tfrecord_mnist.read.data_sets import DataSet as DataSet
    from tfrecord_mnist.read.data_sets import DataSets as DataSets
    from tfrecord_mnist.read.data_sets import read_data_sets as read_data_sets
    from tfrecord_mnist.read.loader import Loader as Loader
    from tfrecord_mnist.read.records import Info as Info
    from tfrecord_mnist.read.records import Records as Records
    from tfrecord_mnist.store.publishing import Written as Written
    from tfrecord_mnist.tfdata.image_ops import decode_example as decode_example
    from tfrecord_mnist.tfdata.input_fn import input_fn as input_fn
    from tfrecord_mnist.tfdata.read_features import read_features as read_features
    from tfrecord_mnist.write.convert import Conversion as Conversion
    from tfrecord_mnist.write.convert import convert as convert
    from tfrecord_mnist.write.values import write_features as write_features
    from tfrecord_mnist.write.values import write_images as write_images

__version__: str
_EXPORTS = {
    "check.audit": ["Finding"],
    "check.index": ["Indexed", "index"],
    "check.inspect": ["FeatureReport", "Inspection", "ShardReport", "SplitReport", "inspect"],
    "check.repair": ["Repair", "repair"],
    "check.verify": ["Problem", "Verification", "verify"],
    "errors": ["DataError"],
    "exporting": ["Export", "export"],
    "images.transform": ["Transform"],
    "model.cnn": ["build_cnn"],
    "model.evaluate": ["evaluate"],
    "model.predict": ["Prediction", "predict"],
    "model.scoring": ["Score"],
    "model.train": ["Trained", "train"],
    "read.data_sets": ["DataSet", "DataSets", "read_data_sets"],
    "read.loader": ["Loader"],
    "read.records": ["Info", "Records"],
    "store.publishing": ["Written"],
    "tfdata.read_features": ["read_features"],
    "tfdata.image_ops": ["decode_example"],
    "tfdata.input_fn": ["input_fn"],
    "write.convert": ["Conversion", "convert"],
    "write.values": ["write_features", "write_images"],
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}

# A type checker that saw `__getattr__` would accept any name.
if not TYPE_CHECKING:
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in (*_MODULES, "__version__"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        with forking.held_off:
            if name == "__version__":
                return importlib.import_module("importlib.metadata").version(__name__)
            if sys.platform == "win32":
                raise ImportError(errors.USE_WSL)
            if _MODULES[name].startswith("model.") and name != "build_cnn":
                backend.load_keras()
            return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
