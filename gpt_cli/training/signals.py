"""Turns Ctrl-C and SIGTERM into a request to stop, which the loop checks between steps."""

import os
import signal
import sys
import threading
from contextlib import suppress
from types import FrameType
from typing import Any, Self

SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
]


class StopRequest:
    def __init__(self) -> None:
        self.signal_number = 0
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        # Only the main thread can set signal handlers.
        if threading.current_thread() is threading.main_thread():
            for number in SIGNALS:
                # Under nohup, SIGHUP is ignored and must stay so.
                if (number.name, signal.getsignal(number)) != ("SIGHUP", signal.SIG_IGN):
                    self._previous[number] = signal.signal(number, self._receive)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _receive(self, number: int, _: FrameType | None) -> None:
        if self.signal_number and number == signal.SIGINT:
            raise KeyboardInterrupt  # A second Ctrl-C is safe, as saving a checkpoint is atomic.
        self.signal_number = number
        # This avoids `print`, because the signal may have interrupted a call to it.
        with suppress(OSError, ValueError):
            os.write(
                sys.stderr.fileno(), b"\nSaving after this step. Ctrl-C again leaves at once.\n"
            )
