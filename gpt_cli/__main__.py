"""Starts the `gpt` command.

This module must load quickly, because Ctrl-C prints a traceback until `main` runs.
"""

import os
import signal
import sys
from types import FrameType


def main() -> None:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _interrupt)
    # An ASCII locale would garble paths and prompts, so restart Python in UTF-8 mode.
    if sys.getfilesystemencoding() == "ascii":
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    try:
        from gpt_cli.cli.app import run_command

        run_command()
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def _interrupt(number: int, frame: FrameType | None) -> None:
    """Handles Ctrl-C by raising KeyboardInterrupt, or by exiting at once during an import.

    A library that is interrupted while it is being imported can fail with unrelated errors.
    """
    while frame:
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            os._exit(128 + number)
        frame = frame.f_back
    raise KeyboardInterrupt


if __name__ == "__main__":
    main()
