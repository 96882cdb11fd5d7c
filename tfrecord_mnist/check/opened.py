"""A split as the report, the audit and the contact sheet all see it."""

from dataclasses import dataclass
from typing import Any

from tfrecord_mnist.format import framing
from tfrecord_mnist.images.layout import Layout
from tfrecord_mnist.images.targets import LabelKey, asked_keys
from tfrecord_mnist.store.shards import ShardSet
from tfrecord_mnist.store.tables import decode_singly, unclear


@dataclass(frozen=True)
class Opened:
    """Open shards, with their image `layout` and their label's key where they have them."""

    path: str
    shards: ShardSet
    layout: Layout | None
    label_key: str | None

    @classmethod
    def of(cls, path: str, shards: ShardSet, layout: Layout | None, asked: LabelKey) -> "Opened":
        if layout:
            return cls(path, shards, layout, layout.label_key)
        if asked is None:
            return cls(
                path, shards, None, shards.survey.label_key if shards.survey.examples else None
            )
        keys = asked_keys(asked)
        for key in keys:
            feature = shards.survey.features.get(key)
            if not (feature and feature.single_integer):
                raise unclear(shards, f"label_key={key!r} does not hold one integer per record.")
        return cls(path, shards, None, next(iter(keys), None))

    def examples(self, block: framing.Block) -> list[dict[str, Any]]:
        """Returns a dict per record, with just the keys that `layout` reads."""
        assert self.layout
        return decode_singly(self.shards, block, self.layout.keys)
