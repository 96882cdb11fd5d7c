"""Writing shards. Every way of writing, local or on Beam, comes through here."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from tfrecord_mnist import limits, storage
from tfrecord_mnist.errors import whole_number
from tfrecord_mnist.format import compression, decoding, framing, schema
from tfrecord_mnist.parallel import in_order
from tfrecord_mnist.sources import base
from tfrecord_mnist.store import names, scanning
from tfrecord_mnist.store.survey import Survey
from tfrecord_mnist.write import example, uploading
from tfrecord_mnist.write.feature_columns import FeatureColumns
from tfrecord_mnist.write.image_columns import image_columns

Encoded = tuple[framing.Block, Survey]
# Sums up a finished file.
Describe = Callable[[], scanning.Summary]
_STEPS_AHEAD = 2
_SYNCS_AT_ONCE = 4


@dataclass(frozen=True)
class ShardWriter:
    """The choices that all shards of one call share."""

    num_shards: int
    compression: compression.OfRecords
    engine: example.Engine

    @classmethod
    def checked(cls, num_shards: int, compressed: str | None, engine: str) -> "ShardWriter":
        if whole_number("num_shards", num_shards, at_least=1) > limits.MAX_SHARDS:
            raise ValueError(f"num_shards can be at most {limits.MAX_SHARDS:,}.")
        return cls(int(num_shards), compression.normalise(compressed), example.choose(engine))

    def plan(self, split: str, start: int, stop: int) -> Iterator[tuple[str, range]]:
        """Yields each shard's name and its even part of the range, in order."""
        edges = [start + (stop - start) * i // self.num_shards for i in range(self.num_shards + 1)]
        for index in range(self.num_shards):
            name = names.shard_name(split, index=index, num_shards=self.num_shards)
            yield name, range(edges[index], edges[index + 1])

    def encode(self, batch: base.Batch, count: int, features: FeatureColumns) -> Encoded:
        """Returns `count` examples as records, with their survey."""
        if isinstance(batch, base.Framed):
            return batch.block, Survey.of(decoding.decode(batch.block), count, batch.features)
        if isinstance(batch, Mapping):
            columns, declared = features(batch, count)
        else:
            columns, declared = image_columns(batch), None
            if batch.features:
                more, declared = features(batch.features, count)
                columns, declared = columns | more, schema.infer(columns) | declared
        return self.engine.encode(columns, count), Survey.of(columns, count, declared)

    def _summed_up(
        self, path: str, blocks: Iterable[Encoded], summariser: scanning.Summariser
    ) -> Iterator[framing.Block]:
        for block, survey in blocks:
            summariser.add(block, survey)
            if self.compression and summariser.stream_bytes > limits.MAX_DECOMPRESSED_BYTES:
                raise ValueError(
                    f"{os.path.basename(path)} would hold more than the limit of "
                    f"{limits.MAX_DECOMPRESSED_BYTES:,} bytes for a compressed shard. "
                    "Raise num_shards."
                )
            yield block
        summariser.end()

    def _write_local(
        self,
        shards: Iterable[tuple[str, Iterable[Encoded]]],
        closed: Callable[[str, Describe], object],
    ) -> None:
        """Writes the blocks of each shard to its path, and tells `closed` of each finished file."""

        def steps() -> Iterator[tuple]:
            for path, blocks in shards:
                file = files.enter_context(contextlib.ExitStack())
                sink = file.enter_context(self.engine.open(path, self.compression))
                summariser = scanning.Summariser()
                for block in self._summed_up(path, blocks, summariser):
                    yield sink, block
                yield (file.close,)
                yield closed, path, functools.partial(summariser.summary, path, self.compression)

        # A second thread compresses and writes one block while this one prepares the next.
        with contextlib.ExitStack() as files, ThreadPoolExecutor(1) as thread:
            for _ in in_order(thread, lambda step, *block: step(*block), steps(), _STEPS_AHEAD):
                pass

    def write(
        self, folder: str, shards: Iterable[tuple[str, Iterable[Encoded]]]
    ) -> list[scanning.Summary]:
        """Writes the blocks of each shard under its name, and waits until all are stored."""
        if storage.is_url(folder):
            with uploading.uploads(folder) as sent:
                self._write_local(((sent.local_path(n), b) for n, b in shards), sent.start)
                return sent.results()
        written: dict[str, Describe] = {}
        self._write_local(((os.path.join(folder, n), b) for n, b in shards), written.__setitem__)

        def finish(path: str) -> scanning.Summary:
            storage.sync(path)
            return written[path]()

        # By now most of the data is on disk, and one commit of the journal serves all the files.
        with ThreadPoolExecutor(_SYNCS_AT_ONCE) as threads:
            return list(threads.map(finish, written))
