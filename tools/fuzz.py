"""Fuzzes one of the package's parsers with atheris (`pip install atheris`).

    python tools/fuzz.py framing -max_total_time=180
    python tools/fuzz.py decoder crash-1234abcd      # repeats a finding

Further arguments go to libFuzzer. A target may raise DataError; any other exception, or a broken
assertion, is a finding. Checksums would stop most inputs at the door, so the targets add them.
"""

import base64
import contextlib
import gzip
import io
import json
import random
import struct
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

import atheris
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

with atheris.instrument_imports(include=["tfrecord_mnist"]):
    from tfrecord_mnist.check import damaged_compression, salvage
    from tfrecord_mnist.errors import DataError
    from tfrecord_mnist.format import decoding, framing, protos, values
    from tfrecord_mnist.format.strings import Strings
    from tfrecord_mnist.read.records import Records
    from tfrecord_mnist.sources import (  # noqa: F401
        archives,
        base,
        csv_files,
        csv_text,
        idx,
        image_files,
        image_pairs,
        image_targets,
        label_joins,
        npz,
        parquet,
    )
    from tfrecord_mnist.store import fingerprints, manifest, names, scanning
    from tfrecord_mnist.store.survey import Survey
    from tfrecord_mnist.write.values import write_features, write_images

# Parts one input into several payloads or files.
SEPARATOR = b"\xfe\xed"


def _framed(payloads: list[bytes]) -> framing.Block:
    return framing.frame([Strings.of(payloads)])


def _samples(folder: Path) -> list[Path]:
    images, features = folder / "images.tfrecords", folder / "features.tfrecords"
    write_images(images, np.zeros((3, 2, 2), np.uint8), [0, 1, 300], class_names=["a", "b"])
    rows = [np.ones((1, 2), np.uint8), np.ones((2, 3), np.uint8)]
    write_features(features, {"f": [[0.1], []], "m": rows, "n": [-1, None], "s": ["é", "bc"]})
    alike = folder / "alike.tfrecords"  # Its manifest has places.
    write_images(alike, np.zeros((3, 2, 2), np.uint8), [0, 1, 2])
    return [images, features, alike]


def _payloads(path: Path) -> list[bytes]:
    records = Records(path)
    return [records.raw(row) for row in range(len(records))]


def fuzz_framing(data: bytes, folder: Path) -> None:
    """The strict reader and the salvaging one agree, and the latter accounts for every byte."""
    # Parts that begin with an odd byte are framed; the rest are damage between them.
    parts = data[1:].split(SEPARATOR)
    stream = b"".join(_framed([p]).data.tobytes() if p and p[0] & 1 else p for p in parts)
    if data and data[0] & 1:
        stream = stream[: len(stream) - data[0] // 2]
    path = folder / "fuzzed"
    path.write_bytes(stream)
    found = list(salvage.walk(str(path)))
    blocks = [each for each in found if isinstance(each, framing.Block)]
    stretches = [each for each in found if isinstance(each, salvage.Stretch)]
    assert all(framing.first_damaged(block) is None for block in blocks)
    if damaged_compression.likely_compression(str(path)) is None:
        kept, lost = sum(len(b.data) for b in blocks), sum(each.length for each in stretches)
        assert kept + lost == len(stream)
        try:
            list(framing.read_blocks(io.BytesIO(stream), "fuzzed"))
        except DataError:
            assert stretches
        else:
            assert not stretches
    scanning.scan(str(path))


def _plain(columns):
    return columns and {
        key: (c.kind, repr(c.values.tolist()), c.counts.tolist()) for key, c in columns.items()
    }


def fuzz_decoder(data: bytes, folder: Path) -> None:
    """The block decoder agrees with protobuf, and any part of a set can be turned into values."""
    parts = data.split(SEPARATOR)[:4]
    assert _plain(decoding.decode(_framed(parts * 16))) == _plain(protos.decode(parts * 16))
    alone, survey = [decoding.decode(_framed([part] * 16)) for part in parts], Survey()
    for part, columns in zip(parts, alone, strict=True):
        assert _plain(columns) == _plain(protos.decode([part] * 16))
        survey.add(Survey.of(columns, 16))
    if survey.examples and all(each.kind != "mixed" for each in survey.features.values()):
        try:
            for columns in alone:
                values.Values(columns, survey.features, 16).batch()
            examples = values.Values(protos.decode(parts), survey.features, len(parts)).singly()
        except DataError as error:
            raise AssertionError("valid records were refused") from error
        for part, example in zip(parts, examples, strict=True):
            if (alone := values.OneRecord(survey.features)(part)) is not None:
                assert repr(alone) == repr(example)


def fuzz_idx(data: bytes, folder: Path) -> None:
    """A pair of IDX files opens and reads to its end, or is refused."""
    images, _, labels = data.partition(SEPARATOR)
    (folder / "train-images-idx3-ubyte").write_bytes(images)
    (folder / "train-labels-idx1-ubyte").write_bytes(labels)
    source = idx.open_folder(str(folder))
    for split in source.splits.values() if source else ():
        assert len(split) <= 2000 * len(data)
        if len(split):
            split.take(np.arange(len(split)))


def _read_whole(kind, path: Path, data: bytes) -> None:
    """Every row can be read, and is the same when the rows are asked for backwards."""
    path.write_bytes(data)
    for split in kind.open_source(base.Request("fuzzed", [str(path)])).splits.values():
        if len(rows := np.arange(min(len(split), 50))):
            assert split.classes is None or len(split.classes.codes) == len(split)
            forth, back = split.take(rows), split.take(rows[::-1])
            for key in forth if isinstance(forth, dict) else ():
                assert list(map(str, forth[key])) == list(map(str, back[key][::-1]))


def fuzz_csv(data: bytes, folder: Path) -> None:
    """A table converts or is refused, and its columns are equally long."""
    with contextlib.suppress(DataError):
        columns, _ = csv_text.read_text_columns(data, "fuzzed", header=len(data) % 2 == 0)
        assert len(set(map(len, columns.values()))) == 1
    _read_whole(csv_files, folder / "fuzzed.csv", data)


def fuzz_parquet(data: bytes, folder: Path) -> None:
    _read_whole(parquet, folder / "fuzzed.parquet", data)


def fuzz_npy(data: bytes, folder: Path) -> None:
    _read_whole(npz, folder / "fuzzed.npy", data)


def _table_seeds(target: str) -> list[bytes]:
    file = io.BytesIO()
    if target == "npy":
        np.save(file, np.zeros((2, 2, 2)))
    elif target == "parquet":
        table = pa.table({"label": [1, None], "s": ["é", ""], "l": [[{"x": 0.5}], []]})
        pq.write_table(table, file, compression="none", write_statistics=False, store_schema=False)
    else:
        pixels = b"label,pixel0,pixel1,pixel2,pixel3,usage\n1,0,2,3.0,4,test\n"
        table = b'Title\n\n;a;label\r\n0;"x\n""y";1,5\r\n1; z ;2e3\r\n2;Total;7\n'
        return [pixels, table, b'a\tb\n1\t"c\n', b"1 2\n3  4\n", "a\n1\n\n2".encode("utf-16")]
    return [file.getvalue()]


def fuzz_manifest(data: bytes, folder: Path) -> None:
    """Whatever a manifest with a good checksum says, the set is read or refused."""
    with contextlib.suppress(ValueError, RecursionError, AttributeError):
        content = {key: value for key, value in json.loads(data).items() if key != "checksum"}
        data = json.dumps({**content, "checksum": manifest._checksum(content)}).encode()
    described = manifest.loads(data, "fuzzed")
    assert manifest.loads(manifest.dumps(described), "again") == described
    for shard in described.shards:
        if (table := shard.block_table()) is not None:
            assert (table["records"].sum(), table["bytes"].sum()) == (
                shard.records,
                shard.stream_bytes,
            )
    for split in {shard.name for shard in described.shards} & {p.name for p in folder.iterdir()}:
        (folder / names.manifest_name(split)).write_bytes(data)
        records = Records(folder / split)
        list(records)
        for row in range(min(len(records), 3)):
            records[row]
        list(records.batches(2, subset=slice(1, None), preload=True) if len(records) > 1 else ())
        list(records.batches(2))


def _zipped(files: dict[str, bytes]) -> bytes:
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def _found(path: Path, skip_bad: bool) -> dict:
    asked = image_targets.Asked.checked(None, None, None, None, None, None)
    return image_targets.find([str(path)], asked, image_files.Account(skip_bad))[1]


def fuzz_archive(data: bytes, folder: Path) -> None:
    """An archive is refused, or has only names within it and members of the size it states."""
    (folder / "a.zip").write_bytes(data)
    archive = archives.Archive(str(folder / "a.zip"))
    for name in archive.names.tolist():
        assert not name.startswith(b"/") and b".." not in name.split(b"/")
    for member in archive.members(archive.names, b""):
        with contextlib.suppress(DataError):
            assert len(image_files.read(member)) == member.size


def fuzz_layout(data: bytes, folder: Path) -> None:
    """Whatever the names in an archive, no image is converted twice, or is another's mask."""
    listed = set(data.decode(errors="replace").replace("\0", "").split()[:30])
    (folder / "a.zip").write_bytes(_zipped(dict.fromkeys(sorted(listed), b"")))
    splits = _found(folder / "a.zip", skip_bad=True).values()
    parts = [part for each in splits for part in (each.names, each.masks) if part is not None]
    used = [name for part in parts for name in part.tolist()]
    assert len(used) == len(set(used)) <= len(listed)


def fuzz_boxes(data: bytes, folder: Path) -> None:
    """A box file is refused, or gives one finite box of one width for each line with a number."""
    boxes = np.array(image_pairs.parse_boxes(data, "fuzzed"), np.float32)
    assert not len(boxes) or (boxes.shape[1] in (5, 6) and np.isfinite(boxes).all())
    if data.isascii():
        assert len(boxes) == sum(any(map(str.isdigit, line)) for line in data.decode().splitlines())


def fuzz_labels(data: bytes, folder: Path) -> None:
    """Any tables beside four images are refused, or account for each with a finite label."""
    images = ["images/a.png", "images/b.png", "images/1.png", "test/1.png"]
    tables = dict(zip(["labels.csv", "test.txt"], data[1:].split(SEPARATOR), strict=False))
    (folder / "a.zip").write_bytes(_zipped(dict.fromkeys(images, b"") | tables))
    skip_bad = bool(data[:1] and data[0] & 1)
    splits = _found(folder / "a.zip", skip_bad).values()
    assert skip_bad or sum(map(len, splits)) == len(images)
    for each in splits:
        assert each.labels is None or np.isfinite(each.labels).all()


def _image_seeds(target: str) -> list[bytes]:
    if target == "archive":
        with tarfile.open(fileobj=(tar := io.BytesIO()), mode="w") as archive:
            archive.addfile(tarfile.TarInfo("é/1.png"))
        return [_zipped({"a/1.png": b"x" * 50, "é/": b"", "b": b"1"}), tar.getvalue()[:2048]]
    if target == "layout":
        return [
            b"w/seg_train/a/1.png w/seg_train/b/c/1.png w/seg_test/a/1.png w/class_names.json",
            b"images/val/1.png masks/val/1_mask.png labels/val/1.txt classes.txt",
            b"train/cat.0.png train/dog.0.png test/1.png x.csv",
            b"0_a/train_0_0.png 1_b/train_1_1.png",
        ]
    if target == "boxes":
        return [b"0 .5 0.5 1e-1 1\r\n\n2\t0,5 1 1 1", b"1,2,3,4,5,6"]
    return [
        b"\0file,label,split\na,x,train\nb.png,y,val\nimages/1,x,train" + SEPARATOR + b"test/1 x",
        b"\1id;p;q\na;0;1\nb;1;1\nc;0;0",
        b"\1a.png,1.5\nb.png,NA\nb.png,2",
    ]


def _places(node):
    """Yields every container in some JSON, with each of its keys."""
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from _places(node[key])


def _with_other_blocks(packed: str, chance: random.Random) -> str:
    """Changes one number in a block table, or repeats or drops a row."""
    table = np.frombuffer(base64.b64decode(packed), fingerprints.STORED).copy()
    if chance.random() < 0.3:
        table = table.repeat(chance.choice([0, 2]))
    else:
        chance.choice(table)[chance.choice(table.dtype.names)] = chance.choice([0, 1, 2, 2**32 - 1])
    return base64.b64encode(table.tobytes()).decode()


def mutate_json(data: bytes, max_size: int, seed: int) -> bytes:
    """Mostly changes one value, since changed bytes seldom leave valid JSON."""
    chance = random.Random(seed)
    with contextlib.suppress(ValueError, TypeError, IndexError, RecursionError):
        content = json.loads(data)
        places = list(_places(content))
        (node, key), (other, other_key) = chance.choice(places), chance.choice(places)
        if chance.random() < 0.9:
            odd = [None, True, 0, 1, 2, -1, 2**31, 2**61, 2**70, [], [None], [0, 2**61], [1] * 70]
            odd += ["", "\ud800", "bytes", "float", "none", "uint8", "float64", "str", "gzip"]
            value = chance.choice([chance.choice(odd), json.loads(json.dumps(other[other_key]))])
            if key == "blocks" and chance.random() < 0.8:
                value = _with_other_blocks(node[key], chance)
            elif isinstance(node, dict) and chance.random() < 0.3:
                key = chance.choice(["optional", "sequence", "shape_from", "label", "0", other_key])
            node[key] = value
            return json.dumps(content, separators=(",", ":")).encode()[:max_size]
    return atheris.Mutate(data, max_size)


def _seeds(target: str, folder: Path) -> list[bytes]:
    if target in ("csv", "parquet", "npy"):
        return _table_seeds(target)
    if target in ("archive", "layout", "boxes", "labels"):
        return _image_seeds(target)
    if target == "idx":
        images = struct.pack(">4I", 0x803, 2, 2, 2) + bytes(8)
        labels = struct.pack(">2I", 0x801, 2) + bytes(2)
        wide = struct.pack(">3I", 0xC02, 2, 2) + bytes(16)
        pairs = [(images, labels), (images, wide), (gzip.compress(images), gzip.compress(labels))]
        return [SEPARATOR.join(pair) for pair in pairs]
    paths = _samples(folder)
    if target == "manifest":
        texts = [(folder / names.manifest_name(path.name)).read_bytes() for path in paths]
        contents = [json.loads(text) for text in texts]
        old = json.loads(texts[0]) | {"version": 1}
        del old["shards"][0]["window"], old["shards"][0]["blocks"]
        return [json.dumps(each, separators=(",", ":")).encode() for each in [*contents, old]]
    if target == "decoder":
        sequence = bytes.fromhex("12150a130a0173120e0a051a030a01020a051a030a0103")
        no_kind = bytes.fromhex("0a070a050a01731200")
        return [SEPARATOR.join(each) for each in [*map(_payloads, paths), [sequence, no_kind]]]
    plain = [path.read_bytes() for path in paths]
    return [b"\0" + each for each in [*plain, b"\1" + plain[0] + SEPARATOR + b"\1"]]


TARGETS = {
    "framing": fuzz_framing,
    "decoder": fuzz_decoder,
    "idx": fuzz_idx,
    "csv": fuzz_csv,
    "parquet": fuzz_parquet,
    "npy": fuzz_npy,
    "manifest": fuzz_manifest,
    "archive": fuzz_archive,
    "layout": fuzz_layout,
    "boxes": fuzz_boxes,
    "labels": fuzz_labels,
}


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1] not in TARGETS:
        sys.exit(f"{__doc__}\nTargets: {', '.join(TARGETS)}")
    target, arguments = sys.argv[1], sys.argv[2:]
    # libFuzzer ends the process itself, so the folder is left to the system to clear.
    folder = Path(tempfile.mkdtemp(prefix="fuzz-"))
    corpus = folder / "corpus"
    corpus.mkdir()
    for number, seed in enumerate(_seeds(target, folder)):
        (corpus / f"seed-{number}").write_bytes(seed)

    def run(data: bytes) -> None:
        with contextlib.suppress(DataError):
            TARGETS[target](data, folder)

    replaying = any(not argument.startswith("-") for argument in arguments)
    # Atheris itself grows with every run, so the tight limit is on single allocations.
    limits = ["-timeout=20", "-malloc_limit_mb=256", "-rss_limit_mb=6000"]
    mutator = {"custom_mutator": mutate_json} if target == "manifest" else {}
    inputs = [] if replaying else [str(corpus)]
    atheris.Setup([sys.argv[0], *limits, *arguments, *inputs], run, **mutator)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
