"""The values in a set's records, as arrays and lists by key."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfrecord_mnist.errors import DataError
from tfrecord_mnist.format import decoding, framing, values
from tfrecord_mnist.format.schema import Feature
from tfrecord_mnist.store.shards import Rows, ShardSet

Batch = dict[str, Any]


def unclear(shards: ShardSet, problem: str) -> DataError:
    """Returns an error that also lists what the records hold."""
    features = list(shards.survey.features.items())
    listed = ", ".join(f"{key!r} ({feature})" for key, feature in features[:30]) or "no keys"
    return DataError(
        f"{shards}: {problem} The records have {listed}{', ...' * (len(features) > 30)}."
    )


def decode_values(
    shards: ShardSet, block: framing.Block, keys: Sequence[str] | None = None
) -> values.Values:
    """Returns the values in some of a set's records: of those keys, or of all."""
    columns = decoding.decode(block) if shards.survey.examples else None
    if columns is None:
        raise DataError(
            f"The records in {shards} are not all tf.train.Examples. `Records.raw(i)` gives "
            "their bytes."
        )
    features = shards.survey.features
    try:
        values.check_all_known(columns, features)
        wanted = features if keys is None else {key: features[key] for key in keys}
        return values.Values(columns, wanted, len(block))
    except DataError as error:
        raise DataError(f"{shards}: {error}") from None


def decode_block(
    shards: ShardSet, block: framing.Block, keys: Sequence[str] | None = None
) -> Batch:
    """Returns those values as one batch."""
    return decode_values(shards, block, keys).batch()


def decode_singly(
    shards: ShardSet, block: framing.Block, keys: Sequence[str] | None = None
) -> list[Batch]:
    """Returns them as a dict per record, which lacks the keys that the record does."""
    return decode_values(shards, block, keys).singly()


def load_table(shards: ShardSet, rows: Rows, keys: Sequence[str]) -> dict[str, np.ndarray]:
    """Reads some records into one array per key. The features must be dense."""
    empty = values.Values({}, {key: shards.survey.features[key] for key in keys}, 0).batch()
    table = {key: np.empty((len(rows), *each.shape[1:]), each.dtype) for key, each in empty.items()}
    at = 0
    for block in shards.blocks_at(rows):
        for key, array in decode_block(shards, block, keys).items():
            table[key][at : at + len(block)] = array
        at += len(block)
    return table


def table_bytes(features: dict[str, Feature], count: int) -> int | None:
    """Returns the size of `count` examples as arrays; None unless all are dense numbers."""
    if not all(each.dense and each.numeric for each in features.values()):
        return None
    return count * sum(
        each.fixed_size * np.dtype(each.dtype).itemsize for each in features.values()
    )
