"""Working ahead in threads or processes, by a bounded amount.

The processes are plain interpreters that inherit two pipes, and end when the pipes close. The usual
pools will not do: forking is unsafe once TensorFlow has started threads, spawning runs an unguarded
script again, and the workers of both `multiprocessing` and loky outlive a killed parent.
"""

import collections
import contextlib
import itertools
import os
import pickle
import queue
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from tfrecord_mnist import limits

Result = TypeVar("Result")
# Called with the work done and its total.
Progress = Callable[[int, int], object]
_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as w; w.serve()"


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


def serve() -> None:
    """Answers each call on standard input with its result or its exception."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever a library prints must not get among the answers.
    with contextlib.suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
        while True:
            function, arguments = pickle.load(sys.stdin.buffer)
            try:
                answer: tuple = function(*arguments), None
            except Exception as error:
                answer = None, error
            pickle.dump(answer, answers, pickle.HIGHEST_PROTOCOL)
            answers.flush()
    os._exit(0)


def _start() -> subprocess.Popen:
    return subprocess.Popen(
        [sys.executable, "-Wignore", f"-Xutf8={sys.flags.utf8_mode}", "-c", _PROGRAM, *sys.path],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},  # Else each starts a thread per core.
        start_new_session=True,  # Ctrl-C goes to the parent alone, which then ends them.
    )


def _call(idle: queue.SimpleQueue, function: Callable[..., Result], arguments: tuple) -> Result:
    worker = idle.get()
    try:
        pickle.dump((function, arguments), worker.stdin, pickle.HIGHEST_PROTOCOL)
        worker.stdin.flush()
        result, error = pickle.load(worker.stdout)
    except (EOFError, BrokenPipeError, pickle.UnpicklingError):
        raise OSError(
            f"A worker process ended with status {worker.wait()}, perhaps for lack of memory."
        ) from None
    finally:
        idle.put(worker)
    if error:
        raise error
    return result


@contextlib.contextmanager
def starmap(
    function: Callable[..., Result], jobs: Iterable[tuple], *, parallel: bool = True
) -> Iterator[Iterator[Result]]:
    """Gives `function(*job)` for each job, in order, drawing only a few jobs ahead.

    Args:
        function: Defined at the top of a module.
        jobs: Each worth some tens of milliseconds.
        parallel: False runs them here: workers take about 0.2 seconds to start.
    """
    count = limits.cores()
    if not parallel or count == 1 or not sys.executable:
        yield itertools.starmap(function, jobs)
        return
    idle: queue.SimpleQueue = queue.SimpleQueue()
    workers: list[subprocess.Popen] = []
    threads = ThreadPoolExecutor(count)
    try:
        for _ in range(count):
            workers.append(_start())
            idle.put(workers[-1])
        yield in_order(threads, lambda *job: _call(idle, function, job), jobs, 2 * count)
    finally:
        for worker in workers:
            worker.kill()
        threads.shutdown(cancel_futures=True)
        for worker in workers:
            with contextlib.suppress(BrokenPipeError), worker:
                pass  # Closes the pipes, and waits.
