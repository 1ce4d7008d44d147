"""The runs that are served: their names, their newest best models, and what the page tells of them.

Errors about files name paths, so they go to the terminal, and the page gets words of its own.
"""

import itertools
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
from gpt_cli.data.categories import Categories
from gpt_cli.data.corpus import Corpus
from gpt_cli.data.items import MARKS, has_one_line_items
from gpt_cli.device import device_of, prepare
from gpt_cli.errors import GptError
from gpt_cli.inference.language_model import LanguageModel
from gpt_cli.runs import checkpoint
from gpt_cli.runs.metrics import METRICS, read_metrics
from gpt_cli.runs.record import is_run
from gpt_cli.runs.status import is_finished, runs_in
from gpt_cli.terminal import notify

IN_MEMORY = 6  # models
CURVE_POINTS = 400
QUIET_SECONDS = 120  # without a line in its log, after which a run is taken to have stopped
NO_CHECKPOINT = "This run's checkpoint cannot be read. The server's terminal says why."
NO_TEXT = (
    "This needs the run's training text, which cannot be read. The server's terminal says why."
)


class Shelf:
    def __init__(self, paths: list[Path], device: str) -> None:
        found = {run.resolve(): run for path in paths for run in runs_in(as_path(path, "run"))}
        if runs := [run for run in found.values() if is_run(run)]:  # `runs/*` also names logs
            found = {
                place: run
                for place, run in found.items()
                if run in runs or run.suffix == ".safetensors" or not run.exists()
            }
        sizes = [checkpoint.read_header(checkpoint.locate(path)).size for path in found.values()]
        self.all_small = all(size.is_small for size in sizes)
        self.paths: dict[str, Path] = {}
        wanted = list(map(_name, found))
        for name, path in zip(wanted, found.values(), strict=True):
            numbered = (f"{name}-{number}" for number in itertools.count(2))
            free = (other for other in numbered if other not in (*wanted, *self.paths))
            self.paths[next(free) if name in self.paths else name] = path
        self._device, self._lock = device, threading.Lock()
        self._load = lru_cache(IN_MEMORY)(self._loaded)
        prepare(device_of(self._newest(next(iter(self.paths.values()))).module))

    def model(self, name: str | None) -> LanguageModel:
        path = self._path(name)
        with _privately(503, NO_CHECKPOINT):
            return self._newest(path)

    def texts(self, model: LanguageModel) -> list[Corpus]:
        with _privately(400, NO_TEXT):
            return model.corpora

    def typed(self, name: str | None) -> tuple[str, bool]:
        """The run as a command may name it, and whether that holds in the server's own folder."""
        path = self._path(name)
        if path.is_relative_to(Path.cwd()) and len(Path.cwd().parts) > 2:  # so not / or /home
            path = path.relative_to(Path.cwd())
        if path.is_absolute() or ".." in path.parts:
            place = path.resolve()
            return str(Path(*place.parts[-2 if place.name in checkpoint.NAMES else -1 :])), False
        return str(path), True

    def describe(self, name: str) -> dict[str, Any]:
        path = self._path(name)
        with _privately(503, NO_CHECKPOINT):
            best = checkpoint.read_header(checkpoint.locate(path))
            last = path / checkpoint.LAST
            config = checkpoint.read_header(last).config if last.exists() else best.config
            rows, state = read_metrics(path) if path.is_dir() else [], _state(path)
        categories, text_format = Categories(best.categories), config.data.format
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
            "mark": MARKS[text_format],
            "one_line": has_one_line_items(text_format, best.vocabulary),
            "characters": len(categories.unsigned(best.vocabulary)),
            "categories": list(categories.by_size()),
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
            raise HTTPException(404, f"There is no model {name!r:.80}. Served here: {served:.400}.")
        return self.paths[name]

    def _newest(self, path: Path) -> LanguageModel:
        status = (file := checkpoint.locate(path)).stat()
        with self._lock:  # so that ten first requests load it once
            return self._load(file, status.st_mtime_ns, status.st_ino)

    def _loaded(self, file: Path, *version: int) -> LanguageModel:
        """The `version` is for the cache: a newer file is loaded again."""
        model = api.load(file, self._device)
        model.samples()  # torch's first pass is slow, and no request should wait for it
        return model


def _name(place: Path) -> str:
    name = f"{place.parent.name}/{place.stem}" if place.name in checkpoint.NAMES else place.name
    return name.encode(errors="replace").decode()


def _state(path: Path) -> str:
    if not (path / checkpoint.LAST).exists():
        return "checkpoint"
    if is_finished(path):
        return "finished"
    written = max(f.stat().st_mtime for f in (path / checkpoint.LAST, path / METRICS) if f.exists())
    return "training" if time.time() - written < QUIET_SECONDS else "stopped"


@contextmanager
def _privately(status: int, public: str) -> Iterator[None]:
    try:
        yield
    except (GptError, OSError) as error:
        notify(str(error))
        raise HTTPException(status, public) from None
