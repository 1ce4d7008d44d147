"""The time that this process has been running, without the time that it was paused."""

import threading
import time
from collections.abc import Callable
from typing import Self

TICK, PAUSE = 0.25, 1.0  # seconds


class Clock:
    """A thread looks at it several times a second. So a long gap means Ctrl-Z, or a closed lid."""

    def __init__(self) -> None:
        self.on_tick: list[Callable[[], object]] = []
        self._seconds, self._seen_at = 0.0, time.monotonic()
        self._lock, self._stopped = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._tick, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        self._thread.join()

    def now(self) -> float:
        with self._lock:
            gap = time.monotonic() - self._seen_at
            self._seen_at += gap
            self._seconds += gap if gap < PAUSE else TICK
            return self._seconds

    def _tick(self) -> None:
        while not self._stopped.wait(TICK):
            self.now()
            for listener in list(self.on_tick):
                listener()
