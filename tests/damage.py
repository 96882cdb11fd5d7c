"""Making TFRecord files byte by byte, and harming them."""

import os

from msgspec.structs import replace

from tfrecord_mnist.format import framing
from tfrecord_mnist.store import manifest, names


def framed(payload):
    return framing.header(len(payload)) + payload + framing.footer(payload)


def stream(payloads):
    return b"".join(map(framed, payloads))


def flipped(data, at, bit=0):
    changed = bytearray(data)
    changed[at] ^= 1 << bit
    return bytes(changed)


def flip(path, at, bit=0):
    path.write_bytes(flipped(path.read_bytes(), at, bit))


def forget_manifests(folder):
    """Leaves the files as another tool would have written them."""
    for path in folder.glob("_*"):
        path.unlink()


def contents(folder):
    """Returns every file's bytes by name, and None for each subfolder."""
    paths = [folder / name for name in sorted(os.listdir(folder))]
    return {path.name: path.read_bytes() if path.is_file() else None for path in paths}


def payloads_of(files):
    import tfrecord_mnist as tm

    records = tm.Records(files)
    return [records.raw(row) for row in range(len(records))]


def load(path):
    """Returns a split's manifest."""
    return manifest.load(str(path.parent), path.name)


def as_version_1(path):
    """Gives a split the manifest that release 0.2.0 would have written."""
    described = load(path)
    described.shards = [replace(each, window=None, blocks=None) for each in described.shards]
    path.with_name(names.manifest_name(path.name)).write_bytes(manifest.dumps(described))
