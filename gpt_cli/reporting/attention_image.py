"""Draws a head's attention weights as an image, with the characters along two sides."""

from functools import cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from gpt_cli.reporting.symbols import visible

CELL = 16  # the side in pixels of the square for one weight, or for one character's label
# Between them, the usual fonts of Linux, Windows and macOS cover most writing systems.
FONTS = (
    "DejaVuSans.ttf", "seguisym.ttf", "arial.ttf", "Arial Unicode.ttf",
    "NotoSansCJK-Regular.ttc", "msyh.ttc", "malgun.ttf", "Nirmala.ttf",
)  # fmt: skip
MISSING_GLYPH = "\uffff"  # No font has this character, so it draws the font's placeholder box.

Pixels = NDArray[np.uint8]
Font = ImageFont.FreeTypeFont | ImageFont.ImageFont


def attention_image(weights: NDArray[np.float32], text: str) -> Pixels:
    """Draws attention weights [T, T] as a greyscale image, labelled with the text.

    Rows attend to columns, and within a row a brighter cell means a larger weight. The square root
    keeps small weights visible.
    """
    shades = (255 * np.sqrt(weights / weights.max(-1, keepdims=True))).astype(np.uint8)
    image = np.pad(shades.repeat(CELL, 0).repeat(CELL, 1), (CELL, 0), constant_values=255)
    labels = list(map(label, text))
    image[:CELL, CELL:], image[CELL:, :CELL] = np.hstack(labels), np.vstack(labels)
    return image


@cache
def label(character: str) -> Pixels:
    """Draws a character's tile, or the last digits of its code point if no font has it."""
    symbol = visible(character)
    if len(symbol) <= 2:  # A longer symbol is an escape sequence, which does not fit in a tile.
        for name in (*FONTS, None):
            font = _load_font(name)
            if font and not np.array_equal(_tile(symbol[-1], font), _tile(MISSING_GLYPH, font)):
                return _tile(symbol, font)
    digits = f"{ord(character):04X}"
    return _tile(f"{digits[-4:-2]}\n{digits[-2:]}", ImageFont.load_default(CELL // 2))


def _tile(text: str, font: Font) -> Pixels:
    tile = Image.new("L", (CELL, CELL), 255)
    ImageDraw.Draw(tile).text((CELL / 2, CELL / 2), text, 0, font, anchor="mm", spacing=0)
    return np.asarray(tile)


@cache
def _load_font(name: str | None) -> Font | None:
    """Returns a font, or None if it is not installed. Without a name, returns Pillow's own."""
    try:
        return ImageFont.truetype(name, CELL - 3) if name else ImageFont.load_default(CELL - 3)
    except OSError:
        return None
