"""A claim past a limit, or past the end of the file, is refused without being allocated."""

import gzip
import resource
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest

import tfrecord_mnist as tm
from tfrecord_mnist import limits
from tfrecord_mnist.format import framing

from damage import framed, stream
from helpers import image_file, run_command, tf_example

TRY_EVERYTHING = """
import pathlib, sys, tfrecord_mnist as tm

def refused(call, *arguments, **options):
    try:
        call(*arguments, **options)
    except tm.DataError as error:
        return str(error)
    sys.exit(f"{call.__name__} accepted {arguments}")

for path in pathlib.Path().glob("length*"):
    for call in (tm.Records, tm.inspect, tm.index):
        assert "record 1, at byte 21" in refused(call, path)
    assert tm.verify(path).problems[0].stretch.offset == 21
    assert tm.repair(path, "repaired/").kept == 2
assert "limit" in refused(tm.inspect, "image", preview="a.png")
refused(tm.inspect, "raw image", preview="a.png")
refused(tm.convert, "out", "idx")
print("done")
"""


def cap():
    resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))


def test_huge_claims_are_refused_under_a_cap_on_memory_and_time(tmp_path):
    for length in (2**31 - 1, 2**31, 2**40, 2**63, 2**64 - 1):
        data = framed(b"first") + framing.header(length) + framed(b"last")
        (tmp_path / f"length {length}").write_bytes(data)
        (tmp_path / f"length {length} gzip").write_bytes(gzip.compress(data))
    png = bytearray(image_file(np.zeros((1, 1, 3), np.uint8)))
    png[16:24] = struct.pack(">2I", 60_000, 60_000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    (tmp_path / "image").write_bytes(framed(tf_example({"image": bytes(png)})))
    raw = {"image_raw": b"x", "height": 2**31, "width": 2**31, "depth": 3}
    (tmp_path / "raw image").write_bytes(framed(tf_example(raw)))
    (tmp_path / "idx").mkdir()
    for name, header in [
        ("images-idx3", (0x803, 2**31, 999, 999)),
        ("labels-idx1", (0x801, 2**31)),
    ]:
        packed = struct.pack(f">{len(header)}I", *header)
        (tmp_path / "idx" / f"train-{name}-ubyte.gz").write_bytes(gzip.compress(packed))

    one_thread = {"OPENBLAS_NUM_THREADS": "1"}  # Each of them reserves address space.
    done = run_command("python", "-c", TRY_EVERYTHING, cwd=tmp_path, preexec_fn=cap, env=one_thread)

    assert done.stdout == "done\n", done.stderr


@pytest.mark.parametrize("start", [b"", b"damaged at once"])
def test_a_file_that_decompresses_past_the_limit_is_refused(path, monkeypatch, start):
    monkeypatch.setattr(limits, "MAX_DECOMPRESSED_BYTES", 3000)
    monkeypatch.setattr(limits, "BLOCK_BYTES", 500)
    path.write_bytes(gzip.compress(start + stream([b""] * 1000)))

    with pytest.raises(tm.DataError):
        tm.Records(path)
    with pytest.raises(tm.DataError, match="limit of 3,000 bytes"):
        tm.repair(path, path.with_name("new"))
    assert "limit of 3,000 bytes" in tm.verify(path).problems[-1].what


def test_the_writer_refuses_a_record_that_no_reader_would_take(path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_RECORD_BYTES", 100)

    with pytest.raises(ValueError, match="limit of 100"):
        tm.write_features(path, {"blob": [bytes(101)]})


def test_the_manual_states_every_limit():
    manual = (Path(__file__).parents[2] / "docs" / "checking.md").read_text()

    for name, value in vars(limits).items():
        assert not name.startswith("MAX_") or f"{value:,}" in manual, name
