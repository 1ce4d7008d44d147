"""Saving piped text in the run folder, so that the run can be resumed."""

import filecmp
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpt_cli.data.reading.file import chunks_of
from gpt_cli.errors import GptError
from gpt_cli.terminal import notify, shown


@contextmanager
def keeping_stdin(kept: Path, keep_if_exists: Path) -> Iterator[None]:
    """Copies stdin to the file `kept`, or checks it against the copy that is already there.

    A run that never started should leave nothing behind. So a new copy is deleted on exit, unless
    the file `keep_if_exists`, such as the run's first checkpoint, has been written.
    """
    arriving = kept.with_name(f".{kept.name}.partial")
    is_new = not kept.exists()
    try:
        if sys.stdin.isatty():
            notify("Reading the text from the terminal. Ctrl-D ends it.")
        with arriving.open("wb") as copy:
            copy.writelines(chunks_of(sys.stdin.buffer, "stdin"))
        if is_new:
            arriving.replace(kept)
        elif arriving.stat().st_size and not filecmp.cmp(arriving, kept, shallow=False):
            raise GptError(
                f"Cannot resume: this is not the text that was piped into {shown(kept)}."
            )
        arriving.unlink(missing_ok=True)
        yield
    finally:
        arriving.unlink(missing_ok=True)
        if is_new and not keep_if_exists.exists():
            kept.unlink(missing_ok=True)
