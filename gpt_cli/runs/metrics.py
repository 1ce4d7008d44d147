"""Reading and writing metrics.jsonl, which has a row of metrics for every few steps."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpt_cli.files import write_atomically

METRICS = "metrics.jsonl"

Row = dict[str, Any]


def read_metrics(folder: Path) -> list[Row]:
    rows = []
    with suppress(FileNotFoundError):
        for line in (folder / METRICS).read_bytes().splitlines():
            with suppress(ValueError):  # A killed process can leave the last line incomplete.
                rows.append(json.loads(line))
    return rows


def append_row(folder: Path, row: Row) -> None:
    with (folder / METRICS).open("a", encoding="utf-8") as file:
        file.write(json.dumps(row) + "\n")


def drop_rows_after(folder: Path, step: int) -> None:
    rows = [row for row in read_metrics(folder) if 0 < row["step"] <= step]
    write_atomically(folder / METRICS, "".join(json.dumps(row) + "\n" for row in rows).encode())
