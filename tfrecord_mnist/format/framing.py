"""TFRecord framing: length, its checksum, payload, its checksum."""

import functools
import itertools
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import numpy as np
from fastcrc import crc32

from tfrecord_mnist import limits
from tfrecord_mnist.errors import DataError
from tfrecord_mnist.format.strings import (
    Part,
    Strings,
    common,
    groups,
    join,
    starts_of,
    total_lengths,
    windows,
)

HEADER_BYTES = 12
FOOTER_BYTES = 4
FRAME_BYTES = HEADER_BYTES + FOOTER_BYTES
_MASK_DELTA = 0xA282EAD8
_POLYNOMIAL = 0x82F63B78
_LENGTH = struct.Struct("<Q")
# Past this size, a checksum call per record costs less than preparing one call per block.
_SHORT_RECORD_BYTES = 2048
_FEW_SIZES = 32
_NO_BYTES = np.empty(0, np.uint8)
NO_HEADER = "has a damaged header"
_NO_FIRST_HEADER = f"{NO_HEADER}, or this is not a TFRecord file"

# CRC-32C of any buffer; a second argument continues an earlier result.
crc32c: Callable[..., int] = crc32.iscsi


def _mask(crc: Any) -> Any:
    """Masks one CRC, or a uint32 array of them, as TFRecord stores it."""
    return (((crc >> 15) | (crc << 17)) + _MASK_DELTA) & 0xFFFFFFFF


def _unmask(masked: np.ndarray) -> np.ndarray:
    rotated = masked - np.uint32(_MASK_DELTA)
    return (rotated >> 17) | (rotated << 15)


@functools.lru_cache(maxsize=1024)
def header(length: int) -> bytes:
    """Returns the twelve bytes that announce a payload.

    >>> header(3).hex(" ")
    '03 00 00 00 00 00 00 00 b0 99 49 0e'
    """
    packed = _LENGTH.pack(length)
    return packed + footer(packed)


def footer(payload: bytes | memoryview) -> bytes:
    """Returns the four bytes that follow a payload."""
    return struct.pack("<I", _mask(crc32c(payload)))


def announced_length(data: bytes) -> int | None:
    """Returns the payload length if `data` starts with a valid header."""
    length = int.from_bytes(data[:8], "little")
    return length if data[:HEADER_BYTES] == header(length) else None


def payload_of(record: bytes) -> bytes | None:
    """Returns the payload of one framed record, if it passes both checksums."""
    payload = record[HEADER_BYTES:-FOOTER_BYTES]
    valid = record.startswith(header(len(payload))) and record.endswith(footer(payload))
    return payload if valid else None


@functools.cache
def _length_crc_tables() -> np.ndarray:
    """A CRC is linear, so that of a length is the XOR of these, one entry for each low byte."""
    crcs = [[crc32c(_LENGTH.pack(byte << 8 * place)) for byte in range(256)] for place in range(4)]
    tables = np.array(crcs, np.uint32)
    tables[1:] ^= tables[0, 0]
    return tables


def find_headers(data: np.ndarray) -> np.ndarray:
    """Returns every place in `data` where a valid header of a length below 4 GiB begins."""
    words = windows(data, "<u4")
    places = np.flatnonzero((words[4:-4] == 0) & (words[8:] != 0))
    crcs = np.zeros(len(places), np.uint32)
    for place, table in enumerate(_length_crc_tables()):
        crcs ^= table.take(data[place:].take(places))
    return places[_mask(crcs) == words[places + 8]]


def length_from_checksum(damaged_header: bytes) -> int:
    """Returns the one length below 4 GiB that the header's last four bytes vouch for.

    >>> length_from_checksum(b"garbage!" + header(875)[8:])
    875
    """
    register = int(_unmask(np.frombuffer(damaged_header, "<u4"))[2]) ^ 0xFFFFFFFF
    for _ in range(64):  # The CRC of eight bytes, run backwards.
        register = (register ^ _POLYNOMIAL) << 1 | 1 if register >> 31 else register << 1
    return register ^ 0xFFFFFFFF


def per_length(lengths: np.ndarray, make: Callable[[int], bytes]) -> Part:
    """Returns `make(length)` for each element, calling it once per distinct length."""
    if (length := common(lengths)) is not None:
        return make(length)
    if len(lengths) and np.ptp(lengths) < len(lengths):  # Counting is faster than sorting.
        shortest = lengths.min()
        occurs = np.bincount(lengths - shortest) > 0
        distinct, which = np.flatnonzero(occurs) + shortest, occurs.cumsum()[lengths - shortest] - 1
    else:
        distinct, which = np.unique(lengths, return_inverse=True)
    return Strings.of([make(each) for each in distinct.tolist()])[which]


@dataclass(frozen=True)
class Block:
    """Framed records end to end: record `i` is `data[offsets[i] : offsets[i + 1]]`."""

    data: np.ndarray
    offsets: np.ndarray
    # Not a cached_property, whose lock before Python 3.12 a fork could copy while it is held.
    sizes: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "sizes", self.offsets[1:] - self.offsets[:-1])

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, which: slice) -> "Block":
        start, stop, _ = which.indices(len(self))
        offsets = self.offsets[start : stop + 1]
        return Block(self.data[offsets[0] : offsets[-1]], offsets - offsets[0])

    def select(self, which: np.ndarray | slice) -> "Block":
        """Returns a copy of those records, in that order."""
        records = Strings(self.data, self.offsets[:-1], self.sizes)[which]
        return Block(records.flat(), starts_of(records.lengths))

    @property
    def record_bytes(self) -> int | None:
        """The framed size, if all records have the same."""
        return common(self.sizes)

    @property
    def payloads(self) -> Strings:
        return Strings(self.data, self.offsets[:-1] + HEADER_BYTES, self.sizes - FRAME_BYTES)

    def joined_payloads(self) -> np.ndarray:
        """Returns the payloads end to end, without their frames."""
        if size := self.record_bytes:
            return self.data.reshape(-1, size)[:, HEADER_BYTES:-FOOTER_BYTES].ravel()
        return self.payloads.flat()


def concatenate(blocks: Sequence[Block]) -> Block:
    """Returns the records of one or more blocks as one."""
    if len(blocks) == 1:
        return blocks[0]
    sizes = np.concatenate([block.sizes for block in blocks])
    return Block(np.concatenate([block.data for block in blocks]), starts_of(sizes))


def _few_short_sizes(block: Block) -> bool:
    """Tells whether the records are best handled size by size."""
    shortest, longest = block.sizes.min(initial=2**62), block.sizes.max(initial=0)
    return FRAME_BYTES < shortest <= longest < min(shortest + _FEW_SIZES, _SHORT_RECORD_BYTES)


def _payload_crcs(block: Block) -> np.ndarray:
    if not _few_short_sizes(block):
        payloads, data = block.payloads, block.data.data
        ends = payloads.starts + payloads.lengths
        spans = zip(payloads.starts.tolist(), ends.tolist(), strict=True)
        return _mask(np.array([crc32c(data[start:end]) for start, end in spans], np.uint32))
    # `struct` cuts out short payloads of one length twice as fast as Python can slice them.
    crcs = np.empty(len(block), np.uint32)
    for size, which in groups(block.sizes):
        alike = block if isinstance(which, slice) else block.select(which)
        layout = f"{HEADER_BYTES}x{size - FRAME_BYTES}s{FOOTER_BYTES}x"
        each = itertools.starmap(crc32c, struct.iter_unpack(layout, alike.data.data))
        crcs[which] = np.fromiter(each, np.uint32, len(alike))
    return _mask(crcs)


def frame(parts: Sequence[Part], count: int | None = None) -> Block:
    """Returns records whose payload `i` is string `i` of every part, in turn.

    `count` is needed only if the first part is the same for all.
    """
    count = len(parts[0]) if count is None else count
    lengths = total_lengths(parts, count)
    if lengths.max(initial=0) > limits.MAX_RECORD_BYTES:
        raise ValueError(
            f"A record of {lengths.max():,} bytes is past the limit of "
            f"{limits.MAX_RECORD_BYTES:,}. Split the example into several."
        )
    records = join([per_length(lengths, header), *parts, bytes(FOOTER_BYTES)], count)
    block = Block(records.data, starts_of(records.lengths))
    windows(block.data, "<u4")[block.offsets[1:] - FOOTER_BYTES] = _payload_crcs(block)
    return block


@functools.lru_cache(maxsize=256)
def _valid_block_crc(record_bytes: int, count: int) -> int:
    payload = bytes(record_bytes - FRAME_BYTES)
    return crc32c((header(len(payload)) + payload + struct.pack("<I", crc32c(payload))) * count)


def _is_valid_uniform(block: Block, record_bytes: int) -> bool:
    """Checks records of one size with a single CRC call.

    Any payload followed by its own unmasked CRC leaves the CRC register in the same state, so
    with the stored CRCs unmasked a valid block's CRC depends only on its size and count.
    """
    stored = windows(block.data, "<u4")[record_bytes - FOOTER_BYTES :: record_bytes]
    masked = stored.copy()
    stored[:] = _unmask(masked)
    actual = crc32c(block.data)
    stored[:] = masked
    return actual == _valid_block_crc(record_bytes, len(block))


def first_damaged(block: Block) -> int | None:
    """Returns the first record whose header or payload fails its checksum, if any does."""
    if _few_short_sizes(block) and all(
        _is_valid_uniform(block if block.record_bytes else block.select(which), size)
        for size, which in groups(block.sizes)
    ):
        return None
    headers = Strings(block.data, block.offsets[:-1], np.full(len(block), HEADER_BYTES))
    expected = join([per_length(block.sizes - FRAME_BYTES, header)], len(block))
    bad = windows(block.data, "<u4")[block.offsets[1:] - FOOTER_BYTES] != _payload_crcs(block)
    bad[np.flatnonzero(headers.flat() != expected.data) // HEADER_BYTES] = True
    return int(bad.argmax()) if bad.any() else None


def whole_records(data: np.ndarray) -> Block:
    """Follows the length fields from the start of `data`, as far as whole records go.

    Nothing is checked: see `first_damaged`.
    """
    view, length_at, end = data.data, _LENGTH.unpack_from, len(data)
    run = np.zeros(1, np.int64)
    if end >= FRAME_BYTES and (size := length_at(view)[0] + FRAME_BYTES) <= end:
        count = min(end // size, limits.BLOCK_RECORDS)
        same = windows(data, "<u8")[: count * size : size] == size - FRAME_BYTES
        run = np.arange((count if same.all() else int(same.argmin())) + 1) * size
    at, rest = int(run[-1]), []
    for _ in range(limits.BLOCK_RECORDS + 1 - len(run)):
        if at + FRAME_BYTES > end or (at := at + length_at(view, at)[0] + FRAME_BYTES) > end:
            break
        rest.append(at)
    offsets = np.concatenate([run, np.array(rest, np.int64)])
    return Block(data[: offsets[-1]], offsets)


def past_limit(length: int) -> str:
    return f"claims {length:,} bytes, past the limit of {limits.MAX_RECORD_BYTES:,}"


def damage(path: str, record: int, offset: int, what: str = "fails its checksum") -> DataError:
    return DataError(
        f"{path}: record {record:,}, at byte {offset:,}, {what}. `tfrecord_mnist verify` lists "
        "all the damage, and `tfrecord_mnist repair` saves the intact records."
    )


def read_more(stream: BinaryIO, wanted: int, rest: np.ndarray = _NO_BYTES) -> np.ndarray:
    """Returns `rest` followed by `wanted` more bytes, or by fewer if the stream ends."""
    data = np.empty(len(rest) + wanted, np.uint8)
    data[: len(rest)] = rest
    filled = len(rest)
    while filled < len(data) and (got := stream.readinto(data.data[filled:])):  # type: ignore[attr-defined]
        filled += got
    return data[:filled]


def leading_records(data: np.ndarray, sizes: np.ndarray | None = None) -> Block:
    """As `whole_records`, but faster if the framed `sizes` of the first records are known."""
    if sizes is None or not len(sizes):
        return whole_records(data)
    offsets = starts_of(sizes[: limits.BLOCK_RECORDS])
    offsets = offsets[: offsets.searchsorted(len(data), side="right")]
    return Block(data[: offsets[-1]], offsets)


def read_blocks(
    stream: BinaryIO, path: str, *, size: int | None = None, sizes: np.ndarray | None = None
) -> Iterator[Block]:
    """Yields all the records of an uncompressed stream, checked.

    Args:
        stream: Read from where it stands.
        path: For messages.
        size: The stream's length, if known. A record that claims more is then refused unread.
        sizes: Each record's framed size, if known. The headers are still held to them.
    """
    rest = _NO_BYTES
    record = offset = 0
    while True:
        block = leading_records(rest, None if sizes is None else sizes[record:])
        if len(block):
            if (bad := first_damaged(block)) is not None:
                raise damage(path, record + bad, offset + int(block.offsets[bad]))
            yield block
            rest = rest[len(block.data) :]
            record, offset = record + len(block), offset + len(block.data)
            continue
        wanted = limits.BLOCK_BYTES if size is None else min(limits.BLOCK_BYTES, size + 1)
        if len(rest) >= HEADER_BYTES:
            length = announced_length(rest[:HEADER_BYTES].tobytes())
            if length is None:
                raise damage(path, record, offset, NO_HEADER if offset else _NO_FIRST_HEADER)
            if length > limits.MAX_RECORD_BYTES:
                raise damage(path, record, offset, past_limit(length))
            if size is not None and offset + length + FRAME_BYTES > size:
                raise damage(path, record, offset, "is cut off")
            # At most doubling, so that memory follows the bytes that arrive and not the claim.
            wanted = max(wanted, min(len(rest), length + FRAME_BYTES - len(rest)))
        more = read_more(stream, wanted, rest)
        if len(more) == len(rest):
            if len(rest):
                raise damage(path, record, offset, "is cut off")
            return
        rest = more
