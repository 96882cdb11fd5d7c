"""`export`: from records back to image files that `convert` can read again."""

import contextlib
import functools
import json
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tfrecord_mnist import storage
from tfrecord_mnist.errors import DataError, first_few
from tfrecord_mnist.images import codec
from tfrecord_mnist.images import layout as layouts
from tfrecord_mnist.images.shapes import ImageSize
from tfrecord_mnist.images.targets import UnclearTarget
from tfrecord_mnist.parallel import Progress, starmap
from tfrecord_mnist.sources.image_files import FILE_NAMES_FILE
from tfrecord_mnist.store import class_maps, file_names, finding
from tfrecord_mnist.store.names import TRAIN, is_clutter
from tfrecord_mnist.store.shards import ShardSet
from tfrecord_mnist.store.splits import by_split
from tfrecord_mnist.store.tables import decode_singly

_KINDS: dict[str, codec.Format] = {"png": "png", "jpg": "jpeg", "jpeg": "jpeg"}
_STAGING = "unfinished-export"
_NAME_BYTES = 100
_JOB_BYTES, _JOB_IMAGES = 2**19, 512
# Less than this is written before workers could start.
_PARALLEL_BYTES, _PARALLEL_IMAGES = 2**22, 2000
# Each image of a job: where it goes, and its pixels or its file.
_Job = list[tuple[bytes, np.ndarray | bytes]]
# Takes an image's new path, and the `filename` of its record.
_Listed = Callable[[bytes, str], None]


@dataclass(frozen=True)
class Export:
    """What `export` wrote, and where.

    Attributes:
        folder: The absolute path of the folder that holds the images.
        counts: The number of images, by split.
    """

    folder: str
    counts: dict[str, int]


def _safe(text: str) -> str:
    """Returns a short name that is one plain file name on any system.

    >>> _safe("T-shirt/top"), _safe("../a b.")
    ('T-shirt_top', '___a b_')
    """
    plain = "".join(c if c.isprintable() and c not in '/\\.:*?"<>|' else "_" for c in text)
    return plain.encode()[:_NAME_BYTES].decode(errors="ignore").strip()


def _as_file(image: np.ndarray | bytes, kind: codec.Format, name: str) -> bytes:
    if isinstance(image, np.ndarray):
        return codec.encode(image, kind)
    # A file that may be copied need only be checked, which a JPEG's least size does fastest.
    if kind == "jpeg" and codec.decode(image, name, (1, 1)).plain == kind:
        return image
    picture = codec.decode(image, name)
    if picture.plain == kind:
        return image
    if picture.deep and kind == "jpeg":
        raise DataError(f"{name} has 16 bits a channel, which no JPEG can hold. Export it as PNG.")
    return codec.encode(picture.shown, kind)


def _write(job: _Job, kind: codec.Format, origin: str, first: int) -> int:
    for number, (path, image) in enumerate(job, start=first):
        data = _as_file(image, kind, f"Record {number:,} of {origin}")
        with storage.open_write(path, "x") as file:
            file.write(data)
    return len(job)


class _Split:
    """Names the images of one split, and makes their folders."""

    def __init__(self, name: str, shards: ShardSet, layout: layouts.Layout) -> None:
        self.name, self.shards, self._layout = _safe(name) or TRAIN, shards, layout
        self._folders: dict[int, bytes] = {}

    def _class_folder(self, root: bytes, label: int) -> bytes:
        if label not in self._folders:
            name = _safe(self.shards.class_names.get(label, ""))
            self._folders[label] = os.path.join(root, f"{label}_{name}".rstrip("_").encode())
            os.mkdir(self._folders[label])
        return self._folders[label]

    def _images(self) -> Iterator[tuple[np.ndarray | bytes, int, str | None]]:
        layout = self._layout
        for block in self.shards.blocks():
            examples = decode_singly(self.shards, block, layout.keys)
            for example, origin in zip(
                examples, file_names.in_block(self.shards, block), strict=True
            ):
                image = layout.image(example)
                if isinstance(image, np.ndarray) and not 0 < image.shape[2] <= 4:
                    raise DataError(
                        f"{self.shards} holds images of {image.shape[2]} channels, which no PNG or "
                        "JPEG file can. Read them with Records."
                    )
                yield image, layout.label(example), origin

    def jobs(
        self, root: bytes, extension: str, flat: bool, listed: _Listed
    ) -> Iterator[tuple[_Job, int]]:
        """Yields lists of images, each with the number of its first."""
        size = min(_JOB_IMAGES, max(1, int(_JOB_BYTES / self.shards.mean_record_bytes)))
        job: _Job = []
        for number, (image, label, origin) in enumerate(self._images()):
            labelled = self._layout.label_key is not None
            folder = self._class_folder(root, label) if labelled and not flat else root
            name = f"{self.name}_{number}{f'_{label}' * labelled}.{extension}"
            job.append((folder + b"/" + name.encode(), image))
            if origin is not None:
                listed(job[-1][0], origin)
            if len(job) == size or number + 1 == len(self.shards):
                yield job, number + 1 - len(job)
                job = []


@contextlib.contextmanager
def _staged(folder: str) -> Iterator[str]:
    """Gives a place whose contents move into the folder, which must be empty, on success."""
    remote = storage.is_url(folder)
    is_new = not remote and not os.path.lexists(folder)
    if storage.is_file(folder) or not (remote or is_new or os.path.isdir(folder)):
        raise NotADirectoryError(f"{folder} is a file. Name a new or empty folder.")
    if there := [name for name in storage.list_folder(folder) if not is_clutter(name)]:
        raise FileExistsError(
            f"{folder} already holds {first_few(there)}. Name a new or empty folder, so that "
            "no file is replaced and no older image is mixed in."
        )
    if not remote:  # Of two exports at once, the second fails here.
        os.makedirs(os.path.join(folder, _STAGING))
    try:
        with storage.staged(folder, _STAGING) as staging:
            yield staging
    finally:
        if is_new:
            with contextlib.suppress(OSError):
                os.rmdir(folder)  # Succeeds only if nothing was exported.


@contextlib.contextmanager
def _listing(folder: bytes) -> Iterator[_Listed]:
    """Gives a function that adds to the folder's list of file names, made on first use."""
    with contextlib.ExitStack() as stack:
        file = None

        def add(path: bytes, origin: str) -> None:
            nonlocal file
            start = ",\n " if file else "{\n "
            if file is None:
                listing = os.path.join(folder, FILE_NAMES_FILE.encode())
                file = stack.enter_context(storage.open_write(listing))
                stack.callback(file.write, b"\n}\n")
            own = path.removeprefix(folder + b"/").decode()
            file.write(f"{start}{json.dumps(own)}: {json.dumps(origin)}".encode())

        yield add


def export(
    files: finding.Files,
    to: storage.PathLike,
    format: Literal["png", "jpg", "jpeg"] = "png",
    *,
    flat: bool = False,
    image_key: str | None = None,
    label_key: str | None = None,
    image_size: ImageSize = None,
    planar: bool | None = None,
    progress: Progress | None = None,
) -> Export:
    """Writes each image as a file such as `5_Sandal/train_12_5.png`: split, number, label.

    Several splits get a folder each. The class names also go, exactly, in class_names.json. With
    PNG, converting the folder gives the same pixels, labels and class names again. If the records
    have a `filename`, filenames.json gives that of each new file.

    Args:
        files: A path, a split's name, a glob, a folder, or a list of them.
        to: A new or empty folder. After an error it is as it was, unless an upload failed.
        format: "png" or "jpg". A stored file of that format is copied unchanged, unless it needs
            turning, a white background or other colours to look the same in every program.
        flat: Whether to put all files in `to` itself.
        image_key: The feature that holds the image, if not a usual one.
        label_key: The feature that holds the label, if not a usual one; "" for none.
        image_size: The shape of raw pixels whose records give none. Nothing is resized.
        planar: Whether such pixels come channel by channel.
        progress: Called with the number of images written so far, and their total.

    Returns:
        The folder, and the number of images written for each split.

    Raises:
        FileNotFoundError: Nothing matches `files`.
        FileExistsError: `to` is not empty.
        DataError: A record is damaged, or holds no image that the format can hold.
    """
    extension, folder = str(format).lower(), storage.absolute(to)
    if extension not in _KINDS:
        raise ValueError(f"format must be 'png' or 'jpg', not {format!r}.")
    storage.require_writable(folder)
    splits = []
    for name, selections in by_split(files).items():
        shards = ShardSet(selections)
        find = functools.partial(
            layouts.find_layout, shards, image_key=image_key, image_size=image_size, planar=planar
        )
        try:
            layout = find(label_key=label_key)
        except UnclearTarget as error:  # It would suggest a mask or boxes, which are not exported.
            layouts.require_labels(shards, find(label_key=error.likely))
            raise
        layouts.require_labels(shards, layout)
        if layout.floats:
            raise DataError(f"{shards} has floats, which no PNG or JPEG file holds. Use Loader.")
        splits.append(_Split(name, shards, layout))
    class_names = class_maps.shared([split.shards for split in splits])
    done, total = 0, sum(len(split.shards) for split in splits)
    stream_bytes = sum(split.shards.stream_bytes for split in splits)

    def jobs(staging: bytes, listed: _Listed) -> Iterator[tuple[_Job, codec.Format, str, int]]:
        for split in splits:
            root = staging
            if len(splits) > 1 and not flat:
                os.mkdir(root := os.path.join(staging, split.name.encode()))
            for job, first in split.jobs(root, extension, flat, listed):
                yield job, _KINDS[extension], str(split.shards), first

    parallel = total >= _PARALLEL_IMAGES or stream_bytes >= _PARALLEL_BYTES
    with _staged(folder) as staging, _listing(os.fsencode(staging)) as listed:
        with starmap(_write, jobs(os.fsencode(staging), listed), parallel=parallel) as counts:
            for count in counts:
                done += count
                if progress:
                    progress(done, total)
        if class_names:
            text = json.dumps(dict(sorted(class_names.items())), indent=1) + "\n"
            storage.write_bytes(os.path.join(staging, class_maps.CLASS_NAMES_FILE), text.encode())
    return Export(folder, {split.name: len(split.shards) for split in splits})
