"""Options that several commands share."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from gpt_cli.terminal import write_result

Checkpoint = Annotated[
    Path, Option("--ckpt", help="A run folder (meaning its best checkpoint) or a checkpoint file.")
]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:N or mps.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object on each line.")]
Data = Annotated[
    Path | None, Option(help="The run's text, if it has moved or the checkpoint is alone.")
]


def print_lines(*lines: str) -> None:
    write_result("\n".join(lines) + "\n")


def print_json(value: dict[str, Any]) -> None:
    print_lines(json.dumps(value))  # ASCII only, so it is as exact on a terminal as in a pipe
