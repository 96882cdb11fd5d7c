"""Image files, in folders or archives.

The splits cannot be planned until every file is known to be valid, and the layout depends on all
their sizes. So all are decoded first, and what is made of them waits in a temporary file.
"""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from tfrecord_mnist import limits, storage
from tfrecord_mnist.errors import DataError, first_few, flag, whole_number
from tfrecord_mnist.format.schema import FILE_NAME_KEY
from tfrecord_mnist.format.strings import Strings, starts_of
from tfrecord_mnist.images.shapes import ImageSize, parse_size
from tfrecord_mnist.parallel import Progress, starmap
from tfrecord_mnist.remote import reader
from tfrecord_mnist.sources import base, image_files, image_jobs, image_targets
from tfrecord_mnist.sources.image_files import Account, Files
from tfrecord_mnist.sources.image_targets import Examples

_ENCODINGS = ("auto", "raw", "original", "png", "jpeg")
# Images beyond this are decoded a second time, rather than fill the temporary folder.
_SPOOL_BYTES = 2 * 2**30
# A job is about this many bytes of files: tens of milliseconds, whatever the images' size.
_JOB_BYTES, _JOB_FILES = 2**19, 512
# Less than this is decoded before workers could start.
_PARALLEL_BYTES, _PARALLEL_FILES = 2**23, 4000
_CAMERA_PIXELS = 2_000_000
# Raw, a photo takes about ten times the room of its JPEG file, and then the disk sets the pace.
_MOST_RAW_PIXELS = 320 * 320
_IMAGE, _MASK = 0, 1


class _Images(base.Labelled):
    def __init__(
        self, files: Files, examples: Examples, target: image_jobs.Target, max_boxes: int | None
    ) -> None:
        self._files, self.examples, self._max_boxes = files, examples, max_boxes
        self.target, self.labels = target, examples.classes
        self.shapes = np.zeros((len(examples), 3), np.int32)
        self._usable, self.deep = np.zeros((2, len(examples)), bool)
        self.paged: list[tuple[str, int]] = []
        self._spool = storage.Spool()
        # There, each image is followed by its mask. A length of 0 is for one that is not there.
        self._starts = np.zeros(len(examples), np.int64)
        self._lengths = np.zeros((len(examples), 2), np.uint32)
        self._spooled_images = True
        self.file_bytes = files.mean_bytes(examples.names)
        self.is_remote_folder = files.is_remote_folder

    def file_names(self) -> Iterator[bytes]:
        top = os.fsencode(os.path.basename(self._files.root)) + b"/"
        return (b"/".join((top + name).rsplit(b"/", 2)[-2:]) for name in self.examples.names)

    @functools.cached_property
    def example_bytes(self) -> float:
        pixels = float(self.shapes.prod(axis=1).mean())
        own = pixels if self.target.raw else min(pixels, self.file_bytes)
        # Blocks may grow sixteenfold, so that one of photographs still has work for eight cores.
        return max(min(own, limits.BLOCK_BYTES / 8), own / 16) + 24 * (self._max_boxes or 0)

    def __len__(self) -> int:
        return len(self.examples)

    def jobs(self) -> Iterator[slice]:
        step = min(_JOB_FILES, max(1, _JOB_BYTES // self.file_bytes))
        return (slice(start, start + step) for start in range(0, len(self), step))

    def items(self, rows: slice) -> tuple[list, list | None]:
        """Returns the files of some images, and of their masks."""
        names, masks = self.examples.names, self.examples.masks
        items = self._files.items
        return items(names[rows]), None if masks is None else items(masks[rows])

    def record(self, rows: slice, found: image_jobs.Findings) -> None:
        self.shapes[rows], self._usable[rows] = found.shapes, found.usable
        self.deep[rows], self._lengths[rows] = found.deep, found.lengths
        self.paged += found.paged
        self._starts[rows] = self._spool.size + starts_of(self._lengths[rows].sum(axis=1))[:-1]
        self._spool.append(memoryview(found.made))

    def drop_bad(self) -> None:
        good = np.flatnonzero(self.shapes[:, 0])
        if len(good) < len(self):
            self.examples, self._usable = self.examples[good], self._usable[good]
            self.shapes, self.deep = self.shapes[good], self.deep[good]
            self._starts, self._lengths = self._starts[good], self._lengths[good]
            self.labels = self.examples.classes

    def settle(self, target: image_jobs.Target) -> None:
        self._spooled_images = target.raw == self.target.raw and not target.deep
        self.target = target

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

    def _gathered(
        self, rows: np.ndarray, which: int, ready: np.ndarray, make: Callable[[Any, int], bytes]
    ) -> list[bytes]:
        """Returns images or masks: from the spool where they are `ready`, and else made anew."""
        lengths = self._lengths[rows, which].astype(np.int64) * ready * bool(self._spool.size)
        starts = (self._starts[rows] + which * self._lengths[rows, _IMAGE])[lengths > 0]
        spooled = self._spool.read(starts, lengths[lengths > 0]) if len(starts) else b""
        found = Strings.cut(np.frombuffer(spooled, np.uint8), lengths).tolist()
        names: Any = self.examples.masks if which == _MASK else self.examples.names
        missing = np.flatnonzero(lengths == 0)
        # The decoders and encoders let other threads run.
        with ThreadPoolExecutor(limits.cores()) as threads:
            made = threads.map(make, self._files.items(names[rows[missing]]), rows[missing])
            for place, data in zip(missing.tolist(), made, strict=True):
                found[place] = data
        return found

    def _image(self, item: image_files.Item, row: int) -> bytes:
        if self._usable[row] and not self.target.raw and self.deep[row] == self.target.deep:
            return image_files.read(item)
        return image_jobs.remade(item, self.target, self.shapes[row, :2].tolist())

    def _mask(self, item: image_files.Item, row: int) -> bytes:
        return image_jobs.mask_file(item, None, tuple(self.shapes[row, :2].tolist()))

    def take(self, rows: np.ndarray) -> base.Images:
        some, shapes = self.examples[rows], self.shapes[rows]
        features: dict[str, Any] = {
            FILE_NAME_KEY: [name.decode(errors="backslashreplace") for name in some.names.tolist()]
        }
        if some.labels is not None and some.classes is None:
            features["label"] = some.labels
        if some.boxes is not None:
            features |= some.boxes.features(self._max_boxes)
        if some.masks is not None:
            features["mask"] = self._gathered(rows, _MASK, np.ones(len(rows), bool), self._mask)
        ready = (self._lengths[rows, _IMAGE] > 0) & self._spooled_images
        one_size = self.target.raw and bool((shapes[:, :2] == shapes[0, :2]).all())
        if one_size and self._spool.size and ready.all():
            return base.Images(self._from_spool(rows), some.classes, features=features)
        shapes[:, 2] = self.target.depth or shapes[:, 2]
        ready &= shapes[:, 2] == self.shapes[rows, 2]
        data = self._gathered(rows, _IMAGE, ready, self._image)
        return base.Images(data, some.classes, shapes, features)


def _stay_files(sizes: set[tuple[int, int]], target: image_jobs.Target) -> bool:
    """Tells whether "auto" keeps images of those sizes as files, rather than as raw pixels."""
    large = any(height * width > _MOST_RAW_PIXELS for height, width in sizes)
    return len(sizes) > 1 or (large and not (target.size or target.depth))


def _examine(splits: list[_Images], progress: Progress, account: Account) -> set[tuple[int, int]]:
    """Decodes every image, and returns their one size, or else some of their sizes."""
    sizes: set[tuple[int, int]] = set()
    done, spooled, total = 0, 0, sum(map(len, splits))
    plan = [(split, rows) for split in splits for rows in split.jobs()]

    def job(split: _Images, rows: slice) -> tuple:
        target = split.target
        if target.encoding == "auto" and _stay_files(set(sizes), target):
            return *split.items(rows), target, 0
        return *split.items(rows), target, 4 * limits.BLOCK_BYTES * (spooled < _SPOOL_BYTES)

    file_bytes = sum(len(split) * split.file_bytes for split in splits)
    parallel = total >= _PARALLEL_FILES or file_bytes >= _PARALLEL_BYTES
    fetches = all(split.is_remote_folder for split in splits)
    jobs = (reader.each if fetches else map)(lambda each: job(*each), plan)
    with starmap(image_jobs.examine, jobs, parallel=parallel) as results:
        for (split, rows), found in zip(plan, results, strict=True):
            for problem in found.problems:
                account.problem("images that cannot be read", problem, "Replace or remove it")
            split.record(rows, found)
            if len(sizes) <= 1:
                sizes.update(shape[:2] for shape in found.shapes if shape[0])
            done, spooled = done + len(found.shapes), spooled + len(found.made)
            progress(done, total)
    return sizes


def checked_target(
    image_size: ImageSize, max_side: int | None, depth: int | None, encoding: str
) -> image_jobs.Target:
    size, encoding = parse_size(image_size), "jpeg" if encoding == "jpg" else encoding
    depths = {*size[2:], depth} - {None}
    if depths not in (set(), {1}, {3}):
        raise ValueError(f"depth must be 1 for grey or 3 for colour, not {depth or size[2]!r}.")
    if encoding not in _ENCODINGS:
        raise ValueError(f"encoding must be one of {', '.join(_ENCODINGS)}; not {encoding!r}.")
    if max_side is not None:
        if size:
            raise ValueError("max_side keeps proportions and image_size does not. Give only one.")
        max_side = whole_number("max_side", max_side, at_least=1)
        encoding = "original" if encoding == "auto" else encoding
    return image_jobs.Target(size[:2], depths.pop() if depths else None, encoding, max_side)


def _with_bits(
    target: image_jobs.Target, splits: list[_Images], files: Files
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
        raise DataError(
            f"{deep:,} of {total:,} images have 16 bits a channel, such as "
            f"{files.path(split.examples.names[split.deep.argmax()])}, and the others 8. Pass "
            "--encoding png to store all with 16, or --encoding raw or jpeg to store all with 8."
        )
    note = "The images keep their 16 bits a channel, and are read as float32."
    return dataclasses.replace(target, encoding="png", deep=True), [note]


def _check_boxes(
    examples: Sequence[Examples], files: Files, target: image_jobs.Target, max_boxes: int | None
) -> None:
    boxed = [(each.boxes, each.names) for each in examples if each.boxes is not None]
    if any(boxes.in_pixels for boxes, _ in boxed) and target.least:
        raise DataError(
            f"The boxes in {files.root} are in pixels, so they would not fit resized images. Leave "
            "image_size and max_side out, or give the boxes in fractions of the image."
        )
    if max_boxes is None:
        return
    if not boxed:
        raise ValueError(f"There are no box files in {files.root}. Leave max_boxes out.")
    most, name = max((boxes.counts.max(), names[boxes.counts.argmax()]) for boxes, names in boxed)
    if most > max_boxes:
        raise DataError(
            f"{files.path(name)} has {most:,} boxes. Pass --max_boxes {most}, or leave that out."
        )


def _on_sizes(splits: list[_Images], target: image_jobs.Target, differ: bool) -> list[str]:
    notes = ["The images differ in size, so give input_fn an image_size."] * differ
    pixels = np.median(np.concatenate([split.shapes[:, :2].prod(axis=1) for split in splits]))
    if pixels >= _CAMERA_PIXELS and not target.least:
        notes.append(
            f"A typical image has {pixels / 1e6:.0f} megapixels, all of which every epoch reads "
            "and decodes. With --max_side 512 they are shrunk once, and read many times faster."
        )
    return notes


def open_source(
    request: base.Request,
    *,
    image_size: ImageSize = None,
    max_side: int | None = None,
    depth: int | None = None,
    encoding: str = "auto",
    skip_bad: bool = False,
    labels: storage.PathLike | None = None,
    label_column: str | None = None,
    class_names: str | Sequence[str] | None = None,
    max_boxes: int | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    text_encoding: str | None = None,
) -> base.Source:
    account = Account(flag("skip_bad", skip_bad))
    target = checked_target(image_size, max_side, depth, encoding)
    if max_boxes is not None and whole_number("max_boxes", max_boxes, at_least=1) > 2**20:
        raise ValueError(f"max_boxes can be at most {2**20:,}.")
    asked = image_targets.Asked.checked(
        labels, label_column, class_names, header, delimiter, text_encoding
    )
    files, examples, names = image_targets.find(request.paths, asked, account)
    _check_boxes(list(examples.values()), files, target, max_boxes)
    return examined(request, files, examples, names, target, account, max_boxes)


def examined(
    request: base.Request,
    files: Files,
    examples: dict[str, Examples],
    names: dict[int, str],
    target: image_jobs.Target,
    account: Account,
    max_boxes: int | None = None,
) -> base.Source:
    """Decodes the images of each split, and settles how they are stored."""
    splits = {name: _Images(files, each, target, max_boxes) for name, each in examples.items()}
    sizes = _examine(list(splits.values()), request.progress, account)
    for name, split in splits.items():
        split.drop_bad()
        if not len(split):
            example = account.problems["images that cannot be read"][-1]
            raise DataError(
                f"No {name} image in {request.name} can be read. For example, {example}"
            )
    notes = account.notes
    if paged := [each for split in splits.values() for each in split.paged]:
        notes.append(
            f"Skipped pages and frames after a file's first: {sum(n for _, n in paged):,} "
            f"(in {first_few(os.path.relpath(path, files.root) for path, _ in paged)})."
        )
    target, about_bits = _with_bits(target, list(splits.values()), files)
    if target.encoding == "auto":
        encoding = "original" if _stay_files(sizes, target) else "raw"
        target = dataclasses.replace(target, encoding=encoding)
    if target.raw:
        deepest = max(int(split.shapes[:, 2].max()) for split in splits.values())
        target = dataclasses.replace(target, depth=deepest)
    for split in splits.values():
        split.settle(target)
    notes += about_bits + _on_sizes(list(splits.values()), target, len(sizes) > 1)
    form = "raw pixels" if target.raw else "image files"
    return base.Source(
        f"the images in {request.name}, stored as {form}", dict(splits), names, notes
    )
