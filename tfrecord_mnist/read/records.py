"""`Records`: random access to TFRecord files, without TensorFlow."""

import itertools
import operator
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, SupportsIndex

import numpy as np

from tfrecord_mnist import limits
from tfrecord_mnist.errors import flag
from tfrecord_mnist.format import framing, values
from tfrecord_mnist.format.schema import Feature
from tfrecord_mnist.images.opening import Opener
from tfrecord_mnist.read import order, stream
from tfrecord_mnist.store.finding import Files
from tfrecord_mnist.store.shards import Rows, ShardSet, numbers_at
from tfrecord_mnist.store.tables import Batch, decode_block, decode_singly, decode_values

# Shuffled reads grow to this many blocks at a time. The more records are wanted at once, the more
# of them lie close enough to share a read.
_BLOCKS_PER_READ = 32
# Row numbers are shuffled this many at a time, to spread the cost of each NumPy call.
_ROWS_PER_SHUFFLE = 2**15


@dataclass(frozen=True)
class Info:
    """A description of what a set of TFRecord files holds.

    Attributes:
        count: The number of records.
        shards: The number of records in each file, by path.
        features: The dtype and shape of each feature, by key.
        class_names: The name of each class, by label. It is empty unless the manifest has names.
        examples: Whether all records are Examples or SequenceExamples. If not, use `Records.raw`.
        label_counts: How many records have each integer label, by label. It is None if there are
            no such labels under a usual key, if there are more than 131,072 different ones, or if
            only some shards of a split are open, since a manifest counts the whole split.
    """

    count: int
    shards: dict[str, int]
    features: dict[str, Feature]
    class_names: dict[int, str]
    examples: bool
    label_counts: dict[int, int] | None = field(repr=False)


def _key(rows: Rows) -> Hashable:
    return rows if isinstance(rows, range) else rows.tobytes()


class Records:
    """Reads the records of TFRecord files by number, as NumPy values and without TensorFlow.

    `records[7]` is a dict by feature name. `records[[3, 1, 4]]` and `records[2:5]` give the same
    dict with a leading batch axis; there, a feature whose shape varies, or that some records lack,
    is a list with None for each missing value.

    It pickles cheaply and is safe in threads and in forked or spawned workers, so it serves as a
    PyTorch dataset or a Grain source as it is. Every record is checked against its checksums and
    against the manifest's fingerprints before it is handed out.

    Args:
        files: A path, a split's name, a glob, a folder, or a list of them. Files without a
            manifest are read through once, to count their records and learn their features.
        decode: Whether image files come as upright `[height, width, depth]` arrays of uint8, or of
            uint16 if they have 16 bits; in a batch, as a list of them. A file under a key such as
            "mask" gives its values, as `[height, width]` unless it has colours.

    Raises:
        FileNotFoundError: No file matches.
        DataError: A file is damaged, is missing from its split, or is not the one that its
            manifest describes. Any later read can raise this too.
    """

    def __init__(self, files: Files, *, decode: bool = False) -> None:
        self._shards = ShardSet.of(files)
        self._opener = Opener(self._shards) if flag("decode", decode) else None
        survey = self._shards.survey
        self._decode_one = values.OneRecord(survey.features) if survey.examples else None
        self._table: tuple[Hashable, stream.Loaded] | None = None
        self._passes: dict[tuple[Hashable, int, int], int] = {}

    @property
    def info(self) -> Info:
        """The number of records, their features, and the names and counts of their classes."""
        survey = self._shards.survey
        labels = survey.tallies.get(survey.label_key or "")
        counted = labels and survey.examples and self._shards.surveyed == len(self)
        counts = {shard.path: shard.entry.records for shard in self._shards.shards}
        return Info(
            count=len(self),
            shards=counts,
            features=dict(survey.features) if survey.examples else {},
            class_names=dict(self._shards.class_names),
            examples=survey.examples,
            label_counts=dict(sorted(labels.counts.items())) if labels and counted else None,
        )

    def __len__(self) -> int:
        return len(self._shards)

    def __repr__(self) -> str:
        return f"<Records: {len(self):,} in {self._shards}>"

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_table": None}

    def _row(self, which: SupportsIndex) -> int:
        index, count = operator.index(which), len(self._shards)
        if not -count <= index < count:
            raise IndexError(f"There is no record {index} among {count:,}.")
        return index % count

    def _rows(self, which: object) -> np.ndarray:
        if isinstance(which, slice):
            return np.arange(*which.indices(len(self)))
        rows = np.asarray(which)
        if rows.ndim != 1 or (rows.size and rows.dtype.kind not in "iu"):
            raise TypeError(
                f"Records are chosen by a number, a slice or a list of numbers: {which!r}"
            )
        outside = (rows < -len(self)) | (rows >= len(self))
        if outside.any():
            raise IndexError(f"There is no record {rows[outside][0]} among {len(self):,}.")
        return rows.astype(np.int64) % max(len(self), 1)

    def __getitem__(self, which: int | slice | Sequence[int] | np.ndarray) -> Batch:
        if not isinstance(which, int | np.integer) and (isinstance(which, slice) or np.ndim(which)):
            return self._opened(decode_block(self._shards, self._shards.take(self._rows(which))))
        row = self._row(which)  # type: ignore[arg-type]
        example = self._decode_one and self._decode_one(self._shards.payload(row))
        if not example:
            return self._singly([row])[0]
        return self._opener.example(example, row) if self._opener else example

    def _opened(self, batch: Batch) -> Batch:
        return self._opener.batch(batch) if self._opener else batch

    def _singly(self, which: Sequence[int]) -> list[Batch]:
        rows = self._rows(which)
        examples = decode_singly(self._shards, self._shards.take(rows))
        return list(map(self._opener.example, examples, rows)) if self._opener else examples

    def _items(self, which: Sequence[int]) -> list[Any]:
        """Returns `self[i]` for each number: in one read, unless a subclass redefines that."""
        if type(self).__getitem__ is Records.__getitem__:
            return self._singly(which)
        return [self[index] for index in which]

    def __getitems__(self, which: Sequence[int]) -> list[Any]:
        """Returns `self[i]` for each number. PyTorch's DataLoader calls this.

        Its default collation takes the keys from the first record alone. So a record has None
        for each feature that only others among these have.
        """
        # A subclass that redefines this too builds on the plain records.
        redefined = type(self).__getitems__ is not Records.__getitems__
        items = self._singly(which) if redefined else self._items(which)
        if all(type(each) is dict for each in items):
            gaps = dict.fromkeys(itertools.chain.from_iterable(items))
            return [each if len(each) == len(gaps) else gaps | each for each in items]
        return items

    def __iter__(self) -> Iterator[Batch]:
        step = limits.block_records(self._shards.mean_record_bytes)
        for start in range(0, len(self), step):
            yield from self._items(range(start, min(start + step, len(self))))

    def raw(self, index: int) -> bytes:
        """Returns the payload of one record, whether or not it is an Example.

        Raises:
            IndexError: There is no record with that number.
            DataError: Its file is damaged, or has changed since it was opened.
        """
        return self._shards.payload(self._row(index))

    def _loaded(self, rows: Rows) -> stream.Loaded:
        for shard in self._shards.shards:
            shard.check_unchanged()
        loaded = self._table
        if loaded is None or loaded[0] != _key(rows):
            keys = list(self._shards.survey.features)
            self._table = loaded = _key(rows), stream.load(self._shards, rows, keys)
        return loaded[1]

    def batches(
        self,
        batch_size: int = 128,
        *,
        shuffle: bool = True,
        num_epochs: int | None = 1,
        seed: int | None = None,
        start_step: int | None = None,
        worker: tuple[int, int] = (0, 1),
        drop_remainder: bool = False,
        subset: order.Subset = None,
        preload: order.Preload = "auto",
    ) -> Iterator[Batch]:
        """Iterates over the set in batches, shuffled by default.

        Every epoch holds every record once. Batches run across epochs, so only the last is short.

        Args:
            batch_size: The number of records in a batch, over all workers together.
            shuffle: Whether each epoch is a new shuffle of the whole set.
            num_epochs: How many times to go through the set. None repeats forever.
            seed: Fixes the shuffled order. With neither this nor `start_step`, each call has a
                new order, and the first has that of seed 0.
            start_step: The batch to begin at. Skipping costs nothing.
            worker: `(index, count)`: gives this worker its even slice of every batch. The slice of
                a short last batch may be empty.
            drop_remainder: Whether to drop a short last batch.
            subset: The records to read: a slice, a bool for each, or their numbers, which may
                repeat.
            preload: Whether to keep the set in memory, for this and later calls. "auto" does for
                sets of up to 512 MiB.

        Returns:
            An iterator of dicts, each as a plain `Records` gives `records[[...]]`.

        Raises:
            ValueError: An argument is out of range, or the subset holds no record.
            DataError: A file is damaged or has changed. The iterator can raise this too.
        """
        asked = order.Order(
            batch_size=batch_size,
            shuffle=shuffle,
            num_epochs=num_epochs,
            seed=seed,
            start_step=start_step,
            drop_remainder=drop_remainder,
            subset=subset,
            preload=preload,
        )
        batch_size, step = asked.batch_size, asked.start_step or 0
        fresh, rows = shuffle and not asked.is_pinned, asked.rows(self._shards)
        index, workers = order.checked_worker(worker, batch_size)
        stop = None if num_epochs is None else num_epochs * len(rows)
        if stop is not None and drop_remainder:
            stop = batch_size * order.full_batches(stop, batch_size)
        keys = list(self._shards.survey.features)
        table = self._loaded(rows) if stream.preloads(self._shards, rows, keys, asked) else None
        # Calls are counted by worker and subset, so that other calls put no worker out of step.
        earlier = self._passes.get((_key(rows), index, workers), 0) if fresh else 0
        if fresh:
            self._passes[_key(rows), index, workers] = earlier + 1

        per_block = limits.block_records(self._shards.mean_record_bytes)
        if table is None:
            if shuffle:
                self._shards.download(rows)
            most = _BLOCKS_PER_READ * per_block * workers
        else:
            most = _ROWS_PER_SHUFFLE if isinstance(table, dict) else per_block * workers

        def generate() -> Iterator[Batch]:
            for stretch in stream.stretches(step * batch_size, stop, batch_size, most):
                places, edges = stream.worker_places(stretch, index, workers)
                chosen = stream.chosen_at(places, len(rows), asked, earlier)
                if isinstance(table, dict):
                    yield from _gathered(table, chosen, edges)
                elif table is None:
                    yield from self._decoded(self._shards.take(numbers_at(rows, chosen)), edges)
                else:
                    yield from self._decoded(table.select(chosen), edges)

        return generate()

    def _decoded(self, block: framing.Block, edges: list[int]) -> Iterator[Batch]:
        """Yields the batches between the edges, decoding as many at once as fit the cache."""
        per_block = limits.block_records(self._shards.mean_record_bytes)
        step = max(1, per_block // max(edges[1], 1))
        for first in range(0, len(edges) - 1, step):
            some = edges[first : first + step + 1]
            found = decode_values(self._shards, block[some[0] : some[-1]])
            for a, b in itertools.pairwise(some):
                yield self._opened(found.batch(a - some[0], b - some[0]))


def _gathered(table: dict[str, np.ndarray], rows: np.ndarray, edges: list[int]) -> Iterator[Batch]:
    """Single numbers are taken all at once, and arrays batch by batch, so they stay in cache."""
    singles = {key: each.take(rows) for key, each in table.items() if each.ndim == 1}
    for a, b in itertools.pairwise(edges):
        yield {
            key: singles[key][a:b] if key in singles else each.take(rows[a:b], 0)
            for key, each in table.items()
        }
