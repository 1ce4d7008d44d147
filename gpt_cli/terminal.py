"""Printing that users' and generated text cannot abuse, and that cannot end a run."""

import os
import shlex
import subprocess
import sys
from contextlib import suppress

# Control characters, which could move the cursor or retitle a window, are shown as escapes.
ESCAPES = {
    code: f"\\x{code:02x}" for code in [*range(32), *range(127, 160)] if chr(code) not in "\n\t"
}


def harmless(text: str) -> str:
    return text.translate(ESCAPES)


def write_result(text: str) -> None:
    """To stdout: harmless on a terminal, exact in a pipe."""
    sys.stdout.write(harmless(text) if sys.stdout.isatty() else text)
    sys.stdout.flush()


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
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
