"""`gpt inspect` shows what a model predicts for a text, and what it attends to."""

import os
import shutil
import sys
from typing import Annotated

from typer import Option, echo, style

from gpt_cli.cli import options
from gpt_cli.errors import GptError
from gpt_cli.terminal import ignore_closed_pipe, print_json


def inspect(
    checkpoint: options.Checkpoint = None,
    ckpt: options.CheckpointOption = None,
    prompt: Annotated[str, Option(help="Inspect this text. In a list, it starts an item.")] = "",
    category: Annotated[
        str | None, Option(help="Use this category. The default is the model's largest.")
    ] = None,
    as_json: options.Json = False,
    device: options.Device = "auto",
) -> None:
    """Show a model's surprise at a text, what it expects next, and what it attends to."""
    model = options.load(options.one_checkpoint(checkpoint, ckpt), device, None)
    if not prompt and not model.tokenizer.is_list:
        raise GptError("There is nothing to inspect. Give some text with --prompt.")
    inspection = model.inspect(prompt, category)
    with ignore_closed_pipe():
        if as_json:
            print_json(
                {
                    "characters": [each._asdict() for each in inspection.characters],
                    "next": [each._asdict() for each in inspection.next],
                    "attention": [heads.tolist() for heads in inspection.attention],
                    "window": inspection.window,
                    "category": inspection.category,
                }
            )
            return
        from gpt_cli.reporting.inspection_view import render

        lines = render(inspection, max(shutil.get_terminal_size().columns, 20), _paint)
        echo("\n".join(lines), color=_wants_colour())


def _paint(text: str, background: int) -> str:
    return style(text, fg=16, bg=background)  # Colour 16 is black in every terminal theme.


def _wants_colour() -> bool:
    has_colours = sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
    return not os.environ.get("NO_COLOR") and (has_colours or bool(os.environ.get("FORCE_COLOR")))
