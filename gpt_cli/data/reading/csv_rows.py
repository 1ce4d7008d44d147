"""CSV and TSV files, as spreadsheets and scripts write them."""

import csv
import io
import itertools
import re
import statistics
from collections import deque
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
        name = (column or "").strip().casefold()
        self._dialect, self._header_at, rows = _dialect(opening, "" if name.isdecimal() else name)
        self._header = rows[self._header_at] if rows else []
        self.fields = [cell.strip() for cell in self._header]
        self.sample: list[list[Any]] = rows[self._header_at + 1 :]
        numbers = [str(number + 1) for number in range(max(map(len, rows), default=0))]
        of_pandas = [field for field in self.fields if field][:2] in (["0"], ["0", "1"])
        if name in numbers and not (of_pandas and name in self.fields):  # there is no header
            self.fields, self._header, self._header_at, self.sample = numbers, [], -1, rows
        self._usual_length = statistics.mode(map(len, self.sample or [[]]))

    def values(self, places: list[int]) -> Iterator[list[list[Any]]]:
        """Those fields of every row that is not empty: a list for each field, a batch at a time."""
        rows = self._checked()
        while batch := _unlimited(lambda: _take(rows, places[0])):
            yield [[row[place] for row in batch] for place in places]

    def _checked(self) -> Iterator[list[str]]:
        width, above = len(self.fields), self._header_at + 1
        for line, row in self._numbered():
            if not (row and row[0].strip()) and not _filled(row):
                continue
            if above or row == self._header:  # files that were joined repeat it
                above = max(above - 1, 0)
            elif len(row) == width or (len(row) == self._usual_length > width >= _filled(row)):
                yield row
            elif len(row) < width:  # some programs leave out a row's last empty cells
                self.short_rows.append(line)
                yield row + [""] * (width - len(row))
            else:
                self.broken(line, f"it has {len(row)} fields, and the header has {width}")

    def _numbered(self) -> Iterator[tuple[int, list[str]]]:
        """Each row with its first line. After a broken one, the next line is read as a new row."""
        held: list[str] = []  # the lines of the row being read
        again = deque[str]()

        def lines() -> Iterator[str]:
            while line := again.popleft() if again else next(self._lines, ""):
                held.append(line)
                yield line

        number = 1
        while True:
            try:
                for row in csv.reader(lines(), strict=True, **self._dialect):
                    yield number, row
                    number += len(held)
                    held.clear()
                return
            except csv.Error:
                self.broken(number, "a quote in it is not closed, or not doubled")
                again.extendleft(reversed(held[1:]))
                number += 1
                held.clear()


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
        full = [at for at, row in enumerate(rows[:TITLE_ROWS]) if _filled(row) >= usual] or [0]
        naming = [at for at in full if column in [c.strip().casefold() for c in rows[at] if c]]
        at = (naming or full)[0]
        header, body = rows[at], rows[at:]
        # The share of rows as wide as the header. One column wins unless a delimiter clearly fits.
        fit = sum(len(row) == len(header) for row in body) / len(body)
        if len(header) == 1:
            fit = 0.5 * (delimiter == NO_DELIMITER and set(header[0]).isdisjoint(DELIMITERS))
        elif at and sum(len(row) == 1 for row in rows) > max(len(rows) / 10, 3):  # not just titles
            fit = 0
        found.append(((bool(naming), fit, len(header)), dialect, at, rows))
    return max(found, key=lambda each: each[0])[1:]


def _has_bare_quotes(opening: str) -> bool:
    """Many TSV files quote nothing, so that a quote in them is just a character."""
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
    """Its width, without the empty cells at its end."""
    return next((width for width in range(len(row), 0, -1) if row[width - 1].strip()), 0)
