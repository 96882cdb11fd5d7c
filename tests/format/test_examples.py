"""The block encoder and decoder, held to protobuf and to TensorFlow's parser."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import tfrecord_mnist as tm
from tfrecord_mnist import limits
from tfrecord_mnist.format import decoding, encoding, framing, protos
from tfrecord_mnist.format.columns import ABSENT, Column
from tfrecord_mnist.format.strings import Strings

from damage import flipped, stream
from helpers import tf_example

VALUES = {
    "int64": st.integers(0, 200) | st.integers(-(2**63), 2**63 - 1),
    "float": st.floats(width=32, allow_nan=False),
    "bytes": st.binary(max_size=4) | st.binary(min_size=120, max_size=140),
}
KEYS = st.sampled_from(["image", "image_raw", "image/x", "a", "a\0", "é"]) | st.text(max_size=3)


@st.composite
def tables(draw):
    """Returns each key's kind, and enough rows of lists for the block decoder to take them."""
    kinds = draw(st.dictionaries(KEYS, st.sampled_from(sorted(VALUES)), min_size=1, max_size=4))
    lists = {key: st.lists(VALUES[kind], max_size=3) for key, kind in kinds.items()}
    row = st.fixed_dictionaries(lists) | st.fixed_dictionaries({}, optional=lists)
    return kinds, draw(st.lists(row, min_size=1, max_size=4)) * 16


def serialized(kinds, row):
    example = tf.train.Example(features={})
    for key, values in row.items():
        stored = getattr(example.features.feature[key], f"{kinds[key]}_list")
        stored.SetInParent()
        stored.value.extend(values)
    return example.SerializeToString(deterministic=True)


def columns_of(kinds, rows):
    columns = {}
    for key, kind in sorted(kinds.items()):
        flat = [value for row in rows for value in row.get(key, ())]
        values = (
            Strings.of(flat)
            if kind == "bytes"
            else np.array(flat, "f4" if kind == "float" else "i8")
        )
        counts = np.array([len(row[key]) if key in row else ABSENT for row in rows])
        if (counts != ABSENT).any():
            columns[key] = Column(kind, values, counts)
    return columns


def plain(columns):
    return columns and {
        key: (each.kind, repr(each.values.tolist()), each.counts.tolist())
        for key, each in columns.items()
    }


def decode(payloads):
    return decoding.decode(framing.frame([Strings.of(payloads)]))


def field(tag, content):
    assert len(content) < 128
    return bytes([tag, len(content)]) + content


def entry(key, feature):
    return field(0x0A, field(0x0A, key) + field(0x12, feature))


def ints(*values):
    return field(0x1A, field(0x0A, bytes(values)))


@given(tables())
def test_the_encoder_writes_protobufs_bytes(table):
    kinds, rows = table

    block = encoding.encode(columns_of(kinds, rows), len(rows))

    assert block.payloads.tolist() == [serialized(kinds, row) for row in rows]


@given(tables())
def test_the_decoder_reads_what_protobuf_wrote_and_tensorflow_reads(table):
    kinds, rows = table
    payloads = [serialized(kinds, row) for row in rows]

    columns = decode(payloads)

    assert plain(columns) == plain(columns_of(kinds, rows)) == plain(protos.decode(payloads))
    dtypes = {"int64": tf.int64, "float": tf.float32, "bytes": tf.string}
    for key, column in columns.items():
        if key:  # TensorFlow cannot ask for the empty key.
            spec = {"it": tf.io.RaggedFeature(dtypes[column.kind], value_key=key)}
            parsed = tf.io.parse_example(payloads, spec)["it"]
            assert parsed.values.numpy().tolist() == column.values.tolist()
            assert parsed.row_lengths().numpy().tolist() == np.maximum(column.counts, 0).tolist()


@given(tables(), st.data())
def test_the_decoder_agrees_with_protobuf_on_mutated_records(table, data):
    payloads = [serialized(table[0], row) for row in table[1]]
    row = data.draw(st.integers(0, len(payloads) - 1))

    for at in range(min(len(payloads[row]), 24)):
        mutant = flipped(payloads[row], at, data.draw(st.integers(0, 7)))
        for mixed in ([*payloads, mutant], [mutant] * 16):
            assert plain(decode(mixed)) == plain(protos.decode(mixed))


@pytest.mark.parametrize(
    ("kind", "values", "expected"),
    [
        ("int64", [5], "0a0c0a0a0a016112051a030a0105"),
        ("int64", [0], "0a0c0a0a0a016112051a030a0100"),
        ("int64", [-1], "0a150a130a0161120e1a0c0a0affffffffffffffffff01"),
        ("float", [1.0], "0a0f0a0d0a0161120812060a040000803f"),
        ("bytes", [b"hi"], "0a0d0a0b0a016112060a040a026869"),
        ("int64", [], "0a090a070a016112021a00"),
        ("none", [], "0a070a050a01611200"),
    ],
)
def test_single_features_match_the_known_vectors(kind, values, expected):
    if kind == "none":
        columns = {"a": Column("none", np.empty(0), np.zeros(16, np.int64))}
    else:
        columns = columns_of({"a": kind}, [{"a": values}] * 16)

    assert encoding.encode(columns, 16).payloads.tolist() == [bytes.fromhex(expected)] * 16
    assert plain(decode([bytes.fromhex(expected)] * 16)) == plain(columns)


def test_an_mnist_record_has_the_known_layout(path):
    tm.write_images(path, np.full((1, 28, 28), 7, np.uint8), [5])

    assert path.stat().st_size == 891
    assert tm.Records(path).raw(0) == (
        b"\x0a\xe8\x06\x0a\x0e\x0a\x05depth\x12\x05\x1a\x03\x0a\x01\x01"
        b"\x0a\x0f\x0a\x06height\x12\x05\x1a\x03\x0a\x01\x1c"
        b"\x0a\xa4\x06\x0a\x09image_raw\x12\x96\x06\x0a\x93\x06\x0a\x90\x06"
        + b"\x07"
        * 784
        + b"\x0a\x0e\x0a\x05label\x12\x05\x1a\x03\x0a\x01\x05"
        b"\x0a\x0e\x0a\x05width\x12\x05\x1a\x03\x0a\x01\x1c"
    )


def test_every_key_order_gives_the_same_values():
    numbers = {b"depth": 1, b"height": 2, b"label": 9, b"width": 3}
    entries = [entry(key, ints(value)) for key, value in numbers.items()]
    entries.append(entry(b"image_raw", field(0x0A, field(0x0A, b"pixels"))))
    orders = [field(0x0A, b"".join(order)) for order in itertools.permutations(entries)]
    expected = plain(protos.decode(orders[:1] * 16))

    assert plain(decode(orders)) == plain(protos.decode(orders[:1] * 120))
    for order in orders:
        assert plain(decode([order] * 16)) == expected
        assert plain(decode([orders[0]] * 15 + [order])) == expected


def test_equal_length_is_not_taken_for_equal_layout():
    rows = [{"a": [1, 1], "b": [300]}] * 15 + [{"a": [300], "b": [1, 1]}]

    columns = decode([tf_example(row) for row in rows])

    assert plain(columns) == plain(columns_of({"a": "int64", "b": "int64"}, rows))


@pytest.mark.parametrize(
    "odd",
    [
        {"a": [1], "b": [300]},  # As long as the longer of the others.
        {"a": [1], "c": [20_000]},
        {"a": [1], "b": [1, 2, 3]},
        {"a": [b""], "b": [1]},
    ],
)
def test_records_of_a_few_sizes_are_each_held_to_their_own_layout(odd):
    usual = [{"a": [row * 20], "b": [row]} for row in range(16)]
    for rows in (usual, [*usual, odd], [odd, *usual]):
        payloads = list(map(tf_example, rows))
        assert plain(decode(payloads)) == plain(protos.decode(payloads))


@pytest.mark.parametrize(
    ("features", "expected"),
    [
        (entry(b"a", field(0x1A, b"\x08\x01\x08\x02")), [1, 2]),
        (entry(b"a", field(0x1A, field(0x0A, b"\x01") + field(0x0A, b"\x02"))), [1, 2]),
        (entry(b"a", field(0x1A, b"\x08\x01" + field(0x0A, b"\x02"))), [1, 2]),
        (entry(b"a", ints(1) + ints(2)), [1, 2]),
        (entry(b"a", field(0x0A, field(0x0A, b"x")) + ints(2)), [2]),
        (entry(b"a", ints(1)) + entry(b"a", ints(2)), [2]),
        (field(0x0A, field(0x12, ints(2)) + field(0x0A, b"a")), [2]),
        (entry(b"a", ints(0x82, 0x00)), [2]),
        (entry(b"a", ints(2)) + b"\x10\x01", [2]),
        (field(0x0A, field(0x0A, b"a")), []),
    ],
    ids=[
        *("unpacked", "two runs", "unpacked then packed", "one kind twice", "two kinds"),
        *("key twice", "value first", "padded varint", "unknown field", "no value"),
    ],
)
def test_unusual_encodings_are_read_as_protobuf_reads_them(features, expected):
    payload = field(0x0A, features)
    theirs = tf.train.Example.FromString(payload).features.feature["a"].int64_list.value

    assert decode([payload] * 16)["a"].values.tolist() == expected * 16 == list(theirs) * 16


@pytest.mark.parametrize(
    "payload", [b"plain text", b"\x09" + bytes(8), field(0x0A, entry(b"\xff", ints(1)))]
)
def test_other_payloads_are_not_examples(payload):
    assert decode([payload] * 16) is None


def steps(*features):
    return field(0x12, entry(b"s", b"".join(field(0x0A, each) for each in features)))


def test_a_sequence_example_shows_its_feature_lists(path):
    path.write_bytes(stream([field(0x0A, entry(b"a", ints(1))) + steps(ints(2), ints(3))]))

    record = tm.Records(path)[0]

    assert (record["a"], record["s"].tolist()) == (1, [2, 3])


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("other", "expected"), [(steps(), []), (steps(b""), [[]])], ids=["no steps", "no kind"]
)
def test_empty_feature_lists_join_those_of_another_file(tmp_path, order, other, expected):
    for name, payload in zip("ab"[::order], [steps(ints(2, 3)), other], strict=True):
        (tmp_path / name).write_bytes(stream([payload]))
    records = tm.Records(tmp_path / "*")

    found = [[step.tolist() for step in records[row]["s"]] for row in range(2)]

    assert found[::order] == [[[2, 3]], expected]


def test_a_key_that_is_a_feature_list_in_only_one_file_is_refused(tmp_path):
    (tmp_path / "a").write_bytes(stream([steps(ints(2))]))
    (tmp_path / "b").write_bytes(stream([field(0x0A, entry(b"s", b""))]))

    with pytest.raises(tm.DataError, match="differs in type or rank"):
        tm.Records(tmp_path / "*")[1]


def test_very_many_rare_keys_hold_no_count_for_each_record():
    payloads = [field(0x0A, entry(b"%d" % (row % 500), ints(1))) for row in range(40_000)]
    block = framing.frame([Strings.of(payloads)])

    parts = list(decoding.decode_all([block]))

    assert b"".join(part.data.tobytes() for part, _ in parts) == block.data.tobytes()
    assert max(sum(len(c.held_counts) for c in each.values()) for _, each in parts) < 2**18


def test_too_many_keys_are_refused(path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FEATURES", 5)
    path.write_bytes(stream(tf_example({f"key{row}": 1}) for row in range(20)))

    with pytest.raises(tm.DataError, match=r"train\.tfrecords.*limit of 5 keys"):
        tm.Records(path)
