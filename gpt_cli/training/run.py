"""A training run from start to end: the folder, the text, the model, then the loop."""

import importlib.util
import time
from contextlib import ExitStack
from pathlib import Path

import torch

from gpt_cli.config import recipe
from gpt_cli.config.loading import CONFIG, validate
from gpt_cli.config.schema import Config, DataConfig, Settings
from gpt_cli.data.batches import Batches
from gpt_cli.data.corpus import load_corpus
from gpt_cli.data.download import download
from gpt_cli.device import choose_device, choose_precision, prepare
from gpt_cli.errors import GptError, Interrupted, explain_out_of_memory
from gpt_cli.inference.evaluation import bzip2_bits_per_char
from gpt_cli.terminal import command, notify, shown
from gpt_cli.training import plan
from gpt_cli.training.folder import RunFolder
from gpt_cli.training.loop import Loop
from gpt_cli.training.opening import opening_lines
from gpt_cli.training.origin import Origin, find_origin
from gpt_cli.training.ranks import Ranks
from gpt_cli.training.recorder import Recorder
from gpt_cli.training.schedule import Pacer
from gpt_cli.training.signals import StopRequest
from gpt_cli.training.sizing import LOWER, check_memory
from gpt_cli.training.trainer import Trainer

COMPILE_FROM = 2e15  # in the recipe's cost: minutes on a fast GPU, which repay the compiler's one


def train(
    given: Settings, name: str, resume: bool, started: float, default_time: float | None
) -> Path:
    """Runs or resumes. `started` is the time.monotonic() from which a time budget counts."""
    ranks, asked = Ranks.from_environment(), validate(given)
    device = choose_device(asked.train.device, ranks.local_rank)
    with ExitStack() as stack:
        stack.enter_context(explain_out_of_memory(LOWER))
        gpus = [device] if device.type == "cuda" else []
        stack.enter_context(torch.random.fork_rng(gpus))  # the caller's generators stay as they are
        stack.enter_context(ranks.connected(device))
        folder = RunFolder(asked.train.out_dir, name)
        stack.callback(folder.release)
        folder.path = ranks.on_leader(lambda: folder.claim(resume))
        ranks.on_leader(lambda: _fetch(asked.data))

        origin = ranks.on_each(lambda: find_origin(given, folder.path, default_time))
        loop = _assemble(origin, folder, device, ranks, started)
        if loop.progress.step >= loop.steps and loop.progress.step:
            if ranks.leads:
                notify("This run is finished. To extend it, raise train.steps.")
            return folder.path
        stop = stack.enter_context(StopRequest())
        stack.callback(loop.recorder.close)
        try:
            ranks.on_leader(lambda: loop.recorder.start(loop.progress))
            signal = loop.run(stop)
        except OSError as error:
            raise GptError(
                f"Could not write to {shown(folder.path)}: {error.strerror}. "
                "Its earlier checkpoints are whole."
            ) from error
    if signal:
        resuming = command("gpt", "train", folder.path / CONFIG, "--resume")
        raise Interrupted(
            f"Stopped and saved at step {loop.progress.step:,}. To go on:\n  {resuming}", signal
        )
    return folder.path


def _assemble(
    origin: Origin, folder: RunFolder, device: torch.device, ranks: Ranks, started: float
) -> Loop:
    asked = validate(origin.settings)
    corpus = ranks.on_each(lambda: load_corpus(asked.data, origin.vocabulary))
    progress = origin.progress
    precision = choose_precision(asked.train.precision, device)
    prepare(device)

    work = deadline = None
    if budget := asked.train.time:
        deadline = started + budget - progress.seconds
        speed = ranks.size * plan.measure_speed(device, precision)
        work = speed * max(deadline - time.monotonic() - Pacer.CLOSING_SECONDS, 0.1)
    config = ranks.on_leader(lambda: plan.complete_config(origin, corpus, work))
    if config.train.batch_size < ranks.size:
        raise GptError(f"Set train.batch_size to at least {ranks.size}, one for each process.")
    ranks.on_each(lambda: check_memory(config, len(corpus.vocabulary), device))

    batches = Batches(corpus.train, config.window, config.train.batch_size, config.train.seed)
    batches.keep_on(device)
    validation = plan.validation_windows(corpus, config.model.block_size)
    progress.val_characters = validation.characters
    progress.bzip2_bits_per_char = bzip2_bits_per_char(validation, corpus.vocabulary)
    step_cost = batches.characters_per_step * recipe.cost(config.model, len(corpus.vocabulary))

    pacer, ends_early = None, False
    if budget and deadline and work:
        most, affordable = config.train.steps, progress.step + max(int(work / step_cost), 10)
        config = config.with_steps(ranks.on_leader(lambda: min(most, affordable)))
        cost = recipe.evaluation_cost(validation.characters, batches.characters_per_step)
        pacer = Pacer(deadline, budget, most, config, cost)
        ends_early = most < 0.9 * affordable and "train.steps" not in origin.settings

    model = plan.first_model(config, len(corpus.vocabulary), origin).to(device)
    trainer = Trainer(model, config, precision, ranks, _compiles(config, device, step_cost))
    if origin.own:
        trainer.load_state(origin.own.state)
    if ranks.leads:
        notify("\n".join(opening_lines(trainer, corpus, batches, origin, ends_early)))
    recorder = Recorder(folder, trainer, corpus, validation, origin.best_loss)
    return Loop(trainer, batches, validation, recorder, progress, pacer)


def _fetch(data: DataConfig) -> None:
    if data.url and isinstance(data.path, str) and not Path(data.path).exists():
        notify(f"Downloading {data.url}")
        download(data.url, data.sha256, Path(data.path))


def _compiles(config: Config, device: torch.device, step_cost: float) -> bool:
    if config.train.compile != "auto":
        return config.train.compile
    return (
        device.type == "cuda"
        and config.data.format == "text"  # lists change shape from pass to pass
        and config.train.steps * step_cost > COMPILE_FROM
        and importlib.util.find_spec("triton") is not None
    )
