"""Finds the folders of training runs, and tells how far each has come, even while it trains."""

import os
from pathlib import Path

import filelock

from gpt_cli.data.reading.text_files import natural_order
from gpt_cli.errors import GptError
from gpt_cli.runs import checkpoint
from gpt_cli.runs.metadata import LOCK, is_run, read_metrics

SWEEP_FILE = ".sweep.json"  # It is hidden, so that `gpt compare FOLDER/*` names only runs.


def runs_in(path: Path) -> list[Path]:
    """Returns the runs in a folder of runs. For any other path, returns just that path."""
    if not path.is_dir() or is_run(path):
        return [path]
    runs = filter(is_run, filter(Path.is_dir, path.iterdir()))
    return sorted(runs, key=natural_order) or [path]


def is_sweep(folder: Path) -> bool:
    """Returns whether `gpt sweep` made this folder, for its runs with different settings."""
    # Unlike `Path.is_file`, this gives False for a folder that we have no permission to read.
    return os.path.isfile(folder / SWEEP_FILE)  # noqa: PTH113


def is_training(run: Path) -> bool:
    """Returns whether a process holds the run's lock, as it does for as long as it trains."""
    try:
        if (run / LOCK).exists():
            filelock.FileLock(run / LOCK).acquire(blocking=False).lock.release()
    except filelock.Timeout:
        return True
    except OSError:  # In a folder that cannot be written, the lock cannot be tried.
        pass
    return False


def is_finished(run: Path) -> bool:
    last = _last_header(run)
    return last is not None and last.progress.has_finished(last.config.train.steps)


def share_done(run: Path) -> float:
    rows, last = read_metrics(run), _last_header(run)
    return min(rows[-1]["step"] / max(last.config.train.steps, 1), 1) if rows and last else 0.0


def _last_header(run: Path) -> checkpoint.Header | None:
    try:
        return checkpoint.read_header(run / checkpoint.LAST)
    except (GptError, OSError):
        return None
