"""Computes a model's loss on a text, in the same way for validation and for `gpt eval`."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional as F

from gpt_cli.data.batches import Windows
from gpt_cli.data.split import Split
from gpt_cli.data.vocabulary import Ids, Vocabulary
from gpt_cli.device import device_of
from gpt_cli.model.gpt import GPT

CPU_PASS, GPU_PASS = 2**12, 2**15  # characters in one forward pass
LINES_AT_ONCE = 4096
# This limits the logits of one forward pass on a CPU, so large vocabularies get smaller batches.
MAX_LOGITS = 2**22


@dataclass(frozen=True)
class Score:
    """The result of evaluating a model on a text."""

    loss: float  # mean nats per character
    characters: int  # the number of characters that were scored
    unknown: dict[str, int]  # counts of the characters skipped for not being in the vocabulary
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
    model: GPT,
    windows: Windows,
    advance: Callable[[int], object] = lambda characters: None,
    lead_ins: Ids | None = None,
) -> NDArray[np.float64]:
    """Returns the summed loss of each window. The model must be in eval mode.

    `lead_ins` gives the number of characters at the start of each window that serve only as context
    and are not scored. `advance` is called with the number scored in each batch.
    """
    lead_ins = np.zeros(len(windows), int) if lead_ins is None else lead_ins
    device = device_of(model)
    size = CPU_PASS if device.type == "cpu" else GPU_PASS
    size = min(size, size // CPU_PASS * MAX_LOGITS // model.vocab_size)
    totals = np.zeros(len(windows))
    for group in windows.groups(size):
        inputs, targets = windows[group].tensors(device, model.config.block_size)
        logits = model(inputs).flatten(0, 1).float()
        losses = F.cross_entropy(logits, targets.flatten(), reduction="none")
        by_place = losses.view_as(targets)[: len(group)].cpu().numpy()
        scored = np.arange(targets.size(1)) >= windows.prefix_length + lead_ins[group, None]
        totals[group] = by_place.sum(1, where=scored)
        advance(windows[group].characters - int(lead_ins[group].sum()))
    return totals


def span_losses(
    model: GPT, split: Split, context: int, stride: int, advance: Callable[[int], object]
) -> NDArray[np.float64]:
    """Returns the summed loss of each item of a list, or of each segment of running text.

    It scores `stride` characters at a time, at the end of a window of up to `context` characters.
    """
    scored = Windows.covering(split, max(stride, 1 + split.prefix_length))
    owners = split.span_at(scored.starts)
    room = max(context - max(stride, 1 + split.prefix_length), 0)
    lead_ins = np.minimum(room, scored.starts - split.spans[0][owners])
    windows = Windows.of(split, scored.starts - lead_ins, scored.lengths + lead_ins)
    losses = window_losses(model, windows, advance, lead_ins)
    return np.bincount(owners, losses, len(split.spans[0])).astype(np.float64)


def line_scores(
    model: GPT, vocabulary: Vocabulary, lines: Iterator[tuple[str, int | None]], mark: str
) -> Iterator[Score]:
    """Yields a score for each line, which covers its characters and the end token after them.

    Each line is scored as if it stood between two end tokens (`mark`). It comes paired with the id
    of its category token, or with None if the model has no categories. A line with an unknown
    character gets an infinite loss, because the model could never generate it.
    """
    start, end = (mark, mark) if mark in vocabulary.characters else (vocabulary.line_break, "")
    known, size = set(vocabulary.characters), model.config.block_size
    while pairs := list(itertools.islice(lines, LINES_AT_ONCE)):
        batch, signs = zip(*pairs, strict=True)
        unknowns = [
            {} if known.issuperset(line) else dict(Counter(c for c in line if c not in known))
            for line in batch
        ]
        texts = [start + ("" if u else line + end) for line, u in zip(batch, unknowns, strict=True)]
        cuts = tuple(itertools.accumulate(map(len, texts[:-1])))
        ids = vocabulary.encode("".join(texts))
        split = Split(ids, cuts=cuts, category_ids=None if signs[0] is None else np.array(signs))
        totals = span_losses(model, split, size, size, lambda characters: None).tolist()
        for total, count, unknown in zip(totals, split.spans[1].tolist(), unknowns, strict=True):
            yield Score(total / count if count else math.inf, count, unknown)
