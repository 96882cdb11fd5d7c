"""Decompressing all that can be had from a damaged compressed file.

This takes the standard library's zlib, whose state can be copied to step back from an error.
"""

import contextlib
import os
import zlib
from typing import BinaryIO

import numpy as np

from tfrecord_mnist import storage
from tfrecord_mnist.format import compression, framing

# Of a header without a file name.
_WRAPPER_BYTES = {"gzip": 10, "zlib": 2}
_BARE = -15
# Decompresses to 16 MiB at most.
_STEP_BYTES = 16 * 1024
# A member that was cut short can swallow this much of the next before it fails.
_OVERRUN_BYTES = 2**16
_SAMPLE_BYTES = 2**20


def _starts_with_record(deflated: bytes, window_bits: int) -> bool:
    with contextlib.suppress(zlib.error):
        head = zlib.decompressobj(window_bits).decompress(deflated, framing.HEADER_BYTES)
        return framing.announced_length(head) is not None
    return False


def likely_compression(path: str) -> str | None:
    """Returns a TFRecord file's compression, even if its first bytes are damaged."""
    with storage.open_read(path) as file:
        if framing.announced_length(file.read(framing.HEADER_BYTES)) is not None:
            return None
        [sample] = storage.read_spans(file, [0], [_SAMPLE_BYTES])
    for name, window_bits in compression.WINDOW_BITS.items():
        bare = sample[_WRAPPER_BYTES[name] :]
        if _starts_with_record(sample, window_bits) or _starts_with_record(bare, _BARE):
            return name
    if len(framing.find_headers(np.frombuffer(sample, np.uint8))):
        return None
    return compression.detect(sample[: framing.HEADER_BYTES])


def _write(out: BinaryIO, data: bytes) -> None:
    """Leaves a hole for zeros, so that a small file of many zeros does not fill the disk."""
    if len(data) > _STEP_BYTES and not np.frombuffer(data, np.uint8).any():
        out.truncate(out.seek(len(data), os.SEEK_CUR))
    else:
        out.write(data)


def _member(
    file: BinaryIO, at: int, window_bits: int, out: BinaryIO, path: str
) -> tuple[int, str | None]:
    """Decompresses one member. Returns where that stopped, and what was wrong, if anything."""
    decompressor, step, failed = zlib.decompressobj(window_bits), 16, False
    while not decompressor.eof:
        [data] = storage.read_spans(file, [at], [step])
        if not data:
            return at, "is cut off"
        before = decompressor.copy()
        try:
            _write(out, decompressor.decompress(data))
        except zlib.error:
            # The output of the failing call is lost, so close in on the byte that fails.
            if step == 1:
                return at, "is damaged"
            decompressor, step, failed = before, step // 2, True
            continue
        compression.check_decompressed_size(path, out.tell())
        at += len(data) - len(decompressor.unused_data)
        step = step if failed else min(2 * step, _STEP_BYTES)
    return at, None


def _next_gzip_member(file: BinaryIO, at: int, size: int) -> int:
    for start in range(at, size, _STEP_BYTES):
        [data] = storage.read_spans(file, [start], [_STEP_BYTES + len(compression.GZIP_START) - 1])
        if (found := data.find(compression.GZIP_START)) >= 0:
            return start + found
    return size


def decompress_all(path: str, compressed: str, out: BinaryIO) -> list[str]:
    """Writes to `out` what each member gives before it fails, and returns what was wrong."""
    size, window_bits = storage.size(path), compression.WINDOW_BITS[compressed]
    faults, at, searching, allowance = [], 0, False, size
    with storage.open_read(path) as file:
        while at < size:
            kept = out.tell()
            end, fault = _member(file, at, window_bits, out, path)
            if fault and not searching:
                faults.append(f"its {compressed} data {fault} at byte {end:,} of the file")
                if out.tell() == kept:  # Perhaps only the wrapper is damaged.
                    _member(file, at + _WRAPPER_BYTES[compressed], _BARE, out, path)
            if fault and compressed != "gzip":
                break  # A zlib stream has no signature to search for.
            if fault:
                overrun = min(_OVERRUN_BYTES, end - at, max(allowance, 0))
                allowance -= overrun
                at, searching = _next_gzip_member(file, max(end - overrun, at + 1), size), True
                continue
            at = _next_gzip_member(file, end, size) if searching else end
            if at == end:
                searching = False
            else:  # No member follows it, so it was a gzip file inside some record.
                out.truncate(out.seek(kept))
    return faults
