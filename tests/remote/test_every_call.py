"""Every call takes URLs, and gives what it gives for local files."""

import gzip
import shutil
import struct
import sys
from pathlib import Path

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfrecord_mnist as tm
from tfrecord_mnist import storage

from helpers import numbered_images, photos, run_command, tf_write, write_numbered, write_stripes

FIXTURES = Path(__file__).parents[1] / "fixtures"


def upload(local, url):
    for path in local.rglob("*"):
        if path.is_file():
            storage.write_bytes(f"{url}/{path.relative_to(local)}", path.read_bytes())


def files_at(folder):
    return {
        name: storage.read_bytes(f"{folder}/{name}") for name in storage.list_folder(str(folder))
    }


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_a_split_is_written_replaced_and_read(folder, tmp_path, compression):
    path, options = f"{folder}/train.tfrecords", {"num_shards": 2, "compression": compression}
    write_numbered(path, 10, num_shards=4)
    images = write_numbered(path, 300, **options)
    write_numbered(tmp_path / "train.tfrecords", 300, **options)

    assert files_at(folder) == files_at(tmp_path)
    for files in (path, folder, folder + "/", f"{folder}/train-*"):
        np.testing.assert_array_equal(tm.Records(files)[[200, 3]]["image_raw"], images[[200, 3]])
    assert tm.verify(folder).ok
    assert tm.Records(path)[7]["label"] == 7

    storage.remove(f"{folder}/train-00001-of-00002.tfrecords")
    with pytest.raises(tm.DataError, match=r"train-00001-of-00002\.tfrecords is missing"):
        tm.Records(path)
    with pytest.raises(FileNotFoundError, match="other"):
        tm.Records(f"{folder}/other*")


@pytest.mark.parametrize("preload", [True, False])
def test_all_readers_give_the_batches_of_a_local_set(memory, path, preload):
    def batches(path):
        options = {"seed": 3, "preload": preload}
        return [
            [labels.tolist() for _, labels in tm.Loader(path, 50, **options)],
            [each["label"].tolist() for each in tm.Records(path).batches(50, **options)],
            [labels.numpy().tolist() for _, labels in tm.input_fn(path, 50, **options)],
            [each["label"].numpy().tolist() for each in tm.read_features(path, 50, **options)],
        ]

    write_numbered(path, 300, num_shards=3)
    upload(path.parent, memory)

    assert batches(f"{memory}/train.tfrecords") == batches(path)


def test_patterns_reach_into_folders(memory):
    for name in ("a/x", "b/x", "b/deep/x", "c/y"):
        write_numbered(f"{memory}/{name}.tfrecords", 2)

    assert len(tm.Records(f"{memory}/*/x.tfrecords")) == 4
    assert len(tm.Records(f"{memory}/**/x.tfrecords")) == 6
    assert len(tm.Records(f"{memory}/[ab]/**")) == 6


@pytest.mark.parametrize("limit", ["1GB", "0"])
@pytest.mark.parametrize("name", ["plain", "gzip", "sharded", "features"])
@pytest.mark.parametrize("version", ["version_1", "version_2"])
def test_stored_sets_are_read_with_or_without_room(memory, monkeypatch, version, name, limit):
    monkeypatch.setenv("TFRECORD_MNIST_CACHE_LIMIT", limit)
    upload(FIXTURES / version, memory)
    local, remote = (tm.Records(f"{at}/{name}.tfrecords") for at in (FIXTURES / version, memory))

    assert [remote.raw(i) for i in (2, 0, 1)] == [local.raw(i) for i in (2, 0, 1)]
    np.testing.assert_equal(next(remote.batches(3)), next(local.batches(3)))


def test_an_older_set_streams_from_the_cache(memory):
    upload(FIXTURES / "version_1", memory)

    [(_, labels)] = tm.input_fn(f"{memory}/sharded.tfrecords", shuffle=False, preload=False)

    assert labels.numpy().tolist() == [0, 1, 2, 1, 100]


def write_source(kind, folder):
    images, labels = numbered_images(30, (4, 4)), np.arange(30, dtype=np.uint8) % 3
    if kind in ("csv", "csv.gz"):
        text = "".join(["size,label\n", *(f"{i / 2},{i % 3}\n" for i in range(30))]).encode()
        (folder / f"train.{kind}").write_bytes(gzip.compress(text) if "gz" in kind else text)
    elif kind == "idx":
        heads = struct.pack(">4I", 2051, 30, 4, 4), struct.pack(">2I", 2049, 30)
        (folder / "train-images-idx3-ubyte").write_bytes(heads[0] + images.tobytes())
        (folder / "train-labels-idx1-ubyte").write_bytes(heads[1] + labels.tobytes())
    elif kind == "npz":
        np.savez(folder / "data.npz", x=images, y=labels)
    elif kind == "npy":
        np.save(folder / "x_train.npy", images)
        np.save(folder / "y_train.npy", labels)
    elif kind == "parquet":
        pq.write_table(pa.table({"a": np.arange(30), "label": labels}), folder / "train.parquet")
    elif kind == "tfrecords":
        tf_write(folder / "train.tfrecord", [{"label": i % 3, "x": float(i)} for i in range(30)])
    elif kind == "table":
        photos(folder, ["images"])
        rows = "".join(f"{i}.png,{'ab'[i % 2]}\n" for i in range(10))
        (folder / "labels.csv").write_text(f"file,label\n{rows}")
    else:
        photos(folder / "pets", ["cat", "big dog"], side=None)
        if kind != "folder":
            shutil.make_archive(str(folder / "pets"), kind, folder / "pets")
            shutil.rmtree(folder / "pets")


KINDS = ["csv", "csv.gz", "idx", "npz", "npy", "parquet", "tfrecords", "table", "folder", "zip"]


@pytest.mark.parametrize("store", ["s3", "web"])
@pytest.mark.parametrize("kind", [*KINDS, "gztar"])
def test_each_kind_of_source_converts_as_a_local_one(request, tmp_path, serve, kind, store):
    (source := tmp_path / "source").mkdir()
    write_source(kind, source)
    if store == "s3":
        upload(source, url := request.getfixturevalue("s3").bucket + "/source")
    else:
        url = serve(tmp_path, ranges=False).url + "/source"

    tm.convert(tmp_path / "local", source, shuffle=True)
    tm.convert(tmp_path / "remote", url, shuffle=True)

    assert files_at(tmp_path / "remote") == files_at(tmp_path / "local")


def test_a_file_url_is_a_local_path(tmp_path):
    (source := tmp_path / "my data").mkdir()
    write_source("csv", source)

    result = tm.convert(f"file://{tmp_path}/out", (source / "train.csv").as_uri())

    assert result.splits["train"].path == str(tmp_path / "out/train.tfrecords")


def test_a_table_of_labels_may_lie_elsewhere(memory, tmp_path):
    write_source("table", tmp_path)
    upload(tmp_path, memory)

    for number, (images, table) in enumerate([(memory, tmp_path), (tmp_path, memory)]):
        found = tm.convert(f"{memory}-{number}", f"{images}/images", labels=f"{table}/labels.csv")
        assert found.class_counts == {"a": 5, "b": 5}


def test_appending_exporting_and_previewing(folder, tmp_path):
    tm.convert(folder, photos(tmp_path / "first", ["cat", "dog"]), validation_size=0)
    tm.convert(folder, photos(tmp_path / "more", ["cat", "dog"], range(10, 13)), append=True)
    tm.export(folder, f"{folder} out")
    tm.inspect(folder, preview=f"{folder} out.png", audit=True)

    assert len(tm.Records(folder)) == 26 and tm.verify(folder).ok
    assert len(storage.list_folder(f"{folder} out/0_cat")) == 13
    assert storage.read_bytes(f"{folder} out.png").startswith(b"\x89PNG")
    with pytest.raises(FileExistsError, match="already holds"):
        tm.export(folder, f"{folder} out")


def test_verifying_repairing_and_indexing(folder, path):
    data = bytearray(tf_write(path, [{"label": i} for i in range(100)]).read_bytes())
    storage.write_bytes(f"{folder}/good.tfrecords", bytes(data))
    data[len(data) // 2 + 14] ^= 1
    storage.write_bytes(f"{folder}/bad.tfrecords", bytes(data))

    assert [problem.path for problem in tm.verify(folder).problems] == [f"{folder}/bad.tfrecords"]
    assert tm.repair(f"{folder}/bad.tfrecords", f"{folder}/new/").kept == 99
    assert tm.index(f"{folder}/good.tfrecords")[0].written
    assert tm.verify([f"{folder}/good.tfrecords", f"{folder}/new"]).without_manifest == []


@pytest.mark.parametrize("options", [{"num_shards": 3}, {"engine": "tensorflow"}])
def test_a_stream_of_dicts_is_written(memory, options):
    rows = ({"ids": np.arange(i % 5)} for i in range(50))

    tm.write_features(f"{memory}/a.tfrecords", rows, **options)

    assert [len(each["ids"]) for each in tm.Records(memory)] == [i % 5 for i in range(50)]


def test_a_model_is_trained_saved_and_used(memory, tmp_path):
    tm.convert(memory, write_stripes(tmp_path))
    result = tm.train(memory, steps=2)
    tm.export(f"{memory}/validation.tfrecords", f"{memory}-images", flat=True)

    assert tm.evaluate(memory, f"{memory}/test.tfrecords").accuracy == result.test.accuracy
    assert len(list(tm.predict(memory, f"{memory}-images"))) == 41
    assert tm.read_data_sets(memory).test.num_examples == 131


def test_only_input_fn_loads_tensorflow(s3, tmp_path):
    write_source("csv", tmp_path)
    program = f"""
import sys, numpy as np, tfrecord_mnist as tm
from tfrecord_mnist.cli import convert
assert not convert.main(["--source", "{tmp_path}", "--directory", "{s3.bucket}/table"])
tm.write_images(path := "{s3.bucket}/a.tfrecords", np.zeros((9, 2, 2), np.uint8), np.arange(9))
print(len(list(tm.Records(path))), len(list(tm.Loader(path, 3))), tm.verify(path).ok)
print("tensorflow" in sys.modules)
"""
    run = run_command("python", "-c", program)

    assert (run.stdout.splitlines()[-2:], run.stderr) == (["9 3 True", "False"], "")


@pytest.mark.parametrize(
    ("scheme", "module", "extra"), [("s3", "s3fs", "s3"), ("gcs", "gcsfs", "gcs")]
)
def test_a_missing_driver_names_its_extra(monkeypatch, scheme, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.setattr(sys.modules["fsspec.registry"], "registry", {})

    with pytest.raises(ValueError, match=rf"pip install '\.\[{extra}\]'"):
        storage.absolute(f"{scheme}://bucket/data")  # This opens nothing.


def test_what_is_no_usable_url_is_refused():
    with pytest.raises(ValueError, match="memory://"):
        tm.Records("ram://data")
    with pytest.raises(ValueError, match="as a str"):
        tm.write_images(Path("memory://data/a.tfrecords"), numbered_images(2), None)


def test_tensorflow_streams_the_schemes_that_it_serves(cache, path):
    import tensorflow as tf
    from fsspec.implementations.memory import MemoryFileSystem

    class Ram(MemoryFileSystem):
        """Stands in for a store that both fsspec and TensorFlow can read."""

        def info(self, path, **options):
            return super().info(path.replace("ram://", "/"))

        def ls(self, path, **options):
            return super().ls(path.replace("ram://", "/"), **options)

        def cat_file(self, path, **options):
            return super().cat_file(path.replace("ram://", "/"), **options)

    write_numbered(path, 100, num_shards=2)
    upload(path.parent, "memory://both")
    for name, data in files_at(path.parent).items():
        tf.io.write_file(f"ram://both/{name}", data)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys.modules["fsspec.registry"], "registry", {**fsspec.registry, "ram": Ram})
        dataset = tm.input_fn("ram://both/train.tfrecords", 100, shuffle=False, preload=False)

    assert [labels.numpy().tolist() for _, labels in dataset] == [list(range(100))]
    assert not list(cache.glob("shards/*.shard"))
