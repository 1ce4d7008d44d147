"""Telling early how long a long run will take."""

from collections.abc import Callable

TRIAL = 3  # seconds of steps to judge by
SLOW_STEP = 30  # seconds. A first step is slower than the rest, but after such a one, why wait?
LONG = 120  # seconds


class Forecast:
    def __init__(self, step: int, now: Callable[[], float]) -> None:
        self._first, self._now = step, now
        self._since = step, now()
        self._made = False

    def news(self, step: int, steps: int) -> str | None:
        """To be asked after each step. It answers once at most."""
        done, seconds = step - self._since[0], self._now() - self._since[1]
        if step == self._first + 1 and seconds < SLOW_STEP:
            self._since = step, self._now()
            return None
        if self._made or seconds < TRIAL:
            return None
        self._made = True
        if (left := (steps - step) * seconds / done) < LONG:
            return None
        return (
            f"At this speed, {steps:,} steps will take about {_duration(left)}. Ctrl-C saves the "
            "run at any time; for a shorter one, pass --time 1m."
        )


def _duration(seconds: float) -> str:
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} minutes"
    return f"{seconds / 3600:.1f} hours" if seconds < 48 * 3600 else f"{seconds / 86400:.0f} days"
