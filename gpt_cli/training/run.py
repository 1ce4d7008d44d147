"""A training run from start to end: read the text, make the plan, build the model, and loop.

`start` is what the request begins from: a new model, a run to resume, or a model to fine-tune.
`ranks` stands for the processes that train together. Without torchrun there is only one. The
first of them, the leader, reads the text for all.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from gpt_cli.clock import Clock
from gpt_cli.device import keeping_random_state
from gpt_cli.errors import explain_out_of_memory
from gpt_cli.planning.announcement import FINISHED_NOTICE, announcement
from gpt_cli.planning.device_trial import choose_common_device
from gpt_cli.planning.plan import TrainingPlan, find_starting_point, make_plan
from gpt_cli.planning.request import Request
from gpt_cli.planning.run_folder import claim_folder
from gpt_cli.planning.starting_point import StartingPoint
from gpt_cli.reporting.summary import Outcome
from gpt_cli.runs.checkpoint import Progress
from gpt_cli.training.distributed import Ranks
from gpt_cli.training.loop import Loop
from gpt_cli.training.memory import MEMORY_ADVICE
from gpt_cli.training.out_of_fold import OutOfFoldCounts
from gpt_cli.training.step import Trainer


def train(request: Request, clock: Clock) -> Outcome:
    """Starts or resumes a training run. A time budget counts from the clock's start."""
    with set_up(request) as (start, device, ranks):
        text = ranks.on_leader(start.read_text)
        plan = make_plan(start, text, device, ranks, clock)
        if plan.is_finished:
            ranks.notify(FINISHED_NOTICE)
            return Outcome(start.folder, text.corpus, plan.validation, samples={})

        trainer, progress = build_trainer(plan, ranks, clock)
        ranks.notify(announcement(plan, trainer.model, ranks.size))
        loop = Loop(plan, trainer, progress, clock)
        with loop.started():
            loop.run()
        return Outcome(start.folder, text.corpus, plan.validation, loop.reporter.samples)


def build_trainer(plan: TrainingPlan, ranks: Ranks, clock: Clock) -> tuple[Trainer, Progress]:
    """Builds the model and its optimiser. Also returns the run's progress up to the first step."""
    config, corpus, progress = plan.config, plan.text.corpus, plan.progress
    model = ranks.on_each(plan.build_model)

    # The default model looks up which characters followed each context in its training text, and in
    # the text of any model that it fine-tunes. Those n-grams are counted here, as training time.
    # Each fold, or part, of the text is counted apart, so that a step can leave its own fold out.
    fold_counts = None
    if plan.folds:
        started = clock.now()
        entries = ranks.on_leader(lambda: plan.start.count_base_text(model, corpus, config))
        if entries is not None:
            model.lookups.table("base_text").entries.copy_(entries)
        fold_counts = OutOfFoldCounts(model, plan.folds, config.train.counted_characters)
        progress = progress.changed(seconds=progress.seconds + clock.now() - started)

    model = model.to(plan.device).eval()  # The trainer turns dropout on only for its steps.
    trainer = Trainer(model, config, plan.precision, ranks, plan.compiled, fold_counts)
    return trainer, progress


@contextmanager
def set_up(request: Request) -> Iterator[tuple[StartingPoint, torch.device, Ranks]]:
    """Joins any other processes, locks the run's folder, and finds the run's start and device.

    However the run ends, the lock is released and the caller's random state is restored.
    """
    with explain_out_of_memory(MEMORY_ADVICE), Ranks.connect() as ranks, ExitStack() as stack:
        folder = ranks.on_leader(lambda: stack.enter_context(claim_folder(request)))
        start = ranks.on_each(lambda: find_starting_point(request.with_stdin_in(folder), folder))
        device = choose_common_device(start.choices.config.train.device, ranks)
        with keeping_random_state(device):
            yield start, device, ranks
