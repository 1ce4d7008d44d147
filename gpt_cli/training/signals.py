"""Turning Ctrl-C and SIGTERM into a request that the loop grants between steps."""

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
        if threading.current_thread() is threading.main_thread():  # only it can have handlers
            for number in SIGNALS:
                if (number.name, signal.getsignal(number)) != ("SIGHUP", signal.SIG_IGN):  # nohup
                    self._previous[number] = signal.signal(number, self._receive)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _receive(self, number: int, _: FrameType | None) -> None:
        if self.signal_number and number == signal.SIGINT:
            raise KeyboardInterrupt  # checkpoints are replaced atomically, so they stay whole
        self.signal_number = number
        with suppress(OSError, ValueError):  # not print: the signal may have interrupted one
            os.write(
                sys.stderr.fileno(), b"\nSaving after this step. Ctrl-C again leaves at once.\n"
            )
