"""Working ahead in threads, by a bounded amount."""

import collections
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Result = TypeVar("Result")
# Called with the work done and its total.
Progress = Callable[[int, int], object]


def in_order(
    threads: ThreadPoolExecutor, function: Callable[..., Result], jobs: Iterable[tuple], ahead: int
) -> Iterator[Result]:
    """As `threads.map`, but with only `ahead` jobs drawn beyond the one that is waited for."""
    pending: collections.deque[Future] = collections.deque()
    for job in jobs:
        pending.append(threads.submit(function, *job))
        if len(pending) > ahead:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()
