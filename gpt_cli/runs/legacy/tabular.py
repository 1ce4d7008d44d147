"""Reads tabular data as format 2 did, where that differs from the current format."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from gpt_cli.data.reading.csv_rows import CsvRows
from gpt_cli.data.reading.fields import Field, as_text, index_of, indices_of
from gpt_cli.data.reading.json_file import JsonFile, Row, as_row, in_batches, pandas_rows
from gpt_cli.data.reading.json_paths import KeyPath, value_at

SAMPLE_ROWS, MAX_DEPTH = 1000, 4


class Format2Csv(CsvRows):
    """The CSV parser of format 2, which has no checks for stray quotes or for prose.

    A stray quote can therefore merge rows, and the commas of a sentence can divide it into fields.
    """

    finds_stray_quotes = False
    keeps_sentences_whole = False


class Format2Json:
    """The JSON parser of format 2.

    It reads only a document's longest list, and takes the field names from the first rows alone.
    """

    def __init__(self, file: JsonFile, columns: Sequence[str]) -> None:
        outer_key = columns[0].casefold().partition(".")[0]
        if file.is_json_lines:
            batches = file.batches()
        else:
            batches = in_batches(_rows(file.document(), outer_key))
        first = next(batches, [])
        self._batches = itertools.chain([first], batches)
        self._paths = list(dict.fromkeys(p for row in first[:SAMPLE_ROWS] for p in _paths(row)))
        self._names = [".".join(path) for path in self._paths]

    def fields(self) -> list[Field]:
        return [Field(name, []) for name in self._names]

    def has_in_rows(self, name: str) -> bool:
        return bool(indices_of(name, self._names))

    def texts(self, columns: Sequence[str], by: str | None) -> Iterator[list[list[str]]]:
        paths = [self._paths[index_of(name, self._names)] for name in (*columns, by) if name]
        for batch in self._batches:
            yield [[as_text(value_at(row, path)) for row in batch] for path in paths]

    def listing(self) -> list[str]:
        return [f"These are its fields: {', '.join(self._names):.500}"]

    def notes(self, file: str) -> list[str]:
        return []


def _rows(document: Any, name: str) -> list[Row]:
    """Returns the rows of a JSON document. `name` is the first key of the field to be read."""
    if not isinstance(document, dict):
        return list(map(as_row, document if isinstance(document, list) else [document]))
    rows = max(_lists_of_objects(document), key=len, default=[])
    if rows and (name not in map(str.casefold, document) or name in map(str.casefold, rows[0])):
        return list(map(as_row, rows))
    if all(isinstance(value, dict) for value in document.values()):
        return pandas_rows(document) or list(document.values())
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


def _paths(value: Any, above: KeyPath = ()) -> Iterator[KeyPath]:
    """Yields the paths of the fields in a value. The first object of a list stands for all."""
    if isinstance(value, list) and value and isinstance(value[0], dict):
        value = value[0]
    if not isinstance(value, dict):
        yield above
    elif len(above) < MAX_DEPTH:
        for key, inner in value.items():
            yield from _paths(inner, (*above, key))
