"""Planning a run from the user's settings, the saved settings and the recipe's choices."""

import importlib.util
from dataclasses import dataclass

import numpy as np
import torch

from gpt_cli.clock import Clock
from gpt_cli.config import recipe
from gpt_cli.config.choices import LOOKUPS, differences
from gpt_cli.config.loading import InSweep, validate
from gpt_cli.config.schema import INCIDENTAL, Config
from gpt_cli.data.batches import Batches, Windows
from gpt_cli.data.corpus import Corpus, check_size
from gpt_cli.data.folds import Folds, deal_folds
from gpt_cli.data.split import Split
from gpt_cli.device import choose_precision
from gpt_cli.errors import GptError
from gpt_cli.inference.baselines import ppmd_seconds
from gpt_cli.model.modern.bracket_ngrams import nesting
from gpt_cli.runs.starting_point import StartingPoint
from gpt_cli.runs.text import read_options_of, what_changed
from gpt_cli.runs.weights import model_code, training_code
from gpt_cli.training.distributed import Ranks
from gpt_cli.training.fine_tuning import describe_base
from gpt_cli.training.time_budget import TimeBudget, measure_speed

VALIDATION_CHARACTERS = 2**17  # the most that an evaluation during a run reads
COMPILE_FROM = 2e15  # in the recipe's cost. A guess: it has not been measured on a GPU.


@dataclass(frozen=True)
class Decision:
    """The training plan: everything that is settled before the first step."""

    config: Config
    given: frozenset[str]  # the keys that the user set; the others were chosen automatically
    changes: list[str]  # how a resumed run differs from its earlier steps
    precision: str
    compiled: bool
    batches: Batches
    validation: Windows
    budget: TimeBudget | None
    ends_early: bool  # whether it stops short of its time budget, because more epochs would overfit
    folds: Folds | None  # None unless the model counts n-grams
    base: recipe.Base | None


def decide(
    start: StartingPoint,
    corpus: Corpus,
    device: torch.device,
    ranks: Ranks,
    clock: Clock,
    sweep: InSweep | None = None,
) -> Decision:
    """Plans a run: completes its config, and chooses its precision, batches and length.

    It also sets `most_epochs` and `train_characters` in `start.progress`.
    """
    settled, progress = start.choices.values, start.progress
    asked, speed = validate(settled), sweep and sweep.speed
    _check_text(start, asked, corpus)
    precision = choose_precision(asked.train.precision, device)
    budget = work = None
    if seconds := asked.train.time:
        closing = ppmd_seconds(corpus, within=seconds) or 0
        budget = TimeBudget(seconds, progress.seconds + closing, clock.now, repeatable=bool(speed))
        # A run in a sweep ignores the clock, which would give each row a different recipe.
        if speed:
            work = speed * max(seconds - progress.seconds - budget.CLOSING_SECONDS, 0.1)
        else:
            work = budget.work(ranks.size * measure_speed(device, precision))
        work = ranks.on_leader(lambda: work)
    text = _describe(corpus)
    # The recipe plans the whole run, so it includes the work that was done before resuming.
    done = progress.epochs * len(corpus.train) * recipe.cost(asked.settings(), text.vocab_size)
    base = describe_base(start.base, corpus) if start.base else None
    if base and base.has_other_script:  # The base's contexts would not suit this text.
        open_keys = {f"model.{key}" for key in LOOKUPS} - start.stated
        settled = {key: value for key, value in settled.items() if key not in open_keys}
        asked = validate(settled)
    config = recipe.choose(settled, asked, text, work and work + done, base, bool(sweep))
    most_epochs = recipe.most_epochs(text, config.settings())
    progress.most_epochs = most_epochs * text.characters / len(corpus.train)
    progress.train_characters = text.characters
    if config.train.batch_size < ranks.size:
        raise GptError(f"Set train.batch_size to at least {ranks.size}, one for each process.")

    folds = deal_folds(corpus.train) if config.model.ngram_order > 1 else None
    batches = Batches(
        corpus.train, config.window, config.train.batch_size, config.train.seed, folds
    )
    validation = _validation(corpus.val, config)
    step_cost = batches.characters_per_step * recipe.cost(config.settings(), text.vocab_size)
    ends_early = False
    if budget and work:
        affordable = progress.step + max(int(work / step_cost), 10)
        ends_early = config.train.steps < 0.9 * affordable and "train.steps" not in settled
        eval_cost = recipe.evaluation_cost(config.settings(), text, batches.characters_per_step)
        config = budget.plan(config, affordable, eval_cost)
    changes, compiled = _changes(start, config), compiles(config, device, step_cost)
    given = start.choices.given
    return Decision(
        config,
        given,
        changes,
        precision,
        compiled,
        batches,
        validation,
        budget,
        ends_early,
        folds,
        base,
    )


def compiles(config: Config, device: torch.device, step_cost: float) -> bool:
    """Returns whether to use torch.compile. With "auto", only long CUDA runs use it."""
    if config.train.compile != "auto":
        return config.train.compile
    return (
        device.type == "cuda"
        and config.data.format == "text"  # A list's micro-batches vary in shape.
        and config.train.steps * step_cost > COMPILE_FROM
        and importlib.util.find_spec("triton") is not None
    )


def _validation(split: Split, config: Config) -> Windows:
    """Returns the windows that are scored by each evaluation during the run.

    A large split is sampled in long segments, which are then cut into windows. That way, models
    with different context lengths are scored on the same characters.
    """
    size = sampled = config.model.block_size
    if len(split) > VALIDATION_CHARACTERS:
        sampled = max(size, read_options_of(config.data).least_sampled)
    return (
        Windows.covering(split, sampled)
        .thinned(VALIDATION_CHARACTERS)
        .cut(size - split.prefix_length)
    )


def _check_text(start: StartingPoint, asked: Config, corpus: Corpus) -> None:
    """Raises an error if a resumed run's text has changed, or if the text is too short."""
    if start.own and start.own.header.hashes != corpus.hashes:
        same_training = start.own.header.hashes.get("train") == corpus.hashes["train"]
        raise GptError(
            f"Cannot resume with other data: the {'validation' if same_training else 'training'} "
            f"text is not the one that the run began with.\n"
            f"{what_changed(start.record.text, corpus)}\n"
            "Put it back as it was, or train on from this model with --init-from."
        )
    # Unless model.block_size is set, the window shrinks to suit the text.
    fixed = "model.block_size" in start.choices.values
    check_size(corpus, asked.data, asked.window if fixed else recipe.SHORTEST_WINDOW)


def _describe(corpus: Corpus) -> recipe.Text:
    """Returns the statistics of the text from which the recipe chooses settings."""
    train, val = corpus.train, corpus.val
    shares = corpus.frequencies[corpus.frequencies > 0] / corpus.frequencies.sum()
    entropy = float(-shares @ np.log2(shares))
    val_characters = min(len(val), VALIDATION_CHARACTERS)
    sizes = len(train) - train.repeated, val_characters, len(corpus.vocabulary), entropy
    if train.end_id is None:
        return recipe.Text(*sizes)
    lengths = train.spans[1]
    longest = max(lengths.max(), val.spans[1].max(initial=0))
    is_bracket = np.array(list(map(nesting, corpus.vocabulary.characters)), bool)
    brackets = float(corpus.frequencies[is_bracket].sum() / corpus.frequencies.sum())
    return recipe.Text(*sizes, float(lengths.mean()), int(longest) + train.prefix_length, brackets)


def _changes(start: StartingPoint, config: Config) -> list[str]:
    """Lists what makes a resumed run differ from one that had these settings from the start."""
    step = start.progress.step
    if start.own is None or not step:
        return []
    before = start.own.header.config
    old = before.shareable_settings()
    changed = differences(old, config.shareable_settings())
    if not before.optim.is_cooling(step, min(before.train.steps, config.train.steps)):
        changed.pop("train.steps", None)
    changes = [f"{k} from {old[k]} to {new}" for k, new in changed.items() if k not in INCIDENTAL]
    if start.is_head_start:
        changes.append("its learned n-gram table for counts")
    elif start.provenance.code != model_code() and start.own.header.witness is not None:
        changes.append("the model's code")
    if start.provenance.training_code not in (None, training_code()):
        changes.append("the training code")
    return changes
