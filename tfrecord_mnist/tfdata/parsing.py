"""From a block of records to tensors with the dtypes and shapes that were written."""

from collections.abc import Iterable, Mapping
from typing import Any

import tensorflow as tf

from tfrecord_mnist.format import schema
from tfrecord_mnist.format.schema import Feature
from tfrecord_mnist.store.survey import Survey

_STORED_DTYPES = {"bytes": tf.string, "float": tf.float32, "int64": tf.int64, "none": tf.float32}
_LIST_SUFFIX = "/feature_list"


def parse(
    serialized: tf.Tensor, specs: Mapping[str, Any], features: dict[str, Feature]
) -> dict[str, Any]:
    """`tf.io.parse_example`, which also finds the keys that are feature lists."""
    lists = {key: spec for key, spec in specs.items() if key in features and features[key].sequence}
    if not lists:
        return tf.io.parse_example(serialized, specs)
    # A list that shares its name with a context feature goes by a longer one.
    stored = {
        key: base if (base := key.removesuffix(_LIST_SUFFIX)) in features else key for key in lists
    }
    context, found, _ = tf.io.parse_sequence_example(
        serialized,
        {key: spec for key, spec in specs.items() if key not in lists},
        {stored[key]: spec for key, spec in lists.items()},
    )
    return context | {key: found[stored[key]] for key in lists}


def _as_bytes(key: str, feature: Feature) -> str | None:
    """Returns the key whose one byte string holds all of an example's values, if there is one."""
    return key if feature.packed else schema.exact_key(key) if feature.dtype == "float64" else None


def _is_flat_float64(feature: Feature) -> bool:
    """Such a feature's rounded copy gives its row lengths, in fewer ops than its bytes would."""
    return feature.kind == "float" and feature.dtype == "float64" and len(feature.shape) <= 1


def _varying_axes(feature: Feature) -> int:
    """Returns how many leading axes come out ragged: at least one, and all that vary."""
    return max([1, *(axis + 1 for axis, size in enumerate(feature.shape) if size is None)])


def specs_for(features: dict[str, Feature]) -> dict[str, Any]:
    """Returns what to parse in order to restore these features."""
    specs: dict[str, Any] = {}
    for key, feature in features.items():
        if feature.dense and not feature.fixed_size:
            continue
        if stored := _as_bytes(key, feature):
            specs[stored] = tf.io.FixedLenFeature([], tf.string, None if feature.dense else "")
        elif feature.dense:
            specs[key] = tf.io.FixedLenFeature(feature.shape, _STORED_DTYPES[feature.kind])
        if not feature.dense and (not stored or _is_flat_float64(feature)):
            specs[key] = tf.io.RaggedFeature(
                _STORED_DTYPES[feature.kind], row_splits_dtype=tf.int64
            )
        if not feature.dense and len(feature.shape_from) == 1:
            rank = len(feature.shape)
            specs[feature.shape_from[0]] = tf.io.FixedLenFeature([rank], tf.int64, [0] * rank)
    return specs


def _shapes(feature: Feature, parsed: dict[str, Any], counts: tf.Tensor) -> tf.Tensor:
    """Returns each example's shape, with a first axis of 0 if it lacks the feature."""
    if len(feature.shape_from) == 1:
        return parsed[feature.shape_from[0]]
    if feature.shape_from:
        sizes = [parsed[key] for key in feature.shape_from]
        sizes = [
            each.to_tensor(shape=[None, 1])[:, 0] if isinstance(each, tf.RaggedTensor) else each
            for each in sizes
        ]
        return tf.stack(sizes, 1) * tf.sign(counts)[:, None]
    present = tf.sign(counts)
    shape = feature.shape or (1,)
    return tf.stack(
        [
            counts // max(feature.fixed_size, 1) if size is None else present * size
            for size in shape
        ],
        1,
    )


def _ragged(feature: Feature, flat: tf.Tensor, shapes: tf.Tensor) -> tf.RaggedTensor:
    axes = _varying_axes(feature)
    rows = tf.math.cumprod(shapes[:, :axes], axis=1)
    values = tf.reshape(flat, [tf.reduce_sum(rows[:, -1]), *feature.shape[axes:]])
    lengths = [
        shapes[:, 0],
        *(tf.repeat(shapes[:, axis], rows[:, axis - 1]) for axis in range(1, axes)),
    ]
    return tf.RaggedTensor.from_nested_row_lengths(values, lengths, validate=False)


def _restore(key: str, feature: Feature, parsed: dict[str, Any], batch_size: Any) -> Any:
    stored = _as_bytes(key, feature)
    dtype = tf.as_dtype(feature.dtype) if feature.numeric else tf.string
    if feature.dense and not feature.fixed_size:
        return tf.zeros([batch_size, *feature.shape], dtype)
    value = parsed[stored or key]
    if feature.sequence:
        if None in feature.shape[1:]:
            return value
        steps = tf.reshape(value.flat_values, [value.values.nrows(), *feature.shape[1:]])
        return tf.RaggedTensor.from_row_splits(steps, value.row_splits, validate=False)
    if feature.dense:
        if not stored:
            return tf.cast(value, dtype)
        return tf.reshape(tf.io.decode_raw(value, dtype), [batch_size, *feature.shape])
    if stored:
        flat = tf.io.decode_raw(tf.strings.reduce_join(value, 0), dtype)
        if _is_flat_float64(feature):
            return parsed[key].with_values(flat)
        counts = tf.cast(tf.strings.length(value), tf.int64) // dtype.size
    elif len(feature.shape) <= 1:
        return value if value.dtype == dtype else tf.cast(value, dtype)
    else:
        flat, counts = tf.cast(value.flat_values, dtype), value.row_lengths()
    return _ragged(feature, flat, _shapes(feature, parsed, counts))


def restore(serialized: tf.Tensor, features: dict[str, Feature]) -> dict[str, Any]:
    """Returns a tensor per dense feature, and a ragged tensor per other feature."""
    specs = specs_for(features)
    parsed = parse(serialized, specs, features) if specs else {}
    batch_size = serialized.shape[0] or tf.shape(serialized)[0]
    return {key: _restore(key, each, parsed, batch_size) for key, each in features.items()}


def can_slice(survey: Survey, keys: Iterable[str]) -> bool:
    """Tells whether those features lie at the same bytes of every record, ready to be cut out."""

    def lies_fixed(key: str) -> bool:
        feature = survey.features[key]
        place = (survey.places or {}).get(_as_bytes(key, feature) or key)
        if place is None or not feature.dense:
            return False
        # Among several varints, only those of one byte each are sure to keep their places.
        return feature.kind != "int64" or feature.fixed_size in (1, place[1])

    return all(map(lies_fixed, keys))


def sliced(framed: tf.Tensor, survey: Survey, key: str) -> tf.Tensor:
    """Returns a feature as `[count, values]`, from a matrix with a framed record in each row."""
    feature = survey.features[key]
    stored = _as_bytes(key, feature)
    start, length = (survey.places or {})[stored or key]
    data = tf.slice(framed, [0, start], [-1, length])
    if feature.kind == "bytes":
        return data
    if feature.kind == "float":
        dtype = tf.float64 if stored else tf.float32
        values = tf.bitcast(tf.reshape(data, [-1, feature.fixed_size, dtype.size]), dtype)
    else:
        values = tf.cast(data, tf.int64)
        if length > feature.fixed_size:  # One varint: seven bits to a byte, the lowest first.
            digits = tf.bitwise.left_shift(values & 0x7F, 7 * tf.range(length, dtype=tf.int64))
            values = tf.reduce_sum(digits, axis=1, keepdims=True)
    return tf.cast(values, feature.dtype)
