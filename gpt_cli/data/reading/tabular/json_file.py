"""Parses JSON files: a document is one value, and JSON Lines has a value (a row) on each line."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from gpt_cli.data.reading.tabular.rows import TabularText
from gpt_cli.data.reading.text import batched_by_size, lines_of
from gpt_cli.data.vocabulary import normalise

JSON_LINES = (".jsonl", ".ndjson")
MAX_DOCUMENT_CHARACTERS = 2**29  # Unlike JSON Lines, a document must fit in memory at once.
BATCH_ROWS = 1000
UNNAMED = "text"  # the field name given to a row that is just a string
# JSON escapes an emoji as two codes. A text that was cut between them has an invalid character.
LONE_SURROGATE = re.compile("[\ud800-\udfff]")

JsonObject = dict[str, Any]
_decode = json.JSONDecoder(strict=False).decode


def parse_json(source: TabularText) -> Any:
    """Returns the value of a JSON document, or for JSON Lines an iterator over batches of rows.

    The suffixes `.json` and `.jsonl` are often mixed up, so the first lines decide which it is.
    """
    lines = lines_of(source.pieces)
    lines_read: list[str] = []
    not_blank: list[str] = []  # the first two lines that are not blank
    while len(not_blank) < 2 and (line := next(lines, "")):
        lines_read.append(line)
        if line.strip():
            not_blank.append(line.strip())
    lines = itertools.chain(lines_read, lines)
    several_values = len(not_blank) > 1 and _is_json(not_blank[0])
    one_value = len(not_blank) == 1 or not_blank[:1] in (["["], ["{"])
    if several_values or (source.file.suffix in JSON_LINES and not one_value):
        return parse_lines(source, lines)
    return parse_document(source, lines)


def parse_lines(source: TabularText, lines: Iterable[str]) -> Iterator[list[JsonObject]]:
    """Yields the rows of JSON Lines, a batch at a time."""
    number = 0
    for batch in batched_by_size(lines):
        rows = []
        for line in batch:
            number += 1
            try:
                rows.append(as_row(_decode(line)))
            except (ValueError, RecursionError) as error:
                if not line.isspace():
                    source.report_broken_row(number, _explain(error))
        yield from in_batches(rows)


def parse_document(source: TabularText, lines: Iterable[str]) -> Any:
    """Returns the value of a JSON document, or an empty list if it is empty or broken."""
    parts, size = [], 0
    for number, line in enumerate(lines, 1):
        parts.append(line)
        size += len(line)
        if size > MAX_DOCUMENT_CHARACTERS:
            source.report_broken_row(
                number, "The JSON document is over 512 MB. Save it as JSON Lines."
            )
            return []
    text = "".join(parts)
    parts.clear()
    try:
        return _decode(text) if text.strip() else []
    except (ValueError, RecursionError) as error:
        source.report_broken_row(getattr(error, "lineno", 1), _explain(error))
        return []


def as_text(value: Any) -> str:
    """Returns a JSON value as text. A list gives a line for each of its values."""
    if isinstance(value, str):
        if value.isascii() and "\r" not in value:  # This is faster, as nothing needs to change.
            return value
        return normalise(LONE_SURROGATE.sub("", value))
    if isinstance(value, list):
        # Chat exports store styled text as a list of parts, some of which are objects.
        if any(isinstance(part, dict) for part in value):
            parts = (part.get("text") if isinstance(part, dict) else part for part in value)
            return "".join(map(as_text, parts))
        return "\n".join(filter(None, map(as_text, value)))
    is_nan = value != value  # Only NaN differs from itself. pandas writes it for a missing value.
    if value is None or isinstance(value, dict) or is_nan:
        return ""
    return str(value).lower()


def as_row(value: Any) -> JsonObject:
    """Returns the value as an object. The fields of a list are numbered from 1."""
    if isinstance(value, dict):
        return value
    if isinstance(value, list):
        return {str(number): cell for number, cell in enumerate(value, 1)}
    return {UNNAMED: value}


def pandas_rows(document: JsonObject) -> list[JsonObject] | None:
    """Returns the rows of pandas' layout, {"name": {"0": "Ada", "1": "Bea"}}, or else None."""
    columns = document.values()
    if not all(isinstance(column, dict) and all(map(str.isdecimal, column)) for column in columns):
        return None
    numbers = dict.fromkeys(number for column in columns for number in column)
    return [{key: column.get(number) for key, column in document.items()} for number in numbers]


def in_batches(values: list[Any]) -> Iterator[list[Any]]:
    return (values[start : start + BATCH_ROWS] for start in range(0, len(values), BATCH_ROWS))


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
