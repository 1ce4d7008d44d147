"""Loss, with the one meaning it has everywhere."""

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
MAX_LOGITS = 2**22  # of one pass on a CPU; large vocabularies get smaller passes


@dataclass(frozen=True)
class Score:
    loss: float  # mean nats per character
    characters: int  # that were scored
    unknown: dict[str, int]  # characters outside the vocabulary, which are skipped, with counts
    bzip2_bits_per_char: float | None = None
    baseline: Callable[[], float | None] = field(default=lambda: None, repr=False, compare=False)

    @property
    def bits_per_char(self) -> float:
        return self.loss / math.log(2)

    @cached_property
    def baseline_bits_per_char(self) -> float | None:
        """Worked out when first asked for, since it reads the training text. None without that."""
        return self.baseline()


@torch.inference_mode()
def window_losses(
    model: GPT,
    windows: Windows,
    advance: Callable[[int], object] = lambda characters: None,
    lead_ins: Ids | None = None,
) -> NDArray[np.float64]:
    """The summed loss of each window, for a model in eval mode.

    `lead_ins` says how many characters at the start of each are only read, and not scored.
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
        totals[group] = by_place.sum(1, where=np.arange(targets.size(1)) >= lead_ins[group, None])
        advance(windows[group].characters - int(lead_ins[group].sum()))
    return totals


def total_loss(
    model: GPT, split: Split, context: int, stride: int, advance: Callable[[int], object]
) -> float:
    """Scores `stride` characters at a time, each lot at the end of a window of `context`."""
    scored, (firsts, _) = Windows.covering(split, stride), split.spans
    behind = scored.starts - firsts[firsts.searchsorted(scored.starts, side="right") - 1]
    lead_ins = np.minimum(context - stride, behind)
    windows = Windows(split.ids, scored.starts - lead_ins, scored.lengths + lead_ins)
    return float(window_losses(model, windows, advance, lead_ins).sum())


def line_scores(
    model: GPT, vocabulary: Vocabulary, lines: Iterator[str], mark: str
) -> Iterator[Score]:
    """Scores each line as it would stand between two marks: its characters, then its end.

    The model could never write a line with a character that it does not know: its loss is infinite.
    """
    start, end = (mark, mark) if mark in vocabulary.characters else (vocabulary.line_break, "")
    known = set(vocabulary.characters)
    while batch := list(itertools.islice(lines, LINES_AT_ONCE)):
        unknowns = [
            {} if known.issuperset(line) else dict(Counter(c for c in line if c not in known))
            for line in batch
        ]
        texts = [start + ("" if u else line + end) for line, u in zip(batch, unknowns, strict=True)]
        sizes = np.array([len(text) for text in texts])
        starts, counts = sizes.cumsum() - sizes, sizes - 1
        windows = Windows(vocabulary.encode("".join(texts)), starts, counts)
        windows = windows[np.flatnonzero(counts)].cut(model.config.block_size)
        owners = starts.searchsorted(windows.starts, side="right") - 1
        totals = np.bincount(owners, window_losses(model, windows), len(texts))
        for total, count, unknown in zip(totals.tolist(), counts.tolist(), unknowns, strict=True):
            yield Score(total / count if count else math.inf, count, unknown)
