"""Passes rows that are already divided into cells to the CSV parser, which finds their header."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence

from gpt_cli.data.reading.csv_rows import BATCH_CHARACTERS, CsvRows


class CellRows(CsvRows):
    """The parser for the text of `as_csv`, whose delimiter and quotes are known to be right."""

    delimiters = ","
    finds_stray_quotes = False
    keeps_sentences_whole = False


def as_csv(rows: Iterable[Sequence[str]]) -> Iterator[str]:
    """Yields the rows as the pieces of a CSV file."""
    piece = io.StringIO()
    writer = csv.writer(piece, quoting=csv.QUOTE_ALL, lineterminator="\n")
    for row in rows:
        writer.writerow(row)
        if piece.tell() > BATCH_CHARACTERS:
            yield piece.getvalue()
            piece.seek(0)
            piece.truncate()
    yield piece.getvalue()
