"""A training plan completes the user's settings to suit the text, the device and the time.

The recipe, in recipe.py, chooses the settings that the user left out. With a time budget, it is
told how much work fits: the device's measured speed times the seconds that are left.
"""

import importlib.util
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch

from gpt_cli.clock import Clock
from gpt_cli.config.schema import Config
from gpt_cli.data.batches import Batches, Windows
from gpt_cli.data.corpus import Corpus, check_size
from gpt_cli.data.folds import Folds, assign_folds
from gpt_cli.device import CPU, choose_precision, cpu_as_fallback, seed_generators, tune_process
from gpt_cli.errors import GptError, option
from gpt_cli.inference.baselines import frequency_loss, ppmd_seconds
from gpt_cli.model.gpt import GPT
from gpt_cli.planning import recipe
from gpt_cli.planning.device_trial import check_device, measure_speed
from gpt_cli.planning.fine_tune import fine_tune
from gpt_cli.planning.request import Request
from gpt_cli.planning.resume import resume
from gpt_cli.planning.starting_point import StartingPoint, TrainingText, new_run
from gpt_cli.runs import weights
from gpt_cli.runs.checkpoint import BEST, LAST, Progress, Provenance
from gpt_cli.runs.legacy.head_start import head_start_if_old
from gpt_cli.runs.legacy.reading import scores_long_segments
from gpt_cli.runs.metadata import RunMetadata
from gpt_cli.terminal import show_path
from gpt_cli.training.distributed import Ranks
from gpt_cli.training.memory import check_memory
from gpt_cli.training.step import derive_seed
from gpt_cli.training.time_budget import TimeBudget

CLOSING_SECONDS = 0.6  # A time budget reserves this for saving, the summary and Python's exit.
SHORTEST_SCORED_SEGMENT = 1024  # characters, in a validation text too large to be scored whole
# A validation loss has a random error of up to this many nats, unless the validation text has under
# 2,500 characters. Then its error is larger.
ORDINARY_NOISE = 0.02
WORK_WORTH_COMPILING = 2e15  # This is a guess, and has not been measured on a GPU.


@dataclass(frozen=True)
class TrainingPlan:
    """Holds everything that is settled before a run's first step."""

    start: StartingPoint
    text: TrainingText
    config: Config
    device: torch.device
    precision: str
    compiled: bool
    folds: Folds | None  # the parts of the text whose n-grams are counted apart, if any are counted
    batches: Batches
    validation: Windows
    budget: TimeBudget | None
    ends_early: bool  # whether it stops short of its time budget, because more epochs would overfit

    @property
    def is_finished(self) -> bool:
        return self.start.progress.has_finished(self.config.train.steps)

    @property
    def loss_allowance(self) -> float:
        """Returns by how much later weights may miss the lowest loss, and still count as the best.

        On a tiny validation split, an early loss may be the lowest by luck. But a run that `--more`
        extends must really beat its earlier best.
        """
        if self.config.optim.rewarm_at:
            return 0
        return max(self.progress.noise - ORDINARY_NOISE, 0) / 2

    @cached_property
    def progress(self) -> Progress:
        """Returns the run's progress so far, with the facts by which its losses are judged."""
        corpus = self.text.corpus
        characters = corpus.train.length_without_repeats
        most_epochs = recipe.most_epochs(characters, self.config.settings())
        return self.start.progress.changed(
            most_epochs=most_epochs * characters / len(corpus.train),
            train_characters=characters,
            val_characters=self.validation.characters,
            frequency_loss=frequency_loss(self.validation, corpus) if self.validation else None,
        )

    @property
    def metadata(self) -> RunMetadata:
        update = {"given": sorted(self.text.choices.given), "text": self.text.metadata}
        return self.start.metadata.model_copy(update=update)

    @property
    def provenance(self) -> Provenance:
        earlier, changes = self.start.provenance, self.start.changes(self.config)
        change = f"at step {self.start.progress.step:,}, {', '.join(changes)}"
        return Provenance(
            code=weights.model_source_hash(),
            training_code=weights.training_source_hash(),
            base=earlier.base,
            changes=[*earlier.changes, change] if changes else earlier.changes,
        )

    def build_model(self) -> GPT:
        """Builds the model on the CPU, provided that its run would fit in the device's memory."""
        config, characters = self.config, self.text.corpus.vocabulary.characters
        # A meta model has shapes but no data, so it can be checked before any memory is taken.
        if meta_model := weights.meta_model(config.model, characters):
            check_memory(config, meta_model, self.device)
        seed_generators(CPU, derive_seed(config.train.seed))
        model = GPT(config.model, characters)
        check_memory(config, model, self.device)
        self.start.load_weights(model, self.text)
        return model


def find_starting_point(request: Request, folder: Path) -> StartingPoint:
    """Returns where the run starts: from its folder's checkpoint, a base model or nothing."""
    if (folder / LAST).exists():
        return head_start_if_old(resume(request, folder))
    if (folder / BEST).exists():
        raise GptError(
            f"{show_path(folder)} has no {LAST} to resume from. To go on from its best weights, "
            f"start a new run with {option('train.init_from')} {show_path(folder)}."
        )
    if request.more:
        raise GptError(f"There is no run in {show_path(folder)} for {option('more')} to continue.")
    start = new_run(request, folder)
    return fine_tune(start) if "train.init_from" in start.choices.values else start


def make_plan(
    start: StartingPoint,
    text: TrainingText,
    device: torch.device,
    ranks: Ranks,
    clock: Clock,
    is_dry_run: bool = False,
) -> TrainingPlan:
    """Plans the run for an accelerator that passes its trial, or else for the CPU.

    The recipe adapts a run to its device. So after a failed trial, the run is planned again just as
    `--device cpu` would plan it, with the time that is left.
    """
    tune_process(device)
    asked = text.choices.config
    # Unless model.block_size is set, the window shrinks to suit the text.
    has_block_size = "model.block_size" in text.choices.values
    check_size(text.corpus, asked.data, asked.window if has_block_size else recipe.SHORTEST_WINDOW)
    if device != CPU:
        with cpu_as_fallback(asked.train.device, quiet=is_dry_run or not ranks.is_leader):
            plan = _plan_for(device, start, text, ranks, clock)
            if is_dry_run:
                plan.build_model()  # This checks the device's memory.
            elif not plan.is_finished:
                batch = ranks.share(plan.batches.at(start.progress.step))
                ranks.on_each(lambda: check_device(device, plan.build_model(), plan.config, batch))
            return plan
    return _plan_for(CPU, start, text, ranks, clock)


def _plan_for(
    device: torch.device, start: StartingPoint, text: TrainingText, ranks: Ranks, clock: Clock
) -> TrainingPlan:
    asked, corpus, progress = text.choices.config, text.corpus, start.progress
    statistics, sweep = recipe.TextStatistics.of(corpus), start.request.sweep

    total_work = None
    if asked.train.time:
        seconds_left, work_left = _time_left(start, text, device, ranks, clock)
        # The recipe plans the whole run, so it is also told of the work from before resuming.
        character_cost = recipe.cost(asked.settings(), statistics.vocab_size)
        total_work = work_left + progress.epochs * len(corpus.train) * character_cost
    config = recipe.choose(text.choices, statistics, total_work, text.base, plotted=bool(sweep))
    if config.train.batch_size < ranks.size:
        raise GptError(f"Set train.batch_size to at least {ranks.size}, one for each process.")

    folds = assign_folds(corpus.train) if config.model.has_counts else None
    batches = Batches(
        corpus.train, config.window, config.train.batch_size, config.train.seed, folds
    )
    settings, step_size = config.settings(), batches.characters_per_step
    step_cost = step_size * recipe.cost(settings, statistics.vocab_size)
    budget, ends_early = None, False
    if asked.train.time:
        # The recipe chose the most steps that would not overfit, and time may allow fewer.
        most_steps = config.train.steps
        affordable = progress.step + max(int(work_left / step_cost), 10)
        ends_early = most_steps < 0.9 * affordable and "train.steps" not in text.choices.values
        config = config.with_steps(min(most_steps, affordable))
        budget = TimeBudget(
            seconds=max(seconds_left, 1),
            deadline=seconds_left - CLOSING_SECONDS,
            most_steps=most_steps,
            eval_cost=recipe.evaluation_cost(settings, statistics, step_size),
            repeatable=bool(sweep and sweep.speed),
        )

    return TrainingPlan(
        start=start,
        text=text,
        config=config,
        device=device,
        precision=choose_precision(asked.train.precision, device),
        compiled=should_compile(config, device, step_cost),
        folds=folds,
        batches=batches,
        validation=_validation_windows(corpus, config),
        budget=budget,
        ends_early=ends_early,
    )


def _time_left(
    start: StartingPoint, text: TrainingText, device: torch.device, ranks: Ranks, clock: Clock
) -> tuple[float, float]:
    """Returns the budget's seconds for this command, and how much work can still be done in them.

    The work is in the units of `recipe.cost`.
    """
    train, sweep = text.choices.config.train, start.request.sweep
    assert train.time
    unspent = train.time - start.progress.seconds
    # The summary compares the model with the compressor PPMd, which takes time too.
    seconds = unspent - (ppmd_seconds(text.corpus, within=train.time) or 0)
    if sweep and sweep.speed:
        # A sweep ignores the time spent so far, or chance would give its runs other settings.
        speed = sweep.cpu_speed if device == CPU and sweep.cpu_speed else sweep.speed
        training_seconds = unspent - CLOSING_SECONDS
    else:
        precision = choose_precision(train.precision, device)
        speed = ranks.size * ranks.on_each(lambda: measure_speed(device, precision))
        training_seconds = seconds - CLOSING_SECONDS - clock.now()
    return seconds, ranks.on_leader(lambda: speed * max(training_seconds, 0.1))


def should_compile(config: Config, device: torch.device, step_cost: float) -> bool:
    """Returns whether to use torch.compile. With "auto", only long CUDA runs use it."""
    if config.train.compile != "auto":
        return config.train.compile
    return (
        device.type == "cuda"
        and config.data.format == "text"  # Other formats have batches that vary in shape.
        and config.train.steps * step_cost > WORK_WORTH_COMPILING
        and importlib.util.find_spec("triton") is not None
    )


def _validation_windows(corpus: Corpus, config: Config) -> Windows:
    """Returns the windows that are scored by each evaluation during the run.

    Of a large validation text, only some long segments are taken, and then cut into windows. That
    way, models with different context lengths are scored on the same characters.
    """
    segment_size = block_size = config.model.block_size
    if len(corpus.val) > recipe.VALIDATION_CHARACTERS and scores_long_segments(config.data):
        segment_size = max(block_size, SHORTEST_SCORED_SEGMENT)
    segments = Windows.covering(corpus.val, segment_size).thinned(recipe.VALIDATION_CHARACTERS)
    return segments.cut_to_fit(block_size)
