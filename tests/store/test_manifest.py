import base64
import json

import pytest

import tfrecord_mnist as tm
from tfrecord_mnist import limits
from tfrecord_mnist.store import manifest

from damage import flipped
from helpers import write_numbered


@pytest.fixture
def described(path):
    """The manifest of four numbered images."""
    write_numbered(path, 4, class_names=["a", "b"], compression="gzip")
    return path.with_name("_train.manifest.json")


def rewrite(described, change):
    """Changes a manifest, and gives it a good checksum again."""
    content = json.loads(described.read_text())
    del content["checksum"]
    change(content)
    described.write_text(json.dumps({**content, "checksum": manifest._checksum(content)}))


def test_a_newer_version_asks_for_an_upgrade(path, described):
    described.write_text('{"version": 3, "anything": []}')

    for call in (tm.Records, tm.verify, tm.inspect, tm.index):
        with pytest.raises(tm.DataError, match=r"format version 3.*Upgrade tfrecord_mnist"):
            call(path)


def test_a_flipped_bit_is_refused_or_changes_only_class_names(described):
    data = described.read_bytes()
    valid = manifest.loads(data, "m")

    for at in range(len(data)):
        try:
            loaded = manifest.loads(flipped(data, at, at % 8), "m")
        except tm.DataError:
            continue
        assert (loaded.shards, loaded.survey) == (valid.shards, valid.survey)


def test_class_names_can_be_edited_by_hand(path, described):
    described.write_text(described.read_text().replace('"b"', '"bee"'))

    assert tm.Records(path).info.class_names == {0: "a", 1: "bee"}


@pytest.mark.parametrize(
    "text", ["", "[]", "{}", '{"version": "1"}', "[" * 100_000, "\udcff"], ids=len
)
def test_text_that_is_no_manifest_is_refused(path, described, text):
    described.write_text(text, errors="surrogateescape")

    with pytest.raises(tm.DataError, match="not a valid manifest"):
        tm.Records(path)


@pytest.mark.parametrize(
    "change",
    [
        lambda m: m.update(version=0),
        lambda m: m["shards"][0].update(name="../train.tfrecords"),
        lambda m: m["shards"][0].update(records=5),
        lambda m: m["shards"][0].update(record_bytes=None, stream_bytes=2**40),
        lambda m: (m["shards"].extend(m["shards"]), m["survey"].update(count=8)),
        lambda m: (m["shards"].clear(), m["survey"].update(count=0)),
        lambda m: m["survey"]["features"]["image_raw"].update(shape=[2**20, 2**20, 1]),
        lambda m: m["survey"]["features"]["label"].update(dtype="object"),
        lambda m: m.update(version=1),
        lambda m: m["shards"][0].pop("blocks"),
        lambda m: (m["shards"][0].pop("blocks"), m["shards"][0].pop("window")),
        lambda m: m["shards"][0].update(window=7),
        lambda m: m["shards"][0].update(blocks=""),
        lambda m: m["shards"][0].update(blocks="AAAA"),
        lambda m: m["shards"][0].update(blocks="not base64"),
        lambda m: m["shards"][0].update(blocks=m["shards"][0]["blocks"] * 2),
        lambda m: m["survey"].update(structure=None),
        lambda m: m["survey"]["places"].update(label=[3, 1]),
        lambda m: m["survey"]["places"].update(label=[20, 2**20]),
        lambda m: m["survey"]["places"].update(label=[20, -1]),
        lambda m: m["survey"]["tallies"]["label"]["counts"].update({"0": -9}),
    ],
)
def test_impossible_claims_are_refused_despite_a_good_checksum(path, described, change):
    rewrite(described, change)

    with pytest.raises(tm.DataError, match="not a valid manifest"):
        tm.Records(path)


@pytest.mark.parametrize(
    "claim", [{"sequence": True}, {"shape": [None, 5]}, {"shape": [None, None]}, {"dtype": "str"}]
)
def test_a_feature_that_the_records_contradict_is_refused(path, described, claim):
    feature = {"kind": "bytes", "dtype": "uint8", "shape": [None]} | claim
    rewrite(described, lambda m: m["survey"]["features"].update(image_raw=feature))

    with pytest.raises(tm.DataError, match="'image_raw' is not as the manifest describes"):
        tm.Records(path)[:]


def test_a_manifest_past_the_limit_is_refused(path, described, monkeypatch):
    monkeypatch.setattr(limits, "MAX_MANIFEST_BYTES", 100)

    with pytest.raises(tm.DataError, match="limit of 100 bytes"):
        tm.Records(path)
    with pytest.raises(ValueError, match="limit of 100 bytes"):
        write_numbered(path.with_name("new"), 1)


@pytest.mark.parametrize("at", [8, 16], ids=["framed", "payloads"])
def test_verify_and_index_check_both_fingerprints(path, described, at):
    def change(content):
        shard = content["shards"][0]
        shard["blocks"] = base64.b64encode(flipped(base64.b64decode(shard["blocks"]), at)).decode()

    rewrite(described, change)

    assert "other records" in str(tm.verify(path).problems[0])
    with pytest.raises(tm.DataError, match="other records"):
        tm.index(path)


def test_splits_with_similar_names_keep_their_own_manifests(tmp_path):
    splits = ["a", "a.", "a.b.c", "a.b-c", "a.tfrecords"]
    for count, split in enumerate(splits, 1):
        write_numbered(tmp_path / split, count)

    assert [len(tm.Records(tmp_path / split)) for split in splits] == [1, 2, 3, 4, 5]
