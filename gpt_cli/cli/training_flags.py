"""The flags that stand for settings, which `gpt train` and `gpt sweep` share."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from gpt_cli.config.yaml_file import read_value
from gpt_cli.errors import GptError

Source = Annotated[
    list[Path],
    Argument(help="A YAML config; text files, tables, folders or archives; - for stdin; or a run."),
]
Texts = Annotated[
    list[Path] | None, Option(help="Train on this text instead (data.path). Repeatable.")
]
Assignments = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a setting, such as model.n_layer=4."),
]
Device = Annotated[str | None, Option(help="auto, cpu, cuda, cuda:N or mps.")]
Time = Annotated[
    str | None, Option(help="A run's time budget, such as 30s or 10m. For a text: 1m by default.")
]
Steps = Annotated[str | None, Option(metavar="N", help="A fixed length, in place of a budget.")]
Seed = Annotated[str | None, Option(metavar="S", help="Decides the first weights and the batches.")]
InitFrom = Annotated[Path | None, Option(help="Fine-tune this run or checkpoint.")]
Format = Annotated[
    str | None, Option("--format", help="text, or a list of: lines, paragraphs, records.")
]
Encoding = Annotated[str | None, Option(help="Of the text, if not UTF-8: cp1252, gbk...")]

SETTING_OF = {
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
    """Returns the settings that a command's flags give, from its arguments by parameter name."""
    data = arguments["data"]
    flags = {key: arguments[name] for name, key in SETTING_OF.items()}
    flags["data.path"] = data[0] if data and len(data) == 1 else data or None
    flags["data.column"] = arguments["column"] or None
    stated = {key: value for key, value in flags.items() if value is not None}
    return assigned(arguments["assignments"] or [], "--set") | stated


def assigned(assignments: Iterable[str], flag: str) -> dict[str, Any]:
    """Parses KEY=VALUE strings into settings. `flag` names the option in error messages."""
    pairs = (key_and_value(assignment, flag) for assignment in assignments)
    return {key: read_value(value, f"{flag} {key}") for key, value in pairs}


def key_and_value(assignment: str, flag: str) -> tuple[str, str]:
    key, equals, value = assignment.partition("=")
    if not equals:
        raise GptError(f"{flag} takes KEY=VALUE, such as train.steps=500, not {assignment!r}.")
    return key.strip(), value.strip()
