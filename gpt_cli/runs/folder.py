"""The run folder: choosing one, and holding it against other processes."""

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
    """The run whose config.yaml the request names, if it names one."""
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
        """Settles which folder it is, and keeps other processes out of it until `release`."""
        try:
            if self._numbered:
                self.path = self._newest_run() if self.resume else self._first_free()
            self.path.mkdir(parents=True, exist_ok=True)
            self._check_contents()  # before the lock, which is a file too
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
            shutil.rmtree(self.path, ignore_errors=True)  # a run that never began takes no name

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
        """runs/name, then runs/name-2 and so on."""
        self.path.parent.mkdir(exist_ok=True)
        for count in itertools.count(1):
            path = self.path.with_name(f"{self.path.name}-{count}") if count > 1 else self.path
            with suppress(FileExistsError):
                path.mkdir()  # atomic, so two runs that start together get different folders
                break
        return path

    def _newest_run(self) -> Path:
        """Of the numbered folders, among those that this same request could have started."""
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
        """Highest for this very source and text. 1 if the run's own may have moved."""
        request, text = self.request, record.written.get("data.path")
        same_text = request.asked("data.path") == text
        if request.asked("data.path") == STDIN:  # the text itself is compared later
            return 3 * (record.source == str(request.source))
        if record.source == str(request.source):
            if same_text or "data.path" not in request.flags:
                return 3 if same_text else 2
        elif record.source and Path(record.source).exists():
            return 0
        return int(same_text or not any(Path(path).exists() for path in listed(text)))


def _is_log(file: Path) -> bool:
    """What a shell or a scheduler may have put there for this very run, or what is hidden."""
    if file.name.startswith(".") or file.suffix in LOG_SUFFIXES or is_our_output(file):
        return True
    return file.suffix == ".txt" and is_empty(file)
