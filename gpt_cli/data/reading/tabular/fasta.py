"""Reads FASTA files, in which each protein or DNA sequence follows a header such as `>insulin`."""

import json
import re
from collections.abc import Iterator

from gpt_cli.data.reading.tabular.json_file import parse_lines
from gpt_cli.data.reading.tabular.json_rows import JsonRows
from gpt_cli.data.reading.tabular.rows import Rows, TabularText
from gpt_cli.data.reading.text import lines_of

SUFFIXES = (".fasta", ".fa", ".faa", ".fna", ".fas")
HEADER_AND_SEQUENCE = re.compile(r"\s*>.*\n\s*[A-Za-z*-]{10,} *\n")


def matches_contents(source: TabularText) -> bool:
    return bool(HEADER_AND_SEQUENCE.match(source.beginning))


def read_rows(source: TabularText) -> Rows:
    return JsonRows(source, parse_lines(source, map(json.dumps, _rows(source))))


def _rows(source: TabularText) -> Iterator[dict[str, str]]:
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
            source.report_broken_row(
                number, "A FASTA file must start with a header, such as '>name'."
            )
        elif ">" in line:  # Two files were joined, and the first lacked a final line break.
            source.report_broken_row(number, "A header starts in the middle of the line.")
            header = None
        else:
            parts += line.split()
    if header is not None:
        yield {"sequence": "".join(parts), "header": header}
