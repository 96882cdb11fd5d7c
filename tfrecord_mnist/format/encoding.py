"""Columns to framed Examples, a block at a time: byte for byte what protobuf would write."""

import functools
import itertools

import numpy as np

from tfrecord_mnist.format import framing
from tfrecord_mnist.format.columns import ABSENT, KIND_TAGS, Column, Columns
from tfrecord_mnist.format.strings import Part, Strings, common, join, sums, total_lengths

_FIRST_FIELD, _SECOND_FIELD = 0x0A, 0x12


def _field_head(tag: int, length: int) -> bytes:
    """Returns the bytes that precede a length-delimited field's content.

    >>> _field_head(0x0A, 784).hex(" ")
    '0a 90 06'
    """
    head = bytearray([tag])
    while length >= 0x80:
        head.append(length & 0x7F | 0x80)
        length >>= 7
    head.append(length)
    return bytes(head)


_first_field_head = functools.partial(_field_head, _FIRST_FIELD)


def _varints(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns int64 values as varints end to end, and the length of each."""
    rest = np.ascontiguousarray(values, np.int64).view(np.uint64)
    width = max(1, -(-int(rest.max(initial=0)).bit_length() // 7))
    lengths = np.ones(len(rest), np.int64)
    if width == 1:
        return rest.astype(np.uint8), lengths
    digits = np.empty((len(rest), width), np.uint8)
    used = np.ones((len(rest), width), bool)
    for place in range(width):
        low, rest = rest.astype(np.uint8) & 0x7F, rest >> np.uint64(7)
        more = rest != 0
        digits[:, place] = low | (more.view(np.uint8) << 7)
        if place + 1 < width:
            used[:, place + 1] = more
            lengths += more
    return np.compress(used.reshape(-1), digits.reshape(-1)), lengths


def _content(column: Column) -> tuple[Strings, bool]:
    """Returns each record's list content, and whether that still lacks its field's head."""
    counts = np.maximum(column.counts, 0)
    if column.kind == "int64":
        data, lengths = _varints(column.values)
        return Strings.cut(
            data, counts if len(data) == len(lengths) else sums(lengths, counts)
        ), True
    if column.kind != "bytes":
        return Strings.cut(np.asarray(column.values, "<f4"), counts * 4), True
    if (counts == 1).all() and column.values.lengths.all():
        return column.values, True
    heads = framing.per_length(column.values.lengths, _first_field_head)
    items = join([heads, column.values], len(column.values))
    return Strings.cut(items.data, sums(items.lengths, counts)), False


@functools.lru_cache(maxsize=2**16)
def _entry_head(key: bytes, kind_tag: int | None, bare: bool, length: int) -> bytes:
    """Returns all of a map entry that precedes `length` bytes of list content."""
    if length == ABSENT:
        return b""
    head = _first_field_head(length) if bare and length else b""
    if kind_tag is not None:
        head = _field_head(kind_tag, len(head) + length) + head
    head = _first_field_head(len(key)) + key + _field_head(_SECOND_FIELD, len(head) + length) + head
    return _first_field_head(len(head) + length) + head


def _entry(key: str, column: Column) -> list[Part]:
    """Returns each record's map entry for one key."""
    single = column.kind == "int64" and common(column.counts) == 1
    alike = single and common(column.values) is not None
    if alike:  # Such as every image's height.
        column = Column.one_each("int64", column.values[:1])
    content, bare = _content(column)
    heads = framing.per_length(
        np.where(column.counts == ABSENT, ABSENT, content.lengths),
        functools.partial(_entry_head, key.encode(), KIND_TAGS.get(column.kind), bare),
    )
    return [heads, content.data.tobytes() if alike else content]


def _rare_entries(columns: Columns, count: int) -> Strings:
    """Returns each record's entries for keys that few records have, at the cost of those few."""
    rows, entries = [], []
    for key, column in columns.items():
        own_rows, own = column.present()
        rows.append(own_rows)
        entries.append(join(_entry(key, own), len(own_rows)))
    owners, lengths = np.concatenate(rows), np.concatenate([each.lengths for each in entries])
    by_key = Strings.cut(np.concatenate([each.data for each in entries]), lengths)
    totals = np.bincount(owners, lengths, count).astype(np.int64)
    return Strings.cut(by_key[owners.argsort(kind="stable")].flat(), totals)


def encode(columns: Columns, count: int) -> framing.Block:
    """Returns `count` framed Examples, their keys in protobuf's deterministic order."""
    # In that order a key follows the keys that it is a prefix of.
    keys = sorted(columns, key=lambda key: key.encode() + b"\xff")
    parts: list[Part] = []
    for rare, run in itertools.groupby(keys, lambda key: columns[key].rows is not None):
        if rare:
            parts.append(_rare_entries({key: columns[key] for key in run}, count))
        else:
            parts += [part for key in run for part in _entry(key, columns[key])]
    features = framing.per_length(total_lengths(parts, count), _first_field_head)
    return framing.frame([features, *parts], count)
