"""The recipe chooses the settings that the user left out, by rules of thumb. Start at `choose`.

Its choices depend on the text, and on the work that fits in the time budget. Work is a number of
characters times the `cost` of training on one. A list is a text of separate items, such as names.
Counts are the model's n-gram counts.

The numbers in these formulas were fitted to training runs, and do not follow from any theory.
docs/performance.md says what was measured.
"""

import math
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from gpt_cli.config.choices import Choices
from gpt_cli.config.loading import validate
from gpt_cli.config.schema import MUON_LR, Config, Settings
from gpt_cli.data.corpus import SMALL_TEXT, Corpus
from gpt_cli.model.modern.bracket_ngrams import nesting

USUAL_CHARACTERS = 2e6  # A run without a time budget trains on this many.
USUAL_WORK = 1.5e12  # This is about a minute on two cores, for which 2 layers of 128 are best.
DEFAULT_SECONDS = 60.0  # This is the budget for a text that comes without a config.
EPOCHS_WITHOUT_TEACHER = 4  # A longer run overfits unless it has a teacher (training/teacher.py).
FEWEST_STEPS = 15
DISTILLATION_COST = 1.4  # A step with a teacher takes this many times as long.
MANY_BRACKETS = 0.01  # This share of brackets among the characters shows that items are nested.
CHECKPOINT_BYTES = 19e6  # A default run's checkpoint stays below this size.
USUAL_EVALUATIONS = 5
EVALUATION_SHARE = 0.05  # Evaluations may take this share of the time.

# These are numbers of characters.
LARGE_TEXT = 2e6
SHORTEST_WINDOW, TRAINING_WINDOW, LONGEST_BLOCK = 8, 256, 1024
USUAL_STEP, SMALL_STEP, SMALLEST_STEP = 3072, 512, 128  # Only a tiny text has under SMALL_STEP.
SHORT_ITEM = 64  # A list's items are short if their mean length is below this.
COUNTED_PER_SECOND = 5e5  # N-grams are counted in this much text for each second of a short budget.
VALIDATION_CHARACTERS = 2**17  # the most that an evaluation during a run reads

Number = TypeVar("Number", bound=float)


@dataclass(frozen=True)
class TextStatistics:
    characters: int  # in the training split, with long repeats counted once
    val_characters: int  # how many characters one evaluation reads
    vocab_size: int
    entropy: float  # in bits, of one character without any context
    # The other fields are only for lists. An item's length is in characters.
    mean_item_length: float | None = None
    longest_item_length: int | None = None
    bracket_share: float = 0.0

    @classmethod
    def of(cls, corpus: Corpus) -> "TextStatistics":
        train, val, frequencies = corpus.train, corpus.val, corpus.frequencies
        shares = frequencies[frequencies > 0] / frequencies.sum()
        mean_item_length, longest_item_length, bracket_share = None, None, 0.0
        if train.is_list:
            mean_item_length = float(train.lengths.mean())
            longest_item_length = max(train.longest_input, val.longest_input)
            is_bracket = np.array(list(map(nesting, corpus.vocabulary.characters)), bool)
            bracket_share = float(frequencies[is_bracket].sum() / frequencies.sum())
        return cls(
            characters=train.length_without_repeats,
            val_characters=min(len(val), VALIDATION_CHARACTERS),
            vocab_size=len(corpus.vocabulary),
            entropy=float(-shares @ np.log2(shares)),
            mean_item_length=mean_item_length,
            longest_item_length=longest_item_length,
            bracket_share=bracket_share,
        )

    @property
    def has_short_items(self) -> bool:
        return (self.mean_item_length or math.inf) < SHORT_ITEM

    @property
    def has_nested_items(self) -> bool:
        return self.has_short_items and self.bracket_share > MANY_BRACKETS

    def mean_window(self, window: float) -> float:
        """Returns the mean number of characters in a training window of at most this length."""
        if self.mean_item_length is None:
            return window
        if (self.longest_item_length or 0) <= window:
            return self.mean_item_length
        # An item that is cut into windows leaves the last one half empty, on average.
        return self.mean_item_length / max(self.mean_item_length / window + 0.5, 1)


@dataclass(frozen=True)
class BaseStatistics:
    """Holds what the recipe needs to know about a model that is to be fine-tuned."""

    new_share: float  # the share of the new text that is in characters that it has never seen
    characters: int  # the size of its own text
    entries: int  # the size of its n-gram table

    @property
    def has_other_script(self) -> bool:
        """Returns whether the new text is mostly in a writing system that the base never saw."""
        return self.new_share > 0.5


def choose(
    choices: Choices,
    text: TextStatistics,
    work: float | None,
    base: BaseStatistics | None = None,
    plotted: bool = False,
) -> Config:
    """Returns the config with all that `choices` leaves open filled in.

    `work` is what the time budget allows, if there is one. A `plotted` run is evaluated often.
    """
    settings = choices.config.settings()

    def suggest(values: Settings) -> None:
        """Takes each value whose setting is still open. Later choices build on the result."""
        settings.update({key: value for key, value in values.items() if key not in choices.values})

    is_modern = settings["model.preset"] == "modern"
    if work is not None:
        suggest(_shape(choices.values, text, work))
    suggest(_context(text, is_modern, settings["model.positions"] == "alibi"))
    suggest({"model.category": is_modern and settings["data.by"] is not None})
    has_counts = _has_counts(settings)

    # Work out how many characters the run will train on.
    affordable = work / cost(settings, text.vocab_size) if work else USUAL_CHARACTERS
    if has_counts and work and affordable > EPOCHS_WITHOUT_TEACHER * text.characters:
        suggest({"optim.distillation": 0.6})
        affordable = work / cost(settings, text.vocab_size)
    useful = most_epochs(text.characters, settings) * text.characters
    trained = min(useful, affordable)

    # Divide those into steps. A step's size is its number of characters.
    longest_window = min(settings["train.window"] or math.inf, settings["model.block_size"])
    window = text.mean_window(longest_window)
    suggest({"train.batch_size": max(2, round(_step_size(trained) / window))})
    step_size = settings["train.batch_size"] * window
    suggest({"train.steps": max(FEWEST_STEPS, round((useful if work else trained) / step_size))})
    steps = settings["train.steps"]
    if work:  # Under a budget, train.steps is only a ceiling, and the deadline may come first.
        steps = min(steps, max(trained / step_size, FEWEST_STEPS))

    # The remaining settings depend on the number of steps.
    if settings["optim.distillation"]:
        suggest({"optim.teacher_steps": _clamp(round(steps / 8), 5, 100)})
    if has_counts and settings["optim.schedule"] == "linear":
        suggest({"optim.cooldown": 0.8})
    if has_counts:
        suggest(_counted_characters(text, settings["train.time"], steps * step_size))
        suggest(_lookup_sizes(settings, text, base, steps * step_size))
    if settings["optim.name"] == "muon":
        suggest({"optim.lr": _muon_lr(steps, settings["train.init_from"] is not None, base)})
    suggest(_regularisation(settings["optim.name"], steps, text.characters / step_size))
    if "train.eval_interval" not in choices.values:
        spare_steps = EVALUATION_SHARE * max(affordable / step_size, steps)
        affordable_evaluations = spare_steps / evaluation_cost(settings, text, step_size)
        suggest(_evaluations(steps, affordable_evaluations, plotted))
    return validate(settings)


def cost(settings: Settings, vocab_size: int) -> float:
    """Returns the relative time that training takes for one character."""
    width = settings["model.n_embd"]
    products = _weights_in_block(settings)
    elementwise = 600 * width  # Norms, sums and the softmax are limited by the memory's speed.
    head = (vocab_size + 200) * (width + 100)
    lookups = 1.2e5 if _has_counts(settings) else 0
    total = settings["model.n_layer"] * (products + elementwise) + head + lookups
    return total * DISTILLATION_COST if settings["optim.distillation"] else total


def evaluation_cost(settings: Settings, text: TextStatistics, step_size: float) -> float:
    """Returns the time that it takes to evaluate and save the model, measured in steps."""
    entries = settings["model.ngram_entries"] if _has_counts(settings) else 0
    return (0.4 * text.val_characters + 4000 + entries / 400) / step_size


def most_epochs(characters: int, settings: Settings) -> float:
    """Returns the number of epochs after which the model would only learn its text by heart."""
    most = _clamp(6.5 * (characters / 1e5) ** 0.15, 4, 11)
    return most if _has_counts(settings) else 6 * most  # Without counts, it learns more slowly.


def _has_counts(settings: Settings) -> bool:
    return settings["model.ngram_order"] > 1


def _weights_in_block(settings: Settings) -> int:
    """Counts the weights of attention's four matrices, and of the feed-forward layer's two."""
    return (4 + 2 * settings["model.ff_ratio"]) * settings["model.n_embd"] ** 2


def _step_size(trained: float) -> float:
    """Chooses a step's size in characters, which grows slowly with the total `trained` on."""
    exponent = 0.6 if trained < USUAL_CHARACTERS else 0.3
    smallest = _clamp(trained / 60, SMALLEST_STEP, SMALL_STEP)
    return max(USUAL_STEP * (trained / USUAL_CHARACTERS) ** exponent, smallest)


def _muon_lr(steps: float, is_fine_tuning: bool, base: BaseStatistics | None) -> float:
    scale = min(600 / max(steps, 1), 1) ** 0.3  # A long run does better with small updates.
    if is_fine_tuning and not (base and base.has_other_script):
        scale = min(scale, 0.25)  # Large updates would undo what the base has learned.
    return _two_digits(MUON_LR * scale)


def _shape(decided: Settings, text: TextStatistics, work: float) -> Settings:
    """Chooses the model's size. More work buys a larger one, as far as the text can fill it."""
    scale = min(work / USUAL_WORK, max(text.characters / 1e5, 1))
    depth = 2 * scale**0.2
    # With up to three times the usual work, the model grows deeper but not wider.
    width_scale = scale if scale < 1 else max(scale / 3, 1)
    width = 128 * width_scale**0.18
    if text.has_nested_items:  # The n-grams that track brackets let a smaller model do well.
        depth, width = 0.85 * depth, 0.8 * width
    n_layer = _clamp(round(depth), 1, 12)
    unit = 64 if width > 384 else 32  # This makes a head's size a multiple of 8.
    n_embd = decided.get("model.n_embd", _clamp(unit * round(width / unit), 64, 1024))
    # Each head costs a softmax, so long windows get few heads, of about 64 channels each.
    heads = 4 if n_embd <= 384 else 8
    if n_embd <= (96 if text.mean_item_length else 160):
        heads = 2
    n_head = decided.get("model.n_head", math.gcd(n_embd, heads))
    n_embd = 8 * n_head * math.ceil(n_embd / n_head / 8)
    return {"model.n_layer": n_layer, "model.n_head": n_head, "model.n_embd": n_embd}


def _context(text: TextStatistics, is_modern: bool, has_alibi: bool) -> Settings:
    """Chooses how far back the model looks, and by what means."""
    longest = text.longest_item_length or max(SHORTEST_WINDOW, text.characters // 16)
    chosen: Settings = {"model.block_size": min(longest, TRAINING_WINDOW)}
    if has_alibi:  # With ALiBi's positions, a model trained on short windows can read longer ones.
        chosen = {"model.block_size": min(longest, LONGEST_BLOCK), "train.window": TRAINING_WINDOW}
    if not is_modern:
        return chosen
    # An n-gram that holds more than about 24 bits of information rarely occurs twice.
    chosen["model.ngram_order"] = _clamp(round(24 / max(text.entropy, 1)), 2, 5)
    chosen["model.line_column"] = not text.has_short_items
    if chosen["model.ngram_order"] < 4:  # Here, as in Chinese, a character is nearly a word.
        chosen |= {"model.ngram_longer": 0, "model.ngram_words": 0}
    if text.has_short_items:  # Little repeats within a short item, but it may have brackets.
        chosen |= {"model.repeats": False, "model.recall": False, "model.tally": True}
        chosen["model.ngram_outline"] = text.has_nested_items
        if text.has_nested_items:  # Bracket n-grams take the place of the longest plain ones.
            chosen["model.ngram_order"] = min(chosen["model.ngram_order"], 4)
        # A long list lets the blocks learn its words. A short one needs them counted.
        is_small = text.characters < SMALL_TEXT and not text.has_nested_items
        chosen["model.ngram_words"] = 2 if is_small else 0
    return chosen


def _counted_characters(text: TextStatistics, seconds: float | None, trained: float) -> Settings:
    """Chooses how much text to count n-grams in. Counting takes up to a third of a short budget.

    A longer budget counts only a little more, because more text adds little to a full table.
    """
    characters = max(5 * trained, 5e6)
    if seconds:
        characters = min(seconds * COUNTED_PER_SECOND, 15e6 * (seconds / DEFAULT_SECONDS) ** 0.6)
    if text.has_nested_items:  # Closing brackets is work for the blocks, which need the time.
        characters /= 2
    return {"train.counted_characters": int(_two_digits(characters))}


def _lookup_sizes(
    settings: Settings, text: TextStatistics, base: BaseStatistics | None, trained: float
) -> Settings:
    """Chooses the sizes of the n-gram tables and of the word embedding.

    Each table gets room for nearly all n-grams that recur, as far as the checkpoint stays small. A
    long run's checkpoint may be up to four times as large as a default run's.
    """
    work = trained * cost(settings, text.vocab_size)
    minutes = (settings["train.time"] or math.inf) / DEFAULT_SECONDS
    growth = _clamp(min(work / (2 * USUAL_WORK), minutes), 1, 4)
    weights = settings["model.n_layer"] * _weights_in_block(settings)
    weights += settings["model.n_embd"] * (3 * text.vocab_size + 1500)  # outside the blocks
    # A table of over 10 million entries would take gigabytes of memory to count.
    available = _clamp(growth * CHECKPOINT_BYTES / 4 - weights, 1e6, 1e7)

    def table_size_for(characters: int) -> float:
        return min(3 * min(characters, settings["train.counted_characters"]) + 2**14, available)

    for_base = 0.0
    if base and not base.has_other_script:
        for_base = base.entries or table_size_for(base.characters)
    for_text = min(table_size_for(text.characters), max(available - for_base, available / 2))
    # Learned vectors for words help only in a long run, on a text too large to learn by heart.
    has_words = growth > 1 and text.characters > LARGE_TEXT and settings["model.ngram_words"] > 0
    return {
        "model.ngram_entries": 1024 * int(for_text / 1024),
        "model.base_ngram_entries": int(for_base),
        "model.word_rows": 1024 * round(8 * growth) if has_words else 0,
    }


def _regularisation(optimizer: str, steps: float, steps_per_epoch: float) -> Settings:
    """Chooses dropout and weight decay. Both grow with the number of epochs."""
    log2_epochs = math.log2(max(steps / steps_per_epoch, 1))
    chosen = {"model.dropout": _two_digits(_clamp(0.05 * (log2_epochs - 3.5), 0, 0.2))}
    if optimizer == "muon":
        period = max(min(steps, steps_per_epoch), 20)
        chosen["optim.weight_decay"] = _two_digits(0.1 * (1 + log2_epochs) / period / MUON_LR)
    return chosen


def _evaluations(steps: float, affordable: float, plotted: bool) -> Settings:
    """Spreads the evaluations evenly, and adds an early one, unless that would cost too much."""
    fewest = USUAL_EVALUATIONS if plotted else 1
    count = min(max(affordable, fewest), max(USUAL_EVALUATIONS, steps / 500), 50)
    has_early_one = count >= 2 and steps >= FEWEST_STEPS
    regular = int(count) - 1 if has_early_one else int(count)
    interval = math.ceil(max(steps, 1) / max(regular, 1))
    return {
        "train.eval_interval": interval if count >= 3 else 2 * interval,
        "train.first_eval": math.ceil(steps / 12) if has_early_one else 0,
    }


def _clamp(value: Number, lowest: Number, highest: Number) -> Number:
    return min(max(value, lowest), highest)


def _two_digits(value: float) -> float:
    return float(f"{value:.2g}")
