"""Saving piped text in the run folder, so that the run can be resumed."""

import filecmp
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpt_cli.config.loading import Request
from gpt_cli.config.schema import STDIN
from gpt_cli.data.reading.file import CHUNK_BYTES, MAX_BYTES, too_large
from gpt_cli.errors import GptError
from gpt_cli.terminal import notify, shown

KEPT = "stdin.txt"


def placed(request: Request, folder: Path) -> Request:
    """Returns the request with stdin replaced by the path of its copy in the run folder."""
    asked, kept = request.asked("data.path"), str(folder / KEPT)
    if isinstance(asked, list) and STDIN in asked:
        return request.with_flags({"data.path": [kept if p == STDIN else p for p in asked]})
    return request.with_flags({"data.path": kept}) if asked == STDIN else request


@contextmanager
def keeping_stdin(folder: Path, begun: Path) -> Iterator[None]:
    """Copies stdin into the folder, or checks it against the copy that is already there.

    A new copy is deleted on exit unless the file `begun` exists, which shows that work has started.
    """
    kept, arriving = folder / KEPT, folder / f".{KEPT}.partial"
    is_new = not kept.exists()
    try:
        if sys.stdin.isatty():
            notify("Reading the text from the terminal. Ctrl-D ends it.")
        with arriving.open("wb") as copy:
            while chunk := sys.stdin.buffer.read(CHUNK_BYTES):
                if copy.tell() + copy.write(chunk) > MAX_BYTES:
                    raise too_large("stdin")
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
        if is_new and not begun.exists():
            kept.unlink(missing_ok=True)
