"""Lists the types of tabular file, such as CSV and JSON, and decides which one a file has."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from gpt_cli.config.schema import DataConfig
from gpt_cli.data.reading.file import File
from gpt_cli.data.reading.tabular import fasta, javascript, parquet, spaced, xlsx
from gpt_cli.data.reading.tabular.csv_rows import CsvRows
from gpt_cli.data.reading.tabular.json_file import JSON_LINES, parse_json
from gpt_cli.data.reading.tabular.json_rows import JsonRows
from gpt_cli.data.reading.tabular.rows import Rows, TabularText
from gpt_cli.data.reading.text import read_text


@dataclass(frozen=True)
class FileType:
    """Says how to recognise and read one type of file that has rows with named fields."""

    read_rows: Callable[[TabularText], Rows]  # A `TabularText` holds the file's text.
    suffixes: tuple[str, ...] = ()
    # If other kinds of file share the suffix, this tells whether a file is of this type.
    confirm_suffix: Callable[[File, DataConfig], bool] | None = None
    # This recognises the type in a file of any name, once the user has asked for a column.
    matches_contents: Callable[[TabularText], bool] | None = None
    # A binary type has this to turn a file into text. It may add to the notes for the user.
    to_text: Callable[[File, DataConfig, list[str]], Iterator[str]] | None = None
    default_column: str | None = None  # the field to read if the user names none


def _read_json(source: TabularText) -> Rows:
    return JsonRows(source, parse_json(source))


def _starts_like_json(source: TabularText) -> bool:
    return source.beginning.lstrip().startswith(("[", "{"))


CSV = FileType(CsvRows, (".csv", ".tsv"))
JSON = FileType(_read_json, (*JSON_LINES, ".json"), matches_contents=_starts_like_json)
# The first match wins. A file of molecules comes before JSON, as `[Na+]` starts with a bracket too.
FILE_TYPES: tuple[FileType, ...] = (
    CSV,
    FileType(spaced.read_molecules, matches_contents=spaced.has_molecules),
    JSON,
    FileType(
        javascript.read_rows,
        (".js",),
        confirm_suffix=javascript.is_export,
        matches_contents=javascript.matches_contents,
    ),
    FileType(
        fasta.read_rows,
        fasta.SUFFIXES,
        matches_contents=fasta.matches_contents,
        default_column="sequence",
    ),
    FileType(parquet.read_rows, (".parquet",), to_text=parquet.to_text),
    FileType(xlsx.read_rows, (".xlsx",), to_text=xlsx.to_text),
    FileType(spaced.read_words_and_numbers, matches_contents=spaced.has_words_and_numbers),
)
TABULAR_SUFFIXES = tuple(suffix for each in FILE_TYPES for suffix in each.suffixes)


def with_type_from_suffix(file: File, data: DataConfig, file_types: Sequence[FileType]) -> File:
    """Returns the file with the type that its suffix gives it, if any."""
    for each in file_types:
        confirm = each.confirm_suffix
        if file.suffix in each.suffixes and (confirm is None or confirm(file, data)):
            return replace(file, type=each)
    return file


def read_as_text(file: File, data: DataConfig, notes: list[str]) -> Iterator[str]:
    """Yields the text of a file in pieces. A binary file is converted to text."""
    if file.type and file.type.to_text:
        return file.type.to_text(file, data, notes)
    return read_text(file, data)


def detect_file_type(source: TabularText, file_types: Sequence[FileType] = FILE_TYPES) -> FileType:
    """Returns the type that a file's suffix or contents show, or else the first of `file_types`."""
    if source.file.type:
        return source.file.type
    for each in file_types:
        if each.matches_contents and each.matches_contents(source):
            return each
    return file_types[0]
