"""Writes to the terminal with control characters escaped, and survives a closed pipe.

Neither a user's text nor generated text can control the terminal, and a notice that cannot be
printed does not end a run.
"""

import errno
import json
import os
import re
import shlex
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

# Control characters, which could move the cursor or retitle a window, are shown as escapes.
ESCAPES = {
    code: f"\\x{code:02x}" for code in [*range(32), *range(127, 160)] if chr(code) not in "\n\t"
}


def escape_controls(text: str) -> str:
    """Returns the text with control characters escaped, except for newlines and tabs."""
    return text.translate(ESCAPES)


def join_first(names: Sequence[str], most: int) -> str:
    """Joins the first `most` names with commas, and says how many more there are."""
    first = ", ".join(names[:most])
    return f"{first} and {len(names) - most:,} more" if len(names) > most else first


def write_result(text: str) -> None:
    """Writes text to stdout, escaping control characters on a terminal but not in a pipe."""
    sys.stdout.write(escape_controls(text) if sys.stdout.isatty() else text)
    sys.stdout.flush()


def print_lines(*lines: str) -> None:
    write_result("\n".join(lines) + "\n")


def print_json(value: object) -> None:
    # The JSON is ASCII only, so it is the same on a terminal as in a pipe.
    print_lines(json.dumps(value))


@contextmanager
def ignore_closed_pipe() -> Iterator[None]:
    """Ends the block quietly if the reader closes the pipe, as in `gpt sample | head`.

    Windows reports a closed pipe as EINVAL instead of `BrokenPipeError`.
    """
    try:
        yield
    except OSError as error:
        on_windows = os.name == "nt" and error.errno == errno.EINVAL and error.filename is None
        if not (isinstance(error, BrokenPipeError) or on_windows):
            raise


def notify(message: str) -> None:
    """Writes a message to stderr, and does nothing if stderr is closed."""
    with suppress(OSError, ValueError, AttributeError):
        sys.stderr.write(escape_controls(message) + "\n")
        sys.stderr.flush()


def show_path(path: str | os.PathLike[str]) -> str:
    """Returns a path for display, relative to the working folder if it is inside that folder."""
    return os.fspath(path).removeprefix(os.path.join(os.getcwd(), ""))  # noqa: PTH109, PTH118


def name_files(files: Iterable[object], most: int = 8) -> str:
    """Lists the first `most` files for a message."""
    return join_first([show_path(str(file)) for file in files], most)


def command(*words: str | os.PathLike[str]) -> str:
    """Returns the words as a quoted command line that is ready to paste into a shell."""
    return quoted([show_path(word) for word in words])


def quoted(words: list[str]) -> str:
    return " ".join(map(_quote_for_windows, words)) if os.name == "nt" else shlex.join(words)


def _quote_for_windows(word: str) -> str:
    """Quotes one word for a Windows shell.

    Double quotes work in both cmd and PowerShell. A word that they cannot protect gets single
    quotes, which work only in PowerShell.
    """
    if re.fullmatch(r"[\w.\\/:=+-]+", word):
        return word
    if re.search(r'["“”„$`%\n]|\\$', word):
        return "'" + re.sub("(['‘’‚‛])", r"\1\1", word) + "'"
    return f'"{word}"'
