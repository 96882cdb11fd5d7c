"""A split as the report, the audit and the contact sheet all see it."""

from dataclasses import dataclass
from typing import Any

from tfrecord_mnist.format import framing
from tfrecord_mnist.images.layout import Layout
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
    def of(cls, path: str, shards: ShardSet, layout: Layout | None, asked: str | None) -> "Opened":
        if asked is None:
            usual = shards.survey.label_key if shards.survey.examples else None
            return cls(path, shards, layout, layout.label_key if layout else usual)
        feature = shards.survey.features.get(asked)
        if asked and not (feature and feature.single_integer):
            raise unclear(shards, f"label_key={asked!r} does not hold one integer per record.")
        return cls(path, shards, layout, asked or None)

    def examples(self, block: framing.Block) -> list[dict[str, Any]]:
        """Returns a dict per record, with just the keys that `layout` reads."""
        assert self.layout
        return decode_singly(self.shards, block, self.layout.keys)
