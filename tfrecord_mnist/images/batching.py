"""The NumPy executor of a `Transform`: from the values of some records to images and targets."""

import dataclasses
from typing import Any

import numpy as np

from tfrecord_mnist.errors import DataError
from tfrecord_mnist.images import augmenting, masks
from tfrecord_mnist.images import transform as steps
from tfrecord_mnist.images.cropping import Cropper
from tfrecord_mnist.images.layout import Layout
from tfrecord_mnist.images.shapes import Shape, channels_last
from tfrecord_mnist.images.targets import Target, as_text


class BadExample(DataError):
    """One example cannot be used. `row` is its place among those given; the message says why."""

    row = 0


def _texts(value: Any) -> Any:
    if isinstance(value, list):
        return [_texts(each) for each in value]
    if isinstance(value, np.ndarray):
        return np.frompyfunc(as_text, 1, 1)(value)
    return value and as_text(value)


def _mask(target: Target, value: Any, own: Shape) -> np.ndarray:
    """Returns one record's mask, given its image's shape."""
    if value is None:
        raise ValueError(f"it has no {target.key!r}. Leave it out with subset")
    if not target.packing:
        mask = masks.decode(value, f"its {target.key!r}")
    elif (mask := target.packing.unpack(value)).ndim == 1:
        mask = mask.reshape(own[:2])
    if mask.shape[2:] != target.channels or not np.can_cast(mask.dtype, target.dtype):
        raise ValueError(f"its {target.key!r} differs from others in depth or bits")
    if masks.is_sideways(mask.shape, own):
        raise ValueError(f"its {target.key!r} {masks.SIDEWAYS}")
    return mask


def _failed(row: int, error: ValueError) -> BadExample:
    failure = BadExample(str(error).rstrip(".") + ".")
    failure.row = row
    return failure


def _plain_target(target: Target, values: Any) -> Any:
    if target.kind == "integer" and isinstance(values, np.ndarray):
        return values.reshape(-1).astype(np.int64)
    if not target.is_label:
        return _texts(values) if target.kind == "text" else values
    labels = np.empty(len(values), np.int64)
    for row, value in enumerate(values):
        try:
            labels[row] = target.label(value)
        except ValueError as error:
            raise _failed(row, error) from None
    return labels


@dataclasses.dataclass(frozen=True)
class Executor:
    """Applies a transform to the images and masks of a layout."""

    layout: Layout
    cropper: Cropper
    channels_first: bool = False

    def _as_stored(self, stored: Any) -> np.ndarray | None:
        """Returns all images at once, if none needs decoding or resizing."""
        layout, (height, width, depth) = self.layout, self.cropper.shape
        arrays = isinstance(stored, np.ndarray) and stored.dtype == layout.dtype
        if not (arrays and self.cropper.keeps(layout.stored_shape)):
            return None
        if layout.planar:
            return channels_last(stored.reshape(-1, depth, height, width))
        return np.require(stored.reshape(-1, height, width, depth), requirements=["C", "W"])

    def _cropped(
        self, values: dict[str, Any], draws: np.ndarray, mirror: bool
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Returns the images after step 2, and by key the masks."""
        layout, cropper, count = self.layout, self.cropper, draws.shape[1]
        targets = [each for each in layout.targets if each.kind == "mask"]
        images = np.zeros((count, *cropper.shape), layout.dtype)
        found = {t.key: np.zeros((*images.shape[:3], *t.channels), t.dtype) for t in targets}
        for row, own_draws in enumerate(map(steps.Draws._make, draws.T.tolist())):
            example = {key: each[row] for key, each in values.items()}
            flip = mirror and bool(steps.flipped(steps.Scalars, cropper.transform, own_draws))
            try:
                cropped = cropper.crop(layout.image(example), own_draws, images[row], mirror=flip)
                for target in targets:
                    mask = _mask(target, example[target.key], cropped[0])
                    cropper.mask(mask, cropped, found[target.key][row])
            except ValueError as error:
                raise _failed(row, error) from None
        return images, found

    def __call__(
        self, values: dict[str, Any], draws: np.ndarray, out: np.ndarray
    ) -> dict[str, Any]:
        """Writes the images to `out`, and returns the targets by key.

        Args:
            values: A batch of the layout's keys. Its arrays may be overwritten.
            draws: `[DRAWS, count]`, from `augmenting.draws_at`.
            out: Contiguous, and of the dtype and order of axes to give out.

        Raises:
            BadExample: An image or a target is damaged, or does not go with the others.
        """
        transform = remaining = self.cropper.transform
        each, targets = steps.Draws(*draws), self.layout.targets
        has_masks = any(target.kind == "mask" for target in targets)
        images = None if has_masks else self._as_stored(values[self.layout.image_key])
        found: dict[str, Any] = {}
        if images is None:
            mirror = transform.flip and not transform.warps
            images, found = self._cropped(values, draws, mirror)
            remaining = dataclasses.replace(transform, flip=False) if mirror else transform
        images = augmenting.toned(augmenting.moved(images, remaining, each), transform, each)
        augmenting.scale(images, transform, out, self.channels_first)
        for key, mask in found.items():
            deep = mask.reshape(*mask.shape[:3], -1)
            mask = augmenting.moved(deep, transform, each, nearest=True).reshape(mask.shape)
            first = self.channels_first and mask.ndim == 4
            found[key] = mask.transpose(0, 3, 1, 2).copy() if first else mask
        return {
            t.key: found[t.key] if t.kind == "mask" else _plain_target(t, values[t.key])
            for t in targets
        }
