"""Choosing a run's folder, and locking it against other processes."""

import itertools
import re
import shutil
from contextlib import suppress
from pathlib import Path

import filelock

from gpt_cli.config.loading import Request
from gpt_cli.config.schema import STDIN
from gpt_cli.config.values import listed
from gpt_cli.data.reading.sources import is_empty, is_our_output
from gpt_cli.errors import GptError
from gpt_cli.runs.record import CONFIG, Record, has_own_config, is_run, read_record
from gpt_cli.terminal import shown

LOCK = ".lock"
LOG_SUFFIXES = (".log", ".out", ".err")


def own_run(request: Request) -> Path | None:
    """Returns the run folder whose config.yaml the request names, or None if it names none."""
    folder = request.source.parent
    return folder if request.source.name == CONFIG and has_own_config(folder) else None


class RunFolder:
    def __init__(self, request: Request, resume: bool) -> None:
        self.request, self.resume = request, resume
        named = request.flags.get("train.out_dir") or own_run(request)
        named = named or request.asked("train.out_dir")
        self.path = Path(named or Path("runs", request.name)).resolve()
        self._numbered = named is None
        self._lock: filelock.BaseFileLock | None = None

    def claim(self) -> Path:
        """Chooses the folder and returns it, locked against other processes until `release`."""
        try:
            if self._numbered:
                self.path = self._newest_run() if self.resume else self._first_free()
            self.path.mkdir(parents=True, exist_ok=True)
            self._check_contents()  # Check before locking too, because the lock creates a file.
            # The system drops the lock when its process dies, however it dies.
            lock = filelock.FileLock(self.path / LOCK)
            lock.acquire(blocking=False)
            self._lock = lock
            self._check_contents()
        except filelock.Timeout:
            raise GptError(f"Another process is training in {shown(self.path)}.") from None
        except OSError as error:
            raise GptError(
                f"Cannot write the run folder {shown(self.path)}: {error.strerror}. "
                "Choose another with --out."
            ) from None
        return self.path

    def release(self) -> None:
        if self._lock is None:
            return
        self._lock.release()
        if self._numbered and all(file.name == LOCK for file in self.path.glob("*")):
            shutil.rmtree(self.path, ignore_errors=True)  # Free the name of a run that never began.

    def _check_contents(self) -> None:
        strangers_config = (self.path / CONFIG).exists() and not has_own_config(self.path)
        if is_run(self.path) and not strangers_config:
            if not self.resume:
                raise GptError(
                    f"{shown(self.path)} holds a run already. Continue it with --resume, or name "
                    "a new folder with --out."
                )
        elif others := sorted(file.name for file in self.path.iterdir() if not _is_log(file)):
            raise GptError(
                f"{shown(self.path)} holds files that are not a run's ({', '.join(others[:3])}), "
                "which a run would overwrite or mix with. Name a new or empty folder with --out."
            )

    def _first_free(self) -> Path:
        """Creates and returns the first free folder among runs/name, runs/name-2 and so on."""
        self.path.parent.mkdir(exist_ok=True)
        for count in itertools.count(1):
            path = self.path.with_name(f"{self.path.name}-{count}") if count > 1 else self.path
            with suppress(FileExistsError):
                # This is atomic, so two runs that start together get different folders.
                path.mkdir()
                break
        return path

    def _newest_run(self) -> Path:
        """Returns the newest of the numbered run folders that match this request best."""
        found = []
        for path in self.path.parent.glob("*"):
            named = re.fullmatch(re.escape(self.path.name) + r"(?:-(\d+))?", path.name)
            if named and is_run(path):
                record = read_record(path)
                if fit := self._fit(record):
                    found.append((fit, record.started, int(named[1] or 1), path))
        if not found:
            raise GptError(
                f"There is no run of {shown(self.request.source)} in {shown(self.path.parent)} to "
                "resume. Name its folder with --out, or leave out --resume to start a new one."
            )
        return max(found)[-1]

    def _fit(self, record: Record) -> int:
        """Scores from 0 to 3 how well a recorded run matches this request.

        The score is 3 for the same source and text, and 2 for the same source if it now names
        another text. It is 1 if the run's source or text may have moved, and 0 for no match.
        """
        request, text = self.request, record.written.get("data.path")
        same_text = request.asked("data.path") == text
        if request.asked("data.path") == STDIN:  # The piped text itself is compared later.
            return 3 * (record.source == str(request.source))
        if record.source == str(request.source):
            if same_text or "data.path" not in request.flags:
                return 3 if same_text else 2
        elif record.source and Path(record.source).exists():
            return 0
        return int(same_text or not any(Path(path).exists() for path in listed(text)))


def _is_log(file: Path) -> bool:
    """Returns whether a file is hidden, or may be a shell's or scheduler's log of this run."""
    if file.name.startswith(".") or file.suffix in LOG_SUFFIXES or is_our_output(file):
        return True
    return file.suffix == ".txt" and is_empty(file)
