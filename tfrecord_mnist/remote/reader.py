"""Reading a URL by ranged requests: several at once, and joined where they lie close."""

import collections
import contextvars
import io
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from tfrecord_mnist import parallel
from tfrecord_mnist.remote import driver

Item = TypeVar("Item")
Result = TypeVar("Result")
AT_ONCE = 16
# The wait for a request's first byte is worth a megabyte or more, so none is smaller than this,
# and ranges with less between them are joined.
_LEAST_BYTES = 2**16
# So few requests take little longer than one, so they fetch hardly a byte that is not wanted.
_FEW_REQUESTS, _TINY_GAP_BYTES = 4 * AT_ONCE, 2**9
# What Amazon advises for a range.
REQUEST_BYTES = 8 * 2**20
_REQUESTS_AHEAD = 4
# By web server: whether it obeys ranges, once an answer has shown it.
_obeys: dict[str, bool] = {}


def each(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """As `map`, with several calls at once. They share what the caller knows of listings."""
    threads = ThreadPoolExecutor(AT_ONCE)
    jobs = ((contextvars.copy_context(), item) for item in items)
    try:
        yield from parallel.in_order(
            threads, lambda context, item: context.run(function, item), jobs, 2 * AT_ONCE
        )
    finally:
        threads.shutdown(cancel_futures=True)


def _server(url: str) -> str:
    return url.split("/")[2]


def ignores_ranges(url: str) -> bool:
    """Tells whether a web server has been seen to send whole files only."""
    return not _obeys.get(_server(url), True)


def _joined(spans: list[tuple[int, int]], gap: int) -> list[list[tuple[int, int]]]:
    """Returns the spans in groups that are worth one request each.

    >>> _joined([(90, 99), (0, 5), (7, 9)], 2)
    [[(0, 5), (7, 9)], [(90, 99)]]
    """
    groups: list[list[tuple[int, int]]] = []
    end = 0
    for start, stop in sorted({span for span in spans if span[0] < span[1]}):
        if not groups or start - end > gap or stop - groups[-1][0][0] > REQUEST_BYTES:
            groups.append([])
        groups[-1].append((start, stop))
        end = max(end, stop)
    return groups


class Reader(io.RawIOBase):
    """A file of known size. The longer it is read in order, the further ahead it fetches."""

    def __init__(self, url: str, size: int) -> None:
        self._url, self._size = url, size
        self._at = self._run_start = self._requested = 0
        self._start, self._data = 0, b""
        self._ahead: collections.deque[Future] = collections.deque()
        self._threads = ThreadPoolExecutor(_REQUESTS_AHEAD)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if (at := offset + (0, self._at, self._size)[whence]) < 0:
            raise OSError(f"{self._url} has no byte {at}.")
        self._at = at
        return at

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        super().close()

    def _fetch(self, span: tuple[int, int]) -> tuple[int, bytes]:
        """Returns bytes that cover the span, after their offset."""
        start, stop = span
        data = driver.read_range(self._url, start, stop)
        if len(data) != stop - start:
            _obeys[_server(self._url)] = False
            return 0, data
        if start or stop < self._size:
            _obeys.setdefault(_server(self._url), True)
        return start, data

    @property
    def _singly(self) -> bool:
        """Whether each request may bring the whole file."""
        return driver.is_web(self._url) and not _obeys.get(_server(self._url))

    def _holds(self, start: int, stop: int) -> bool:
        return self._start <= start and stop <= self._start + len(self._data)

    def _advance(self, wanted: int) -> None:
        """Fetches the bytes at the position."""
        if self._at != self._start + len(self._data) or not self._ahead:
            if self._at != self._start + len(self._data):
                self._run_start = self._at
            while self._ahead:
                self._ahead.pop().cancel()
            self._requested = self._at
        reach = max(wanted, _LEAST_BYTES, 4 * (self._at - self._run_start))
        horizon = min(self._at + reach, self._size)
        while self._requested < horizon and len(self._ahead) < (
            1 if self._singly else _REQUESTS_AHEAD
        ):
            span = self._requested, min(self._requested + REQUEST_BYTES, horizon)
            self._ahead.append(self._threads.submit(self._fetch, span))
            self._requested = span[1]
        self._start, self._data = self._ahead.popleft().result()

    def readinto(self, buffer: Any) -> int:
        out = memoryview(buffer).cast("B")[: max(self._size - self._at, 0)]
        filled = 0
        while filled < len(out):
            if not self._holds(self._at, self._at + 1):
                self._advance(len(out) - filled)
            part = memoryview(self._data)[self._at - self._start :][: len(out) - filled]
            out[filled : filled + len(part)] = part
            filled, self._at = filled + len(part), self._at + len(part)
        return filled

    def readall(self) -> bytes:
        return self.read(max(self._size - self._at, 0)) or b""

    def spans(self, starts: Iterable[int], lengths: Iterable[int]) -> list[bytes]:
        """Returns byte ranges, which come back short past the end."""
        wanted = [
            (min(start, self._size), min(start + length, self._size))
            for start, length in zip(starts, lengths, strict=True)
        ]
        if len(wanted) == 1:  # Such reads tend to follow one another.
            position = self._at
            self.seek(wanted[0][0])
            found, self._at = self.read(wanted[0][1] - self._at) or b"", position
            return [found]
        members = _joined(wanted, _TINY_GAP_BYTES)
        if len(members) > _FEW_REQUESTS:
            members = _joined(wanted, _LEAST_BYTES)
        runs = [(some[0][0], max(stop for _, stop in some)) for some in members]
        if runs and self._singly and not self._holds(*runs[0]):
            self._ahead.clear()
            self._start, self._data = self._fetch(runs[0])

        def cover(run: tuple[int, int]) -> tuple[int, bytes]:
            return (self._start, self._data) if self._holds(*run) else self._fetch(run)

        parts = {
            (start, stop): data[start - offset : stop - offset]
            for (offset, data), some in zip(each(cover, runs), members, strict=True)
            for start, stop in some
        }
        return [parts.get(span, b"") for span in wanted]
