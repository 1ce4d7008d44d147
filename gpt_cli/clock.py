"""Measures how long a run has taken, so that a pause does not use up its time limit."""

import threading
import time
from collections.abc import Callable
from typing import Self

TICK = 0.25  # the seconds between two readings
PAUSE = 1.0  # A gap of this many seconds, or more, means that the process was suspended.


class Clock:
    """Measures elapsed time, and leaves out the time during which the process was suspended.

    A thread reads the clock several times a second, so a long gap between two readings means that
    the process was suspended, for example by Ctrl-Z or by closing a laptop.
    """

    def __init__(self) -> None:
        self.on_tick: list[Callable[[], object]] = []  # The thread calls these after each reading.
        self._seconds = 0.0
        self._last_reading = time.monotonic()
        self._lock = threading.Lock()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._tick, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        self._thread.join()

    def now(self) -> float:
        with self._lock:
            gap = time.monotonic() - self._last_reading
            self._last_reading += gap
            self._seconds += gap if gap < PAUSE else TICK
            return self._seconds

    def _tick(self) -> None:
        while not self._stopped.wait(TICK):
            self.now()
            for listener in list(self.on_tick):
                listener()
