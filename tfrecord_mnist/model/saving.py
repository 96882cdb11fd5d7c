"""Models, checkpoints and results on disk. Each file gets its name only once it is whole."""

import io
import json
import logging
import os
import pathlib
import tempfile
import weakref
import zipfile
from collections.abc import Sequence
from typing import Protocol, TypeAlias

import keras
import msgspec
import numpy as np

from tfrecord_mnist import storage
from tfrecord_mnist.errors import DataError
from tfrecord_mnist.store.class_maps import ClassMap

# An extra member of the .keras archive, which Keras ignores.
_CLASS_NAMES = "class_names.json"
# Raise this when the order of `input_fn` for a seed changes, since a step then means other data.
_ORDER = 2


# Those of the networks that `train` has returned. Keras would track an attribute as its own state.
class_names_of: weakref.WeakKeyDictionary[keras.Model, ClassMap] = weakref.WeakKeyDictionary()


class _Trained(Protocol):
    @property
    def model(self) -> keras.Model: ...


# A .keras file, a directory that holds model.keras, a network, or what `train` returns.
ModelLike: TypeAlias = storage.PathLike | keras.Model | _Trained


def model_path(path: storage.PathLike) -> str:
    """Returns the absolute path of a model's file. A directory stands for its model.keras."""
    slash, path = os.fsdecode(path).endswith("/"), storage.absolute(path)
    return os.path.join(path, "model.keras") if slash or storage.is_folder(path) else path


def output_path(name: str, given: storage.PathLike, suffix: str) -> str:
    """Returns the absolute path of a file to write. The suffix guards other kinds of file."""
    path = storage.absolute(given) if isinstance(given, str | os.PathLike) else ""
    if not path.lower().endswith(suffix) or storage.is_folder(path):
        raise ValueError(f"{name} must be a file whose name ends in {suffix}, not {given}.")
    return path


def publish(path: str, data: bytes) -> None:
    folder, name = storage.split(path)
    with storage.staged(folder, f"_partial-{name}") as staging:
        storage.write_bytes(os.path.join(staging, name), data)


def save_model(model: keras.Model, path: str) -> None:
    with tempfile.TemporaryDirectory() as folder, storage.errors_naming(folder):
        local = os.path.join(folder, "model.keras")
        model.save(local)
        with zipfile.ZipFile(local, "a") as archive:
            archive.writestr(_CLASS_NAMES, json.dumps(class_names_of[model]))
        publish(path, storage.read_bytes(local))


def _class_names_in(archive: zipfile.ZipFile) -> ClassMap:
    names = archive.read(_CLASS_NAMES) if _CLASS_NAMES in archive.namelist() else b"{}"
    return msgspec.convert(json.loads(names), dict[int, str], str_keys=True)


def load_model(given: ModelLike) -> tuple[keras.Model, ClassMap]:
    """Returns a network, and its class names if `train` made it."""
    if not isinstance(given, str | bytes | os.PathLike):
        model = given if isinstance(given, keras.Model) else getattr(given, "model", None)
        if not isinstance(model, keras.Model):
            raise ValueError(
                "model must be a path, a Keras model or what train returns, not "
                f"{type(given).__name__}."
            )
        return model, class_names_of.get(model, {})
    path = model_path(os.fsdecode(given))
    if not storage.exists(path):
        raise FileNotFoundError(
            f"There is no model at {path}. Name one with --model, or run `tfrecord_mnist train`."
        )
    with tempfile.TemporaryDirectory() as folder:
        local = os.path.join(folder, "model.keras")
        pathlib.Path(local).write_bytes(storage.read_bytes(path))
        try:
            with zipfile.ZipFile(local) as archive:
                class_names = _class_names_in(archive)
            model = keras.saving.load_model(local, compile=False)
        except (zipfile.BadZipFile, KeyError) as error:
            raise DataError(f"{path} is not a whole .keras model: {error}") from error
        except (json.JSONDecodeError, msgspec.DecodeError) as error:
            raise DataError(f"{path} is damaged: {error}.") from error
    return model, class_names


class Checkpoint:
    """The variables of one training run after some step, which also gives the data position.

    Args:
        path: Of the file.
        run: Identifies the data and settings. Another run's checkpoint is not resumed.
        variables: To save and restore.
    """

    def __init__(self, path: str, run: str, variables: Sequence[keras.Variable]) -> None:
        self.path, self._run, self._variables = path, run, variables

    def save(self, step: int) -> None:
        file = io.BytesIO()
        np.savez(
            file,
            *(each.numpy() for each in self._variables),
            run=self._run,
            step=step,
            order=_ORDER,
        )
        publish(self.path, file.getvalue())

    def _afresh(self, origin: str) -> int:
        logging.getLogger("tfrecord_mnist").warning(
            "Training starts afresh: %r is from %s.", self.path, origin
        )
        return 0

    def restore(self) -> int:
        """Returns how many steps are done: 0 if there is nothing to resume."""
        if not storage.exists(self.path):
            return 0
        try:
            with np.load(io.BytesIO(storage.read_bytes(self.path))) as saved:
                if saved.get("order") != _ORDER:
                    return self._afresh("an older release, which read the data in another order")
                if saved["run"] != self._run:
                    return self._afresh("a run with other data or settings")
                for number, variable in enumerate(self._variables):
                    variable.assign(saved[f"arr_{number}"])
                return int(saved["step"])
        except (zipfile.BadZipFile, KeyError, ValueError, EOFError) as error:
            raise DataError(f"{self.path} is damaged. Delete it to train afresh.") from error

    def remove(self) -> None:
        storage.remove(self.path)
        folder, name = storage.split(self.path)
        storage.remove_folder(os.path.join(folder, f"_partial-{name}"))
