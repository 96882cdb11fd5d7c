import dataclasses
import gzip
import hashlib
import http.server
import io
import os
import tarfile
import threading
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tfrecord_mnist.sources import catalogue, downloads, idx

from helpers import numbered_images

IMAGES, LABELS = numbered_images(6, (3, 2)), np.arange(1, 7, dtype=np.uint8)


class Handler(http.server.BaseHTTPRequestHandler):
    """Serves `files` under /good/, and in another way, or not at all, under other folders."""

    def do_GET(self):
        self.server.asked.append(self.path)
        _, mirror, name = self.path.split("/")
        data = b"<html>Sign in</html>" if mirror == "wrong" else self.server.files[name]
        self.send_response({"gone": 404, "moved": 302}.get(mirror, 200))
        self.send_header("Location", f"/good/{name}")
        if mirror in ("marked", "wrapped"):
            data = gzip.compress(data) if mirror == "wrapped" else data
            self.send_header("Content-Encoding", "gzip")
        if mirror == "chunked":
            parts = [data[at : at + 2048] for at in range(0, len(data), 2048)]
            data = b"".join(b"%x\r\n%s\r\n" % (len(part), part) for part in [*parts, b""])
            self.send_header("Transfer-Encoding", "chunked")
        else:
            self.send_header("Content-Length", len(data))
        self.end_headers()
        self.wfile.write(data[:10] if mirror == "cut" else data)

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    """A mirror on this machine. No entry of the catalogue keeps a real address."""
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.asked = {}, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        for name, entry in catalogue.ENTRIES.items():
            local = dataclasses.replace(entry, mirrors=(f"{server.url}/good/",))
            monkeypatch.setitem(catalogue.ENTRIES, name, local)
        monkeypatch.setenv("TFRECORD_MNIST_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def archived(name, members):
    file = io.BytesIO()
    if name.endswith(".zip"):
        with zipfile.ZipFile(file, "w") as archive:
            for member, data in members.items():
                archive.writestr(member, data)
    else:
        with tarfile.open(fileobj=file, mode="w:gz") as archive:
            for member, data in members.items():
                info = tarfile.TarInfo(member)
                info.size = len(data)
                archive.addfile(info, io.BytesIO(data))
    return file.getvalue()


@pytest.fixture
def publish(server, monkeypatch, tmp_path, write_idx):
    """Serves small files under an entry's real names, and gives the entry their checksums."""

    def small(name):
        if name.endswith(".txt"):
            return b"zero\none\n"
        if name.endswith(".bin"):
            labels = LABELS[:, None].repeat(1 if "batch" in name else 2, axis=1)
            return np.hstack([labels, np.zeros((6, 3072), np.uint8)]).tobytes()
        labels = LABELS[:, None].repeat(8, axis=1).astype("i4") if "idx2" in name else LABELS
        array = IMAGES if "images" in name else labels
        return write_idx(tmp_path / "scratch", array, "gzip").read_bytes()

    def publish(name):
        entry = catalogue.ENTRIES[name]
        members = {f"../inside/{member}": small(member) for member in entry.members}
        for file in entry.files:
            server.files[file] = archived(file, members) if members else small(file)
        hashes = {file: hashlib.sha256(server.files[file]).hexdigest() for file in entry.files}
        monkeypatch.setitem(catalogue.ENTRIES, name, dataclasses.replace(entry, files=hashes))
        return name

    return publish


@pytest.mark.parametrize("name", [name for name in catalogue.ENTRIES if name != "mnist"])
def test_every_entry_converts_and_is_fetched_once(publish, server, convert, tmp_path, name):
    convert(publish(name))
    converted = convert(name)

    assert list(converted) == ["train", "test"]
    assert_array_equal(converted["test"]["label"], LABELS)
    assert len(server.asked) == len(server.files)
    assert os.listdir(tmp_path / "cache") == [name.split("/")[0]]
    assert not list(tmp_path.rglob("inside"))
    unnamed = name in ("qmnist", "emnist/digits", "emnist/mnist")
    assert bool(converted.result.class_names) != unnamed


@pytest.mark.parametrize("mirror", ["good", "chunked", "marked"])
def test_mnist_from_ones_own_mirror_passes_the_published_checksums(server, convert, mirror):
    server.files = {path.name: path.read_bytes() for path in Path(idx.BUNDLED).glob("*.gz")}

    converted = convert(None, source_url=f"{server.url}/{mirror}")

    assert len(server.asked) == 4
    assert converted["test"]["label"][:5].tolist() == [7, 2, 1, 0, 4]


def test_mirror_may_compress_a_file_once_more(publish, server, convert):
    converted = convert(publish("kmnist"), source_url=f"{server.url}/wrapped")

    assert_array_equal(converted["test"]["label"], LABELS)


def test_mirror_that_sends_too_much_is_given_up(publish, refused, monkeypatch, tmp_path):
    monkeypatch.setattr(downloads, "_MOST_BYTES", 20)

    refused(publish("kmnist"), "far more")

    assert os.listdir(tmp_path / "cache/kmnist") == []


@pytest.mark.parametrize("name", ["kmnist", "cifar10"])
def test_cached_files_can_be_shared_as_the_umask_allows(publish, convert, tmp_path, name):
    before = os.umask(0o002)
    try:
        convert(publish(name))
    finally:
        os.umask(before)

    assert {path.stat().st_mode & 0o777 for path in tmp_path.glob("cache/*/*")} == {0o664}


def test_next_mirror_is_tried_after_any_failure(publish, server, convert):
    mirrors = [f"{server.url}/{mirror}/" for mirror in ("gone", "wrong", "cut", "moved")]

    converted = convert(publish("fashion_mnist"), source_url=mirrors)

    assert_array_equal(converted["train"]["image_raw"][..., 0], IMAGES)


def test_bad_download_is_not_kept_and_no_other_mirror_is_asked(publish, server, refused, tmp_path):
    secret = server.url.replace("//", "//me:secret@")
    mirrors = [f"{secret}/gone", f"{server.url}/wrong"]

    refused(publish("kmnist"), f"from {server.url}/gone (HTTP 404)", "SHA-256", source_url=mirrors)

    assert os.listdir(tmp_path / "cache/kmnist") == []
    assert len(server.asked) == 2


def test_damaged_file_in_the_cache_is_fetched_again(publish, convert, tmp_path):
    convert(publish("kmnist"), cache_dir=tmp_path / "own")
    (tmp_path / "own/kmnist/t10k-labels-idx1-ubyte.gz").write_bytes(b"damaged")

    assert_array_equal(convert("KMNIST", cache_dir=tmp_path / "own")["test"]["label"], LABELS)


def test_local_folder_comes_before_a_name(server, convert, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("cifar10")
    np.savez("cifar10/mine.npz", IMAGES, LABELS)

    assert_array_equal(convert("cifar10")["train"]["label"], LABELS)
    assert server.asked == []
