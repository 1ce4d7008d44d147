"""The `gpt inspect` command."""

import os
import shutil
import sys
from typing import Annotated

from typer import Option, echo, style

from gpt_cli.cli.options import (
    Checkpoint,
    CheckpointOption,
    Device,
    Json,
    load,
    one_checkpoint,
    print_json,
)
from gpt_cli.terminal import until_the_reader_leaves


def inspect(
    checkpoint: Checkpoint = None,
    ckpt: CheckpointOption = None,
    prompt: Annotated[str, Option(help="The text to look at; for lists, an item's start.")] = "",
    category: Annotated[
        str | None, Option(help="For a model trained with --by. Its largest by default.")
    ] = None,
    as_json: Json = False,
    device: Device = "auto",
) -> None:
    """Show a model's surprise at a text, what it expects next, and what it attends to."""
    found = load(one_checkpoint(checkpoint, ckpt), device, None).inspect(prompt, category)
    with until_the_reader_leaves():
        if as_json:
            print_json(
                {
                    "characters": [each._asdict() for each in found.characters],
                    "next": [each._asdict() for each in found.next],
                    "attention": [heads.tolist() for heads in found.attention],
                    "window": found.window,
                    "category": found.category,
                }
            )
            return
        from gpt_cli.reporting.inspection_view import view

        lines = view(found, max(shutil.get_terminal_size().columns, 20), _paint)
        echo("\n".join(lines), color=_wants_colour())


def _paint(text: str, background: int) -> str:
    return style(text, fg=16, bg=background)  # Colour 16 is black in every terminal theme.


def _wants_colour() -> bool:
    capable = sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
    return not os.environ.get("NO_COLOR") and (capable or bool(os.environ.get("FORCE_COLOR")))
