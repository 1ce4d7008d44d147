"""The one path from a file, flags and overrides to a validated Config.

Settings travel as a flat dictionary of dotted keys that holds only what someone asked for, so
that layers (chosen values, a saved run, the user) merge with `|`.
"""

import difflib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from gpt_cli.config.schema import BUILTIN, KEYS, SECTIONS, Config, Settings
from gpt_cli.config.yaml_file import read_yaml
from gpt_cli.errors import GptError

PATH_KEYS = ("data.path", "data.val_path", "train.out_dir", "train.init_from")
CONFIG, METRICS = "config.yaml", "metrics.jsonl"  # in a run folder

# An override of the first key makes the file's value for the others meaningless.
REPLACES = {
    "data.path": ("data.url", "data.sha256"),
    "data.val_fraction": ("data.val_path",),
    "train.steps": ("train.time",),
    "train.time": ("train.steps",),
}


def load_settings(source: str | Path, overrides: Mapping[str, Any] | None = None) -> Settings:
    """What a config file (or a bare text) and the overrides ask for, checked."""
    source = Path(source).expanduser()
    settings: Settings = {}
    places: dict[str, str] = {}
    if is_config(source):
        if not source.is_file():
            raise GptError(f"There is no config {source}. `gpt init` writes one.")
        for key, value, place in read_yaml(source):
            if key in places:
                raise GptError(f"{place}: {key} is a duplicate of {places[key]}. Keep one.")
            settings[key], places[key] = _anchored(key, value, source.parent), place
    else:
        settings = {"data.path": _anchored("data.path", source, Path())}

    changes = {key: _anchored(key, value, Path()) for key, value in flatten(overrides or {})}
    for key, value in changes.items():
        places.pop(key, None)
        if value is not None and value != settings.get(key):
            for replaced in REPLACES.get(key, ()):
                settings.pop(replaced, None)
    settings |= changes
    checked = validate(settings, places).settings()
    return {key: checked[key] for key, value in settings.items() if value is not None}


def is_config(source: str | Path) -> bool:
    return Path(source).suffix.lower() in (".yaml", ".yml")


def validate(settings: Settings, places: Mapping[str, str] | None = None) -> Config:
    """Fills in the defaults, or reports every problem at once."""
    problems: dict[str, str] = {}
    sections: dict[str, Settings] = {section: {} for section in SECTIONS}
    for key, value in settings.items():
        if key in KEYS and value is not None:
            section, name = key.split(".")
            sections[section][name] = value
        elif key in SECTIONS and value is not None:
            problems[key] = "is a section: put 'key: value' lines under it, indented"
        elif key not in KEYS and key not in SECTIONS:
            problems[key] = f"is not a setting. Did you mean {_nearest(key)}?"
    try:
        config = Config.model_validate(sections)
    except ValidationError as error:
        for found in error.errors():
            key = ".".join(map(str, found["loc"][:2]))
            message = found["msg"].removeprefix("Value error, ").removeprefix("Input ")
            if found["type"] == "missing":
                message = "is missing: name the text to train on"
            elif key in settings:
                message = f"{message.split(', unable')[0]}, not {settings[key]!r:.60}"
            problems.setdefault(key, message)
    if problems:
        lines = [
            f"{places[key]}: {key} {message}" if places and key in places else f"{key} {message}"
            for key, message in problems.items()
        ]
        heading = [f"The config has {len(lines)} problems:"] if len(lines) > 1 else []
        raise GptError("\n  ".join(heading + lines))
    return config


def flatten(nested: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in nested.items():
        if isinstance(value, Mapping):
            yield from ((f"{key}.{name}", inner) for name, inner in value.items())
        else:
            yield key, value


def _anchored(key: str, value: Any, folder: Path) -> Any:
    """Makes paths absolute, so that they mean the same wherever they are used later."""
    if key in PATH_KEYS and isinstance(value, list | tuple):
        return [_anchored(key, path, folder) for path in value]
    if key not in PATH_KEYS or not isinstance(value, str | os.PathLike):
        return value
    if value == "" or str(value).startswith(BUILTIN):
        return str(value) or None
    return str((folder / Path(value).expanduser()).resolve())


def _nearest(key: str) -> str:
    def likeness(known: str) -> float:
        # The name counts most: a right name is often put in the wrong section.
        names = difflib.SequenceMatcher(None, key.split(".")[-1][:80], known.split(".")[1])
        return 2 * names.ratio() + difflib.SequenceMatcher(None, key[:80], known).ratio()

    return FAMILIAR_NAMES.get(key.split(".")[-1]) or max(KEYS, key=likeness)


# What other trainers call our settings, where the spelling gives no clue.
FAMILIAR_NAMES = {
    "learning_rate": "optim.lr",
    "max_iters": "train.steps",
    "epochs": "train.steps",
    "gradient_accumulation_steps": "train.micro_batch_size",
    "dtype": "train.precision",
    "dataset": "data.path",
}
