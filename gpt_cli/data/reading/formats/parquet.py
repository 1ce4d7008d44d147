"""Parquet files, which pyarrow reads."""

import json
from collections.abc import Iterator

from gpt_cli.config.schema import DataConfig
from gpt_cli.data.reading.file import File, explain_damage
from gpt_cli.data.reading.json_file import parse_lines
from gpt_cli.data.reading.json_rows import JsonRows
from gpt_cli.data.reading.rows import Rows, Source
from gpt_cli.data.reading.text import lines_of
from gpt_cli.errors import require_extra

BATCH_ROWS = 256


def convert(file: File, data: DataConfig, notes: list[str]) -> Iterator[str]:
    """Yields the rows as JSON Lines."""
    require_extra("tables", f"Reading {file}", "pyarrow")
    import pyarrow
    from pyarrow.parquet import ParquetFile

    encode = json.JSONEncoder(ensure_ascii=False, default=_as_string).encode
    with explain_damage(f"Cannot read {file} as Parquet", Exception), file.open() as stream:
        for batch in ParquetFile(stream).iter_batches(BATCH_ROWS, use_threads=False):
            # Python's times cannot hold the nanoseconds that pandas writes.
            columns = [
                column.cast("string") if pyarrow.types.is_temporal(column.type) else column
                for column in batch.columns
            ]
            rows = pyarrow.record_batch(columns, names=batch.schema.names).to_pylist()
            yield "".join(encode(row) + "\n" for row in rows)


def read_rows(source: Source) -> Rows:
    return JsonRows(source, parse_lines(source, lines_of(source.pieces)))


def _as_string(value: object) -> str:
    """Converts a value that JSON lacks. Bytes that are not text, such as an image, are empty."""
    if not isinstance(value, bytes):
        return str(value)
    try:
        return value.decode()
    except UnicodeDecodeError:
        return ""
