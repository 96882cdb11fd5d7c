import gzip
import zlib

import pytest

import tfrecord_mnist as tm
from tfrecord_mnist.format import compression

from damage import payloads_of, stream
from helpers import tf_write, write_numbered

PAYLOADS = [b"record %d" % number for number in range(20)]
DATA = stream(PAYLOADS)


@pytest.mark.parametrize("length", [376, 35_615, 40_056, 559_903])
def test_a_length_that_looks_like_a_signature_is_still_plain(path, length):
    path.write_bytes(stream([bytes(length)]))

    assert compression.detect(path.read_bytes()[:12]) is None
    assert payloads_of(path) == [bytes(length)]


@pytest.mark.parametrize("kind", ["", "GZIP", "ZLIB"])
@pytest.mark.parametrize("payloads", [PAYLOADS, []])
def test_tensorflows_compression_is_recognised(path, kind, payloads):
    assert payloads_of(tf_write(path, payloads, kind)) == payloads
    assert tm.verify(path).ok


@pytest.mark.parametrize("deflate", [gzip.compress, zlib.compress])
def test_every_member_is_read(path, deflate):
    path.write_bytes(b"".join(map(deflate, [b"", DATA[:30], b"", DATA[30:]])))

    assert payloads_of(path) == PAYLOADS


@pytest.mark.parametrize("deflate", [gzip.compress, zlib.compress])
@pytest.mark.parametrize("junk", [bytes(32), b"junk", b"\x1f"])
def test_bytes_after_the_last_member_are_an_error(path, deflate, junk):
    path.write_bytes(deflate(DATA) + junk)

    with pytest.raises(tm.DataError, match=r"train\.tfrecords"):
        tm.Records(path)
    assert not tm.verify(path).ok


@pytest.mark.parametrize(("kind", "window_bits"), [("gzip", 31), ("zlib", 15)])
def test_the_writer_makes_one_member(path, kind, window_bits):
    write_numbered(path, 40_000, compression=kind)
    decompressor = zlib.decompressobj(window_bits)

    decompressor.decompress(path.read_bytes())

    assert decompressor.eof and not decompressor.unused_data
