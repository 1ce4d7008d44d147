"""A training run from start to end: request, text, plan, model, loop."""

from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory

from gpt_cli.clock import Clock
from gpt_cli.device import CPU, keeping_random_state, prepare
from gpt_cli.errors import GptError, Interrupted, explain_out_of_memory
from gpt_cli.kernels.install import install_kernels
from gpt_cli.model.gpt import GPT
from gpt_cli.planning.announcement import announce
from gpt_cli.planning.device_trial import choose_common_device
from gpt_cli.planning.plan import TrainingPlan, find_starting_point, make_plan
from gpt_cli.planning.request import KEPT_STDIN, Request
from gpt_cli.planning.run_folder import claim_folder
from gpt_cli.reporting.reporter import Reporter
from gpt_cli.reporting.summary import Outcome
from gpt_cli.runs.record import CONFIG
from gpt_cli.runs.stdin import keeping_stdin
from gpt_cli.runs.writer import RunWriter
from gpt_cli.terminal import command, notify, shown
from gpt_cli.training.distributed import Ranks
from gpt_cli.training.fold_tables import FoldTables
from gpt_cli.training.loop import Loop
from gpt_cli.training.memory import MEMORY_ADVICE
from gpt_cli.training.optimizer import Optimizer
from gpt_cli.training.signals import StopRequest
from gpt_cli.training.step import Trainer


def train(request: Request, clock: Clock) -> Outcome:
    """Starts or resumes a training run. A time budget counts from the clock's start."""
    with ExitStack() as stack:
        stack.enter_context(explain_out_of_memory(MEMORY_ADVICE))
        ranks = stack.enter_context(Ranks.connect())
        folder = ranks.on_leader(lambda: stack.enter_context(claim_folder(request)))
        start = ranks.on_each(lambda: find_starting_point(request.with_stdin_in(folder), folder))
        device = choose_common_device(start.choices.config.train.device, ranks)
        stack.enter_context(keeping_random_state(device))

        text = start.read_text(ranks)
        prepare(device)
        plan = make_plan(start, text, device, ranks, clock)
        if not plan.is_finished:
            return train_from_plan(plan, folder, ranks, clock)
        if ranks.is_leader:
            notify("This run is finished. To train it for 3 more minutes, pass --more 3m.")
        return Outcome(folder, text.corpus, plan.validation, samples={})


def train_from_plan(plan: TrainingPlan, folder: Path, ranks: Ranks, clock: Clock) -> Outcome:
    """Builds the plan's model, counts the n-grams of its text, and runs the training loop."""
    config, corpus, progress = plan.config, plan.text.corpus, plan.progress
    model = ranks.on_each(plan.build_model)
    fold_tables = None
    if plan.folds:
        # The modern model looks up which characters followed each context in its training text, and
        # in a fine-tuned model also in the earlier text. Those counts are made here, before step 0.
        started = clock.now()
        plan.start.count_base_text(model, corpus, config, ranks)
        fold_tables = FoldTables(model, plan.folds, config.train.counted_characters)
        progress = progress.changed(seconds=progress.seconds + clock.now() - started)

    model = model.to(plan.device).eval()  # The trainer turns dropout on only for its steps.
    trainer = Trainer(model, config, plan.precision, ranks, plan.compiled, fold_tables)
    writer = RunWriter(folder, model, corpus, plan.record, plan.provenance)
    reporter = Reporter(folder, model, corpus.tokenizer, clock)
    with closing(trainer), closing(reporter):
        if (state := plan.start.optimizer_state()) is not None:
            trainer.load_state(state)
        if ranks.is_leader:
            announce(plan, model, ranks.size)
        try:
            with StopRequest() as stop:
                best_loss = ranks.on_leader(lambda: plan.start.best_loss(plan.validation))
                ranks.on_leader(lambda: writer.start(config, progress, trainer.state))
                if ranks.is_leader:
                    reporter.start(config, progress.step)
                loop = Loop(plan, trainer, writer, reporter, clock, progress, best_loss)
                signal = loop.run(stop)
        except OSError as error:
            raise GptError(
                f"Could not write to {shown(folder)}: {error.strerror}. "
                "Its earlier checkpoints are whole."
            ) from error
    if signal:
        resume = command("gpt", "train", folder / CONFIG, "--resume")
        message = f"Stopped and saved at step {loop.progress.step:,}. To go on:\n  {resume}"
        raise Interrupted(message, signal)
    return Outcome(folder, corpus, plan.validation, reporter.samples)


def dry_run(request: Request, clock: Clock) -> tuple[TrainingPlan, GPT]:
    """Plans a new run and builds its model, but writes no run folder.

    It raises any error that the run would raise before step 0, except in the trial of a GPU.
    """
    with ExitStack() as stack:
        stack.enter_context(keeping_random_state(CPU))
        scratch = Path(stack.enter_context(TemporaryDirectory()))
        if request.with_stdin_in(scratch) != request:
            stack.enter_context(keeping_stdin(scratch / KEPT_STDIN, begun=scratch))
        start, ranks = find_starting_point(request.with_stdin_in(scratch), scratch), Ranks()
        device = choose_common_device(start.choices.config.train.device, ranks, quiet=True)
        plan = make_plan(start, start.read_text(ranks), device, ranks, clock, is_dry_run=True)
        model = plan.build_model()
        Optimizer(model, plan.config, plan.precision)
        install_kernels(model)
    return plan, model
