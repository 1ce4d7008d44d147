"""The `.js` files of data exports, which are one assignment of JSON: `window.posts = [...]`."""

import itertools
import json
import re
from collections.abc import Iterator

from gpt_cli.config.schema import DataConfig
from gpt_cli.data.reading.fields import Rows
from gpt_cli.data.reading.file import File
from gpt_cli.data.reading.formats.base import Format, Source
from gpt_cli.data.reading.json_file import MAX_DOCUMENT_CHARACTERS, JsonFile
from gpt_cli.data.reading.json_rows import JsonRows
from gpt_cli.data.reading.text import read_text

ASSIGNMENT = re.compile(
    r"""\s*+(export\s+)?((var|let|const)\s+)?[\w$][\w$.\[\]"'-]*+\s*+=\s*+(?=[\[{])"""
)


class JavaScript(Format):
    suffixes = (".js",)

    def matches_file(self, file: File, data: DataConfig) -> bool:
        """Returns whether the whole file is one assignment of JSON. A program is plain text."""
        if file.suffix not in self.suffixes or not file.can_be_read_again:
            return False
        pieces = read_text(file, data.encoding, "ignore")
        opening = next(pieces) + next(pieces, "")
        if not self.matches_opening(file, opening):
            return False
        if (file.size or 0) > MAX_DOCUMENT_CHARACTERS:  # The parser will explain the limit.
            return True
        try:
            json.loads("".join(_assigned_value(itertools.chain([opening], pieces))), strict=False)
        except (ValueError, RecursionError):
            return False
        return True

    def matches_opening(self, file: File, opening: str) -> bool:
        return bool(ASSIGNMENT.match(opening))

    def parse(self, source: Source) -> Rows:
        json_file = JsonFile(_assigned_value(source.pieces), source.broken, named_as_lines=False)
        return JsonRows(json_file, source.columns)


def _assigned_value(pieces: Iterator[str]) -> Iterator[str]:
    """Yields the text between the equals sign and the final semicolon, if there is one."""
    held = next(pieces, "") + next(pieces, "")
    if assignment := ASSIGNMENT.match(held):
        # Blanks take the assignment's place, so that an error names the right line and column.
        held = re.sub(r"\S", " ", assignment[0]) + held[assignment.end() :]
    for piece in pieces:
        if piece.strip():
            yield held
            held = ""
        held += piece
    yield held.rstrip().removesuffix(";")
