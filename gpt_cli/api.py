"""The Python API. Each function imports torch only once its arguments have been checked."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpt_cli.arguments import PathName, as_path, as_paths, checked
from gpt_cli.clock import Clock
from gpt_cli.errors import GptError, explain_file_errors

if TYPE_CHECKING:
    from gpt_cli.inference.language_model import LanguageModel
    from gpt_cli.reporting.compare import Group
    from gpt_cli.reporting.summary import Outcome


def train(
    source: PathName | Iterable[PathName],
    overrides: Mapping[str, Any] | None = None,
    *,
    resume: bool = False,
    more: str | float | None = None,
) -> Path:
    """Trains on a YAML config or on texts, or continues a run. Returns the run folder."""
    return run_training(source, overrides, resume, more).folder


@explain_file_errors()
def run_training(
    source: PathName | Iterable[PathName],
    overrides: Mapping[str, Any] | None,
    resume: bool,
    more: str | float | None = None,
) -> "Outcome":
    """`train`, keeping what the command line's summary needs."""
    if not isinstance(overrides, Mapping | None):
        raise GptError(f"overrides should be a dictionary of settings, not {overrides!r:.60}.")
    with Clock() as clock:
        from gpt_cli.config.loading import read_request

        sources = as_paths(source, "source")
        if not sources:
            raise GptError("source should name a config, a text or a run.")
        if (resume or more) and len(sources) == 1 and sources[0].is_dir():
            from gpt_cli.runs.record import CONFIG, has_own_config

            sources[0] /= CONFIG if has_own_config(sources[0]) else ""
        request = read_request(sources, overrides or {}, more)

        from gpt_cli.training import run

        return run.train(request, resume, clock)


@explain_file_errors()
def load(
    checkpoint: PathName,
    device: str = "auto",
    *,
    data: PathName | Iterable[PathName] | None = None,
    encoding: str | None = None,
) -> "LanguageModel":
    """Loads a checkpoint, or a run's best. `data` says where its text is, if that has moved."""
    path, texts = as_path(checkpoint, "checkpoint"), as_paths(data, "data") if data else []
    checked(encoding or "", str, "encoding")

    from gpt_cli.inference.language_model import LanguageModel

    return LanguageModel(path, str(device), texts, encoding)


@explain_file_errors()
def compare(runs: PathName | Iterable[PathName]) -> list["Group"]:
    """One row for each group of runs that differ only in seed, best first."""
    paths = as_paths(runs, "Each run")

    from gpt_cli.reporting import compare

    return compare.compare(paths)


@explain_file_errors()
def export(checkpoint: PathName, to: str, out: PathName) -> Path:
    """Writes a model as `onnx` or `hf` into the folder `out`, and returns that."""
    from gpt_cli.inference.export import folder

    return folder.export(load(checkpoint, "cpu"), checked(to, str, "to"), as_path(out, "out"))
