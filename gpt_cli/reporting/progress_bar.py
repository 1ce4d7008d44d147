"""The progress bar. Its clock ticks even while a slow step or an evaluation runs."""

import sys
from contextlib import suppress
from typing import Any

from tqdm import tqdm

from gpt_cli.clock import Clock
from gpt_cli.terminal import notify

FORMAT = "{percentage:3.0f}%|{bar}| step {n}/{total}{postfix} [{elapsed}, {remaining} left]"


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
