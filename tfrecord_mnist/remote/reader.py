"""Reading a URL by ranged requests: several at once, and joined where they lie close."""

import collections
import contextvars
import io
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

from tfrecord_mnist import parallel
from tfrecord_mnist.remote import driver, listings

Item = TypeVar("Item")
Result = TypeVar("Result")
AT_ONCE = 16
# The wait for a request is worth a megabyte or more, so ranges with less between them are joined.
_GAP_BYTES = 2**16
# So few requests take little longer than one, so they fetch hardly a byte that is not wanted.
_FEW_REQUESTS, _TINY_GAP_BYTES = 4 * AT_ONCE, 2**9
# What Amazon advises for a range.
REQUEST_BYTES = 8 * 2**20
_LEAST_BYTES, REQUESTS_AHEAD = 2**12, 4
# By web server: whether it obeys ranges, once an answer has shown it.
_obeys: dict[str, bool] = {}
# Is set once the caller of `each` has left, after an error or Ctrl-C.
_left: contextvars.ContextVar[tuple[threading.Event, ...]] = contextvars.ContextVar("left")


def each(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """As `map`, with several calls at once. They share what the caller knows of listings."""
    threads, left = ThreadPoolExecutor(AT_ONCE), threading.Event()

    def call(context: contextvars.Context, item: Item) -> Result:
        context.run(lambda: _left.set((*_left.get(()), left)))
        return context.run(function, item)

    jobs = ((contextvars.copy_context(), item) for item in items)
    try:
        yield from parallel.in_order(threads, call, jobs, 2 * AT_ONCE)
    finally:
        left.set()
        threads.shutdown(cancel_futures=True)


def _begun(function: Callable[[Item], Result], item: Item) -> Future[Result]:
    """Starts a call in a thread that, unlike a pool's, does not hold up the end of the program."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(function(item))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def _awaited(future: Future[Result]) -> Result:
    while not any(event.is_set() for event in _left.get(())):
        if wait([future], 0.1).done:
            return future.result()
    raise CancelledError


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

    def __init__(self, url: str, size: int, ahead: int = REQUESTS_AHEAD) -> None:
        self._url, self._size, self._most_ahead = url, size, ahead
        self._at = self._run_start = self._requested = 0
        self._start, self._data = 0, listings.whole_file(url)
        self._ahead: collections.deque[Future] = collections.deque()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if (at := offset + (0, self._at, self._size)[whence]) < 0:
            raise OSError(f"{self._url} has no byte {at}.")
        self._at = at
        return at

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
            self._ahead.clear()
            self._requested = self._at
        reach = max(wanted, _LEAST_BYTES, 8 * (self._at - self._run_start))
        horizon = min(self._at + reach, self._size)
        while self._requested < horizon and len(self._ahead) < (
            1 if self._singly else self._most_ahead
        ):
            span = self._requested, min(self._requested + REQUEST_BYTES, horizon)
            self._ahead.append(_begun(self._fetch, span))
            self._requested = span[1]
        self._start, self._data = _awaited(self._ahead.popleft())
        if ignores_ranges(self._url) and not self._start and len(self._data) > self._requested:
            listings.keep_whole_file(self._url, self._data)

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
            members = _joined(wanted, _GAP_BYTES)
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
