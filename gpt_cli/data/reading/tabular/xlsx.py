"""Reads Excel workbooks, by converting each row of one sheet to a line of JSON."""

import datetime
import itertools
import json
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any

from gpt_cli.config.schema import DataConfig
from gpt_cli.config.values import as_list
from gpt_cli.data.reading.file import MAX_BYTES, File, explain_damaged_file, too_large
from gpt_cli.data.reading.tabular.cell_rows import MAX_TITLE_ROWS, cell_rows, has_column
from gpt_cli.data.reading.tabular.rows import Rows, TabularText
from gpt_cli.data.reading.text import lines_of
from gpt_cli.data.vocabulary import normalise
from gpt_cli.errors import require_extra
from gpt_cli.terminal import join_first


def to_text(file: File, data: DataConfig, notes: list[str]) -> Iterator[str]:
    """Yields the rows of the first sheet that has `data.column`, or else of the first with data."""
    require_extra("tables", f"Reading {file}", "openpyxl")
    import openpyxl

    # openpyxl warns of styles that it would lose on saving, but nothing is saved here.
    warnings.filterwarnings("ignore", module="openpyxl")
    with (
        explain_damaged_file(f"Cannot read {file} as a workbook", Exception),
        file.open() as stream,
    ):
        if sum(part.file_size for part in zipfile.ZipFile(stream).infolist()) > MAX_BYTES:
            raise too_large(file)
        workbook = openpyxl.load_workbook(stream, read_only=True, data_only=True)
        visible = [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
        widths = {sheet.title: sheet.max_column or 0 for sheet in visible}
        filled = [sheet for sheet in visible if any(map(any, _rows(sheet, 0)))]
        if not filled:
            return
        chosen = next((sheet for sheet in filled if _has_column(sheet, data)), filled[0])
        if others := [repr(sheet.title) for sheet in filled if sheet is not chosen]:
            notes.append(
                f"In {file}, the sheet {chosen.title!r} was read, but not {join_first(others, 5)}. "
                "To read another sheet, move it to the front."
            )
        for row in _rows(chosen, widths[chosen.title]):
            yield json.dumps(row, ensure_ascii=False) + "\n"


def read_rows(source: TabularText) -> Rows:
    return cell_rows(source, map(json.loads, lines_of(source.pieces)))


def _has_column(sheet: Any, data: DataConfig) -> bool:
    top_rows = itertools.islice(filter(any, _rows(sheet, 0)), MAX_TITLE_ROWS)
    return any(has_column(row, as_list(data.column)) for row in top_rows)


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
