"""`inspect`: what some TFRecord files hold."""

import collections
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfrecord_mnist import storage
from tfrecord_mnist.check.audit import Finding, findings
from tfrecord_mnist.check.opened import Opened
from tfrecord_mnist.errors import DataError, none_or, whole_number
from tfrecord_mnist.format import decoding, schema
from tfrecord_mnist.format.columns import ABSENT
from tfrecord_mnist.images.codec import file_shape
from tfrecord_mnist.images.layout import Layout, find_layout, output_shape
from tfrecord_mnist.images.shapes import ImageSize, parse_size
from tfrecord_mnist.images.targets import LabelKey, UnclearTarget
from tfrecord_mnist.images.transform import Transform
from tfrecord_mnist.store import finding
from tfrecord_mnist.store.shards import ShardSet
from tfrecord_mnist.store.survey import Survey
from tfrecord_mnist.store.tables import decode_singly

_SHORT_VALUES = 6
_SHORT_TEXT = 40
# Only a suggestion, in the printed code, for images that differ in size.
_USUAL_IMAGE_SIZE = 224


@dataclass(frozen=True)
class ShardReport:
    """What `inspect` found out about one file of a split.

    Attributes:
        path: The file's path.
        compression: "gzip", "zlib" or None.
        records: The number of its records.
        file_bytes: Its size on disk.
    """

    path: str
    compression: str | None
    records: int
    file_bytes: int


@dataclass(frozen=True)
class FeatureReport:
    """What `inspect` found out about one feature of a split.

    Attributes:
        kind: The kind of `tf.train.Feature` list that stores it.
        dtype: The dtype that the readers give it.
        shape: Its shape in one record, with None for a size that varies.
        sequence: Whether it is a feature list of a SequenceExample.
        present: The number of records that have it.
    """

    kind: str
    dtype: str
    shape: tuple[int | None, ...]
    sequence: bool
    present: int


@dataclass(frozen=True)
class SplitReport:
    """What `inspect` found out about one split, or about those of its shards that were named.

    Attributes:
        path: The split's path.
        records: The number of records.
        has_manifest: Whether it has a manifest. If not, shapes and dtypes are inferred.
        examples: Whether all records are Examples or SequenceExamples.
        shards: A `ShardReport` for each file, in order.
        features: A `FeatureReport` for each feature, by key.
        first_records: The first records, with each value as a short text. A record that is not an
            Example has the one key "".
        label_key: The feature that `labels` counts, if there is one.
        labels: The number of records with each label.
        class_names: The name of each class, by label.
        code: A few lines of Python that read the files.
    """

    path: str
    records: int
    has_manifest: bool
    examples: bool
    shards: list[ShardReport]
    features: dict[str, FeatureReport]
    first_records: list[dict[str, str]]
    label_key: str | None
    labels: dict[int, int]
    class_names: dict[int, str]
    code: str


@dataclass(frozen=True)
class Inspection:
    """The result of `inspect`.

    Attributes:
        splits: A `SplitReport` for each split.
        audit: Each `Finding` of the audit, or None if there was no audit.
        preview: The path of the picture, or None if none was drawn.
    """

    splits: list[SplitReport]
    audit: list[Finding] | None
    preview: str | None


def _short(value: object) -> str:
    """Returns a value in a few dozen printable characters.

    >>> _short(np.arange(9)), _short(b"ab"), _short(np.zeros((2, 3), np.uint8))
    ('[0, 1, 2, 3, 4, 5, ...] (9 values)', "b'ab'", '<uint8 2 x 3>')
    """
    if isinstance(value, bytes) and (shape := file_shape(value)):
        return f"<image file {' x '.join(map(str, shape))}, {len(value):,} bytes>"
    if isinstance(value, bytes | str):
        unit = "bytes" if isinstance(value, bytes) else "characters"
        more = f"... ({len(value):,} {unit})" if len(value) > _SHORT_TEXT else ""
        return repr(value[:_SHORT_TEXT]) + more
    if isinstance(value, np.ndarray) and value.ndim > 1:
        return f"<{value.dtype} {' x '.join(map(str, value.shape))}>"
    if isinstance(value, list | np.ndarray):
        most = _SHORT_VALUES if len(value) and isinstance(value[0], np.generic) else 2
        shown = ", ".join(map(_short, value[:most]))
        return f"[{shown}]" if len(value) <= most else f"[{shown}, ...] ({len(value):,} values)"
    return str(value)


def _first_records(shards: ShardSet, count: int) -> list[dict[str, str]]:
    keys = [key for key, feature in shards.survey.features.items() if feature.kind != "mixed"]
    shown: list[dict[str, str]] = []
    for block in shards.blocks(0, count):
        if not shards.survey.examples:
            shown += [{"": _short(payload)} for payload in block.payloads.tolist()]
            continue
        for example in decode_singly(shards, block, keys):
            shown.append({key: _short(value) for key, value in example.items()})
    return shown


def _counts(shards: ShardSet, *, partial: bool) -> tuple[dict[str, int], Survey]:
    """Returns how many records have each feature, and a survey of just the open shards."""
    features = shards.survey.features if shards.survey.examples else {}
    unsure = any(each.optional or each.kind == "mixed" for each in features.values())
    if not features or not (partial or unsure):
        return dict.fromkeys(features, len(shards)), shards.survey
    present: collections.Counter[str] = collections.Counter()
    survey = Survey()
    for block, decoded in decoding.decode_all(shards.blocks()):
        columns = decoded or {}
        present.update({key: int((c.counts != ABSENT).sum()) for key, c in columns.items()})
        survey.add(Survey.of(columns, len(block), features))
    return {key: present[key] for key in features}, survey


def _arguments(shards: ShardSet, layout: Layout, options: dict[str, Any]) -> str | None:
    """Returns, as code, the keywords with which `input_fn` reads a set; None if there are none."""
    transform = options.get("transform", Transform())
    if layout.stored_shape is None and not transform.size:
        options = {"image_size": _USUAL_IMAGE_SIZE, **options}
    try:
        output_shape(shards, layout, options.get("image_size"), transform, "float32")
    except ValueError:  # Such as for boxes in pixels, on images that differ in size.
        return None
    masks = (each for each in layout.targets if each.kind == "mask")
    if any(each.feature.optional for each in masks):
        return None
    return "".join(
        f", {name}={'tm.' * (name == 'transform')}{value!a}" for name, value in options.items()
    )


def _code(source: str | list[str], shards: ShardSet, layout: Layout | None, options: dict) -> str:
    """Returns Python that reads the files. All that comes from them goes through `ascii`."""
    lines = ["import tfrecord_mnist as tm", f"files = {source!a}"]
    if layout and (arguments := _arguments(shards, layout, options)) is not None:
        lines += [
            f"for images, labels in tm.input_fn(files, batch_size=128{arguments}).take(1):",
            f"    print(images.shape, {'list(labels)' if layout.as_dict else 'labels.shape'})",
        ]
    else:
        kinds = {feature.kind for feature in shards.survey.features.values()}
        decodes = shards.survey.examples and "mixed" not in kinds
        first = "records[0]" if decodes else "records.raw(0)"
        lines += [
            "records = tm.Records(files)",
            f"print(len(records), {first})" if len(shards) else "print(len(records))",
        ]
    return "\n".join(lines)


def _layout(shards: ShardSet, options: dict[str, Any]) -> tuple[Layout | DataError, dict[str, Any]]:
    """Returns the set's image layout or why it has none, and the options that it took."""
    try:
        return find_layout(shards, **options), options
    except UnclearTarget as error:  # Images are worth showing even where the target is unclear.
        for key in (error.likely, ""):
            layout, more = _layout(shards, {**options, "label_key": key})
            if isinstance(layout, Layout):
                return layout, more
        return error, options
    except DataError as error:
        return error, options


def reading_call(path: str) -> str:
    """Returns one call that reads a split: as images if it can, and else as any features."""
    shards = ShardSet.of(path)
    layout, options = _layout(shards, {})
    if (
        isinstance(layout, Layout)
        and (arguments := _arguments(shards, layout, options)) is not None
    ):
        return f"input_fn({path!r}{arguments})"
    features = shards.survey.features.values()
    decodes = shards.survey.examples and len(shards) and all(f.kind != "mixed" for f in features)
    return f"{'read_features' if decodes else 'Records'}({path!r})"


def _report(
    selection: finding.Selection, opened: Opened, first: int, options: dict[str, Any]
) -> SplitReport:
    shards, whole = opened.shards, selection.is_whole
    present, survey = _counts(shards, partial=bool(selection.manifest) and not whole)
    features: dict[str, schema.Feature] = shards.survey.features
    tally = survey.tallies.get(opened.label_key or "")
    paths = [shard.path for shard in shards.shards]
    source = opened.path if whole else paths[0] if len(paths) == 1 else paths
    return SplitReport(
        opened.path,
        len(shards),
        selection.manifest is not None,
        shards.survey.examples,
        [
            ShardReport(
                each.path, each.entry.compression, each.entry.records, each.entry.file_bytes
            )
            for each in shards.shards
        ],
        {
            key: FeatureReport(f.kind, f.dtype, f.shape, f.sequence, present[key])
            for key, f in features.items()
            if key in present
        },
        _first_records(shards, first),
        opened.label_key,
        dict(sorted(tally.counts.items())) if tally else {},
        shards.class_names,
        _code(source, shards, opened.layout, options),
    )


def inspect(
    files: finding.Files,
    *,
    first: int = 3,
    audit: bool = False,
    preview: storage.PathLike | None = None,
    transform: Transform | None = None,
    image_key: str | None = None,
    label_key: LabelKey = None,
    image_size: ImageSize = None,
    planar: bool | None = None,
) -> Inspection:
    """Describes any TFRecord files, split by split. `dataclasses.asdict` makes plain data of it.

    Args:
        files: A path, a split's name, a glob, a folder, or a list of them.
        first: How many records of each split to show.
        audit: Whether to read everything and look for duplicates, overlap between the splits,
            labels grouped by class and odd shapes.
        preview: A path ending in .png, at which to draw the first images with their labels.
        transform: Applied to the images of the preview, without its `mean` and `std`.
        image_key: The feature that holds the image, if not a usual one.
        label_key: The feature that holds the target. Integer labels are counted.
        image_size: The shape of raw pixels that do not state their own.
        planar: Whether raw pixels are stored channel by channel.

    Returns:
        A report on each split, with the audit's findings and the preview's path if asked for.

    Raises:
        FileNotFoundError: Nothing matches `files`.
        DataError: A file is damaged, or a preview was asked of records that hold no images.
    """
    first = whole_number("first", first, at_least=0)
    none_or("transform", transform, Transform, "a tfrecord_mnist.Transform")
    size = parse_size(image_size) or None
    named = {"image_key": image_key, "label_key": label_key, "image_size": size, "planar": planar}
    given: dict[str, Any] = {name: value for name, value in named.items() if value is not None}
    reports, splits, refusals = [], [], []
    for selection in finding.find_splits(files):
        shards = ShardSet([selection])
        layout, options = _layout(shards, given)
        if isinstance(layout, DataError):
            if given.keys() - {"label_key"}:
                raise layout
            refusals.append(layout)
        opened = Opened.of(
            selection.path(selection.split),
            shards,
            layout if isinstance(layout, Layout) else None,
            label_key,
        )
        splits.append(opened)
        options = {**options, "transform": transform} if transform else options
        reports.append(_report(selection, opened, first, options))
    if preview is not None:
        from tfrecord_mnist.check.preview import draw

        if len(refusals) == len(splits):
            raise refusals[0]
        preview = storage.absolute(preview)
        draw(splits, preview, transform)
    return Inspection(reports, findings(splits) if audit else None, preview)
