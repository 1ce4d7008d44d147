"""Loss, with the one meaning it has everywhere, and a compressor's to set beside it."""

import bz2
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional as F

from gpt_cli.data.batches import Windows
from gpt_cli.data.vocabulary import Vocabulary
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

    @property
    def bits_per_char(self) -> float:
        return self.loss / math.log(2)


@torch.inference_mode()
def window_losses(
    model: GPT, windows: Windows, advance: Callable[[int], object] = lambda characters: None
) -> NDArray[np.float64]:
    """The summed loss of each window, for a model in eval mode."""
    size = CPU_PASS if model.device.type == "cpu" else GPU_PASS
    size = min(size, size // CPU_PASS * MAX_LOGITS // model.vocab_size)
    totals = np.zeros(len(windows))
    for group in windows.groups(size):
        inputs, targets = windows[group].tensors(model.device, model.config.block_size)
        logits = model(inputs).flatten(0, 1).float()
        losses = F.cross_entropy(logits, targets.flatten(), reduction="none")
        totals[group] = losses.view_as(targets)[: len(group)].sum(1).cpu().numpy()
        advance(windows[group].characters)
    return totals


def bzip2_bits_per_char(windows: Windows, vocabulary: Vocabulary) -> float:
    """What a standard compressor needs for the characters that these windows predict."""
    compressor = bz2.BZ2Compressor()
    size = sum(len(compressor.compress(text.encode())) for text in targets_of(windows, vocabulary))
    return 8 * (size + len(compressor.flush())) / windows.characters


def targets_of(windows: Windows, vocabulary: Vocabulary) -> Iterator[str]:
    ids = np.asarray(windows.ids)
    for start, length in zip(windows.starts.tolist(), windows.lengths.tolist(), strict=True):
        yield vocabulary.decode(ids[start + 1 : start + 1 + length])


def line_scores(
    model: GPT, vocabulary: Vocabulary, lines: Iterator[str], mark: str
) -> Iterator[Score]:
    """Scores each line as it would stand between two marks: its characters, then its end."""
    start, end = (mark, mark) if mark in vocabulary.characters else (vocabulary.line_break, "")
    known = set(vocabulary.characters)
    while batch := list(itertools.islice(lines, LINES_AT_ONCE)):
        texts, unknowns = [], []
        for line in batch:
            unknown = {} if known.issuperset(line) else Counter(c for c in line if c not in known)
            unknowns.append(dict(unknown))
            texts.append(
                start
                + (line.translate(dict.fromkeys(map(ord, unknown))) if unknown else line)
                + end
            )
        sizes = np.array([len(text) for text in texts])
        starts = sizes.cumsum() - sizes
        windows = Windows(vocabulary.encode("".join(texts)), starts, sizes - 1)
        windows = windows[np.flatnonzero(sizes > 1)].cut(model.config.block_size)
        owners = starts.searchsorted(windows.starts, side="right") - 1
        totals = np.bincount(owners, window_losses(model, windows), len(texts))
        for total, count, unknown in zip(
            totals.tolist(), (sizes - 1).tolist(), unknowns, strict=True
        ):
            yield Score(total / max(count, 1), count, unknown)
