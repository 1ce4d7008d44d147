"""The training loop."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from gpt_cli.clock import Clock
from gpt_cli.device import autocast
from gpt_cli.errors import Diverged, GptError
from gpt_cli.inference.evaluation import window_losses
from gpt_cli.inference.probes import sees_the_future
from gpt_cli.kernels.inference_copy import fast_copy
from gpt_cli.model.gpt import GPT
from gpt_cli.reporting.reporter import Reporter
from gpt_cli.runs.checkpoint import Progress
from gpt_cli.runs.metrics import append_row
from gpt_cli.runs.writer import RunWriter
from gpt_cli.training.decision import Decision
from gpt_cli.training.schedule import lr_factor
from gpt_cli.training.signals import StopRequest
from gpt_cli.training.step import Trainer

LOG_INTERVAL = 10  # in steps; losses stay on the device until they are logged
SAVE_SECONDS = 45
# The step of the first causality check. By then a leak from future characters shows, and little
# time has been lost.
FIRST_PROBE = 20


@dataclass
class Loop:
    decision: Decision
    trainer: Trainer
    progress: Progress
    writer: RunWriter
    reporter: Reporter
    clock: Clock

    def __post_init__(self) -> None:
        self.config, self.ranks = self.decision.config, self.trainer.ranks
        self._unlogged: list[Tensor] = []  # [loss, gradient norm] of each step
        self._characters = 0

    def run(self, stop: StopRequest) -> int:
        """Trains to the end, or until a signal comes. Returns that signal's number, or 0."""
        progress, batches = self.progress, self.decision.batches
        self._logged_at = self._saved_at = self.clock.now()
        self.trainer.model.train()
        if progress.step >= self.config.train.steps:
            self._record(evaluate=True, save=True)
        while progress.step < self.config.train.steps:
            batch = batches.at(progress.step)
            factor = lr_factor(progress.step, self.config.train.steps, self.config.optim)
            self._unlogged.append(self.trainer.step(batch, progress.step, factor))
            self._characters += batch.characters
            self._lr = factor * self.config.optim.lr
            progress.step += 1
            progress.epochs += batch.characters / batches.split_size

            signal, save = self._agree(stop)
            self.reporter.stepped(progress.step, self.config.train.steps)
            final = progress.step == self.config.train.steps
            due = progress.step % self.config.train.eval_interval == 0
            evaluate = final or due or progress.step == self.config.train.first_eval
            save = save or final or bool(signal)
            if evaluate or save or progress.step % LOG_INTERVAL == 0:
                self._record(evaluate, save)
            if signal and not final:
                return signal
        return 0

    def _agree(self, stop: StopRequest) -> tuple[int, bool]:
        """Returns the stop signal (or 0) and whether to save, which all ranks agree on.

        Under a time budget, it also revises the total number of steps, identically on every rank.
        """
        step, planned = self.progress.step, self.config.train.steps
        interval, now = self.config.train.checkpoint_interval, self.clock.now()
        due = step % interval == 0 if interval else now > self._saved_at + SAVE_SECONDS
        steps = planned if self.ranks.is_leader else 0
        if self.decision.budget and self.ranks.is_leader:
            trained = self.progress.seconds + now - self._logged_at
            steps = self.decision.budget.revise(step, planned, trained)
        signal, save, steps = self.ranks.highest(stop.signal_number, due, steps)
        if steps != planned:
            self.config = self.config.with_steps(steps)
            if self.config.optim.is_cooling(step, planned) and not self.config.optim.rewarm_at:
                change = f"at step {step:,}, changed from {planned:,} steps to end on time"
                self.writer.provenance.changes.append(change)
        return signal, bool(save)

    def _record(self, evaluate: bool, save: bool) -> None:
        """Logs the steps since the last log, and evaluates and saves the model if asked to."""
        progress = self.progress
        figures = self._figures() if self._unlogged else {}
        self.trainer.model.eval()
        # Nothing is written until it is known to be sound, so the last good files stay.
        self._check_finite(*figures.values(), weights=evaluate or save)
        progress.val_loss = None
        if evaluate or save:
            self.trainer.leave_out(None)
        if evaluate or progress.step == FIRST_PROBE:
            self._check_causal()
        try:
            if evaluate:
                progress.val_loss = self._validation_loss(self.trainer.model)
        except (RuntimeError, MemoryError):
            # Save the steps so far. A resumed run will evaluate them.
            if self.ranks.is_leader:
                self._write(figures, save=True)
            raise
        self._check_finite(progress.val_loss or 0, weights=False)
        self.ranks.on_leader(lambda: self._write(figures, save))
        self.reporter.evaluated(self.config, progress, self.writer.best_loss)
        self.trainer.model.train()
        self._logged_at = self.clock.now()
        self._saved_at = self._logged_at if save else self._saved_at

    def _write(self, figures: dict[str, float], save: bool) -> None:
        """Writes the metrics, the best checkpoint if the loss improved, and the last if `save`."""
        progress = self.progress
        row = {"step": progress.step, "seconds": round(progress.seconds, 3)}
        row |= {"epochs": round(progress.epochs, 3)}
        losses = {"train_loss": figures.get("loss/train")}
        if progress.val_loss is not None:
            losses["val_loss"] = figures["loss/val"] = progress.val_loss
        try:  # The metrics go first, so that a killed run never has a saved step without them.
            append_row(self.writer.folder, row | losses)
            self.reporter.logged(progress.step, figures, self.trainer.unused or [])
        finally:
            self.writer.save_if_best(self.config, progress)
            if save:
                self.writer.save_last(self.config, progress, self.trainer.state)

    def _figures(self) -> dict[str, float]:
        """Returns the metrics of the steps since the last log, by TensorBoard tag.

        The loss and gradient norm are means. This also adds the steps' time to `progress.seconds`,
        and starts a new logging interval.
        """
        means = self.ranks.sum(*torch.stack(self._unlogged).mean(0).tolist())
        seconds = max(self.clock.now() - self._logged_at, 1e-6)
        self.progress.seconds += seconds
        figures = {
            "loss/train": means[0] / self.ranks.size,
            "optim/gradient_norm": means[1] / self.ranks.size,
            "optim/learning_rate": self._lr,
            "speed/characters_per_second": self._characters / seconds,
        }
        self._unlogged, self._characters = [], 0
        return figures

    def _validation_loss(self, model: GPT) -> float:
        validation = self.decision.validation
        ours = validation[self.ranks.rank :: self.ranks.size]
        with autocast(self.trainer.device, self.trainer.precision):
            losses = window_losses(fast_copy(model), ours)
        return self.ranks.sum(float(losses.sum()))[0] / validation.characters

    def _check_finite(self, *figures: float, weights: bool) -> None:
        if not all(map(math.isfinite, figures)) or (
            weights and not self.trainer.weights_are_finite()
        ):
            raise Diverged(
                f"Training diverged by step {self.progress.step}: a loss or gradient is not "
                "finite. Earlier checkpoints are untouched.\nLower optim.lr or raise "
                "optim.warmup_steps; with fp16, try train.precision=fp32."
            )

    def _check_causal(self) -> None:
        if sees_the_future(self.trainer.model):
            raise GptError(
                f"Stopped at step {self.progress.step}: the model can see the future. Changing "
                "later characters changed its earlier predictions, so its loss would be false.\n"
                "Look in gpt_cli/model for a layer that mixes positions without a causal mask, "
                'such as a convolution with padding="same".'
            )
