"""Parses JSON Lines and JSON documents."""

import itertools
import json
from collections.abc import Iterator
from typing import Any

from gpt_cli.data.reading.fields import ReportBroken
from gpt_cli.data.reading.text import lines_of

BATCH_CHARACTERS = 2**20
MAX_DOCUMENT_CHARACTERS = 2**29  # Unlike JSON Lines, a document must fit in memory at once.
UNNAMED = "text"  # the field name given to a row that is just a string

Row = dict[str, Any]
_decode = json.JSONDecoder(strict=False).decode


class JsonFile:
    """A file that holds either JSON Lines or a single JSON document.

    Each kind is often given the other's suffix, so the first lines decide which it is.
    """

    def __init__(self, pieces: Iterator[str], broken: ReportBroken, named_as_lines: bool) -> None:
        self._broken = broken
        lines = lines_of(pieces)
        opening: list[str] = []
        filled: list[str] = []  # the first two lines that are not blank
        while len(filled) < 2 and (line := next(lines, "")):
            opening.append(line)
            if line.strip():
                filled.append(line.strip())
        self._lines = itertools.chain(opening, lines)
        several_values = len(filled) > 1 and _is_json(filled[0])
        one_value = len(filled) == 1 or filled[:1] in (["["], ["{"])
        self.is_json_lines = several_values or (named_as_lines and not one_value)

    def batches(self) -> Iterator[list[Row]]:
        """Yields the rows of JSON Lines, a batch at a time."""
        batch, size = [], 0
        for number, line in enumerate(self._lines, 1):
            try:
                batch.append(as_row(_decode(line)))
            except (ValueError, RecursionError) as error:
                if not line.isspace():
                    self._broken(number, _explain(error))
            size += len(line)
            if size > BATCH_CHARACTERS:
                yield batch
                batch, size = [], 0
        yield batch

    def document(self) -> Any:
        """Returns the value of a JSON document, or an empty list if it is empty or broken."""
        parts, size = [], 0
        for number, line in enumerate(self._lines, 1):
            parts.append(line)
            size += len(line)
            if size > MAX_DOCUMENT_CHARACTERS:
                self._broken(number, "The JSON document is over 512 MB. Save it as JSON Lines.")
                return []
        text = "".join(parts)
        parts.clear()
        try:
            return _decode(text) if text.strip() else []
        except (ValueError, RecursionError) as error:
            self._broken(getattr(error, "lineno", 1), _explain(error))
            return []


def as_row(value: Any) -> Row:
    """Returns the value as an object. The fields of a list are numbered from 1."""
    if isinstance(value, dict):
        return value
    if isinstance(value, list):
        return {str(number): cell for number, cell in enumerate(value, 1)}
    return {UNNAMED: value}


def pandas_rows(document: Row) -> list[Row] | None:
    """Returns the rows of an object that has an object of numbered values for each column."""
    columns = document.values()
    if not all(isinstance(column, dict) and all(map(str.isdecimal, column)) for column in columns):
        return None
    numbers = dict.fromkeys(number for column in columns for number in column)
    return [{key: column.get(number) for key, column in document.items()} for number in numbers]


def in_batches(values: list[Any], size: int = 1000) -> Iterator[list[Any]]:
    return (values[start : start + size] for start in range(0, len(values), size))


def _is_json(line: str) -> bool:
    try:
        _decode(line)
    except (ValueError, RecursionError):
        return False
    return True


def _explain(error: Exception) -> str:
    """Returns a sentence that says why some JSON could not be parsed."""
    if isinstance(error, json.JSONDecodeError):
        return f"The JSON is invalid at column {error.colno:,} ({error.msg.removesuffix(' at')})."
    return "The JSON is nested too deeply, or has a number that is too long."
