"""Reads the `.js` files in which sites export a user's data as JSON: `window.posts = [...]`."""

import json
import re
from collections.abc import Iterator

from gpt_cli.config.schema import DataConfig
from gpt_cli.data.reading.file import File
from gpt_cli.data.reading.tabular.json_file import parse_document
from gpt_cli.data.reading.tabular.json_rows import JsonRows
from gpt_cli.data.reading.tabular.rows import Rows, TabularText
from gpt_cli.data.reading.text import lines_of, peek, read_text

# This matches what comes before the JSON, such as `window.posts = ` or `export const posts = `.
ASSIGNMENT = re.compile(
    r"""\s*+(export\s+)?((var|let|const)\s+)?[\w$][\w$.\[\]"'-]*+\s*+=\s*+(?=[\[{])"""
)


def is_export(file: File, data: DataConfig) -> bool:
    """Returns whether a file is one assignment of JSON, and not a program.

    A large file is judged by its start, so that the whole of it is parsed only once.
    """
    if not file.can_be_read_again:
        return False
    pieces = read_text(file, data.model_copy(update={"errors": "ignore"}))
    beginning, _ = peek(pieces)
    if not ASSIGNMENT.match(beginning):
        return False
    value = "".join(_assigned_value(iter([beginning])))
    try:
        json.loads(value, strict=False)
    except json.JSONDecodeError as error:
        # The JSON may be invalid only because the beginning ends in the middle of a value.
        is_cut_short = error.pos > len(value) - 10 or error.msg.startswith("Unterminated")
        return is_cut_short and any(pieces)
    except (ValueError, RecursionError):
        return False
    return True


def matches_contents(source: TabularText) -> bool:
    return bool(ASSIGNMENT.match(source.beginning))


def read_rows(source: TabularText) -> Rows:
    return JsonRows(source, parse_document(source, lines_of(_assigned_value(source.pieces))))


def _assigned_value(pieces: Iterator[str]) -> Iterator[str]:
    """Yields the text between the equals sign and the final semicolon, if there is one."""
    held = next(pieces)  # The last piece is held back, so that its semicolon can be removed.
    if assignment := ASSIGNMENT.match(held):
        # Blanks take the assignment's place, so that an error names the right line and column.
        held = re.sub(r"\S", " ", assignment[0]) + held[assignment.end() :]
    for piece in pieces:
        if piece.strip():
            yield held
            held = ""
        held += piece
    yield held.rstrip().removesuffix(";")
