"""The terminal output of `gpt inspect`. Bars show every value, so colour is never needed."""

import math
import statistics
from collections.abc import Callable, Iterator

import numpy as np

from gpt_cli.inference.inspection import Character, Inspection
from gpt_cli.reporting.symbols import padded, visible, width

# The grades run from the least surprising to the most. Each has its lowest probability, a bar, and
# an xterm colour.
GRADES = ((0.5, "▁", 194), (0.2, "▂", 230), (0.05, "▄", 222), (0.01, "▆", 215), (0, "█", 203))
BARS = " ▁▂▃▄▅▆▇█"
CANDIDATES, STRONGEST = 10, 3

Paint = Callable[[str, int], str]  # a function that puts text on a background colour


def view(inspection: Inspection, columns: int, paint: Paint) -> Iterator[str]:
    if inspection.category is not None:
        yield from (f"As the category {inspection.category!r}.", "")
    if inspection.characters:
        yield from _surprise(inspection.characters, columns, paint)
    yield from _candidates(inspection, columns)
    yield from _heads(inspection, columns)


def grade_of(nats: float | None) -> int | None:
    """Returns the index in `GRADES` for a character's loss, or None if it was not scored."""
    return None if nats is None else sum(math.exp(-nats) < least for least, _, _ in GRADES)


def _surprise(characters: list[Character], columns: int, paint: Paint) -> Iterator[str]:
    scored = [nats for _, nats in characters if nats is not None]
    yield "Surprise" + (f": {statistics.mean(scored):.2f} nats per character" if scored else "")
    text, bars, used = "", "", 0
    for place, (character, nats) in enumerate(characters, 1):
        symbol, bar = visible(character), " "
        size = width(symbol)
        if (grade := grade_of(nats)) is not None:
            _, bar, colour = GRADES[grade]
            symbol = paint(symbol, colour)
        text, bars, used = text + symbol, bars + bar * size, used + size
        following = width(visible(characters[place].character)) if characters[place:] else columns
        if character == "\n" or 2 + used + following > columns:
            yield from (f"  {text}", f"  {bars}")
            text, bars, used = "", "", 0
    names = [f"over {least:.0%}" for least, _, _ in GRADES[:-1]] + ["less"]
    keys = (paint(f"{bar} {name}", c) for name, (_, bar, c) in zip(names, GRADES, strict=True))
    yield from (
        "",
        "  The chance that the model gave to each character:",
        f"  {'  '.join(keys)}",
        "",
    )


def _candidates(inspection: Inspection, columns: int) -> Iterator[str]:
    yield "Next character"
    likeliest = [(visible(c), chance) for c, chance in inspection.next[:CANDIDATES]]
    widest = max(width(symbol) for symbol, _ in likeliest)
    for symbol, chance in likeliest:
        whole, eighths = divmod(round(8 * chance * min(columns - widest - 12, 50)), 8)
        bar = "█" * whole + " ▏▎▍▌▋▊▉"[eighths]
        yield f"  {padded(symbol, widest)} {chance:6.1%}  {bar}".rstrip()


def _heads(inspection: Inspection, columns: int) -> Iterator[str]:
    if not inspection.attention:
        yield from ("", "This model has no attention: it sees each position by itself.")
        return
    symbols = list(map(visible, inspection.window))
    sizes = np.array(list(map(width, symbols)))
    shown = max(int((sizes[::-1].cumsum() <= columns - 4).sum()), 1)
    yield from ("", f"Attention from the last character, {symbols[-1]}")
    for layer, heads in enumerate(inspection.attention, 1):
        for head, weights in enumerate(heads[:, -1], 1):
            strongest = ", ".join(
                f"{weights[key]:.0%} on [{symbols[key]}] {_distance(len(weights) - 1 - key)}"
                for key in np.argsort(-weights, kind="stable")[:STRONGEST]
            )
            levels = np.ceil((len(BARS) - 1) * weights / weights.max() - 0.25).astype(int)
            bars = [BARS[level] * size for level, size in zip(levels, sizes, strict=True)]
            yield f"  Layer {layer}, head {head}: {strongest}"
            yield f"  {'…' if shown < len(symbols) else ' '} {''.join(symbols[-shown:])}"
            yield f"    {''.join(bars[-shown:])}".rstrip()


def _distance(back: int) -> str:
    return f"{back} back" if back else "itself"
