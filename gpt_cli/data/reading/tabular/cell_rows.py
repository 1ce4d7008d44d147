"""Reads the columns (fields) of a CSV file or a spreadsheet, whose rows are lists of cells.

The header is the row that names the columns. It may come after a title, or be missing.
"""

import itertools
import re
import statistics
from collections.abc import Iterable, Iterator, Sequence

from gpt_cli.data.reading.tabular.rows import NUMBER_LIKE, Field, Rows, TabularText, index_of
from gpt_cli.data.reading.text import BATCH_CHARACTERS
from gpt_cli.data.vocabulary import normalise
from gpt_cli.errors import option

SAMPLE_ROWS = 200  # The delimiter and the header are detected from this many rows.
BATCH_ROWS = 4096

Row = list[str]
MAX_TITLE_ROWS = 20
USUAL_NAMES = """
    answer author body caption category city comment completion content country description id
    item label line lyric message name poem prompt question quote response review sentence
    sequence smiles string text title tweet type value word
"""
# This matches one of `USUAL_NAMES`, alone or as in `first_name`, `Names` or `Review Text`.
USUAL_NAME = re.compile(
    rf"(?i)(\w+[ _.-]|first|last|sur|user)?({'|'.join(USUAL_NAMES.split())})s?(_\w+)?"
)
# This matches what stands in place of an unknown number, such as `N/A`, `-` or an empty cell.
MISSING_NUMBER = re.compile(r"(?i)|n/?a|nan|null|none|unknown|inf|\W+")


class CellRows(Rows):
    """Reads rows that are lists of cells. `rows` yields each of them with its line number.

    `first_rows` is a copy of the first rows that are not blank, in which the header is found.
    If the user asks for a column by number (`--column 2`), the file is taken to have no header.
    """

    looks_like_prose = False  # `CsvRows` sets this if its commas seem to be those of sentences.

    def __init__(
        self, source: TabularText, rows: Iterator[tuple[int, Row]], first_rows: list[Row]
    ) -> None:
        super().__init__(source)
        self._rows = rows
        header_at = find_header(first_rows, source.columns)
        self._header = first_rows[header_at] if first_rows else []
        self._names = [cell.strip() for cell in self._header]
        self._rows_before_data = header_at + 1
        column = source.columns[0].strip() if source.columns else ""
        numbers = [str(index + 1) for index in range(max(map(len, first_rows), default=0))]
        if column in numbers and not _is_pandas_name(column, self._names):
            self._header, self._names, self._rows_before_data = [], numbers, 0
        self.sample = first_rows[self._rows_before_data :]  # the first rows of data

    def fields(self) -> list[Field]:
        fields = []
        for index, name in enumerate(self._names):
            cells = [row[index] for row in self.sample if index < len(row)]
            fields.append(Field(name, [cell for cell in cells if cell.strip()]))
        return fields

    def may_lack_header(self, by: str | None) -> bool:
        if not self._header or (by and not by.isdecimal() and self.has(by)):
            return False
        return not is_surely_header(self._names, self.sample)

    def may_be_plain_text(self) -> bool:
        """Returns whether the file has no header, and rows that could be lines of ordinary text."""
        widths = {len(row) for row in self.sample}
        return not self._header and (len(widths) != 1 or widths == {1} or self.looks_like_prose)

    def is_code_fence(self, cell: str) -> bool:
        """Returns whether a cell is a line such as ```csv, left over from copying Markdown."""
        return cell.strip() in ("```", "```csv", "```tsv")

    def texts(self, names: list[str]) -> Iterator[list[list[str]]]:
        indices = [index_of(name, self.fields()) for name in names]
        rows = self._data_rows()
        while batch := self._next_batch(rows, indices[0]):
            yield [[row[index] for row in batch] for index in indices]

    def listing(self) -> list[str]:
        advice = (
            f"If it has no header, number the field instead: {option('data.column')} 1 is the "
            "first."
        )
        return [*super().listing(), advice]

    def _next_batch(self, rows: Iterator[Row], index: int) -> list[Row]:
        """Returns the next rows: many if the field at `index` is short, and few if it is long."""
        batch = list(itertools.islice(rows, 16))  # These few rows show how long the field is.
        characters = sum(len(row[index]) for row in batch) + 1
        batch += itertools.islice(rows, min(16 * BATCH_CHARACTERS // characters, BATCH_ROWS))
        return batch

    def _data_rows(self) -> Iterator[Row]:
        """Yields the rows that hold data, without blank rows, titles and headers.

        It pads rows that are too short, and reports those that are too long as broken.
        """
        width, events = len(self._names), self.source.events
        usual_width = statistics.mode(len(row) for row in self.sample or [[]])
        rows_to_skip = self._rows_before_data
        for number, row in self._rows:
            # This skips blank rows. Testing the first cell first saves time for most others.
            if not (row and row[0].strip()) and filled_width(row) == 0:
                continue
            if rows_to_skip:
                rows_to_skip -= 1
                if rows_to_skip:  # The last of these rows is the header itself.
                    events["rows above the header were left out"].append(number)
            elif row == self._header:  # Files that were joined repeat their header.
                events["rows that repeat the header were left out"].append(number)
            elif len(row) == 1 and self.is_code_fence(row[0]):
                events["code fences were left out"].append(number)
            elif len(row) == width:
                yield row
            elif len(row) < width:  # Some programs leave out a row's last empty cells.
                events["rows shorter than the header were padded with empty fields"].append(number)
                yield row + [""] * (width - len(row))
            elif len(row) == usual_width and filled_width(row) <= width:
                yield row  # Other programs add empty cells to every row.
            else:
                reason = f"The row has {len(row)} fields, but the header has {width}."
                self.source.report_broken_row(number, reason)


def cell_rows(source: TabularText, lines: Iterable[Row]) -> CellRows:
    """Returns the rows of a file in which each line is one row, given the cells of each line."""
    filled = ((number, row) for number, row in enumerate(lines, 1) if filled_width(row))
    first = list(itertools.islice(filled, SAMPLE_ROWS))
    return CellRows(source, itertools.chain(first, filled), [row for _, row in first])


def _is_pandas_name(column: str, names: list[str]) -> bool:
    """Returns whether a number is one of the default column names of pandas: 0, 1, 2 and so on."""
    return column in names and [name for name in names if name][:2] == ["0", "1"]


def find_header(rows: list[Row], columns: Sequence[str]) -> int:
    """Returns the index of the first full-width row, preferring one that names the column."""
    usual_width = statistics.median_low(map(filled_width, rows[1:] or rows or [[]]))
    top_rows = enumerate(rows[:MAX_TITLE_ROWS])
    wide = [index for index, row in top_rows if filled_width(row) >= usual_width]
    with_column = [index for index in wide if has_column(rows[index], columns)]
    return (with_column or wide or [0])[0]


def has_column(row: Row, columns: Sequence[str]) -> bool:
    """Returns whether a cell of the row equals `columns[0]`, unless that is a number."""
    name = normalise(columns[0]).strip().casefold() if columns else ""
    return bool(name) and not name.isdecimal() and name in (cell.strip().casefold() for cell in row)


def filled_width(row: Row) -> int:
    """Returns the width of a row, not counting the empty cells at its end."""
    return next((width for width in range(len(row), 0, -1) if row[width - 1].strip()), 0)


def is_surely_header(first: Row, others: list[Row]) -> bool:
    """Returns whether the first row differs from the others in a way that only a header does."""
    names = [cell for cell in first if cell]
    if names == [str(number) for number in range(len(names))]:  # pandas writes these by default.
        return True
    # Above a column of numbers, another number means data, and a word means a header.
    above_numbers = {
        index: cell for index, cell in enumerate(first) if _holds_numbers(others, index)
    }
    if any(NUMBER_LIKE.fullmatch(cell) for cell in above_numbers.values()):
        return False
    if any(not MISSING_NUMBER.fullmatch(cell) for cell in above_numbers.values()):
        return True
    if above_numbers.get(0) == "" and others[0][0] in ("0", "1"):  # pandas' unnamed row numbers
        return True
    # Words above words are a header only if they are usual names, which other rows rarely have.
    usual_names_below = [cell for row in others for cell in row if USUAL_NAME.fullmatch(cell)]
    return any(map(USUAL_NAME.fullmatch, first)) and len(usual_names_below) <= len(others) / 10


def _holds_numbers(rows: list[Row], index: int) -> bool:
    cells = [row[index].strip() for row in rows if index < len(row)]
    filled = [cell for cell in cells if not MISSING_NUMBER.fullmatch(cell)]
    return bool(filled) and all(map(NUMBER_LIKE.fullmatch, filled))
