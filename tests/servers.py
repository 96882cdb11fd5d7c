"""Servers on 127.0.0.1: moto's S3, a plain web server, and a proxy for delays and faults."""

import contextlib
import functools
import http.client
import http.server
import re
import socket
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path

# It listens on a port that the system chooses, until standard input closes.
_MOTO = """
import logging, sys
from moto.server import ThreadedMotoServer
logging.getLogger("werkzeug").setLevel(logging.ERROR)
server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
server.start()
print(server.get_host_and_port()[1], flush=True)
sys.stdin.read()
"""
SECRET = "dummy-secret-value"
KEY = "DUMMYKEYID"


def s3_environment(url):
    """Returns the variables that point an S3 client at that server, and at nothing else."""
    assert url.startswith("http://127.0.0.1:")
    return {
        "AWS_ENDPOINT_URL": url,
        "AWS_ENDPOINT_URL_S3": url,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "FSSPEC_CONFIG_DIR": "/dev/null",
        "AWS_CONFIG_FILE": "/dev/null",
        "AWS_SHARED_CREDENTIALS_FILE": "/dev/null",
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }


@contextlib.contextmanager
def moto():
    """Gives the port of an S3 server."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", _MOTO], **pipes) as process:
        try:
            yield int(process.stdout.readline())
        finally:
            process.kill()


def send(port, method, path, body=b"", headers=()):
    """Returns the status, headers and body of one answer."""
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request(method, path, body, dict(headers))
        answer = connection.getresponse()
        return answer.status, answer.getheaders(), answer.read()


class _Server(http.server.ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, address):
        if not isinstance(sys.exc_info()[1], ConnectionError):
            super().handle_error(request, address)


@contextlib.contextmanager
def _serving(handler):
    with _Server(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


class _Files(http.server.SimpleHTTPRequestHandler):
    """Python's own server, which has index pages and ignores ranges."""

    def log_message(self, *arguments):
        pass


class _Ranges(_Files):
    """A server that obeys ranges and has no index pages."""

    def list_directory(self, path):
        self.send_error(403)

    def do_GET(self):
        path = Path(self.translate_path(self.path))
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if not (asked and path.is_file()):
            return super().do_GET()
        data = path.read_bytes()[int(asked[1]) : int(asked[2]) + 1]
        self.send_response(206 if data else 416)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)


def web_server(folder, *, ranges):
    """Gives the port of a server for the folder's files."""
    return _serving(functools.partial(_Ranges if ranges else _Files, directory=str(folder)))


@dataclass
class Request:
    method: str
    path: str
    headers: dict
    answer_bytes: int = 0


class Proxy:
    """Passes requests on to a port, and notes them.

    Attributes:
        delay: Seconds added to each.
        fault: From a `Request` to what goes wrong: None; a status, or one with S3's error code;
            "drop" for no answer; "lose" for none after it was carried out; "cut" for half of the
            announced body; "short" for half of it, announced as such; or "flip" for a wrong bit.
    """

    def __init__(self, port):
        self.port, self.url = port, ""
        self._lock, self._running = threading.Lock(), 0
        self.reset()

    def reset(self):
        self.delay, self.fault = 0, lambda request: None
        self.requests, self.most_at_once = [], 0

    @property
    def bytes_sent(self):
        return sum(request.answer_bytes for request in self.requests)

    @contextlib.contextmanager
    def _counted(self, request):
        with self._lock:
            self.requests.append(request)
            self._running += 1
            self.most_at_once = max(self.most_at_once, self._running)
            fault = self.fault(request)
        try:
            yield fault
        finally:
            with self._lock:
                self._running -= 1

    def _answer(self, request, body, fault):
        time.sleep(self.delay)
        if isinstance(fault, int | tuple):
            status, code = fault if isinstance(fault, tuple) else (fault, "InternalError")
            text = f"<Error><Code>{code}</Code><Message>Key {KEY}\nfailed</Message></Error>"
            return status, [("Content-Length", str(len(text)))], text.encode()
        if fault == "drop":
            return None
        passed = {k: v for k, v in request.headers.items() if k.lower() != "expect"}
        answer = send(self.port, request.method, request.path, body, passed)
        return None if fault == "lose" else answer

    def handle(self, client):
        body = client.rfile.read(int(client.headers.get("Content-Length", 0)))
        request = Request(client.command, client.path, dict(client.headers))
        with self._counted(request) as fault:
            answer = self._answer(request, body, fault)
        client.close_connection = answer is None or fault == "cut"
        if answer is None:
            return
        status, headers, data = answer
        if request.method == "HEAD":
            length, data = dict(headers).get("Content-Length", 0), b""
        else:
            length = len(data) // 2 if fault == "short" else len(data)
            data = data[: len(data) // 2] if fault in ("cut", "short") else data
        if fault == "flip":
            data = data[:-20] + bytes([data[-20] ^ 1]) + data[-19:]
        request.answer_bytes = len(data)
        client.send_response_only(status)
        for name, value in headers:
            if name.lower() not in ("content-length", "connection", "transfer-encoding"):
                client.send_header(name, value)
        client.send_header("Content-Length", str(length))
        client.end_headers()
        client.wfile.write(data)


@contextlib.contextmanager
def proxy(port):
    """Gives a running `Proxy`."""
    running = Proxy(port)

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def setup(self):
            super().setup()
            self.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

        def do_GET(self):
            running.handle(self)

        do_HEAD = do_PUT = do_POST = do_DELETE = do_GET

        def log_message(self, *arguments):
            pass

    with _serving(Handler) as own:
        running.url = f"http://127.0.0.1:{own}"
        yield running
