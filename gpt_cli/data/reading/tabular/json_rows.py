"""Reads JSON as rows with fields, by deciding which of its objects are the items to learn from.

In [{"title": "A"}, {"title": "B"}], each row is an item. In {"songs": [{"title": "A"}, ...]}, which
has no rows at its top, each song is. A path is the keys that lead to a field: ("songs", "title").
"""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from gpt_cli.data.reading.tabular.json_file import (
    JsonObject,
    as_row,
    as_text,
    in_batches,
    pandas_rows,
)
from gpt_cli.data.reading.tabular.json_paths import (
    KeyPath,
    Paths,
    common_prefix,
    flattened,
    prefixes,
    value_at,
)
from gpt_cli.data.reading.tabular.rows import Field, FieldError, Rows, TabularText, describe_fields
from gpt_cli.terminal import join_first

# This holds the path of the first field that the user asked for, which decides what an item is, and
# the paths of the other fields that go with it. None stands for a field that is missing there.
ItemPaths = tuple[KeyPath, list[KeyPath | None]]


class JsonRows(Rows):
    """Reads what `parse_json` returns: many rows, or one object with any number of lists."""

    def __init__(self, source: TabularText, parsed: Any) -> None:
        super().__init__(source)
        self._batches: Iterator[list[JsonObject]]
        if isinstance(parsed, Iterator):  # JSON Lines
            self._batches, has_rows = parsed, True
        elif (rows := _rows_of(parsed)) is not None:
            self._batches, has_rows = in_batches(rows), True
        else:
            self._batches, has_rows = iter([[parsed]]), False
        self._paths = Paths(has_rows)
        self._rows_seen = 0
        self._batch = self._next_batch()
        # The first field that was asked for may be missing from any number of rows at the start.
        self._rows_skipped = 0
        while self._batch and source.columns and not self.has(source.columns[0]):
            self._rows_skipped += len(self._batch)
            self._batch = self._next_batch()
        self._unread: list[KeyPath] = []  # paths that match a name, but were not chosen
        self._late_keys: set[str] = set()  # keys that first appear in later rows without the text

    def fields(self) -> list[Field]:
        return list(self._paths.fields.values())

    def has(self, name: str) -> bool:
        return bool(self._paths.ending_in(name))

    def has_in_rows(self, name: str) -> bool:
        parents = self._paths.ending_in(name).values()
        return any(parent == () or parent in self._paths.lists for parent in parents)

    def candidates(self, besides: str | None) -> list[str]:
        paths = self._paths
        excluded = paths.ending_in(besides) if besides else {}
        others = [path for path in paths.fields if path not in excluded]
        with_words = [path for path in others if paths.fields[path].has_words]
        # Fields in lists win, since a value outside them, such as an album's title, occurs once.
        in_lists = [path for path in with_words if paths.enclosing_list(path) is not None]
        found = in_lists or with_words or others
        if len(found) == 1 and not self._paths.has_rows and len(paths.ending_in(found[0][-1])) == 1:
            # "title", unlike "songs.title", also works for a file that calls its list "tracks".
            return [found[0][-1]]
        return [paths.fields[path].name for path in found]

    def texts(self, names: list[str]) -> Iterator[list[list[str]]]:
        """Yields columns. For title and year, a batch is [["A", "B"], ["1961", "1962"]]."""
        if self._rows_skipped:
            yield [[""] * self._rows_skipped for _ in names]
        chosen: list[ItemPaths] = []
        is_final = False
        while self._batch:
            if not is_final:
                chosen = self._choose_paths(names, chosen)
                # If every name is a whole path, no later row can change the choice. The paths of
                # those rows then need not be recorded, which is faster.
                is_final = all(map(self._paths.is_whole_path, names))
            for first, others in chosen:
                values = self._values(self._batch, first, others)
                self._note_late_keys(values[0])
                batches_by_column = [in_batches(column) for column in values]
                for batch in zip(*batches_by_column, strict=True):
                    yield [list(map(as_text, column)) for column in batch]
            self._batch = next(self._batches, []) if is_final else self._next_batch()
        self._check_what_was_read(names, chosen)

    def _check_what_was_read(self, names: list[str], chosen: list[ItemPaths]) -> None:
        """Raises an error for a name that was never found, and notes the fields left unread."""
        for index, name in enumerate(names[1:]):
            if not any(others[index] for _, others in chosen):
                raise FieldError(f"has no field {name!r}.")
        read = {path for first, others in chosen for path in (first, *others)}
        matching = (path for name in self.source.columns for path in self._paths.ending_in(name))
        self._unread = [path for path in matching if read.isdisjoint(prefixes(path))]

    def listing(self) -> list[str]:
        fields = [field for field in self.fields() if field.count]
        if len(fields) > 30:  # Not all are shown, so the likeliest come first.
            fields.sort(key=lambda field: (not field.has_words, -field.count))
        width = min(max((len(field.name) for field in fields), default=0), 40)
        labels = [f"{field.name[:100]:{width}}{field.count:>10,}" for field in fields]
        where = f" in the first {self._rows_seen:,} rows" if self._rows_seen > 1 else ""
        heading = f"These are its fields, each with its number of values{where} and an example:"
        advice = (
            "You may give just the last parts of a path. Every list that has them is then read."
        )
        return [heading, *describe_fields(labels, fields), advice]

    def notes(self) -> Iterator[str]:
        yield from super().notes()
        file, unread = self.source.file, [self._paths.fields[path] for path in self._unread]
        if names := join_first([f".{field.name}" for field in unread if field.count], 5):
            yield f"In {file}, other fields of the same name were not read: {names}."
        if keys := join_first(sorted(self._late_keys), 5):
            yield f"In {file}, later rows lack the chosen field, and have new ones: {keys}."

    def _next_batch(self) -> list[JsonObject]:
        """Returns the next rows, and records their paths."""
        batch = next(self._batches, [])
        self._paths.add(batch)
        self._rows_seen += len(batch)
        return batch

    def _choose_paths(self, names: list[str], earlier: list[ItemPaths]) -> list[ItemPaths]:
        """Returns the paths that `names` stand for, in each list that has the first name.

        It raises an error if they conflict with the `earlier` choice, which was made for previous
        rows.
        """
        first_paths = self._paths.select(names[0])
        for path, _ in earlier:
            if path not in first_paths:  # The name would mean a different field in earlier rows.
                raise self._paths.ambiguous(names[0], [path, *first_paths])
        by_name = [self._paths.nearest(name, first_paths) for name in names[1:]]
        return [(first, [paths[i] for paths in by_name]) for i, first in enumerate(first_paths)]

    def _values(
        self, rows: list[JsonObject], first: KeyPath, others: list[KeyPath | None]
    ) -> list[list[Any]]:
        """Returns a column for `first` and for each of `others`, with one value for each item."""
        item_path = self._item_path(first, others)
        # `objects[-1]` lists the items, and the other lists have what encloses each item, which may
        # hold its other fields. For an album's songs, they are [album, album] and [song 1, song 2].
        objects: list[list[Any]] = [rows]
        for key in item_path:
            inner = [flattened([value_at(each, (key,))]) for each in objects[-1]]
            objects = [_repeat_each(outer, map(len, inner)) for outer in objects]
            objects.append(list(itertools.chain.from_iterable(inner)))
        values: list[list[Any]] = []
        for path in (first, *others):
            if path is None:
                values.append([None] * len(objects[0]))
                continue
            depth = len(common_prefix(item_path, path))
            rest = path[depth:]
            values.append([value_at(each, rest) for each in objects[depth]])
        # In {"title": ["A", "B"], ...}, the field is itself the list, so its one value is a column.
        if self._paths.enclosing_list(first) == first:
            return _pad_columns([column[0] for column in values])
        return values

    def _item_path(self, first: KeyPath, others: list[KeyPath | None]) -> KeyPath:
        """Returns the path to the objects that each give one item."""
        if not self._paths.has_rows:
            return first[:-1]
        # A row is one item, unless two of the fields go together in a list inside it.
        shared = [common_prefix(first[:-1], other[:-1]) for other in others if other]
        lists = [start for path in shared for start in prefixes(path) if start in self._paths.lists]
        return max(lists, key=len, default=())

    def _note_late_keys(self, values: list[Any]) -> None:
        """Notes any new keys of rows that lack the text, as the field may have been renamed."""
        if len(values) == len(self._batch) and None in values:
            rows_and_values = zip(self._batch, values, strict=True)
            rows_without_text = (row for row, value in rows_and_values if value is None)
            known = {path[0] for path in self._paths.fields}
            self._late_keys |= {key for row in rows_without_text for key in row} - known


def _rows_of(document: Any) -> list[JsonObject] | None:
    """Returns the rows of a document, or None if it is an object that does not consist of rows."""
    if not isinstance(document, dict):
        return list(map(as_row, document if isinstance(document, list) else [document]))
    rows = pandas_rows(document)
    return list(document.values()) if not rows and _holds_rows_by_id(document) else rows


def _holds_rows_by_id(document: JsonObject) -> bool:
    """Returns whether the object holds rows under their ids, as in {"a1": {"text": ...}, ...}."""
    scalar_keys = Counter[str]()
    for row in document.values():
        if not isinstance(row, dict):
            return False
        for key, value in row.items():
            if not isinstance(value, list | dict):
                scalar_keys[key] += 1
            elif isinstance(value, list) and value and isinstance(value[0], dict):
                return False
    return max(scalar_keys.values(), default=0) > 1  # Two rows or more must share a key.


def _repeat_each(values: list[Any], counts: Iterable[int]) -> list[Any]:
    return [value for value, count in zip(values, counts, strict=True) for _ in range(count)]


def _pad_columns(columns: list[Any]) -> list[list[Any]]:
    """Pads the columns of an object to the same length. A single value is repeated in every row."""
    length = max(len(column) for column in columns if isinstance(column, list))
    return [
        [*column, *itertools.repeat(None, length - len(column))]
        if isinstance(column, list)
        else [column] * length
        for column in columns
    ]
