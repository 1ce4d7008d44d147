"""Excel workbooks, which openpyxl reads."""

import datetime
import itertools
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any

from gpt_cli.config.schema import DataConfig
from gpt_cli.config.values import listed
from gpt_cli.data.reading.csv_rows import MAX_TITLE_ROWS
from gpt_cli.data.reading.fields import Rows, indices_of
from gpt_cli.data.reading.file import MAX_BYTES, File, too_large
from gpt_cli.data.reading.formats.base import Format, Source, explain_library_errors
from gpt_cli.data.reading.formats.cells import CellRows, as_csv
from gpt_cli.data.reading.text import normalise
from gpt_cli.errors import require_extra
from gpt_cli.terminal import some_of


class Xlsx(Format):
    suffixes = (".xlsx",)
    is_binary = True

    def read(self, file: File, data: DataConfig, notes: list[str]) -> Iterator[str]:
        """Yields one sheet as CSV: the first that has the column, or else the first of all."""
        require_extra("tables", f"Reading {file}", "openpyxl")
        import openpyxl

        # The library warns of styles and other things that it could not save again.
        warnings.filterwarnings("ignore", module="openpyxl")
        with explain_library_errors(file, "an Excel workbook"), file.open() as stream:
            if sum(part.file_size for part in zipfile.ZipFile(stream).infolist()) > MAX_BYTES:
                raise too_large(file)
            workbook = openpyxl.load_workbook(stream, read_only=True, data_only=True)
            visible = [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
            widths = {sheet.title: sheet.max_column or 0 for sheet in visible}
            filled = [sheet for sheet in visible if any(map(any, _rows(sheet, 0)))]
            if not filled:
                return
            columns = listed(data.column)
            chosen = next((sheet for sheet in filled if _has_column(sheet, columns)), filled[0])
            if others := [sheet for sheet in filled if sheet is not chosen]:
                names = some_of([repr(sheet.title) for sheet in others], 5)
                notes.append(
                    f"In {file}, the sheet {chosen.title!r} was read, but not {names}. "
                    "To read another sheet, move it to the front."
                )
            yield from as_csv(_rows(chosen, widths[chosen.title]))

    def parse(self, source: Source) -> Rows:
        return CellRows(source.pieces, source.columns, source.broken)


def _has_column(sheet: Any, columns: list[str]) -> bool:
    """Returns whether one of a sheet's top rows has the first of the columns, given by name."""
    if not columns or columns[0].isdecimal():
        return False
    top_rows = itertools.islice(filter(any, _rows(sheet, 0)), MAX_TITLE_ROWS)
    return any(indices_of(columns[0], [cell.strip() for cell in row]) for row in top_rows)


def _rows(sheet: Any, width: int) -> Iterator[list[str]]:
    """Yields a sheet's rows, padded to at least this width."""
    from openpyxl.utils.escape import unescape

    sheet.reset_dimensions()  # Some programs declare too small a size, which would drop rows.
    for row in sheet.iter_rows(values_only=True):
        width = max(width, len(row))
        cells = [normalise(unescape(_as_string(value))) for value in row]
        yield cells + [""] * (width - len(cells))


def _as_string(value: object) -> str:
    if isinstance(value, datetime.datetime):  # Excel stores a date as that day's midnight.
        return str(value).removesuffix(" 00:00:00")
    return "" if value is None else str(value)
