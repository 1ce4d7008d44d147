"""Printing that users' and generated text cannot abuse, and that cannot end a run."""

import errno
import os
import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

# Control characters, which could move the cursor or retitle a window, are shown as escapes.
ESCAPES = {
    code: f"\\x{code:02x}" for code in [*range(32), *range(127, 160)] if chr(code) not in "\n\t"
}


def harmless(text: str) -> str:
    return text.translate(ESCAPES)


def some_of(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if names[most:] else "")


def write_result(text: str) -> None:
    """To stdout: harmless on a terminal, exact in a pipe."""
    sys.stdout.write(harmless(text) if sys.stdout.isatty() else text)
    sys.stdout.flush()


@contextmanager
def until_the_reader_leaves() -> Iterator[None]:
    """`gpt sample | head` has had all it wants. Windows tells of that in its own way."""
    try:
        yield
    except OSError as error:
        on_windows = os.name == "nt" and error.errno == errno.EINVAL and error.filename is None
        if not (isinstance(error, BrokenPipeError) or on_windows):
            raise


def notify(message: str) -> None:
    """To stderr, if anyone is still listening."""
    with suppress(OSError, ValueError, AttributeError):
        sys.stderr.write(harmless(message) + "\n")
        sys.stderr.flush()


def shown(path: str | os.PathLike[str]) -> str:
    """A path as short as it can be from the working folder."""
    return os.fspath(path).removeprefix(os.path.join(os.getcwd(), ""))  # noqa: PTH109, PTH118


def command(*words: str | os.PathLike[str]) -> str:
    """A command line that is ready to paste."""
    return quoted([shown(word) for word in words])


def quoted(words: list[str]) -> str:
    return " ".join(map(_for_windows, words)) if os.name == "nt" else shlex.join(words)


def _for_windows(word: str) -> str:
    """Double quotes serve both cmd and PowerShell. What they cannot hold is for PowerShell."""
    if re.fullmatch(r"[\w.\\/:=+-]+", word):
        return word
    if re.search(r'["“”„$`%\n]|\\$', word):
        return "'" + re.sub("(['‘’‚‛])", r"\1\1", word) + "'"
    return f'"{word}"'
