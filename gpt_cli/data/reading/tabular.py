"""Reads tabular data of any format, whose rows have named fields that hold the text."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpt_cli.config.schema import DataConfig
from gpt_cli.data.reading.fields import FieldError, NoSuchField
from gpt_cli.data.reading.file import File
from gpt_cli.data.reading.formats.base import Format, Parsers, Source
from gpt_cli.data.reading.formats.csv_and_json import Csv, Json
from gpt_cli.data.reading.formats.fasta import Fasta
from gpt_cli.data.reading.formats.javascript import JavaScript
from gpt_cli.data.reading.formats.parquet import Parquet
from gpt_cli.data.reading.formats.spaced import Smiles, WordsAndNumbers
from gpt_cli.data.reading.formats.xlsx import Xlsx
from gpt_cli.data.reading.text import read_text
from gpt_cli.errors import GptError

CSV, JSON = Csv(), Json()
# The first format that matches a file is used. A molecule may start with a bracket, as JSON does.
FORMATS: tuple[Format, ...] = (
    CSV,
    Smiles(),
    JSON,
    JavaScript(),
    Fasta(),
    Parquet(),
    Xlsx(),
    WordsAndNumbers(),
)
TABULAR_SUFFIXES = tuple(suffix for each in FORMATS for suffix in each.suffixes)


def with_format(file: File, data: DataConfig, formats: Sequence[Format]) -> File:
    """Returns the file with the first of the formats that matches it, if any does."""
    matching = (each for each in formats if each.matches_file(file, data))
    return replace(file, format=next(matching, None))


def read_as_text(file: File, data: DataConfig, notes: list[str]) -> Iterator[str]:
    """Yields the text of a file in pieces. A binary format converts its file to text."""
    if file.format:
        return file.format.read(file, data, notes)
    return read_text(file, data.encoding, data.errors)


class MissingColumn(GptError):
    """A tabular file lacks the first of the columns, so nothing has been read from it."""


class TabularFile:
    """A tabular file, which names itself in its parser's errors.

    If its format is not known, it is the first of `formats` to match its opening, or else CSV.
    """

    def __init__(
        self,
        file: File,
        pieces: Iterator[str],
        columns: Sequence[str],
        errors: str,
        parsers: Parsers,
        formats: Sequence[Format],
    ) -> None:
        self.file, self.columns, self.errors = file, columns, errors
        self._broken_rows: list[int] = []  # the line number of each broken row
        first = next(filter(None, pieces), "")
        second = next(pieces, "")
        opening, pieces = first + second, itertools.chain([first, second], pieces)
        matching = (each for each in formats if each.matches_opening(file, opening))
        self.format = file.format or next(matching, CSV)
        self.rows = self.format.parse(Source(file, opening, pieces, columns, self._broken, parsers))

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
