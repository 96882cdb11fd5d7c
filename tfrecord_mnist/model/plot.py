"""Drawing a confusion matrix and a model's most confident mistakes on one PNG."""

import collections
import io
import math
import os
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from PIL import Image

from tfrecord_mnist.check.drawing import GAP, GREY, LINE, TILE, paste_tile, text_width, write
from tfrecord_mnist.model.classifier import Batch, Place
from tfrecord_mnist.model.scoring import Score
from tfrecord_mnist.store.class_maps import ClassMap

_MOST_CLASSES = 25
_COLUMNS, _MOST_MISTAKES = 8, 24
_WIDTH = _COLUMNS * (TILE + GAP) + GAP
_LEAST_CELL, _LONGEST_NAME = 34, 180
_RIGHT, _WRONG, _EMPTY = (110, 170, 230), (240, 110, 90), (245, 245, 245)

_Pairs = collections.Counter[tuple[int, int]]
_Name = Callable[[int], str]


class _Mistake(NamedTuple):
    probability: float
    label: int
    answer: int
    place: Place
    image: np.ndarray


def _shown_classes(pairs: _Pairs) -> tuple[list[int], int]:
    """Returns the labels to draw, the most confused if there are too many, and how many occur."""
    involved = collections.Counter[int]()
    for (label, answer), count in pairs.items():
        for each in (label, answer):
            involved[each] += count * (label != answer)
    return sorted(label for label, _ in involved.most_common(_MOST_CLASSES)), len(involved)


def _shade(count: int, most: int, colour: tuple[int, ...]) -> tuple[int, ...]:
    """Even one example is tinted, or a good model's mistakes would not show."""
    share = 0.15 + 0.85 * count / most if count else 0
    return tuple(round(a + share * (b - a)) for a, b in zip(_EMPTY, colour, strict=True))


def _matrix(pairs: _Pairs, score: Score, name: _Name) -> Image.Image:
    labels, occurring = _shown_classes(pairs)
    cell = max(_LEAST_CELL, text_width(str(max(pairs.values()))) + GAP)
    margin = min(_LONGEST_NAME, max(text_width(name(each)) for each in labels)) + GAP
    left, top, side = GAP + margin, 2 * (GAP + LINE) + margin, cell * len(labels)
    size = max(_WIDTH, left + side + TILE), top + side + GAP
    panel = Image.new("RGB", size, "white")
    title = f"{score.correct:,} of {score.count:,} right ({score.accuracy:.2%})"
    legend = "Rows: the true class, with its accuracy. Columns: the predicted class."
    if len(labels) < occurring:
        legend += f" These are the {len(labels)} most confused of {occurring:,} classes."
    write(panel, (GAP, GAP), title, size[0], "black")
    write(panel, (GAP, GAP + LINE), legend, size[0], GREY)
    headings = Image.new("RGB", (margin, side), "white")
    accuracy = {each.label: f"{each.accuracy:.1%}" for each in score.classes}
    most_wrong = max((count for (a, b), count in pairs.items() if a != b), default=0)
    totals = {each.label: each.count for each in score.classes}
    for row, label in enumerate(labels):
        y, inset = top + row * cell, (cell - LINE) // 2
        write(panel, (GAP, y + inset), name(label), margin - GAP, "black")
        write(panel, (left + side + GAP, y + inset), accuracy.get(label, ""), TILE, GREY)
        write(headings, (GAP // 2, row * cell + inset), name(label), margin - GAP, "black")
        for column, answer in enumerate(labels):
            x, count = left + column * cell, pairs[label, answer]
            scale = (totals.get(label, 0), _RIGHT) if label == answer else (most_wrong, _WRONG)
            panel.paste(_shade(count, *scale), (x, y, x + cell - 1, y + cell - 1))
            text = str(count or "")
            write(panel, (x + (cell - text_width(text)) // 2, y + inset), text, cell, "black")
    if margin <= cell:  # Short names can stay upright.
        for column, text in enumerate(map(name, labels)):
            x = left + column * cell + (cell - text_width(text)) // 2
            write(panel, (x, top - LINE), text, cell, "black")
    else:
        panel.paste(headings.rotate(90, expand=True), (left, top - margin))
    return panel


def _gallery(mistakes: list[_Mistake], wrong: int, name: _Name) -> Image.Image:
    down = TILE + 4 * LINE + GAP
    size = _WIDTH, math.ceil(len(mistakes) / _COLUMNS) * down + LINE + 2 * GAP
    panel = Image.new("RGB", size, "white")
    title = f"The most confident mistakes ({len(mistakes)} of {wrong:,}), as the network saw them"
    write(panel, (GAP, GAP), title if wrong else "There are no mistakes.", _WIDTH, "black")
    for number, (probability, label, answer, place, image) in enumerate(mistakes):
        x, y = GAP + number % _COLUMNS * (TILE + GAP), LINE + 2 * GAP + number // _COLUMNS * down
        paste_tile(panel, (x, y), image)
        where = os.path.basename(place.filename or place.path or "")
        if place.record is not None and not place.filename:
            where = f"record {place.record}"
        lines = f"true: {name(label)}", f"said: {name(answer)}", f"{probability:.1%} sure", where
        for line, text in enumerate(lines):
            write(panel, (x, y + TILE + 2 + line * LINE), text, TILE, GREY if line > 1 else "black")
    return panel


class Plot:
    """Collects what the picture shows, batch by batch."""

    def __init__(self) -> None:
        self._pairs: _Pairs = collections.Counter()
        self._mistakes: list[_Mistake] = []

    def add(self, batch: Batch, labels: np.ndarray) -> None:
        answers, chances = batch.probabilities.argmax(axis=1), batch.probabilities.max(axis=1)
        self._pairs.update(zip(labels.tolist(), answers.tolist(), strict=True))
        self._mistakes += [
            _Mistake(chances[i], labels[i], answers[i], batch.places[i], batch.images[i].copy())
            for i in np.flatnonzero(answers != labels).tolist()
        ]
        self._mistakes = sorted(self._mistakes, key=lambda each: -each.probability)[:_MOST_MISTAKES]

    def as_png(self, score: Score, class_names: ClassMap) -> bytes:
        def name(label: int) -> str:
            text = class_names.get(label, str(label))
            return text if text.isascii() else f"{label}: {text}"  # The font escapes the rest.

        matrix = _matrix(self._pairs, score, name)
        gallery = _gallery(self._mistakes, score.count - score.correct, name)
        sheet = Image.new("RGB", (matrix.width, matrix.height + gallery.height), "white")
        sheet.paste(matrix, (0, 0))
        sheet.paste(gallery, (0, matrix.height))
        encoded = io.BytesIO()
        sheet.save(encoded, "PNG")
        return encoded.getvalue()
