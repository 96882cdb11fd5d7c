"""The names of the files that records were made from, by which results can be joined back."""

import itertools
from collections.abc import Iterator

from tfrecord_mnist.format import framing, schema
from tfrecord_mnist.store.shards import ShardSet
from tfrecord_mnist.store.tables import decode_singly


def key_of(shards: ShardSet) -> str | None:
    """Returns the usual key under which a set has them, if any."""
    for key in (schema.FILE_NAME_KEY, "image/filename") if shards.survey.examples else ():
        feature = shards.survey.features.get(key)
        if feature and feature.kind == "bytes" and not (feature.numeric or feature.shape):
            return key
    return None


def in_block(shards: ShardSet, block: framing.Block) -> list[str | None]:
    """Returns that of each of some records of a set, or None."""
    if not (key := key_of(shards)):
        return [None] * len(block)
    found = (example.get(key) for example in decode_singly(shards, block, [key]))
    return [n.decode(errors="backslashreplace") if isinstance(n, bytes) else n for n in found]


def in_order(shards: ShardSet) -> Iterator[str | None]:
    """Yields that of every record, or None."""
    if not key_of(shards):
        return itertools.repeat(None, len(shards))
    return (name for block in shards.blocks() for name in in_block(shards, block))
