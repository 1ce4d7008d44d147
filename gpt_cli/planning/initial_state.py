"""Builds what the training loop begins with, by following a plan."""

from dataclasses import dataclass

from gpt_cli.clock import Clock
from gpt_cli.planning.plan import TrainingPlan
from gpt_cli.runs.checkpoint import Progress
from gpt_cli.training.distributed import Ranks
from gpt_cli.training.out_of_fold import OutOfFoldCounts
from gpt_cli.training.step import Trainer


@dataclass(frozen=True)
class InitialState:
    trainer: Trainer  # It holds the model and its optimiser.
    progress: Progress
    best_loss: float  # The model must beat this validation loss to be saved as the best.


def build_initial_state(plan: TrainingPlan, ranks: Ranks, clock: Clock) -> InitialState:
    start, config, progress = plan.start, plan.config, plan.progress
    model = ranks.on_each(plan.build_model)

    # The default model looks up which characters followed each context in its training text, and in
    # the text of any model that it fine-tunes. Those n-grams are counted here, as training time.
    # Each fold, or part, of the text is counted apart, so that a step can leave its own fold out.
    fold_counts = None
    if plan.folds:
        started = clock.now()
        entries = ranks.on_leader(lambda: start.count_base_text(model, plan.text.corpus, config))
        if entries is not None:
            model.lookups.table("base_text").entries.copy_(entries)
        fold_counts = OutOfFoldCounts(model, plan.folds, config.train.counted_characters)
        progress = progress.changed(seconds=progress.seconds + clock.now() - started)

    best_loss = ranks.on_leader(lambda: start.best_loss(plan.validation))
    model = model.to(plan.device).eval()  # The trainer turns dropout on only for its steps.
    trainer = Trainer(
        model, config, plan.precision, ranks, plan.compiled, fold_counts, start.optimizer_state
    )
    return InitialState(trainer, progress, best_loss)
