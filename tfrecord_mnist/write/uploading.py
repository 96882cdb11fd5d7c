"""Writing shards to URLs: each to a temporary file, which is uploaded while the next is written."""

import collections
import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, TypeVar

from tfrecord_mnist import storage
from tfrecord_mnist.remote import reader

Result = TypeVar("Result")
# The finished files that wait or are on their way hold this much, or else there are just two.
_MOST_WAITING_BYTES = 2**29


class Uploads(Generic[Result]):
    """Files on their way to the folder at a URL. Use `uploads`."""

    def __init__(self, local: str, url: str, threads: ThreadPoolExecutor) -> None:
        self._local, self._url, self._threads = local, url, threads
        self._futures: list[Future[Result]] = []
        self._waiting: collections.deque[tuple[Future[Result], int]] = collections.deque()

    def local_path(self, name: str) -> str:
        return os.path.join(self._local, name)

    def start(self, path: str, describe: Callable[[], Result]) -> None:
        """Describes a finished file and uploads it. Waits if too much is ahead of it."""

        def send() -> Result:
            description = describe()
            storage.upload(path, os.path.join(self._url, os.path.basename(path)))
            return description

        size = os.path.getsize(path)
        self._futures.append(self._threads.submit(send))
        self._waiting.append((self._futures[-1], size))
        while len(self._waiting) > 1 and (
            self._waiting[0][0].done()
            or len(self._waiting) > 2 * reader.AT_ONCE
            or sum(size for _, size in self._waiting) > _MOST_WAITING_BYTES
        ):
            self._waiting.popleft()[0].result()

    def results(self) -> list[Result]:
        """Waits for all, and returns their descriptions in order."""
        return [future.result() for future in self._futures]


@contextlib.contextmanager
def uploads(url: str) -> Iterator[Uploads]:
    with tempfile.TemporaryDirectory() as folder:
        threads = ThreadPoolExecutor(reader.AT_ONCE)
        try:
            yield Uploads(folder, url, threads)
        finally:
            threads.shutdown(cancel_futures=True)
