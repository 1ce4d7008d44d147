"""The `gpt export` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

from gpt_cli import api
from gpt_cli.cli.options import Checkpoint, CheckpointOption, one_checkpoint, print_lines


def export(
    to: Annotated[str, Option(help="onnx (any model), or hf (Hugging Face; classic models).")],
    out: Annotated[Path, Option(help="A new or empty folder.")],
    checkpoint: Checkpoint = None,
    ckpt: CheckpointOption = None,
) -> None:
    """Write a model in a form that runs without gpt."""
    folder = api.export(one_checkpoint(checkpoint, ckpt), to, out)
    print_lines(*map(str, sorted(folder.iterdir())))
