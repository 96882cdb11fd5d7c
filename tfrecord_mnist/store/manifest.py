"""The manifest: what a split's files should be. It catches what record checksums cannot."""

import contextlib
import functools
import itertools
import json
import os
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np

from tfrecord_mnist import limits, storage
from tfrecord_mnist.errors import DataError
from tfrecord_mnist.format import framing
from tfrecord_mnist.format.compression import OfRecords
from tfrecord_mnist.remote import driver
from tfrecord_mnist.store import fingerprints, names
from tfrecord_mnist.store.survey import Survey

VERSION = 2
# Deflate cannot shrink anything further than this.
_MOST_RATIO = 1032
_FINGERPRINT_BYTES = 4096
_INDEX_PAGE_BYTES = 2**22
_Size = Annotated[int, msgspec.Meta(ge=0, lt=2**62)]


class Invalid(DataError):
    """A manifest is damaged, which says nothing about the records."""


class Shard(msgspec.Struct, frozen=True, omit_defaults=True):
    """One file of a split.

    Attributes:
        name: Within the manifest's folder.
        compression: None for a plain file.
        file_bytes: Its size on disk.
        fingerprint: See `fingerprint`.
        records: How many it holds.
        stream_bytes: Its size once decompressed.
        crc32c: Of all the decompressed bytes.
        record_bytes: The framed size of every record, or None if they differ.
        index_crc32c: Of its part of the index, which lists the sizes where they differ.
        window: The size of the windows that cut it into blocks; None in version 1.
        blocks: The packed `block_table`; None in version 1.
    """

    name: str
    compression: OfRecords
    file_bytes: _Size
    fingerprint: int
    records: _Size
    stream_bytes: _Size
    crc32c: int
    record_bytes: _Size | None
    index_crc32c: int | None
    window: Annotated[int, msgspec.Meta(gt=0, lt=2**31)] | None = None
    blocks: bytes | None = None

    def __post_init__(self) -> None:
        size = self.record_bytes
        most = min(self.file_bytes * _MOST_RATIO, limits.MAX_DECOMPRESSED_BYTES)
        if not (
            names.is_plain(self.name)
            and self.records * framing.FRAME_BYTES <= self.stream_bytes
            and (size is None or size * self.records == self.stream_bytes)
            and (
                self.stream_bytes <= most
                if self.compression
                else self.stream_bytes == self.file_bytes
            )
            and self._blocks_add_up()
        ):
            raise ValueError(f"the entry for {self.name!r} contradicts itself")

    def _blocks_add_up(self) -> bool:
        if self.blocks is None or self.window is None:
            return self.blocks is None and self.window is None
        if len(self.blocks) % fingerprints.STORED.itemsize:
            return False
        table = np.frombuffer(self.blocks, fingerprints.STORED)
        records, sizes = table["records"].astype(np.int64), table["bytes"].astype(np.int64)
        windows = (sizes.cumsum() - 1) // self.window
        valid = (records > 0) & (sizes >= records * framing.FRAME_BYTES)
        valid[1:] &= windows[1:] > windows[:-1]
        if size := self.record_bytes:
            valid &= (sizes == records * size) & (self.window == limits.block_window(size))
            whole = max(self.window // size, 1)
            valid &= records <= whole
            valid[:-1] &= records[:-1] == whole
        totals = records.sum(), sizes.sum()
        return bool(valid.all()) and totals == (self.records, self.stream_bytes)

    def block_table(self) -> np.ndarray | None:
        """Returns a row for each block, or None in version 1.

        The fields are `records` and `bytes` (int64), and the fingerprints (uint64) of the block's
        `framed` bytes and of its `payloads` end to end.
        """
        if self.blocks is None:
            return None
        return np.frombuffer(self.blocks, fingerprints.STORED).astype(fingerprints.TABLE)

    def describes(self, found: "Shard") -> bool:
        """Tells whether a scan of the file agrees with all that this entry knows."""
        if self.blocks is None:
            found = msgspec.structs.replace(found, window=None, blocks=None)
        return found == self


class Manifest(msgspec.Struct):
    """A split.

    Attributes:
        shards: In order.
        survey: Of all their records.
        class_names: By label.
        taken_from: The split that a conversion cut this one from, if any.
        bundled: Whether a conversion made it from the MNIST of this package.
        origin: The path that `load` read it from, and the `fingerprint64` of the bytes there.
            This is not stored.
    """

    shards: list[Shard]
    survey: Survey
    class_names: dict[int, str] = {}
    taken_from: str | None = None
    bundled: bool = False
    origin: tuple[str, int] | None = None

    @property
    def version(self) -> int:
        return 1 if self.shards[0].blocks is None else VERSION

    def __post_init__(self) -> None:
        if sum(shard.records for shard in self.shards) != self.survey.count:
            raise ValueError("its counts do not add up")
        if not 0 < len({shard.name for shard in self.shards}) == len(self.shards):
            raise ValueError("it lists no shard, or one twice")
        if len({shard.blocks is None for shard in self.shards}) > 1:
            raise ValueError("only some of its shards have fingerprints")
        places = self.survey.places
        if (places is None) != (self.survey.structure is None):
            raise ValueError("it has places without a structure, or the reverse")
        if places is not None and not self._has_room_for(places):
            raise ValueError("its places do not fit its records")
        # Readers allocate by these shapes. Every value takes at least a byte in its record.
        room = sum(shard.stream_bytes for shard in self.shards)
        for key, feature in self.survey.features.items():
            if feature.dense and feature.fixed_size * self.survey.count > room:
                raise ValueError(f"feature {key!r} would not fit in its files")

    def _has_room_for(self, places: dict[str, tuple[int, int]]) -> bool:
        sizes = {shard.record_bytes for shard in self.shards if shard.records}
        if self.version == 1 or len(sizes) != 1 or not (size := sizes.pop()):
            return False
        return all(
            framing.HEADER_BYTES <= start <= start + length <= size - framing.FOOTER_BYTES
            for start, length in places.values()
        )


def fingerprint(path: str, size: int) -> int:
    """Returns a checksum of a file's start, middle and end: cheap enough for every opening."""
    length = min(size, _FINGERPRINT_BYTES)
    with storage.open_read(path, size) as file:
        parts = storage.read_spans(file, [0, (size - length) // 2, size - length], [length] * 3)
    return framing.crc32c(b"".join(parts))


def _checksum(content: dict[str, Any]) -> int:
    # Class names are left out so that they can be edited by hand.
    covered = {key: value for key, value in content.items() if key != "class_names"}
    return framing.crc32c(json.dumps(covered, sort_keys=True).encode())


def dumps(manifest: Manifest) -> bytes:
    content = {"version": manifest.version, **msgspec.to_builtins(manifest, str_keys=True)}
    del content["origin"]
    if manifest.version == 1:
        del content["survey"]["places"], content["survey"]["structure"]
    for shard in content["shards"]:
        # The name's bytes as UTF-8, so that the manifest means the same under any locale.
        shard["name"] = os.fsencode(shard["name"]).decode(errors="surrogateescape")
    data = json.dumps({**content, "checksum": _checksum(content)}, indent=1).encode() + b"\n"
    if len(data) > limits.MAX_MANIFEST_BYTES:
        raise ValueError(
            f"The manifest would be past the limit of {limits.MAX_MANIFEST_BYTES:,} bytes. Write "
            "the data as several splits."
        )
    return data


def loads(data: bytes, path: str) -> Manifest:
    try:
        content = msgspec.convert(json.loads(data), dict[str, Any])
        version = msgspec.convert(content.get("version"), Annotated[int, msgspec.Meta(ge=1)])
        if version <= VERSION:
            if content.pop("checksum", None) != _checksum(content):
                raise ValueError("it fails its checksum")
            for shard in msgspec.convert(content.get("shards"), list[dict[str, Any]]):
                name = msgspec.convert(shard.get("name"), str)
                shard["name"] = os.fsdecode(name.encode(errors="surrogateescape"))
            manifest = msgspec.convert(content | {"origin": None}, Manifest, str_keys=True)
            if manifest.version != version:
                raise ValueError(f"its shards are not those of version {version}")
            return manifest
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise Invalid(
            f"{path} is not a valid manifest: {error}. Restore it, or convert again. Without it "
            "the records still open, but lose their declared dtypes, shapes and class names."
        ) from error
    raise DataError(
        f"{path} has format version {version}, and this release reads up to {VERSION}. "
        "Upgrade tfrecord_mnist."
    )


def load(folder: str, split: str) -> Manifest | None:
    """Returns the split's manifest, if it has one."""
    path = os.path.join(folder, names.manifest_name(split))
    if not storage.exists(path):
        return None
    if (size := storage.size(path)) > limits.MAX_MANIFEST_BYTES:
        raise DataError(f"{path} is past the limit of {limits.MAX_MANIFEST_BYTES:,} bytes.")
    data = storage.read_bytes(path, size)
    manifest = loads(data, path)
    manifest.origin = path, fingerprints.fingerprint64(data)
    return manifest


def stamp_of(manifest: Manifest) -> tuple[int, int]:
    """Returns the `storage.stamp` of a loaded manifest's file, which must still be the same."""
    assert manifest.origin
    path, expected = manifest.origin
    stamp = storage.stamp(path)
    if fingerprints.fingerprint64(storage.read_bytes(path)) != expected:
        raise DataError(f"{path} changed while it was being read. Open the split again.")
    return stamp


def stale(path: str, what: str) -> DataError:
    manifest = names.manifest_name(names.split_of(os.path.basename(path)))
    return DataError(
        f"{path} {what}. `tfrecord_mnist verify` says more. Restore the file or convert again; "
        f"if the change was meant, delete {manifest}."
    )


class IndexPart(NamedTuple):
    """Where a shard's sizes lie in its split's index.

    Attributes:
        path: Of the index.
        start: The offset of the part.
        total: The size of the whole index.
        described_by: The `origin` of the manifest, which tells one version of it from another.
    """

    path: str
    start: int
    total: int
    described_by: tuple[str, int] | None


def index_parts(manifest: Manifest, path: str) -> dict[str, tuple[Shard, IndexPart]]:
    """Returns each shard by name, with its part of the index at that path."""
    sizes = [0 if shard.record_bytes else 4 * shard.records for shard in manifest.shards]
    *starts, total = itertools.accumulate(sizes, initial=0)
    return {
        shard.name: (shard, IndexPart(path, start, total, manifest.origin))
        for shard, start in zip(manifest.shards, starts, strict=True)
    }


@functools.lru_cache(maxsize=16)
def _index_page(page: IndexPart) -> bytes:
    """Fetches the parts of many shards in one request."""
    end = min(page.start + _INDEX_PAGE_BYTES, page.total)
    with (
        contextlib.suppress(FileNotFoundError, driver.EndsEarly),
        storage.open_read(page.path, end) as file,
    ):
        return storage.read_spans(file, [page.start], [_INDEX_PAGE_BYTES])[0]
    return b""


def read_index(part: IndexPart, shard: Shard, *, afresh: bool = False) -> bytes | None:
    """Returns a shard's part of the index; None if that is missing, damaged or stale."""
    length, skipped = 4 * shard.records, part.start % _INDEX_PAGE_BYTES
    try:
        if storage.is_url(part.path) and not afresh:
            starts = range(part.start - skipped, part.start + length, _INDEX_PAGE_BYTES)
            pages = b"".join(_index_page(part._replace(start=start)) for start in starts)
            index = pages[skipped : skipped + length]
        elif part.start + length > storage.size(part.path):
            return None
        else:
            with storage.open_read(part.path, part.start + length) as file:
                [index] = storage.read_spans(file, [part.start], [length])
    except FileNotFoundError:
        return None
    return index if framing.crc32c(index) == shard.index_crc32c else None


def _check_size(path: str, size: int | None, shard: Shard) -> None:
    if size not in (None, shard.file_bytes):
        raise stale(path, f"has {size:,} bytes, but its manifest says {shard.file_bytes:,}")


def check_file(path: str, shard: Shard) -> tuple[int, int] | None:
    """Refuses a file that is visibly not the manifest's; else returns its `storage.stamp`.

    At a URL, a shard with fingerprints costs no request and has no stamp.
    """
    if storage.is_url(path) and shard.blocks is not None:
        _check_size(path, storage.listed_size(path), shard)
        return None
    stamp = storage.stamp(path)
    _check_size(path, stamp[0], shard)
    if fingerprint(path, stamp[0]) != shard.fingerprint:
        raise stale(path, "is damaged or is not the file that its manifest describes")
    return stamp
