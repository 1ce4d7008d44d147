"""Everything that a run displays while it trains. A failure here does not stop training."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from gpt_cli.clock import Clock
from gpt_cli.config.loading import as_yaml
from gpt_cli.config.sampling import Sampling
from gpt_cli.config.schema import Config
from gpt_cli.data.corpus import Corpus
from gpt_cli.device import device_of
from gpt_cli.inference.attention_maps import attention_maps
from gpt_cli.inference.sampling.generation import Generation, preview
from gpt_cli.inference.sampling.sampler import DecodingModel
from gpt_cli.model.gpt import GPT
from gpt_cli.reporting.dashboard import Dashboard
from gpt_cli.reporting.forecast import Forecast
from gpt_cli.reporting.progress_bar import ProgressBar, say
from gpt_cli.reporting.summary import Outcome
from gpt_cli.runs.checkpoint import Progress

PICTURE_SHARE = 0.01  # Samples and attention maps may take about this share of the training time.
MAP_LENGTH = 32  # characters
MAP_ITEMS = 4  # An item can be very short, so the maps show the longest of this many.


class Reporter:
    """Reports on training through the progress bar and TensorBoard.

    It shows nothing until `start` is called, which only rank 0 does.
    """

    def __init__(self, folder: Path, model: GPT, outcome: Outcome, clock: Clock) -> None:
        self.folder, self.model, self.outcome, self.clock = folder, model, outcome, clock
        self._bar: ProgressBar | None = None
        self._dashboard: Dashboard | None = None
        self._said = set[str]()
        self._picture_seconds = 0.0
        self._forecast: Forecast | None = None

    def start(self, config: Config, step: int) -> None:
        with self._optional("TensorBoard"):
            first = step + 1 if step else 0
            self._dashboard = Dashboard(self.folder, first)
            self._dashboard.text(first, "config", as_yaml(config.shareable_settings()))
        with self._optional("The progress bar"):
            self._bar = ProgressBar(step, config.train.steps, self.clock)
        if not config.train.time:
            self._forecast = Forecast(step, self.clock.now)

    def close(self) -> None:
        for part in (self._bar, self._dashboard):
            if part:
                with self._optional("Closing the display"):
                    part.close()

    def stepped(self, step: int, steps: int) -> None:
        if self._bar:
            with self._optional("The progress bar"):
                self._bar.move_to(step, steps)
        if self._forecast and (news := self._forecast.news(step, steps)):
            self._say_once(news)

    def logged(self, step: int, figures: dict[str, float], unused: list[str]) -> None:
        """Shows the metrics in `figures`, which are keyed by TensorBoard tag.

        It also warns once about the `unused` parameters, on which the loss does not depend.
        """
        if self._bar:
            self._bar.show(figures)
        if self._dashboard:
            with self._optional("TensorBoard"):
                self._dashboard.scalars(step, figures)
        if unused:
            self._say_once(f"The loss does not depend on {', '.join(unused)}. Is it ever used?")

    def evaluated(self, config: Config, progress: Progress, best_loss: float) -> None:
        """Logs a sample and attention maps, and at the end the run's results and embeddings."""
        if self._dashboard is None or progress.val_loss is None:
            return
        dashboard, step = self._dashboard, progress.step
        final = step >= config.train.steps
        # Samples and maps are always logged at the first and the last evaluation. In between, they
        # are logged only while they stay within their share of the time.
        if final or self._picture_seconds <= PICTURE_SHARE * progress.seconds:
            started = time.perf_counter()
            self._show_model(dashboard, config, step)
            self._picture_seconds += time.perf_counter() - started
        if final:
            with self._optional("TensorBoard"):
                losses = {"final_val_loss": progress.val_loss, "best_val_loss": best_loss}
                results = {f"result/{name}": loss for name, loss in losses.items()}
                dashboard.hyperparameters(step, config, results)
            with self._optional("The projector"):
                characters = self.outcome.corpus.vocabulary.characters
                dashboard.embeddings(characters, self.model.embedding.characters.weight)

    def _show_model(self, dashboard: Dashboard, config: Config, step: int) -> None:
        with self._optional("Drawing attention maps"):
            # The images show their text and may be shared, so they use generated text and not the
            # training text.
            corpus = self.outcome.corpus
            window = _sample_window(self.model, corpus, config)
            ids = torch.from_numpy(corpus.vocabulary.encode(window)).long()
            maps = attention_maps(self.model, ids[None].to(device_of(self.model)))
            dashboard.attention(step, maps, window)
        if config.train.sample_length:
            with self._optional("Sampling"):
                # If sampling fails, this empty entry keeps the summary from trying again.
                self.outcome.samples[step] = ""
                sample = preview(self.model, self.outcome.corpus, config)
                self.outcome.samples[step] = sample
                dashboard.text(step, "sample", sample)

    @contextmanager
    def _optional(self, what: str) -> Iterator[None]:
        """Turns any error in the block into a notice, so that training continues."""
        try:
            yield
        except Exception as error:
            self._say_once(f"{what} failed, and training goes on: {type(error).__name__}: {error}")

    def _say_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            say(message)


def _sample_window(model: GPT, corpus: Corpus, config: Config) -> str:
    """Returns a short sample as the model saw it, with its category token and opening context."""
    length = min(MAP_LENGTH, config.model.block_size)
    generation = Generation(
        DecodingModel.of(model),
        corpus.vocabulary,
        corpus.categories,
        config.data.format,
        corpus.opening,
        prompt="",
        options=Sampling(length=length, seed=0),
    )
    samples = generation.draw(MAP_ITEMS if generation.mark else 1)
    longest = max(samples, key=lambda sample: len(sample.text))
    window = corpus.vocabulary.decode(generation.context) + longest.text
    if longest.category is not None:
        window = corpus.categories.tokens[corpus.categories.number(longest.category)] + window
    return window[:length]
