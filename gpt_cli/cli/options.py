"""Options that several commands share."""

import glob
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, BadParameter, Exit, Option

from gpt_cli import api
from gpt_cli.errors import Interrupted
from gpt_cli.terminal import notify, write_result

if TYPE_CHECKING:
    from gpt_cli.inference.language_model import LanguageModel

Checkpoint = Annotated[
    Path | None,
    Argument(
        metavar="CKPT", help="A run folder (meaning its best checkpoint) or a checkpoint file."
    ),
]
CheckpointOption = Annotated[Path | None, Option("--ckpt", help="The same as CKPT.")]
Column = Annotated[
    list[str] | None,
    Option(help="The field of a CSV, TSV, JSON or JSONL file. Repeat it to join several."),
]
Separator = Annotated[str | None, Option(help="A line that holds only this text ends a record.")]
By = Annotated[str | None, Option(help="Each item's category: a field's name, file or folder.")]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:N or mps.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object on each line.")]
Data = Annotated[
    list[Path] | None, Option(help="The run's text, if it has moved or the checkpoint is alone.")
]
Errors = Annotated[
    str | None, Option(help="ignore drops bytes that do not fit the encoding, and broken rows.")
]


def one_checkpoint(argument: Path | None, option: Path | None) -> Path:
    path = argument or option
    if path is None or (argument and option):
        raise BadParameter("name one run or checkpoint, such as runs/my.", param_hint="CKPT")
    return path


def expanded(paths: list[Path]) -> list[Path]:
    """Expands glob patterns in the paths, because Windows shells leave that to the program."""
    found = []
    for path in paths:
        fitting = [] if path.exists() else sorted(glob.glob(str(path)))  # noqa: PTH207
        found += [*map(Path, fitting)] or [path]
    return found


def load(
    ckpt: Path, device: str, data: list[Path] | None, encoding: str | None = None
) -> "LanguageModel":
    """Loads a model, and tunes the process for its device.

    `gpt_cli.load` does no such tuning, because it runs in the caller's own process.
    """
    model = api.load(ckpt, device, data=data, encoding=encoding)
    from gpt_cli.device import device_of, prepare

    prepare(device_of(model.module))
    return model


@contextmanager
def exiting_on_a_signal(speaks: bool = True) -> Iterator[None]:
    """Exits with the status that a shell expects if a signal stops training in the block.

    If `speaks` is true, it first prints how to resume the run.
    """
    try:
        yield
    except Interrupted as stopped:
        if speaks:
            notify(str(stopped))
        raise Exit(128 + stopped.signal_number) from None


def print_lines(*lines: str) -> None:
    write_result("\n".join(lines) + "\n")


def print_json(value: dict[str, Any]) -> None:
    # The JSON is ASCII only, so it is the same on a terminal as in a pipe.
    print_lines(json.dumps(value))
