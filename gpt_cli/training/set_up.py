"""What a run holds while it lasts, and gives back however it ends.

That is its group of processes, its folder's lock, its signal handlers and its open logs.
"""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from gpt_cli.clock import Clock
from gpt_cli.device import CPU, keeping_random_state
from gpt_cli.errors import GptError, explain_out_of_memory
from gpt_cli.planning.device_trial import choose_common_device
from gpt_cli.planning.plan import TrainingPlan, find_starting_point
from gpt_cli.planning.request import KEPT_STDIN, Request
from gpt_cli.planning.run_folder import claim_folder, folder_to_resume
from gpt_cli.planning.starting_point import StartingPoint, download_if_missing
from gpt_cli.reporting.reporter import Reporter
from gpt_cli.runs.checkpoint import LAST, Progress
from gpt_cli.runs.stdin import keeping_stdin
from gpt_cli.runs.writer import RunWriter
from gpt_cli.terminal import shown
from gpt_cli.training.distributed import Ranks
from gpt_cli.training.loop import Loop
from gpt_cli.training.memory import MEMORY_ADVICE
from gpt_cli.training.signals import StopRequest
from gpt_cli.training.step import Trainer


@contextmanager
def set_up_run(request: Request) -> Iterator[tuple[StartingPoint, torch.device, Ranks]]:
    """Joins any other processes, locks the run's folder, and finds its start and its device."""
    with explain_out_of_memory(MEMORY_ADVICE), Ranks.connect() as ranks, ExitStack() as stack:
        folder = ranks.on_leader(lambda: stack.enter_context(claim_folder(request)))
        start = ranks.on_each(lambda: find_starting_point(request.with_stdin_in(folder), folder))
        device = choose_common_device(start.choices.config.train.device, ranks)
        with keeping_random_state(device):
            yield start, device, ranks


@contextmanager
def set_up_dry_run(request: Request) -> Iterator[tuple[StartingPoint, torch.device, Ranks]]:
    """Finds a run's start and its device. Piped or downloaded text goes to a temporary folder."""
    with keeping_random_state(CPU), TemporaryDirectory() as name, ExitStack() as stack:
        scratch, ranks = Path(name), Ranks()
        folder = folder_to_resume(request) if request.resume else scratch
        if request.reads_stdin:
            # A resumed run has its own copy, with which the piped text is only compared.
            holder = folder if (folder / KEPT_STDIN).exists() else scratch
            stack.enter_context(keeping_stdin(holder / KEPT_STDIN, begun=holder / LAST))
            request = request.with_stdin_in(holder)
        start = find_starting_point(request, folder)
        if not request.sweep:  # A sweep keeps the download, because its runs will need it.
            path = download_if_missing(start.choices.config.data, scratch)
            start = replace(start, choices=start.choices.with_values({"data.path": path}))
        device = choose_common_device(start.choices.config.train.device, ranks, quiet=True)
        yield start, device, ranks


@contextmanager
def set_up_loop(
    plan: TrainingPlan, trainer: Trainer, progress: Progress, clock: Clock
) -> Iterator[Loop]:
    """Loads any saved state, writes a first checkpoint and opens the logs. Ctrl-C now saves."""
    folder, corpus, ranks = plan.start.folder, plan.text.corpus, trainer.ranks
    writer = RunWriter(folder, trainer.model, corpus, plan.record, plan.provenance)
    reporter = Reporter(folder, trainer.model, corpus.tokenizer, clock)
    try:
        with closing(trainer), closing(reporter), StopRequest() as stop:
            plan.start.load_optimizer(trainer)
            best_loss = ranks.on_leader(lambda: plan.start.best_loss(plan.validation))
            ranks.on_leader(lambda: writer.start(plan.config, progress, trainer.state))
            if ranks.is_leader:
                reporter.start(plan.config, progress.step)
            yield Loop(plan, trainer, writer, reporter, clock, stop, progress, best_loss)
    except OSError as error:
        raise GptError(
            f"Could not write to {shown(folder)}: {error.strerror}. "
            "Its earlier checkpoints are whole."
        ) from error
