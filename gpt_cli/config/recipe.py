"""Choosing the settings that the user left out, from the text and the work there is time for.

docs/performance.md gives the reasons for the constants.
"""

import math
from dataclasses import dataclass

from gpt_cli.config.loading import validate
from gpt_cli.config.schema import MUON_LR, Config, Settings

USUAL_CHARACTERS = 2e6  # to train on, where no budget says otherwise
USUAL_WORK = 1.5e12  # for which 2 layers, 128 wide, are best: about a minute on two cores
DEFAULT_SECONDS = 60.0  # for a new run on a text that comes without a config
LARGE_TEXT = 2e6  # characters
SHORTEST_WINDOW, WINDOW, BLOCK = 8, 256, 1024
SMALLEST_STEP = 512  # characters
SHORT_ITEM = 64  # characters, on average
MANY_BRACKETS = 0.01  # of the characters
COUNTED_PER_SECOND = 5e5  # characters for each second of a short budget
EPOCHS_WITHOUT_TEACHER = 4  # With more, the model starts to learn its text by heart.
DISTILLATION_COST = 1.4  # of a step with a teacher, against one without
CHECKPOINT_BYTES = 19e6  # of a default run
EVALUATIONS = 5
EVALUATION_SHARE = 0.05  # of the budget


@dataclass(frozen=True)
class Text:
    characters: int  # in the training split, long repeats counted once
    val_characters: int  # that one evaluation reads
    vocab_size: int
    entropy: float  # bits in a character, taken by itself
    mean_item: float | None = None  # lengths, for lists
    longest_item: int | None = None
    brackets: float = 0.0  # their share of the characters

    @property
    def has_short_items(self) -> bool:
        return (self.mean_item or math.inf) < SHORT_ITEM

    @property
    def has_nested_items(self) -> bool:
        return self.has_short_items and self.brackets > MANY_BRACKETS

    def mean_window(self, window: float) -> float:
        """An item that is cut into windows leaves the last one half empty, on average."""
        if self.mean_item is None:
            return window
        is_cut = (self.longest_item or 0) > window
        return self.mean_item / (max(self.mean_item / window + 0.5, 1) if is_cut else 1)


@dataclass(frozen=True)
class Base:
    """A model to be fine-tuned."""

    new_share: float  # of the text, in characters that it has never seen
    characters: int  # of its text
    entries: int  # of its n-gram table

    @property
    def has_other_script(self) -> bool:
        return self.new_share > 0.5


def choose(
    settled: Settings,
    defaults: Config,
    text: Text,
    work: float | None,
    base: Base | None = None,
    plotted: bool = False,
) -> Config:
    """Completes the `settled` settings, of which `defaults` is the validated form.

    `work` is the `cost` that the time budget allows, if there is one.
    """
    s = defaults.settings()

    def settle(choices: Settings) -> None:
        """What is settled always wins, and later choices build on it."""
        s.update({key: value for key, value in choices.items() if key not in settled})

    if work is not None:
        settle(_shape(settled, text, work))
    settle(_context(text, s["model.preset"] == "modern", s["model.positions"] == "alibi"))
    settle({"model.category": s["data.by"] is not None and s["model.preset"] == "modern"})

    affordable = work / cost(s, text.vocab_size) if work else USUAL_CHARACTERS
    most = most_epochs(text, s) * text.characters
    counts = s["model.ngram_order"] > 1
    if counts and work and affordable > EPOCHS_WITHOUT_TEACHER * text.characters:
        settle({"optim.distillation": 0.6})
        affordable = work / cost(s, text.vocab_size)
    seen = min(most, affordable)
    window = min(s["train.window"] or math.inf, s["model.block_size"])
    per_window = text.mean_window(window)
    step_size = 3072 * (seen / USUAL_CHARACTERS) ** (0.6 if seen < USUAL_CHARACTERS else 0.3)
    settle({"train.batch_size": max(2, round(max(step_size, SMALLEST_STEP) / per_window))})
    step_size = s["train.batch_size"] * per_window
    # Under a budget this is a ceiling, and the deadline may come first.
    settle({"train.steps": max(40, round((most if work else seen) / step_size))})
    steps = min(s["train.steps"], max(seen / step_size, 40)) if work else s["train.steps"]

    if s["optim.distillation"]:
        settle({"optim.teacher_steps": min(max(round(steps / 8), 5), 100)})
    if counts:
        settle({"optim.cooldown": 0.8})
        settle(_counted(text, s["train.time"], steps * step_size))
        growth = _growth(s, steps * step_size * cost(s, text.vocab_size))
        settle(_tables(s, text, base, growth))
        settle(_word_embedding(s, text, growth))
    if s["optim.name"] == "muon":  # a long run gets there in smaller steps
        slower = min(600 / max(steps, 1), 1) ** 0.3
        if s["train.init_from"] is not None and not (base and base.has_other_script):
            slower = min(slower, 0.25)  # Large steps would undo the head start.
        settle(_rounded({"optim.lr": MUON_LR * slower}))
    settle(_regularisation(s["optim.name"], steps, text.characters / step_size))

    budget = max(affordable / step_size, steps)
    affordable_evaluations = EVALUATION_SHARE * budget / evaluation_cost(s, text, step_size)
    schedule = _evaluations(steps, affordable_evaluations, plotted)
    if "train.eval_interval" not in settled:
        settle(schedule)
    return validate(s)


def cost(s: Settings, vocab_size: int) -> float:
    """Returns the relative time that training takes for one character."""
    width = s["model.n_embd"]
    products = (4 + 2 * s["model.ff_ratio"]) * width**2
    passes = 600 * width  # norms, sums and softmax are bound by memory
    head = (vocab_size + 200) * (width + 100)
    lookups = 1.2e5 if s["model.ngram_order"] > 1 else 0
    total = s["model.n_layer"] * (products + passes) + head + lookups
    return total * DISTILLATION_COST if s["optim.distillation"] else total


def evaluation_cost(s: Settings, text: Text, step_size: float) -> float:
    """Returns the time of an evaluation in steps: scoring the text, and saving the model."""
    entries = s["model.ngram_entries"] * (s["model.ngram_order"] > 1)
    return (0.4 * text.val_characters + 4000 + entries / 400) / step_size


def most_epochs(text: Text, s: Settings) -> float:
    """A large text bears more epochs before it is known by heart. A page needs some steps."""
    most = min(max(6.5 * (text.characters / 1e5) ** 0.15, 5 + 3e4 / text.characters), 11)
    return most if s["model.ngram_order"] > 1 else 6 * most  # without counts it learns slowly


def _shape(settled: Settings, text: Text, work: float) -> Settings:
    """More work buys a larger model, as far as the text can fill one."""
    scale = min(work / USUAL_WORK, max(text.characters / 1e5, 1))
    depth, width = 2 * scale**0.2, 128 * max(min(scale, 1), scale / 3) ** 0.18
    if text.has_nested_items:  # bracket n-grams do much of the work
        depth, width = 0.85 * depth, 0.8 * width
    n_layer = min(max(round(depth), 1), 12)
    unit = 64 if width > 384 else 32  # so that a head's size is a multiple of 8
    n_embd = min(max(unit * round(width / unit), 64), 1024)
    n_embd = settled.get("model.n_embd", n_embd)
    # Each head costs a softmax, so long windows get few: about 64 channels each.
    narrow = n_embd <= (96 if text.mean_item else 160)
    n_head = math.gcd(n_embd, 2 if narrow else 4 if n_embd <= 384 else 8)
    n_head = settled.get("model.n_head", n_head)
    n_embd = 8 * n_head * math.ceil(n_embd / n_head / 8)
    return {"model.n_layer": n_layer, "model.n_head": n_head, "model.n_embd": n_embd}


def _context(text: Text, modern: bool, alibi: bool) -> Settings:
    """Chooses how far the model looks, and by what means."""
    longest = text.longest_item or max(SHORTEST_WINDOW, text.characters // 16)
    chosen: Settings = {"model.block_size": min(longest, BLOCK if alibi else WINDOW)}
    if alibi:  # short windows train faster, and ALiBi carries what they teach to longer ones
        chosen["train.window"] = WINDOW
    if modern:  # n-grams of more than about 24 bits rarely come twice
        chosen["model.ngram_order"] = min(max(round(24 / max(text.entropy, 1)), 2), 5)
        chosen["model.line_column"] = not text.has_short_items
    if modern and chosen["model.ngram_order"] < 4:  # In a script so rich, a character is a word.
        chosen |= {"model.ngram_longer": 0, "model.ngram_words": 0}
    if modern and text.has_short_items:
        # There is nothing to recall in a short item, but it may have brackets to close.
        chosen |= {"model.repeats": False, "model.recall": False, "model.tally": True}
        chosen["model.ngram_words"] = 0
        chosen["model.ngram_outline"] = text.has_nested_items
    return chosen


def _counted(text: Text, seconds: float | None, trained: float) -> Settings:
    """Counting gets up to a third of a short budget. More text adds ever less to a full table."""
    characters = max(5 * trained, 5e6)
    if seconds:
        characters = min(seconds * COUNTED_PER_SECOND, 15e6 * (seconds / DEFAULT_SECONDS) ** 0.6)
    if text.has_nested_items:  # Closing brackets is work for the blocks, which need the time.
        characters /= 2
    return {"train.counted_characters": int(float(f"{characters:.2g}"))}


def _growth(s: Settings, work: float) -> float:
    """Returns how many times larger than a default run's the tables may be, from 1 to 4."""
    minutes = (s["train.time"] or math.inf) / DEFAULT_SECONDS
    return max(min(work / (2 * USUAL_WORK), minutes, 4), 1)


def _tables(s: Settings, text: Text, base: Base | None, growth: float) -> Settings:
    """Gives each table room for nearly all that recurs, as far as the checkpoint stays small."""
    width = s["model.n_embd"]
    weights = width * (s["model.n_layer"] * (4 + 2 * s["model.ff_ratio"]) * width)
    weights += width * (3 * text.vocab_size + 1500)
    # A still larger table would take gigabytes of memory to count.
    room = min(max(growth * CHECKPOINT_BYTES / 4 - weights, 1e6), 1e7)

    def wanted(characters: int) -> float:
        return min(3 * min(characters, s["train.counted_characters"]) + 2**14, room)

    for_base = 0.0
    if base and not base.has_other_script:
        for_base = base.entries or wanted(base.characters)
    own = min(wanted(text.characters), max(room - for_base, room / 2))
    return {
        "model.ngram_entries": 1024 * int(own / 1024),
        "model.base_ngram_entries": int(for_base),
    }


def _word_embedding(s: Settings, text: Text, growth: float) -> Settings:
    """Learned vectors for words pay only in a long run, on a text too large to learn by heart."""
    pays = growth > 1 and text.characters > LARGE_TEXT and s["model.ngram_words"] > 0
    return {"model.word_rows": 1024 * round(8 * growth) if pays else 0}


def _regularisation(optimiser: str, steps: float, epoch_steps: float) -> Settings:
    """The more often the text is repeated, the more it takes to keep it from being memorised."""
    doublings = math.log2(max(steps / epoch_steps, 1))
    epoch = max(min(steps, epoch_steps), 20)
    settings = {"model.dropout": min(max(0.05 * (doublings - 3.5), 0), 0.2)}
    if optimiser == "muon":
        settings["optim.weight_decay"] = 0.1 * (1 + doublings) / epoch / MUON_LR
    return _rounded(settings)


def _evaluations(steps: float, affordable: float, plotted: bool) -> Settings:
    """Spreads the evaluations evenly, and takes one early, unless that would cost too much."""
    count = min(max(affordable, EVALUATIONS if plotted else 1), max(EVALUATIONS, steps / 500), 50)
    has_early_one = count >= 2 and steps >= 20
    interval = math.ceil(max(steps, 1) / max(int(count) - has_early_one, 1))
    return {
        "train.eval_interval": interval if count >= 3 else 2 * interval,
        "train.first_eval": math.ceil(steps / 12) if has_early_one else 0,
    }


def _rounded(settings: Settings) -> Settings:
    return {key: float(f"{value:.2g}") for key, value in settings.items()}
