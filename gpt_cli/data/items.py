"""Lists: texts made of separate items, such as names or tunes."""

import re
from collections.abc import Iterable, Iterator

# One character marks both the start and the end of an item. Running text has none.
MARKS = {"text": "", "lines": "\n", "paragraphs": "\N{PARAGRAPH SEPARATOR}"}
BLANK_LINE = re.compile(r"\n\s*\n|\N{PARAGRAPH SEPARATOR}")


def split_items(pieces: Iterable[str], text_format: str) -> Iterator[list[str]]:
    """The items of one file, a handful at a time, without blanks or surrounding spaces."""
    unfinished = ""
    for piece in pieces:
        text = unfinished + piece
        *items, unfinished = text.split("\n") if text_format == "lines" else BLANK_LINE.split(text)
        yield list(filter(None, map(str.strip, items)))
    yield [unfinished.strip()] if unfinished.strip() else []


def looks_like_list(opening: str) -> bool:
    """Whether a text starts as many short lines of a word or two, with no blank ones between."""
    lines = opening.split("\n")[:-1]
    entries = sum(0 < len(line) <= 120 and len(line.split()) <= 3 for line in lines)
    return len(lines) >= 20 and entries >= 0.95 * len(lines)


def is_item(text: str, text_format: str) -> bool:
    """Whether reading this text from a list would give it back as one item."""
    divided = "\n" in text if text_format == "lines" else BLANK_LINE.search(text)
    return bool(text) and text == text.strip() and not divided
