"""The training loop: get a batch, take a step, and now and then evaluate, log and save.

`ranks` stands for the processes of the run. Usually there is only one. Under torchrun they all take
the same steps, and the first of them, the leader, writes the files.
"""

import math
from functools import partial

import torch
from torch import Tensor

from gpt_cli.clock import Clock
from gpt_cli.data.batches import Windows
from gpt_cli.device import autocast
from gpt_cli.errors import Diverged, GptError
from gpt_cli.inference.evaluation import window_losses
from gpt_cli.inference.probes import sees_the_future
from gpt_cli.kernels.inference_copy import fast_copy
from gpt_cli.planning.plan import TrainingPlan
from gpt_cli.reporting.reporter import Reporter
from gpt_cli.runs.checkpoint import Progress
from gpt_cli.runs.writer import RunWriter
from gpt_cli.training.schedule import lr_factor
from gpt_cli.training.signals import StopRequest
from gpt_cli.training.step import Trainer
from gpt_cli.training.time_budget import Pacer

LOG_INTERVAL = 10  # in steps. Losses stay on the device until they are logged.
SAVE_SECONDS = 45
# By this step, a model that sees future characters can be detected, and little time has been lost.
FIRST_CAUSALITY_CHECK = 20
ORDINARY_NOISE = 0.02  # nats. Only a validation split of under 2,500 characters has more.

Metrics = dict[str, float]  # by TensorBoard tag


class Loop:
    """Trains a model. It alone changes the run's progress and its number of steps."""

    def __init__(
        self,
        plan: TrainingPlan,
        trainer: Trainer,
        writer: RunWriter,
        reporter: Reporter,
        clock: Clock,
        progress: Progress,
        best_loss: float,
    ) -> None:
        self.plan, self.trainer, self.writer, self.reporter = plan, trainer, writer, reporter
        self.config, self.progress, self.best_loss = plan.config, progress, best_loss
        self.ranks, self.clock = trainer.ranks, clock
        self.pacer = Pacer(plan.budget, plan.config) if plan.budget else None
        self.unlogged: list[Tensor] = []  # [loss, gradient norm] of each step since the last log
        self.unlogged_characters = 0
        self.logged_at = self.saved_at = clock.now()

    def run(self, stop: StopRequest) -> int:
        """Trains to the end, or until a signal comes. Returns that signal's number, or 0."""
        while not self.progress.has_finished(self.config.train.steps):
            # A resumed run may have only its last evaluation left to do.
            if self.progress.step < self.config.train.steps:
                batch = self.plan.batches.at(self.progress.step)
                self.step(batch)

            step, train = self.progress.step, self.config.train
            signal, save_is_due = self.ranks.max(stop.signal_number, self.is_save_due())
            is_final = step >= train.steps
            evaluates = is_final or step % train.eval_interval == 0 or step == train.first_eval
            saves = is_final or bool(signal or save_is_due)
            if not (evaluates or saves or step % LOG_INTERVAL == 0):
                continue

            metrics = self.collect_metrics()
            if evaluates or saves:
                self.check_weights()
            if evaluates or step == FIRST_CAUSALITY_CHECK:
                self.check_causality()
            if evaluates:
                metrics |= self.evaluate(metrics)
            try:  # The log goes first, so that a killed run never has a saved step without it.
                self.ranks.on_leader(partial(self.log, metrics))
            finally:
                self.ranks.on_leader(partial(self.save, saves))
            if evaluates:
                self.reporter.show_model(self.config, self.progress, self.best_loss)
            if signal and not is_final:
                return signal
            self.logged_at = self.clock.now()
        return 0

    def step(self, batch: Windows) -> None:
        """Trains on one batch. Under a time budget, it then revises the number of steps."""
        step, steps = self.progress.step, self.config.train.steps
        self.lr_factor = lr_factor(step, steps, self.config.optim)
        self.unlogged.append(self.trainer.step(batch, step, self.lr_factor))
        self.unlogged_characters += batch.characters
        epochs = self.progress.epochs + batch.characters / len(batch.split)
        self.progress = self.progress.changed(
            step=step + 1, epochs=epochs, evaluated=False, val_loss=None
        )
        if self.pacer:
            self.keep_to_budget(self.pacer)
        self.reporter.show_step(step + 1, self.config.train.steps)

    def evaluate(self, metrics: Metrics) -> Metrics:
        """Measures the validation loss, and notes it in the run's progress."""
        validation = self.plan.validation
        if not validation:
            self.progress = self.progress.changed(evaluated=True)
            return {}
        try:
            with autocast(self.plan.device, self.plan.precision):
                losses = window_losses(fast_copy(self.trainer.model), self.ranks.share(validation))
        except (RuntimeError, MemoryError):
            if self.ranks.is_leader:  # Keep the steps so far. A resumed run will evaluate them.
                self.log(metrics)
                self.save(is_due=True)
            raise
        loss = self.ranks.sum(float(losses.sum()))[0] / validation.characters
        self.check_finite(loss)
        self.progress = self.progress.changed(evaluated=True, val_loss=loss)
        return {"loss/val": loss}

    def log(self, metrics: Metrics) -> None:
        self.writer.append_metrics(self.progress, metrics.get("loss/train"))
        self.reporter.show_metrics(
            self.progress.step, metrics, self.trainer.unused_parameters or []
        )

    def save(self, is_due: bool) -> None:
        """Saves the best checkpoint if the loss has improved, and the last one if it is due."""
        loss = self.progress.val_loss
        # On a tiny validation split an early loss may be the lowest by luck, so there the later
        # weights win unless they are clearly worse. With no validation text, they always win.
        allowance = max(self.progress.noise - ORDINARY_NOISE, 0) / 2
        if self.config.optim.rewarm_at:  # An extended run must really beat its earlier best.
            allowance = 0
        if self.progress.evaluated and (loss is None or loss < self.best_loss + allowance):
            self.writer.save_best(self.config, self.progress)
        if loss is not None:
            self.best_loss = min(self.best_loss, loss)
        if is_due:
            self.writer.save_last(self.config, self.progress, self.trainer.state)
            self.saved_at = self.clock.now()

    def is_save_due(self) -> bool:
        if self.config.train.checkpoint_interval:
            return self.progress.step % self.config.train.checkpoint_interval == 0
        return self.ranks.is_leader and self.clock.now() > self.saved_at + SAVE_SECONDS

    def keep_to_budget(self, pacer: Pacer) -> None:
        """Changes the number of steps so that the run ends on time. The leader's clock decides."""
        step, planned, optim = self.progress.step, self.config.train.steps, self.config.optim
        now = self.clock.now()
        steps = pacer.revise(step, planned, now, self.progress.seconds + now - self.logged_at)
        (steps,) = self.ranks.max(steps if self.ranks.is_leader else 0)
        if steps != planned:
            self.config = self.config.with_steps(steps)
            # Once the learning rate has begun to fall, a repeat would no longer be the same run.
            if optim.is_cooling(step, planned) and not optim.rewarm_at:
                change = f"at step {step:,}, changed from {planned:,} steps to end on time"
                self.writer.note_change(change)

    def collect_metrics(self) -> Metrics:
        """Returns the means of the steps since the last log, and adds up the time they took."""
        if not self.unlogged:
            return {}
        loss, gradient_norm = self.ranks.sum(*torch.stack(self.unlogged).mean(0).tolist())
        self.check_finite(loss + gradient_norm)
        seconds = max(self.clock.now() - self.logged_at, 1e-6)
        self.progress = self.progress.changed(seconds=self.progress.seconds + seconds)
        metrics = {
            "loss/train": loss / self.ranks.size,
            "optim/gradient_norm": gradient_norm / self.ranks.size,
            "optim/learning_rate": self.lr_factor * self.config.optim.lr,
            "speed/characters_per_second": self.unlogged_characters / seconds,
        }
        self.unlogged, self.unlogged_characters = [], 0
        return metrics

    def check_weights(self) -> None:
        """Stops a run that has diverged, before its weights can replace a good checkpoint."""
        model = self.trainer.model_for_evaluation()
        self.check_finite(float(torch.stack([p.detach().sum() for p in model.parameters()]).sum()))

    def check_causality(self) -> None:
        if sees_the_future(self.trainer.model_for_evaluation()):
            raise GptError(
                f"Stopped at step {self.progress.step}: the model can see the future. Changing "
                "later characters changed its earlier predictions, so its loss would be false.\n"
                "Look in gpt_cli/model for a layer that mixes positions without a causal mask, "
                'such as a convolution with padding="same".'
            )

    def check_finite(self, value: float) -> None:
        if not math.isfinite(value):
            raise Diverged(
                f"Training diverged by step {self.progress.step}: a loss or gradient is not "
                "finite. Earlier checkpoints are untouched.\nLower optim.lr or raise "
                "optim.warmup_steps; with fp16, try train.precision=fp32."
            )
