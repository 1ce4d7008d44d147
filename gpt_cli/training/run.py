"""A training run from start to end: read the text, make the plan, build the model, and loop.

`start` is what the request begins from: a new model, a run to resume, or a model to fine-tune.
`ranks` stands for the processes that train together. Without torchrun there is only one.
"""

from gpt_cli.clock import Clock
from gpt_cli.kernels.install import install_kernels
from gpt_cli.model.gpt import GPT
from gpt_cli.planning.announcement import FINISHED, announce
from gpt_cli.planning.plan import TrainingPlan, make_plan
from gpt_cli.planning.request import Request
from gpt_cli.reporting.summary import Outcome
from gpt_cli.runs.checkpoint import Progress
from gpt_cli.training.distributed import Ranks
from gpt_cli.training.fold_tables import FoldTables
from gpt_cli.training.optimizer import Optimizer
from gpt_cli.training.set_up import set_up_dry_run, set_up_loop, set_up_run
from gpt_cli.training.step import Trainer


def train(request: Request, clock: Clock) -> Outcome:
    """Starts or resumes a training run. A time budget counts from the clock's start."""
    with set_up_run(request) as (start, device, ranks):
        text = start.read_text(ranks)
        plan = make_plan(start, text, device, ranks, clock)
        if plan.is_finished:
            ranks.notify(FINISHED)
            return Outcome(start.folder, text.corpus, plan.validation, samples={})

        trainer, progress = build_trainer(plan, ranks, clock)
        announce(plan, trainer.model, ranks)
        with set_up_loop(plan, trainer, progress, clock) as loop:
            loop.run()
        return Outcome(start.folder, text.corpus, plan.validation, loop.reporter.samples)


def build_trainer(plan: TrainingPlan, ranks: Ranks, clock: Clock) -> tuple[Trainer, Progress]:
    """Builds the model and its optimiser. Also returns the run's progress up to the first step."""
    config, progress = plan.config, plan.progress
    model = ranks.on_each(plan.build_model)

    # The modern model looks up which characters followed each context in its training text, and in
    # its base model's text. Those n-grams are counted here, and that counts as training time.
    fold_tables = None
    if plan.folds:
        started = clock.now()
        plan.start.count_base_text(model, plan.text.corpus, config, ranks)
        fold_tables = FoldTables(model, plan.folds, config.train.counted_characters)
        progress = progress.changed(seconds=progress.seconds + clock.now() - started)

    model = model.to(plan.device).eval()  # The trainer turns dropout on only for its steps.
    trainer = Trainer(model, config, plan.precision, ranks, plan.compiled, fold_tables)
    return trainer, progress


def dry_run(request: Request, clock: Clock) -> tuple[TrainingPlan, GPT]:
    """Plans a run and builds its model, but trains nothing and writes no run folder.

    It raises any error that the run would raise before its first step, except in a GPU's trial.
    """
    with set_up_dry_run(request) as (start, device, ranks):
        text = start.read_text(ranks)
        plan = make_plan(start, text, device, ranks, clock, is_dry_run=True)
        model = plan.build_model()
        Optimizer(model, plan.config, plan.precision)  # This checks the optimiser's settings.
        install_kernels(model)
    return plan, model
