"""What a run starts with: its completed config, its validation windows and its first weights."""

import time

import numpy as np
import torch

from gpt_cli.config import recipe
from gpt_cli.config.loading import validate
from gpt_cli.config.schema import Config
from gpt_cli.data.batches import Windows
from gpt_cli.data.corpus import Corpus, check_size
from gpt_cli.device import seed_generators, synchronize
from gpt_cli.errors import GptError
from gpt_cli.model.gpt import GPT
from gpt_cli.training.origin import Origin
from gpt_cli.training.ranks import Ranks
from gpt_cli.training.trainer import Trainer, derive_seed

VALIDATION_CHARACTERS = 2**17  # the most that an evaluation during a run reads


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
        same_training = origin.own.hashes.get("train") == corpus.hashes["train"]
        split = "validation" if same_training else "training"
        raise GptError(
            f"Cannot resume with other data: the {split} text is not the one that the run began "
            "with. Check data.path and data.val_fraction, or fine-tune with --init-from."
        )
    asked = validate(origin.settings)
    # Unless it is set, a window shrinks to suit the text.
    window = asked.window if "model.block_size" in origin.settings else recipe.SHORTEST_WINDOW
    check_size(corpus, asked.data, window)
    return recipe.choose(origin.settings, describe_text(corpus), work)


def first_model(config: Config, vocab_size: int, origin: Origin) -> GPT:
    seed_generators(torch.device("cpu"), derive_seed(config.train.seed))
    model = GPT(config.model, vocab_size)
    if source := origin.own or origin.base:
        grown = source.build_model().state_dict()
        for name, weight in grown.items():
            # Only the rows of new characters are missing. They start as the average character.
            if missing := len(model.get_parameter(name)) - len(weight):
                grown[name] = torch.cat([weight, weight.mean(0).expand(missing, -1)])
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
