"""Shows how far a run has come, and how long the rest will take."""

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from tqdm import tqdm

from gpt_cli.clock import Clock
from gpt_cli.terminal import notify

FORMAT = "{percentage:3.0f}%|{bar}| step {n}/{total}{postfix} [{elapsed}, {remaining} left]"
FORECAST_AFTER = 3  # A forecast is based on at least this many seconds of training steps.
LONG_RUN = 120  # A run with fewer seconds left than this gets no forecast.
SLOW_STEP = 30  # seconds


def live_bar(**options: Any) -> "tqdm[Any]":
    """Returns a progress bar that is shown only in a terminal or a notebook.

    A notebook is not a terminal, but it can redraw a line all the same.
    """
    if type(sys.stderr).__module__.startswith("ipykernel"):
        return tqdm(ncols=100, **options)
    return tqdm(dynamic_ncols=True, leave=False, disable=None, **options)


def notify_above_bar(message: str) -> None:
    """Prints a notice to stderr without garbling any progress bar."""
    with suppress(OSError, ValueError), tqdm.external_write_mode(sys.stderr):
        notify(message)


class ProgressBar:
    """Shows the steps as a bar, whose clock ticks even during a slow step or an evaluation."""

    def __init__(self, step: int, steps: int, clock: Clock) -> None:
        self._bar = live_bar(
            total=steps, initial=step, bar_format=FORMAT, smoothing=0.05, miniters=1
        )
        self._clock, self._val_text = clock, ""
        clock.on_tick.append(self._refresh)

    def move_to(self, step: int, steps: int) -> None:
        self._bar.total = steps
        self._bar.update(step - self._bar.n)

    def show(self, metrics: dict[str, float]) -> None:
        if "loss/val" in metrics:
            self._val_text = f", val {metrics['loss/val']:.3f}"
        if "loss/train" in metrics:
            speed = tqdm.format_sizeof(metrics["speed/characters_per_second"])
            status = f"loss {metrics['loss/train']:.3f}{self._val_text}, {speed} chars/s"
            self._bar.set_postfix_str(status, refresh=False)

    def close(self) -> None:
        self._clock.on_tick.remove(self._refresh)
        self._bar.close()

    def _refresh(self) -> None:
        with suppress(OSError, ValueError):  # The terminal may have been closed.
            self._bar.refresh()


class Forecast:
    """Tells the user early that a run will take long, even where no progress bar is shown."""

    def __init__(self, step: int, now: Callable[[], float]) -> None:
        self._first_step, self._now = step, now
        self._from_step, self._from_time = step, now()
        self._is_done = False

    def message_after(self, step: int, steps: int) -> str | None:
        """Takes note of a step. Once in a long run, it returns a message about the time left."""
        seconds = self._now() - self._from_time
        # The first step is slower than the rest, so it is left out, unless it took very long.
        if step == self._first_step + 1 and seconds < SLOW_STEP:
            self._from_step, self._from_time = step, self._now()
            return None
        if self._is_done or seconds < FORECAST_AFTER:
            return None
        self._is_done = True
        left = (steps - step) * seconds / (step - self._from_step)
        if left < LONG_RUN:
            return None
        return (
            f"At this speed, {steps:,} steps will take about {_duration(left)}. Ctrl-C saves the "
            "run at any time; for a shorter one, pass --time 1m."
        )


def _duration(seconds: float) -> str:
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} minutes"
    return f"{seconds / 3600:.1f} hours" if seconds < 48 * 3600 else f"{seconds / 86400:.0f} days"
