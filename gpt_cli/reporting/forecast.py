"""An early estimate of how long a long run will take."""

from collections.abc import Callable

TRIAL = 3  # The estimate is based on at least this many seconds of training steps.
# The first step is slower than the rest, so it is left out of the estimate. If it takes this many
# seconds or more, it is used anyway, to avoid a long wait for the second.
SLOW_STEP = 30
LONG = 120  # A run with fewer seconds left than this gets no estimate.


class Forecast:
    def __init__(self, step: int, now: Callable[[], float]) -> None:
        self._first_step, self._now = step, now
        self._timed_from = step, now()
        self._is_done = False

    def news(self, step: int, steps: int) -> str | None:
        """Takes note of a step. Once in a long run, it returns a message about the time left."""
        done, seconds = step - self._timed_from[0], self._now() - self._timed_from[1]
        if step == self._first_step + 1 and seconds < SLOW_STEP:
            self._timed_from = step, self._now()
            return None
        if self._is_done or seconds < TRIAL:
            return None
        self._is_done = True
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
