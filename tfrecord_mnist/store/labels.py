"""Which labels a set has, and whether its records are grouped by them."""

from collections.abc import Iterator

import numpy as np

from tfrecord_mnist import limits
from tfrecord_mnist.format import decoding, framing, schema
from tfrecord_mnist.format.strings import groups
from tfrecord_mnist.store.shards import ShardSet
from tfrecord_mnist.store.survey import Tally

# A sample is so many runs of so many neighbouring records.
_RUNS, _RUN, _RUN_OF_LARGE_RECORDS = 64, 8, 3
_LARGE_RECORD_BYTES = 2**16
# A compressed shard has to be read from its start, so a sample reaches only so far into them all.
_MOST_DECOMPRESSED_BYTES = limits.PRELOAD_BYTES


def tally(shards: ShardSet, key: str) -> Tally | None:
    """Returns an integer feature's tally; None if it has too many values to be a label.

    A manifest keeps only short tallies of unusual keys. For a longer one, the set is read.
    """
    found = shards.survey.tallies.get(key)
    if found or key in schema.LABEL_KEYS:
        return found
    for _, columns in decoding.decode_all(shards.blocks()):
        if columns and key in columns and len(columns[key].values):
            more = Tally.of(columns[key].values)
            if found:
                found.add(more)
            found = found or more
            if len(found.counts) > schema.MOST_LABELS:
                return None
    return found


def sample_runs(rows: range, record_bytes: float) -> tuple[np.ndarray, int]:
    """Returns where the runs of neighbours in a sample start, and how long each is."""
    length = _RUN if record_bytes < _LARGE_RECORD_BYTES else _RUN_OF_LARGE_RECORDS
    last = max(rows.stop - length, rows.start)
    return np.linspace(rows.start, last, _RUNS).astype(np.int64), length


def single_values(block: framing.Block) -> dict[str, list]:
    """Returns the features that hold one number or text, with None where a record has none."""
    found = {}
    for key, column in (decoding.decode(block) or {}).items():
        plain = column.kind in ("int64", "float", "bytes") and column.step_counts is None
        if plain and column.counts.max() == 1 and key not in schema.IMAGE_KEYS:
            values = iter(column.values.tolist())
            found[key] = [next(values) if count == 1 else None for count in column.counts.tolist()]
    return found


def are_grouped(values: list) -> bool:
    """Tells whether equal values lie together. None and NaN do not count."""
    hashes = [hash(each) for each in values if each is not None and each == each]
    return bool(hashes) and Tally.of(np.array(hashes)).grouped


def _sample(shards: ShardSet, rows: range) -> Iterator[framing.Block]:
    """Yields runs of neighbours from all over the rows, in order."""
    starts, length = sample_runs(rows, shards.mean_record_bytes)
    by_shard = list(groups(shards.starts.searchsorted(starts, side="right") - 1))
    reach = _MOST_DECOMPRESSED_BYTES / shards.mean_record_bytes / len(by_shard)
    for number, which in by_shard:
        first, stop = shards.starts[number : number + 2].tolist()
        own, compressed = starts[which], shards.shards[number].entry.compression
        if compressed and own[-1] - own[0] > reach:
            own = np.linspace(own[0], own[0] + reach, len(own)).astype(np.int64)
        picks = np.unique(np.minimum(own[:, None] + np.arange(length), min(stop, rows.stop) - 1))
        if not compressed:
            yield shards.take(picks, sample=True)
            continue
        if picks[0] - first > reach:
            picks -= picks[0] - max(first, rows.start)
        at = int(picks[0])
        for block in shards.blocks(at, int(picks[-1]) + 1):
            if len(inside := picks[(picks >= at) & (picks < at + len(block))]):
                yield block.select(inside - at)
            at += len(block)


def _sampled_values(shards: ShardSet, rows: range) -> dict[str, list]:
    """Returns a sample of each single value that the survey has no tally of, such as a text."""
    found: dict[str, list] = {
        key: []
        for key, each in shards.survey.features.items()
        if each.shape in ((), (1,))
        and not (each.sequence or key in shards.survey.tallies or key in schema.IMAGE_KEYS)
    }
    for block in _sample(shards, rows) if found else ():
        values = single_values(block)
        for key in found.keys() & values.keys():
            found[key] += values[key]
    return found


def grouped(shards: ShardSet, key: str | None, rows: range) -> bool:
    """Tells whether the rows are grouped by that key or, given none, by any single value."""
    tallies = [tally(shards, key)] if key else shards.survey.tallies.values()
    if any(each and each.grouped for each in tallies):
        return True
    return not key and any(map(are_grouped, _sampled_values(shards, rows).values()))
