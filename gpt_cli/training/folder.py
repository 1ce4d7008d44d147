"""The run folder: choosing one, holding it against other processes, and its text files."""

import itertools
import json
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

import filelock
import yaml

from gpt_cli.checkpoint import BEST, LAST
from gpt_cli.config.loading import CONFIG, METRICS
from gpt_cli.config.schema import Config
from gpt_cli.errors import GptError
from gpt_cli.files import write_atomically
from gpt_cli.terminal import shown
from gpt_cli.training.history import read_metrics

LOCK = ".lock"
HEADING = """\
# Every setting of this run.
# Continue it: gpt train config.yaml --resume    Repeat it: gpt train config.yaml --out OTHER
"""


class RunFolder:
    def __init__(self, out_dir: str | None, name: str) -> None:
        self.path = Path(out_dir or Path("runs", name)).resolve()
        self._numbered = out_dir is None
        self._lock: filelock.BaseFileLock | None = None

    def claim(self, resume: bool) -> Path:
        """Settles which folder it is, and keeps other processes out of it until `release`."""
        try:
            if self._numbered:
                self.path = _numbered(self.path, resume)
            self.path.mkdir(parents=True, exist_ok=True)
            # The system drops the lock when its process dies, however it dies.
            lock = filelock.FileLock(self.path / LOCK)
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise GptError(f"Another process is training in {shown(self.path)}.") from None
        except OSError as error:
            raise GptError(
                f"Cannot write the run folder {shown(self.path)}: {error.strerror}. "
                "Choose another with --out."
            ) from None
        self._lock = lock
        if problem := self._problem(resume):
            raise GptError(f"{shown(self.path)} {problem}")
        return self.path

    def release(self) -> None:
        if self._lock is None:
            return
        self._lock.release()
        if self._numbered and all(file.name == LOCK for file in self.path.glob("*")):
            shutil.rmtree(self.path, ignore_errors=True)  # a run that never began takes no name

    def start(self, config: Config, step: int) -> None:
        """Drops what was logged after `step`, which is about to be trained again."""
        rows = [row for row in read_metrics(self.path) if 0 < row["step"] <= step]
        write_atomically(self.path / METRICS, "".join(map(_line, rows)).encode())
        self.write_config(config)

    def write_config(self, config: Config) -> None:
        sections = config.model_dump()
        # A budget has been turned into steps, which repeat exactly; "." survives a move.
        sections["train"] |= {"time": None, "out_dir": "."}
        text = yaml.safe_dump(sections, sort_keys=False, allow_unicode=True, width=2**20)
        write_atomically(self.path / CONFIG, (HEADING + text).encode())

    def log(self, row: dict[str, Any]) -> None:
        with (self.path / METRICS).open("a", encoding="utf-8") as file:
            file.write(_line(row))

    def _problem(self, resume: bool) -> str | None:
        is_run = any((self.path / name).exists() for name in (METRICS, BEST, LAST))
        if is_run and not resume:
            return (
                "holds a run already. Continue it with --resume, or name a new folder with --out."
            )
        if not is_run and (self.path / CONFIG).exists():
            return f"has a {CONFIG} that a run would overwrite. Name a new folder with --out."
        return None


def _numbered(first: Path, resume: bool) -> Path:
    """runs/name, then runs/name-2 and so on: the first that is free or, to resume, the newest."""
    first.parent.mkdir(exist_ok=True)
    newest = None
    for count in itertools.count(1):
        path = first.with_name(f"{first.name}-{count}") if count > 1 else first
        if resume and newest and not path.exists():
            return newest
        with suppress(FileExistsError):
            path.mkdir()  # atomic, so two runs that start together get different folders
            break
        newest = path
    return path


def _line(row: dict[str, Any]) -> str:
    return json.dumps(row) + "\n"
