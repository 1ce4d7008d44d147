"""Several commands share these options. Typer makes a flag of a parameter with such a type."""

import glob
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, BadParameter, Exit, Option

from gpt_cli import api
from gpt_cli.config.yaml_file import read_value
from gpt_cli.errors import GptError, Interrupted
from gpt_cli.terminal import notify

if TYPE_CHECKING:
    from gpt_cli.inference.language_model import LanguageModel

Checkpoint = Annotated[
    Path | None,
    Argument(metavar="CKPT", help="Load this checkpoint file, or this run's best checkpoint."),
]
CheckpointOption = Annotated[Path | None, Option("--ckpt", help="This is the same as CKPT.")]
Column = Annotated[
    list[str] | None,
    Option(help="Read this field of a CSV, JSON or other tabular file. Repeat it to join several."),
]
Separator = Annotated[str | None, Option(help="End a record at this text, such as '%' or ','.")]
By = Annotated[
    str | None,
    Option(help="Take categories from this field, or from 'file' or 'folder'."),
]
Device = Annotated[str, Option(help="Run on this device: auto, cpu, cuda, cuda:N or mps.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object on each line.")]
Data = Annotated[
    list[Path] | None, Option(help="Read the run's training text from here, if it has moved.")
]
Errors = Annotated[
    str | None, Option(help="Pass 'ignore' to drop broken rows and undecodable bytes.")
]

# These flags stand for settings, and are shared by `gpt train` and `gpt sweep`.
Source = Annotated[
    list[Path],
    Argument(help="Give a YAML config, a run, or data files, folders or archives. - reads stdin."),
]
Texts = Annotated[
    list[Path] | None, Option(help="Train on this text instead (data.path). You can give several.")
]
Assignments = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a setting, such as model.n_layer=4."),
]
TrainingDevice = Annotated[str | None, Option(help="Train on auto, cpu, cuda, cuda:N or mps.")]
Time = Annotated[
    str | None, Option(help="Train for this long, such as 30s. Without a config, it is 1m.")
]
Steps = Annotated[str | None, Option(metavar="N", help="Train for N steps instead of a time.")]
Seed = Annotated[str | None, Option(metavar="S", help="Seed the initial weights and the batches.")]
InitFrom = Annotated[Path | None, Option(help="Fine-tune this run or checkpoint.")]
Format = Annotated[
    str | None, Option("--format", help="Read the data as text, lines, paragraphs or records.")
]
Encoding = Annotated[str | None, Option(help="Read the text in this encoding, such as cp1252.")]

SETTING_OF_PARAMETER = {
    "text_format": "data.format",
    "separator": "data.separator",
    "by": "data.by",
    "encoding": "data.encoding",
    "errors": "data.errors",
    "device": "train.device",
    "time": "train.time",
    "steps": "train.steps",
    "seed": "train.seed",
    "init_from": "train.init_from",
}


def overrides_of(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Turns a command's `locals()` into settings: `--steps 5` gives {"train.steps": "5"}."""
    overrides = parse_assignments(arguments["assignments"] or [], "--set")
    for name, key in SETTING_OF_PARAMETER.items():
        if arguments[name] is not None:
            overrides[key] = arguments[name]
    if paths := arguments["data"]:
        overrides["data.path"] = paths[0] if len(paths) == 1 else paths
    if arguments["column"]:
        overrides["data.column"] = arguments["column"]
    return overrides


def parse_assignments(assignments: Iterable[str], flag: str) -> dict[str, Any]:
    """Parses KEY=VALUE strings into settings. `flag` names the option in error messages."""
    pairs = (key_and_value(assignment, flag) for assignment in assignments)
    return {key: read_value(value, f"{flag} {key}") for key, value in pairs}


def key_and_value(assignment: str, flag: str) -> tuple[str, str]:
    key, equals, value = assignment.partition("=")
    if not equals:
        raise GptError(f"{flag} takes KEY=VALUE, such as train.steps=500, not {assignment!r}.")
    return key.strip(), value.strip()


def one_checkpoint(argument: Path | None, option: Path | None) -> Path:
    """Returns the path that was given either as the argument CKPT or as `--ckpt`."""
    path = argument or option
    if path is None or (argument and option):
        raise BadParameter("Name one run or checkpoint, such as runs/poems.", param_hint="CKPT")
    return path


def expand_globs(paths: list[Path]) -> list[Path]:
    """Expands glob patterns in the paths, because Windows shells leave that to the program."""
    found = []
    for path in paths:
        matches = [] if path.exists() else sorted(glob.glob(str(path)))  # noqa: PTH207
        found += [Path(match) for match in matches] or [path]
    return found


def load(
    ckpt: Path, device: str, data: list[Path] | None, encoding: str | None = None
) -> "LanguageModel":
    """Loads a model, and sets the process's thread count and memory allocation for speed.

    `gpt_cli.load` does no such tuning, because it runs in the caller's own process.
    """
    model = api.load(ckpt, device, data=data, encoding=encoding)
    from gpt_cli.device import device_of, tune_process

    tune_process(device_of(model.module))
    return model


@contextmanager
def exit_on_interrupt(quiet: bool = False) -> Iterator[None]:
    """Exits with the status that a shell expects if a signal stops training in the block.

    Unless `quiet` is true, it first prints how to resume the run.
    """
    try:
        yield
    except Interrupted as stopped:
        if not quiet:
            notify(str(stopped))
        raise Exit(128 + stopped.signal_number) from None
