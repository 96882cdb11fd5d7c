"""How a model's images are prepared, in training and ever after."""

import dataclasses
import math
import re
from typing import Any, cast

import numpy as np

from tfrecord_mnist.errors import DataError
from tfrecord_mnist.format.schema import JPEG_START
from tfrecord_mnist.images import codec, fitting
from tfrecord_mnist.images.cropping import Cropper
from tfrecord_mnist.images.layout import find_layout
from tfrecord_mnist.images.shapes import Shape
from tfrecord_mnist.images.transform import DRAWS, Draws, Fit, Transform
from tfrecord_mnist.model import background
from tfrecord_mnist.read.loader import Loader
from tfrecord_mnist.store.finding import Files
from tfrecord_mnist.store.shards import ShardSet
from tfrecord_mnist.tfdata.pixel_ops import with_depth

# What ImageNet's models keep of each side when they are scored, after training on random crops.
_USUAL_CROP_FRACTION = 0.875
_SAMPLE_IMAGES = 512
# A compressed shard has to be read from its start, so a sample reaches only so far into the set.
_MOST_DECOMPRESSED_RECORDS = 10_000
_NO_DRAWS = Draws(*[0.0] * DRAWS)
_ROUNDING = 1e-3
_NAME_START, _SHARE = "tfrecord_mnist_cnn-", r"(0\.[0-9]+|1\.0+)"
_NAME = re.compile(rf"{_NAME_START}(crop|pad|stretch)-{_SHARE}(?:-on-{_SHARE})?(-unscaled)?")


def within_0_to_1(images: np.ndarray) -> bool:
    return bool(images.min() >= -_ROUNDING and images.max() <= 1 + _ROUNDING)


@dataclasses.dataclass(frozen=True)
class Preparation:
    """What a model says of its input, besides the shape. The defaults are for any other.

    Attributes:
        fit: As in `Transform`.
        crop_fraction: As in `Transform`.
        background: The one shade behind all training images, from 0 to 1, if there is one.
        unscaled: Whether those were stored as floats that go beyond 0 to 1.
    """

    fit: Fit = "stretch"
    crop_fraction: float = 1.0
    background: float | None = None
    unscaled: bool = False

    @property
    def name(self) -> str:
        """For the network. Keras keeps a name, and nothing else of ours, through any load or save.

        >>> Preparation("crop", 0.875, 0.0).name
        'tfrecord_mnist_cnn-crop-0.875000-on-0.0000'
        """
        on = "" if self.background is None else f"-on-{abs(self.background):.4f}"
        return f"{_NAME_START}{self.fit}-{self.crop_fraction:.6f}{on}{'-unscaled' * self.unscaled}"

    @classmethod
    def named(cls, name: str) -> "Preparation":
        if not name.startswith(_NAME_START):
            return cls()
        if not (found := _NAME.fullmatch(name)):
            raise DataError(f"The model {name!r} is from a newer release. Upgrade tfrecord_mnist.")
        shade = None if found[3] is None else float(found[3])
        return cls(cast(Fit, found[1]), float(found[2]), shade, bool(found[4]))

    @property
    def transform(self) -> Transform:
        return Transform(fit=self.fit, crop_fraction=self.crop_fraction)

    def _cropped(self, image: np.ndarray | bytes, shape: Shape, dtype: str) -> np.ndarray:
        sized, out = dataclasses.replace(self.transform, size=shape[:2]), np.zeros(shape, dtype)
        Cropper(sized, (), shape, dtype).crop(image, _NO_DRAWS, out, mirror=False)
        return out

    def applied(self, image: np.ndarray | bytes, shape: Shape, name: str = "") -> np.ndarray:
        """Returns `[height, width, depth]` pixels, or an image file, as the network takes them."""
        if _only_stretches(self.transform):
            pixels = codec.decode(image, name, shape).pixels if isinstance(image, bytes) else image
            out = fitting.fitted(pixels, shape)
        elif isinstance(image, bytes) and image.startswith(JPEG_START):
            try:  # The cropper decodes it at the scale at which `input_fn` does.
                out = fitting.with_depth(self._cropped(image, (*shape[:2], 3), "uint8"), shape[2])
            except DataError as error:
                raise DataError(f"{name}: {error}") from None
        else:
            pixels = codec.decode(image, name).pixels if isinstance(image, bytes) else image
            out = self._cropped(fitting.with_depth(pixels, shape[2]), shape, pixels.dtype.name)
        return out if out.dtype.kind == "f" else fitting.as_float(out)


def _only_stretches(transform: Transform) -> bool:
    return transform.fit == "stretch" and not transform.crops


def reading(shards: ShardSet, shape: Shape, transform: Transform, **keys: Any) -> dict[str, Any]:
    """Returns the arguments with which `input_fn` takes a set through a transform to that shape.

    `mean` and `std` are left out, since they are the network's first layer.
    """
    size = None if _only_stretches(transform) else shape[:2]
    options = keys | {"transform": dataclasses.replace(transform, size=size, mean=None, std=None)}
    if size is None:
        return options | {"image_size": shape}
    # `image_size` also stretches, so it can choose the depth only where the stored size is known.
    layout = find_layout(shards, image_size=shape, **keys)
    if layout.stored_shape and not layout.encoded:
        return options | {"image_size": (*layout.stored_shape[:2], shape[2])}
    if layout.depth != shape[2]:
        options["preprocess"] = lambda image, label: (with_depth(image, shape[2]), label)
    return options


def _crop_fraction(transform: Transform) -> float:
    """Returns how much of each side to keep, so that things are about as large as in training.

    >>> [_crop_fraction(Transform(random_crop=each)) for each in [(0.08, 1), (1, 1), (0.1, 0.25)]]
    [0.875, 1.0, 0.5]
    """
    if transform.random_crop is None:
        return transform.crop_fraction
    least, most = transform.random_crop
    return min(math.sqrt(most), max(_USUAL_CROP_FRACTION, math.sqrt((least + most) / 2)))


def for_training(shards: ShardSet, shape: Shape, transform: Transform, **keys: Any) -> Preparation:
    """Returns the preparation of a model that is trained on a set through that transform."""
    plain = Preparation(transform.fit, round(_crop_fraction(transform), 6))
    reach = len(shards)
    if any(each.entry.compression for each in shards.shards):
        reach = min(reach, _MOST_DECOMPRESSED_RECORDS)
    rows = np.unique(np.linspace(0, reach - 1, _SAMPLE_IMAGES).astype(np.int64))
    options = reading(shards, shape, plain.transform, **keys)
    options.pop("preprocess", None)  # The depth makes no difference here.
    sample = Loader(cast(Files, shards), shuffle=False, subset=rows, preload=False, **options)
    if find_layout(shards, image_size=shape, **keys).floats and not all(
        within_0_to_1(images) for images, _ in sample
    ):
        return dataclasses.replace(plain, unscaled=True)
    if plain.fit == "pad":  # The padding would be taken for the background.
        return plain
    shade = background.common_to(images for images, _ in sample)
    return dataclasses.replace(plain, background=shade)
