import contextlib
import secrets

import pytest

from tfrecord_mnist.remote import driver
from tfrecord_mnist.store import committing

import servers


@pytest.fixture(autouse=True)
def _short_pauses(monkeypatch):
    monkeypatch.setattr(driver, "_PAUSES", (0.001,) * len(driver._PAUSES))
    monkeypatch.setattr(committing, "_POLL_SECONDS", 0.01)


@pytest.fixture
def memory():
    return f"memory://{secrets.token_hex(4)}"


@pytest.fixture(params=["memory", "s3"])
def folder(request):
    """The URL of a folder that does not exist yet."""
    store = request.getfixturevalue(request.param)
    return f"{getattr(store, 'bucket', store)}/my [data]"


@pytest.fixture
def serve():
    """From a folder to the proxy in front of a web server for it."""
    with contextlib.ExitStack() as stack:
        yield lambda folder, ranges=True: stack.enter_context(
            servers.proxy(stack.enter_context(servers.web_server(folder, ranges=ranges)))
        )
