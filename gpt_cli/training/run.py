"""A training run from start to end: the folder, the text, the model, then the loop."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from gpt_cli.clock import Clock
from gpt_cli.config.loading import InSweep, Request, validate
from gpt_cli.config.schema import Config
from gpt_cli.data.corpus import Corpus
from gpt_cli.device import (
    CPU,
    choose_device,
    cpu_as_fallback,
    describe,
    keeping_random_state,
    prepare,
)
from gpt_cli.errors import GptError, Interrupted, explain_out_of_memory
from gpt_cli.inference.baselines import frequency_loss
from gpt_cli.inference.evaluation import window_losses
from gpt_cli.kernels.inference_copy import fast_copy
from gpt_cli.model.gpt import GPT
from gpt_cli.reporting import announcement
from gpt_cli.reporting.reporter import Reporter
from gpt_cli.reporting.summary import Outcome
from gpt_cli.reporting.verdict import why_not_more
from gpt_cli.runs import stdin, weights
from gpt_cli.runs.checkpoint import LAST, Checkpoint
from gpt_cli.runs.folder import RunFolder
from gpt_cli.runs.record import CONFIG
from gpt_cli.runs.starting_point import StartingPoint, find_starting_point, new_starting_point
from gpt_cli.runs.text import TextFiles
from gpt_cli.runs.writer import RunWriter
from gpt_cli.terminal import command, notify, shown
from gpt_cli.training.decision import Decision, decide
from gpt_cli.training.device_trial import (
    check_device,
    check_speed_measurement,
    choose_common_device,
)
from gpt_cli.training.distributed import Ranks
from gpt_cli.training.first_model import build_model, fill_tables
from gpt_cli.training.fold_tables import FoldTables
from gpt_cli.training.loop import Loop
from gpt_cli.training.memory import LOWER
from gpt_cli.training.optimizer import Optimizer
from gpt_cli.training.signals import StopRequest
from gpt_cli.training.step import Trainer
from gpt_cli.training.training_text import read_text

# The rough speed of one or two CPU cores, in `recipe.cost` units per second. A dry run uses it
# instead of measuring the speed.
ROUGH_SPEED = 5e10

Plan = tuple[Decision, GPT | None, FoldTables | None]


def train(request: Request, resume: bool, clock: Clock, cpu_speed: float | None = None) -> Outcome:
    """Starts or resumes a training run. A time budget counts from the clock's start.

    A sweep passes `cpu_speed`, which replaces its accelerator's speed if this run uses the CPU.
    """
    ranks = Ranks.from_environment()
    with ExitStack() as stack:
        stack.enter_context(explain_out_of_memory(LOWER))
        stack.enter_context(ranks.connected())
        folder = RunFolder(request, resume or bool(request.more))
        stack.callback(folder.release)
        path = ranks.on_leader(folder.claim)
        piped, request = request, stdin.placed(request, path)
        if piped != request:
            ranks.on_leader(lambda: stack.enter_context(stdin.keeping_stdin(path, path / LAST)))
        start = ranks.on_each(lambda: find_starting_point(request, path))
        if request.more and (reason := why_not_more(path)):
            raise GptError(reason)
        if request.retired and ranks.is_leader:
            notify(announcement.retired_settings(request.retired))
        asked = validate(start.choices.values)
        device = choose_common_device(asked.train.device, ranks)
        stack.enter_context(keeping_random_state(device))

        start, files, corpus = read_text(start, ranks)
        prepare(device)
        decision, model, fold_tables = _plan(
            start, corpus, device, ranks, clock, request.sweep, cpu_speed
        )
        config, progress = decision.config, start.progress
        outcome = Outcome(path, corpus, decision.validation)
        if model is None:
            if ranks.is_leader:
                notify("This run is finished. To go on with it, pass --more 3m.")
            return outcome

        trainer = Trainer(model, config, decision.precision, ranks, decision.compiled, fold_tables)
        stack.callback(trainer.close)
        if start.own and not start.is_head_start:
            trainer.load_state(start.own.state)
        writer = _writer(path, model, start, decision, files, corpus)
        reporter = Reporter(path, model, outcome, clock)
        stack.callback(reporter.close)
        if ranks.is_leader:
            _announce(trainer, start, decision, files, corpus)

        stop = stack.enter_context(StopRequest())
        try:
            model.eval()  # The loop switches to training mode only for its steps.
            if start.own and start.is_head_start:
                ranks.on_leader(partial(_keep_if_best, start.own, decision, writer))
            ranks.on_leader(lambda: writer.start(config, progress, trainer.state))
            if ranks.is_leader:
                reporter.start(config, progress.step)
            signal = Loop(decision, trainer, progress, writer, reporter, clock).run(stop)
        except OSError as error:
            raise GptError(
                f"Could not write to {shown(path)}: {error.strerror}. "
                "Its earlier checkpoints are whole."
            ) from error
    if signal:
        resuming = command("gpt", "train", path / CONFIG, "--resume")
        raise Interrupted(
            f"Stopped and saved at step {progress.step:,}. To go on:\n  {resuming}", signal
        )
    return outcome


def rehearse(request: Request) -> tuple[Config, dict[str, str]]:
    """Does a dry run, which fails as a new run would before its first step but writes no run.

    Returns the config that the run would have, and the hashes of its text and base model.
    """
    ranks, start = Ranks(), new_starting_point(request)
    name = validate(start.choices.values).train.device
    start, _, corpus = read_text(start, ranks)

    def rehearse_on(device: torch.device) -> tuple[Config, dict[str, str]]:
        decision = decide(start, corpus, device, ranks, Clock(), InSweep(ROUGH_SPEED))
        model = build_model(decision, corpus, start, device)
        Optimizer(model, decision.config, decision.precision)
        return decision.config, corpus.hashes | {"base": start.provenance.base or ""}

    with keeping_random_state(CPU):
        with cpu_as_fallback(name, quiet=True):  # The real run will report any fallback.
            device = choose_device(name)
            if device != CPU:
                return rehearse_on(device)
        return rehearse_on(CPU)


def _plan(
    start: StartingPoint,
    corpus: Corpus,
    device: torch.device,
    ranks: Ranks,
    clock: Clock,
    sweep: InSweep | None,
    cpu_speed: float | None,
) -> Plan:
    """Plans the run and builds its model on the device. A finished run gets no model.

    The recipe adapts the run to its device. So if an accelerator fails its trial, the run is
    planned again from the start, as `--device cpu` would plan it with the time that is left.
    """
    asked = validate(start.choices.values).train

    def plan_for(device: torch.device, sweep: InSweep | None) -> Plan:
        decision = decide(start, corpus, device, ranks, clock, sweep)
        if start.own and start.progress.has_finished(decision.config.train.steps):
            return decision, None, None
        model = ranks.on_each(lambda: build_model(decision, corpus, start, device))
        started = clock.now()
        fold_tables = fill_tables(model, decision, corpus, start, ranks)
        start.progress.seconds += clock.now() - started if fold_tables else 0
        if device != CPU:
            batch = decision.batches.at(start.progress.step)[ranks.rank :: ranks.size]
            ranks.on_each(lambda: check_device(device, model, decision.config, batch))
        return decision, model.to(device), fold_tables

    if device != CPU:
        with cpu_as_fallback(asked.device, quiet=not ranks.is_leader):
            if asked.time:
                ranks.on_each(lambda: check_speed_measurement(device, asked.precision))
            return plan_for(device, sweep)
    if sweep and cpu_speed:
        sweep = replace(sweep, speed=cpu_speed)
    return plan_for(CPU, sweep)


def _writer(
    path: Path,
    model: GPT,
    start: StartingPoint,
    decision: Decision,
    files: TextFiles,
    corpus: Corpus,
) -> RunWriter:
    """Updates the run's progress, record and provenance, and returns a writer for them."""
    progress, record, provenance = start.progress, start.record, start.provenance
    progress.val_characters = decision.validation.characters
    progress.frequency_loss = frequency_loss(decision.validation, corpus)
    record.given, record.text = sorted(decision.given), files.record(corpus)
    provenance.code, provenance.training_code = weights.model_code(), weights.training_code()
    if decision.changes:
        provenance.changes.append(f"at step {progress.step:,}, {', '.join(decision.changes)}")
    return RunWriter(path, model, corpus, record, provenance, start.best_loss)


def _keep_if_best(old: Checkpoint, decision: Decision, writer: RunWriter) -> None:
    """Evaluates a legacy model with a learned table, and saves it if it is the best so far.

    Training continues without that table, so this model would otherwise be lost.
    """
    losses = window_losses(fast_copy(weights.restore(old)), decision.validation)
    writer.keep_if_best(old, float(losses.sum()) / decision.validation.characters)


def _announce(
    trainer: Trainer, start: StartingPoint, decision: Decision, files: TextFiles, corpus: Corpus
) -> None:
    config, processes = decision.config, trainer.ranks.size
    where = describe(trainer.device) + (f" x {processes} processes" if processes > 1 else "")
    lines = [announcement.headline(config, corpus, trainer.model, f"{where}, {trainer.precision}")]
    lines += announcement.length(
        config, decision.batches, decision.ends_early, start.progress.seconds
    )
    lines += announcement.origin(config, corpus, start, decision.changes)
    if start.is_head_start and start.provenance.base:
        lines.append(
            "Only this run's own text is counted, so the words and phrases that only the base "
            "model's text held are lost. A new run with --init-from counts both texts."
        )
    lines += announcement.reading(config, corpus, decision.given)
    lines += announcement.counting(config, decision.folds)
    lines += files.remarks()
    lines += announcement.remarks(config, corpus, trainer.model)
    notify("\n".join(lines))
