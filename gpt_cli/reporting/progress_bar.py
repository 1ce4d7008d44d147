"""The progress bar. Its clock ticks even while a slow step or an evaluation runs."""

from contextlib import suppress

from tqdm import tqdm

from gpt_cli.clock import Clock

FORMAT = "{percentage:3.0f}%|{bar}| step {n}/{total}{postfix} [{elapsed}, {remaining} left]"


class ProgressBar:
    def __init__(self, step: int, steps: int, clock: Clock) -> None:
        self._bar = tqdm(
            total=steps, initial=step, bar_format=FORMAT, dynamic_ncols=True, smoothing=0.05,
            miniters=1, leave=False, disable=None,
        )  # fmt: skip
        self._clock, self._val_text = clock, ""
        clock.on_tick.append(self._refresh)

    def move_to(self, step: int, steps: int) -> None:
        self._bar.total = steps
        self._bar.update(step - self._bar.n)

    def show(self, figures: dict[str, float]) -> None:
        if "loss/val" in figures:
            self._val_text = f", val {figures['loss/val']:.3f}"
        if "loss/train" in figures:
            speed = tqdm.format_sizeof(figures["speed/characters_per_second"])
            status = f"loss {figures['loss/train']:.3f}{self._val_text}, {speed} chars/s"
            self._bar.set_postfix_str(status, refresh=False)

    def close(self) -> None:
        self._clock.on_tick.remove(self._refresh)
        self._bar.close()

    def _refresh(self) -> None:
        with suppress(OSError, ValueError):  # the terminal has gone
            self._bar.refresh()
