"""Choosing the settings that the user left out, from the text and the work there is time for.

The constants come from sweeps that docs/performance.md describes.
"""

import math
from dataclasses import dataclass

from gpt_cli.config.loading import validate
from gpt_cli.config.schema import DEFAULT_LR, Config, ModelConfig, Settings

MOST_EPOCHS, MOST_FINE_TUNING_EPOCHS = 12, 3
K_DECAY, K_LR, K_WD, K_DO, K_ND = 7, 2.5, 0.18, 0.025, 0.15
EVALUATION_SHARE = 0.05  # of the training time


@dataclass(frozen=True)
class Text:
    characters: int  # in the training split
    val_characters: int  # that one evaluation reads
    vocab_size: int
    mean_item: float | None = None  # lengths, for lists
    longest_item: int | None = None


def cost(model: ModelConfig, vocab_size: int) -> float:
    """The relative time that training takes for one character."""
    width = model.n_embd
    products = (4 + 2 * model.ff_ratio) * width**2
    passes = 600 * width  # norms, sums and softmax are bound by memory
    return model.n_layer * (products + passes) + (vocab_size + 200) * (width + 200)


def choose(given: Settings, text: Text, work: float | None) -> Config:
    """Completes the settings. `work` is the cost that the time budget allows, if there is one."""
    chosen: Settings = {}
    config = validate(given)

    def settle(**sections: Settings) -> None:
        """What the user set always wins, and later choices build on it."""
        nonlocal config
        for section, values in sections.items():
            chosen.update({f"{section}.{key}": value for key, value in values.items()})
        config = validate(chosen | given)

    fine_tuning = config.train.init_from is not None
    most = (MOST_FINE_TUNING_EPOCHS if fine_tuning else MOST_EPOCHS) * text.characters
    if work is not None:
        settle(model=_shape(given, text, work))
    settle(model=_context(text))
    if config.model.positions == "alibi" and text.mean_item is None:
        # Short windows train faster, and ALiBi carries what they teach to longer ones.
        settle(train={"window": min(128, config.model.block_size)})

    # Characters to train on, and so many in a step that steps and their size grow together.
    seen = min(work / cost(config.model, text.vocab_size), most) if work is not None else None
    per_window = min(text.mean_item or math.inf, config.window)
    per_step = (
        3072 if seen is None else 2.2 * seen**0.5 if seen < 2e6 else 3072 * (seen / 2e6) ** 0.35
    )
    settle(train={"batch_size": max(2, round(per_step / per_window))})
    per_step = config.train.batch_size * per_window
    if seen is not None:
        settle(train={"steps": max(20, round(most / per_step))})  # the deadline may come first
    steps = config.train.steps if seen is None else min(config.train.steps, seen / per_step)

    settle(**_regularisation(config, steps, text.characters / per_step))
    if fine_tuning:
        settle(
            optim={"lr": 0.15 * DEFAULT_LR[config.optim.name], "ngram_decay": 0.0, "ngram_lr": 0.1}
        )
    interval = max(evaluation_cost(text.val_characters, per_step) / EVALUATION_SHARE, steps / 50)
    settle(train={"eval_interval": 10 * math.ceil(interval / 10)})
    return config


def evaluation_cost(val_characters: int, characters_per_step: float) -> float:
    """In steps. A forward pass is a third of a step, and saving and sampling add a little."""
    return (val_characters / 3 + 8000) / characters_per_step


def _shape(given: Settings, text: Text, work: float) -> Settings:
    """More work buys a larger model, as far as the text can fill one."""
    scale = min(work / 1.2e12, text.characters / 1e5) ** 0.5
    n_layer = min(max(round(2 * scale**0.4), 1), 12)
    n_embd = min(max(32 * round(4 * scale**0.3), 64), 1024)
    n_embd = given.get("model.n_embd", n_embd)
    n_head = given.get("model.n_head") or math.gcd(
        n_embd, max(4, n_embd // 32) if n_embd <= 256 else 8
    )
    return {"n_layer": n_layer, "n_head": n_head, "n_embd": n_head * math.ceil(n_embd / n_head)}


def _context(text: Text) -> Settings:
    longest = text.longest_item or max(8, text.characters // 16)
    rows = 2 ** round(math.log2(max(text.characters, 1) / 4))
    return {"block_size": min(256, longest), "ngram_rows": min(max(rows, 2**10), 2**16)}


def _regularisation(config: Config, steps: float, epoch_steps: float) -> dict[str, Settings]:
    """The more often the text is repeated, the more it takes to keep it from being memorised."""
    epochs = max(steps / epoch_steps, 1)
    repeats = math.log2(epochs)
    # The table must forget a window before it meets it again, or the blocks learn to trust it
    # too much. So decay is counted per epoch.
    epoch = max(min(steps, epoch_steps), 20)
    optim = {"ngram_decay": _rounded(K_DECAY / epoch), "ngram_lr": _rounded(min(1, K_LR / epochs))}
    if config.optim.name == "muon":
        optim["weight_decay"] = _rounded(K_WD * (1 + repeats) / epoch / DEFAULT_LR["muon"])
    model = {
        "dropout": round(min(max(K_DO * (repeats - 2), 0), 0.2), 2),
        "ngram_dropout": round(min(max(K_ND * (repeats - 1.5), 0), 0.5), 2),
    }
    return {"model": model, "optim": optim}


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")
