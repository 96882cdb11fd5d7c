"""Which records survive each kind of damage."""

import gzip
import itertools
import random
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfrecord_mnist import limits, storage
from tfrecord_mnist.check import resync, salvage
from tfrecord_mnist.format import framing

from damage import flipped, framed, stream

ALIKE = [b"record %03d" % number + bytes(6) for number in range(12)]
VARIED = [b"%d:" % number + bytes(size) for number, size in enumerate([90, 0, 14, 14, 200, 3, 46])]
INNER = stream([b"inner one", b"inner two", b"inner three"])


@pytest.fixture
def walk(path):
    """Returns the intact payloads in some bytes, and all else that the walk reports."""

    def walk(data):
        path.write_bytes(data)
        found = list(salvage.walk(str(path)))
        blocks = [each for each in found if isinstance(each, framing.Block)]
        others = [each for each in found if not isinstance(each, framing.Block)]
        return [payload for block in blocks for payload in block.payloads.tolist()], others

    return walk


def still_in(data, payloads):
    return [payload for payload in payloads if framed(payload) in data]


HARMS = {
    "flip": lambda data, at, size: flipped(data, at, size % 8),
    "insert": lambda data, at, size: data[:at] + random.Random(at).randbytes(size) + data[at:],
    "delete": lambda data, at, size: data[:at] + data[at + size :],
    "zero": lambda data, at, size: data[:at] + bytes(len(data[at:][:size])) + data[at + size :],
    "cut": lambda data, at, size: data[:at],
}


@pytest.mark.parametrize("harm", ["flip", "insert", "delete", "zero", "cut"])
@pytest.mark.parametrize("payloads", [ALIKE, VARIED], ids=["alike", "varied"])
def test_one_harm_anywhere_spares_every_other_record(walk, harm, payloads):
    data = stream(payloads)

    for at, size in zip(range(len(data)), itertools.cycle([1, 4, 5, 16, 32, 70, 150])):
        damaged = HARMS[harm](data, at, size)
        kept, stretches = walk(damaged)

        assert kept == still_in(damaged, payloads), (at, size)
        assert len(stream(kept)) + sum(each.length for each in stretches) == len(damaged)


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["flip", "insert", "delete", "zero"]),
            st.integers(0, 999),
            st.integers(1, 40),
        ),
        max_size=8,
    )
)
def test_many_harms_spare_every_other_record(tmp_path_factory, harms):
    payloads = [b"%03d" % number + bytes(20 + number % 7) for number in range(60)]
    data = stream(payloads)
    for harm, place, size in harms:
        data = HARMS[harm](data, place * len(data) // 1000, size)
    path = tmp_path_factory.getbasetemp() / "harmed"
    path.write_bytes(data)

    blocks = [each for each in salvage.walk(str(path)) if isinstance(each, framing.Block)]

    assert [p for block in blocks for p in block.payloads.tolist()] == still_in(data, payloads)


def test_records_between_a_deletion_and_four_inserted_bytes_are_not_taken_for_content(walk):
    data = HARMS["delete"](HARMS["insert"](stream(ALIKE), 4 * 32, 4), 32 + 20, 5)

    assert walk(data)[0] == ALIKE[:1] + ALIKE[2:]


def test_damage_is_found_across_the_borders_of_blocks(walk, monkeypatch):
    monkeypatch.setattr(limits, "BLOCK_BYTES", 100)
    monkeypatch.setattr(resync, "_SEARCH_BYTES", 37)
    payloads = [b"%016d" % number for number in range(200)]
    data = stream(payloads)
    for at in range(50, len(data), 333):
        data = HARMS["zero"](data, at, 40)

    assert walk(data)[0] == still_in(data, payloads)


def test_stretches_give_record_numbers_that_count_the_lost(walk):
    data = flipped(HARMS["zero"](stream(ALIKE), 2 * 32 + 20, 70), 9 * 32 + 20)

    _, stretches = walk(data[:-1])

    assert [(s.record, s.offset, s.length, s.lost, s.what, s.estimated) for s in stretches] == [
        (2, 64, 96, 3, "fails its checksum", False),
        (9, 288, 32, 1, "fails its checksum", False),
        (11, 352, 31, 1, "is cut off", False),
    ]


def test_a_number_is_marked_as_estimated_once_headers_of_unknown_count_are_lost(walk):
    data = flipped(HARMS["zero"](stream(VARIED), 108, 45), -1)

    assert [stretch.estimated for stretch in walk(data)[1]] == [False, True]


@pytest.mark.parametrize("after", [b"", b"other features"])
@pytest.mark.parametrize("harm", ["flip", "delete", "insert", "cut"])
def test_a_file_stored_in_a_damaged_record_is_not_taken_for_records(walk, harm, after):
    payloads = [b"first", b"before" + INNER + after, b"last"]
    data = stream(payloads)
    start, end = len(framed(b"first")), len(data) - len(framed(b"last"))
    # A cut at the end of an inner record looks just like records that follow a cut.
    alike = {start + 18 + len(INNER[:size]) for size in (25, 50, 77)} if harm == "cut" else ()

    for at in range(start + 12 * (harm != "flip"), end - 4):
        if at not in alike:
            kept, _ = walk(HARMS[harm](data, at, 3))
            assert kept == ([b"first"] if harm == "cut" else [b"first", b"last"]), at


def test_a_stored_file_pushed_out_by_inserted_bytes_is_still_content(walk):
    data = stream([b"before" + INNER, b"last"])

    kept, [stretch] = walk(HARMS["insert"](data, 14, 40))

    assert (kept, stretch.nested) == ([b"last"], 3)


@pytest.mark.parametrize("pattern", ["overlapping claims", "claims past the end", "every other"])
def test_the_work_is_linear_in_a_file_full_of_damage(walk, monkeypatch, pattern):
    monkeypatch.setattr(limits, "BLOCK_BYTES", 1000)
    monkeypatch.setattr(resync, "_SEARCH_BYTES", 1000)
    spans, checksum, work = storage.read_spans, framing.crc32c, []
    monkeypatch.setattr(storage, "read_spans", lambda *a: work.append(a[2][0]) or spans(*a))
    monkeypatch.setattr(framing, "crc32c", lambda *a: work.append(len(a[0])) or checksum(*a))

    def bytes_handled(count):
        data = {
            "overlapping claims": framing.header(6 * count - 16) * count,
            "claims past the end": framing.header(2**30) * count,
            "every other": (framed(b"good") + flipped(framed(b"bad!"), 13)) * count,
        }[pattern]
        work.clear()
        assert walk(data)[1]
        return sum(work)

    assert bytes_handled(4000) < 5 * bytes_handled(1000)


NOISY = [b"%d" % number + random.Random(number).randbytes(20) * 3 for number in range(400)]


def inflatable(data, window_bits):
    decompressor, out = zlib.decompressobj(window_bits), b""
    try:
        for at in range(len(data)):
            out += decompressor.decompress(data[at : at + 1])
    except zlib.error:
        pass
    return out


@pytest.mark.parametrize(("deflate", "window_bits"), [(gzip.compress, 31), (zlib.compress, 15)])
@pytest.mark.parametrize("harm", ["flip", "zero", "delete", "cut"])
def test_all_that_can_be_decompressed_is_kept(walk, deflate, window_bits, harm):
    data = deflate(stream(NOISY))

    for at in (len(data) // 3, len(data) - 500, len(data) - 4):
        damaged = HARMS[harm](data, at, 9)
        kept, faults = walk(damaged)

        assert kept == still_in(inflatable(damaged, window_bits), NOISY)
        assert len(kept) > 100 and faults


@pytest.mark.parametrize("deflate", [gzip.compress, zlib.compress])
@pytest.mark.parametrize("at", [0, 1])
def test_a_damaged_signature_loses_nothing(walk, deflate, at):
    kept, faults = walk(flipped(deflate(stream(NOISY)), at))

    assert kept == NOISY and faults


@pytest.mark.parametrize("harm", ["zero", "cut"])
def test_gzip_members_after_a_damaged_one_are_kept(walk, harm):
    first, second = gzip.compress(stream(NOISY[:200])), gzip.compress(stream(NOISY[200:]))

    kept, _ = walk(HARMS[harm](first, len(first) // 2, 500) + second)

    assert kept[:50] == NOISY[:50] and kept[-200:] == NOISY[200:]
    assert kept == [payload for payload in NOISY if payload in kept]


def test_a_gzip_file_stored_in_a_record_is_not_taken_for_a_member(walk):
    data = gzip.compress(
        stream([b"first", gzip.compress(INNER, mtime=0), b"last"]), compresslevel=0
    )

    assert walk(data[:-3])[0] == [b"first", gzip.compress(INNER, mtime=0), b"last"]


def test_long_runs_of_zeros_come_through_a_damaged_gzip_file(walk):
    payloads = [b"first", bytes(2**22), b"last"]

    kept, [stretch] = walk(gzip.compress(stream(payloads) + bytes(2**22)))

    assert kept == payloads and stretch.length == 2**22


def test_a_damaged_first_length_that_looks_like_zlib_is_still_plain(walk):
    assert walk(flipped(stream([bytes(376), b"next"]), 9))[0] == [b"next"]
