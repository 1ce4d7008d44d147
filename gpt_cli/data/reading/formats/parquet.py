"""Parquet files, which pyarrow reads."""

import json
from collections.abc import Iterator
from typing import Any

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
    import pyarrow as pa
    from pyarrow.parquet import ParquetFile

    encode = json.JSONEncoder(ensure_ascii=False, default=_as_string).encode
    with explain_damage(f"Cannot read {file} as Parquet", Exception), file.open() as stream:
        for batch in ParquetFile(stream).iter_batches(BATCH_ROWS, use_threads=False):
            if len(set(batch.schema.names)) < batch.num_columns:
                raise ValueError("two of its columns have the same name")
            fields = _with_times_as_text(pa.struct(batch.schema))
            # A map would otherwise be a list of pairs. Asking for dictionaries is slower.
            maps = "strict" if "map<" in str(fields) else None
            rows = batch.cast(pa.schema(fields)).to_pylist(maps_as_pydicts=maps)
            yield "".join(encode(row) + "\n" for row in rows)


def read_rows(source: Source) -> Rows:
    return JsonRows(source, parse_lines(source, lines_of(source.pieces)))


def _with_times_as_text(kind: Any) -> Any:
    """Returns a type with strings in place of its times, whose nanoseconds Python cannot hold."""
    import pyarrow as pa

    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_with_times_as_text(field.type)) for field in kind])
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return pa.large_list(_with_times_as_text(kind.value_type))
    return pa.string() if pa.types.is_temporal(kind) else kind


def _as_string(value: object) -> str:
    """Converts a value that JSON lacks. Bytes that are not text, such as an image, are empty."""
    if not isinstance(value, bytes):
        return str(value)
    try:
        return value.decode()
    except UnicodeDecodeError:
        return ""
