"""Describes training runs for the page of `gpt serve`, and rereads files only when they change.

A run's state is "training", "finished", "stopped" (before its end) or "unreadable". A checkpoint
that is served without the rest of its run has the state "checkpoint".
"""

import threading
from functools import lru_cache
from pathlib import Path
from typing import Any

from gpt_cli.errors import GptError
from gpt_cli.reporting.compare import Group, compare
from gpt_cli.reporting.symbols import visible
from gpt_cli.runs import checkpoint
from gpt_cli.runs.metadata import METRICS, read_metrics
from gpt_cli.runs.status import is_finished, is_sweep, is_training
from gpt_cli.terminal import notify, show_path
from gpt_cli.web.served_runs import name_of

CURVE_POINTS = 400
# `is_training` briefly takes the run's file lock, which a second caller would mistake for training.
_one_check_at_a_time = threading.Lock()


def version_of(*files: Path) -> str:
    """Returns a string that changes whenever one of the files is written, replaced or deleted."""
    versions = []
    for file in files:
        try:
            status = file.stat()
            versions.append((status.st_mtime_ns, status.st_ino, status.st_size))
        except OSError:
            versions.append((0, 0, 0))
    return f"{hash(tuple(versions)):x}"


def describe(name: str, path: Path) -> dict[str, Any]:
    """Returns a run's state, settings and loss curves."""
    version = version_of(path, path / checkpoint.BEST, path / checkpoint.LAST, path / METRICS)
    description = _read(path, version) | {"name": name, "version": version, "sweep": None}
    if is_sweep(path.resolve().parent):
        description["sweep"] = name_of(path.resolve().parent)
    if description["state"] == "stopped":
        with _one_check_at_a_time:
            description["state"] = "training" if is_training(path) else "stopped"
    return description


def describe_groups(paths: dict[str, Path]) -> list[dict[str, Any]]:
    """Groups runs that differ only in their seed. Those without a final loss are left out."""
    runs = {show_path(path): describe(name, path) for name, path in paths.items()}
    ended = tuple(
        (path, run["version"])
        for path, run in zip(paths.values(), runs.values(), strict=True)
        if run["state"] in ("finished", "stopped") and run["best_loss"] is not None
    )
    return [
        {
            "label": group.label,
            "best_loss": group.best_loss,
            "spread": group.spread,
            "comparable": group.comparable,
            "runs": [runs[path] for path in group.runs],
        }
        for group in _compare(ended)
    ]


@lru_cache(16)
def _compare(versioned_paths: tuple[tuple[Path, str], ...]) -> list[Group]:
    try:
        return compare(path for path, _ in versioned_paths)
    except (GptError, OSError):  # No run has ended yet, or one has just been deleted.
        return []


@lru_cache(1024)
def _read(path: Path, version: str) -> dict[str, Any]:
    """Reads a run's files. `version` is only part of the cache key."""
    try:
        file = checkpoint.locate(path)
        best = newest = checkpoint.read_header(file)
        state = "checkpoint"
        if (path / checkpoint.LAST).exists():
            newest = checkpoint.read_header(path / checkpoint.LAST)
            state = "finished" if is_finished(path) else "stopped"
        rows = read_metrics(path) if path.is_dir() else []
        losses = [[row["step"], row["train_loss"]] for row in rows if row["train_loss"] is not None]
        latest = rows[-1] if rows else best.progress.model_dump()
        step, seconds = latest["step"], latest["seconds"]
    except (GptError, OSError, KeyError, TypeError) as error:
        notify(f"{show_path(path)} cannot be read: {error}")  # The page must not show a path.
        return {"state": "unreadable"}
    tokenizer, settings = best.tokenizer, newest.config.shareable_settings()
    steps: int | None = newest.config.train.steps
    # Until a run with a time limit has finished, `train.steps` is only an upper bound.
    if newest.progress.budget and state == "stopped":
        steps = None
        del settings["train.steps"]
    return {
        "state": state,
        "weights": version_of(file),
        "step": step,
        "steps": steps,
        "seconds": seconds,
        "best_step": best.progress.step,
        "best_loss": best.progress.val_loss,
        "size": str(best.size),
        "is_list": tokenizer.is_list,
        "end_token": tokenizer.end_token,
        "end_symbol": "".join(map(visible, tokenizer.end_token)),
        "one_line": tokenizer.has_one_line_items,
        "characters": len(tokenizer.characters),
        "categories": list(tokenizer.categories),
        "train_losses": losses[:: len(losses) // CURVE_POINTS + 1],
        "val_losses": [[row["step"], row["val_loss"]] for row in rows if "val_loss" in row],
        "settings": {key: value for key, value in settings.items() if value not in (None, "")},
    }
