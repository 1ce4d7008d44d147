"""The interface that every file format of tabular data implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from gpt_cli.config.schema import DataConfig
from gpt_cli.data.reading.csv_rows import CsvRows
from gpt_cli.data.reading.fields import ReportBroken, Rows
from gpt_cli.data.reading.file import File
from gpt_cli.data.reading.json_file import JsonFile
from gpt_cli.data.reading.json_rows import JsonRows
from gpt_cli.data.reading.text import read_text
from gpt_cli.errors import GptError


@dataclass(frozen=True)
class Parsers:
    """The classes that parse CSV and JSON. Runs of an earlier format have their own."""

    csv: type[CsvRows] = CsvRows
    json: Callable[[JsonFile, Sequence[str]], Rows] = JsonRows


@dataclass(frozen=True)
class Source:
    """The text of a file that is to be parsed, and what its parser needs to know."""

    file: File
    opening: str  # the start of the text, which `pieces` also yields
    pieces: Iterator[str]
    columns: Sequence[str]
    broken: ReportBroken
    parsers: Parsers


class Format(ABC):
    """A kind of file that has rows with named fields.

    Every format is converted to CSV or JSON, so that all follow the same rules and limits.
    """

    suffixes: tuple[str, ...] = ()
    is_binary = False  # A binary file cannot be read as plain text.
    default_column: str | None = None

    def matches_file(self, file: File, data: DataConfig) -> bool:
        """Returns whether the file is of this format, even if the user has named no column."""
        return file.suffix in self.suffixes

    def matches_opening(self, file: File, opening: str) -> bool:
        """Returns whether a file that no format matches by its name starts as this one does."""
        return False

    def read(self, file: File, data: DataConfig, notes: list[str]) -> Iterator[str]:
        """Yields the text that `parse` takes, in pieces. It may add to the notes for the user."""
        return read_text(file, data.encoding, data.errors)

    @abstractmethod
    def parse(self, source: Source) -> Rows:
        """Returns the rows of the text."""


@contextmanager
def explain_library_errors(file: File, kind: str) -> Iterator[None]:
    """Turns the error that a library raises for a damaged file, of any type, into a `GptError`."""
    try:
        yield
    except (GptError, MemoryError):
        raise
    except Exception as error:
        raise GptError(f"Cannot read {file} as {kind}: {str(error).rstrip('.'):.200}.") from None
