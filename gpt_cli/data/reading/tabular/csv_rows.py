"""Reads CSV and TSV files, after guessing their dialect: the delimiter and the way of quoting."""

import csv
import io
import itertools
import re
import statistics
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from gpt_cli.data.reading.tabular.cell_rows import (
    SAMPLE_ROWS,
    CellRows,
    Row,
    filled_width,
    find_header,
    has_column,
)
from gpt_cli.data.reading.tabular.rows import TabularText
from gpt_cli.data.reading.tabular.stray_quotes import StrayQuotes
from gpt_cli.data.reading.text import lines_of

DELIMITERS = ",;\t|"
NO_DELIMITER = "\N{INFORMATION SEPARATOR ONE}"  # No text has this, so it splits no line.
WELL_QUOTED = re.compile(r'[^"]*|"([^"]|"")*"')

Dialect = dict[str, Any]  # keyword arguments for `csv.reader`


class CsvRows(CellRows):
    """Reads the rows of a CSV or TSV file, whose delimiter is detected from its start.

    A subclass can turn off two checks, by overriding `has_whole_sentences` and `stray_quotes`.
    """

    def __init__(self, source: TabularText) -> None:
        # `csv.Sniffer` is misled by titles and short rows, so every delimiter is scored instead.
        dialects = [
            _dialect(delimiter, source.beginning) for delimiter in NO_DELIMITER + DELIMITERS
        ]
        dialect = max(dialects, key=lambda each: _score(each, source.beginning, source.columns))
        rows = _first_rows(source.beginning, dialect)
        self.looks_like_prose = _is_punctuation(dialect["delimiter"], source.beginning)
        if self.has_whole_sentences(rows, source.columns):
            dialect["delimiter"] = NO_DELIMITER
            rows = _first_rows(source.beginning, dialect)
        super().__init__(source, self._parse(dialect), rows)

    def has_whole_sentences(self, rows: list[Row], columns: Sequence[str]) -> bool:
        """Returns whether each line is one sentence, whose commas divide nothing."""
        widths = {len(row) for row in rows}
        return self.looks_like_prose and len(widths) > 1 and list(columns) == ["1"]

    def stray_quotes(self, delimiter: str) -> StrayQuotes | None:
        """Returns a check for rows that stray quotes have merged, if this file needs one."""
        quotes = StrayQuotes(self.source, self.sample, delimiter)
        return quotes if quotes.are_worth_checking else None

    def _next_batch(self, rows: Iterator[Row], index: int) -> list[Row]:
        with _no_field_size_limit():
            return super()._next_batch(rows, index)

    def _parse(self, dialect: Dialect) -> Iterator[tuple[int, Row]]:
        """Yields each row with the number of its first line.

        After a broken row, reading resumes at the line that follows that row's first line.
        """
        row_lines: list[str] = []  # the lines of the row that is being read
        to_reread, unread = deque[str](), lines_of(self.source.pieces)

        def lines() -> Iterator[str]:
            while to_reread:
                row_lines.append(to_reread.popleft())
                yield row_lines[-1]
            for line in unread:
                row_lines.append(line)
                yield line

        quotes = self.stray_quotes(dialect["delimiter"])
        number = 1
        while True:
            try:
                for row in csv.reader(lines(), strict=True, **dialect):
                    spans_lines = len(row_lines) > 1
                    if quotes and spans_lines and quotes.check_merged(row, row_lines, number):
                        break
                    yield number, row
                    number += len(row_lines)
                    row_lines.clear()
                else:  # The whole file has been read.
                    return
                reason = (
                    f"A stray quote merges the rows up to line {number + len(row_lines) - 1:,}. "
                    "If those lines really are one field, quote the row's other fields too."
                )
            except csv.Error:
                reason = "A quote in the row is not closed, or not doubled."
            self.source.report_broken_row(number, reason)
            to_reread.extendleft(reversed(row_lines[1:]))
            number += 1
            row_lines.clear()


def _dialect(delimiter: str, beginning: str) -> Dialect:
    has_bare_quotes = delimiter == "\t" and _has_bare_quotes(beginning)
    quoting = csv.QUOTE_NONE if has_bare_quotes else csv.QUOTE_MINIMAL
    return {"delimiter": delimiter, "quoting": quoting, "skipinitialspace": True}


def _score(dialect: Dialect, beginning: str, columns: Sequence[str]) -> tuple[bool, float, int]:
    """Returns how well a dialect fits the start of a file. A greater tuple is a better fit.

    What counts most is whether the header has the column. Then comes the share of the rows that are
    as wide as the header, and then that width.
    """
    rows = _first_rows(beginning, dialect)
    if not rows:
        return False, 0, 0
    header_at, widths = find_header(rows, columns), [len(row) for row in rows]
    header = rows[header_at]
    if len(header) == 1:
        # A single column wins unless a delimiter fits at least half of the rows.
        is_one_column = dialect["delimiter"] == NO_DELIMITER
        share = 0.5 if is_one_column and set(header[0]).isdisjoint(DELIMITERS) else 0
    elif header_at > 0 and widths.count(1) > max(len(rows) / 10, 3):
        share = 0  # Too many rows have a single field for all of them to be titles.
    else:
        share = widths[header_at:].count(len(header)) / len(widths[header_at:])
    return has_column(header, columns), share, len(header)


def _has_bare_quotes(beginning: str) -> bool:
    """Returns whether the quotes in a TSV file are ordinary characters, as they are in many."""
    rows = [line.split("\t") for line in beginning.split("\n")[:-1] if line]
    if all(WELL_QUOTED.fullmatch(cell) for row in rows for cell in row if '"' in cell):
        return False
    widths = [len(row) for row in rows]
    width = statistics.mode(widths)
    # A quoted line break would leave lines that are too short, each with an odd number of quotes.
    if any(len(row) < width and "".join(row).count('"') % 2 == 1 for row in rows):
        return False
    return width > 1 and widths.count(width) >= 0.9 * len(widths)


def _is_punctuation(delimiter: str, beginning: str) -> bool:
    """Returns whether the delimiter is nearly always followed by a space, as in a sentence."""
    with_space = beginning.count(f"{delimiter} ")
    return delimiter in ",;" and with_space >= 0.9 * beginning.count(delimiter)


def _first_rows(beginning: str, dialect: Dialect) -> list[Row]:
    """Returns the first rows that are not blank, or none if they cannot be parsed."""
    rows = (row for row in csv.reader(io.StringIO(beginning, "\n"), **dialect) if filled_width(row))
    try:
        with _no_field_size_limit():
            return list(itertools.islice(rows, SAMPLE_ROWS))
    except csv.Error:
        return []


@contextmanager
def _no_field_size_limit() -> Iterator[None]:
    """Lifts the `csv` module's limit, and then restores it, since the whole process shares it."""
    limit = csv.field_size_limit(2**31 - 1)
    try:
        yield
    finally:
        csv.field_size_limit(limit)
