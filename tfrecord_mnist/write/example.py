"""From values to a TFRecord file: first as TensorFlow does it, then its fast twin.

Both take a block of examples as `Columns`, which hold the values key by key, and both write the
same bytes. Tests hold them to that.
"""

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tfrecord_mnist import storage
from tfrecord_mnist.errors import one_of
from tfrecord_mnist.format import compression, encoding, framing
from tfrecord_mnist.format.columns import Columns
from tfrecord_mnist.format.strings import Strings, starts_of

# Appends a block of records to an open file.
Sink = Callable[[framing.Block], object]


# TensorFlow's way: a tf.train.Example per record, and a TFRecordWriter.


def serialize_examples(columns: Columns, count: int) -> framing.Block:
    """Returns `count` records, each a serialized tf.train.Example."""
    import tensorflow as tf

    # An Example maps each key to a Feature, which holds a list of bytes, floats or int64 values.
    examples = [tf.train.Example(features=tf.train.Features()) for _ in range(count)]
    for key, column in columns.items():
        rows, present = column.present()
        values, starts = present.values.tolist(), starts_of(present.counts).tolist()
        for row, start, stop in zip(rows.tolist(), starts, starts[1:], strict=False):
            feature, own = examples[row].features.feature[key], values[start:stop]
            if column.kind == "bytes":
                feature.CopyFrom(tf.train.Feature(bytes_list=tf.train.BytesList(value=own)))
            elif column.kind == "float":
                feature.CopyFrom(tf.train.Feature(float_list=tf.train.FloatList(value=own)))
            elif column.kind == "int64":
                feature.CopyFrom(tf.train.Feature(int64_list=tf.train.Int64List(value=own)))
    payloads = [example.SerializeToString(deterministic=True) for example in examples]
    return framing.frame([Strings.of(payloads)])


@contextlib.contextmanager
def _with_os_errors(path: str) -> Iterator[None]:
    import tensorflow as tf

    try:
        yield
    except tf.errors.OpError as error:
        raise OSError(f"{path}: {error.message}") from error


@contextlib.contextmanager
def open_record_writer(path: str, compressed: str | None) -> Iterator[Sink]:
    """Opens a TFRecordWriter, which puts a length and two checksums around each payload."""
    import tensorflow as tf

    def write(block: framing.Block) -> None:
        with _with_os_errors(path):  # This runs in another thread than the block below.
            for payload in block.payloads.tolist():
                writer.write(payload)

    with (
        _with_os_errors(path),
        tf.io.TFRecordWriter(os.fsencode(path), (compressed or "").upper()) as writer,
    ):
        yield write


# The fast twin: `encoding.encode` lays out the bytes of thousands of Examples at once, lengths
# and checksums included, so that a plain file takes them as they are.


@contextlib.contextmanager
def open_plain_file(path: str, compressed: str | None) -> Iterator[Sink]:
    """Opens a local file for blocks of framed records."""
    with storage.open_write(path) as file:
        compressor = compression.compressor(compressed) if compressed else None

        def write(block: framing.Block) -> None:
            data = block.data.data
            storage.write_behind(file, compressor.compress(data) if compressor else data)

        yield write
        if compressor:
            file.write(compressor.flush())


@dataclass(frozen=True)
class Engine:
    """How to turn columns into records, and how to open a file that takes them."""

    encode: Callable[[Columns, int], framing.Block]
    open: Callable[[str, str | None], contextlib.AbstractContextManager[Sink]]


TENSORFLOW = Engine(serialize_examples, open_record_writer)
NUMPY = Engine(encoding.encode, open_plain_file)


def choose(name: str) -> Engine:
    name = one_of("engine", name, ("auto", "numpy", "tensorflow"))
    return TENSORFLOW if name == "tensorflow" else NUMPY
