"""`Transform`: how to crop, resize and augment images, and the arithmetic of each step.

Two executors follow it, one in NumPy and one in TensorFlow ops. The functions below serve both:
`xp` is the module `numpy` or `tensorflow`. They take and give floats, one for each example or a
single one for all, and whole numbers among the results are floats too.

An image comes upright and at its final depth, and has been resized if `image_size` says so. Then:

1. `window` is cut out of it.
2. That is resized to the size of `placement`, by the rule in `fitting.resized`, and laid on zeros
   at that place. A JPEG may be decoded at `fitting.jpeg_ratio` of the window's size, with the
   window scaled to match. From here on all images have one size.
3. It is flipped, zoomed, rotated and shifted, in one step, as `matrix` says. Without zoom and
   rotation that moves whole pixels: mirror where `flipped`, and then move by `shifts`.
4. Brightness and contrast change, as `tone` says.
5. It is scaled to 0 to 1, and `mean` is subtracted and the result divided by `std`.

Integer pixels are rounded to whole values after each of steps 2 to 4, or may stay floats between
them. A mask is first stretched to its image's size, if it has another, and then takes steps 1 to
3 by nearest neighbour: resizing `n` to `m` gives pixel `i` from `floor((i + 0.5) * n / m)`, and
`matrix`'s positions are rounded. Zeros come in there too.
"""

import dataclasses
import json
import math
import numbers
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from tfrecord_mnist.errors import flag, one_of, whole_number
from tfrecord_mnist.images.shapes import parse_size

Fit = Literal["crop", "pad", "stretch"]
Floats = Any  # A number, or an array or tensor of them.
_LOG_MOST_DISTORTION = math.log(4 / 3)


def _number(name: str, value: Any, low: float, high: float, described: str) -> float:
    if (
        isinstance(value, bool)
        or not isinstance(value, numbers.Real)
        or not low <= float(value) <= high
    ):
        raise ValueError(f"{name} must be {described}, not {value!r}.")
    return float(value)


def _several(name: str, given: Any, low: float, high: float, described: str) -> tuple[float, ...]:
    values = list(given) if isinstance(given, list | tuple | np.ndarray) and len(given) else [given]
    return tuple(_number(name, each, low, high, described) for each in values)


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Transform:
    """How `input_fn` and `Loader` crop, resize, augment and normalise each image.

    The steps run in the order of these arguments, except that the shift follows zoom and rotation.
    Every random amount is uniform, and each example draws its own, anew in each epoch.

    Args:
        size: A side or `(height, width)`. None keeps the stored size.
        fit: For an image of other proportions: "crop" its centre, "pad" it with zeros, or
            "stretch" it.
        crop_fraction: How much of each side to keep, about the centre. 0.875 at size 224 is
            ImageNet's "resize to 256, crop 224".
        random_crop: The least and the most of the area to keep, such as `(0.08, 1.0)`. The part
            lies anywhere, and has from 3/4 to 4/3 of the proportions of `size`.
        flip: Whether to mirror left to right, half of the time.
        shift: Moves by up to this many whole pixels each way, and fills the edges with zeros.
        rotate: Rotates by up to this many degrees each way, and fills the corners with zeros.
        zoom: Scales by a factor from `1 - zoom` to `1 + zoom`, about the centre.
        brightness: Multiplies by a factor from `1 - brightness` to `1 + brightness`.
        contrast: Multiplies each value's distance from the image's mean, by a factor from
            `1 - contrast` to `1 + contrast`.
        mean: Subtracted last, on the scale 0 to 1. One number, or one for each channel.
        std: Divides the result. One number, or one for each channel.
    """

    size: int | Sequence[int] | None = None
    fit: Fit = "crop"
    crop_fraction: float = 1.0
    random_crop: Sequence[float] | None = None
    flip: bool = False
    shift: int = 0
    rotate: float = 0
    zoom: float = 0
    brightness: float = 0
    contrast: float = 0
    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None

    def __post_init__(self) -> None:
        """Checks each value, and stores it in one form: sizes and sequences as tuples."""
        tiny, huge, share = 1e-9, 1e30, "above 0 and at most 1"
        checked: dict[str, Any] = {
            "size": parse_size(self.size, "size") or None,
            "fit": one_of("fit", self.fit, get_args(Fit)),
            "crop_fraction": _number("crop_fraction", self.crop_fraction, tiny, 1, share),
            "flip": flag("flip", self.flip),
            "shift": whole_number("shift", self.shift, at_least=0),
            "rotate": _number("rotate", self.rotate, 0, 180, "from 0 to 180 degrees"),
            "zoom": _number("zoom", self.zoom, 0, 1 - tiny, "at least 0 and below 1"),
            "brightness": _number("brightness", self.brightness, 0, 1, "from 0 to 1"),
            "contrast": _number("contrast", self.contrast, 0, 1, "from 0 to 1"),
        }
        if len(checked["size"] or ()) > 2:
            raise ValueError(f"size must be a side or (height, width), not {self.size!r}.")
        if self.mean is not None:
            checked["mean"] = _several("mean", self.mean, -huge, huge, "one or more numbers")
        if self.std is not None:
            checked["std"] = _several("std", self.std, tiny, huge, "one or more numbers above 0")
        if self.random_crop is not None:
            shares = _several("random_crop", self.random_crop, tiny, 1, f"two shares {share}")
            if len(shares) != 2 or shares[0] > shares[1]:
                raise ValueError(
                    "random_crop must be the least and the most of the area, such as (0.08, 1.0), "
                    f"not {self.random_crop!r}."
                )
            if self.fit != "crop" or self.crop_fraction != 1:
                raise ValueError("random_crop chooses the part itself. Drop fit and crop_fraction.")
            checked["random_crop"] = shares
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    def _given(self) -> dict[str, Any]:
        values = ((each, getattr(self, each.name)) for each in dataclasses.fields(self))
        return {each.name: value for each, value in values if value != each.default}

    def __repr__(self) -> str:
        return f"Transform({', '.join(f'{k}={v!r}' for k, v in self._given().items())})"

    def to_json(self) -> str:
        """Returns a JSON object of the arguments that differ from their defaults.

        >>> Transform(size=224, flip=True).to_json()
        '{"size": [224, 224], "flip": true}'
        """
        return json.dumps(self._given())

    @classmethod
    def from_json(cls, text: str) -> "Transform":
        """Returns the transform whose arguments a JSON object gives."""
        names = [each.name for each in dataclasses.fields(cls)]
        try:
            given = json.loads(text)
        except (ValueError, RecursionError):
            given = None
        if not isinstance(given, dict) or given.keys() - names:
            raise ValueError(
                'A transform must be a JSON object such as {"size": 224, "flip": true}, with keys '
                f"among {', '.join(names)}; not {text!r}."
            )
        return cls(**given)

    @property
    def crops(self) -> bool:
        """Whether steps 1 and 2 change even an image that has the right size."""
        return self.random_crop is not None or self.crop_fraction < 1

    @property
    def warps(self) -> bool:
        """Whether step 3 has to interpolate."""
        return bool(self.rotate or self.zoom)

    @property
    def moves(self) -> bool:
        """Whether step 3 does anything."""
        return bool(self.flip or self.shift or self.warps)

    @property
    def tones(self) -> bool:
        """Whether step 4 does anything."""
        return bool(self.brightness or self.contrast)

    @property
    def normalises(self) -> bool:
        """Whether step 5 does more than scale."""
        return self.mean is not None or self.std is not None


class Draws(NamedTuple):
    """An example's independent random numbers, each uniform from 0 to just below 1."""

    area: Floats
    proportions: Floats
    top: Floats
    left: Floats
    flip: Floats
    down: Floats
    right: Floats
    angle: Floats
    zoom: Floats
    brightness: Floats
    contrast: Floats


DRAWS = len(Draws._fields)


class Scalars:
    """An `xp` for single Python numbers, on which NumPy's functions take ten times as long."""

    minimum, maximum, abs = min, max, abs
    floor, log, exp, sqrt = math.floor, math.log, math.exp, math.sqrt


class Box(NamedTuple):
    """A rectangle of whole pixels."""

    top: Floats
    left: Floats
    height: Floats
    width: Floats


def _side(xp: Any, length: Floats, most: Floats) -> Floats:
    return xp.minimum(xp.maximum(xp.floor(length + 0.5), 1.0), most)


def _centred(xp: Any, height: Floats, width: Floats, within: tuple[Floats, Floats]) -> Box:
    height, width = _side(xp, height, within[0]), _side(xp, width, within[1])
    top, left = xp.floor((within[0] - height) / 2), xp.floor((within[1] - width) / 2)
    return Box(top, left, height, width)


def _whole(xp: Any, draw: Floats, most: Floats) -> Floats:
    """Returns a whole number from 0 to `most`. The product alone could round up past it."""
    return xp.minimum(xp.floor(draw * (most + 1.0)), most)


def _around_one(draw: Floats, most: float) -> Floats:
    return draw * (2 * most) + (1 - most)


def window(
    xp: Any, transform: Transform, draws: Draws, stored: tuple[Floats, Floats], size: Sequence[int]
) -> Box:
    """Returns the part to keep of an image of `stored` height and width, on the way to `size`.

    A random crop first draws its proportions, uniform in the logarithm, among those at which the
    least share of the area fits. Then it draws the share, among those that fit. If nothing fits,
    as in a panorama, it is the largest part at the nearest proportions.

    >>> box = window(np, Transform(size=224, crop_fraction=0.875), None, (256, 400), (224, 224))
    >>> [int(each) for each in box]
    [16, 88, 224, 224]
    """
    height, width = stored
    wanted = size[1] / size[0]
    if transform.random_crop is None:
        if transform.fit == "crop":
            height, width = xp.minimum(height, width / wanted), xp.minimum(width, height * wanted)
        kept = transform.crop_fraction
        return _centred(xp, height * kept, width * kept, stored)
    least, most = transform.random_crop
    own = getattr(xp, "math", xp).log(width / (height * wanted))  # TensorFlow has no `tf.log`.
    low, high = (
        xp.minimum(xp.maximum(own + reach, -_LOG_MOST_DISTORTION), _LOG_MOST_DISTORTION)
        for reach in (math.log(least), -math.log(least))
    )
    distortion = low + draws.proportions * (high - low)
    fitting = xp.exp(-xp.abs(distortion - own))
    low, high = xp.minimum(fitting, least), xp.minimum(fitting, most)
    area = (low + draws.area * (high - low)) * height * width
    proportions = xp.exp(distortion) * wanted
    tall = _side(xp, xp.sqrt(area / proportions), height)
    wide = _side(xp, xp.sqrt(area * proportions), width)
    top, left = _whole(xp, draws.top, height - tall), _whole(xp, draws.left, width - wide)
    return Box(top, left, tall, wide)


def placement(xp: Any, transform: Transform, kept: Box, size: Sequence[int]) -> Box:
    """Returns where the `window` goes in the result: all over it, unless `fit` is "pad"."""
    height, width = float(size[0]), float(size[1])
    if transform.fit != "pad":
        return Box(0.0, 0.0, height, width)
    scale = xp.minimum(height / kept.height, width / kept.width)
    return _centred(xp, kept.height * scale, kept.width * scale, (height, width))


def flipped(xp: Any, transform: Transform, draws: Draws) -> Floats:
    """Returns 1 for the images to mirror, and 0 for the others."""
    return _whole(xp, draws.flip, float(transform.flip))


def shifts(xp: Any, transform: Transform, draws: Draws) -> tuple[Floats, Floats]:
    """Returns by how many pixels each image moves down, and to the right."""
    most = float(transform.shift)
    return _whole(xp, draws.down, 2 * most) - most, _whole(xp, draws.right, 2 * most) - most


def matrix(xp: Any, transform: Transform, draws: Draws, size: Sequence[int]) -> tuple[Floats, ...]:
    """Returns `a, b, c, d, e, f`: where each pixel of step 3's result comes from.

    Column `x` of row `y` takes the value at column `a*x + b*y + c` of row `d*x + e*y + f`. Whole
    numbers are the centres of pixels, values between them are bilinear, and all outside is zero.
    """
    angle = (draws.angle - 0.5) * (2 * math.radians(transform.rotate))
    factor = _around_one(draws.zoom, transform.zoom)
    cos, sin = xp.cos(angle) / factor, xp.sin(angle) / factor
    mirror = 1.0 - 2.0 * flipped(xp, transform, draws)
    a, b, d, e = mirror * cos, mirror * sin, -sin, cos
    down, right = shifts(xp, transform, draws)
    row, column = (size[0] - 1) / 2, (size[1] - 1) / 2
    x, y = right + column, down + row
    return a, b, column - a * x - b * y, d, e, row - d * x - e * y


def tone(transform: Transform, draws: Draws) -> tuple[Floats, Floats]:
    """Returns `gain, lift`: each value becomes `value * gain + mean * lift`.

    The mean is over all of that image's values after step 3. Integer pixels are then clipped to
    their range. Alpha, the last of 2 or 4 channels, is neither counted nor changed.
    """
    brightness = _around_one(draws.brightness, transform.brightness)
    gain = brightness * _around_one(draws.contrast, transform.contrast)
    return gain, brightness - gain


def normalising(transform: Transform, depth: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns float32 `[depth]` `gain, lift`: a value from 0 to 1 becomes `value * gain + lift`."""
    mean, std = np.array(transform.mean or [0.0]), np.array(transform.std or [1.0])
    if {len(mean), len(std)} - {1, depth}:
        raise ValueError(
            f"The images have depth {depth}, so mean and std must each be one number or {depth}. "
            "image_size=(height, width, depth) gives the images another depth."
        )
    gain = np.ones(depth) / std
    return gain.astype(np.float32), (-mean * gain).astype(np.float32)
