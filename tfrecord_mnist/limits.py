"""Sizes past which input is refused, and the working sizes that bound memory."""

import os

import numpy as np

# Protobuf cannot hold a longer message.
MAX_RECORD_BYTES = 2**31 - 1
# Of one compressed file. Shards are usually 100 MB to 1 GB.
MAX_INFLATED_BYTES = 64 * 2**30
# Height times width: a 16,384-pixel square.
MAX_IMAGE_PIXELS = 2**28
# Distinct keys in one set.
MAX_FEATURES = 10_000
# Shard numbers have five digits.
MAX_SHARDS = 99_999
MAX_MANIFEST_BYTES = 256 * 2**20

PRELOAD_BYTES = 512 * 2**20
# Large enough to hide NumPy's cost per call, small enough to stay in the processor's cache.
BLOCK_BYTES = 4 * 2**20
BLOCK_RECORDS = 16_384
_MOST_CORES = 32


# Once glibc has freed a piece this large, it reuses the memory of one block for the next, rather
# than take new pages from the system each time. The piece itself is never touched.
np.empty(4 * BLOCK_BYTES, np.uint8)


def block_records(record_bytes: float) -> int:
    """Returns how many records of that size to handle at a time.

    >>> block_records(891), block_records(20), block_records(1e9)
    (4707, 16384, 1)
    """
    return max(1, min(BLOCK_RECORDS, int(BLOCK_BYTES / max(record_bytes, 1))))


def cores() -> int:
    """Returns how many threads or processes are worth running at once."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(usable or 1, _MOST_CORES)
