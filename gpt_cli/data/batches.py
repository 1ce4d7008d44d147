"""Cuts the training or validation text into windows, and groups the windows into batches.

A window is the piece of text that the model reads at once. In "hello", the window with start 0 and
length 4 has the inputs "hell" and the targets "ello". `split.py` explains items and segments.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from gpt_cli.data.split import Split
from gpt_cli.data.vocabulary import Ids, Vocabulary

if TYPE_CHECKING:
    from gpt_cli.data.folds import Folds

PADDING = -100  # the target that cross_entropy ignores


@dataclass(frozen=True)
class Windows:
    """Holds some windows into a split, each given by a start and a length."""

    split: Split
    starts: Ids
    lengths: Ids
    # This many targets at the start of each window serve only as context, and are not scored.
    unscored: Ids | None = None

    @classmethod
    def covering(cls, split: Split, block_size: int) -> "Windows":
        """Returns windows in which each character to predict is a target exactly once.

        Each window lies within one segment or item.
        """
        not_empty = split.lengths > 0
        spans = cls(split, split.starts[not_empty], split.lengths[not_empty])
        return spans.cut_to_fit(block_size)

    @classmethod
    def overlapping(cls, split: Split, block_size: int, stride: int) -> "Windows":
        """Returns windows that each score `stride` new characters, after as much context as fits.

        Like `block_size`, `stride` includes the position of any category token.
        """
        stride = max(stride, 1 + split.prefix_length)
        scored = cls.covering(split, stride)
        available = scored.starts - split.starts[split.span_at(scored.starts)]
        context = np.minimum(available, max(block_size - stride, 0))
        return cls(split, scored.starts - context, scored.lengths + context, context)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, which: slice | Ids) -> "Windows":
        unscored = None if self.unscored is None else self.unscored[which]
        return Windows(self.split, self.starts[which], self.lengths[which], unscored)

    @property
    def characters(self) -> int:
        """Returns the number of characters that are scored."""
        return int(self.lengths.sum() - (0 if self.unscored is None else self.unscored.sum()))

    def cut_to_fit(self, block_size: int) -> "Windows":
        """Returns the same characters in windows that leave room for any category token."""
        return self.cut(block_size - self.split.prefix_length)

    def cut(self, size: int) -> "Windows":
        """Returns the same characters in windows that are at most `size` long."""
        if self.lengths.max(initial=0) <= size:
            return self
        # A window of 10 characters, with a size of 4, has 3 parts, which skip 0, 4 and 8 of them.
        counts = (self.lengths + size - 1) // size
        first_parts = counts.cumsum() - counts
        skipped = size * (np.arange(counts.sum()) - np.repeat(first_parts, counts))
        lengths = np.minimum(np.repeat(self.lengths, counts) - skipped, size)
        return Windows(self.split, np.repeat(self.starts, counts) + skipped, lengths)

    def thinned(self, characters: int) -> "Windows":
        """Returns an evenly spread subset of the windows, with up to about `characters` in all."""
        if self.characters <= characters:
            return self
        count = max(len(self) * characters // self.characters, 1)
        return self[np.arange(count) * len(self) // count]

    def texts(self, vocabulary: Vocabulary) -> Iterator[str]:
        """Yields the targets of each window as a string."""
        for start, length in zip(self.starts.tolist(), self.lengths.tolist(), strict=True):
            yield vocabulary.decode(self.split.ids[start + 1 : start + 1 + length])

    def micro_batches(self, characters: int) -> Iterator[Ids]:
        """Yields the window indices of each micro-batch, which has about `characters` characters.

        A micro-batch is the part of a batch that goes through the model at once. Windows of similar
        length go together, so that little padding is needed.
        """
        order = np.argsort(-self.lengths, kind="stable")
        while len(order):
            longest, shortest = self.lengths[order[[0, -1]]].tolist()
            most_rows = max(characters // longest, 1)
            micro_batches = math.ceil(len(order) / most_rows)
            rows = math.ceil(len(order) / micro_batches)  # This makes them equally large.
            if longest != shortest:  # `tensors` would add this many rows of padding anyway.
                rows = _round_up(rows)
            yield order[:rows]
            order = order[rows:]

    def tensors(self, device: torch.device, block_size: int) -> tuple[Tensor, Tensor]:
        """Returns the inputs and targets, each [B, T]. Short windows are padded on the right."""
        split, starts, lengths = self.split, self.starts, self.lengths
        size, most = int(lengths.max()), block_size - split.prefix_length
        if lengths.min() < most:
            # Each new tensor shape costs time to prepare, so B and T are rounded up to a few sizes.
            size = min(_round_up(size), most)
            empty = np.zeros(_round_up(len(self)) - len(self), int)
            starts, lengths = np.append(starts, empty), np.append(lengths, empty)
        offsets = np.arange(size + 1)
        ids = split.ids[starts[:, None] + np.minimum(offsets, lengths[:, None])].astype(np.int64)
        inputs = ids[:, :-1]
        targets = np.where(offsets[:-1] < lengths[:, None], ids[:, 1:], PADDING)
        if self.unscored is not None:
            targets[: len(self)][offsets[:-1] < self.unscored[:, None]] = PADDING
        if split.category_ids is not None:
            # The category token comes first, and the prediction that is made there is not scored.
            inputs = np.column_stack([split.category_ids[split.span_at(starts)], inputs])
            targets = np.column_stack([np.full(len(starts), PADDING), targets])

        both = torch.from_numpy(np.stack([inputs, targets]))  # They reach the device in one copy.
        if device.type == "cuda":  # From pinned memory, CUDA copies without making the CPU wait.
            both = both.pin_memory()
        both = both.to(device, non_blocking=device.type == "cuda")
        return both[0], both[1]


class Batches:
    """Chooses the training windows of each step, which depend only on the seed and the step.

    Each epoch visits the windows in a new order, and cuts running text at a new offset. With
    `folds`, which divide the text into eight parts, it visits one part after the other.
    """

    def __init__(
        self,
        split: Split,
        block_size: int,
        batch_size: int,
        seed: int,
        folds: "Folds | None" = None,
    ) -> None:
        self.batch_size, self.seed = batch_size, seed
        segments = folds.segments if folds else Windows.covering(split, len(split.ids) + 1)
        block_size -= split.prefix_length
        if not split.is_list:
            # About one window's length of each segment is left over. This slack lets each epoch
            # shift the windows by a different offset.
            starts, lengths = segments.starts, segments.lengths
            counts = np.maximum(lengths // block_size - 1, 1)
            covered = np.minimum(counts * block_size, lengths)
            self.windows = Windows(split, starts, covered).cut(block_size)
            self.slack = np.repeat(lengths - covered, counts)
        else:
            self.windows = segments.cut(block_size)
            self.slack = np.broadcast_to(0, len(self.windows))
        self.characters_per_step = batch_size * self.windows.characters / len(self.windows)
        self.most_slack = int(self.slack.max())
        self.fold_numbers = folds.of(self.windows) if folds else None
        self._epoch = lru_cache(maxsize=1)(self._shuffle)

    def at(self, step: int) -> Windows:
        """Returns the windows of the batch for this step."""
        starts, lengths = [], []
        position = step * self.batch_size
        end = position + self.batch_size
        while position < end:  # A batch can span two epochs.
            epoch, first = divmod(position, len(self.windows))
            order, offset = self._epoch(epoch)
            chosen = order[first : first + end - position]
            slide = offset * self.slack[chosen] // max(self.most_slack, 1)
            starts.append(self.windows.starts[chosen] + slide)
            lengths.append(self.windows.lengths[chosen])
            position += len(chosen)
        return Windows(self.windows.split, np.concatenate(starts), np.concatenate(lengths))

    def _shuffle(self, epoch: int) -> tuple[Ids, int]:
        """Returns the order of the windows in an epoch, and the offset that shifts them."""
        random = np.random.default_rng([self.seed, epoch])
        order = np.arange(len(self.windows), dtype=np.uint32)
        random.shuffle(order)
        if self.fold_numbers is not None:  # The folds take turns, in a random order.
            turns = random.permutation(self.fold_numbers.max() + 1).astype(np.uint8)
            order = order[np.argsort(turns[self.fold_numbers[order]], kind="stable")]
        return order, int(random.integers(self.most_slack + 1))


def _round_up(count: int) -> int:
    """Rounds `count` up to three significant bits: 8, 10, 12, 14, 16, 20, 24 and so on."""
    unit = 2 ** max(count.bit_length() - 3, 0)
    return math.ceil(count / unit) * unit
