"""Divides a text at a separator: a line such as `%` between poems, or the `,` in `Ada, Bea`."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator

from gpt_cli.data.reading.file import File
from gpt_cli.data.reading.text import lines_of, peek
from gpt_cli.errors import GptError

# This matches the start of `"Ada", "Bea"`, or of `["Ada", "Bea"]` as copied from a program.
QUOTED_LIST = re.compile(r"""\s*(\[\s*)?(?P<quote>["'])""")


def split_at_lines(pieces: Iterable[str], separator: str) -> Iterator[str]:
    """Yields what lies between the lines that hold only the separator."""
    lines: list[str] = []
    for line in lines_of(pieces):
        if line.strip() == separator:
            yield "".join(lines)
            lines.clear()
        else:
            lines.append(line)
    yield "".join(lines)


def split_anywhere(pieces: Iterator[str], separator: str, file: File) -> Iterator[str]:
    """Yields what lies between the separators. The items of a quoted list lose their quotes.

    In a list with commas, a line break also ends an item.
    """
    beginning, pieces = peek(pieces)
    if separator in (",", ";") and (start := QUOTED_LIST.match(beginning)):
        yield from _quoted_items("".join(pieces).strip(), separator, start["quote"], file)
        return
    if separator == ",":
        pieces = (piece.replace("\n", ",") for piece in pieces)
    with_spaces = re.compile(re.escape(separator) + " *")
    unfinished: list[str] = []
    for line in lines_of(pieces):
        *finished, rest = with_spaces.split(line)
        for part in finished:
            yield "".join([*unfinished, part])
            unfinished.clear()
        unfinished.append(rest)
    yield "".join(unfinished)


def _quoted_items(text: str, separator: str, quote: str, file: File) -> Iterator[str]:
    """Yields the items of a list such as `"Ada", "Bea"`. A line break also ends an item."""
    if text.startswith("["):
        text = text[1:].removesuffix("]")
    lines = (line.strip() + "\n" for line in io.StringIO(text, "\n"))
    rows = csv.reader(
        lines, delimiter=separator, quotechar=quote, skipinitialspace=True, strict=True
    )
    try:
        yield from itertools.chain.from_iterable(rows)
    except csv.Error:
        raise GptError(
            f"{file}, line {rows.line_num:,}: Each closing quote in this list must be followed by "
            f"{separator!r}, and a quote inside an item must be doubled."
        ) from None
