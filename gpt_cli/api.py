"""Holds the Python API. Torch is imported only inside its functions, so that `--help` is quick."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from gpt_cli.arguments import PathName, as_path, as_paths, as_settings, check_type
from gpt_cli.clock import Clock
from gpt_cli.config.defaults import XAxis
from gpt_cli.errors import GptError, explain_file_errors, option, require_extra

if TYPE_CHECKING:
    from gpt_cli.inference.language_model import LanguageModel
    from gpt_cli.planning.request import Request
    from gpt_cli.reporting.compare import Group

PLOT_FORMATS = (".png", ".pdf", ".svg")


@explain_file_errors()
def train(
    source: PathName | Iterable[PathName],
    overrides: Mapping[str, Any] | None = None,
    *,
    resume: bool = False,
    more: str | float | None = None,
) -> Path:
    """Trains on a YAML config or on texts, and returns the run folder.

    `resume` continues a stopped run. `more` trains a finished run for longer, such as "3m".
    """
    with Clock() as clock:
        request = training_request(source, overrides, resume, more)

        from gpt_cli.training import run

        return run.train(request, clock).folder


@explain_file_errors()
def load(
    checkpoint: PathName,
    device: str = "auto",
    *,
    data: PathName | Iterable[PathName] | None = None,
    encoding: str | None = None,
) -> "LanguageModel":
    """Loads a checkpoint file, or the best checkpoint of a run folder.

    `data` says where the training text is, if it has moved.
    """
    path, texts = as_path(checkpoint, "checkpoint"), as_paths(data, "data") if data else []
    check_type(encoding or "", str, "encoding")

    from gpt_cli.inference.language_model import LanguageModel
    from gpt_cli.inference.placement import move_to_device

    model = LanguageModel(path, texts, encoding)
    model.module = move_to_device(model.module, str(device))
    return model


@explain_file_errors()
def sweep(
    source: PathName | Iterable[PathName],
    grid: Mapping[str, Iterable[Any]] | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    out: PathName,
    then: Iterable[Mapping[str, Any]] = (),
    seeds: int = 1,
    jobs: int = 1,
    plot: PathName | None = None,
    x: XAxis = "seconds",
) -> list["Group"]:
    """Trains each combination of the grid's values with each seed, in the folder `out`.

    Each item of `then` changes the settings further, and adds runs with them. Returns the result of
    `compare` for all the runs.
    """
    from gpt_cli.sweeping.grid import rows_of

    if check_type(jobs, int, "jobs") < 1:
        raise GptError(f"{option('jobs')} should be 1 or more.")
    if isinstance(then, str) or not isinstance(then, Iterable):
        raise GptError(f"then should be a list of dictionaries of settings, not {then!r:.60}.")
    stages = [as_settings(stage, "Each item of then") for stage in then]
    overrides, grid = as_settings(overrides, "overrides"), as_settings(grid, "grid")
    rows = rows_of(as_paths(source, "source"), overrides, grid, stages, seeds)
    folder = as_path(out, "out")
    _check_plot(plot, x)  # A mistake should show before the training, and not after it.

    from gpt_cli.sweeping import sweep

    return compare(sweep.sweep(rows, folder.resolve(), jobs), plot=plot, x=x)


@explain_file_errors()
def compare(
    runs: PathName | Iterable[PathName], *, plot: PathName | None = None, x: XAxis = "seconds"
) -> list["Group"]:
    """Returns one `Group` for each set of runs that differ only in their seed, best first.

    With `plot`, it also plots their validation loss against `x` in that file.
    """
    paths, file = as_paths(runs, "Each run"), _check_plot(plot, x)

    from gpt_cli.reporting import compare

    groups = compare.compare(paths)
    if file:
        from gpt_cli.reporting.comparison_plot import write_plot  # This needs matplotlib.

        write_plot(groups, file, x)
    return groups


@explain_file_errors()
def export(
    checkpoint: PathName,
    to: str,
    out: PathName,
    *,
    offline: bool = False,
    runtime: PathName | None = None,
) -> Path:
    """Exports a model in the format `web`, `onnx` or `hf` to the folder `out`, which it returns.

    With `offline`, a web page includes ONNX Runtime, the library that runs the model. That is
    downloaded, unless `runtime` is the folder of a copy.
    """
    to, offline = check_type(to, str, "to"), check_type(offline, bool, "offline")
    out = as_path(out, "out")
    package = None if runtime is None else as_path(runtime, "runtime")

    from gpt_cli.inference.export import folder

    return folder.export(load(checkpoint, "cpu"), to, out, offline, package)


def training_request(source: object, overrides: object, resume: bool, more: object) -> "Request":
    """Checks what is asked of `train`. To continue a run folder, it reads the folder's config."""
    from gpt_cli.planning.request import read_request

    settings, sources = as_settings(overrides, "overrides"), as_paths(source, "source")
    if (resume or more) and len(sources) == 1 and sources[0].is_dir():
        from gpt_cli.runs.metadata import CONFIG, has_own_config

        if has_own_config(sources[0]):
            sources = [sources[0] / CONFIG]
    return read_request(sources, settings, resume, more)


def _check_plot(plot: object, x: object) -> Path | None:
    """Checks the arguments for a plot, and returns its file if one is asked for."""
    if check_type(x, str, "x") not in get_args(XAxis):
        raise GptError(f"x should be one of {', '.join(get_args(XAxis))}, not {x!r:.60}.")
    if plot is None:
        return None
    if (path := as_path(plot, "plot")).suffix.lower() not in PLOT_FORMATS:
        raise GptError(
            f"{option('plot')} should end in .png, .pdf or .svg, and {path.name} does not."
        )
    require_extra("plot", option("plot"), "matplotlib")
    return path
