"""A dry run does all that a run does before its first step, but writes nothing."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from gpt_cli.clock import Clock
from gpt_cli.device import CPU, keeping_random_state
from gpt_cli.kernels.install import install_kernels
from gpt_cli.model.gpt import GPT
from gpt_cli.planning.announcement import FINISHED_NOTICE, announcement
from gpt_cli.planning.device_trial import choose_common_device
from gpt_cli.planning.plan import TrainingPlan, find_starting_point, make_plan
from gpt_cli.planning.request import STDIN_COPY, Request
from gpt_cli.planning.run_folder import folder_to_resume
from gpt_cli.planning.starting_point import download_if_missing
from gpt_cli.runs.stdin import keeping_stdin
from gpt_cli.terminal import notify
from gpt_cli.training.distributed import Ranks
from gpt_cli.training.optimizer import Optimizer


def announce_dry_run(request: Request, clock: Clock) -> None:
    plan, model = dry_run(request, clock)
    notify(FINISHED_NOTICE if plan.is_finished else announcement(plan, model))


def dry_run(request: Request, clock: Clock) -> tuple[TrainingPlan, GPT]:
    """Plans a run and builds its model. Piped or downloaded text goes to a temporary folder.

    It raises any error that the run would raise before its first step, except those that only a
    trial step on a GPU would find.
    """
    with keeping_random_state(CPU), TemporaryDirectory() as name, ExitStack() as stack:
        scratch, ranks = Path(name), Ranks()
        folder = folder_to_resume(request) if request.resume else scratch
        if request.reads_stdin:
            # A resumed run has a copy of its piped text. The new input is only compared with it.
            stdin_dir = folder if (folder / STDIN_COPY).exists() else scratch
            stack.enter_context(keeping_stdin(stdin_dir / STDIN_COPY, keep_if_exists=stdin_dir))
            request = request.with_stdin_in(stdin_dir)
        start = find_starting_point(request, folder)
        device = choose_common_device(start.choices.config.train.device, ranks, quiet=True)
        if not request.sweep:  # A sweep downloads to the real path, as its runs will need the text.
            path = download_if_missing(start.choices.config.data, scratch)
            start = replace(start, choices=start.choices.with_values({"data.path": path}))

        plan = make_plan(start, start.read_text(), device, ranks, clock, is_dry_run=True)
        model = plan.build_model()
        Optimizer(model, plan.config, plan.precision)  # This checks the optimiser's settings.
        install_kernels(model)
    return plan, model
