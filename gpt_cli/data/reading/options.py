"""Settling how files are to be read, from what they are."""

from collections.abc import Sequence
from dataclasses import replace

from gpt_cli.config.schema import PLACES, DataConfig, Settings
from gpt_cli.data.items import has_one_line_items
from gpt_cli.data.reading.file import File
from gpt_cli.data.reading.reader import EACH_LINE
from gpt_cli.data.reading.table import TABLES, Table
from gpt_cli.data.reading.text import read_text
from gpt_cli.errors import GptError


def implied_options(
    data: DataConfig, files: Sequence[File], raw: bool, earlier: DataConfig | None, characters: str
) -> Settings:
    """The column, separator and categories that `data` leaves open.

    Those of an `earlier` run, with those `characters`, count where they fit.
    With `raw`, a table is just text.
    """
    found: Settings = {"column": data.column, "separator": data.separator, "by": data.by}
    before: Settings = {"column": earlier.column, "by": earlier.by} if earlier else {}
    tables = [file for file in files if file.suffix in TABLES]
    named = [file for file in tables if file.named]
    column = data.column or before.get("column")
    if tables and (data.column or not (raw or data.separator)) and (column or named):
        first = (named or tables)[0]
        table = Table(first, read_text(first, data.encoding, data.errors), column, data.errors)
        found |= {
            key: name for key, name in before.items() if not found[key] and table.has(name or "")
        }
        if named and not found["column"]:
            if len(named) < len(files):
                raise GptError(
                    f"{first} is a table, and other files are not. Pass --column NAME for its "
                    "field, or --format text to take all of them as they are."
                )
            found["column"] = table.only_candidate(besides=found["by"])
    is_plain = len(tables) < len(files) if tables and found["column"] else not found["column"]
    if earlier and earlier.format == data.format and is_plain and not found["separator"]:
        by_line = data.format == "records" and has_one_line_items(data.format, characters)
        found["separator"] = earlier.separator or (EACH_LINE if by_line else None)
    if earlier and earlier.by in PLACES:
        found["by"] = found["by"] or earlier.by
    return {key: value for key, value in found.items() if value and not getattr(data, key)}


def with_tables(files: Sequence[File], data: DataConfig) -> list[File]:
    """Marks those to take the column from: by their suffixes, or, if none has one, as named."""
    if data.column is None:
        return list(files)
    by_suffix = any(file.suffix in TABLES for file in files)
    marked = [replace(f, is_table=f.suffix in TABLES if by_suffix else f.named) for f in files]
    if not any(file.is_table for file in marked):
        raise GptError(f"--column needs a table, and no file ends in {', '.join(TABLES)}.")
    return marked
