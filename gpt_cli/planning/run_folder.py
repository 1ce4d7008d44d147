"""Chooses and locks a run's folder. A source is the config or text that a command names."""

import itertools
import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import filelock

from gpt_cli.config.schema import STDIN
from gpt_cli.config.values import as_list
from gpt_cli.data.reading.text_files import is_empty, is_our_output
from gpt_cli.errors import GptError, option
from gpt_cli.planning.request import STDIN_COPY, Request
from gpt_cli.runs.checkpoint import LAST
from gpt_cli.runs.metadata import CONFIG, LOCK, RunMetadata, has_own_config, is_run, read_metadata
from gpt_cli.runs.stdin import keeping_stdin
from gpt_cli.terminal import show_path

LOG_SUFFIXES = (".log", ".out", ".err")


def run_of_config(request: Request) -> Path | None:
    """Returns runs/x if the request's source is runs/x/config.yaml, which a run wrote."""
    folder = request.source.parent
    return folder if request.source.name == CONFIG and has_own_config(folder) else None


def folder_to_resume(request: Request) -> Path:
    """Returns the folder that the request names, or else that of the newest run of its source."""
    return _named_folder(request) or _newest_run(request)


@contextmanager
def claim_folder(request: Request) -> Iterator[Path]:
    """Yields the run's folder, which is locked against other processes and holds any piped text."""
    named = _named_folder(request)
    folder = named or _default_folder(request)
    with ExitStack() as stack:
        try:
            if not named:
                folder = _newest_run(request) if request.resume else _first_free(folder)
                stack.callback(_remove_if_unused, folder)
            folder.mkdir(parents=True, exist_ok=True)
            _check_contents(folder, request)  # Check before locking too: the lock creates a file.
            # The system drops the lock when its process dies, however it dies.
            # The short wait is for `gpt serve`, which tries the lock to see if a run is training.
            stack.enter_context(filelock.FileLock(folder / LOCK).acquire(timeout=0.2))
            _check_contents(folder, request)
        except filelock.Timeout:
            raise GptError(f"Another process is training in {show_path(folder)}.") from None
        except OSError as error:
            raise GptError(
                f"Cannot write the run folder {show_path(folder)}: {error.strerror}. Choose "
                f"another with {option('train.out_dir')}."
            ) from None
        if request.reads_stdin:
            stack.enter_context(keeping_stdin(folder / STDIN_COPY, keep_if_exists=folder / LAST))
        yield folder


def _named_folder(request: Request) -> Path | None:
    named = (
        request.flags.get("train.out_dir")
        or run_of_config(request)
        or request.asked("train.out_dir")
    )
    return Path(named).resolve() if named else None


def _default_folder(request: Request) -> Path:
    return Path("runs", request.name).resolve()


def _remove_if_unused(folder: Path) -> None:
    """Removes the folder of a run that never began, so that the next run can have its name."""
    if all(file.name == LOCK for file in folder.glob("*")):
        shutil.rmtree(folder, ignore_errors=True)


def _check_contents(folder: Path, request: Request) -> None:
    """Refuses a folder that holds other files, or a run that is not to be resumed."""
    has_other_config = (folder / CONFIG).exists() and not has_own_config(folder)
    if is_run(folder) and not has_other_config:
        if not request.resume:
            raise GptError(
                f"{show_path(folder)} holds a run already. Continue it with {option('resume')}, or "
                f"name a new folder with {option('train.out_dir')}."
            )
    elif others := sorted(file.name for file in folder.iterdir() if not _is_hidden_or_log(file)):
        raise GptError(
            f"{show_path(folder)} holds files that are not a run's ({', '.join(others[:3])}), "
            "which a run would overwrite or mix with. Name a new or empty folder with "
            f"{option('train.out_dir')}."
        )


def _is_hidden_or_log(file: Path) -> bool:
    """Returns whether a file is hidden, or may be a shell's or scheduler's log of this run."""
    if file.name.startswith(".") or file.suffix in LOG_SUFFIXES or is_our_output(file):
        return True
    return file.suffix == ".txt" and is_empty(file)


def _first_free(first: Path) -> Path:
    """Creates and returns the first free folder among runs/name, runs/name-2 and so on."""
    first.parent.mkdir(exist_ok=True)
    for count in itertools.count(1):
        folder = first.with_name(f"{first.name}-{count}") if count > 1 else first
        with suppress(FileExistsError):
            folder.mkdir()  # This is atomic, so runs that start together get different folders.
            break
    return folder


def _newest_run(request: Request) -> Path:
    """Returns the newest of the numbered run folders that match the request best."""
    first, found = _default_folder(request), []
    for folder in first.parent.glob("*"):
        numbered = re.fullmatch(re.escape(first.name) + r"(?:-(\d+))?", folder.name)
        if numbered and is_run(folder):
            metadata = read_metadata(folder)
            if score := _match_score(metadata, request):
                found.append((score, metadata.started, int(numbered[1] or 1), folder))
    if not found:
        raise GptError(
            f"There is no run of {show_path(request.source)} in {show_path(first.parent)} to "
            f"resume. Name its folder with {option('train.out_dir')}, or leave out "
            f"{option('resume')} to start a new one."
        )
    return max(found)[-1]


def _match_score(metadata: RunMetadata, request: Request) -> int:
    """Scores from 0 to 3 how well a run's metadata matches the request.

    The score is 3 for the same source and text, and 2 for the same source if it now names another
    text. It is 1 if the run's source or text may have moved, and 0 for no match.
    """
    text = metadata.written.get("data.path")
    same_source = metadata.source == str(request.source)
    same_text = request.asked("data.path") == text
    if request.asked("data.path") == STDIN:  # The piped text itself is compared later.
        return 3 if same_source else 0
    if same_source and same_text:
        return 3
    if same_source and "data.path" not in request.flags:
        return 2
    if not same_source and metadata.source and Path(metadata.source).exists():
        return 0
    text_is_gone = not any(Path(path).exists() for path in as_list(text))
    return 1 if same_text or text_is_gone else 0
