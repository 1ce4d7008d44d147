"""Cutting a split into windows, and windows into batches."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from gpt_cli.data.split import Split
from gpt_cli.data.text_ids import TextIds
from gpt_cli.data.vocabulary import Ids, Vocabulary

if TYPE_CHECKING:
    from gpt_cli.data.folds import Folds

PADDING = -100  # the target that cross_entropy ignores


@dataclass(frozen=True)
class Windows:
    """Windows into `ids`, each given by a start and a length.

    A window of length n has n inputs. Its n targets are the characters one position later.
    """

    ids: TextIds
    starts: Ids
    lengths: Ids
    # This is set only if the split has categories. Each window then begins with its category token.
    source: Split | None = None

    @classmethod
    def covering(cls, split: Split, block_size: int) -> "Windows":
        """Returns windows in which each character to predict is a target exactly once.

        No window crosses a cut or the end of an item.
        """
        starts, lengths = split.spans
        return cls.of(split, starts[lengths > 0], lengths[lengths > 0]).cut(
            block_size - split.prefix_length
        )

    @classmethod
    def of(cls, split: Split, starts: Ids, lengths: Ids) -> "Windows":
        return cls(split.ids, starts, lengths, split if split.prefix_length else None)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, which: slice | Ids) -> "Windows":
        return replace(self, starts=self.starts[which], lengths=self.lengths[which])

    @property
    def characters(self) -> int:
        return int(self.lengths.sum())

    @property
    def prefix_length(self) -> int:
        """Returns the length of each window's prefix: 1 for a category token, or else 0."""
        return int(self.source is not None)

    def cut(self, size: int) -> "Windows":
        """Returns the same characters in windows that are at most `size` long."""
        if self.lengths.max(initial=0) <= size:
            return self
        counts = -(-self.lengths // size)
        skipped = size * (np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts))
        lengths = np.minimum(np.repeat(self.lengths, counts) - skipped, size)
        return replace(self, starts=np.repeat(self.starts, counts) + skipped, lengths=lengths)

    def thinned(self, characters: int) -> "Windows":
        """Returns an evenly spread subset of the windows, with up to about `characters` in all."""
        kept = max(min(len(self), 1), len(self) * characters // max(self.characters, characters))
        return self[np.arange(kept) * len(self) // max(kept, 1)]

    def texts(self, vocabulary: Vocabulary) -> Iterator[str]:
        """Yields the targets of each window as a string."""
        for start, length in zip(self.starts.tolist(), self.lengths.tolist(), strict=True):
            yield vocabulary.decode(np.asarray(self.ids[start + 1 : start + 1 + length]))

    def groups(self, characters: int) -> Iterator[Ids]:
        """Yields the window indices of each micro-batch, which has about `characters` characters.

        Windows of similar length go together, so that little padding is needed.
        """
        order = np.argsort(-self.lengths, kind="stable")
        while len(order):
            longest, shortest = self.lengths[order[[0, -1]]].tolist()
            passes = -(-len(order) // max(1, characters // longest))
            rows = -(-len(order) // passes)
            rows = rows if longest == shortest else _round_up(rows)
            yield order[:rows]
            order = order[rows:]

    def tensors(self, device: torch.device, block_size: int) -> tuple[Tensor, Tensor]:
        """Returns the inputs and targets, each [B, T]. Short windows are padded on the right."""
        starts, lengths, size = self.starts, self.lengths, int(self.lengths.max())
        block_size -= self.prefix_length
        if lengths.min() < block_size:
            # Kernels are generated for each new shape, so ragged micro-batches are padded to one of
            # a few shapes.
            size = min(_round_up(size), block_size)
            empty = np.zeros(_round_up(len(self)) - len(self), int)
            starts, lengths = np.append(starts, empty), np.append(lengths, empty)
        spans = torch.from_numpy(np.stack([starts, lengths])[..., None])
        steps = torch.arange(size + 1)
        places = spans[0] + torch.minimum(steps, spans[1])
        ids = torch.from_numpy(self.ids[places.numpy()]).long()
        targets = ids[:, 1:].masked_fill(steps[1:] > spans[1], PADDING)
        if self.source is not None and self.source.category_ids is not None:
            category_ids = torch.from_numpy(
                self.source.category_ids[self.source.span_at(starts), None]
            )
            ids = torch.cat([category_ids.to(ids), ids], dim=1)
            # The prediction that is made at the category token is not scored.
            targets = F.pad(targets, (1, 0), value=PADDING)
        # Stacking the two tensors lets them reach the device in a single copy.
        inputs, targets = _send(torch.stack([ids[:, :-1], targets]), device)
        return inputs, targets


class Batches:
    """The training windows of each step, which depend only on the seed and the step.

    Each epoch visits the windows in a new order, and cuts running text at a new offset. With
    `folds`, it visits one fold after the other.
    """

    def __init__(
        self,
        split: Split,
        block_size: int,
        batch_size: int,
        seed: int,
        folds: "Folds | None" = None,
    ) -> None:
        self.batch_size, self.seed, self.split_size = batch_size, seed, len(split)
        segments = folds.segments if folds else Windows.covering(split, len(split.ids) + 1)
        block_size -= split.prefix_length
        if split.end_id is None:
            # About one window of each segment is left free, so that each epoch can shift the
            # windows by a different offset.
            starts, lengths = segments.starts, segments.lengths
            counts = np.maximum(lengths // block_size - 1, 1)
            covered = np.minimum(counts * block_size, lengths)
            self.windows = Windows.of(split, starts, covered).cut(block_size)
            self.slack = np.repeat(lengths - covered, counts)
        else:
            self.windows = segments.cut(block_size)
            self.slack = np.broadcast_to(0, len(self.windows))
        self.most_slack = int(self.slack.max())
        self.fold_numbers = folds.of(self.windows) if folds else None
        self._epoch = lru_cache(maxsize=1)(self._shuffle)

    @property
    def characters_per_step(self) -> float:
        return self.batch_size * self.windows.characters / len(self.windows)

    def at(self, step: int) -> Windows:
        """Returns the windows of the batch for this step."""
        starts, lengths = [], []
        position = step * self.batch_size
        end = position + self.batch_size
        while position < end:  # a batch can span epochs
            epoch, first = divmod(position, len(self.windows))
            order, offset = self._epoch(epoch)
            chosen = order[first : first + end - position]
            slide = offset * self.slack[chosen] // max(self.most_slack, 1)
            starts.append(self.windows.starts[chosen] + slide)
            lengths.append(self.windows.lengths[chosen])
            position += len(chosen)
        return replace(self.windows, starts=np.concatenate(starts), lengths=np.concatenate(lengths))

    def _shuffle(self, epoch: int) -> tuple[Ids, int]:
        """Returns the order of the windows in an epoch, and the offset that shifts them."""
        random = np.random.default_rng([self.seed, epoch])
        order = np.arange(len(self.windows), dtype=np.uint32)
        random.shuffle(order)
        if self.fold_numbers is not None:
            turns = random.permutation(self.fold_numbers.max() + 1).astype(np.uint8)
            order = order[np.argsort(turns[self.fold_numbers[order]], kind="stable")]
        return order, int(random.integers(self.most_slack + 1))


def _send(tensor: Tensor, device: torch.device) -> Tensor:
    """Copies a tensor to a device. From pinned memory, CUDA does so without making the CPU wait."""
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def _round_up(count: int) -> int:
    """Rounds `count` up to three significant bits: 8, 10, 12, 14, 16, 20, 24 and so on."""
    unit = 2 ** max(count.bit_length() - 3, 0)
    return -(-count // unit) * unit
