"""`convert`: from a source to a directory of splits."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tfrecord_mnist.format import finding, names, storage
from tfrecord_mnist.format.errors import DataError, whole_number
from tfrecord_mnist.format.scanning import Summary
from tfrecord_mnist.format.survey import Tally
from tfrecord_mnist.sources import base, detect
from tfrecord_mnist.writing import beam, publishing
from tfrecord_mnist.writing.shard_writer import ShardWriter
from tfrecord_mnist.writing.tasks import ShardTask

_USUAL_VALIDATION_SIZE = 5000
_USUAL_SPLITS = (base.TRAIN, base.VALIDATION, base.TEST)


@dataclass(frozen=True)
class Conversion:
    """What `convert` did.

    Attributes:
        source: A description of what was read.
        splits: By name, such as "train".
        class_names: By label, if the source has any.
        notes: Sentences on whatever was skipped, shuffled or removed.
    """

    source: str
    splits: dict[str, publishing.Written]
    class_names: dict[int, str]
    notes: list[str]


def _has_split(folder: str, name: str) -> bool:
    return name + names.SUFFIX in finding.splits_in(folder)


def _validation_size(source: base.Source, asked: int | None, folder: str) -> int:
    """Returns how many examples to take from the start of the training set."""
    train = len(source.splits.get(base.TRAIN, ()))
    has_own = base.VALIDATION in source.splits
    if asked is None:
        return 0 if has_own or source.already_split else min(_USUAL_VALIDATION_SIZE, train // 10)
    if asked and has_own:
        raise ValueError(
            f"There is a validation split in {source.description}. Leave validation_size out."
        )
    if asked and source.in_place and _has_split(folder, base.VALIDATION):
        raise ValueError(
            f"A new validation split would replace the one in {folder}, whose examples would be "
            "lost. Leave validation_size out, or write to another directory."
        )
    if asked and asked >= train:
        raise ValueError(
            f"validation_size is {asked:,}, but the training set has {train:,} examples. "
            "Choose a smaller one."
        )
    return asked


def _plan(
    source: base.Source, writer: ShardWriter, held_out: int, seeds: dict[str, int]
) -> dict[str, list[ShardTask]]:
    """Returns each new split's tasks, in an order that reads the source from start to end."""
    parts = {base.VALIDATION: (base.TRAIN, 0, held_out)} if held_out else {}
    for name, split in source.splits.items():
        parts[name] = name, held_out if name == base.TRAIN else 0, len(split)
    return {
        name: [
            ShardTask(shard, origin, places, seeds.get(origin))
            for shard, places in writer.plan(name + names.SUFFIX, start, stop)
        ]
        for name, (origin, start, stop) in parts.items()
    }


def _run_here(
    tasks: list[ShardTask],
    source: base.Source,
    writer: ShardWriter,
    publication: publishing.Publication,
    progress: base.Progress | None,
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


def _shuffles(
    source: base.Source, shuffle: bool | None, seed: int
) -> tuple[dict[str, int], list[str]]:
    """Returns the seed of each split that is to be shuffled, and a note that says so."""
    if shuffle:
        return dict.fromkeys(source.splits, seed), [f"Shuffled with seed {seed}."]
    train = source.splits.get(base.TRAIN)
    labels = train.labels if train and shuffle is None else None
    if labels is not None and Tally.of(labels).grouped:
        note = f"The training data was grouped by class, so it was shuffled with seed {seed}."
        return {base.TRAIN: seed}, [note]
    return {}, []


def convert(
    directory: storage.PathLike,
    source: Any = None,
    validation_size: int | None = None,
    *,
    num_shards: int = 1,
    compression: str | None = None,
    engine: str = "auto",
    shuffle: bool | None = None,
    seed: int = 0,
    beam_pipeline_options: str | Sequence[str] | None = None,
    progress: base.Progress | None = None,
    source_progress: base.Progress | None = None,
    **source_options: Any,
) -> Conversion:
    """Converts a source to train.tfrecords, validation.tfrecords and test.tfrecords.

    All splits are published together. After an error the directory is as it was.

    Args:
        directory: Where to write.
        source: A path, a glob, a list of them, or a catalogue name. By default, the IDX files in
            `directory` if there are any, and else the bundled MNIST.
        validation_size: How many examples to take from the start of the training set; 0 for none.
            By default 5,000 or a tenth, whichever is less, unless the source has its own.
        num_shards: Files per split.
        compression: "gzip", "zlib" or None.
        engine: "numpy", "tensorflow", or "auto": NumPy unless the directory has a scheme.
        shuffle: True shuffles every split and False none. By default, the training set is shuffled
            if it is grouped by class.
        seed: Of that shuffle.
        beam_pipeline_options: Such as "runner=FnApiRunner,direct_num_workers=2", to write the
            shards on Apache Beam.
        progress: Called with the number of examples written so far, and their total.
        source_progress: Likewise for any work before that, such as a download or checking images.
        **source_options: For particular kinds of source; see docs/converting.md.
    """
    folder = storage.absolute(directory)
    writer = ShardWriter.checked(folder, num_shards, compression, engine)
    seed = whole_number("seed", seed, at_least=0)
    if validation_size is not None:
        validation_size = whole_number("validation_size", validation_size, at_least=0)
    if storage.exists(folder) and not storage.is_folder(folder):
        raise NotADirectoryError(f"{folder} is a file. Name a folder to write the splits to.")
    on_beam = (
        None if beam_pipeline_options is None else beam.pipeline_options(beam_pipeline_options)
    )

    publishing.recover(folder)  # The source may be this very folder.
    found = detect.open_source(
        source, folder, source_progress or (lambda done, total: None), **source_options
    )
    if not found.splits or not all(map(len, found.splits.values())):
        raise DataError(f"A split of {found.description} has no examples. Check the source.")
    held_out = _validation_size(found, validation_size, folder)
    seeds, notes = _shuffles(found, shuffle, seed)
    plan = _plan(found, writer, held_out, seeds)
    tasks = [task for split_tasks in plan.values() for task in split_tasks]
    train, validation = base.TRAIN + names.SUFFIX, base.VALIDATION + names.SUFFIX

    with publishing.publishing(folder, name=tasks[0].name) as publication:
        if on_beam is None:
            summaries = iter(_run_here(tasks, found, writer, publication, progress))
        else:
            summaries = iter(beam.run(tasks, found.splits, writer, publication.staged(), on_beam))
        written = {
            name: publication.add(
                name + names.SUFFIX,
                [next(summaries) for _ in split_tasks],
                class_names=found.class_names,
                taken_from=train if split_tasks[0].source != name else found.taken_from.get(name),
            )
            for name, split_tasks in plan.items()
        }
        if base.TRAIN in plan and base.VALIDATION not in plan and not found.in_place:
            publication.remove_if_taken_from(validation, train)
    if publication.removed:
        notes.append(f"Removed the older {validation}, which was cut from the older training set.")
    in_order = {name: written[name] for name in (*_USUAL_SPLITS, *written) if name in written}
    return Conversion(found.description, in_order, found.class_names, found.notes + notes)
