"""Drawing images as tiles, and lines of text, on a sheet."""

import functools

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tfrecord_mnist.images import fitting

# In pixels. MNIST's digits fill a tile at exactly four times their size.
TILE, GAP, LINE = 112, 8, 18
GREY = "#6e6e6e"


def _tile(pixels: np.ndarray) -> Image.Image | None:
    """Returns pixels scaled to fit a tile; None if there are none."""
    if not pixels.size:
        return None
    if pixels.dtype.kind == "f":  # From 0 to 1, or as far beyond as they go.
        pixels = np.nan_to_num(pixels, posinf=0, neginf=0).astype(float)
        low, high = pixels.min(initial=0), pixels.max(initial=1)
        pixels = np.rint((pixels - low) / (high - low) * 255).astype(np.uint8)
    pixels = fitting.with_depth(pixels[..., :3] if pixels.shape[2] > 4 else pixels, 3)
    scale = TILE / max(pixels.shape[:2])
    height, width = (max(1, round(side * scale)) for side in pixels.shape[:2])
    if scale < 1:
        pixels = fitting.resized(pixels, (height, width))
    tile = fitting.as_image(fitting.with_dtype(pixels, np.uint8))
    return tile.resize((width, height), Image.Resampling.NEAREST)  # Shows each pixel as a square.


def paste_tile(sheet: Image.Image, place: tuple[int, int], pixels: np.ndarray | None) -> None:
    """Draws `[height, width, depth]` pixels in the middle of a tile, or says there are none."""
    x, y = place
    sheet.paste((230, 230, 230), (x, y, x + TILE, y + TILE))
    if tile := None if pixels is None else _tile(pixels):
        sheet.paste(tile, (x + (TILE - tile.width) // 2, y + (TILE - tile.height) // 2))
    else:
        write(sheet, (x + 4, y + 4), "not shown", TILE, GREY)


@functools.cache
def _font() -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(13)


def _in_ascii(text: str) -> str:
    """The built-in font has only ASCII for certain."""
    return text[:200].encode("unicode_escape").decode()


def text_width(text: str) -> int:
    return int(_font().getlength(_in_ascii(text))) + 1


def write(sheet: Image.Image, place: tuple[int, int], text: str, width: int, fill: str) -> None:
    """Writes one line, shortened to fit."""
    text = _in_ascii(text)
    while _font().getlength(text) > width and text != "...":
        text = text[:-4] + "..."
    ImageDraw.Draw(sheet).text(place, text, fill, _font())
