import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfrecord_mnist import limits
from tfrecord_mnist.errors import DataError
from tfrecord_mnist.format import framing
from tfrecord_mnist.format.strings import Strings

from damage import flipped, stream
from helpers import tf_write


def read(data, **options):
    blocks = framing.read_blocks(io.BytesIO(data), "some.tfrecords", **options)
    return [payload for block in blocks for payload in block.payloads.tolist()]


@pytest.mark.parametrize(
    ("data", "crc", "masked"),
    [
        (b"", 0, 0xA282EAD8),
        (b"123456789", 0xE3069283, 0xC78AB0E5),
        (bytes(32), 0x8A9136AA, 0x0FD7FFFA),
        (b"\xff" * 32, 0x62A8AB43, 0xF909B029),
    ],
)
def test_checksums_match_the_known_vectors(data, crc, masked):
    assert framing.crc32c(data) == crc
    assert framing.footer(data) == masked.to_bytes(4, "little")


def test_whole_records_match_the_known_vectors():
    block = framing.frame([Strings.of([b"", b"abc"])])

    assert block.data.tobytes().hex() == (
        "000000000000000029039807d8ea82a2" + "0300000000000000b099490e6162636e57f121"
    )


@given(st.lists(st.binary(max_size=300), min_size=1, max_size=40))
def test_framing_is_tensorflows_both_ways(tmp_path_factory, payloads):
    theirs = tf_write(tmp_path_factory.getbasetemp() / "framed", payloads).read_bytes()

    assert framing.frame([Strings.of(payloads)]).data.tobytes() == theirs
    assert read(theirs) == payloads


@pytest.mark.parametrize("sizes", [(5, 5, 5), (0, 9, 3)], ids=["alike", "varied"])
def test_every_flipped_bit_is_blamed_on_its_record(sizes):
    data = stream([b"x" * size for size in sizes])
    starts = np.cumsum([0, *(size + 16 for size in sizes)])

    for at, bit in np.ndindex(len(data), 8):
        record = starts.searchsorted(at, side="right") - 1
        with pytest.raises(DataError, match=f"record {record}, at byte {starts[record]},"):
            read(flipped(data, at, bit))


def test_the_same_flip_in_every_record_does_not_cancel_out():
    data = np.frombuffer(stream([b"abcd"] * 64), np.uint8).reshape(64, -1).copy()
    data[:, 13] ^= 1

    with pytest.raises(DataError, match="record 0,"):
        read(data.tobytes())


def test_records_may_span_and_exceed_blocks(monkeypatch):
    monkeypatch.setattr(limits, "BLOCK_BYTES", 50)
    monkeypatch.setattr(limits, "BLOCK_RECORDS", 2)
    payloads = [bytes([size % 256]) * size for size in (0, 0, 0, 1, 33, 34, 35, 700, 2)]

    assert read(stream(payloads)) == payloads


def test_another_kind_of_file_is_called_that():
    with pytest.raises(DataError, match="not a TFRecord file"):
        read(b"version https://git-lfs")


@given(st.lists(st.integers(0, 2**32 - 1).map(framing.header) | st.binary() | st.just(bytes(9))))
def test_header_search_finds_what_trying_every_place_finds(parts):
    data = b"".join(parts)
    expected = [i for i in range(len(data)) if framing.announced_length(data[i:]) is not None]

    assert framing.find_headers(np.frombuffer(data, np.uint8)).tolist() == expected


@given(st.integers(0, 2**32 - 1))
def test_a_length_can_be_had_from_its_checksum(length):
    assert framing.length_from_checksum(bytes(8) + framing.header(length)[8:]) == length
