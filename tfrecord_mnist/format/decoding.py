"""Framed Examples to columns, a block at a time.

All the records of a block are walked in step, one NumPy call per field. Only what TensorFlow's
own writers produce is accepted; anything else sends the block to protobuf, which has the last word.
"""

import collections
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np
import numpy.ma  # np.unique would import it on first use; see `forking`.

from tfrecord_mnist.format import framing, protos
from tfrecord_mnist.format.columns import (
    ABSENT,
    KIND_TAGS,
    Column,
    Columns,
    Kind,
    check_key_count,
)
from tfrecord_mnist.format.strings import Strings, common, groups, starts_of, windows

_KINDS = {tag: kind for kind, tag in KIND_TAGS.items()}
# With fewer records than this to a NumPy call, protobuf is the faster.
_FEWEST_RECORDS = 16
_SPARE_CALLS = 64
# One record's layout serves every block, so finding it is worth more calls.
_MOST_LAYOUT_CALLS = 1024
_FEW_SIZES = 4
# The most counts that one block's columns should hold.
_MOST_CELLS = 2**22
_FIRST_PART = 512


class _Unusual(Exception):
    """The block needs protobuf."""


class _Found(NamedTuple):
    """Where one key's content lies: its byte strings, or its runs of packed numbers."""

    kind: Kind
    pieces: Strings
    counts: np.ndarray  # Pieces per record, or ABSENT.


class _Layout(NamedTuple):
    """One record's content ranges, and the 8-byte words that cover all its other bytes."""

    found: dict[str, _Found]
    places: np.ndarray
    masks: np.ndarray
    words: np.ndarray


class Template(NamedTuple):
    """What records have in common that differ only in their content.

    Attributes:
        places: The start within the framed record, and the length, of each key's content. Only
            keys with exactly one byte string or one run of packed numbers are listed.
        structure: Is equal for two templates only if their records are laid out alike.
    """

    places: dict[str, tuple[int, int]]
    structure: bytes


_layouts: dict[int, _Layout] = {}


def _require(condition: np.ndarray) -> None:
    if not condition.all():
        raise _Unusual


def _field(
    data: np.ndarray, at: np.ndarray, limit: np.ndarray, tag: int | None = 0x0A
) -> tuple[np.ndarray, np.ndarray]:
    """Returns where the content of the length-delimited field at each place starts and ends."""
    if tag is not None:
        _require(data.take(at, mode="clip") == tag)
    byte = data.take(at + 1, mode="clip")
    start, length, more = at + 2, (byte & 0x7F).astype(np.int64), byte >= 0x80
    for shift in (7, 14, 21, 28):
        if not more.any():
            break
        byte = data.take(start, mode="clip") * more
        length |= (byte & 0x7F).astype(np.int64) << shift
        start += more
        more = byte >= 0x80
    end = start + length
    _require((end <= limit) & ~more)
    return start, end


def _last_field(data: np.ndarray, at: np.ndarray, limit: np.ndarray, tag: int | None) -> np.ndarray:
    start, end = _field(data, at, limit, tag)
    _require(end == limit)
    return start


def _repeated(
    data: np.ndarray, rows: np.ndarray, at: np.ndarray, limit: np.ndarray, calls: int = _SPARE_CALLS
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yields the rows, starts and ends of every row's first item, then of the second, and so on."""
    allowance = calls * _FEWEST_RECORDS
    while (going := at < limit).any():
        if not going.all():
            rows, at, limit = rows[going], at[going], limit[going]
        if (allowance := allowance + len(rows) - _FEWEST_RECORDS) < 0:
            raise _Unusual
        start, at = _field(data, at, limit)
        yield rows, start, at


def _by_key(keys: Strings) -> Iterator[tuple[bytes, np.ndarray | slice]]:
    """Yields each distinct key with the places that hold it."""
    left = np.arange(len(keys))
    for _ in range(_SPARE_CALLS):
        key = keys[left[:1]].tolist()[0]
        same = keys.lengths[left] == len(key)
        if not key:
            break
        item = f"S{len(key)}"
        same[same] = windows(keys.data, item)[keys.starts[left[same]]] == np.array(key, item)
        if same.all():
            yield key, slice(None) if len(left) == len(keys) else left
            return
        yield key, left[same]
        left = left[~same]
    raise _Unusual


def _in_row_order(parts: Sequence[tuple[np.ndarray, ...]]) -> tuple[np.ndarray, ...]:
    """Merges tuples of arrays by the first of each, which holds rising row numbers."""
    if len(parts) == 1:
        return parts[0]
    arrays = [np.concatenate(each) for each in zip(*parts, strict=True)]
    order = np.argsort(arrays[0], kind="stable")
    return tuple(array[order] for array in arrays)


def _locate_lists(
    data: np.ndarray, count: int, rows: np.ndarray, at: np.ndarray, limit: np.ndarray
) -> _Found:
    """Opens one key's Feature messages."""
    _require(rows[1:] > rows[:-1])
    kind = _KINDS.get(common(data.take(at, mode="clip")) or 0)
    if kind is None:
        raise _Unusual
    items = list(_repeated(data, rows, _last_field(data, at, limit, None), limit))
    if kind != "bytes" and len(items) > 1:
        raise _Unusual
    owners, starts, ends = _in_row_order(items or [(rows[:0],) * 3])
    counts = np.full(count, ABSENT)
    counts[rows] = np.bincount(owners, minlength=count)[rows]
    return _Found(kind, Strings(data, starts, ends - starts), counts)


def _locate(block: framing.Block, calls: int = _SPARE_CALLS) -> dict[str, _Found]:
    """Finds every key's content, in whatever order and size each record has it."""
    data, payloads = block.data, block.payloads
    limit = payloads.starts + payloads.lengths
    first_entry = _last_field(data, payloads.starts, limit, 0x0A)
    features = collections.defaultdict(list)
    for rows, start, end in _repeated(data, np.arange(len(block)), first_entry, limit, calls):
        key_start, key_end = _field(data, start, end)
        feature = _last_field(data, key_end, end, 0x12)
        for key, which in _by_key(Strings(data, key_start, key_end - key_start)):
            features[key].append((rows[which], feature[which], end[which]))
        if len(features) * len(block) > 2 * _MOST_CELLS + len(data):
            raise _Unusual  # Many rare keys, which protobuf's columns hold by their rows.
        check_key_count(len(features))
    try:
        return {
            key.decode(): _locate_lists(data, len(block), *_in_row_order(features[key]))
            for key in sorted(features)
        }
    except UnicodeDecodeError:
        raise _Unusual from None


def _layout_of(data: np.ndarray) -> _Layout:
    record = framing.Block(data, np.array([0, len(data)]))
    found = _locate(record, _MOST_LAYOUT_CALLS)
    structure = np.full(len(record.data), 0xFF, np.uint8)
    structure[: framing.HEADER_BYTES] = structure[-framing.FOOTER_BYTES :] = 0
    for each in found.values():
        for start, length in zip(each.pieces.starts, each.pieces.lengths, strict=True):
            structure[start : start + length] = 0
    places = np.unique(np.minimum(np.flatnonzero(structure) & ~7, len(structure) - 8))
    masks = windows(structure, "<u8")[places]
    for key, (kind, pieces, counts) in found.items():  # The cache must not keep the record alive.
        found[key] = _Found(kind, Strings(data[:0].copy(), pieces.starts, pieces.lengths), counts)
    return _Layout(found, places, masks, windows(record.data, "<u8")[places] & masks)


def _fits(layout: _Layout, block: framing.Block, starts: np.ndarray) -> bool:
    """Equal length does not mean equal layout: every byte of structure has to agree."""
    if size := block.record_bytes:
        words = np.ndarray((len(block), size - 7), "<u8", block.data, strides=(size, 1))
        found = words[:, layout.places]
    else:
        found = windows(block.data, "<u8")[starts[:, None] + layout.places]
    return bool((found & layout.masks == layout.words).all())


def _shared_layout(block: framing.Block, size: int, starts: np.ndarray) -> _Layout | None:
    """Returns the layout of the records of one size that begin there, if all have the same."""
    layout = _layouts.get(size)
    if layout is not None and _fits(layout, block, starts):
        return layout
    try:
        layout = _layout_of(block.data[starts[0] : starts[0] + size])
    except _Unusual:
        return None
    if len(_layouts) >= 16:
        _layouts.clear()
    _layouts[size] = layout
    return layout if _fits(layout, block, starts) else None


def template(block: framing.Block) -> Template | None:
    """Returns the template of a block of Examples, if they agree in every byte of structure."""
    size = block.record_bytes
    layout = _shared_layout(block, size, block.offsets[:-1]) if size else None
    if layout is None:
        return None
    places = {
        key: (int(each.pieces.starts[0]), int(each.pieces.lengths[0]))
        for key, each in layout.found.items()
        if len(each.pieces) == 1
    }
    arrays = block.sizes[:1], layout.places, layout.masks, layout.words
    return Template(places, b"".join(each.astype("<u8").tobytes() for each in arrays))


def _locate_alike(block: framing.Block) -> dict[str, _Found] | None:
    """Returns what `_locate` would, without the walk, if records of one size are laid out alike.

    There may be a few sizes, since a larger label takes more bytes.
    """
    shortest = int(block.sizes.min())
    if block.sizes.max() >= shortest + _FEW_SIZES:
        return None
    layouts, offsets = {}, block.offsets[:-1]
    for size, which in groups(block.sizes):
        if (layout := _shared_layout(block, size, offsets[which])) is None:
            return None
        layouts[size] = layout.found
    forms = [
        [(key, each.kind, int(each.counts[0])) for key, each in found.items()]
        for found in layouts.values()
    ]
    if forms.count(forms[0]) < len(forms):
        return None
    by_size = [layouts.get(size, layouts[shortest]) for size in range(shortest, max(layouts) + 1)]
    extra = block.sizes - shortest

    def pieces(key: str) -> Strings:
        starts = np.stack([found[key].pieces.starts for found in by_size]).take(extra, axis=0)
        lengths = np.stack([found[key].pieces.lengths for found in by_size]).take(extra, axis=0)
        return Strings(block.data, (starts + offsets[:, None]).reshape(-1), lengths.reshape(-1))

    return {
        key: _Found(kind, pieces(key), np.full(len(block), count)) for key, kind, count in forms[0]
    }


def _varints(runs: Strings) -> tuple[np.ndarray, np.ndarray]:
    """Returns the int64 values in packed runs, and how many each run holds."""
    data = runs.flat()
    last = data < 0x80
    if last.all():
        return data.astype(np.int64), runs.lengths
    edges = starts_of(runs.lengths)
    _require(last[edges[1:][runs.lengths > 0] - 1])
    ends = np.flatnonzero(last)
    lengths = np.diff(ends, prepend=-1)
    _require(lengths <= 10)
    longest, firsts, digits = int(lengths.max()), ends - lengths + 1, data & 0x7F
    word = np.uint32 if longest <= 4 else np.uint64
    values = digits.take(firsts).astype(word)
    for place in range(1, longest):
        digit = digits[place:].take(firsts, mode="clip") * (lengths > place)
        values |= digit.astype(word) << word(7 * place)
    return values.astype(np.int64), np.diff(np.searchsorted(ends, edges))


def _column(found: _Found) -> Column:
    kind, pieces, counts = found
    if kind == "bytes":
        return Column(kind, pieces, counts)
    if kind == "float":
        _require(pieces.lengths & 3 == 0)
        values, per_run = pieces.flat().view("<f4"), pieces.lengths >> 2
    else:
        values, per_run = _varints(pieces)
    if len(per_run) == len(counts):
        return Column(kind, values, per_run)
    counts = counts.copy()
    counts[counts > 0] = per_run
    return Column(kind, values, counts)


def decode(block: framing.Block) -> Columns | None:
    """Returns the block's columns, sorted by key; None if any record is not an Example."""
    if len(block) >= _FEWEST_RECORDS:
        try:
            found = _locate_alike(block) or _locate(block)
            return {key: _column(each) for key, each in found.items()}
        except _Unusual:
            pass
    return protos.decode(block.payloads.tolist())


def decode_all(blocks: Iterable[framing.Block]) -> Iterator[tuple[framing.Block, Columns | None]]:
    """Yields the records with their columns, in smaller blocks where there are very many keys.

    From the first record that is no Example on, nothing more is decoded.
    """
    most, columns = _FIRST_PART, cast(Columns | None, {})
    for rest in blocks:
        while len(rest):
            block = rest if len(rest) < 2 * most else rest[:most]
            rest = rest[len(block) :]
            columns = None if columns is None else decode(block)
            cells = sum(len(column.held_counts) for column in (columns or {}).values())
            most = max(_MOST_CELLS * len(block) // max(cells, 1), 1)
            yield block, columns
