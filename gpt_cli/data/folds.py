"""Dealing the training text into folds, so that each can train without its own n-gram counts."""

from dataclasses import dataclass

import numpy as np

from gpt_cli.data.batches import Windows
from gpt_cli.data.split import Split
from gpt_cli.data.text_ids import PIECE
from gpt_cli.data.vocabulary import Ids

FOLD_BITS = 3
FOLDS = 2**FOLD_BITS
SEGMENT = 4096  # Text just beside a window is too much like it, so it goes into the same fold.
COMMON_SHARE = 0.001


@dataclass(frozen=True)
class Folds:
    """The training text in segments, each of which belongs to one fold."""

    segments: Windows
    numbers: Ids  # the fold of each segment

    def of(self, windows: Windows) -> Ids:
        """Returns the fold of each window. No window may cross the end of a segment."""
        return self.numbers[self.segments.starts.searchsorted(windows.starts, side="right") - 1]


def deal_folds(split: Split) -> Folds:
    """Deals running text in segments, one fold after the other, and a list by its items."""
    if split.mark is None:
        segments = Windows.covering(split, min(SEGMENT, len(split) // FOLDS + 1 + split.lead))
        return Folds(segments, np.arange(len(segments)) % FOLDS)
    segments = Windows.covering(split, SEGMENT)
    return Folds(segments, _folds_of_items(split)[split.span_at(segments.starts)])


def _folds_of_items(split: Split) -> Ids:
    """Equal items share a fold, just as they share a side of the validation split.

    A common item will come again in any further text, so its copies go into all the folds.
    """
    hashes = _hash_items(split)
    distinct, counts = np.unique(hashes, return_counts=True)
    common = distinct[counts >= max(FOLDS, COMMON_SHARE * len(hashes))]
    anywhere = np.random.default_rng(0).integers(FOLDS, size=len(hashes), dtype=np.uint8)
    return np.where(np.isin(hashes, common), anywhere, (hashes % FOLDS).astype(np.uint8))


def _hash_items(split: Split) -> Ids:
    """Returns for each item the sum of a random number for each pair of its characters."""
    random_numbers = np.random.default_rng(0).integers(2**32, size=2**16, dtype=np.uint32)
    marks = np.append(split.spans[0], len(split.ids) - 1)
    hashes = []
    for first in range(0, len(marks) - 1, PIECE // 64):
        edges = marks[first : first + PIECE // 64 + 1]
        ids = split.ids[edges[0] : edges[-1] + 1].astype(np.uint16)
        pairs = 251 * ids[:-1] + ids[1:]
        hashes.append(np.add.reduceat(random_numbers.take(pairs), edges[:-1] - edges[0]))
    return np.concatenate(hashes)
