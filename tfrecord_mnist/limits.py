"""Sizes past which input is refused, and the working sizes that bound memory."""

import os

import numpy as np

# Protobuf cannot hold a longer message.
MAX_RECORD_BYTES = 2**31 - 1
# Of one compressed file. Shards are usually 100 MB to 1 GB.
MAX_DECOMPRESSED_BYTES = 64 * 2**30
# Height times width: a 16,384-pixel square.
MAX_IMAGE_PIXELS = 2**28
# Distinct keys in one set.
MAX_FEATURES = 10_000
# Of one row of a CSV file.
MAX_LINE_BYTES = 2**26
MAX_COLUMNS = 2**18
# Shard numbers have five digits.
MAX_SHARDS = 99_999
# A terabyte of records takes 27 to 54 MB.
MAX_MANIFEST_BYTES = 2**30

PRELOAD_BYTES = 512 * 2**20
# What a shuffle buffer holds at most, unless `min_after_dequeue` asks for more.
BUFFER_BYTES = 2**30
# Large enough to hide NumPy's cost per call, small enough to stay in the processor's cache.
BLOCK_BYTES = 4 * 2**20
BLOCK_RECORDS = 16_384
_MOST_WINDOW_BYTES = 1_200_000
_MOST_CORES = 32


# Once glibc has freed a piece this large, it reuses the memory of one block for the next, rather
# than take new pages from the system each time. The piece itself is never touched. Without it,
# converting and verifying take a quarter to a third longer.
np.empty(4 * BLOCK_BYTES, np.uint8)


def block_records(record_bytes: float) -> int:
    """Returns how many records of that size to handle at a time.

    >>> block_records(891), block_records(20), block_records(1e9)
    (4707, 16384, 1)
    """
    return max(1, min(BLOCK_RECORDS, int(BLOCK_BYTES / max(record_bytes, 1))))


def block_window(first_record_bytes: int) -> int:
    """Returns the size of the windows by which a shard is cut into fingerprinted blocks.

    This is part of the format. Equal records make blocks whose count is a power of two.

    >>> block_window(891) / 891, block_window(1_200_000), block_window(1_200_001)
    (1024.0, 1200000, 1048576)
    """
    fitting = _MOST_WINDOW_BYTES // first_record_bytes
    return first_record_bytes << (fitting.bit_length() - 1) if fitting else 2**20


def cores() -> int:
    """Returns how many threads or processes are worth running at once."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(usable or 1, _MOST_CORES)
