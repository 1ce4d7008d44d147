"""The Python API. Each function imports torch only once its arguments have been checked."""

import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpt_cli.config.loading import is_config, load_settings

if TYPE_CHECKING:
    from gpt_cli.inference.language_model import LanguageModel
    from gpt_cli.training.compare import Group

DEFAULT_SECONDS = 60.0  # for a new run on a text that comes without a config


def train(
    source: str | Path, overrides: Mapping[str, Any] | None = None, *, resume: bool = False
) -> Path:
    """Trains on a YAML config, or on a text file or folder. Returns the run folder."""
    started = time.monotonic()
    settings = load_settings(source, overrides)
    path = Path(source).resolve()
    default_time = None if is_config(source) else DEFAULT_SECONDS
    name = path.stem.removeprefix("builtin:") or "text"

    from gpt_cli.training import run

    return run.train(settings, name, resume, started, default_time)


def load(
    checkpoint: str | Path,
    device: str = "auto",
    *,
    data: str | Path | None = None,
    encoding: str | None = None,
) -> "LanguageModel":
    """Loads a checkpoint, or a run's best. `data` says where its text is, if that has moved."""
    from gpt_cli.inference.language_model import LanguageModel

    return LanguageModel(checkpoint, device, data, encoding)


def compare(runs: Iterable[str | Path]) -> list["Group"]:
    """One row for each group of runs that differ only in seed, best first."""
    from gpt_cli.training import compare

    return compare.compare(runs)


def export(checkpoint: str | Path, to: str, out: str | Path) -> Path:
    """Writes a model as `onnx` or `hf` into the folder `out`, and returns that."""
    from gpt_cli.inference.export import folder

    return folder.export(load(checkpoint, "cpu"), to, Path(out))
