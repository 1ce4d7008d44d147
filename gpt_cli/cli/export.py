"""`gpt export` writes a model as a web page, as ONNX graphs or in Hugging Face's format."""

from pathlib import Path
from typing import Annotated

from typer import Option

from gpt_cli import api
from gpt_cli.cli import options
from gpt_cli.terminal import notify, print_lines


def export(
    to: Annotated[
        str, Option(help="Choose web (one page), onnx, or hf (Hugging Face) for a classic model.")
    ],
    out: Annotated[Path, Option(help="Write to this folder, which must be new or empty.")],
    checkpoint: options.Checkpoint = None,
    ckpt: options.CheckpointOption = None,
    offline: Annotated[
        bool, Option("--offline", help="Put the runtime into the page, so it needs no network.")
    ] = False,
    runtime: Annotated[
        Path | None,
        Option(help="Like --offline, but take the runtime from this onnxruntime-web package."),
    ] = None,
) -> None:
    """Write a model in a form that runs without gpt."""
    path = options.one_checkpoint(checkpoint, ckpt)
    folder = api.export(path, to, out, offline=offline, runtime=runtime)
    print_lines(*map(str, sorted(folder.iterdir())))
    notify("A model can quote what it has read, so share it only if its text may be shared.")
