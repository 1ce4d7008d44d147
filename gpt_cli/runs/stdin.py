"""Saves text that is piped into `gpt train`, so that training can be resumed on the same text."""

import filecmp
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpt_cli.data.reading.file import chunks_of
from gpt_cli.errors import GptError
from gpt_cli.terminal import notify, show_path


@contextmanager
def keeping_stdin(kept: Path, keep_if_exists: Path) -> Iterator[None]:
    """Copies stdin to the file `kept`, or checks it against the copy that is already there.

    A run that never started should leave nothing behind. So a new copy is deleted on exit, unless
    the file `keep_if_exists`, such as the run's first checkpoint, has been written.
    """
    partial = kept.with_name(f".{kept.name}.partial")
    is_new = not kept.exists()
    try:
        if sys.stdin.isatty():
            notify("Reading the text from the terminal. Ctrl-D ends it.")
        with partial.open("wb") as copy:
            copy.writelines(chunks_of(sys.stdin.buffer, "stdin"))
        if is_new:
            partial.replace(kept)
        elif partial.stat().st_size and not filecmp.cmp(partial, kept, shallow=False):
            raise GptError(
                f"Cannot resume: this is not the text that was piped into {show_path(kept)}."
            )
        partial.unlink(missing_ok=True)
        yield
    finally:
        partial.unlink(missing_ok=True)
        if is_new and not keep_if_exists.exists():
            kept.unlink(missing_ok=True)
