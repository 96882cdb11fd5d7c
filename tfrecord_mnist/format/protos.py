"""Payloads to columns through protobuf: the plain twin of `decoding`, and its fallback."""

import collections
import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory

from tfrecord_mnist.format.columns import Column, Columns, Kind, check_key_count
from tfrecord_mnist.format.strings import Strings

_KINDS: dict[str | None, Kind] = {
    "bytes_list": "bytes",
    "float_list": "float",
    "int64_list": "int64",
    None: "none",
}


@functools.cache
def _sequence_example() -> Any:
    """Returns the SequenceExample class. On the wire an Example is one without feature lists."""
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    scalars = {"Bytes": field.TYPE_BYTES, "Float": field.TYPE_FLOAT, "Int64": field.TYPE_INT64}
    for name, scalar in scalars.items():
        values = file.message_type.add(name=f"{name}List")
        values.field.add(name="value", number=1, type=scalar, label=field.LABEL_REPEATED)
    feature = file.message_type.add(name="Feature")
    feature.oneof_decl.add(name="kind")
    for number, name in enumerate(scalars, start=1):
        feature.field.add(
            name=f"{name.lower()}_list", number=number, type_name=f".{name}List", oneof_index=0
        )
    steps = file.message_type.add(name="FeatureList")
    steps.field.add(name="feature", number=1, type_name=".Feature", label=field.LABEL_REPEATED)
    example = file.message_type.add(name="SequenceExample")
    for number, (name, value) in enumerate([("context", "Feature"), ("lists", "FeatureList")], 1):
        holder = file.message_type.add(name=f"{value}s")
        entry = holder.nested_type.add(name="ByKeyEntry", options={"map_entry": True})
        entry.field.add(name="key", number=1, type=field.TYPE_STRING)
        entry.field.add(name="value", number=2, type_name=f".{value}")
        holder.field.add(
            name="by_key", number=1, type_name=f".{value}s.ByKeyEntry", label=field.LABEL_REPEATED
        )
        example.field.add(name=name, number=number, type_name=f".{value}s")
    # The default pool would collide with TensorFlow's own copy of these messages.
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("SequenceExample"))


def parse(payload: bytes) -> Any:
    """Returns the message, or None if the payload is something else."""
    try:
        example = _sequence_example().FromString(payload)
    except message.DecodeError:
        return None
    if not example.context.by_key and not example.lists.by_key:
        # Other messages, such as TensorBoard events, parse as nothing but unknown fields.
        example.DiscardUnknownFields()
        if example.ByteSize() != len(payload):
            return None
    return example


def _column(rows: list[int], steps: list[Sequence[Any]], count: int, *, is_list: bool) -> Column:
    features = list(itertools.chain.from_iterable(steps))
    fields = [feature.WhichOneof("kind") for feature in features]
    found = set(fields) - {None}
    kind = "mixed" if len(found) > 1 else _KINDS[next(iter(found), None)]
    lists = [
        getattr(feature, field).value if field and kind != "mixed" else ()
        for feature, field in zip(features, fields, strict=True)
    ]
    flat = list(itertools.chain.from_iterable(lists))
    values = (
        Strings.of(flat) if kind == "bytes" else np.array(flat, "f4" if kind == "float" else "i8")
    )
    lengths = np.fromiter(map(len, lists), np.int64, len(lists))
    counts = np.array(list(map(len, steps))) if is_list else lengths
    return Column(kind, values, counts, lengths if is_list else None).spread(np.array(rows), count)


def decode(payloads: Sequence[bytes]) -> Columns | None:
    """Returns the columns of Examples or SequenceExamples; None if any payload is neither."""
    found: dict[tuple[str, bool], tuple[list, list]] = collections.defaultdict(lambda: ([], []))
    for row, payload in enumerate(payloads):
        example = parse(payload)
        if example is None:
            return None
        context, lists = example.context.by_key, example.lists.by_key
        for key in context:
            rows, steps = found[key, False]
            rows.append(row)
            steps.append((context[key],))
        for key in lists:
            rows, steps = found[f"{key}/feature_list" if key in context else key, True]
            rows.append(row)
            steps.append(lists[key].feature)
        check_key_count(len(found))
    columns: Columns = {}
    for (key, is_list), (rows, steps) in sorted(found.items(), key=lambda item: item[0]):
        column = _column(rows, steps, len(payloads), is_list=is_list)
        columns[key] = Column("mixed", np.empty(0), column.counts) if key in columns else column
    return columns
