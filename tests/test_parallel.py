import os
import signal
import subprocess
import sys

import pytest

from tfrecord_mnist import parallel

# No __main__ guard. The workers inherit standard error, so that pipe closes only when all are gone.
SCRIPT = """
import os, time
from tfrecord_mnist import parallel
parallel.limits.cores = lambda: 2
with parallel.starmap(os.getpid, [()] * 4) as results:
    print(os.getpid() not in list(results), flush=True)
    time.sleep(60)
"""


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(parallel.limits, "cores", lambda: 2)


def test_results_come_in_order_and_then_the_first_error():
    with parallel.starmap(int, [(str(i),) for i in range(50)] + [("x",)]) as results:
        assert [next(results) for _ in range(50)] == list(range(50))
        with pytest.raises(ValueError, match="'x'"):
            next(results)


def test_worker_that_dies_is_an_error_and_not_a_hang():
    with (
        pytest.raises(OSError, match="status 3"),
        parallel.starmap(os._exit, [(3,)] * 9) as results,
    ):
        list(results)


def test_workers_serve_an_unguarded_script_and_end_when_it_is_killed(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}

    with subprocess.Popen([sys.executable, tmp_path / "script.py"], **pipes) as parent:
        assert parent.stdout.readline() == b"True\n"
        parent.send_signal(signal.SIGKILL)
        assert parent.communicate(timeout=20) == (b"", b"")
