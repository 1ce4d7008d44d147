"""The `gpt export` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

from gpt_cli import api
from gpt_cli.cli import options
from gpt_cli.terminal import print_lines


def export(
    to: Annotated[str, Option(help="Choose onnx, or hf (Hugging Face) for a classic model.")],
    out: Annotated[Path, Option(help="Write to this folder, which must be new or empty.")],
    checkpoint: options.Checkpoint = None,
    ckpt: options.CheckpointOption = None,
) -> None:
    """Write a model in a form that runs without gpt."""
    folder = api.export(options.one_checkpoint(checkpoint, ckpt), to, out)
    print_lines(*map(str, sorted(folder.iterdir())))
