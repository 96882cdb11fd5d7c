"""How many requests and bytes it takes to open and read a set, in a bucket or on a web server."""

import numpy as np
import pytest

import tfrecord_mnist as tm
from tfrecord_mnist import storage
from tfrecord_mnist.remote import reader

import servers
from helpers import numbered_images, write_numbered

SHAPE = (32, 32, 1)


def write_large(path, count=24_000, **options):
    """Writes some 25 MB, and returns their size."""
    labels = np.arange(count) % 100
    return tm.write_images(path, numbered_images(count, SHAPE), labels, **options).file_bytes


def test_over_a_thousand_shards_open_with_one_listing_and_the_manifest(s3, path):
    write_numbered(path, 1100, num_shards=1010)
    for file in path.parent.iterdir():
        servers.send(s3.port, "PUT", f"{s3.bucket[4:]}/data/{file.name}", file.read_bytes())

    records = tm.Records(f"{s3.bucket}/data/train.tfrecords")

    assert len(records.info.shards) == 1010
    assert [r.path.count("list-type") for r in s3.requests] == [1, 1, 0]  # Two pages.
    assert records[1099]["label"] == 1099
    for files in (f"{s3.bucket}/data", f"{s3.bucket}/data/train-*", list(records.info.shards)):
        s3.reset()
        assert len(tm.Records(files)) == 1100
        assert len(s3.requests) <= 5


@pytest.mark.parametrize("preload", [True, False])
@pytest.mark.parametrize("num_shards", [1, 40])
def test_a_first_epoch_fetches_the_set_once_and_later_ones_nothing(s3, num_shards, preload):
    size = write_large(path := f"{s3.bucket}/train.tfrecords", num_shards=num_shards)
    s3.reset()
    s3.delay = 0.02
    loader = tm.Loader(path, 1000, preload=preload)

    assert sum(len(labels) for _, labels in loader) == 24_000
    assert size <= s3.bytes_sent <= 1.01 * size
    assert len(s3.requests) <= num_shards + 6 and s3.most_at_once > 1

    s3.reset()
    assert sum(len(labels) for _, labels in loader) == 24_000
    assert s3.requests == []
    assert sum(len(labels) for _, labels in tm.Loader(path, 1000, preload=preload)) == 24_000
    assert len(s3.requests) == 2


def test_one_record_costs_a_block_and_a_shuffled_pass_little_more_than_the_set(serve, path):
    size = write_large(path)
    web = serve(path.parent)
    records = tm.Records(f"{web.url}/train.tfrecords")

    assert records[12_345]["label"] == 45
    assert web.bytes_sent < 1_300_000
    rows = np.random.default_rng(0).permutation(24_000)[:3000]
    assert [records[row]["label"] for row in rows] == (rows % 100).tolist()
    assert web.bytes_sent < 1.1 * size and len(web.requests) < 15


def test_records_of_varying_size_share_one_request_for_their_index(s3):
    rows = [{"ids": np.arange(i % 7)} for i in range(200)]
    tm.write_features(path := f"{s3.bucket}/a.tfrecords", rows, num_shards=20)
    s3.reset()

    batch = next(tm.Records(path).batches(200, preload=False))

    assert sorted(map(len, batch["ids"])) == sorted(i % 7 for i in range(200))
    assert sum("index" in request.path for request in s3.requests) == 1


def test_close_ranges_are_joined_and_others_fetched_at_once(serve, tmp_path):
    (tmp_path / "file").write_bytes(data := np.random.default_rng(0).bytes(5_000_000))
    web = serve(tmp_path)
    web.delay = 0.02
    starts = [4_000_000, 10, 500, 2_000_000, 30, 3_000_000, 4_999_990, 6_000_000]

    with storage.open_read(f"{web.url}/file", len(data)) as file:
        found = storage.read_spans(file, starts, [100] * 8)

    assert found == [data[start : start + 100] for start in starts]
    assert len(web.requests) == 5 and web.most_at_once > 1


@pytest.mark.parametrize("ranges", [True, False])
def test_a_url_reads_like_a_file(serve, tmp_path, monkeypatch, ranges):
    monkeypatch.setattr(reader, "REQUEST_BYTES", 100_000)
    random = np.random.default_rng(1)
    (tmp_path / "a #1.bin").write_bytes(random.bytes(1_000_000))
    url = f"{serve(tmp_path, ranges).url}/a #1.bin"

    with storage.open_read(url) as remote, open(tmp_path / "a #1.bin", "rb") as local:
        for _ in range(60):
            if random.random() < 0.3:
                assert remote.seek(at := random.integers(1_050_000)) == local.seek(at)
            size = int(10 ** random.uniform(0, 5.5))
            assert remote.read(size) == local.read(size)
        assert remote.read() == local.read()


@pytest.mark.parametrize("ranges", [True, False])
def test_a_web_server_needs_neither_ranges_nor_index_pages(serve, tmp_path, ranges):
    (folder := tmp_path / "my data").mkdir()
    images = write_numbered(folder / "train.tfrecords", 120, num_shards=40)
    web = serve(tmp_path, ranges)

    records = tm.Records(path := f"{web.url}/my%20data/train.tfrecords")

    assert len(web.requests) < 10
    np.testing.assert_array_equal(records[:]["image_raw"], images)
    assert tm.verify(path).ok
    (folder / "train-00007-of-00040.tfrecords").unlink()
    assert [each.path[-30:] for each in tm.verify(path).problems] == [
        "train-00007-of-00040.tfrecords"
    ]


def test_a_site_that_says_403_for_what_it_lacks_is_read(serve, tmp_path):
    counts = {"train": 9, "test": 4}
    for split, count in counts.items():
        write_numbered(tmp_path / f"{split}.tfrecords", count, num_shards=2)
    web = serve(tmp_path)
    web.fault = lambda request: None if (tmp_path / request.path[1:]).is_file() else 403

    assert len(list(tm.Records(f"{web.url}/train.tfrecords"))) == 9
    assert tm.read_data_sets(web.url, validation_size=0).test.num_examples == 4
    with pytest.raises(PermissionError, match="403"):
        tm.Records(f"{web.url}/other.tfrecords")
    with pytest.raises(OSError, match=web.url):
        tm.read_data_sets(f"{web.url}/other")


def test_without_a_cache_records_in_order_fetch_each_block_once(serve, path, monkeypatch):
    monkeypatch.setenv("TFRECORD_MNIST_CACHE_LIMIT", "0")
    size = write_large(path, 3000)
    web = serve(path.parent)
    records = tm.Records(f"{web.url}/train.tfrecords")

    assert [records[row]["label"] for row in range(0, 3000, 10)] == list(range(0, 100, 10)) * 30
    assert size <= web.bytes_sent < 1.01 * size


def test_a_server_without_ranges_sends_a_table_once_or_twice(serve, tmp_path):
    size = (tmp_path / "t.csv").write_text("a,label\n" + "".join(f"{i},1\n" for i in range(9999)))
    web = serve(tmp_path, ranges=False)

    tm.convert(tmp_path / "out", f"{web.url}/t.csv")

    assert web.bytes_sent < 2.1 * size
