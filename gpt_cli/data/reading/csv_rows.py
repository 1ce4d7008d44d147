"""CSV and TSV files, as spreadsheets and scripts write them."""

import csv
import io
import itertools
import re
import statistics
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from gpt_cli.data.reading.csv_header import is_surely_header
from gpt_cli.data.reading.fields import Field, ReportBroken, listing_lines, place_of, places_of
from gpt_cli.data.reading.stray_quotes import StrayQuotes
from gpt_cli.data.reading.text import lines_of

DELIMITERS = ",;\t|"
NO_DELIMITER = "\N{INFORMATION SEPARATOR ONE}"
SAMPLE_ROWS, TITLE_ROWS, BATCH_ROWS, BATCH_SIZE = 200, 20, 4096, 2**20
LONGEST_FIELD = 2**31 - 1
WELL_QUOTED = re.compile(r'[^"]*|"([^"]|"")*"')


class CsvRows:
    """The rows of a CSV or TSV file, whose delimiter and header are detected from its start.

    The header is the row that has the first name in `columns`. If that name is a column number, the
    file is taken to have no header.
    """

    def __init__(self, pieces: Iterator[str], columns: Sequence[str], broken: ReportBroken) -> None:
        self._broken = broken
        opening = next(pieces, "") + next(pieces, "")
        self._lines = lines_of(itertools.chain([opening], pieces))
        name = columns[0].strip().casefold() if columns else ""
        self._dialect, self._header_at, rows = _dialect(opening, "" if name.isdecimal() else name)
        self._has_spaced_delimiters = _is_punctuation(self._dialect["delimiter"], opening)
        if list(columns) == ["1"] and self._is_prose(rows):
            self._dialect["delimiter"] = NO_DELIMITER
            rows = _first_rows(opening, self._dialect)
        self._header = rows[self._header_at] if rows else []
        self._names = [cell.strip() for cell in self._header]
        self._sample = rows[self._header_at + 1 :]
        numbers = [str(number + 1) for number in range(max(map(len, rows), default=0))]
        of_pandas = [field for field in self._names if field][:2] in (["0"], ["0", "1"])
        if name in numbers and not (of_pandas and name in self._names):  # there is no header
            self._names, self._header, self._header_at, self._sample = numbers, [], -1, rows
        self._usual_length = statistics.mode(map(len, self._sample or [[]]))
        self._stray_quotes = StrayQuotes(self._sample, self._dialect["delimiter"])
        # These lists hold line numbers.
        self._short_rows: list[int] = []
        self._title_rows: list[int] = []
        self._repeated_headers: list[int] = []

    def fields(self) -> list[Field]:
        fields = []
        for place, name in enumerate(self._names):
            cells = [row[place] for row in self._sample if place < len(row)]
            fields.append(Field(name, list(filter(str.strip, cells))))
        return fields

    def has(self, name: str) -> bool:
        return bool(places_of(name, self._names))

    has_in_rows = has

    def candidates(self, besides: str | None) -> list[str]:
        """Returns the names of the fields that could be the text."""
        excluded = places_of(besides, self._names) if besides else []
        others = [field for place, field in enumerate(self.fields()) if place not in excluded]
        with_words = [field for field in others if field.has_words]
        return [field.name for field in with_words or others]

    def number_of(self, name: str) -> int:
        return self._names.index(name) + 1

    def may_lack_header(self, by: str | None = None) -> bool:
        """Returns whether the row that is taken for the header might be one of the items."""
        if not self._header or (by and not by.isdecimal() and self.has(by)):
            return False
        return not is_surely_header(self._names, self._sample)

    def is_plainly_a_table(self) -> bool:
        """Returns whether it has a header, or rows that are not just lines of ordinary text."""
        if self._header:
            return True
        widths = set(map(len, self._sample))
        return len(widths) == 1 and widths != {1} and not self._has_spaced_delimiters

    def texts(self, columns: Sequence[str], by: str | None) -> Iterator[list[list[str]]]:
        places = [place_of(name, self._names) for name in (*columns, by) if name]
        rows = self._checked()
        while batch := _unlimited(lambda: _take(rows, places[0])):
            yield [[row[place] for row in batch] for place in places]

    def listing(self) -> list[str]:
        fields = [field for field in self.fields() if field.name]
        return [
            "Its fields, with an example of each:",
            *listing_lines([field.name[:60] for field in fields], fields),
            "If it has no header, number the field instead: --column 1 is the first.",
        ]

    def notes(self, file: str) -> list[str]:
        kinds = {
            "with line breaks that stray quotes may have merged": self._stray_quotes.doubtful_rows,
            "shorter than the header, and taken to end in empty fields": self._short_rows,
            "above the header, and left out": self._title_rows,
            "that repeat the header, and were left out": self._repeated_headers,
        }
        return [
            f"Rows of {file} {what}: {len(lines):,}, from line {lines[0]:,}."
            for what, lines in kinds.items()
            if lines
        ]

    def _is_prose(self, rows: list[list[str]]) -> bool:
        """Returns whether the delimiters are just the punctuation of one sentence on each line."""
        return self._has_spaced_delimiters and len(set(map(len, rows))) > 1

    def _is_merged(self, row: list[str], lines: list[str], line_number: int) -> bool:
        return self._stray_quotes.have_merged(row, lines, line_number)

    def _checked(self) -> Iterator[list[str]]:
        """Yields the data rows, without blank rows, titles and headers.

        It pads rows that are too short, and reports those that are too long as broken.
        """
        width, above = len(self._names), self._header_at + 1
        for line, row in self._numbered():
            if not (row and row[0].strip()) and not _filled(row):
                continue
            if above:
                above -= 1
                if above:
                    self._title_rows.append(line)
            elif row == self._header:  # files that were joined repeat it
                self._repeated_headers.append(line)
            elif len(row) == width or (len(row) == self._usual_length > width >= _filled(row)):
                yield row
            elif len(row) < width:  # some programs leave out a row's last empty cells
                self._short_rows.append(line)
                yield row + [""] * (width - len(row))
            else:
                self._broken(line, f"it has {len(row)} fields, and the header has {width}")

    def _numbered(self) -> Iterator[tuple[int, list[str]]]:
        """Yields each row with the number of its first line.

        After a broken row, reading resumes at the line that follows that row's first line.
        """
        held: list[str] = []  # the lines of the row being read
        again = deque[str]()

        def lines() -> Iterator[str]:
            repeated = (again.popleft() for _ in range(len(again)))
            # `append` returns None, so every line is kept and passed on. A loop would be slower.
            return itertools.filterfalse(held.append, itertools.chain(repeated, self._lines))

        number, may_merge = 1, self._stray_quotes.are_worth_seeking
        while True:
            try:
                for row in csv.reader(lines(), strict=True, **self._dialect):
                    if may_merge and len(held) > 1 and self._is_merged(row, held, number):
                        break
                    yield number, row
                    number += len(held)
                    held.clear()
                else:
                    return
                why = (
                    f"a stray quote in it merges the rows up to line {number + len(held) - 1:,}. "
                    "If those lines really are one field, quote the row's other fields too"
                )
            except csv.Error:
                why = "a quote in it is not closed, or not doubled"
            self._broken(number, why)
            again.extendleft(reversed(held[1:]))
            number += 1
            held.clear()


def _take(rows: Iterator[list[str]], place: int) -> list[list[str]]:
    """Returns the next batch of rows: many if the field at `place` is short, and few if long."""
    batch = list(itertools.islice(rows, 16))
    size = sum(len(row[place]) for row in batch) + 1
    return batch + list(itertools.islice(rows, min(16 * BATCH_SIZE // size, BATCH_ROWS)))


def _unlimited(read: Callable[[], list[list[str]]]) -> list[list[str]]:
    """Calls `read` with the `csv` module's limit on the length of a field lifted.

    The limit applies to the whole process, so it is restored afterwards.
    """
    limit = csv.field_size_limit(LONGEST_FIELD)
    try:
        return read()
    finally:
        csv.field_size_limit(limit)


def _dialect(opening: str, column: str) -> tuple[dict[str, Any], int, list[list[str]]]:
    """Returns the file's CSV dialect, the index of its header row, and its first rows."""
    found = []
    for delimiter in NO_DELIMITER + DELIMITERS:
        dialect: dict[str, Any] = {"delimiter": delimiter, "skipinitialspace": True}
        if delimiter == "\t" and _has_bare_quotes(opening):
            dialect["quoting"] = csv.QUOTE_NONE
        rows = _first_rows(opening, dialect)
        if not rows:
            return dialect, 0, rows
        usual = statistics.median_low(map(_filled, rows[1:] or rows))
        full = [at for at, row in enumerate(rows[:TITLE_ROWS]) if _filled(row) >= usual] or [0]
        naming = [at for at in full if column in [c.strip().casefold() for c in rows[at] if c]]
        at = (naming or full)[0]
        header, body = rows[at], rows[at:]
        # `fit` is the share of rows that are as wide as the header. A single column wins unless a
        # delimiter clearly fits.
        fit = sum(len(row) == len(header) for row in body) / len(body)
        if len(header) == 1:
            fit = 0.5 * (delimiter == NO_DELIMITER and set(header[0]).isdisjoint(DELIMITERS))
        # Too many rows have a single field for all of them to be titles above the header.
        elif at and sum(len(row) == 1 for row in rows) > max(len(rows) / 10, 3):
            fit = 0
        found.append(((bool(naming), fit, len(header)), dialect, at, rows))
    return max(found, key=lambda each: each[0])[1:]


def _is_punctuation(delimiter: str, opening: str) -> bool:
    """Returns whether the delimiter is nearly always followed by a space, as in a sentence."""
    as_in_prose = opening.count(f"{delimiter} ")
    return delimiter in ",;" and as_in_prose >= 0.9 * opening.count(delimiter)


def _has_bare_quotes(opening: str) -> bool:
    """Returns whether the quotes in a TSV file are ordinary characters.

    Many TSV files quote nothing, so a quote in them has no special meaning.
    """
    rows = [line.split("\t") for line in opening.split("\n")[:-1] if line]
    widths = list(map(len, rows)) or [1]
    width = statistics.mode(widths)
    # A quoted line break would leave lines that are too short, each with an odd number of quotes.
    spanning = any(len(row) < width and "".join(row).count('"') % 2 for row in rows)
    bare = not all(WELL_QUOTED.fullmatch(cell) for row in rows for cell in row if '"' in cell)
    return bare and width > 1 and not spanning and widths.count(width) >= 0.9 * len(widths)


def _first_rows(opening: str, dialect: dict[str, Any]) -> list[list[str]]:
    def read() -> list[list[str]]:
        with suppress(csv.Error):
            rows = filter(_filled, csv.reader(io.StringIO(opening, "\n"), **dialect))
            return list(itertools.islice(rows, SAMPLE_ROWS))
        return []

    return _unlimited(read)


def _filled(row: list[str]) -> int:
    """Returns the width of a row, not counting the empty cells at its end."""
    return next((width for width in range(len(row), 0, -1) if row[width - 1].strip()), 0)
