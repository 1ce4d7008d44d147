"""A head's attention as a picture, with the characters along two sides."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from gpt_cli.reporting.symbols import visible

CELL = 16  # pixels
# Between them, the usual fonts of Linux, Windows and macOS have most scripts.
FONTS = (
    "DejaVuSans.ttf", "seguisym.ttf", "arial.ttf", "Arial Unicode.ttf",
    "NotoSansCJK-Regular.ttc", "msyh.ttc", "malgun.ttf", "Nirmala.ttf",
)  # fmt: skip
NO_CHARACTER = "\uffff"

Pixels = NDArray[np.uint8]
Font = ImageFont.FreeTypeFont | ImageFont.ImageFont


def attention_image(weights: NDArray[np.float32], text: str) -> Pixels:
    """Draws attention weights [T, T] as a greyscale image, labelled with the text.

    Rows attend to columns, and a brighter cell means a larger weight.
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
    for font in _fonts() if len(symbol) <= 2 else ():
        if not np.array_equal(_drawn(symbol[-1], font), _drawn(NO_CHARACTER, font)):
            return _drawn(symbol, font)
    digits = f"{ord(character):04X}"
    return _drawn(f"{digits[-4:-2]}\n{digits[-2:]}", ImageFont.load_default(CELL // 2))


def _drawn(text: str, font: Font) -> Pixels:
    tile = Image.new("L", (CELL, CELL), 255)
    ImageDraw.Draw(tile).text((CELL / 2, CELL / 2), text, 0, font, anchor="mm", spacing=0)
    return np.asarray(tile)


def _fonts() -> Iterator[Font]:
    yield from filter(None, map(_installed, FONTS))
    yield ImageFont.load_default(CELL - 3)


@cache
def _installed(name: str) -> Font | None:
    with suppress(OSError):
        return ImageFont.truetype(name, CELL - 3)
    return None
