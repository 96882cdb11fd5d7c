"""The names of shards, and of the files that accompany a split."""

import re
import secrets
import zlib

TRAIN, VALIDATION, TEST = "train", "validation", "test"
SUFFIX = ".tfrecords"
# Present while a folder's files are being replaced.
MARK = "_updating.json"
SPLIT_WORDS = {
    **dict.fromkeys(["train", "training"], TRAIN),
    **dict.fromkeys(["val", "valid", "validation"], VALIDATION),
    **dict.fromkeys(["test", "testing", "t10k"], TEST),
}

_CLUTTER = {"thumbs.db", "desktop.ini", "__macosx", "__pycache__", "@eadir", "$recycle.bin"}
_SHARD = re.compile(r"(.*)-([0-9]{5,9})-of-([0-9]{5,9})((?:\..*)?)", re.DOTALL)
_COMPANION = re.compile(r"_([^.]*)\.(?:manifest|index)([^.]*)\.(?:json|bin)")
_STAGING = re.compile(r"_staging-[0-9a-f]{8}(-[0-9a-f]{8})?")
_USUAL = re.compile(
    r"([^.].*\.(tfrecords?|tfrec|tfr|records?)(-[0-9]+-of-[0-9]+|\.[0-9]+)?"
    r"|[^.]+-[0-9]{5}-of-[0-9]{5})(\.gz|\.z|\.zz|\.zlib)?",
    re.IGNORECASE | re.DOTALL,
)


def is_usual(name: str) -> bool:
    """Tells whether a name is a usual one for a TFRecord file.

    >>> is_usual("train-00000-of-01024"), is_usual("a.tfr.gz")
    (True, True)
    >>> is_usual("train.tfrecords.idx"), is_usual("checkpoint.data-00000-of-00001")
    (False, False)
    """
    return _USUAL.fullmatch(name) is not None


def split_mentioned(name: str) -> str | None:
    """Returns "train", "validation" or "test", if a name has a word for just one of them.

    >>> split_mentioned("mnist_test.csv"), split_mentioned("val00.tfrec"), split_mentioned("latest")
    ('test', 'validation', None)
    """
    found = {SPLIT_WORDS.get(word) for word in re.findall("t10k|[a-z]+", name.lower())} - {None}
    return found.pop() if len(found) == 1 else None


def shard_name(split: str, *, index: int, num_shards: int) -> str:
    """Returns a file name that sorts in shard order.

    >>> shard_name("train.tfrecords", index=2, num_shards=8)
    'train-00002-of-00008.tfrecords'
    >>> shard_name("train.tfrecords", index=0, num_shards=1)
    'train.tfrecords'
    """
    if num_shards == 1:
        return split
    stem, dot, suffix = split.partition(".")
    return f"{stem}-{index:05d}-of-{num_shards:05d}{dot}{suffix}"


def split_of(name: str) -> str:
    """Returns the name of the split that a file belongs to.

    >>> split_of("train-00002-of-00008.tfrecords"), split_of("mnist.tfrecord-00000-of-00001")
    ('train.tfrecords', 'mnist.tfrecord')
    """
    match = _SHARD.fullmatch(name)
    return match[1] + match[4] if match else name


def is_own_shard(name: str, split: str) -> bool:
    """Tells whether writing the split, with some number of shards, would give this name."""
    match = _SHARD.fullmatch(name)
    return name == split or (
        match is not None
        and name == shard_name(split, index=int(match[2]), num_shards=int(match[3]))
    )


def shard_count(name: str) -> int:
    """Returns how many shards the name says that its split has."""
    match = _SHARD.fullmatch(name)
    return int(match[3]) if match else 1


def sibling(name: str, index: int) -> str:
    """Returns the name of another shard of the same split.

    >>> sibling("a-00001-of-00002.gz", 0)
    'a-00000-of-00002.gz'
    """
    match = _SHARD.fullmatch(name)
    return f"{match[1]}-{index:0{len(match[2])}d}-of-{match[3]}{match[4]}" if match else name


def _companion(split: str, role: str, extension: str) -> str:
    # The underscore and the missing dots keep it out of `train*` and `*.tfrecord*`.
    stem, dot, suffix = split.partition(".")
    # Dashes are escaped first, so that no two splits share a companion.
    escaped = (dot + suffix).replace("%", "%25").replace("-", "%2D").replace(".", "-")
    other = "" if dot + suffix == SUFFIX else escaped or "_bare"
    return f"_{stem}.{role}{other}.{extension}"


def manifest_name(split: str) -> str:
    """Returns the name of a split's manifest.

    >>> manifest_name("train.tfrecords"), manifest_name("train.tfrecord.gz")
    ('_train.manifest.json', '_train.manifest-tfrecord-gz.json')
    """
    return _companion(split, "manifest", "json")


def index_name(split: str) -> str:
    return _companion(split, "index", "bin")


def companions(split: str) -> set[str]:
    return {manifest_name(split), index_name(split)}


def split_described_by(name: str) -> str | None:
    """Returns the split whose manifest or index has this name, if it is such a name.

    >>> split_described_by("_train.manifest.json"), split_described_by("_a.index-b-c.bin")
    ('train.tfrecords', 'a.b.c')
    """
    match = _COMPANION.fullmatch(name)
    if not match:
        return None
    suffix = {"": SUFFIX, "_bare": ""}.get(match[2], match[2])
    split = match[1] + suffix.replace("-", ".").replace("%2D", "-").replace("%25", "%")
    return split if name in companions(split) else None


def owners(name: str) -> set[str]:
    """Returns the splits that a shard, manifest or index may be part of.

    A shard that was written under its full name is a split of its own.
    """
    name = split_described_by(name) or name
    return {name, split_of(name)}


def is_companion(name: str) -> bool:
    """Tells whether the name is that of a manifest, an index or the mark."""
    return name == MARK or split_described_by(name) is not None


def is_manifest(name: str) -> bool:
    return name == manifest_name(split_described_by(name) or "")


def staging_name(split: str) -> str:
    """Returns a new name for a folder of files that are not yet published."""
    return f"_staging-{zlib.crc32(ascii(split).encode()):08x}-{secrets.token_hex(4)}"


def is_staging_like(name: str, staging: str) -> bool:
    """Tells whether a name is that of a staging folder for the same split as another."""
    return is_staging(name) and name.startswith(staging.rpartition("-")[0])


def is_staging(name: str) -> bool:
    return _STAGING.fullmatch(name) is not None


def is_data(name: str) -> bool:
    """Tells whether a name is neither hidden nor part of a split's bookkeeping."""
    return not (name.startswith(".") or is_staging(name) or is_companion(name))


def is_clutter(name: str) -> bool:
    """Tells whether an entry is hidden, or one that an operating system leaves behind."""
    return name.startswith(".") or name.lower() in _CLUTTER


def is_plain(name: str) -> bool:
    """Tells whether a name read from a file stays inside its folder."""
    return name not in ("", ".", "..") and "/" not in name and "\0" not in name
