"""Cutting a shard into blocks of about a megabyte, and fingerprinting each.

A record's checksums say that it is undamaged. A block's fingerprint also says that it is the one
that the manifest describes. A block is all the records whose last byte lies in the same window of
the uncompressed shard; `limits.block_window` gives the windows' size.
"""

import itertools
import struct
from collections.abc import Callable

import farmhash
import numpy as np

from tfrecord_mnist import limits
from tfrecord_mnist.format import framing

# Of any buffer: the number whose little-endian bytes `tf.fingerprint` gives.
fingerprint64: Callable[[bytes | np.ndarray], int] = farmhash.Fingerprint64

# One block as a manifest stores it, and as readers get it.
STORED = np.dtype([("records", "<u4"), ("bytes", "<u4"), ("framed", "<u8"), ("payloads", "<u8")])
TABLE = np.dtype([("records", "i8"), ("bytes", "i8"), ("framed", "u8"), ("payloads", "u8")])
_ROW = struct.Struct("<IIQQ")


class Cutter:
    """Makes a shard's block table from its records, however they are grouped as they come."""

    def __init__(self) -> None:
        self.window = limits.block_window(framing.FRAME_BYTES)
        self._offset = 0
        self._rows: list[bytes] = []
        self._open: list[framing.Block] = []

    def add(self, records: framing.Block) -> None:
        if not len(records):
            return
        if not self._offset:
            self.window = limits.block_window(int(records.sizes[0]))
        # The window of each record's last byte, after that of the record before them.
        windows = (records.offsets + (self._offset - 1)) // self.window
        firsts = np.flatnonzero(windows[1:] != windows[:-1]).tolist()
        for number, (start, stop) in enumerate(itertools.pairwise([0, *firsts, len(records)])):
            if number:
                self._close()
            if start < stop:
                self._open.append(records[start:stop])
        self._offset += len(records.data)

    def _close(self) -> None:
        if self._open:
            block, self._open = framing.concatenate(self._open), []
            both = fingerprint64(block.data), fingerprint64(block.joined_payloads())
            self._rows.append(_ROW.pack(len(block), len(block.data), *both))

    def finish(self) -> bytes:
        """Ends the last block, and returns all of them as `STORED`."""
        self._close()
        return b"".join(self._rows)
