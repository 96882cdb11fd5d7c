"""Dark ink on paper for a model that knows light on black, and the other way round.

Images are float `[count, height, width, depth]` from 0 to 1, at the model's size. Shrinking a photo
makes its strokes faint, so the contrast is stretched only after that.
"""

from collections.abc import Iterable

import numpy as np

# Shades this close count as one.
_SAME_SHADE = 0.08
# What is left of a ballpoint line on a large page. Any fainter, and rounding would be stretched.
_FAINTEST_INK, _ROUNDING = 3 / 255, 1.01 / 255
# A set has one background if so many of its images have it all along so much of their edge.
_MOST_IMAGES, _MOST_OF_THE_EDGE = 0.9, 0.6
# Paper in a dim photo is still at least this far from the model's background.
_DIMMEST_PAPER = 0.25
# As shares of the ink's strength: how uneven paper may be, and how far it may go the other way.
# These pass noisy scans of MNIST's validation digits, and one in a hundred crops of photographs.
_MOST_GRAIN, _MOST_GLARE = 0.12, 0.35
# A smaller image is nearly all edge.
_LEAST_SIDE = 8


def _edge(images: np.ndarray) -> np.ndarray:
    """Returns the outermost pixels, as `[count, pixels, depth]`."""
    sides = images[:, 0], images[:, -1], images[:, 1:-1, 0], images[:, 1:-1, -1]
    return np.concatenate(sides, axis=1)


def _median(pixels: np.ndarray) -> np.ndarray:
    return np.median(pixels, axis=1)[:, None, None]


def _grain(ink: np.ndarray) -> np.ndarray:
    """Returns how far from blank the edge is, leaving out where strokes cross it."""
    return np.quantile(np.abs(_edge(ink)).max(axis=2), _MOST_OF_THE_EDGE, axis=1)


def _ink(images: np.ndarray) -> np.ndarray:
    """Returns how much darker each value is than the paper, however that is lit.

    The light may be even, come from one side, or also fall off towards the corners. The first that
    fits the edge about as well as any is taken.
    """
    down, across = np.meshgrid(*(np.linspace(0, 1, n) for n in images.shape[1:3]), indexing="ij")
    down, across = down[..., None].astype(np.float32), across[..., None].astype(np.float32)
    light = down * (_median(images[:, -1]) - _median(images[:, 0]))
    light = light + across * (_median(images[:, :, -1]) - _median(images[:, :, 0]))
    outward = (down - 0.5) ** 2 + (across - 0.5) ** 2
    spread = (edge := _edge(outward[None])) - edge.mean()
    falling = (_edge(images - light) * spread).sum(axis=1) / (spread**2).sum()
    evened = images, images - light, images - light - falling[:, None, None] * outward
    best, *others = (_median(_edge(each)) - each for each in evened)
    for ink, gain in zip(others, (1, 0.5), strict=True):
        best = np.where((_grain(ink) < gain * _grain(best))[:, None, None, None], ink, best)
    return best


def opposed(images: np.ndarray, background: float) -> np.ndarray:
    """Tells which images have an edge that is far from the model's background."""
    shades = _median(_edge(images)).mean(axis=(1, 2, 3))
    return (1 - shades if background > 0.5 else shades) >= _DIMMEST_PAPER


def matched(images: np.ndarray, background: float) -> tuple[np.ndarray, np.ndarray]:
    """Inverts and stretches the images with the opposite background, and tells which those are.

    They have an even edge and marks that stand out from it towards the model's background. All
    others stay exactly as they are.
    """
    light = background > 0.5
    turned = 1 - images if light else images  # From here on, the model's background is dark.
    which = opposed(images, background)
    if not which.any():
        return images, which
    ink = _ink(turned[which])
    strength, glare, grain = ink.max(axis=(1, 2, 3)), -ink.min(axis=(1, 2, 3)), _grain(ink)
    drawn = strength >= _FAINTEST_INK
    drawn &= (grain <= np.maximum(_MOST_GRAIN * strength, _ROUNDING)) & (
        glare <= _MOST_GLARE * strength
    )
    which[which] = drawn
    low, high = (each[drawn, None, None, None] for each in (2 * grain, strength))
    strokes = ((ink[drawn] - low) / (high - low)).clip(0, 1)
    images = images.copy()
    images[which] = background + strokes * (float(not light) - background)
    return images, which


def common_to(batches: Iterable[np.ndarray]) -> float | None:
    """Returns the dark or light background that a sample of a training set has, if it has one.

    There is none if `matched` would change any of the sample itself.
    """
    edges, opposite = [], np.zeros(2, bool)
    for images in batches:
        if images.shape[3] not in (1, 3) or min(images.shape[1:3]) < _LEAST_SIDE:
            return None
        edges.append(_edge(images))
        opposite |= [matched(images, shade)[1].any() for shade in (0, 1)]
    edge = np.concatenate(edges)
    shade = float(np.median(edge))
    alike = (np.abs(edge - shade).max(axis=2) <= _SAME_SHADE).mean(axis=1) >= _MOST_OF_THE_EDGE
    grey = _DIMMEST_PAPER - _SAME_SHADE < shade < 1 - _DIMMEST_PAPER + _SAME_SHADE
    if grey or alike.mean() < _MOST_IMAGES or opposite[round(shade)]:
        return None
    return round(shade, 4)
