"""Writes files safely: a file keeps its old contents if the process dies while writing it."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from gpt_cli.errors import GptError

Result = TypeVar("Result")


def is_new_or_empty(folder: Path) -> bool:
    return not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))


@contextmanager
def explain_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise GptError(
            f"Could not write {path}: {error.strerror}. The files saved before are intact."
        ) from error


def write_atomically(path: Path, content: bytes) -> None:
    # The temporary name is fixed, so the next write replaces whatever a killed process left.
    partial = path.with_name(f".{path.name}.partial")
    try:
        with explain_write_errors(path):
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            retry_on_windows(lambda: partial.replace(path))
    finally:
        with suppress(OSError):
            partial.unlink()
    # Syncing the folder makes the rename durable. Windows and some mounts cannot do this.
    with suppress(OSError):
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def retry_on_windows(action: Callable[[], Result]) -> Result:
    """Calls `action`, and on Windows tries again for five seconds if it is denied a file.

    Windows cannot replace a file that a reader has open, or open one that is being replaced.
    """
    for _ in range(50 if os.name == "nt" else 0):
        with suppress(PermissionError):
            return action()
        time.sleep(0.1)
    return action()
