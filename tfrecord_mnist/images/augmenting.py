"""Steps 3 to 5 of a `Transform` in NumPy, on `[count, height, width, depth]` images."""

import hashlib

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tfrecord_mnist.images import transform as steps
from tfrecord_mnist.images.transform import Draws, Transform

# Warping takes some fifty bytes a pixel, and is fastest while those stay in the cache.
_WARPED_PIXELS = 2**15


def draws_at(places: np.ndarray, *seed: int) -> np.ndarray:
    """Returns `[DRAWS, count]` uniform numbers that follow from the seed and each place alone.

    They are the outputs of SplitMix64, which can be computed for any place.
    """
    key = int.from_bytes(hashlib.shake_128(repr(seed).encode()).digest(8), "little")
    counters = places * steps.DRAWS + np.arange(steps.DRAWS)[:, None]
    mixed = counters.astype(np.uint64) * 0x9E3779B97F4A7C15 + key
    mixed = (mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9
    mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EB
    return (mixed >> 40).astype(np.float32) * np.float32(2**-24)


def _mirrored(images: np.ndarray, which: np.ndarray) -> np.ndarray:
    """Mirrors those images in place. A gather is faster than a copy that steps back by pixels."""
    _, _, width, depth = images.shape
    backwards = np.arange(width * depth).reshape(width, depth)[::-1].ravel()
    chosen = images[which]
    images[which] = (
        chosen.reshape(-1, width * depth).take(backwards, 1, mode="wrap").reshape(chosen.shape)
    )
    return images


def _padded(images: np.ndarray, rows: int, columns: int) -> np.ndarray:
    count, height, width, depth = images.shape
    padded = np.zeros((count, height + 2 * rows, width + 2 * columns, depth), images.dtype)
    padded[:, rows : rows + height, columns : columns + width] = images
    return padded


def _shifted(images: np.ndarray, down: np.ndarray, right: np.ndarray, most: int) -> np.ndarray:
    count, height, width, depth = images.shape
    rows, columns = min(most, height), min(most, width)
    padded = _padded(images, rows, columns).reshape(count, height + 2 * rows, -1)
    windows = sliding_window_view(padded, (height, width * depth), (1, 2))
    tops = (rows - down.clip(-rows, rows)).astype(int)
    lefts = (columns - right.clip(-columns, columns)).astype(int)
    return windows[np.arange(count), tops, lefts * depth].reshape(images.shape)


def _warped(images: np.ndarray, matrix: np.ndarray, *, nearest: bool) -> np.ndarray:
    count, height, width, depth = images.shape
    a, b, c, d, e, f = matrix[..., None, None]
    x, y = np.arange(width, dtype=np.float32), np.arange(height, dtype=np.float32)[:, None]
    # Two pixels of zeros lie around each image, and all that is farther out lands on them.
    columns = (a * x + (b * y + (c + 2))).clip(0, width + 2)
    rows = (d * x + (e * y + (f + 2))).clip(0, height + 2)
    pixels, line = _padded(images, 2, 2).reshape(-1, depth), width + 4
    lefts, tops = (np.floor(each + 0.5 if nearest else each) for each in (columns, rows))
    starts = np.arange(count)[:, None, None] * (height + 4)
    at = (tops.astype(int) + starts) * line + lefts.astype(int)
    if nearest:
        return pixels.take(at, 0)
    across, down = ((each[..., None]).repeat(depth, 3) for each in (columns - lefts, rows - tops))

    def along(at: np.ndarray) -> np.ndarray:
        left = pixels.take(at, 0).astype(np.float32)
        return left + (pixels[1:].take(at, 0) - left) * across

    upper = along(at)
    return _rounded(upper + (along(at + line) - upper) * down, images.dtype)


def _rounded(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if dtype.kind == "f":
        return values
    return np.rint(values, out=values).clip(0, np.iinfo(dtype).max, out=values).astype(dtype)


def moved(
    images: np.ndarray, transform: Transform, draws: Draws, *, nearest: bool = False
) -> np.ndarray:
    """Returns images after step 3, and may overwrite them. Masks take the `nearest` pixel."""
    if transform.warps:
        matrix = np.array(steps.matrix(np, transform, draws, images.shape[1:]), np.float32)
        step = max(1, _WARPED_PIXELS // (images.shape[1] * images.shape[2]))
        for part in (slice(at, at + step) for at in range(0, len(images), step)):
            images[part] = _warped(images[part], matrix[:, part], nearest=nearest)
        return images
    if transform.flip:
        images = _mirrored(images, np.flatnonzero(steps.flipped(np, transform, draws)))
    if transform.shift:
        images = _shifted(images, *steps.shifts(np, transform, draws), transform.shift)
    return images


def toned(images: np.ndarray, transform: Transform, draws: Draws) -> np.ndarray:
    """Returns images after step 4, which overwrites them."""
    if transform.tones:
        colours = images[..., :-1] if images.shape[3] in (2, 4) else images
        values = colours.reshape(len(images), -1).astype(np.float32)
        gain, lift = steps.tone(transform, draws)
        lift = values.mean(1) * lift
        values *= gain[:, None]
        values += lift[:, None]
        colours[:] = _rounded(values, images.dtype).reshape(colours.shape)
    return images


def scale(images: np.ndarray, transform: Transform, out: np.ndarray, channels_first: bool) -> None:
    """Writes images after step 5 to `out`; unscaled if that holds integers."""
    count, height, width, depth = images.shape
    gain, lift = steps.normalising(transform, depth)
    if images.dtype.kind != "f":
        gain = gain * np.float32(1 / np.iinfo(images.dtype).max)
    if channels_first:
        np.copyto(out, images.transpose(0, 3, 1, 2))
        out, gain, lift = out.reshape(count, depth, -1), gain[:, None], lift[:, None]
    else:  # NumPy is slow along an axis as short as the depth.
        np.copyto(out, images)
        out, gain, lift = (
            out.reshape(count * height, -1),
            np.tile(gain, width),
            np.tile(lift, width),
        )
    if out.dtype.kind == "f":
        out *= gain if transform.std else gain.flat[0]
        if transform.mean:
            out += lift
