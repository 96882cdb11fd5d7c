"""Folders of image files.

The splits cannot be planned until every file is known to be valid, and the layout depends on all
their sizes. So all are decoded first, and their pixels wait in a temporary file.
"""

import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from tfrecord_mnist import limits, storage
from tfrecord_mnist.errors import DataError, first_few, flag, whole_number
from tfrecord_mnist.format.strings import starts_of
from tfrecord_mnist.images import codec
from tfrecord_mnist.images.shapes import ImageSize, parse_size
from tfrecord_mnist.parallel import Progress, starmap
from tfrecord_mnist.sources import base, image_jobs, image_tree

_ENCODINGS = ("auto", "raw", "original", "png", "jpeg")
# Pixels beyond this are decoded a second time, rather than fill the temporary folder.
_SPOOL_BYTES = 2 * 2**30
# A job is about this many bytes of files: tens of milliseconds, whatever the images' size.
_JOB_BYTES, _JOB_FILES = 2**19, 512
# Less than this is decoded before workers could start.
_PARALLEL_BYTES, _PARALLEL_FILES = 2**23, 4000


class _Images(base.Labelled):
    def __init__(self, files: image_tree.Files, target: image_jobs.Target) -> None:
        self._files, self.target, self.labels = files, target, files.labels
        self.shapes = np.zeros((len(files), 3), np.int32)
        self._usable, self.deep = np.zeros((2, len(files)), bool)
        self.paged: list[tuple[str, int]] = []
        self._spool = storage.Spool()
        self._starts = np.full(len(files), -1)  # In the spool.
        sample = files.paths(slice(None, None, max(1, len(files) // 16)))
        sizes = [os.path.getsize(path) for path in sample if os.path.isfile(path)]
        self.file_bytes = max(1, sum(sizes) // len(sample))

    def file_names(self) -> Iterator[bytes]:
        paths = itertools.chain.from_iterable(map(self.paths, self.jobs()))
        return (b"/".join(path.rsplit(b"/", 2)[-2:]) for path in paths)

    @functools.cached_property
    def example_bytes(self) -> float:
        pixels = float(self.shapes.prod(axis=1).mean())
        own = pixels if self.target.encoding == "raw" else min(pixels, self.file_bytes)
        # Blocks may grow sixteenfold, so that one of photographs still has work for eight cores.
        return max(min(own, limits.BLOCK_BYTES / 8), own / 16)

    def __len__(self) -> int:
        return len(self._files)

    def jobs(self) -> Iterator[slice]:
        step = min(_JOB_FILES, max(1, _JOB_BYTES // self.file_bytes))
        return (slice(start, start + step) for start in range(0, len(self), step))

    def paths(self, rows: slice) -> list[bytes]:
        return self._files.paths(rows)

    def record(self, rows: slice, found: image_jobs.Findings) -> None:
        self.shapes[rows], self._usable[rows] = found.shapes, found.usable
        self.deep[rows] = found.deep
        self.paged += found.paged
        starts = starts_of(self.shapes[rows][: found.kept].prod(axis=1))[:-1]
        self._starts[rows][: found.kept] = self._spool.size + starts
        self._spool.append(memoryview(found.pixels))

    def drop_bad(self) -> None:
        good = np.flatnonzero(self.shapes[:, 0])
        if len(good) < len(self):
            self._files, self._usable = self._files[good], self._usable[good]
            self.shapes, self._starts = self.shapes[good], self._starts[good]
            self.labels, self.deep = self._files.labels, self.deep[good]

    def _from_spool(self, rows: np.ndarray) -> np.ndarray:
        """Returns images of one size, with grey ones widened if the others are colour."""
        (height, width, _), depths = self.shapes[rows[0]].tolist(), self.shapes[rows, 2]
        images = np.empty((len(rows), height, width, self.target.depth or 1), np.uint8)
        for depth in np.unique(depths).tolist():
            starts = self._starts[rows[depths == depth]]
            data = self._spool.read(starts, np.full(len(starts), height * width * depth))
            images[depths == depth] = np.frombuffer(data, np.uint8).reshape(
                -1, height, width, depth
            )
        return images

    def take(self, rows: np.ndarray) -> base.Images:
        labels = None if self.labels is None else self.labels[rows]
        sizes = self.shapes[rows, :2]
        one_size = self.target.encoding == "raw" and bool((sizes == sizes[0]).all())
        if one_size and self._spool.size and self._starts[rows].min() >= 0:
            return base.Images(self._from_spool(rows), labels)
        paths, shapes = list(map(os.fsdecode, self._files.paths(rows))), self.shapes[rows]
        shapes[:, 2] = self.target.depth or shapes[:, 2]
        usable = self._usable[rows] & (self.target.encoding != "raw")
        usable &= self.deep[rows] == self.target.deep
        # The decoders and encoders let other threads run.
        with ThreadPoolExecutor(limits.cores()) as threads:
            remade = {
                i: threads.submit(image_jobs.remade, paths[i], self.target, sizes[i].tolist())
                for i in np.flatnonzero(~usable).tolist()
            }
            data = [
                remade[i].result() if i in remade else codec.read_file(path)
                for i, path in enumerate(paths)
            ]
        return base.Images(data, labels, shapes)


def _examine(
    splits: list[_Images], encoding: str, progress: Progress, on_bad: Callable[[str], object]
) -> set[tuple[int, int]]:
    """Decodes every image, and returns up to a few of the sizes that occur."""
    sizes: set[tuple[int, int]] = set()
    done, spooled, total = 0, 0, sum(map(len, splits))
    plan = [(split, rows) for split in splits for rows in split.jobs()]

    def room() -> int:
        raw = encoding in ("auto", "raw") and len(sizes) <= 1
        return 4 * limits.BLOCK_BYTES if raw and spooled < _SPOOL_BYTES else 0

    jobs = ((split.paths(rows), split.target, room()) for split, rows in plan)
    file_bytes = sum(len(split) * split.file_bytes for split in splits)
    parallel = total >= _PARALLEL_FILES or file_bytes >= _PARALLEL_BYTES
    with starmap(image_jobs.examine, jobs, parallel=parallel) as results:
        for (split, rows), found in zip(plan, results, strict=True):
            for problem in found.problems:
                on_bad(problem)
            split.record(rows, found)
            if len(sizes) <= 1:
                sizes.update(shape[:2] for shape in found.shapes if shape[0])
            done, spooled = done + len(found.shapes), spooled + len(found.pixels)
            progress(done, total)
    return sizes


def _target(image_size: ImageSize, depth: int | None, encoding: str) -> image_jobs.Target:
    size = parse_size(image_size)
    depths = {*size[2:], depth} - {None}
    if depths not in (set(), {1}, {3}):
        raise ValueError(f"depth must be 1 for grey or 3 for colour, not {depth or size[2]!r}.")
    if encoding not in _ENCODINGS:
        raise ValueError(f"encoding must be one of {', '.join(_ENCODINGS)}; not {encoding!r}.")
    return image_jobs.Target(size[:2], depths.pop() if depths else None, encoding)


def _with_bits(
    target: image_jobs.Target, splits: list[_Images]
) -> tuple[image_jobs.Target, list[str]]:
    """Settles whether the set has 8 or 16 bits a channel, and returns a note unless all have 8."""
    deep, total = sum(int(split.deep.sum()) for split in splits), sum(map(len, splits))
    if not deep:
        return target, []
    eight_bits = target.encoding in ("raw", "jpeg")
    if deep == total and eight_bits:
        raise DataError(
            f"The images have 16 bits a channel, of which encoding {target.encoding!r} holds only "
            "8. Leave the encoding out, to keep all levels."
        )
    if eight_bits:
        return target, [f"Images reduced from 16 bits a channel to 8: {deep:,}."]
    if deep < total and target.encoding != "png":
        split = next(split for split in splits if split.deep.any())
        row = int(split.deep.argmax())
        raise DataError(
            f"{deep:,} of {total:,} images have 16 bits a channel, such as "
            f"{os.fsdecode(split.paths(slice(row, row + 1))[0])}, and the others 8. Pass "
            "--encoding png to store all with 16, or --encoding raw or jpeg to store all with 8."
        )
    note = "The images keep their 16 bits a channel, and are read as float32."
    return dataclasses.replace(target, encoding="png", deep=True), [note]


def _refuse(problem: str) -> None:
    raise DataError(f"{problem} Replace or remove it, or go on without it with skip_bad.")


def open_source(
    request: base.Request,
    *,
    image_size: ImageSize = None,
    max_side: int | None = None,
    depth: int | None = None,
    encoding: str = "auto",
    skip_bad: bool = False,
) -> base.Source:
    skip_bad = flag("skip_bad", skip_bad)
    target = _target(image_size, depth, "jpeg" if encoding == "jpg" else encoding)
    if max_side is not None:
        if target.size:
            raise ValueError("max_side keeps proportions and image_size does not. Give only one.")
        target = dataclasses.replace(
            target,
            max_side=whole_number("max_side", max_side, at_least=1),
            encoding="original" if encoding == "auto" else target.encoding,
        )
    [root, *others] = request.paths
    if others or storage.has_scheme(root) or not os.path.isdir(root):
        raise DataError(
            f"{request.name} is not one local folder. For images, name the folder that holds the "
            "class folders."
        )
    tree = image_tree.Tree(root)
    splits = {name: _Images(files, target) for name, files in tree.splits.items()}
    bad: list[str] = []
    on_bad = bad.append if skip_bad else _refuse
    sizes = _examine(list(splits.values()), target.encoding, request.progress, on_bad)
    for name, split in splits.items():
        split.drop_bad()
        if not len(split):
            raise DataError(f"No {name} image in {root} can be read. For example, {bad[-1]}")
    notes = tree.notes + [f"Skipped images that cannot be read: {len(bad):,}."] * bool(bad) + bad
    if paged := [each for split in splits.values() for each in split.paged]:
        notes.append(
            f"Skipped pages and frames after a file's first: {sum(n for _, n in paged):,} "
            f"(in {first_few(os.path.relpath(path, root) for path, _ in paged)})."
        )
    target, about_bits = _with_bits(target, list(splits.values()))
    notes += about_bits
    if target.encoding == "auto":
        target = dataclasses.replace(target, encoding="raw" if len(sizes) == 1 else "original")
    if target.encoding == "raw":
        deepest = max(int(split.shapes[:, 2].max()) for split in splits.values())
        target = dataclasses.replace(target, depth=deepest)
    if len(sizes) > 1:
        notes.append("The images differ in size, so give input_fn an image_size.")
    for split in splits.values():
        split.target = target
    form = "raw pixels" if target.encoding == "raw" else "image files"
    description = f"the images in {root}, stored as {form}"
    return base.Source(description, dict(splits), tree.class_names, notes)
