"""Computes a model's loss on a text, in the same way for validation and for `gpt eval`.

A text is either a list of items, such as names, or running text in segments, which are its unbroken
parts. "Span" means an item or a segment. A category is an optional label, such as the author.
"""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional as F
from tqdm import tqdm

from gpt_cli.data.batches import Windows
from gpt_cli.data.split import Split
from gpt_cli.data.tokenizer import Category, Tokenizer
from gpt_cli.device import device_of
from gpt_cli.model.gpt import GPT

CPU_BATCH, GPU_BATCH = 2**12, 2**15  # characters in one forward pass
LINES_AT_ONCE = 4096
MAX_VOCABULARY = 1024  # A larger vocabulary gets smaller batches, so that the logits stay as few.


@dataclass(frozen=True)
class Score:
    loss: float  # mean nats per character
    characters: int  # the number of characters that were scored
    unknown: dict[str, int]  # counts of the characters skipped for not being in the vocabulary
    # For comparison, two compressors predict the same text: bzip2, and PPMd as the baseline.
    bzip2_bits_per_char: float | None = None
    baseline: Callable[[], float | None] = field(default=lambda: None, repr=False, compare=False)
    categories: dict[str, "Score"] = field(default_factory=dict)

    @property
    def bits_per_char(self) -> float:
        return self.loss / math.log(2)

    @cached_property
    def baseline_bits_per_char(self) -> float | None:
        """Returns the PPMd baseline's bits per character, or None without the training text.

        It is computed on first use, because it has to read the training text.
        """
        return self.baseline()


@torch.inference_mode()
def window_losses(
    model: GPT, windows: Windows, advance: Callable[[int], object] = lambda characters: None
) -> NDArray[np.float64]:
    """Returns the summed loss of each window. The model must be in eval mode.

    `advance` is called after each forward pass, with the number of characters that it scored.
    """
    device = device_of(model)
    size = CPU_BATCH if device.type == "cpu" else GPU_BATCH
    size = min(size, size * MAX_VOCABULARY // model.vocab_size)
    totals = np.zeros(len(windows))
    for indices in windows.micro_batches(size):
        batch = windows[indices]
        inputs, targets = batch.tensors(device, model.config.block_size)
        logits = model(inputs).flatten(0, 1).float()
        # Padding has the target -100, which gets no loss. Whole rows of it are sliced off.
        losses = F.cross_entropy(logits, targets.flatten(), reduction="none")
        totals[indices] = losses.view_as(targets)[: len(batch)].cpu().numpy().sum(1)
        advance(batch.characters)
    return totals


def span_losses(
    model: GPT,
    split: Split,
    context: int,
    stride: int,
    advance: Callable[[int], object] = lambda characters: None,
) -> NDArray[np.float64]:
    """Returns the summed loss of each span of the split.

    It scores `stride` characters at a time, at the end of a window of up to `context` characters.
    """
    windows = Windows.overlapping(split, context, stride)
    losses = window_losses(model, windows, advance)
    totals = np.bincount(split.span_at(windows.starts), weights=losses, minlength=len(split.starts))
    return totals.astype(np.float64)


def score_split(model: GPT, tokenizer: Tokenizer, split: Split, context: int, stride: int) -> Score:
    """Returns the mean loss of a split, and of each category in it."""
    size = len(split)
    with tqdm(total=size, unit="char", unit_scale=True, delay=2, leave=False, disable=None) as bar:
        losses = span_losses(model, split, context, stride, bar.update)
    totals = tokenizer.sum_by_category(split, losses)
    counts = tokenizer.sum_by_category(split, split.lengths)
    categories = {
        name: Score(totals[name] / count, int(count), {}) for name, count in counts.items() if count
    }
    return Score(float(losses.sum()) / size, size, {}, categories=categories)


def sample_losses(
    model: GPT, tokenizer: Tokenizer, prompt: str, samples: Sequence[tuple[str, Category]]
) -> list[float | None]:
    """Returns each sample's mean loss. It leaves out the prompt, and includes any end token.

    Each sample is a pair: the text after the prompt, and its category. None means nothing to score.
    """
    start, block_size = tokenizer.start_of_sample(prompt), model.config.block_size
    texts, categories = zip(*samples, strict=True)
    distinct = list(dict.fromkeys(categories))
    prompts = tokenizer.encode_texts([start] * len(distinct), distinct, are_whole=False)
    wholes = tokenizer.encode_texts([start + text for text in texts], categories, are_whole=True)
    # A sample's loss is that of the prompt and the sample together, less that of the prompt alone.
    prompt_losses = span_losses(model, prompts, block_size, block_size)
    prompt_loss_of = dict(zip(distinct, prompt_losses, strict=True))
    totals = span_losses(model, wholes, block_size, block_size)
    totals -= [prompt_loss_of[category] for category in categories]
    counts = (wholes.lengths - prompts.lengths[0]).tolist()
    return [total / n if n else None for total, n in zip(totals.tolist(), counts, strict=True)]


def line_scores(
    model: GPT, tokenizer: Tokenizer, lines: Iterator[tuple[str, Category]]
) -> Iterator[Score]:
    """Yields a score for each (line, category) pair.

    A line with an unknown character gets an infinite loss, because the model could never write it.
    """
    known, block_size = set(tokenizer.vocabulary.characters), model.config.block_size
    while pairs := list(itertools.islice(lines, LINES_AT_ONCE)):
        texts, categories = zip(*pairs, strict=True)
        scorable = [text if known.issuperset(text) else None for text in texts]
        split = tokenizer.encode_lines(scorable, categories)  # None gives a length of 0.
        totals = span_losses(model, split, block_size, block_size)
        for text, total, count in zip(texts, totals.tolist(), split.lengths.tolist(), strict=True):
            if count:
                yield Score(total / count, count, {})
            else:
                yield Score(math.inf, 0, dict(Counter(c for c in text if c not in known)))
