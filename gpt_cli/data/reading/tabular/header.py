"""Finds the header of a CSV file or a spreadsheet: the row that names the columns, if any."""

import re
import statistics
from collections.abc import Sequence

from gpt_cli.data.reading.tabular.rows import NUMBER_LIKE
from gpt_cli.data.reading.text import normalise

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
