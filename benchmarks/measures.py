"""Measures what a loss does not show: a model's use of its context, and its samples' quality."""

import re
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional as F

from gpt_cli.data.batches import Windows
from gpt_cli.inference.language_model import LanguageModel
from gpt_cli.inference.novelty import LONG_COPY, find_copies

SAMPLES, SAMPLE_LENGTH = 20, 2000
TRIALS, PREFIX_LENGTH, WORD, SCORED = 100, 100, 10, 7


@torch.inference_mode()
def second_sight(model: LanguageModel, distance: int = 300) -> float | None:
    """Returns the share by which the loss of a made-up word's last letters falls when it recurs.

    The word is put twice into held-out text. Its letters are sampled uniformly from the text's 26
    commonest.
    """
    corpus, random = model.corpus, np.random.default_rng(0)
    counts = Counter(c for c in model.decode(corpus.train.ids[:100_000]) if c.isalpha())
    letters = model.encode("".join(c for c, _ in counts.most_common(26)))
    space = model.encode(" ") if " " in model.vocabulary.characters else []
    size = PREFIX_LENGTH + distance - WORD - 2 * len(space)
    windows = Windows.covering(corpus.val, size)
    starts = windows.starts[windows.lengths == size]
    if not len(starts) or PREFIX_LENGTH + distance + WORD + 1 > model.config.model.block_size:
        return None
    rows = []
    for start in random.choice(starts, TRIALS):
        text, word = corpus.val.ids[start : start + size].tolist(), random.choice(letters, WORD)
        rows.append(
            [*text[:PREFIX_LENGTH], *space, *word, *space, *text[PREFIX_LENGTH:], *space, *word]
        )
    ids = torch.tensor(rows)
    losses = F.cross_entropy(model.module(ids[:, :-1]).mT, ids[:, 1:], reduction="none")
    first, second = losses[:, -distance - SCORED : -distance], losses[:, -SCORED:]
    return 1 - (second.mean() / first.mean()).item()


@dataclass(frozen=True)
class Quality:
    known_words: float  # the share of words that the training text has
    self_repeats: float  # of positions that end 30 characters seen earlier in the same sample
    copied: float  # of characters in runs of 30 or more from the training text


def sample_quality(model: LanguageModel) -> tuple[Quality, Quality]:
    """Returns the quality of default samples, and that of held-out text cut to the same length."""
    corpus = model.corpus
    known = set(re.findall(r"\w+", corpus.vocabulary.decode(corpus.train.ids[:])))

    def quality(texts: Sequence[str]) -> Quality:
        words = [word in known for text in texts for word in re.findall(r"\w+", text)]
        size = sum(map(len, texts))
        copied, _ = find_copies(texts, [corpus.train], corpus.vocabulary)
        return Quality(statistics.mean(words), sum(map(_repeats, texts)) / size, sum(copied) / size)

    real = Windows.covering(corpus.val, SAMPLE_LENGTH)
    real = real[np.flatnonzero(real.lengths == real.lengths.max())].thinned(2**17)
    samples = model.generate(num_samples=SAMPLES, length=SAMPLE_LENGTH, seed=0)
    return quality(samples), quality(list(real.texts(corpus.vocabulary)))


def _repeats(text: str) -> int:
    runs = [text[at : at + LONG_COPY] for at in range(len(text) - LONG_COPY + 1)]
    return len(runs) - len(set(runs))
