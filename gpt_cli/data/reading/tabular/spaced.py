"""Reads columns divided by spaces: molecules (`CCO ethanol`), or words and numbers (`Ada 36`)."""

import re
import statistics

from gpt_cli.data.reading.tabular.cell_rows import SAMPLE_ROWS, cell_rows
from gpt_cli.data.reading.tabular.csv_rows import DELIMITERS, CsvRows
from gpt_cli.data.reading.tabular.rows import NUMBER_LIKE, Rows, TabularText
from gpt_cli.data.reading.text import lines_of


def has_molecules(source: TabularText) -> bool:
    return source.file.suffix in (".smi", ".smiles")


def read_molecules(source: TabularText) -> Rows:
    """Reads a `.smi` file, in which a molecule has no spaces, and the rest of its line names it."""
    # If a tab or comma follows the molecule in every line, this is a CSV file.
    if all(re.match(rf"\S+[{DELIMITERS}]", line) for line in _first_lines(source.beginning)):
        return CsvRows(source)
    rows = (line.strip().split(maxsplit=1) for line in lines_of(source.pieces))
    return cell_rows(source, ([*row, "", ""][:2] for row in rows))  # Pad each row to two cells.


def has_words_and_numbers(source: TabularText) -> bool:
    """Returns whether nearly all lines end in numbers, as `New York 8804190` does."""
    lines = _first_lines(source.beginning)[1:]  # The first line may be a header.
    with_numbers = [line for line in lines if _count_last_numbers(line)]
    is_csv = any(all(mark in line for line in with_numbers) for mark in DELIMITERS)
    return len(with_numbers) >= 0.9 * len(lines) and not is_csv


def read_words_and_numbers(source: TabularText) -> Rows:
    """Reads the words of each line as its first field, and each number as another."""
    first, *others = _first_lines(source.beginning)
    count = statistics.mode(map(_count_last_numbers, others))

    def cells(line: str) -> list[str]:
        is_header = line == first and not _count_last_numbers(line)
        return line.rsplit(None, count if is_header else min(count, _count_last_numbers(line)))

    return cell_rows(source, (cells(line.strip()) for line in lines_of(source.pieces)))


def _first_lines(beginning: str) -> list[str]:
    lines = beginning.split("\n", SAMPLE_ROWS)[:-1]
    return [line.strip() for line in lines if line.strip()]


def _count_last_numbers(line: str) -> int:
    """Returns how many numbers a line ends in, not counting its first word."""
    words = line.split()[1:]
    count = 0
    while words and NUMBER_LIKE.fullmatch(words.pop()):
        count += 1
    return count
