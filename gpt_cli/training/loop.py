"""The training loop gets a batch, takes a step, and now and then evaluates, logs and saves.

`ranks` stands for the processes of the run. Usually there is only one. Under torchrun they all take
the same steps, and the first of them, the leader, writes the files.
"""

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager

import torch
from torch import Tensor

from gpt_cli.clock import Clock
from gpt_cli.data.batches import Windows
from gpt_cli.device import autocast
from gpt_cli.errors import Diverged, GptError, Interrupted
from gpt_cli.inference.evaluation import window_losses
from gpt_cli.inference.probes import sees_the_future
from gpt_cli.kernels.install import fast_copy
from gpt_cli.planning.initial_state import InitialState
from gpt_cli.planning.plan import TrainingPlan
from gpt_cli.reporting.reporter import Reporter
from gpt_cli.runs.metadata import CONFIG
from gpt_cli.runs.writer import RunWriter
from gpt_cli.terminal import command
from gpt_cli.training.schedule import lr_factor
from gpt_cli.training.signals import StopRequest
from gpt_cli.training.time_budget import Pacer

LOG_INTERVAL = 10  # This is in steps. Losses stay on the device until they are logged.
SAVE_SECONDS = 45
# By this step, a model that sees future characters can be detected, and little time has been lost.
FIRST_CAUSALITY_CHECK = 20


class Loop:
    """Trains a model. No other code changes the run's progress or its number of steps meanwhile."""

    def __init__(self, plan: TrainingPlan, state: InitialState, clock: Clock) -> None:
        self.plan, self.config, self.clock = plan, plan.config, clock
        self.trainer, self.progress, self.best_loss = state.trainer, state.progress, state.best_loss
        self.ranks, self.folder = self.trainer.ranks, plan.start.folder
        model, corpus = self.trainer.model, plan.text.corpus
        self.writer = RunWriter(self.folder, model, corpus, plan.metadata, plan.provenance)
        writes_embeddings = plan.start.request.sweep is None
        self.reporter = Reporter(self.folder, model, corpus.tokenizer, clock, writes_embeddings)
        self.stop = StopRequest()
        self.pacer = Pacer(plan.budget, plan.config) if plan.budget else None
        self.signal_number = 0  # the signal, such as Ctrl-C, that has asked the run to stop
        self.metrics: dict[str, float] = {}  # those for the next log, by TensorBoard tag
        self.unlogged: list[Tensor] = []  # [loss, gradient norm] of each step since the last log
        self.unlogged_characters = 0
        self.timed_from = self.saved_at = clock.now()

    def run(self) -> None:
        """Trains to the last step, unless a signal interrupts it."""
        while not self.progress.has_finished(self.config.train.steps):
            if self.has_steps_left:  # A resumed run may have only its last evaluation left.
                batch = self.plan.batches.at(self.progress.step)
                self.step(batch)

            should_evaluate, should_save = self.is_evaluation_due(), self.is_save_due()
            if should_evaluate:
                self.evaluate()
            if should_evaluate or should_save or self.progress.step % LOG_INTERVAL == 0:
                self.log()
            if should_save:
                self.ranks.on_leader(self.save)

            if should_evaluate:
                self.reporter.show_model(self.config, self.progress, self.best_loss)
            elif self.progress.step == FIRST_CAUSALITY_CHECK:
                self.check_causality()
            if self.signal_number and self.has_steps_left:
                raise self.interruption()

    def step(self, batch: Windows) -> None:
        """Trains on one batch. Under a time budget, it then revises the number of steps."""
        if not self.unlogged:  # Time that was spent on evaluating and saving does not count.
            self.timed_from = self.clock.now()
        step = self.progress.step
        factor = lr_factor(step, self.config.train.steps, self.config.optim)
        self.unlogged.append(self.trainer.step(batch, step, factor))
        self.unlogged_characters += batch.characters
        self.metrics["optim/learning_rate"] = factor * self.config.optim.lr
        self.progress = self.progress.changed(
            step=step + 1,
            characters=self.progress.characters + batch.characters,
            epochs=self.progress.epochs + batch.characters / len(batch.split),
            evaluated=False,
            val_loss=None,
        )
        if self.pacer:
            self.keep_to_budget(self.pacer)
        self.reporter.show_step(step + 1, self.config.train.steps)

    def evaluate(self) -> None:
        """Measures the validation loss, and saves the model as the best if that has improved."""
        self.collect_metrics()
        self.check_weights()
        self.check_causality()
        loss = None
        if self.plan.validation:
            loss = self.metrics["loss/val"] = self.validation_loss()
        self.progress = self.progress.changed(evaluated=True, val_loss=loss)

        # With no validation text, the newest weights always count as the best.
        if loss is None or loss < self.best_loss + self.plan.loss_allowance:
            self.ranks.on_leader(lambda: self.writer.save_best(self.config, self.progress))
        if loss is not None:
            self.best_loss = min(self.best_loss, loss)

    def validation_loss(self) -> float:
        """Returns the mean loss on the validation text, of which each process scores a part."""
        windows = self.ranks.share(self.plan.validation)
        try:
            with autocast(self.plan.device, self.plan.precision):
                losses = window_losses(fast_copy(self.trainer.model), windows)
        except (RuntimeError, MemoryError):
            if self.ranks.is_leader:  # Keep the steps so far. A resumed run will evaluate them.
                self.write_metrics()
                self.save()
            raise
        (total,) = self.ranks.sum(float(losses.sum()))
        self.check_finite(total)
        return total / self.plan.validation.characters

    def log(self) -> None:
        """Logs the steps since the last log. It precedes a save, so no saved step is unlogged."""
        self.collect_metrics()
        self.ranks.on_leader(self.write_metrics)
        self.metrics = {}

    def save(self) -> None:
        """Writes the checkpoint that the run can be resumed from. Only the leader calls this."""
        self.check_weights()
        self.writer.save_last(self.config, self.progress, self.trainer.state)
        self.saved_at = self.clock.now()

    @contextmanager
    def started(self) -> Iterator[None]:
        """Writes a first checkpoint, opens the logs, and catches Ctrl-C until the block ends."""
        trainer, ranks = self.trainer, self.ranks
        with closing(trainer), closing(self.reporter), self.stop:
            ranks.on_leader(lambda: self.writer.start(self.config, self.progress, trainer.state))
            if ranks.is_leader:
                self.reporter.start(self.config, self.progress.step)
            yield

    @property
    def has_steps_left(self) -> bool:
        return self.progress.step < self.config.train.steps

    def is_evaluation_due(self) -> bool:
        step, train = self.progress.step, self.config.train
        is_planned = step % train.eval_interval == 0 or step == train.first_eval
        return is_planned or not self.has_steps_left

    def is_save_due(self) -> bool:
        """Returns whether to save now. All processes agree on that, and on any signal to stop."""
        if self.config.train.checkpoint_interval:
            is_planned = self.progress.step % self.config.train.checkpoint_interval == 0
        else:
            is_planned = self.ranks.is_leader and self.clock.now() > self.saved_at + SAVE_SECONDS
        self.signal_number, is_due = self.ranks.max(self.stop.signal_number, is_planned)
        return bool(is_due or self.signal_number) or not self.has_steps_left

    def keep_to_budget(self, pacer: Pacer) -> None:
        """Changes the number of steps so that the run ends on time. The leader's clock decides."""
        step, planned, optim = self.progress.step, self.config.train.steps, self.config.optim
        now = self.clock.now()
        steps = pacer.revise(step, planned, now, self.progress.seconds + now - self.timed_from)
        (steps,) = self.ranks.max(steps if self.ranks.is_leader else 0)
        if steps != planned:
            self.config = self.config.with_steps(steps)
            # Once the learning rate is falling, it depends on the number of steps. A change then
            # means that the config no longer reproduces the run, so it is noted.
            if optim.is_cooling(step, planned) and not optim.rewarm_at:
                self.writer.note_change("its length, during the cool-down, to end on time")

    def collect_metrics(self) -> None:
        """Averages the steps since the last log, and adds their time to the run's progress."""
        if not self.unlogged:
            return
        loss, gradient_norm = self.ranks.sum(*torch.stack(self.unlogged).mean(0).tolist())
        self.check_finite(loss + gradient_norm)
        seconds = max(self.clock.now() - self.timed_from, 1e-6)
        self.progress = self.progress.changed(seconds=self.progress.seconds + seconds)
        self.metrics["loss/train"] = loss / self.ranks.size
        self.metrics["optim/gradient_norm"] = gradient_norm / self.ranks.size
        self.metrics["speed/characters_per_second"] = self.unlogged_characters / seconds
        self.unlogged, self.unlogged_characters = [], 0

    def write_metrics(self) -> None:
        try:
            self.writer.append_metrics(self.progress, self.metrics.get("loss/train"))
        except GptError:
            self.save()  # The error will end the run, but need not lose its steps.
            raise
        unused = self.trainer.unused_parameters or []
        self.reporter.show_metrics(self.progress.step, self.metrics, unused)

    def interruption(self) -> Interrupted:
        resume = command("gpt", "train", self.folder / CONFIG, "--resume")
        message = f"Stopped and saved at step {self.progress.step:,}. To go on:\n  {resume}"
        return Interrupted(message, self.signal_number)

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
