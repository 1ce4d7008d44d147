"""gpt export"""

from pathlib import Path
from typing import Annotated

from typer import Option

from gpt_cli import api
from gpt_cli.cli.options import Checkpoint, print_lines


def export(
    ckpt: Checkpoint,
    to: Annotated[str, Option(help="onnx (any model), or hf (Hugging Face; classic models).")],
    out: Annotated[Path, Option(help="A new or empty folder.")],
) -> None:
    """Write a model in a form that runs without gpt."""
    print_lines(*(str(file) for file in sorted(api.export(ckpt, to, out).iterdir())))
