"""CSV and TSV files, as spreadsheets and scripts write them."""

import csv
import io
import itertools
import re
import statistics
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from gpt_cli.data.reading.text import lines_of

DELIMITERS = ",;\t|"
NO_DELIMITER = "\N{INFORMATION SEPARATOR ONE}"
SAMPLE_ROWS, TITLE_ROWS, BATCH_ROWS, BATCH_SIZE = 200, 20, 4096, 2**20
LONGEST_FIELD = 2**31 - 1
WELL_QUOTED = re.compile(r'[^"]*|"([^"]|"")*"')


class CsvRows:
    """`column` helps to tell the header from a title above it. `broken(line, why)` may raise."""

    def __init__(
        self, pieces: Iterator[str], column: str | None, broken: Callable[[int, str], None]
    ) -> None:
        self.broken = broken
        self.short_rows: list[int] = []  # their lines
        opening = next(pieces, "") + next(pieces, "")
        self._lines = lines_of(itertools.chain([opening], pieces))
        self._dialect, self._header_at, rows = _dialect(opening, (column or "").strip().casefold())
        self._header = rows[self._header_at] if rows else []
        self.fields = [cell.strip() for cell in self._header]
        self.sample: list[list[Any]] = rows[self._header_at + 1 :]
        if column and column.isdecimal() and column not in self.fields:  # there is no header
            self.fields = [str(number + 1) for number in range(max(map(len, rows), default=0))]
            self._header, self._header_at, self.sample = [], -1, rows

    def values(self, places: list[int]) -> Iterator[list[list[Any]]]:
        """Those fields of every row that is not empty: a list for each field, a batch at a time."""
        reader = csv.reader(self._lines, strict=True, **self._dialect)
        rows = (row for row in self._checked(reader) if row != self._header)
        while batch := _unlimited(lambda: _take(rows, places[0])):
            yield [[row[place] for row in batch] for place in places]

    def _checked(self, reader: Any) -> Iterator[list[str]]:
        width, above, line = len(self.fields), self._header_at + 1, 0
        while True:
            try:
                for row in reader:
                    first_line, line = line + 1, reader.line_num
                    if not (row and row[0].strip()) and not _filled(row):
                        continue
                    if above:
                        above -= 1
                    elif len(row) == width:
                        yield row
                    elif len(row) < width:  # some programs leave out a row's last empty cells
                        self.short_rows.append(first_line)
                        yield row + [""] * (width - len(row))
                    elif _filled(row) <= width:
                        yield row
                    else:
                        why = f"it has {_filled(row)} fields, and the header has {width}"
                        self.broken(first_line, why)
                return
            except csv.Error:
                self.broken(line + 1, "a quote in it is not closed, or not doubled")
                line = reader.line_num


def _take(rows: Iterator[list[str]], place: int) -> list[list[str]]:
    """Many short rows, or few long ones."""
    batch = list(itertools.islice(rows, 16))
    size = sum(len(row[place]) for row in batch) + 1
    return batch + list(itertools.islice(rows, min(16 * BATCH_SIZE // size, BATCH_ROWS)))


def _unlimited(read: Callable[[], list[list[str]]]) -> list[list[str]]:
    """The limit on a field's length belongs to the whole process, so it is put back."""
    limit = csv.field_size_limit(LONGEST_FIELD)
    try:
        return read()
    finally:
        csv.field_size_limit(limit)


def _dialect(opening: str, column: str) -> tuple[dict[str, Any], int, list[list[str]]]:
    """How the file is written; which of its rows is the header; its first rows."""
    found = []
    for delimiter in NO_DELIMITER + DELIMITERS:
        dialect: dict[str, Any] = {"delimiter": delimiter, "skipinitialspace": True}
        if delimiter == "\t" and _has_bare_quotes(opening):
            dialect["quoting"] = csv.QUOTE_NONE
        rows = _first_rows(opening, dialect)
        if not rows:
            return dialect, 0, rows
        usual = statistics.median_low(map(_filled, rows[1:] or rows))
        named, _, at = max(
            (
                column in [cell.strip().casefold() for cell in row if cell],
                _filled(row) >= usual,
                -at,
            )
            for at, row in enumerate(rows[:TITLE_ROWS])
        )
        header, body = rows[-at], rows[-at:]
        # The share of rows as wide as the header. One column wins unless a delimiter clearly fits.
        fit = sum(len(row) == len(header) for row in body) / len(body)
        if len(header) == 1:
            fit = 0.5 * (delimiter == NO_DELIMITER)
        elif at == 0:
            fit += 1
        elif sum(len(row) == 1 for row in rows) > max(len(rows) / 10, 3):  # not just titles
            fit = 0
        found.append(((named, fit, len(header)), dialect, -at, rows))
    return max(found, key=lambda each: each[0])[1:]


def _has_bare_quotes(opening: str) -> bool:
    """Many TSV files quote nothing, so that a quote in them is just a character."""
    rows = [line.split("\t") for line in opening.split("\n")[:-1] if line]
    even = len({len(row) for row in rows[len(rows) // 10 :]}) == 1 and len(rows[-1]) > 1
    return even and not all(WELL_QUOTED.fullmatch(c) for row in rows for c in row if '"' in c)


def _first_rows(opening: str, dialect: dict[str, Any]) -> list[list[str]]:
    def read() -> list[list[str]]:
        with suppress(csv.Error):
            rows = filter(_filled, csv.reader(io.StringIO(opening, "\n"), **dialect))
            return list(itertools.islice(rows, SAMPLE_ROWS))
        return []

    return _unlimited(read)


def _filled(row: list[str]) -> int:
    """Its width, without the empty cells at its end."""
    return next((width for width in range(len(row), 0, -1) if row[width - 1].strip()), 0)
