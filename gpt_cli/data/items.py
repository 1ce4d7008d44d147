"""Cuts a text into separate items, such as names or tunes. Such a text is called a list.

The text's format says what one item is: a line, a paragraph or a record. A record is a whole file,
a row's cell or the text between two separators. The format "text" is running text, with no items.
"""

import re
from collections.abc import Callable, Iterable, Iterator

# One character, the end token, marks both the start and the end of an item. `END_TOKENS` has the
# end token of each format. Running text has none.
LONG_END_TOKEN = "\N{PARAGRAPH SEPARATOR}"
END_TOKENS = {"text": "", "lines": "\n", "paragraphs": LONG_END_TOKEN, "records": LONG_END_TOKEN}
# A match ends at the last line break, so that the next line keeps its indentation.
BLANK_LINE = re.compile(r"\n\s*\n|\N{PARAGRAPH SEPARATOR}")
LEADING_BLANK_LINES = re.compile(r"\A\s*\n")


def trim_paragraph(item: str) -> str:
    return LEADING_BLANK_LINES.sub("", item).rstrip()


def trim_record(item: str) -> str:
    """Removes the blank space around a record, and replaces any end token inside it."""
    item = item.replace(LONG_END_TOKEN, "\n\n")
    return trim_paragraph(item) if "\n" in item else item.strip()


def split_items(
    pieces: Iterable[str], text_format: str, trim: Callable[[str], str] = trim_paragraph
) -> Iterator[list[str]]:
    """Yields the items of one file, a batch at a time, and leaves out the blank ones.

    `trim` is used only for paragraphs.
    """
    if text_format == "records":
        yield list(filter(None, [trim_record("".join(pieces))]))
        return
    trim = str.strip if text_format == "lines" else trim
    unfinished = ""
    for piece in pieces:
        text = unfinished + piece
        *items, unfinished = text.split("\n") if text_format == "lines" else BLANK_LINE.split(text)
        yield list(filter(None, map(trim, items)))
    yield list(filter(None, [trim(unfinished)]))
