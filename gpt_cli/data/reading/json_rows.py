"""JSON Lines, and JSON documents that hold a list of objects or of strings."""

import itertools
import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from gpt_cli.data.reading.text import lines_of

SAMPLE_ROWS, BATCH_SIZE, DEEPEST = 1000, 2**20, 4
LARGEST_DOCUMENT = 2**29  # characters. Unlike JSON Lines, it must be in memory all at once.
UNNAMED = "text"  # the field of a row that is just a string

Row = dict[str, Any]
_decode = json.JSONDecoder(strict=False).decode


class JsonRows:
    """A field within another is named `outer.inner`. `broken(line, why)` may raise."""

    def __init__(
        self,
        pieces: Iterator[str],
        column: str | None,
        broken: Callable[[int, str], None],
        by_line: bool,
    ) -> None:
        self.broken, self.column = broken, (column or "").casefold().partition(".")[0]
        self.short_rows: list[int] = []
        lines = lines_of(pieces)
        opening, filled = [], list[str]()
        while len(filled) < 2 and (line := next(lines, "")):
            opening.append(line)
            filled += filter(None, [line.strip()])
        # Either kind is often given the other's suffix.
        several = len(filled) > 1 and _is_value(filled[0])
        by_line = several or (by_line and filled[:1] not in (["["], ["{"]) and len(filled) != 1)
        batches = (self._by_line if by_line else self._document)(itertools.chain(opening, lines))
        first = next(batches, [])
        self._batches = itertools.chain([first], batches)
        rows = first[:SAMPLE_ROWS]
        self._paths = list(dict.fromkeys(path for row in rows for path in _paths(row)))
        self.fields = [".".join(path) for path in self._paths]
        self.sample = [[_at(row, path) for path in self._paths] for row in rows]

    def values(self, places: list[int]) -> Iterator[list[list[Any]]]:
        """Those fields of every row: a list for each field, a batch at a time."""
        for batch in self._batches:
            yield [[_at(row, self._paths[place]) for row in batch] for place in places]

    def _by_line(self, lines: Iterable[str]) -> Iterator[list[Row]]:
        batch, size = [], 0
        for number, line in enumerate(lines, 1):
            try:
                batch.append(_as_row(_decode(line)))
            except (ValueError, RecursionError) as error:
                if not line.isspace():
                    self.broken(number, _why(error))
            if (size := size + len(line)) > BATCH_SIZE:
                yield batch
                batch, size = [], 0
        yield batch

    def _document(self, lines: Iterable[str]) -> Iterator[list[Row]]:
        parts, size = [], 0
        for number, line in enumerate(lines, 1):
            parts.append(line)
            if (size := size + len(line)) > LARGEST_DOCUMENT:
                self.broken(number, "one JSON document can have 512 MB; JSON Lines can have more")
                return
        text = "".join(parts)
        parts.clear()
        try:
            rows = self._rows_of(_decode(text) if text.strip() else [])
        except (ValueError, RecursionError) as error:
            self.broken(getattr(error, "lineno", 1), _why(error))
            return
        yield from (rows[at : at + SAMPLE_ROWS] for at in range(0, len(rows), SAMPLE_ROWS))

    def _rows_of(self, document: Any) -> list[Row]:
        """Exports wrap their rows in an object, and a folder may have one row in each file."""
        if not isinstance(document, dict):
            return list(map(_as_row, document if isinstance(document, list) else [document]))
        rows = max(_lists_of_objects(document), key=len, default=[])
        name = self.column
        if rows and (name not in map(str.casefold, document) or name in map(str.casefold, rows[0])):
            return list(map(_as_row, rows))
        values = document.values()
        if values and all(isinstance(value, dict) for value in values):
            if not all(key.isdecimal() for value in values for key in value):
                return list(values)
            numbers = dict.fromkeys(key for value in values for key in value)  # as pandas writes
            return [{key: value.get(n) for key, value in document.items()} for n in numbers]
        columns = {key: value for key, value in document.items() if isinstance(value, list)}
        if rows or not columns or name in map(str.casefold, document.keys() - columns.keys()):
            return [document]
        return [
            dict(zip(columns, row, strict=True)) for row in itertools.zip_longest(*columns.values())
        ]


def _lists_of_objects(value: Any, depth: int = 0) -> Iterator[list[Any]]:
    if isinstance(value, list) and value and isinstance(value[0], dict):
        yield value
    elif isinstance(value, dict) and depth < DEEPEST:
        for inner in value.values():
            yield from _lists_of_objects(inner, depth + 1)


def _as_row(value: Any) -> Row:
    if isinstance(value, list):
        return {str(number): cell for number, cell in enumerate(value, 1)}
    return value if isinstance(value, dict) else {UNNAMED: value}


def _paths(value: Any, above: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """To each value that is no object. A list of objects has the fields of its first."""
    if isinstance(value, list) and value and isinstance(value[0], dict):
        value = value[0]
    if not isinstance(value, dict):
        yield above
    elif len(above) < DEEPEST:
        for key, inner in value.items():
            yield from _paths(inner, (*above, key))


def _at(value: Any, path: tuple[str, ...]) -> Any:
    for depth, key in enumerate(path):
        if isinstance(value, list):
            return [_at(each, path[depth:]) for each in value]
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _is_value(line: str) -> bool:
    try:
        _decode(line)
    except (ValueError, RecursionError):
        return False
    return True


def _why(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"it is not JSON at column {error.colno:,} ({error.msg.removesuffix(' at')})"
    return "it is nested too deeply, or holds too long a number"
