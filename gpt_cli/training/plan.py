"""From what the user asked for to all that a run starts from: config, text and first weights."""

import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from gpt_cli import checkpoint
from gpt_cli.checkpoint import BEST, LAST, Checkpoint
from gpt_cli.config import recipe
from gpt_cli.config.loading import PATH_KEYS, validate
from gpt_cli.config.schema import Config, Settings
from gpt_cli.data.batches import Windows
from gpt_cli.data.corpus import Corpus, check_size
from gpt_cli.device import seed_generators, synchronize
from gpt_cli.errors import GptError
from gpt_cli.model.gpt import GPT
from gpt_cli.terminal import shown
from gpt_cli.training.ranks import Ranks
from gpt_cli.training.trainer import Trainer, derive_seed

VALIDATION_CHARACTERS = 2**17  # the most that an evaluation during a run reads
NOT_SHAPE = ("model.dropout", "model.ngram_dropout")
# Settings that belong to a machine or a command, and so are not taken from a saved run.
NOT_SAVED = (*PATH_KEYS, "train.time", "train.device", "train.compile")


@dataclass(frozen=True)
class Origin:
    """Where a run comes from: nothing, its own checkpoints, or a model to fine-tune."""

    settings: Settings  # the user's, over the saved ones
    own: Checkpoint | None = None  # the run's newest checkpoint
    base: Checkpoint | None = None
    best_loss: float = float("inf")

    @property
    def vocabulary(self) -> str:
        source = self.own or self.base
        return source.vocabulary if source else ""


def find_origin(given: Settings, folder: Path) -> Origin:
    saved = {
        name: checkpoint.load(folder / name) for name in (LAST, BEST) if (folder / name).exists()
    }
    if not saved:
        if "train.init_from" not in given:
            return Origin(given)
        base = checkpoint.load(checkpoint.locate(given["train.init_from"]))
        _check_same(given, _shape(base.config), "Cannot fine-tune a model of another shape")
        return Origin(_shape(base.config) | given, base=base)

    if LAST not in saved:
        raise GptError(
            f"{shown(folder)} has no {LAST} to resume from. "
            f"To go on from its best weights, start a new run with --init-from {shown(folder)}."
        )
    own = saved[LAST]
    fixed = _shape(own.config) | {"optim.name": own.config.optim.name}
    _check_same(given, fixed, f"Cannot resume {shown(folder)} with other settings")
    settings = {key: value for key, value in own.config.settings().items() if key not in NOT_SAVED}
    if "train.time" in given and given["train.time"] == own.progress.time_budget:
        # The same command, run again: the budget has been turned into steps already.
        given = {k: v for k, v in given.items() if k not in ("train.time", "train.steps")}
    elif "train.time" in given:
        del settings["train.steps"]
    best_loss = saved[BEST].progress.val_loss if BEST in saved else None
    return Origin(settings | given, own, best_loss=float("inf") if best_loss is None else best_loss)


def validation_windows(corpus: Corpus, block_size: int) -> Windows:
    return Windows.covering(corpus.val, block_size).thinned(VALIDATION_CHARACTERS)


def describe_text(corpus: Corpus) -> recipe.Text:
    sample = corpus.train.ids[:: len(corpus.train.ids) // 2**20 + 1]
    counts = np.bincount(sample)
    shares = counts[counts > 0] / len(sample)
    entropy = float(-shares @ np.log2(shares))
    val_characters = min(len(corpus.val), VALIDATION_CHARACTERS)
    sizes = len(corpus.train), val_characters, len(corpus.vocabulary), entropy
    if corpus.train.mark is None:
        return recipe.Text(*sizes)
    lengths = np.diff(corpus.train.bounds)
    longest = max(lengths.max(), np.diff(corpus.val.bounds).max(initial=0))
    return recipe.Text(*sizes, float(lengths.mean()), int(longest))


def complete_config(origin: Origin, corpus: Corpus, work: float | None) -> Config:
    """The run's config, once it is certain that the text can serve it."""
    if origin.own and origin.own.hashes != corpus.hashes:
        split = (
            "training" if origin.own.hashes.get("train") != corpus.hashes["train"] else "validation"
        )
        raise GptError(
            f"Cannot resume with other data: the {split} text is not the one that the run began "
            "with. Check data.path and data.val_fraction, or fine-tune with --init-from."
        )
    check_size(corpus, validate(origin.settings).data, origin.settings.get("model.block_size", 8))
    return recipe.choose(origin.settings, describe_text(corpus), work)


def first_model(config: Config, vocab_size: int, origin: Origin) -> GPT:
    seed_generators(torch.device("cpu"), derive_seed(config.train.seed))
    model = GPT(config.model, vocab_size)
    if source := origin.own or origin.base:
        grown = {}
        for name, weight in source.build_model().state_dict().items():
            # Only the rows of new characters are missing. They start as the average character.
            missing = len(model.get_parameter(name)) - len(weight)
            grown[name] = (
                torch.cat([weight, weight.mean(0).expand(missing, -1)]) if missing else weight
            )
        model.load_state_dict(grown)
    return model


def measure_speed(device: torch.device, precision: str) -> float:
    """The recipe's cost that this device gets through in a second, from a few trial steps."""
    config = validate({"data.path": "", "model.ngram_rows": 1024, "model.block_size": 128})
    count = 16 if device.type == "cpu" else 512
    ids = np.random.default_rng(0).integers(64, size=count * 128 + 1)
    batch = Windows(ids, np.arange(count) * 128, np.full(count, 128))
    trainer = Trainer(GPT(config.model, 64).to(device), config, precision, Ranks())
    seconds = []
    for step in range(4):
        started = time.perf_counter()
        trainer.step(batch, step, 0.0)
        synchronize(device)
        seconds.append(time.perf_counter() - started)
    return batch.characters * recipe.cost(config.model, 64) / min(seconds)


def _shape(config: Config) -> Settings:
    settings = config.settings().items()
    return {
        key: value for key, value in settings if key.startswith("model.") and key not in NOT_SHAPE
    }


def _check_same(given: Settings, saved: Settings, refusal: str) -> None:
    differences = [
        f"{key} is {given[key]} here and {value} in the checkpoint"
        for key, value in saved.items()
        if given.get(key, value) != value
    ]
    if differences:
        raise GptError(f"{refusal}: {'; '.join(differences)}.")
