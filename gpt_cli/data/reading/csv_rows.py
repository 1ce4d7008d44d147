"""Reads CSV and TSV files, as spreadsheets and scripts write them."""

import csv
import io
import itertools
import re
import statistics
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from gpt_cli.data.reading.csv_header import is_surely_header
from gpt_cli.data.reading.fields import Field, ReportBroken, describe_fields, index_of, indices_of
from gpt_cli.data.reading.stray_quotes import StrayQuotes
from gpt_cli.data.reading.text import lines_of

DELIMITERS = ",;\t|"
NO_DELIMITER = "\N{INFORMATION SEPARATOR ONE}"  # Texts lack it, so it gives a single column.
SAMPLE_ROWS = 200  # The dialect and the header are detected from this many rows.
MAX_TITLE_ROWS = 20
BATCH_ROWS, BATCH_CHARACTERS = 4096, 2**20
WELL_QUOTED = re.compile(r'[^"]*|"([^"]|"")*"')

Row = list[str]
Dialect = dict[str, Any]  # keyword arguments for `csv.reader`


class CsvRows:
    """The rows of a CSV or TSV file, whose delimiter and header are detected from its start.

    The header is the row that has the first name in `columns`. If that name is a column number, the
    file is taken to have no header.
    """

    delimiters = NO_DELIMITER + DELIMITERS  # Each of these is tried.
    # Runs of format 2 turn these two off.
    finds_stray_quotes = True
    keeps_sentences_whole = True

    def __init__(self, pieces: Iterator[str], columns: Sequence[str], broken: ReportBroken) -> None:
        self._broken = broken
        start = next(pieces, "") + next(pieces, "")
        self._lines = lines_of(itertools.chain([start], pieces))
        column = columns[0].strip().casefold() if columns else ""
        name = "" if column.isdecimal() else column
        self._dialect, rows, header_at = _detect_layout(start, name, self.delimiters)

        # In a file with a sentence on each line, the commas are punctuation and divide nothing.
        self.looks_like_prose = _is_punctuation(self._dialect["delimiter"], start)
        is_prose = self.looks_like_prose and len({len(row) for row in rows}) > 1
        if is_prose and self.keeps_sentences_whole and list(columns) == ["1"]:
            self._dialect["delimiter"] = NO_DELIMITER
            rows = _first_rows(start, self._dialect)

        self._header = rows[header_at] if rows else []
        self._names = [cell.strip() for cell in self._header]
        self._rows_before_data = header_at + 1
        numbers = [str(index + 1) for index in range(max(map(len, rows), default=0))]
        if column in numbers and not _is_pandas_name(column, self._names):
            self._header, self._names, self._rows_before_data = [], numbers, 0
        self._sample = rows[self._rows_before_data :]
        self._stray_quotes = StrayQuotes(self._sample, self._dialect["delimiter"])

        # These lists hold line numbers.
        self._short_rows: list[int] = []
        self._title_rows: list[int] = []
        self._repeated_headers: list[int] = []

    @property
    def sample_size(self) -> int:
        """Returns the number of rows that the fields' examples come from."""
        return len(self._sample)

    def fields(self) -> list[Field]:
        fields = []
        for index, name in enumerate(self._names):
            cells = [row[index] for row in self._sample if index < len(row)]
            fields.append(Field(name, [cell for cell in cells if cell.strip()]))
        return fields

    def has(self, name: str) -> bool:
        return bool(indices_of(name, self._names))

    has_in_rows = has

    def candidates(self, besides: str | None) -> list[str]:
        """Returns the names of the fields that could be the text, other than `besides`."""
        excluded = indices_of(besides, self._names) if besides else []
        others = [field for index, field in enumerate(self.fields()) if index not in excluded]
        with_words = [field for field in others if field.has_words]
        return [field.name for field in with_words or others]

    def may_lack_header(self, by: str | None) -> bool:
        """Returns whether the row that is taken for the header might be one of the items."""
        if not self._header or (by and not by.isdecimal() and self.has(by)):
            return False
        return not is_surely_header(self._names, self._sample)

    def is_surely_tabular(self) -> bool:
        """Returns whether the file has a header, or rows that are not lines of ordinary text."""
        if self._header:
            return True
        widths = {len(row) for row in self._sample}
        return len(widths) == 1 and widths != {1} and not self.looks_like_prose

    def texts(self, columns: Sequence[str], by: str | None) -> Iterator[list[list[str]]]:
        indices = [index_of(name, self._names) for name in (*columns, by) if name]
        rows = self._data_rows()
        while batch := _next_batch(rows, indices[0]):
            yield [[row[index] for row in batch] for index in indices]

    def listing(self) -> list[str]:
        fields = [field for field in self.fields() if field.name]
        return [
            "These are its fields, with an example of each:",
            *describe_fields([field.name[:60] for field in fields], fields),
            "If it has no header, number the field instead: --column 1 is the first.",
        ]

    def notes(self, file: str) -> list[str]:
        events = {
            "rows that stray quotes may have merged were kept": self._stray_quotes.doubtful_rows,
            "rows shorter than the header were padded with empty fields": self._short_rows,
            "rows above the header were left out": self._title_rows,
            "rows that repeat the header were left out": self._repeated_headers,
        }
        return [
            f"In {file}, {event} ({len(lines):,} in all, starting at line {lines[0]:,})."
            for event, lines in events.items()
            if lines
        ]

    def _data_rows(self) -> Iterator[Row]:
        """Yields the rows that hold data, without blank rows, titles and headers.

        It pads rows that are too short, and reports those that are too long as broken.
        """
        width = len(self._names)
        usual_width = statistics.mode(len(row) for row in self._sample or [[]])
        rows_to_skip = self._rows_before_data
        for line_number, row in self._parse():
            # Most rows have a first cell, and looking at that alone is faster.
            if not (row and row[0].strip()) and _filled_width(row) == 0:
                continue
            if rows_to_skip:
                rows_to_skip -= 1
                if rows_to_skip:  # The last of these rows is the header itself.
                    self._title_rows.append(line_number)
            elif row == self._header:  # Files that were joined repeat their header.
                self._repeated_headers.append(line_number)
            elif len(row) == width:
                yield row
            elif len(row) < width:  # Some programs leave out a row's last empty cells.
                self._short_rows.append(line_number)
                yield row + [""] * (width - len(row))
            elif len(row) == usual_width and _filled_width(row) <= width:
                yield row  # Other programs add empty cells to every row.
            else:
                reason = f"The row has {len(row)} fields, but the header has {width}."
                self._broken(line_number, reason)

    def _parse(self) -> Iterator[tuple[int, Row]]:
        """Yields each row with the number of its first line.

        After a broken row, reading resumes at the line that follows that row's first line.
        """
        row_lines: list[str] = []  # the lines of the row that is being read
        to_reread = deque[str]()

        def lines() -> Iterator[str]:
            while to_reread:
                row_lines.append(to_reread.popleft())
                yield row_lines[-1]
            for line in self._lines:
                row_lines.append(line)
                yield line

        quotes = self._stray_quotes
        may_merge = self.finds_stray_quotes and quotes.are_worth_seeking
        number = 1
        while True:
            try:
                for row in csv.reader(lines(), strict=True, **self._dialect):
                    if may_merge and len(row_lines) > 1 and quotes.merged(row, row_lines, number):
                        break
                    yield number, row
                    number += len(row_lines)
                    row_lines.clear()
                else:
                    return
                reason = (
                    f"A stray quote merges the rows up to line {number + len(row_lines) - 1:,}. "
                    "If those lines really are one field, quote the row's other fields too."
                )
            except csv.Error:
                reason = "A quote in the row is not closed, or not doubled."
            self._broken(number, reason)
            to_reread.extendleft(reversed(row_lines[1:]))
            number += 1
            row_lines.clear()


def _detect_layout(start: str, column: str, delimiters: str) -> tuple[Dialect, list[Row], int]:
    """Returns a file's dialect, its first rows, and the index of the header among them.

    It tries each delimiter. `csv.Sniffer` is misled by a title, and by rows that are too short.
    """
    layouts, scores = [], []
    for delimiter in delimiters:
        dialect: Dialect = {"delimiter": delimiter, "skipinitialspace": True}
        if delimiter == "\t" and _has_bare_quotes(start):
            dialect["quoting"] = csv.QUOTE_NONE
        rows = _first_rows(start, dialect)
        if not rows:
            return dialect, rows, 0

        # The header is the first row that is as wide as most, unless a later one has the column.
        usual_width = statistics.median_low(map(_filled_width, rows[1:] or rows))
        top_rows = enumerate(rows[:MAX_TITLE_ROWS])
        wide = [index for index, row in top_rows if _filled_width(row) >= usual_width] or [0]
        with_column = [
            index
            for index in wide
            if any(cell.strip().casefold() == column for cell in rows[index] if cell)
        ]
        header_at = (with_column or wide)[0]

        layouts.append((dialect, rows, header_at))
        scores.append((bool(with_column), _fit(delimiter, rows, header_at), len(rows[header_at])))
    return layouts[scores.index(max(scores))]


def _fit(delimiter: str, rows: list[Row], header_at: int) -> float:
    """Returns how well a delimiter fits, as the share of rows that are as wide as the header."""
    header = rows[header_at]
    if len(header) == 1:
        # A single column wins unless a delimiter fits at least half of the rows.
        is_one_column = delimiter == NO_DELIMITER and set(header[0]).isdisjoint(DELIMITERS)
        return 0.5 if is_one_column else 0
    widths = [len(row) for row in rows]
    if header_at > 0 and widths.count(1) > max(len(rows) / 10, 3):
        return 0  # Too many rows have a single field for all of them to be titles.
    return widths[header_at:].count(len(header)) / len(widths[header_at:])


def _has_bare_quotes(start: str) -> bool:
    """Returns whether the quotes in a TSV file are ordinary characters, as they are in many."""
    rows = [line.split("\t") for line in start.split("\n")[:-1] if line]
    if all(WELL_QUOTED.fullmatch(cell) for row in rows for cell in row if '"' in cell):
        return False
    widths = [len(row) for row in rows]
    width = statistics.mode(widths)
    # A quoted line break would leave lines that are too short, each with an odd number of quotes.
    if any(len(row) < width and "".join(row).count('"') % 2 == 1 for row in rows):
        return False
    return width > 1 and widths.count(width) >= 0.9 * len(widths)


def _is_punctuation(delimiter: str, start: str) -> bool:
    """Returns whether the delimiter is nearly always followed by a space, as in a sentence."""
    return delimiter in ",;" and start.count(f"{delimiter} ") >= 0.9 * start.count(delimiter)


def _is_pandas_name(column: str, names: list[str]) -> bool:
    """Returns whether a number is one of the default column names of pandas: 0, 1, 2 and so on."""
    return column in names and [name for name in names if name][:2] == ["0", "1"]


def _first_rows(start: str, dialect: Dialect) -> list[Row]:
    """Returns the first rows that are not blank, or none if they cannot be parsed."""
    rows = (row for row in csv.reader(io.StringIO(start, "\n"), **dialect) if _filled_width(row))
    try:
        with _no_field_size_limit():
            return list(itertools.islice(rows, SAMPLE_ROWS))
    except csv.Error:
        return []


def _next_batch(rows: Iterator[Row], index: int) -> list[Row]:
    """Returns the next rows: many if the field at `index` is short, and few if it is long."""
    with _no_field_size_limit():
        batch = list(itertools.islice(rows, 16))
        characters = sum(len(row[index]) for row in batch) + 1
        batch += itertools.islice(rows, min(16 * BATCH_CHARACTERS // characters, BATCH_ROWS))
    return batch


@contextmanager
def _no_field_size_limit() -> Iterator[None]:
    """Lifts the `csv` module's limit, and then restores it, since the whole process shares it."""
    limit = csv.field_size_limit(2**31 - 1)
    try:
        yield
    finally:
        csv.field_size_limit(limit)


def _filled_width(row: Row) -> int:
    """Returns the width of a row, not counting the empty cells at its end."""
    return next((width for width in range(len(row), 0, -1) if row[width - 1].strip()), 0)
