"""The runs that are served: their names, their latest best checkpoints and their descriptions.

Error messages about files contain paths, so they are printed to the terminal, and the client gets a
generic message instead.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from starlette.exceptions import HTTPException

from gpt_cli import api
from gpt_cli.arguments import as_path
from gpt_cli.data.corpus import Corpus
from gpt_cli.device import device_of, prepare
from gpt_cli.errors import GptError
from gpt_cli.inference.language_model import LanguageModel
from gpt_cli.runs import checkpoint
from gpt_cli.runs.record import METRICS, is_run, read_metrics
from gpt_cli.runs.status import is_finished, runs_in
from gpt_cli.terminal import notify

MAX_LOADED_MODELS = 6
CURVE_POINTS = 400
# A run that writes no metrics or checkpoint for this long is considered to have stopped.
QUIET_SECONDS = 120
NO_CHECKPOINT = "This run's checkpoint cannot be read. The server's terminal says why."
NO_TEXT = (
    "This needs the run's training text, which cannot be read. The server's terminal says why."
)


class ModelStore:
    """The store of served models, which gives each run a unique name and loads it on demand."""

    def __init__(self, paths: list[Path], device: str) -> None:
        self.paths = _runs_by_name(paths)
        headers = [checkpoint.read_header(checkpoint.locate(path)) for path in self.paths.values()]
        self.all_small = all(header.size.is_small for header in headers)
        self._device, self._lock = device, threading.Lock()
        self._load_cached = lru_cache(MAX_LOADED_MODELS)(self._load)
        prepare(device_of(self._newest(next(iter(self.paths.values()))).module))

    def model(self, name: str | None) -> LanguageModel:
        path = self._path(name)
        with _hide_file_errors(503, NO_CHECKPOINT):
            return self._newest(path)

    def texts(self, model: LanguageModel) -> list[Corpus]:
        """Returns the texts that the model and its base models were trained on."""
        with _hide_file_errors(400, NO_TEXT):
            return model.corpora

    def path_for_command(self, name: str | None) -> tuple[str, bool]:
        """Returns a run's path for a command, and whether it is valid in the server's directory.

        A path outside that directory is shortened to the run's name.
        """
        path = self._path(name)
        # A directory as shallow as / or /home does not count.
        if path.is_relative_to(Path.cwd()) and len(Path.cwd().parts) > 2:
            path = path.relative_to(Path.cwd())
        if path.is_absolute() or ".." in path.parts:
            path = path.resolve()
            name_parts = path.parts[-2:] if path.name in checkpoint.NAMES else path.parts[-1:]
            return str(Path(*name_parts)), False
        return str(path), True

    def describe(self, name: str) -> dict[str, Any]:
        """Returns the state, settings and loss curves of a run, for the page to show."""
        path = self._path(name)
        with _hide_file_errors(503, NO_CHECKPOINT):
            best = checkpoint.read_header(checkpoint.locate(path))
            last = path / checkpoint.LAST
            config = checkpoint.read_header(last).config if last.exists() else best.config
            rows = read_metrics(path) if path.is_dir() else []
            state = _state(path)
        losses = [[row["step"], row["train_loss"]] for row in rows if row["train_loss"] is not None]
        return {
            "name": name,
            "state": state,
            "step": rows[-1]["step"] if rows else best.progress.step,
            "steps": config.train.steps,
            "seconds": rows[-1]["seconds"] if rows else best.progress.seconds,
            "best_step": best.progress.step,
            "best_loss": best.progress.val_loss,
            "size": str(best.size),
            "is_list": best.tokenizer.is_list,
            "end_token": best.tokenizer.end_token,
            "one_line": best.tokenizer.has_one_line_items,
            "characters": len(best.tokenizer.characters),
            "categories": list(best.tokenizer.categories),
            "train_losses": losses[:: len(losses) // CURVE_POINTS + 1],
            "val_losses": [[row["step"], row["val_loss"]] for row in rows if "val_loss" in row],
            "settings": {
                k: v for k, v in config.shareable_settings().items() if v not in (None, "")
            },
        }

    def _path(self, name: str | None) -> Path:
        if name is None:
            return next(iter(self.paths.values()))
        if name not in self.paths:
            served = ", ".join(self.paths)
            raise HTTPException(404, f"There is no model {name!r:.80}. Choose from: {served:.400}.")
        return self.paths[name]

    def _newest(self, path: Path) -> LanguageModel:
        """Returns a run's model, loading it again if its checkpoint file has changed."""
        file = checkpoint.locate(path)
        status = file.stat()
        with self._lock:  # The lock makes simultaneous requests load the model only once.
            return self._load_cached(file, status.st_mtime_ns, status.st_ino)

    def _load(self, file: Path, *version: int) -> LanguageModel:
        """Loads a checkpoint and warms the model up.

        `version` is only part of the cache key, so that a newer file is loaded again.
        """
        model = api.load(file, self._device)
        model.samples()  # The first forward pass is slow, and no request should wait for it.
        return model


def _runs_by_name(paths: list[Path]) -> dict[str, Path]:
    """Finds the runs and checkpoints in `paths`, and gives each a unique name."""
    found = {run.resolve(): run for path in paths for run in runs_in(as_path(path, "run"))}
    # A pattern such as `runs/*` also matches log files, which are dropped here.
    if any(map(is_run, found.values())):
        found = {
            resolved: path
            for resolved, path in found.items()
            if is_run(path) or path.suffix == ".safetensors" or not path.exists()
        }
    names = [_name(resolved) for resolved in found]
    runs: dict[str, Path] = {}
    for name, path in zip(names, found.values(), strict=True):
        if name in runs:
            number = 2
            while f"{name}-{number}" in (*names, *runs):
                number += 1
            name = f"{name}-{number}"
        runs[name] = path
    return runs


def _name(path: Path) -> str:
    name = f"{path.parent.name}/{path.stem}" if path.name in checkpoint.NAMES else path.name
    return name.encode(errors="replace").decode()


def _state(path: Path) -> str:
    if not (path / checkpoint.LAST).exists():
        return "checkpoint"
    if is_finished(path):
        return "finished"
    written = max(f.stat().st_mtime for f in (path / checkpoint.LAST, path / METRICS) if f.exists())
    return "training" if time.time() - written < QUIET_SECONDS else "stopped"


@contextmanager
def _hide_file_errors(status: int, public: str) -> Iterator[None]:
    """Prints an error to the terminal, and gives the client only the `public` message."""
    try:
        yield
    except (GptError, OSError) as error:
        notify(str(error))
        raise HTTPException(status, public) from None
