"""The two ways to serialize and write records, which give the same bytes."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from tfrecord_mnist import storage
from tfrecord_mnist.format import compression, encoding, framing
from tfrecord_mnist.format.columns import ABSENT, Columns
from tfrecord_mnist.format.strings import Strings, starts_of

Sink = Callable[[framing.Block], object]
# Longer writes make Linux cache the file in huge pages, which virtual machines find slowly.
_WRITE_BYTES = 2**20


@dataclass(frozen=True)
class Engine:
    """How to turn columns into records, and how to open a file that takes them."""

    encode: Callable[[Columns, int], framing.Block]
    open: Callable[[str, str | None], contextlib.AbstractContextManager[Sink]]


@contextlib.contextmanager
def _open_numpy(path: str, compressed: str | None) -> Iterator[Sink]:
    with storage.open_write(path) as file:
        deflate = compression.compressor(compressed) if compressed else None

        def write(block: framing.Block) -> None:
            start = file.tell()
            data = memoryview(deflate.compress(block.data.data) if deflate else block.data.data)
            for at in range(0, len(data), _WRITE_BYTES):
                file.write(data[at : at + _WRITE_BYTES])
            if sys.platform == "linux" and data:
                # This starts the write to disk, so that the closing sync has little left to do.
                os.posix_fadvise(file.fileno(), start, len(data), os.POSIX_FADV_DONTNEED)

        yield write
        if deflate:
            file.write(deflate.flush())


def _encode_tensorflow(columns: Columns, count: int) -> framing.Block:
    import tensorflow as tf

    examples = [tf.train.Example(features=tf.train.Features()) for _ in range(count)]
    for key, column in columns.items():
        values, starts = column.values.tolist(), starts_of(np.maximum(column.counts, 0)).tolist()
        for row in np.flatnonzero(column.counts != ABSENT).tolist():
            feature = examples[row].features.feature[key]
            if column.kind != "none":
                stored = getattr(feature, f"{column.kind}_list")
                stored.SetInParent()
                stored.value.extend(values[starts[row] : starts[row + 1]])
    payloads = [example.SerializeToString(deterministic=True) for example in examples]
    return framing.frame([Strings.of(payloads)])


@contextlib.contextmanager
def _open_tensorflow(path: str, compressed: str | None) -> Iterator[Sink]:
    import tensorflow as tf

    def write(block: framing.Block) -> None:
        with storage.with_os_errors(path):  # This runs in another thread than the block below.
            for payload in block.payloads.tolist():
                writer.write(payload)

    with (
        storage.with_os_errors(path),
        tf.io.TFRecordWriter(os.fsencode(path), (compressed or "").upper()) as writer,
    ):
        yield write


_ENGINES = {
    "numpy": Engine(encoding.encode, _open_numpy),
    "tensorflow": Engine(_encode_tensorflow, _open_tensorflow),
}


def choose(name: str, folder: str) -> Engine:
    """Returns the engine of that name, or for "auto" the one that suits the folder."""
    remote = storage.has_scheme(folder)
    if name == "auto":
        return _ENGINES["tensorflow" if remote else "numpy"]
    if name not in _ENGINES:
        raise ValueError(f"engine must be 'auto', 'numpy' or 'tensorflow', not {name!r}.")
    if name == "numpy" and remote:
        raise ValueError(f"The numpy engine writes only local files, not {folder}. Use 'auto'.")
    return _ENGINES[name]
