"""Inferring the read options from the files themselves."""

from collections.abc import Sequence
from dataclasses import replace

from gpt_cli.config.schema import PLACES, DataConfig, Settings
from gpt_cli.config.values import listed
from gpt_cli.data.items import has_one_line_items
from gpt_cli.data.reading.csv_rows import CsvRows
from gpt_cli.data.reading.file import File
from gpt_cli.data.reading.json_rows import JsonRows
from gpt_cli.data.reading.reader import EACH_LINE
from gpt_cli.data.reading.tabular import TABULAR_SUFFIXES, Parsers, TabularFile
from gpt_cli.data.reading.text import read_text
from gpt_cli.errors import GptError


def infer_settings(
    data: DataConfig, files: Sequence[File], raw: bool, earlier: DataConfig | None, characters: str
) -> Settings:
    """Returns values for the column, separator and category settings that `data` leaves unset.

    The settings of an `earlier` run, whose vocabulary is `characters`, are reused where they fit
    the files. With `raw`, a tabular file is treated as plain text.
    """
    found: Settings = {"column": data.column, "separator": data.separator, "by": data.by}
    before: Settings = {"column": earlier.column, "by": earlier.by} if earlier else {}
    tables = [file for file in files if file.suffix in TABULAR_SUFFIXES]
    named = [file for file in tables if file.named]
    column = data.column or before.get("column")
    is_open = not data.column or (before.get("by") and not data.by)
    if is_open and tables and (data.column or not (raw or data.separator)) and (column or named):
        first = (named or tables)[0]
        rows = _first_rows(first, data, listed(column), data.errors)
        # An earlier release may have taken the first item of a CSV file for the name of its field.
        if earlier and earlier.rules != data.rules and _may_lack_header(rows, earlier.by):
            del before["column"]
        for key, names in before.items():
            if names and not found[key] and all(map(rows.has, listed(names))):
                found[key] = names
        if named and not found["column"]:
            if len(named) < len(files):
                raise GptError(
                    f"{first} is a table, and other files are not. Pass --column NAME for its "
                    "field, or --format text to take all of them as they are."
                )
            found["column"] = _only_candidate(first, rows, besides=found["by"])
    is_plain = len(tables) < len(files) if tables and found["column"] else not found["column"]
    if earlier and earlier.format == data.format and is_plain and not found["separator"]:
        by_line = data.format == "records" and has_one_line_items(data.format, characters)
        found["separator"] = earlier.separator or (EACH_LINE if by_line else None)
    if earlier and earlier.by in PLACES:
        found["by"] = found["by"] or earlier.by
    return {key: value for key, value in found.items() if value and not getattr(data, key)}


def is_tabular_with(columns: Sequence[str], file: File, data: DataConfig) -> bool:
    """Returns whether a file with no suffix to go by is tabular and has the first of `columns`."""
    rows = _first_rows(file, data, columns, errors="ignore")
    if isinstance(rows, CsvRows) and not rows.is_plainly_a_table():
        return False
    return rows.has(columns[0])


def with_tabular_marked(files: Sequence[File], data: DataConfig) -> list[File]:
    """Returns the files, with `is_tabular` set on those that `data.column` is to be read from.

    They are the files with a tabular suffix or, if there are none, the files that the user named.
    """
    if data.column is None:
        return list(files)
    by_suffix = any(file.suffix in TABULAR_SUFFIXES for file in files)
    marked = [
        replace(f, is_tabular=f.suffix in TABULAR_SUFFIXES if by_suffix else f.named) for f in files
    ]
    if not any(file.is_tabular for file in marked):
        raise GptError(
            f"--column needs a table, and no file ends in {', '.join(TABULAR_SUFFIXES)}."
        )
    return marked


def _first_rows(
    file: File, data: DataConfig, columns: Sequence[str], errors: str
) -> CsvRows | JsonRows:
    pieces = read_text(file, data.encoding, data.errors)
    rows = TabularFile(file, pieces, columns, errors, Parsers()).rows
    assert isinstance(rows, CsvRows | JsonRows)
    return rows


def _may_lack_header(rows: CsvRows | JsonRows, by: str | None) -> bool:
    return isinstance(rows, CsvRows) and rows.may_lack_header(by)


def _only_candidate(file: File, rows: CsvRows | JsonRows, besides: str | None) -> str:
    """Returns the one field that could be the text, or raises an error that asks for it."""
    if not rows.fields():
        raise GptError(f"{file} has no rows.")
    candidates = rows.candidates(besides)
    if len(candidates) != 1 or not candidates[0]:
        request = (
            f"{file} is a table. Name the field to train on with --column NAME, or train on the "
            "raw file with --format text."
        )
        raise GptError("\n".join([request, *rows.listing()]))
    name = candidates[0]
    if isinstance(rows, CsvRows) and rows.may_lack_header(besides):
        raise GptError(
            f"The first row of {file} has {name[:60]!r}, which could be a header or an item.\n"
            f"If it is an item, pass --column {rows.number_of(name)}. "
            "If it is a header, pass that name to --column."
        )
    return name
