"""Finding where the records go on after damage, in an uncompressed file."""

import bisect
import functools
from typing import BinaryIO, NamedTuple

import numpy as np

from tfrecord_mnist import limits, storage
from tfrecord_mnist.format import framing

_SEARCH_BYTES = 256 * 1024
# Damaged records overlap only where bytes were deleted, so real damage claims the file about once.
# Past this many times, claims are taken at their word, which keeps the work linear.
_MOST_CLAIMS_PER_BYTE = 16


class Skip(NamedTuple):
    """The way past one damaged record.

    Attributes:
        end: Where the next record begins, or the file ends.
        what: Completes "The record ...".
        one_record: Whether exactly one record is known to lie before `end`.
        nested: How many headers on the way were taken for part of the record's content.
    """

    end: int
    what: str
    one_record: bool
    nested: int = 0


class Searcher:
    """Reads records at any offset, and finds the next one."""

    def __init__(self, file: BinaryIO, size: int) -> None:
        self._file, self._size = file, size
        self._allowance = _MOST_CLAIMS_PER_BYTE * (size + limits.BLOCK_BYTES)
        self._headers_in = functools.lru_cache(maxsize=8)(self._search)
        # The furthest byte that a damaged record within the file has claimed.
        self.claimed = 0

    def _read(self, at: int, length: int) -> bytes:
        return storage.read_spans(self._file, [at], [length])[0]

    def _search(self, window: int) -> list[int]:
        start = window * _SEARCH_BYTES
        data = self._read(start, _SEARCH_BYTES + framing.HEADER_BYTES - 1)
        return (framing.find_headers(np.frombuffer(data, np.uint8)) + start).tolist()

    def _next_header(self, at: int) -> int:
        """Returns the first valid header from `at` on, or the end of the file."""
        for window in range(at // _SEARCH_BYTES, self._size // _SEARCH_BYTES + 1):
            places = self._headers_in(window)
            if (which := bisect.bisect_left(places, at)) < len(places):
                return places[which]
        return self._size

    def end_of(self, at: int) -> int | None:
        """Returns where the record at `at` says that it ends, if its header is valid."""
        if at + framing.HEADER_BYTES > self._size:
            return None
        length = framing.announced_length(self._read(at, framing.HEADER_BYTES))
        return None if length is None else at + length + framing.FRAME_BYTES

    def _is_boundary(self, at: int) -> bool:
        return at == self._size or self.end_of(at) is not None

    def intact(self, at: int) -> bytes | None:
        """Returns the framed record at `at`, if it passes both checksums."""
        end = self.end_of(at)
        if end is None or end > min(self._size, at + limits.MAX_RECORD_BYTES + framing.FRAME_BYTES):
            return None
        record = self._read(at, end - at)
        payload = memoryview(record)[framing.HEADER_BYTES : -framing.FOOTER_BYTES]
        return record if record.endswith(framing.footer(payload)) else None

    def _after(self, start: int, end: int) -> tuple[int, int]:
        """Returns the next real header after a damaged record that claims `start` to `end`.

        A header within the claim is either content, from a TFRecord file stored in the payload, or
        a real one that deleted bytes have pulled forward. Following the lengths tells them apart:
        real records lead out of the claim and on, while content stops short of the outer checksum.
        Also returns the number of headers taken for content.
        """
        self._allowance -= min(end, self._size) - start
        if self._allowance < 0:
            return self._next_header(end), 0
        room = end - start - framing.FRAME_BYTES
        first, nested = self._next_header(start + 1), 0
        while first < min(end, self._size):
            last, at, count = first, first, 0
            while at - first <= room and (following := self.end_of(at)) is not None:
                last, at, count = at, following, count + 1
            if at == self._size or at - first > room:  # Content would have fitted the payload.
                break
            # Inserted bytes push content out of the claim too, but then it stops soon after.
            if at >= end and not nested and not self._is_boundary(at + framing.FOOTER_BYTES):
                break
            if at >= end and nested and at > self._size:
                break
            first, nested = self._next_header(last + 1), nested + count
        return first, nested

    def skip(self, at: int) -> Skip:
        """Returns the way past the record at `at`, which is not intact."""
        if at + framing.HEADER_BYTES > self._size:
            return Skip(self._size, "is cut off", True)
        end, what = self.end_of(at), "fails its checksum"
        if end is None:
            # If either half of the header survives, it leads to the next one.
            header, what = self._read(at, framing.HEADER_BYTES), framing.NO_HEADER
            lengths = framing.length_from_checksum(header), int.from_bytes(header[:8], "little")
            ends = (at + length + framing.FRAME_BYTES for length in lengths)
            end = next(filter(self._is_boundary, ends), None)
            if end is None:
                return Skip(self._next_header(at + 1), what, False)
        elif (length := end - at - framing.FRAME_BYTES) > limits.MAX_RECORD_BYTES:
            return Skip(self._next_header(at + 1), framing.past_limit(length), False)
        elif end > self._size:
            what = "is cut off"
        else:
            self.claimed = max(self.claimed, end)
        following, nested = self._after(at, end)
        return Skip(following, what, following == min(end, self._size), nested)
