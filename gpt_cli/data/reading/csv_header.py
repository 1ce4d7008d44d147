"""Decides whether the first row of a CSV file is a header, when the user has named no field."""

import re

from gpt_cli.data.reading.fields import NOT_WORDS

NAMES = """
    answer author body caption category city comment completion content country description id
    item label line lyric message name poem prompt question quote response review sentence
    sequence smiles string text title tweet type value word
"""
# This matches one of `NAMES`, alone or as in `first_name`, `Names` or `Review Text`.
USUAL_NAME = re.compile(
    rf"(?i)(\w+[ _.-]|first|last|sur|user)?({'|'.join(NAMES.split())})s?(_\w+)?"
)
MISSING_NUMBER = re.compile(r"(?i)|n/?a|nan|null|none|unknown|inf|\W+")


def is_surely_header(first: list[str], others: list[list[str]]) -> bool:
    """Returns whether the first row differs from the others in a way that only a header does."""
    names = [cell for cell in first if cell]
    if names == [str(number) for number in range(len(names))]:  # pandas writes these by default.
        return True
    above_numbers = {
        index: cell for index, cell in enumerate(first) if _holds_numbers(others, index)
    }
    if any(NOT_WORDS.fullmatch(cell) for cell in above_numbers.values()):
        return False
    if any(not MISSING_NUMBER.fullmatch(cell) for cell in above_numbers.values()):
        return True
    if above_numbers.get(0) == "" and others[0][0] in ("0", "1"):  # An index column has no name.
        return True
    # Words above words are a header only if they are usual names, which other rows rarely have.
    usual_names_below = [cell for row in others for cell in row if USUAL_NAME.fullmatch(cell)]
    return any(map(USUAL_NAME.fullmatch, first)) and len(usual_names_below) <= len(others) / 10


def _holds_numbers(rows: list[list[str]], index: int) -> bool:
    cells = [row[index].strip() for row in rows if index < len(row)]
    filled = [cell for cell in cells if not MISSING_NUMBER.fullmatch(cell)]
    return bool(filled) and all(map(NOT_WORDS.fullmatch, filled))
