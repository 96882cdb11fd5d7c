"""`convert`: from a source to a directory of splits."""

import collections
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from tfrecord_mnist import storage
from tfrecord_mnist.errors import DataError, first_few, flag, none_or, whole_number
from tfrecord_mnist.images.shapes import ImageSize
from tfrecord_mnist.parallel import Progress
from tfrecord_mnist.sources import base, detect, idx, tfrecords
from tfrecord_mnist.sources.binary import Label
from tfrecord_mnist.sources.kinds import SourceType
from tfrecord_mnist.store import committing, finding, publishing
from tfrecord_mnist.store.names import TEST, TRAIN, VALIDATION
from tfrecord_mnist.store.scanning import Summary
from tfrecord_mnist.store.shards import ShardSet
from tfrecord_mnist.store.splits import file_of
from tfrecord_mnist.write import appending, beam, validation
from tfrecord_mnist.write.digests import Contents
from tfrecord_mnist.write.directory import Arriving, Directory, arriving
from tfrecord_mnist.write.joining import Joining, doubts_on_split, names_splits
from tfrecord_mnist.write.parts import Part, Plan, plan_parts
from tfrecord_mnist.write.shard_writer import ShardWriter
from tfrecord_mnist.write.tasks import ShardTask
from tfrecord_mnist.write.values import Compression, EngineName


@dataclass(frozen=True)
class Conversion:
    """What `convert` did.

    Attributes:
        source: A description of what was read.
        splits: A `Written` for each split, by its name, such as "train".
        class_names: The name of each class, by label, if the source has names.
        class_counts: How many of the new examples each class has, by its name or else its number.
        notes: Sentences on whatever was skipped, shuffled, replaced, removed or kept.
    """

    source: str
    splits: dict[str, publishing.Written]
    class_names: dict[int, str]
    class_counts: dict[str, int]
    notes: list[str]


def _validation_size(
    source: base.Source, asked: validation.Size, old: Directory, joining: Joining | None
) -> validation.Size:
    """Returns 0 where no validation split is to be cut from the training set."""
    if asked and VALIDATION in source.splits:
        raise ValueError(
            f"There is a validation split in {source.description}. Leave validation_size out."
        )
    if asked and TRAIN not in source.splits:
        raise ValueError(
            f"There is no training split in {source.description}. Leave validation_size out."
        )
    if asked and TRAIN in source.in_place and VALIDATION in old.manifests.keys() - source.in_place:
        raise ValueError(
            f"A new validation split would replace the one in {old.folder}, whose examples would "
            "be lost. Leave validation_size out, or name the whole directory as the source."
        )
    if asked is not None:
        return asked
    if TRAIN not in source.splits or VALIDATION in source.splits or source.already_split:
        return 0
    # The source's own validation split may have been converted first.
    own = VALIDATION in old.manifests and not old.validation_was_cut and len(source.splits) == 1
    return 0 if own and joining and not joining.objection(VALIDATION) else None


def _outdated(
    old: Directory, source: base.Source, parts: dict[str, Part], new: Arriving
) -> list[str]:
    """Returns the validation split, if it went back into train or its training set is replaced."""
    if VALIDATION in source.in_place - parts.keys():
        return [VALIDATION]
    replaced = TRAIN in parts and TRAIN not in source.in_place and VALIDATION not in parts
    goes = replaced and old.validation_was_cut and not old.keeps_cut(new[TRAIN]())
    return [VALIDATION] if goes else []


def _train_made_whole(old: Directory, source: base.Source, new: Arriving) -> base.Split | None:
    """Returns the training split with what was cut from it, if other examples replace those."""
    if VALIDATION not in source.splits or not old.validation_was_cut or source.in_place:
        return None
    cut = old.contents(VALIDATION)
    if not old.is_intact(VALIDATION) or cut.found_in(new[VALIDATION]()).mean() > 0.5:
        return None
    return tfrecords.Copy(ShardSet.of([old.path(TRAIN), old.path(VALIDATION)]))


def _run_here(
    tasks: list[ShardTask],
    source: base.Source,
    writer: ShardWriter,
    publication: publishing.Publication,
    progress: Progress | None,
) -> list[Summary]:
    done, total = 0, sum(len(task.places) for task in tasks)

    def advance(count: int) -> None:
        nonlocal done
        done += count
        if progress:
            progress(done, total)

    return writer.write(
        publication.staged(),
        ((task.name, task.blocks(source.splits, writer, advance)) for task in tasks),
    )


def _write(
    source: base.Source,
    parts: dict[str, Part],
    writer: ShardWriter,
    publication: publishing.Publication,
    on_beam: object,
    progress: Progress | None,
    earlier: dict[str, appending.Earlier],
) -> dict[str, publishing.Written]:
    plan = {
        name: [
            ShardTask(shard, part.source, part.places[span.start : span.stop], part.seed)
            for shard, span in writer.plan(file_of(name), 0, len(part.places))
        ]
        for name, part in parts.items()
    }
    taken_from = {
        name: file_of(TRAIN) if part.source != name else source.taken_from.get(name)
        for name, part in parts.items()
    }
    for name, each in earlier.items():
        renamed = zip(plan[name], each.new_names, strict=True)
        plan[name] = [dataclasses.replace(task, name=shard) for task, shard in renamed]
        if not each.described or each.described.taken_from != taken_from[name]:
            taken_from[name] = None
    kept = {name: each.stage(publication) for name, each in earlier.items()}
    tasks = [task for split_tasks in plan.values() for task in split_tasks]
    if on_beam is None:
        summaries = iter(_run_here(tasks, source, writer, publication, progress))
    else:
        summaries = iter(beam.run(tasks, source.splits, writer, publication.staged(), on_beam))
    written = {
        name: publication.add(
            file_of(name),
            [*kept.get(name, ()), *(next(summaries) for _ in plan[name])],
            class_names=source.class_names,
            taken_from=taken_from[name],
            bundled=source.bundled and name not in earlier,
        )
        for name in parts
    }
    return {name: written[name] for name in (TRAIN, VALIDATION, TEST, *written) if name in written}


def _class_counts(
    written: dict[str, publishing.Written],
    class_names: dict[int, str],
    plan: Plan,
    earlier: list[Contents],
) -> dict[str, int]:
    labels: collections.Counter[int] = collections.Counter()
    for split in written.values():
        labels.update(split.label_counts)
    for contents in earlier:
        labels -= collections.Counter(contents.labels.tolist())
    labels.pop(-1, None)  # Unlabelled.
    counts: collections.Counter[str] = collections.Counter()
    for label in sorted(labels):
        counts[class_names.get(label, str(label))] += labels[label]
    return dict(counts or sorted(plan.class_counts().items()))


def convert(
    directory: storage.PathLike,
    source: finding.Files | None = None,
    validation_size: float | None = None,
    *,
    split: Literal["train", "validation", "test"] | None = None,
    overwrite: bool = False,
    append: bool = False,
    num_shards: int = 1,
    compression: Compression = None,
    engine: EngineName = "auto",
    shuffle: bool | None = None,
    seed: int = 0,
    beam_pipeline_options: str | Sequence[str] | None = None,
    progress: Progress | None = None,
    source_progress: Progress | None = None,
    source_type: SourceType | None = None,
    source_url: str | Sequence[str] | None = None,
    cache_dir: storage.PathLike | None = None,
    image_size: ImageSize = None,
    max_side: int | None = None,
    depth: Literal[1, 3] | None = None,
    encoding: Literal["auto", "raw", "original", "png", "jpeg"] | None = None,
    skip_bad: bool | None = None,
    labels: storage.PathLike | None = None,
    class_names: str | Sequence[str] | None = None,
    max_boxes: int | None = None,
    record_defaults: str | Sequence[object] | Mapping[str, object] | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    text_encoding: str | None = None,
    label_column: str | None = None,
    as_table: bool | None = None,
    shape: ImageSize = None,
    header_bytes: int | None = None,
    label_bytes: int | None = None,
    label: Label | None = None,
    planar: bool | None = None,
) -> Conversion:
    """Converts a source to train.tfrecords, validation.tfrecords and test.tfrecords.

    They replace the splits of the same name, and are published together. Any other of the three
    stays if it belongs with them, and else stops the run. An error leaves the directory as it was.

    Args:
        directory: The folder to write to.
        source: A path, a glob, a list of them, or a catalogue name. The default is the IDX files in
            `directory` if there are any, and else the bundled MNIST; those replace nothing but an
            earlier conversion of either.
        validation_size: How many examples, or what fraction, to take from the training set; 0 for
            none. The default is 5,000 or a tenth, whichever is less, unless the source has its own.
        split: "train", "validation" or "test", for a source that holds only that split.
        overwrite: Whether to replace the whole set that the directory holds.
        append: Whether to add the source to the directory's splits, as further shards. No
            validation examples are then taken unless `validation_size` asks for some.
        num_shards: The number of files per split.
        compression: "gzip", "zlib" or None.
        engine: "numpy" or "tensorflow". "auto" is NumPy.
        shuffle: True shuffles every split and False none. By default, the training set is shuffled
            if it is grouped or sorted by its label.
        seed: Fixes that shuffle, and which examples go to validation.
        beam_pipeline_options: Writes the shards on Apache Beam, with options such as
            "runner=FnApiRunner,direct_num_workers=2".
        progress: Called with the number of examples written so far, and their total.
        source_progress: The same for earlier work, such as a download or checking images.
        source_type: "idx", "images", "csv", "binary", "parquet", "npz" or "tfrecords", if the file
            names do not show it. Each option below is for some kinds of source, as
            docs/converting.md describes, and is an error with any other.
        source_url: Your own mirrors of a set in the catalogue.
        cache_dir: The folder that keeps downloads.
        image_size: Scales image files to this size.
        max_side: Shrinks larger image files to this longer side, and keeps their proportions.
        depth: Stores image files as grey (1) or colour (3).
        encoding: How image files are stored: "raw" pixels, the "original" files, "png" or "jpeg".
            The default, "auto", is raw for an `image_size`, or for one size of up to 320 x 320
            pixels without `max_side`.
        skip_bad: Whether to skip and list unreadable image files, and images and targets that lack
            each other, rather than stop.
        labels: Where the targets of image files are: a table, a folder of masks or box files, or
            "folders", "names" or "none".
        class_names: The classes of image files, in the order of their labels.
        max_boxes: Pads each image's boxes to this many, and stores their count.
        record_defaults: Fills the empty cells of a CSV table, and sets each column's type.
        header: Whether the first row of a CSV file names the columns.
        delimiter: What separates the cells of a CSV file: one character, "tab" or "space".
        text_encoding: The encoding of text files without a BOM, such as "windows-1252". The default
            is UTF-8.
        label_column: The label in CSV rows of pixels: a column's name, "first" or "last". In a
            table of labels for image files: a name, or several with commas between them.
        as_table: Whether to store a feature per CSV column, even if they look like pixels.
        shape: The shape of one image in fixed-length records, or in flat rows of CSV, IDX or npz.
        header_bytes: How many bytes to skip at the start of a file of fixed-length records.
        label_bytes: How many bytes of each such record are its label.
        label: How to read several label bytes: "fine" is the last, "coarse" the first, and
            "little_endian" and "big_endian" make one number of them.
        planar: Whether such records hold their colours channel by channel.

    Returns:
        The splits that were written, their classes, and notes on what was skipped or replaced.

    Raises:
        DataError: The source is damaged, or is not what it should be.
        ValueError: An argument is wrong, or does not apply to this source.
        FileExistsError: An older split would be lost, or would stay and may not belong.
        OSError: A file is missing, or cannot be read or written.
    """
    folder = storage.absolute(directory)
    writer = ShardWriter.checked(num_shards, compression, engine)
    seed, size = whole_number("seed", seed, at_least=0), validation.checked_size(validation_size)
    overwrite, shuffle = flag("overwrite", overwrite), flag("shuffle", shuffle, optional=True)
    for name, function in {"progress": progress, "source_progress": source_progress}.items():
        none_or(name, function, Callable, "a function")
    storage.require_writable(folder)
    if storage.exists(folder) and not storage.is_folder(folder):
        raise NotADirectoryError(f"{folder} is a file. Name a folder to write the splits to.")
    if append := flag("append", append):
        appending.check(source, overwrite)
    on_beam = (
        None if beam_pipeline_options is None else beam.pipeline_options(beam_pipeline_options)
    )

    committing.recover(folder)  # The source may be this very folder.
    found = detect.open_source(
        source,
        folder,
        source_progress or (lambda done, total: None),
        split=split,
        cuts_validation=size is not None,
        source_type=source_type,
        source_url=source_url,
        cache_dir=cache_dir,
        image_size=image_size,
        max_side=max_side,
        depth=depth,
        encoding=encoding,
        skip_bad=skip_bad,
        labels=labels,
        class_names=class_names,
        max_boxes=max_boxes,
        record_defaults=record_defaults,
        header=header,
        delimiter=delimiter,
        text_encoding=text_encoding,
        label_column=label_column,
        as_table=as_table,
        shape=shape,
        header_bytes=header_bytes,
        label_bytes=label_bytes,
        label=label,
        planar=planar,
    )
    if not found.splits or not all(map(len, found.splits.values())):
        raise DataError(f"A split of {found.description} has no examples. Check the source.")

    old, new = Directory(folder), arriving(found)
    doubts = [] if source is None or split else doubts_on_split(source, old, new, overwrite)
    append, own_names = append and bool(old.manifests), found.class_names
    named = names_splits(source, found)
    joining = Joining(old, found, new, stated=bool(split), named=named, append=append)
    size = (size or 0) if append else size
    size = _validation_size(found, size, old, None if overwrite else joining)
    plan = plan_parts(found, size, shuffle, seed)
    others = [name for name in old.manifests if name not in plan.parts]
    removed = others if overwrite else [] if append else _outdated(old, found, plan.parts, new)
    staying = [name for name in (old.manifests if append else others) if name not in removed]
    if source is None and not overwrite:
        going = [name for name in old.manifests if name not in staying]
        old.require_earlier_conversion(going, [new, arriving(idx.open_mnist())])
    found, parts = joining.joined(staying), plan.parts
    if class_names is not None and not own_names.items() <= found.class_names.items():
        raise FileExistsError(
            f"The splits in {folder} number their classes unlike class_names: "
            f"{first_few(found.class_names.values(), 10)}. Leave it out, or list them so."
        )
    earlier = {k: appending.Earlier(old, k, writer.num_shards) for k in parts if k in staying}
    for each in earlier.values():
        if compression is not None and writer.compression != each.compression:
            raise ValueError("Appended shards are compressed as the others are. Leave that out.")
        writer = dataclasses.replace(writer, compression=each.compression)
    if TRAIN in staying and not append and (whole := _train_made_whole(old, found, new)):
        found = dataclasses.replace(found, splits={TRAIN: whole, **found.splits})
        parts = {TRAIN: Part(TRAIN, range(len(whole))), **parts}
        plan.notes.append("The older validation split went back into train, where it came from.")

    with publishing.publishing(folder, name=file_of(next(iter(parts)))) as publication:
        written = _write(found, parts, writer, publication, on_beam, progress, earlier)
        old.settle(publication, parts, removed, found.class_names)
        # This may read the source again, which the publication may replace.
        counts = _class_counts(written, found.class_names, plan, [*map(old.contents, earlier)])
    notes = found.notes + doubts + plan.notes + old.notes(parts, removed, append)
    return Conversion(found.description, written, found.class_names, counts, notes)
