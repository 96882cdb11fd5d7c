"""What passes is retried, what does not is one line, and no wrong record is handed out."""

import collections
import threading
import traceback

import fsspec
import numpy as np
import pytest

import tfrecord_mnist as tm
from tfrecord_mnist import storage
from tfrecord_mnist.cli import main
from tfrecord_mnist.remote import driver

import servers
from helpers import numbered_images, photos, write_numbered


def once_each(fault, methods=("GET", "HEAD", "PUT", "DELETE")):
    """Returns a proxy's rule that fails the first of all requests that are alike."""
    seen = collections.Counter()

    def rule(request):
        seen[key := (request.method, request.path, request.headers.get("Range"))] += 1
        return fault if seen[key] == 1 and request.method in methods else None

    return rule


@pytest.fixture
def store(request, serve, tmp_path):
    """The proxy before a set of 20 records, whose URL is its `path`."""
    if request.param == "s3":
        proxy = request.getfixturevalue("s3")
        proxy.path = f"{proxy.bucket}/train.tfrecords"
        write_numbered(proxy.path, 20, num_shards=2)
    else:
        write_numbered(tmp_path / "train.tfrecords", 20, num_shards=2)
        proxy = serve(tmp_path)
        proxy.path = f"{proxy.url}/train.tfrecords"
    proxy.reset()
    return proxy


both_stores = pytest.mark.parametrize("store", ["s3", "web"], indirect=True)


@both_stores
@pytest.mark.parametrize("fault", [500, (503, "SlowDown"), "drop", "cut", "short"])
def test_a_passing_fault_is_retried(store, fault):
    rule = once_each(fault)
    store.fault = lambda request: (
        rule(request) if fault != "short" or request.path.endswith(("s", "json")) else None
    )

    assert tm.Records(store.path)[:]["label"].tolist() == list(range(20))
    assert sum("00001-of" in request.path for request in store.requests) >= 2


@pytest.mark.parametrize("fault", [503, "drop", "cut", "short"])
@pytest.mark.parametrize("store", ["web"], indirect=True)
def test_retries_are_bounded(store, fault):
    records = tm.Records(store.path)
    store.reset()
    store.fault = lambda request: fault if "-of-" in request.path else None

    with pytest.raises((OSError, tm.DataError), match=rf"{store.url}/train-00000"):
        records[0]

    assert 5 <= len(store.requests) <= 10  # aiohttp itself repeats a dropped request once.


def test_a_lost_answer_does_not_spoil_a_write(s3):
    rule = once_each("lose", ["PUT"])
    s3.fault = lambda request: rule(request) if "_updating" in request.path else None

    write_numbered(f"{s3.bucket}/a.tfrecords", 5)

    assert storage.list_folder(s3.bucket) == ["_a.manifest.json", "a.tfrecords"]


@both_stores
@pytest.mark.parametrize("refusal", [(403, "AccessDenied"), (400, "ExpiredToken"), (401, "x")])
def test_a_refusal_is_one_line_with_the_url_and_no_credentials(store, capsys, refusal):
    records = tm.Records(store.path)
    store.fault = lambda request: refusal

    with pytest.raises(OSError, match=store.path.rpartition("/")[0]) as caught:
        records[0]
    status = main.main(["verify", store.path])

    [line] = capsys.readouterr().err.splitlines()
    assert status == 1 and store.path.rpartition("/")[0] in line
    shown = line + "".join(traceback.format_exception(caught.value))
    assert servers.KEY not in shown and servers.SECRET not in shown


@pytest.mark.parametrize("rest", ["", "/data", "/data/train.tfrecords"])
def test_a_missing_bucket_is_named_and_never_made(s3, rest):
    url = f"s3://no-bucket{rest}"

    for call in (tm.Records, tm.verify, tm.read_data_sets, tm.convert):
        with pytest.raises(OSError, match=r"s3://no-bucket.*no such bucket"):
            call(url)
    assert servers.send(s3.port, "HEAD", "/no-bucket")[0] == 404


@pytest.mark.parametrize(
    "url",
    [
        "http://me:hush@127.0.0.1:9/a.tfrecords",
        "http://me:hu/sh@127.0.0.1:9/a.tfrecords",
        "http://hush@127.0.0.1:9/a.tfrecords",
        "http://127.0.0.1:9/a.tfrecords?token=hush",
        "http://127.0.0.1:9/a.tfrecords?user=a@hush",
        "s3://key:hu/sh@bucket/a.tfrecords",
    ],
)
def test_a_secret_in_a_url_is_refused_and_not_repeated(s3, url):
    with pytest.raises(ValueError, match="driver's own settings") as caught:
        tm.Records(url)

    assert "hu" not in str(caught.value)


def test_a_web_servers_credentials_come_from_the_drivers_settings(serve, path, monkeypatch):
    write_numbered(path, 3)
    web = serve(path.parent)
    web.fault = lambda request: None if request.headers.get("Authorization") == "Bearer a" else 401
    settings = {"client_kwargs": {"headers": {"Authorization": "Bearer a"}}}
    monkeypatch.setitem(fsspec.config.conf, "http", settings)

    assert len(list(tm.Records(f"{web.url}/train.tfrecords"))) == 3


def test_nothing_is_written_to_a_web_server(serve, tmp_path):
    web = serve(tmp_path)

    for call in (tm.convert, lambda url: write_numbered(f"{url}/a.tfrecords", 2)):
        with pytest.raises(PermissionError, match="can only be read"):
            call(f"{web.url}/data")
    assert web.requests == []


def test_a_failed_request_is_not_skipped_as_a_bad_image(serve, tmp_path):
    web = serve(photos(tmp_path / "pets", ["cat", "dog"]), ranges=False)
    web.fault = lambda r: 500 if r.method == "GET" and r.path == "/dog/3.png" else None

    with pytest.raises(OSError, match=r"dog/3\.png.*500"):
        tm.convert(tmp_path / "out", web.url, skip_bad=True)


@pytest.mark.parametrize("limit", ["1GB", "0"])
def test_another_shard_of_the_same_size_is_an_error(memory, monkeypatch, cache, limit):
    monkeypatch.setenv("TFRECORD_MNIST_CACHE_LIMIT", limit)
    for name, label in {"a": 1, "b": 2}.items():
        tm.write_images(f"{memory}/{name}.tfrecords", numbered_images(9), np.full(9, label))
    storage.duplicate(f"{memory}/b.tfrecords", path := f"{memory}/a.tfrecords")

    for read in (lambda: tm.Records(path)[0], lambda: list(tm.Loader(path))):
        with pytest.raises(tm.DataError, match=f"{path}.*other records"):
            read()
    assert not list(cache.glob("shards/*.shard"))


@pytest.mark.parametrize("store", ["web"], indirect=True)
def test_a_wrong_bit_on_the_way_is_an_error_and_is_not_kept(store):
    records = tm.Records(store.path)
    store.fault = lambda request: "flip"

    with pytest.raises(tm.DataError, match=store.url):
        records[0]
    store.reset()
    assert records[0]["label"] == 0


@pytest.mark.parametrize("num_shards", [2, 3])
def test_a_set_that_is_replaced_gives_its_old_records_or_an_error(memory, num_shards):
    write_numbered(path := f"{memory}/a.tfrecords", 20, num_shards=2)
    records = tm.Records(path)
    assert records[0]["label"] == 0
    tm.write_images(path, numbered_images(20), np.full(20, 99), num_shards=num_shards)

    assert records[1]["label"] == 1
    with pytest.raises(tm.DataError, match="changed while it was being read"):
        records[15]
    assert tm.Records(path)[1]["label"] == 99


@pytest.mark.parametrize("status", [401, 403, 404])
def test_a_class_folder_that_cannot_be_listed_is_an_error(serve, tmp_path, status):
    web = serve(photos(tmp_path / "pets", ["cat", "dog", "fox"]), ranges=False)
    web.fault = lambda request: status if request.path == "/dog/" else None

    with pytest.raises(OSError, match=r"cannot be listed.*/dog/"):
        tm.convert(tmp_path / "out", web.url)


def test_names_on_a_web_server_may_have_any_characters(serve, tmp_path):
    names = ["a%20b", "c+d #1?", "é"]
    web = serve(photos(tmp_path / "pets", names, range(2)), ranges=False)

    assert tm.convert(tmp_path / "out", web.url).class_counts == dict.fromkeys(names, 2)


def test_a_site_that_answers_with_a_page_for_what_it_lacks_is_read(serve, path):
    write_numbered(path, 6, num_shards=2)
    (path.parent / "page.html").write_text("<html>Not here</html>")
    web = serve(path.parent)

    def to_the_page(request):
        if not (path.parent / request.path[1:]).is_file():
            request.path = "/page.html"

    web.fault = to_the_page

    assert len(list(tm.Records(f"{web.url}/train.tfrecords"))) == 6
    with pytest.raises(OSError, match="web page"):
        tm.Records(f"{web.url}/other.tfrecords")


@pytest.mark.parametrize("store", ["web"], indirect=True)
def test_a_web_set_that_lacks_a_shard_is_named_and_repaired(store, tmp_path):
    (tmp_path / "train-00001-of-00002.tfrecords").unlink()

    with pytest.raises(tm.DataError, match=r"00001-of-00002\.tfrecords is missing"):
        tm.Records(store.path)[:]
    assert tm.repair(store.path, tmp_path / "new/train.tfrecords").lost == 10


def test_an_error_ends_the_other_downloads(memory, monkeypatch):
    write_numbered(path := f"{memory}/a.tfrecords", 20, num_shards=2)
    loader, stalled, over = tm.Loader(path), threading.Event(), threading.Event()
    answers = []

    def read_range(url, start, stop):
        if "00000-of" in url:
            stalled.wait()
            raise PermissionError(url)
        stalled.set()
        answers.append(over.wait(30))

    monkeypatch.setattr(driver, "read_range", read_range)
    with pytest.raises(PermissionError):
        list(loader)

    assert answers == []
    over.set()
