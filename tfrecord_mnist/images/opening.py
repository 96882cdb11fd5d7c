"""Turning the image files among a set's values into arrays, for `Records(decode=True)`."""

from typing import Any

import numpy as np

from tfrecord_mnist.errors import DataError
from tfrecord_mnist.format import schema
from tfrecord_mnist.images import codec, masks
from tfrecord_mnist.images.examining import is_file, sampler
from tfrecord_mnist.images.shapes import raw_shape
from tfrecord_mnist.images.targets import flattened, named_as_mask
from tfrecord_mnist.store.shards import ShardSet


class Opener:
    """Decodes the features that hold image files, as far as a sample of the records shows."""

    def __init__(self, shards: ShardSet) -> None:
        survey, self._name = shards.survey, str(shards)
        features = survey.features if survey.examples and len(shards) else {}
        strings = [k for k, f in features.items() if f.kind == "bytes" and f.dtype == "bytes"]
        self._keys = [
            key
            for key, values in sampler(shards)(strings).items()
            if any(is_file(data) for each in values if each is not None for data in flattened(each))
        ]

    def _opened(self, key: str, value: Any, sizes: list[int]) -> Any:
        if not isinstance(value, bytes):
            return None if value is None else [self._opened(key, each, []) for each in value]
        name = f"A value of {key!r} in {self._name}"
        if shape := raw_shape(value, sizes):  # Files converted apart may be raw in one of them.
            pixels = np.frombuffer(value, np.uint8).reshape(shape)
        elif not value:
            return None
        else:
            mask = named_as_mask(key)
            pixels = masks.decode(value, name) if mask else codec.decode(value, name).shown
        return np.require(pixels, requirements=["C", "W"])

    def example(self, example: dict[str, Any], row: int | None = None) -> dict[str, Any]:
        """Returns one record's values with its image files as arrays."""
        stated = [example.get(key) for key in schema.IMAGE_SHAPE_KEYS]
        sizes = [int(each) for each in stated if isinstance(each, np.integer)]
        try:
            return example | {
                key: self._opened(key, example[key], sizes if len(sizes) == len(stated) else [])
                for key in self._keys
                if key in example
            }
        except DataError as error:
            raise DataError(error if row is None else f"{error} It is record {row}.") from None

    def batch(self, batch: dict[str, Any]) -> dict[str, Any]:
        """Returns a batch with a list of arrays for each feature that holds image files."""
        keys = [*self._keys, *(key for key in schema.IMAGE_SHAPE_KEYS if key in batch)]
        rows = zip(*(batch[key] for key in keys), strict=True)
        opened = [self.example(dict(zip(keys, row, strict=True))) for row in rows]
        return batch | {key: [each[key] for each in opened] for key in self._keys}
