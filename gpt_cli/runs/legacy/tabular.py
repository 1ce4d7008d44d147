"""Reads CSV and JSON as in checkpoint format 2, so that an old run gets the same text again."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from gpt_cli.data.reading.tabular.csv_rows import CsvRows
from gpt_cli.data.reading.tabular.file_types import CSV, JSON
from gpt_cli.data.reading.tabular.json_file import (
    JsonObject,
    as_row,
    as_text,
    in_batches,
    pandas_rows,
    parse_json,
)
from gpt_cli.data.reading.tabular.json_paths import KeyPath, value_at
from gpt_cli.data.reading.tabular.rows import Field, Rows, TabularText, index_of

MAX_DEPTH = 4  # Lists and fields are looked for in up to this many levels of nested objects.


class Format2Json(Rows):
    """Reads the rows of a JSON file, and takes the field names from the first batch alone."""

    def __init__(self, source: TabularText) -> None:
        super().__init__(source)
        batches = parse_json(source)
        if not isinstance(batches, Iterator):  # JSON Lines comes in batches, but a document whole.
            column = source.columns[0] if source.columns else ""
            batches = in_batches(_find_rows(batches, column.casefold().partition(".")[0]))
        self._first: list[JsonObject] = next(batches, [])
        self._batches = itertools.chain([self._first], batches)
        self._paths = list(dict.fromkeys(path for row in self._first for path in _paths(row)))

    def fields(self) -> list[Field]:
        first_row = self._first[:1]
        return [Field(".".join(path), [as_text(value_at(first_row, path))]) for path in self._paths]

    def texts(self, names: list[str]) -> Iterator[list[list[str]]]:
        paths = [self._paths[index_of(name, self.fields())] for name in names]
        for batch in self._batches:
            yield [[as_text(value_at(row, path)) for row in batch] for path in paths]


class Format2Csv(CsvRows):
    """Reads CSV as format 2 did, without noticing sentences, code fences or stray quotes."""

    def has_whole_sentences(self, rows: list[list[str]], columns: Sequence[str]) -> bool:
        return False

    def is_code_fence(self, cell: str) -> bool:
        return False

    def stray_quotes(self, delimiter: str) -> None:
        return None


FORMAT_2_FILE_TYPES = (replace(CSV, read_rows=Format2Csv), replace(JSON, read_rows=Format2Json))


def _find_rows(document: Any, name: str) -> list[JsonObject]:
    """Guesses where a JSON document keeps its rows, and returns them.

    `name` is the first key of the field to be read, such as "user" for `--column user.name`.
    """
    if not isinstance(document, dict):
        return list(map(as_row, document if isinstance(document, list) else [document]))
    # The longest list of objects has the rows, unless only the document itself has the field.
    rows = max(_lists_of_objects(document), key=len, default=[])
    if rows and (name not in map(str.casefold, document) or name in map(str.casefold, rows[0])):
        return list(map(as_row, rows))
    # An object of objects has one for each column, as pandas writes them, or one for each row.
    if all(isinstance(value, dict) for value in document.values()):
        return pandas_rows(document) or list(document.values())
    # Otherwise, the document is either a single row, or has a list of values for each column.
    columns = {key: value for key, value in document.items() if isinstance(value, list)}
    if rows or not columns or name in map(str.casefold, document.keys() - columns.keys()):
        return [document]
    cells = itertools.zip_longest(*columns.values())
    return [dict(zip(columns, row, strict=True)) for row in cells]


def _lists_of_objects(value: Any, depth: int = 0) -> Iterator[list[Any]]:
    if isinstance(value, list) and value and isinstance(value[0], dict):
        yield value
    elif isinstance(value, dict) and depth < MAX_DEPTH:
        for inner in value.values():
            yield from _lists_of_objects(inner, depth + 1)


def _paths(value: Any, path: KeyPath = ()) -> Iterator[KeyPath]:
    """Yields the paths of the fields in a value. The first object of a list stands for all."""
    if isinstance(value, list) and value and isinstance(value[0], dict):
        value = value[0]
    if not isinstance(value, dict):
        yield path
    elif len(path) < MAX_DEPTH:
        for key, inner in value.items():
            yield from _paths(inner, (*path, key))
