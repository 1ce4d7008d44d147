"""Choosing the settings that the user left out, from the text and the work there is time for.

docs/performance.md gives the reasons for the constants.
"""

import math
from dataclasses import dataclass

from gpt_cli.config.loading import validate
from gpt_cli.config.schema import MUON_LR, NGRAM_LR, Config, Settings, default_lr

MOST_GENTLE_EPOCHS = 3
USUAL_CHARACTERS = 2e6  # to train on, where no budget says otherwise
LONG_RUN = 1e7  # characters
USUAL_WORK = 1.2e12  # for which 2 layers, 128 wide, are best: 20 s on two cores
SHORTEST_WINDOW, WINDOW, BLOCK = 8, 256, 1024
SMALLEST_STEP = 512  # characters
SHORT_ITEM = 64  # characters, on average
MANY_BRACKETS = 0.01  # of the characters
PLOTTED_POINTS = 5
EVALUATION_SHARE = 0.05  # of the training time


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

    knows_such_text: bool
    new_share: float  # of the text, in characters that it has never seen
    characters: int  # of its text
    epochs: float

    def is_worth_keeping(self, text: Text, affordable: float) -> bool:
        """Its table is, unless there is both the text and the time to learn as much again."""
        needed = min(1.2 * text.characters, 0.5 * self.epochs * self.characters)
        return self.knows_such_text and (
            text.characters < 0.9 * self.characters or affordable < needed
        )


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
    if base:
        settle({"train.gentle": base.is_worth_keeping(text, affordable)})
    gentle = s["train.gentle"]
    most = most_epochs(text, s) * text.characters
    seen = min(most, affordable)
    if seen > LONG_RUN and s["model.ngram_words"]:
        settle({"model.ngram_words": 3})
    # Room for most contexts to have a row to themselves. Only a long run gets over 10 MB of them.
    rows = min(4 * min(text.characters, seen), 2**21 if seen > LONG_RUN else 2**19)
    if text.has_short_items:
        rows = min(rows, 2**18 if s["model.ngram_outline"] else 2**16)
    settle({"model.ngram_rows": 2 ** max(round(math.log2(rows)), 10)})

    window = min(s["train.window"] or math.inf, s["model.block_size"])
    per_window = text.mean_window(window)
    step_size = 3072 * (seen / USUAL_CHARACTERS) ** (0.75 if seen < USUAL_CHARACTERS else 0.3)
    settle({"train.batch_size": max(2, round(max(step_size, SMALLEST_STEP) / per_window))})
    step_size = s["train.batch_size"] * per_window
    # Under a budget this is a ceiling, and the deadline may come first.
    settle({"train.steps": max(40, round((most if work else seen) / step_size))})
    steps = min(s["train.steps"], seen / step_size) if work else s["train.steps"]
    epochs = steps * step_size / text.characters

    if gentle:  # the table must keep what the new text does not mention
        settle({"optim.lr": 0.15 * default_lr(s["optim.name"])})
        settle({"optim.ngram_lr": 0.1})
    elif s["optim.name"] == "muon":  # a long run gets there in smaller steps; its table need not
        slower = min(1200 / max(steps, 1), 1) ** 0.4
        if s["train.init_from"] is not None:  # large steps over a small text undo the head start
            slower = min(slower, max(epochs, 1) ** -0.6)
        settle(_rounded({"optim.lr": MUON_LR * slower, "optim.ngram_lr": NGRAM_LR / slower}))
    settle({"optim.ngram_refill": s["model.ngram_order"] > 1 and not gentle})
    if s["optim.ngram_refill"] and 1 < epochs < 5:  # so that most of the passes refill the table
        settle({"optim.cooldown": 0.85})
    regularisation = _regularisation(s["optim.name"], steps, text.characters / step_size)
    settle(regularisation | ({"optim.ngram_decay": 0.0} if gentle else {}))
    interval = max(
        evaluation_cost(s, text.val_characters, step_size) / EVALUATION_SHARE, steps / 50
    )
    interval = min(interval, max(steps, 1) / PLOTTED_POINTS) if plotted else interval
    settle({"train.eval_interval": 10 * math.ceil(interval / 10)})
    return validate(s)


def cost(s: Settings, vocab_size: int) -> float:
    """The relative time that training takes for one character."""
    width = s["model.n_embd"]
    products = (4 + 2 * s["model.ff_ratio"]) * width**2
    passes = 600 * width  # norms, sums and softmax are bound by memory
    return s["model.n_layer"] * (products + passes) + (vocab_size + 200) * (width + 100)


def evaluation_cost(s: Settings, val_characters: int, step_size: float) -> float:
    """In steps. Scoring costs under half of training, and saving the table adds to it."""
    rows = s["model.ngram_rows"] * (s["model.ngram_order"] > 1)
    return (0.45 * val_characters + 8000 + rows / 40) / step_size


def _shape(settled: Settings, text: Text, work: float) -> Settings:
    """More work buys a larger model, as far as the text can fill one."""
    scale = min(work / USUAL_WORK, max(text.characters / 1e5, 1))
    # For the first minutes, more passes through the table pay better than more width.
    depth, width = 2 * scale**0.2, 128 * max(min(scale, 1), scale / 12) ** 0.16
    if text.has_nested_items:  # the outline does much of the work, and more items teach it more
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
    """How far the model looks, and by what means."""
    longest = text.longest_item or max(SHORTEST_WINDOW, text.characters // 16)
    chosen: Settings = {"model.block_size": min(longest, BLOCK if alibi else WINDOW)}
    if alibi:  # short windows train faster, and ALiBi carries what they teach to longer ones
        chosen["train.window"] = WINDOW
    if modern:  # n-grams of more than about 24 bits rarely come twice
        chosen["model.ngram_order"] = min(max(round(24 / max(text.entropy, 1)), 2), 5)
    # In a script so rich, a character is a word. In a short item, long contexts only memorise.
    if modern and (chosen["model.ngram_order"] < 4 or text.has_short_items):
        chosen |= {"model.ngram_longer": 0, "model.ngram_words": 0}
    if modern and text.has_short_items:
        # There is nothing to recall in a short item, but it may have brackets to close.
        chosen |= {"model.repeats": False, "model.recall": False, "model.tally": True}
        chosen["model.ngram_outline"] = text.has_nested_items
    return chosen


def most_epochs(text: Text, s: Settings) -> float:
    """A large text bears more passes before it is known by heart. A page needs some steps."""
    if s["train.gentle"]:
        return MOST_GENTLE_EPOCHS
    most = min(max(5.2 * (text.characters / 1e5) ** 0.2, 4 + 3e4 / text.characters), 11)
    return most if s["model.ngram_order"] > 1 else 6 * most  # without a table it learns slowly


def _regularisation(optimiser: str, steps: float, epoch_steps: float) -> Settings:
    """The more often the text is repeated, the more it takes to keep it from being memorised."""
    epochs = max(steps / epoch_steps, 1)
    doublings = math.log2(epochs)
    # The table must forget a window before meeting it again, or the blocks learn to trust the
    # table too much. So decay is counted per epoch.
    epoch = max(min(steps, epoch_steps), 20)
    settings = {
        "optim.ngram_decay": min(4 * epochs, 7) / epoch,
        "model.ngram_dropout": min(max(0.15 * (doublings - 3.5), 0), 0.5),
        "model.dropout": min(max(0.05 * (doublings - 3.5), 0), 0.2),
    }
    if optimiser == "muon":
        settings["optim.weight_decay"] = 0.18 * (1 + doublings) / epoch / MUON_LR
    return _rounded(settings)


def _rounded(settings: Settings) -> Settings:
    return {key: float(f"{value:.2g}") for key, value in settings.items()}
