"""Running a conversion's shard tasks on Apache Beam."""

import os
from collections.abc import Sequence
from typing import Any

import msgspec

from tfrecord_mnist import storage
from tfrecord_mnist.sources import base
from tfrecord_mnist.store.scanning import Summary
from tfrecord_mnist.write.shard_writer import ShardWriter
from tfrecord_mnist.write.tasks import ShardTask


def pipeline_options(options: str | Sequence[str]) -> Any:
    """Returns Beam's options for "runner=X,name=value", or for a list of such settings."""
    try:
        from apache_beam.options.pipeline_options import PipelineOptions
    except ImportError as error:
        raise ValueError(
            "beam_pipeline_options needs Apache Beam. In the project's folder, run: "
            "pip install '.[beam]'"
        ) from error
    settings = options.split(",") if isinstance(options, str) else options
    flags = [f"--{setting.strip().lstrip('-')}" for setting in settings if setting.strip()]
    if not any(flag.startswith("--runner=") for flag in flags):
        # Beam's own default would download a program and run it.
        flags.append("--runner=FnApiRunner")
    return PipelineOptions(flags)


def _summary_path(staging: str, task: ShardTask) -> str:
    return os.path.join(staging, f"summary-{task.name}")


def attempt(
    task: ShardTask, splits: dict[str, base.Split], writer: ShardWriter, staging: str
) -> None:
    """Does a task on a worker. Attempts may repeat or overlap: each leaves whole files."""
    with storage.staged(staging) as folder:
        [written] = writer.write(folder, [(task.name, task.blocks(splits, writer))])
        storage.write_bytes(_summary_path(folder, task), msgspec.msgpack.encode(written))


def run(
    tasks: Sequence[ShardTask],
    splits: dict[str, base.Split],
    writer: ShardWriter,
    staging: str,
    options: Any,
) -> list[Summary]:
    """Has Beam's workers write the shards into `staging`, which all of them must be able to see."""
    import apache_beam as beam

    with beam.Pipeline(options=options) as pipeline:
        shards = pipeline | beam.Create(tasks) | beam.Reshuffle()
        shards | "Write shards" >> beam.Map(lambda task: attempt(task, splits, writer, staging))
    paths = (_summary_path(staging, task) for task in tasks)
    found = storage.each(storage.read_bytes, paths, at=staging)
    return [msgspec.msgpack.decode(each, type=Summary) for each in found]
