"""Displays a run's progress while it trains. A failure to display does not stop training."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpt_cli.clock import Clock
from gpt_cli.config.loading import as_yaml
from gpt_cli.config.schema import Config
from gpt_cli.data.tokenizer import Tokenizer
from gpt_cli.model.gpt import GPT
from gpt_cli.reporting.dashboard import Dashboard
from gpt_cli.reporting.preview import preview_attention, preview_text
from gpt_cli.reporting.progress_bar import Forecast, ProgressBar, notify_above_bar
from gpt_cli.runs.checkpoint import Progress

PREVIEW_SHARE = 0.01  # Samples and attention maps may take about this share of the training time.


class Reporter:
    """Reports on training through the progress bar and TensorBoard.

    It shows nothing until `start` is called. If a run has several processes, only one calls it.
    """

    def __init__(
        self, folder: Path, model: GPT, tokenizer: Tokenizer, clock: Clock, writes_embeddings: bool
    ) -> None:
        self.folder, self.model, self.tokenizer, self.clock = folder, model, tokenizer, clock
        self.writes_embeddings = writes_embeddings
        self.samples: dict[int, str] = {}  # by step
        self._bar: ProgressBar | None = None
        self._dashboard: Dashboard | None = None
        self._said = set[str]()
        self._preview_seconds = 0.0
        self._forecast: Forecast | None = None

    def start(self, config: Config, step: int) -> None:
        with self._may_fail("TensorBoard"):
            first = step + 1 if step else 0
            self._dashboard = Dashboard(self.folder, first)
            self._dashboard.text(first, "config", as_yaml(config.shareable_settings()))
        with self._may_fail("The progress bar"):
            self._bar = ProgressBar(step, config.train.steps, self.clock)
        if not config.train.time:
            self._forecast = Forecast(step, self.clock.now)

    def close(self) -> None:
        for part in (self._bar, self._dashboard):
            if part:
                with self._may_fail("Closing the display"):
                    part.close()

    def show_step(self, step: int, steps: int) -> None:
        if self._bar:
            with self._may_fail("The progress bar"):
                self._bar.move_to(step, steps)
        if self._forecast and (message := self._forecast.message_after(step, steps)):
            self._say_once(message)

    def show_metrics(self, step: int, metrics: dict[str, float], unused: list[str]) -> None:
        """Shows metrics such as "loss/train", and warns once about any `unused` parameters."""
        if self._bar:
            self._bar.show(metrics)
        if self._dashboard:
            with self._may_fail("TensorBoard"):
                self._dashboard.scalars(step, metrics)
        if unused:
            self._say_once(f"The loss does not depend on {', '.join(unused)}. Is it ever used?")

    def show_model(self, config: Config, progress: Progress, best_loss: float) -> None:
        """Logs a sample and attention maps, and at the end the run's results and embeddings."""
        if self._dashboard is None:
            return
        dashboard, step = self._dashboard, progress.step
        final = step >= config.train.steps
        # Samples and maps are always logged at the first and the last evaluation. In between, they
        # are logged only while they stay within their share of the time.
        if final or self._preview_seconds <= PREVIEW_SHARE * progress.seconds:
            started = time.perf_counter()
            self._show_samples(dashboard, config, step)
            self._preview_seconds += time.perf_counter() - started
        if final:
            with self._may_fail("TensorBoard"):
                results = {}
                if progress.val_loss is not None:
                    results["result/final_val_loss"] = progress.val_loss
                    results["result/best_val_loss"] = best_loss
                dashboard.hyperparameters(step, config, results)
        if final and self.writes_embeddings:
            with self._may_fail("The projector"):
                characters = self.tokenizer.vocabulary.characters
                dashboard.embeddings(characters, self.model.embedding.characters.weight)

    def _show_samples(self, dashboard: Dashboard, config: Config, step: int) -> None:
        with self._may_fail("Drawing attention maps"):
            dashboard.attention(step, *preview_attention(self.model, self.tokenizer))
        if config.train.sample_length:
            with self._may_fail("Sampling"):
                # If sampling fails, this empty entry keeps the summary from trying again.
                self.samples[step] = ""
                sample = preview_text(self.model, self.tokenizer, config.train.sample_length)
                self.samples[step] = sample
                dashboard.text(step, "sample", sample)

    @contextmanager
    def _may_fail(self, what: str) -> Iterator[None]:
        """Turns any error in the block into a notice, so that training continues."""
        try:
            yield
        except Exception as error:
            self._say_once(f"{what} failed, and training goes on: {type(error).__name__}: {error}")

    def _say_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            notify_above_bar(message)
