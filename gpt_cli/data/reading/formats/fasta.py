"""FASTA, in which each protein or DNA sequence follows a header line that starts with `>`."""

import json
import re
from collections.abc import Iterator

from gpt_cli.data.reading.fields import Rows
from gpt_cli.data.reading.file import File
from gpt_cli.data.reading.formats.base import Format, Source
from gpt_cli.data.reading.json_file import JsonFile
from gpt_cli.data.reading.json_rows import JsonRows
from gpt_cli.data.reading.text import lines_of

FIRST_RECORD = re.compile(r"\s*>.*\n\s*[A-Za-z*-]{10,} *\n")


class Fasta(Format):
    suffixes = (".fasta", ".fa", ".faa", ".fna", ".fas")
    default_column = "sequence"

    def matches_opening(self, file: File, opening: str) -> bool:
        return bool(FIRST_RECORD.match(opening))

    def parse(self, source: Source) -> Rows:
        lines = (json.dumps(row) + "\n" for row in _rows(source))
        return JsonRows(JsonFile(lines, source.broken, named_as_lines=True), source.columns)


def _rows(source: Source) -> Iterator[dict[str, str]]:
    """Yields each header with its sequence, which has no line breaks or spaces."""
    header: str | None = None
    parts: list[str] = []
    for number, line in enumerate(map(str.strip, lines_of(source.pieces)), 1):
        if line.startswith(">"):
            if header is not None:
                yield {"sequence": "".join(parts), "header": header}
            header, parts = line[1:].strip(), []
        elif not line or line.startswith((";", "#")):  # These lines are blank, or comments.
            continue
        elif header is None:
            source.broken(number, "A FASTA file must start with a header, such as '>name'.")
        elif ">" in line:  # This happens where a file without a last line break was joined on.
            source.broken(number, "A header starts in the middle of the line.")
            header = None
        else:
            parts += line.split()
    if header is not None:
        yield {"sequence": "".join(parts), "header": header}
