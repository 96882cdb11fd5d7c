"""Reading a file from end to end, and summing up its records for a manifest."""

import contextlib
import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from tfrecord_mnist import storage
from tfrecord_mnist.errors import DataError
from tfrecord_mnist.format import compression, decoding, framing
from tfrecord_mnist.store import fingerprints, manifest
from tfrecord_mnist.store.survey import Survey


@dataclass(frozen=True)
class Summary:
    """One shard's manifest entry, survey and, if its records differ in size, index."""

    shard: manifest.Shard
    survey: Survey
    index: bytes


class Summariser:
    """Follows the blocks of one shard, as they are written or read."""

    def __init__(self) -> None:
        self.survey = Survey()
        self.stream_bytes = 0
        self._crc = 0
        self._cutter = fingerprints.Cutter()
        self._sizes: list[np.ndarray] = []
        self._distinct_sizes: set[int | None] = set()

    def add(self, block: framing.Block, survey: Survey) -> None:
        still_alike = self.survey.places is not None or not self.survey.count
        if still_alike and survey.examples and (template := decoding.template(block)):
            structure = fingerprints.fingerprint64(template.structure)
            survey = survey.laid_out_as(Survey(places=template.places, structure=structure))
        self.survey.add(survey)
        self._cutter.add(block)
        self.stream_bytes += len(block.data)
        self._crc = framing.crc32c(block.data, self._crc)
        size = block.record_bytes
        self._distinct_sizes.add(size)
        sizes = block.sizes if size is None else size
        self._sizes.append(np.broadcast_to(np.asarray(sizes, "<u4"), len(block)))

    def end(self) -> None:
        """Lets go of the shard's last records, which wait for the rest of their block."""
        self._cutter.finish()

    def summary(self, path: str, compressed: compression.OfRecords) -> Summary:
        """Sums up the finished file at `path`."""
        sizes = self._distinct_sizes or {framing.FRAME_BYTES}
        record_bytes = next(iter(sizes)) if len(sizes) == 1 else None
        index = b"" if record_bytes else np.concatenate(self._sizes).tobytes()
        file_bytes = storage.size(path)
        shard = manifest.Shard(
            name=os.path.basename(path),
            compression=compressed,
            file_bytes=file_bytes,
            fingerprint=manifest.fingerprint(path, file_bytes),
            records=sum(map(len, self._sizes)),
            stream_bytes=self.stream_bytes,
            crc32c=self._crc,
            record_bytes=record_bytes,
            index_crc32c=None if record_bytes else framing.crc32c(index),
            window=self._cutter.window,
            blocks=self._cutter.finish(),
        )
        return Summary(shard, self.survey, index)


def compression_of(path: str, among: Collection[str] = compression.OF_RECORDS) -> str | None:
    """Returns a file's compression, going by its bytes and not its name."""
    with storage.open_read(path) as file:
        return compression.detect(file.read(framing.HEADER_BYTES), among)


def starts_with_record(path: str) -> bool:
    """Tells whether a file, compressed or not, begins with a valid record header."""
    with contextlib.suppress(DataError), storage.open_read(path) as file:
        head = compression.decompressed(file, compression_of(path), path).read(framing.HEADER_BYTES)
        return framing.announced_length(head) is not None
    return False


def file_blocks(
    path: str, compressed: str | None, sizes: np.ndarray | None = None, *, name: str = ""
) -> Iterator[framing.Block]:
    """Yields all the records of a file, checked. Knowing their `sizes` makes it faster."""
    name = name or path  # For messages.
    with storage.open_read(path) as file:
        size = None if compressed else storage.size(path)
        yield from framing.read_blocks(
            compression.decompressed(file, compressed, name), name, size=size, sizes=sizes
        )


def changed(path: str) -> DataError:
    return DataError(f"{path} changed while it was being read. Open it again.")


def scan(path: str) -> Summary:
    """Reads and checks a whole file, to learn what a manifest would say of it."""
    before, compressed = storage.stamp(path), compression_of(path)
    summariser = Summariser()
    try:
        for block, columns in decoding.decode_all(file_blocks(path, compressed)):
            summariser.add(block, Survey.of(columns, len(block)))
    except DataError as error:
        raise error if path in str(error) else DataError(f"{path}: {error}") from None
    if storage.stamp(path) != before:
        raise changed(path)
    return summariser.summary(path, compression.normalise(compressed))
