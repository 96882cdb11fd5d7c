"""`convert`: from a source to a directory of splits."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tfrecord_mnist import storage
from tfrecord_mnist.errors import DataError, flag, none_or, whole_number
from tfrecord_mnist.parallel import Progress
from tfrecord_mnist.sources import base, detect, idx, tfrecords
from tfrecord_mnist.store import finding, publishing
from tfrecord_mnist.store.names import TEST, TRAIN, VALIDATION
from tfrecord_mnist.store.scanning import Summary
from tfrecord_mnist.store.shards import ShardSet
from tfrecord_mnist.store.splits import file_of, split_in
from tfrecord_mnist.write import beam, validation
from tfrecord_mnist.write.digests import Contents
from tfrecord_mnist.write.directory import Arriving, Directory
from tfrecord_mnist.write.joining import Joining
from tfrecord_mnist.write.parts import Part, Plan, plan_parts
from tfrecord_mnist.write.shard_writer import ShardWriter
from tfrecord_mnist.write.tasks import ShardTask


@dataclass(frozen=True)
class Conversion:
    """What `convert` did.

    Attributes:
        source: A description of what was read.
        splits: By name, such as "train".
        class_names: By label, if the source has any.
        class_counts: How many of the new examples each class has, by its name or else its number.
        notes: Sentences on whatever was skipped, shuffled, replaced, removed or kept.
    """

    source: str
    splits: dict[str, publishing.Written]
    class_names: dict[int, str]
    class_counts: dict[str, int]
    notes: list[str]


def _arriving(source: base.Source) -> Arriving:
    writer = ShardWriter.checked("", 1, None, "numpy")

    def contents(name: str) -> Contents:
        task = ShardTask("", name, range(len(source.splits[name])), None)
        return Contents(block for block, _ in task.blocks(source.splits, writer))

    return {name: functools.cache(functools.partial(contents, name)) for name in source.splits}


def _names_splits(source: Any, found: base.Source) -> bool:
    """Tells whether a source says which splits it has, rather than count as training data."""
    if source is None or list(found.splits) != [TRAIN]:
        return True
    return all(map(split_in, finding.absolute_paths(source)))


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
    if asked and TRAIN in source.in_place and VALIDATION in old.manifests:
        raise ValueError(
            f"A new validation split would replace the one in {old.folder}, whose examples would "
            "be lost. Leave validation_size out, or write to another directory."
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
    """Returns the validation split, if it was cut from a training set that gives way to another."""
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
        (publication.staged(task.name), task.blocks(source.splits, writer, advance))
        for task in tasks
    )


def _write(
    source: base.Source,
    parts: dict[str, Part],
    writer: ShardWriter,
    publication: publishing.Publication,
    on_beam: Any,
    progress: Progress | None,
) -> dict[str, publishing.Written]:
    plan = {
        name: [
            ShardTask(shard, part.source, part.places[span.start : span.stop], part.seed)
            for shard, span in writer.plan(file_of(name), 0, len(part.places))
        ]
        for name, part in parts.items()
    }
    tasks = [task for split_tasks in plan.values() for task in split_tasks]
    if on_beam is None:
        summaries = iter(_run_here(tasks, source, writer, publication, progress))
    else:
        summaries = iter(beam.run(tasks, source.splits, writer, publication.staged(), on_beam))
    written = {
        name: publication.add(
            file_of(name),
            [next(summaries) for _ in plan[name]],
            class_names=source.class_names,
            taken_from=file_of(TRAIN) if part.source != name else source.taken_from.get(name),
            bundled=source.bundled,
        )
        for name, part in parts.items()
    }
    return {name: written[name] for name in (TRAIN, VALIDATION, TEST, *written) if name in written}


def _class_counts(
    written: dict[str, publishing.Written], class_names: dict[int, str], plan: Plan
) -> dict[str, int]:
    labels: collections.Counter[int] = collections.Counter()
    for split in written.values():
        labels.update(split.label_counts)
    labels.pop(-1, None)  # Unlabelled.
    counts: collections.Counter[str] = collections.Counter()
    for label in sorted(labels):
        counts[class_names.get(label, str(label))] += labels[label]
    return dict(counts or sorted(plan.class_counts().items()))


def convert(
    directory: storage.PathLike,
    source: Any = None,
    validation_size: float | None = None,
    *,
    split: str | None = None,
    overwrite: bool = False,
    num_shards: int = 1,
    compression: str | None = None,
    engine: str = "auto",
    shuffle: bool | None = None,
    seed: int = 0,
    beam_pipeline_options: str | Sequence[str] | None = None,
    progress: Progress | None = None,
    source_progress: Progress | None = None,
    **source_options: Any,
) -> Conversion:
    """Converts a source to train.tfrecords, validation.tfrecords and test.tfrecords.

    They replace the splits of the same name, and are published together. Any other of the three
    stays if it belongs with them, and else stops the run. An error leaves the directory as it was.

    Args:
        directory: Where to write.
        source: A path, a glob, a list of them, or a catalogue name. By default, the IDX files in
            `directory` if there are any, and else the bundled MNIST; those replace nothing but an
            earlier conversion of either.
        validation_size: How many examples, or what fraction, to take from the training set; 0 for
            none. By default 5,000 or a tenth, whichever is less, unless the source has its own.
        split: What a source of one split is: "train", "validation" or "test".
        overwrite: Whether to replace the whole set that the directory holds.
        num_shards: Files per split.
        compression: "gzip", "zlib" or None.
        engine: "numpy", "tensorflow", or "auto": NumPy unless the directory has a scheme.
        shuffle: True shuffles every split and False none. By default, the training set is shuffled
            if it is grouped by class.
        seed: Fixes that shuffle, and which examples go to validation.
        beam_pipeline_options: Such as "runner=FnApiRunner,direct_num_workers=2", to write the
            shards on Apache Beam.
        progress: Called with the number of examples written so far, and their total.
        source_progress: Likewise for any work before that, such as a download or checking images.
        **source_options: For particular kinds of source; see docs/converting.md.
    """
    folder = storage.absolute(directory)
    writer = ShardWriter.checked(folder, num_shards, compression, engine)
    seed, size = whole_number("seed", seed, at_least=0), validation.checked_size(validation_size)
    overwrite, shuffle = flag("overwrite", overwrite), flag("shuffle", shuffle, optional=True)
    for name, function in {"progress": progress, "source_progress": source_progress}.items():
        none_or(name, function, Callable, "a function")
    if storage.exists(folder) and not storage.is_folder(folder):
        raise NotADirectoryError(f"{folder} is a file. Name a folder to write the splits to.")
    on_beam = (
        None if beam_pipeline_options is None else beam.pipeline_options(beam_pipeline_options)
    )

    publishing.recover(folder)  # The source may be this very folder.
    found = detect.open_source(
        source, folder, source_progress or (lambda done, total: None), split=split, **source_options
    )
    if not found.splits or not all(map(len, found.splits.values())):
        raise DataError(f"A split of {found.description} has no examples. Check the source.")

    old, new = Directory(folder), _arriving(found)
    joining = Joining(old, found, new, stated=bool(split), named=_names_splits(source, found))
    size = _validation_size(found, size, old, None if overwrite else joining)
    plan = plan_parts(found, size, shuffle, seed)
    others = [name for name in old.manifests if name not in plan.parts]
    removed = others if overwrite else _outdated(old, found, plan.parts, new)
    staying = [name for name in others if name not in removed]
    if source is None and not overwrite:
        going = [name for name in old.manifests if name not in staying]
        old.require_earlier_conversion(going, [new, _arriving(idx.open_mnist())])
    found, parts = joining.joined(staying), plan.parts
    if TRAIN in staying and (whole := _train_made_whole(old, found, new)):
        found = dataclasses.replace(found, splits={TRAIN: whole, **found.splits})
        parts = {TRAIN: Part(TRAIN, range(len(whole))), **parts}
        plan.notes.append("The older validation split went back into train, where it came from.")

    with publishing.publishing(folder, name=file_of(next(iter(parts)))) as publication:
        written = _write(found, parts, writer, publication, on_beam, progress)
        old.settle(publication, parts, removed, found.class_names)
    counts = _class_counts(written, found.class_names, plan)
    notes = found.notes + plan.notes + old.notes(parts, removed)
    return Conversion(found.description, written, found.class_names, counts, notes)
