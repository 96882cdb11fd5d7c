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
from typing import NamedTuple, Protocol, TypeAlias

import keras
import msgspec
import numpy as np

from tfrecord_mnist import storage
from tfrecord_mnist.errors import DataError
from tfrecord_mnist.model.preparation import Preparation

# Extra members of the .keras archive, which Keras ignores.
_CLASS_NAMES, _PREPARATION = "class_names.json", "preparation.json"
# Raise this when the order of `input_fn` for a seed changes, since a step then means other data.
_ORDER = 2


class Notes(NamedTuple):
    """What a model's file holds besides the network."""

    class_names: dict[int, str]
    preparation: Preparation


# Those of the networks that `train` has returned. Keras would track an attribute as its own state.
notes_of: weakref.WeakKeyDictionary[keras.Model, Notes] = weakref.WeakKeyDictionary()


class _Trained(Protocol):
    @property
    def model(self) -> keras.Model: ...


# A .keras file, a directory that holds model.keras, a network, or what `train` returns.
ModelLike: TypeAlias = storage.PathLike | keras.Model | _Trained


def model_path(path: storage.PathLike) -> str:
    """Returns the absolute path of a model's file. A directory stands for its model.keras."""
    path = storage.absolute(path)
    return os.path.join(path, "model.keras") if storage.is_folder(path) else path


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


def save_model(model: keras.Model, notes: Notes, path: str) -> None:
    with tempfile.TemporaryDirectory() as folder, storage.errors_naming(folder):
        local = os.path.join(folder, "model.keras")
        model.save(local)
        with zipfile.ZipFile(local, "a") as archive:
            archive.writestr(_CLASS_NAMES, json.dumps(notes.class_names))
            archive.writestr(_PREPARATION, msgspec.json.encode(notes.preparation))
        publish(path, storage.read_bytes(local))


def _notes_in(archive: zipfile.ZipFile) -> Notes:
    names, preparation = (
        archive.read(member) if member in archive.namelist() else b"{}"
        for member in (_CLASS_NAMES, _PREPARATION)
    )
    return Notes(
        msgspec.convert(json.loads(names), dict[int, str], str_keys=True),
        msgspec.json.decode(preparation, type=Preparation),
    )


def load_model(given: ModelLike) -> tuple[keras.Model, Notes]:
    """Returns a network and its notes, which are the defaults unless `train` made it."""
    if not isinstance(given, str | bytes | os.PathLike):
        model = given if isinstance(given, keras.Model) else getattr(given, "model", None)
        if not isinstance(model, keras.Model):
            raise ValueError(
                "model must be a path, a Keras model or what train returns, not "
                f"{type(given).__name__}."
            )
        return model, notes_of.get(model, Notes({}, Preparation()))
    path = model_path(os.fsdecode(given))
    if not storage.exists(path):
        raise FileNotFoundError(f"There is no model at {path}. Run `tfrecord_mnist train` first.")
    with tempfile.TemporaryDirectory() as folder:
        local = os.path.join(folder, "model.keras")
        pathlib.Path(local).write_bytes(storage.read_bytes(path))
        try:
            with zipfile.ZipFile(local) as archive:
                notes = _notes_in(archive)
            model = keras.saving.load_model(local, compile=False)
        except (zipfile.BadZipFile, KeyError) as error:
            raise DataError(f"{path} is not a whole .keras model: {error}") from error
        except (json.JSONDecodeError, msgspec.DecodeError) as error:
            raise DataError(f"{path} is damaged, or from a newer release: {error}.") from error
    return model, notes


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
