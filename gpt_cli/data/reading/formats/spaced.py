"""Text files whose columns are divided by spaces."""

import re
import statistics

from gpt_cli.data.reading.csv_rows import DELIMITERS, SAMPLE_ROWS
from gpt_cli.data.reading.fields import NOT_WORDS, Rows
from gpt_cli.data.reading.file import File
from gpt_cli.data.reading.formats.base import Format, Source
from gpt_cli.data.reading.formats.cells import CellRows, as_csv
from gpt_cli.data.reading.text import lines_of


class Smiles(Format):
    """A `.smi` file, in which a molecule has no spaces, and the rest of its line is its name."""

    def matches_opening(self, file: File, opening: str) -> bool:
        return file.suffix in (".smi", ".smiles")

    def parse(self, source: Source) -> Rows:
        # If a tab or comma follows the molecule in every line, this is a CSV file.
        if all(re.match(rf"\S+[{DELIMITERS}]", line) for line in _first_lines(source.opening)):
            return source.parsers.csv(source.pieces, source.columns, source.broken)
        rows = ([*line.strip().split(maxsplit=1), "", ""][:2] for line in lines_of(source.pieces))
        return CellRows(as_csv(rows), source.columns, source.broken)


class WordsAndNumbers(Format):
    """Lines that end in numbers, such as `New York 8804190`. The words are the first field."""

    def matches_opening(self, file: File, opening: str) -> bool:
        lines = _first_lines(opening)
        fitting = [line for line in lines[1:] if _count_last_numbers(line)]
        is_csv = any(all(mark in line for line in fitting) for mark in DELIMITERS)
        return len(fitting) >= 0.9 * len(lines[1:]) and not is_csv

    def parse(self, source: Source) -> Rows:
        first, *others = _first_lines(source.opening)
        count = statistics.mode(map(_count_last_numbers, others))

        def cells(line: str) -> list[str]:
            is_header = line == first and not _count_last_numbers(line)
            return line.rsplit(None, count if is_header else min(count, _count_last_numbers(line)))

        rows = (cells(line.strip()) for line in lines_of(source.pieces))
        return CellRows(as_csv(rows), source.columns, source.broken)


def _first_lines(opening: str) -> list[str]:
    lines = opening.split("\n", SAMPLE_ROWS)[:-1]
    return [line.strip() for line in lines if line.strip()]


def _count_last_numbers(line: str) -> int:
    """Returns how many numbers a line ends in, not counting its first word."""
    words = line.split()[1:]
    count = 0
    while words and NOT_WORDS.fullmatch(words.pop()):
        count += 1
    return count
