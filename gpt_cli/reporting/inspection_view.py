"""Formats the output of `gpt inspect`. Bars show every value, so colour is never needed."""

import math
import statistics
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gpt_cli.inference.inspection import Character, Inspection
from gpt_cli.reporting.symbols import padded, visible, width


class Level(NamedTuple):
    """Holds one level of surprise. The less probable a character was, the more surprising it is."""

    lowest_probability: float
    bar: str
    colour: int  # one of xterm's 256, from green to red


LEVELS = (
    Level(0.5, "▁", 194),
    Level(0.2, "▂", 230),
    Level(0.05, "▄", 222),
    Level(0.01, "▆", 215),
    Level(0, "█", 203),
)
BARS = " ▁▂▃▄▅▆▇█"
TOP_CHARACTERS = 10  # how many of the likeliest next characters are shown
TOP_WEIGHTS = 3  # how many of each head's largest attention weights are named

Paint = Callable[[str, int], str]  # a function that puts text on a background colour


def render(inspection: Inspection, columns: int, paint: Paint) -> Iterator[str]:
    if inspection.category is not None:
        yield from (f"The text is read as the category {inspection.category!r}.", "")
    if inspection.characters:
        yield from _surprise(inspection.characters, columns, paint)
    yield from _next_characters(inspection, columns)
    yield from _heads(inspection, columns)


def surprise_level(nats: float | None) -> int | None:
    """Returns the index in `LEVELS` for a character's loss, or None if it was not scored."""
    if nats is None:
        return None
    return len([level for level in LEVELS if math.exp(-nats) < level.lowest_probability])


def _surprise(characters: list[Character], columns: int, paint: Paint) -> Iterator[str]:
    """Yields the text, wrapped to `columns`, with a bar under each character for its surprise."""
    scored = [nats for _, nats in characters if nats is not None]
    yield "Surprise" + (f": {statistics.mean(scored):.2f} nats per character" if scored else "")
    sizes = [width(visible(character)) for character, _ in characters]
    text, bars = "  ", "  "
    for index, (character, nats) in enumerate(characters):
        symbol, bar = visible(character), " "
        level = surprise_level(nats)
        if level is not None:
            _, bar, colour = LEVELS[level]
            symbol = paint(symbol, colour)
        text += symbol
        bars += bar * sizes[index]
        is_last = index == len(characters) - 1
        if is_last or character == "\n" or len(bars) + sizes[index + 1] > columns:
            yield from (text, bars)
            text, bars = "  ", "  "
    legend = []
    for lowest, bar, colour in LEVELS:
        legend.append(paint(f"{bar} over {lowest:.0%}" if lowest else f"{bar} less", colour))
    yield from ("", "  The chance that the model gave to each character:")
    yield from ("  " + "  ".join(legend), "")


def _next_characters(inspection: Inspection, columns: int) -> Iterator[str]:
    yield "Next character"
    likeliest = [(visible(c), chance) for c, chance in inspection.next[:TOP_CHARACTERS]]
    widest = max(width(symbol) for symbol, _ in likeliest)
    full_bar = min(columns - widest - 12, 50)  # The percentage and the spaces take 12 columns.
    for symbol, chance in likeliest:
        whole, eighths = divmod(round(8 * chance * full_bar), 8)
        bar = "█" * whole + " ▏▎▍▌▋▊▉"[eighths]
        yield f"  {padded(symbol, widest)} {chance:6.1%}  {bar}".rstrip()


def _heads(inspection: Inspection, columns: int) -> Iterator[str]:
    if not inspection.attention:
        yield from ("", "This model has no attention: it sees each position by itself.")
        return
    symbols, last = list(map(visible, inspection.window)), len(inspection.window) - 1
    sizes = np.array(list(map(width, symbols)))
    # Only as many of the last symbols are shown as fit on a line.
    widths_from_end = sizes[::-1].cumsum()
    shown = max(int(np.count_nonzero(widths_from_end <= columns - 4)), 1)
    yield from ("", f"Attention from the last character, {symbols[-1]}")
    for layer, heads in enumerate(inspection.attention, 1):
        for head, weights in enumerate(heads[:, -1], 1):  # The last query has these weights.
            strongest = ", ".join(
                f"{weights[key]:.0%} on [{symbols[key]}] {describe_distance(last - key)}"
                for key in np.argsort(-weights, kind="stable")[:TOP_WEIGHTS]
            )
            # A weight gets no bar at all if it is under a quarter of the lowest one's height.
            heights = np.ceil((len(BARS) - 1) * weights / weights.max() - 0.25).astype(int)
            bars = [BARS[height] * size for height, size in zip(heights, sizes, strict=True)]
            yield f"  Layer {layer}, head {head}: {strongest}"
            yield f"  {'…' if shown < len(symbols) else ' '} {''.join(symbols[-shown:])}"
            yield f"    {''.join(bars[-shown:])}".rstrip()


def describe_distance(back: int) -> str:
    """Says how far an attended character is from the one that attends to it."""
    return f"{back} back" if back else "itself"
