"""A training run reads the text, makes the plan, builds the model and then enters the loop.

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
from gpt_cli.planning.initial_state import build_initial_state
from gpt_cli.planning.plan import find_starting_point, make_plan
from gpt_cli.planning.request import Request
from gpt_cli.planning.run_folder import claim_folder
from gpt_cli.planning.starting_point import StartingPoint
from gpt_cli.reporting.summary import Outcome
from gpt_cli.training.distributed import Ranks
from gpt_cli.training.loop import Loop
from gpt_cli.training.memory import MEMORY_ADVICE


def train(request: Request, clock: Clock) -> Outcome:
    """Starts or resumes a training run. A time budget counts from the clock's start."""
    with set_up(request) as (start, device, ranks):
        text = ranks.on_leader(start.read_text)
        plan = make_plan(start, text, device, ranks, clock)
        if plan.is_finished:
            ranks.notify(FINISHED_NOTICE)
            return Outcome(start.folder, text.corpus, plan.validation, samples={})

        state = build_initial_state(plan, ranks, clock)
        ranks.notify(announcement(plan, state.trainer.model, ranks.size))
        loop = Loop(plan, state, clock)
        with loop.started():
            loop.run()
        return Outcome(start.folder, text.corpus, plan.validation, loop.reporter.samples)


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
