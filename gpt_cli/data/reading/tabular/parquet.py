"""Reads Parquet, a binary format for tabular data, by converting each row to a line of JSON."""

import json
from collections.abc import Iterator
from typing import Any

from gpt_cli.config.schema import DataConfig
from gpt_cli.data.reading.file import File, explain_damaged_file
from gpt_cli.data.reading.tabular.json_file import parse_lines
from gpt_cli.data.reading.tabular.json_rows import JsonRows
from gpt_cli.data.reading.tabular.rows import Rows, TabularText
from gpt_cli.data.reading.text import lines_of
from gpt_cli.errors import require_extra

BATCH_ROWS = 256


def to_text(file: File, data: DataConfig, notes: list[str]) -> Iterator[str]:
    require_extra("tables", f"Reading {file}", "pyarrow")
    import pyarrow as pa
    from pyarrow.parquet import ParquetFile

    encode = json.JSONEncoder(ensure_ascii=False, default=_as_string).encode
    with explain_damaged_file(f"Cannot read {file} as Parquet", Exception), file.open() as stream:
        for batch in ParquetFile(stream).iter_batches(BATCH_ROWS, use_threads=False):
            if len(set(batch.schema.names)) < batch.num_columns:
                raise ValueError("two of its columns have the same name")
            fields = _with_times_as_text(pa.struct(batch.schema))
            # Turning Parquet's maps into dicts is slow, so it is asked for only if there are any.
            maps = "strict" if "map<" in str(fields) else None
            rows = batch.cast(pa.schema(fields)).to_pylist(maps_as_pydicts=maps)
            yield "".join(encode(row) + "\n" for row in rows)


def read_rows(source: TabularText) -> Rows:
    """Parses the lines of JSON that `to_text` has made."""
    return JsonRows(source, parse_lines(source, lines_of(source.pieces)))


def _with_times_as_text(arrow_type: Any) -> Any:
    """Returns a type with strings in place of its times, whose nanoseconds Python cannot hold."""
    import pyarrow as pa

    if pa.types.is_struct(arrow_type):
        return pa.struct([field.with_type(_with_times_as_text(field.type)) for field in arrow_type])
    if pa.types.is_list(arrow_type) or pa.types.is_large_list(arrow_type):
        return pa.large_list(_with_times_as_text(arrow_type.value_type))
    return pa.string() if pa.types.is_temporal(arrow_type) else arrow_type


def _as_string(value: object) -> str:
    """Converts a value that JSON has no type for. Bytes that are not UTF-8 become an empty text."""
    if not isinstance(value, bytes):
        return str(value)
    try:
        return value.decode()
    except UnicodeDecodeError:
        return ""
