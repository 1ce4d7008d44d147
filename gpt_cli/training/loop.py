"""The training loop."""

import math
import time
from dataclasses import dataclass

import torch
from torch import Tensor

from gpt_cli.checkpoint import Progress
from gpt_cli.data.batches import Batches, Windows
from gpt_cli.device import autocast
from gpt_cli.errors import GptError
from gpt_cli.inference.evaluation import window_losses
from gpt_cli.training.recorder import Recorder
from gpt_cli.training.schedule import Pacer, rate_factor
from gpt_cli.training.signals import StopRequest
from gpt_cli.training.trainer import Trainer

LOG_INTERVAL = 10  # steps. Between logs, the host never waits for a GPU.
SAVE_SECONDS = 45


@dataclass
class Loop:
    trainer: Trainer
    batches: Batches
    validation: Windows
    recorder: Recorder
    progress: Progress
    pacer: Pacer | None

    def __post_init__(self) -> None:
        self.config, self.ranks = self.trainer.config, self.trainer.ranks
        self.steps = self.config.train.steps
        self._unlogged: list[Tensor] = []  # [loss, gradient norm] of each step
        self._characters = 0

    def run(self, stop: StopRequest) -> int:
        """Trains to the end, or until a signal comes. Returns that signal's number, or 0."""
        train, progress = self.config.train, self.progress
        self._logged_at = self._saved_at = time.monotonic()
        if not self.steps:
            self._record(evaluate=True, save=True)
        while progress.step < self.steps:
            batch = self.batches.at(progress.step)
            self._unlogged.append(self.trainer.step(batch, progress.step, self._rate_factor()))
            self._characters += batch.characters
            progress.step += 1
            progress.epochs += batch.characters / self.batches.split_size

            signal, save, self.steps = self._agree(stop)
            final = progress.step == self.steps
            evaluate = final or progress.step % train.eval_interval == 0
            save = save or final or bool(signal)
            if evaluate or save or progress.step % LOG_INTERVAL == 0:
                self._record(evaluate, save)
            if signal and not final:
                return signal
        return 0

    def _rate_factor(self, back: int = 0) -> float:
        return rate_factor(self.progress.step - back, self.steps, self.config.optim)

    def _agree(self, stop: StopRequest) -> tuple[int, bool, int]:
        """Whether to stop, whether to save, and how many steps to take: alike on every rank."""
        step, steps = self.progress.step, self.steps
        interval = self.config.train.checkpoint_interval
        due = step % interval == 0 if interval else time.monotonic() > self._saved_at + SAVE_SECONDS
        if self.pacer and self.ranks.leads:
            trained = self.progress.seconds + time.monotonic() - self._logged_at
            steps = self.pacer.revise(step, steps, trained)
        signal, save, steps = self.ranks.highest(stop.signal_number, due, steps * self.ranks.leads)
        return signal, bool(save), steps

    def _record(self, evaluate: bool, save: bool) -> None:
        progress = self.progress
        figures = self._figures() if self._unlogged else {}
        self.trainer.model.eval()
        progress.val_loss = self._validation_loss() if evaluate else None
        # Nothing is written until it is known to be sound, so the last good files stay.
        sound = all(map(math.isfinite, [*figures.values(), progress.val_loss or 0]))
        if not sound or ((evaluate or save) and not self.trainer.weights_are_finite()):
            raise GptError(
                f"Training diverged by step {progress.step}: a loss or gradient is not finite. "
                "Earlier checkpoints are untouched.\nLower optim.lr or raise optim.warmup_steps; "
                "with fp16, try train.precision=fp32."
            )

        def write() -> None:
            self.recorder.log(progress, self.steps, figures)
            if progress.val_loss is not None:
                self.recorder.evaluated(progress, progress.val_loss, progress.step == self.steps)
            if save:
                self.recorder.save_last(progress)

        self.ranks.on_leader(write)
        self.trainer.model.train()
        self._logged_at = time.monotonic()
        self._saved_at = self._logged_at if save else self._saved_at

    def _figures(self) -> dict[str, float]:
        """Means over the steps since the last log, by TensorBoard tag."""
        means = self.ranks.sum(*torch.stack(self._unlogged).mean(0).tolist())
        seconds = max(time.monotonic() - self._logged_at, 1e-6)
        self.progress.seconds += seconds
        figures = {
            "loss/train": means[0] / self.ranks.size,
            "optim/gradient_norm": means[1] / self.ranks.size,
            "optim/learning_rate": self.config.optim.lr * self._rate_factor(back=1),
            "speed/characters_per_second": self._characters / seconds,
        }
        self._unlogged, self._characters = [], 0
        return figures

    def _validation_loss(self) -> float:
        ours = self.validation[self.ranks.rank :: self.ranks.size]
        with autocast(self.trainer.device, self.trainer.precision):
            losses = window_losses(self.trainer.model, ours)
        return self.ranks.sum(float(losses.sum()))[0] / self.validation.characters
