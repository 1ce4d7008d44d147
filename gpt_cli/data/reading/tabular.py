"""Reads tabular data (CSV or JSON), whose rows have named fields that hold the text."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from gpt_cli.data.reading.csv_rows import CsvRows
from gpt_cli.data.reading.fields import FieldError, NoSuchField, Rows
from gpt_cli.data.reading.file import File
from gpt_cli.data.reading.json_file import JsonFile
from gpt_cli.data.reading.json_rows import JsonRows
from gpt_cli.errors import GptError

CSV, JSON_LINES = (".csv", ".tsv"), (".jsonl", ".ndjson")
TABULAR_SUFFIXES = (*CSV, *JSON_LINES, ".json")


@dataclass(frozen=True)
class Parsers:
    """The classes that read each kind of tabular file."""

    csv: type[CsvRows] = CsvRows
    json: Callable[[JsonFile, Sequence[str]], Rows] = JsonRows


class MissingColumn(GptError):
    """A tabular file lacks the first of the columns, so nothing has been read from it."""


class TabularFile:
    """A CSV or JSON file. It chooses the parser, and names the file in the parser's errors."""

    def __init__(
        self,
        file: File,
        pieces: Iterator[str],
        columns: Sequence[str],
        errors: str,
        parsers: Parsers,
    ) -> None:
        self.file, self.columns, self.errors = file, columns, errors
        self._broken_rows: list[int] = []  # the line number of each broken row
        first = next(filter(None, pieces), "")
        pieces = itertools.chain([first], pieces)
        starts_as_json = first.lstrip()[:1] in ("[", "{")
        self.rows: Rows
        if file.suffix in CSV or not (file.suffix in TABULAR_SUFFIXES or starts_as_json):
            self.rows = parsers.csv(pieces, columns, self._broken)
        else:
            json_file = JsonFile(pieces, self._broken, named_as_lines=file.suffix in JSON_LINES)
            self.rows = parsers.json(json_file, columns)

    def texts(self, by: str | None) -> Iterator[list[list[str]]]:
        """Yields a batch of items at a time, as one list for each column and one for `by`."""
        if self.file.named and not self.rows.fields():  # The file is empty.
            return
        try:
            yield from self.rows.texts(self.columns, by)
        except FieldError as error:
            is_first = isinstance(error, NoSuchField) and error.name == self.columns[0]
            kind = MissingColumn if is_first else GptError
            raise kind("\n".join([f"{self.file} {error}", *self.rows.listing()])) from None

    def notes(self) -> list[str]:
        """Returns notes for the user on what was skipped or repaired, once all has been read."""
        notes = self.rows.notes(str(self.file))
        if lines := self._broken_rows:
            count = f"{len(lines):,} in all, starting at line {lines[0]:,}"
            notes.insert(0, f"In {self.file}, broken rows were left out ({count}).")
        return notes

    def _broken(self, line: int, reason: str) -> None:
        if self.errors == "strict":
            raise GptError(
                f"{self.file}, line {line:,}: {reason}\n"
                "Fix the file, or pass --errors ignore to leave out each broken row or broken "
                "JSON document."
            )
        self._broken_rows.append(line)
