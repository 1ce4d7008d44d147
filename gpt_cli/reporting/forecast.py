"""An early estimate of how long a long run will take."""

from collections.abc import Callable

TRIAL = 3  # The estimate is based on at least this many seconds of training steps.
# The first step is slower than the rest, so it is left out of the estimate. If it takes this many
# seconds or more, it is used anyway, to avoid a long wait for the second.
SLOW_STEP = 30
LONG = 120  # A run with fewer seconds left than this gets no estimate.


class Forecast:
    def __init__(self, step: int, now: Callable[[], float]) -> None:
        self._first, self._now = step, now
        self._since = step, now()
        self._made = False

    def news(self, step: int, steps: int) -> str | None:
        """Returns a message about the time left, at most once and only for a long run.

        Call it after each step. All other calls return None.
        """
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
