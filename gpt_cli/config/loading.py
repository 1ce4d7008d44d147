"""Loads settings from a config file, converts them to their types, and validates them.

`Settings` is a flat dictionary such as {"train.steps": 100}. It has no defaults in it, so those of
a saved run, a file and the command line can be merged with `|`. The value None unsets a key.
`locations` tells error messages where each key was set, such as "config.yaml, line 7".
"""

import difflib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from gpt_cli.arguments import as_path
from gpt_cli.config.schema import BUILTIN, KEYS, PATH_KEYS, SECTIONS, STDIN, Config, Settings
from gpt_cli.config.values import without_subject
from gpt_cli.config.yaml_file import read_yaml
from gpt_cli.errors import GptError

NO_PATH = "data.path is missing: name the text to train on"


def as_yaml(settings: Settings) -> str:
    return yaml.safe_dump(_by_section(settings), sort_keys=False, allow_unicode=True, width=2**20)


def is_config(source: str | Path) -> bool:
    return Path(source).suffix.lower() in (".yaml", ".yml")


def validate(settings: Settings) -> Config:
    """Fills in the defaults, and checks that the settings go together."""
    config, problems = _try_config(settings, {})
    refuse(problems)
    assert config
    refuse(list(config.conflicts()))
    return config


def refuse(problems: list[str]) -> None:
    """Raises one `GptError` that lists all the problems, if there are any."""
    if problems:
        heading = [f"The config has {len(problems)} problems:"] if len(problems) > 1 else []
        raise GptError("\n  ".join(heading + problems))


def read_untyped(path: Path) -> tuple[Settings, dict[str, str]]:
    """Returns a config file's settings as text, and the file and line where each of them is set."""
    if not path.is_file():
        raise GptError(f"There is no config {path}. `gpt init` writes one.")
    settings: Settings = {}
    locations: dict[str, str] = {}
    for key, value, location in read_yaml(path):
        settings[key], locations[key] = with_absolute_paths(key, value, path.parent), location
    return settings, locations


def convert_types(settings: Settings, locations: Mapping[str, str]) -> tuple[Settings, list[str]]:
    """Returns the known settings with each value converted to its type, and any problems."""
    if not settings:
        return {}, []
    # `data.path` is required, but may be given later, so an empty one stands in for it here.
    with_path = settings | {"data.path": settings.get("data.path") or ""}
    config, problems = _try_config(with_path, locations)
    typed = config.settings() if config and not problems else settings
    known = (key for key in settings if key in KEYS)
    return {key: None if settings[key] is None else typed[key] for key in known}, problems


def _try_config(
    settings: Settings, locations: Mapping[str, str]
) -> tuple[Config | None, list[str]]:
    """Returns the config, or None if a value is invalid, and a message for each problem."""
    problems: dict[str, str] = {}
    for key, value in settings.items():
        if key in SECTIONS and value is not None:
            problems[key] = "is a section: put 'key: value' lines under it, indented"
        elif key not in (*KEYS, *SECTIONS):
            problems[key] = f"is not a setting. Did you mean {_closest_key(key)}?"
    config = None
    try:
        known = {k: value for k, value in settings.items() if k in KEYS and value is not None}
        config = Config.model_validate(_by_section(known))
    except ValidationError as error:
        for found in error.errors():
            key = ".".join(map(str, found["loc"][:2]))
            message = without_subject(found["msg"])
            if found["type"] == "missing":
                message = NO_PATH.removeprefix(f"{key} ")
            elif key in settings:
                message = f"{message.split(', unable')[0]}, not {settings[key]!r:.60}"
            problems.setdefault(key, message)
    return config, [
        f"{locations[key]}: {key} {message}" if key in locations else f"{key} {message}"
        for key, message in problems.items()
    ]


def _by_section(settings: Settings) -> dict[str, Settings]:
    sections: dict[str, Settings] = {section: {} for section in SECTIONS}
    for key, value in settings.items():
        section, name = key.split(".")
        sections[section][name] = value
    return sections


def flatten(nested: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yields dotted keys with their values: {"train": {"steps": 5}} gives ("train.steps", 5)."""
    for key, value in nested.items():
        if isinstance(value, Mapping):
            yield from ((f"{key}.{name}", inner) for name, inner in value.items())
        else:
            yield str(key), value


def with_absolute_paths(key: str, value: Any, folder: Path) -> Any:
    """Makes paths absolute, so that they mean the same wherever they are used later."""
    if key in PATH_KEYS and isinstance(value, list | tuple):
        return [with_absolute_paths(key, path, folder) for path in value]
    if key not in PATH_KEYS or not isinstance(value, str | os.PathLike):
        return value
    if value == "":
        return None
    if str(value).startswith(BUILTIN) or (key == "data.path" and str(value) == STDIN):
        return str(value)
    path = folder / as_path(value, key)
    if not key.startswith("data."):
        return str(path.resolve())
    if os.path.exists(path) and path.is_fifo():  # noqa: PTH110
        raise GptError(
            f"{value} is a pipe. Pipe the text to stdin instead, and give - as its "
            "path, so that the run can keep a copy."
        )
    return str(absolute(path))


def absolute(path: Path) -> Path:
    """Makes a path absolute, and resolves symbolic links except for a link to a file.

    Such a link keeps its own name if that has a suffix, because the suffix gives the file's format.
    """
    keeps_name = path.suffix and os.path.isfile(path)  # noqa: PTH113
    return path.parent.resolve() / path.name if keeps_name else path.resolve()


def _closest_key(key: str) -> str:
    """Returns the known setting that an unknown key was most likely meant to be."""

    def likeness(known: str) -> float:
        # The part after the dot counts most, because a correct name is often in the wrong section.
        names = difflib.SequenceMatcher(None, key.split(".")[-1][:80], known.split(".")[1])
        return 2 * names.ratio() + difflib.SequenceMatcher(None, key[:80], known).ratio()

    return FAMILIAR_NAMES.get(key.split(".")[-1]) or max(KEYS, key=likeness)


# These are other trainers' names for our settings, which similar spelling would not find.
FAMILIAR_NAMES = {
    "learning_rate": "optim.lr",
    "max_iters": "train.steps",
    "epochs": "train.steps",
    "gradient_accumulation_steps": "train.micro_batch_size",
    "dtype": "train.precision",
    "dataset": "data.path",
}
