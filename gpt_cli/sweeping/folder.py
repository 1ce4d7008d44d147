"""A sweep's folder holds its runs, and the metadata (a JSON file) that lets the sweep be resumed.

A sweep trains a model for each combination of some settings. Each combination is a row in its table
of results, and has one run for each seed. Workers are the processes that train the runs.
"""

from contextlib import suppress
from pathlib import Path
from typing import Self

import filelock
from pydantic import BaseModel, ValidationError

from gpt_cli.config.choices import differences
from gpt_cli.config.schema import Settings
from gpt_cli.errors import GptError, option
from gpt_cli.files import write_atomically
from gpt_cli.runs.metadata import LOCK, is_run
from gpt_cli.runs.status import SWEEP_FILE
from gpt_cli.terminal import show_path


class RowMetadata(BaseModel):
    settings: Settings  # the settings that the user asked for
    hashes: dict[str, str]  # the hashes of the row's text and base model
    first: str  # the run whose automatic settings the row's other seeds reuse


class SweepMetadata(BaseModel):
    rows: dict[str, RowMetadata] = {}
    speeds: dict[str, float] = {}  # a worker's speed, by device and precision
    threads: int = 0  # the number of threads in each worker
    at_once: int = 0  # the number of workers
    diverged: set[str] = set()  # the names of the runs whose loss blew up


class SweepFolder:
    """Keeps a sweep's metadata, and locks its folder against other processes in a `with` block."""

    def __init__(self, path: Path) -> None:
        self.path, self.metadata = path, SweepMetadata()
        self._lock = filelock.FileLock(path / LOCK)

    def __enter__(self) -> Self:
        if is_run(self.path):
            raise GptError(
                f"{show_path(self.path)} is a run. Name a folder for the sweep with "
                f"{option('out')}."
            )
        self._is_new = not self.path.exists()
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire(blocking=False)
        except filelock.Timeout:
            raise GptError(f"Another sweep is running in {show_path(self.path)}.") from None
        with suppress(FileNotFoundError, ValidationError):
            self.metadata = SweepMetadata.model_validate_json((self.path / SWEEP_FILE).read_bytes())
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()
        if self._is_new and not (self.path / SWEEP_FILE).exists():  # The sweep never began.
            with suppress(OSError):
                (self.path / LOCK).unlink(missing_ok=True)
                self.path.rmdir()

    def add_row(self, name: str, asked: Settings, hashes: dict[str, str], runs: list[Path]) -> Path:
        """Records a row of the sweep, and returns the folder of its first run.

        If any of its runs exist already, they must have the same settings, text and base model.
        """
        # The text may move, so it is compared by its hashes and not its paths. The folder and the
        # seed differ from run to run.
        ignored = ("data.path", "data.val_path", "train.out_dir", "train.seed")
        settings = {key: value for key, value in asked.items() if key not in ignored}
        row = self.metadata.rows.get(name)
        has_first_run = row is not None and is_run(self.path / row.first)
        if not has_first_run and not any(map(is_run, runs)):
            row = RowMetadata(settings=settings, hashes=hashes, first=runs[0].name)
            self.metadata.rows[name] = row
        advice = f"Name a new folder with {option('out')}."
        if row is None:
            raise GptError(
                f"{show_path(self.path)} already has these runs, but no sweep made them. {advice}"
            )
        changed = list(differences(row.settings, settings))
        if row.hashes != hashes:
            changed.append("the text or base model")
        if changed:
            raise GptError(
                f"The sweep in {show_path(self.path)} differs in {', '.join(changed)}. {advice}"
            )
        if not has_first_run:  # The first run may have been deleted.
            row.first = next(filter(is_run, runs), runs[0]).name
        return self.path / row.first

    def set_workers(self, count: int, threads: int) -> None:
        """Records the number of workers and the threads of each.

        If runs are limited by time, these cannot change, or rows would train at different speeds.
        """
        metadata = self.metadata
        if metadata.speeds and (count, threads) != (metadata.at_once, metadata.threads):
            raise GptError(
                f"This sweep has time budgets, and began with {option('jobs')} {metadata.at_once} "
                f"on {metadata.threads * metadata.at_once} threads. Resume it with the same "
                "numbers, so that its rows can be compared."
            )
        metadata.at_once, metadata.threads = count, threads

    def diverged(self, run: Path) -> bool:
        return run.name in self.metadata.diverged and run.exists()

    def record_divergence(self, run: Path) -> None:
        self.metadata.diverged.add(run.name)
        self.save()

    def save(self) -> None:
        self.metadata.diverged = {
            name for name in self.metadata.diverged if (self.path / name).exists()
        }
        write_atomically(self.path / SWEEP_FILE, self.metadata.model_dump_json(indent=1).encode())
