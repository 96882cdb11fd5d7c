"""Drawing the first images of each split, with their labels, on one PNG."""

import dataclasses
import io
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from PIL import Image

from tfrecord_mnist import storage
from tfrecord_mnist.check.drawing import GAP, GREY, LINE, TILE, paste_tile, write
from tfrecord_mnist.check.opened import Opened
from tfrecord_mnist.errors import DataError
from tfrecord_mnist.images import augmenting, codec
from tfrecord_mnist.images.batching import Executor
from tfrecord_mnist.images.cropping import Cropper
from tfrecord_mnist.images.layout import output_shape
from tfrecord_mnist.images.targets import UNLABELLED, as_text
from tfrecord_mnist.images.transform import Transform

_COLUMNS = 10
_MOST_ROWS = 4
_MOST_SPLITS = 12


_Example = dict[str, Any]


def _as_stored(split: Opened) -> Callable[[_Example, int], np.ndarray]:
    def pixels(example: _Example, row: int) -> np.ndarray:
        assert split.layout
        image = split.layout.image(example)
        return codec.decode(image, "", (TILE, TILE)).shown if isinstance(image, bytes) else image

    return pixels


def _transformed(split: Opened, transform: Transform) -> Callable[[_Example, int], np.ndarray]:
    """Gives what a `Loader` with `shuffle=False` would in its first pass, but not normalised."""
    assert split.layout
    shape = output_shape(split.shards, split.layout, None, transform, "float32")
    layout = dataclasses.replace(split.layout, targets=())
    transform = dataclasses.replace(transform, mean=None, std=None)
    executor = Executor(layout, Cropper(transform, (), shape, layout.dtype))

    def pixels(example: _Example, row: int) -> np.ndarray:
        out = np.empty((1, *shape), layout.dtype)
        values = {key: [value] for key, value in example.items()}
        executor(values, augmenting.draws_at(np.array([row]), 0, 0), out)
        return out[0]

    return pixels


def _caption(split: Opened, example: _Example) -> str:
    assert split.layout
    target = next(iter(split.layout.targets), None)
    value = example.get(target.key) if target else None
    if target is None or value is None:
        return "no label"
    if target.kind in ("integer", "byte"):
        label = (
            int(np.ravel(value)[0]) if target.kind == "integer" else int.from_bytes(value, "big")
        )
        name = split.shards.class_names.get(label, str(label))
        if name != str(label):
            return f"{label}: {name}"
        return "no label" if label == UNLABELLED else f"label {label}"
    if target.kind != "mask" and isinstance(value, str | bytes):
        return as_text(value[:200])
    return f"{target.key} {value:.4g}" if isinstance(value, np.number) else f"with {target.key}"


def _panel(split: Opened, rows: int, transform: Transform | None) -> Image.Image:
    pixels_of = _transformed(split, transform) if transform else _as_stored(split)
    count = min(len(split.shards), rows * _COLUMNS)
    across, down = TILE + GAP, TILE + 2 * LINE + GAP
    size = (_COLUMNS * across + GAP, -(-count // _COLUMNS) * down + LINE + 2 * GAP)
    panel = Image.new("RGB", size, "white")
    title = f"{os.path.basename(split.path)}: the first {count} of {len(split.shards):,}"
    write(panel, (GAP, GAP), title, size[0] - 2 * GAP, "black")
    examples = (each for block in split.shards.blocks(0, count) for each in split.examples(block))
    for row, example in enumerate(examples):
        x, y = GAP + row % _COLUMNS * across, LINE + 2 * GAP + row // _COLUMNS * down
        try:
            pixels = pixels_of(example, row)
        except DataError:
            pixels = None
        paste_tile(panel, (x, y), pixels)
        write(panel, (x, y + TILE + 2), _caption(split, example), TILE, "black")
        write(panel, (x, y + TILE + LINE), f"record {row}", TILE, GREY)
    return panel


def draw(splits: Sequence[Opened], path: str, transform: Transform | None) -> None:
    """Draws those splits that hold images, one below the other."""
    inputs = {storage.resolved(shard.path) for split in splits for shard in split.shards.shards}
    if not path.lower().endswith(".png") or storage.resolved(path) in inputs:
        raise ValueError(f"The preview needs a name of its own that ends in .png, not {path}.")
    shown = [split for split in splits if split.layout][:_MOST_SPLITS]
    panels = [_panel(split, max(1, min(_MOST_ROWS, 6 // len(shown))), transform) for split in shown]
    sheet = Image.new("RGB", (panels[0].width, sum(panel.height for panel in panels)))
    top = 0
    for panel in panels:
        sheet.paste(panel, (0, top))
        top += panel.height
    encoded = io.BytesIO()
    sheet.save(encoded, "PNG")
    storage.make_folders(storage.split(path)[0])
    storage.write_bytes(path, encoded.getvalue())
