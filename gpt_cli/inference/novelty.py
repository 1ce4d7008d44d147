"""Is it only quoting? Finding the stretches of a text that the training text holds verbatim."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from gpt_cli.data.corpus import PIECE, Split
from gpt_cli.data.vocabulary import Ids, Vocabulary

LONG_COPY = 30  # characters; shorter matches are the language, not the text
BASE = 0x9E3779B97F4A7C15  # of a polynomial hash modulo 2**64; odd, so it has an inverse
FILTER_BITS = 20


@dataclass(frozen=True)
class Copying:
    copied_share: float  # of characters inside long copies; for lists, of whole items
    longest_copy: int  # in characters


def measure_copying(texts: Sequence[str], source: Split, vocabulary: Vocabulary) -> Copying:
    if source.mark is not None:
        found = items_in(texts, source, vocabulary)
        share = sum(text in found for text in texts) / len(texts)
        return Copying(share, max(map(len, found), default=0))
    copied, longest = find_copies(texts, source, vocabulary)
    return Copying(sum(copied) / max(1, sum(map(len, texts))), longest)


def items_in(items: Iterable[str], source: Split, vocabulary: Vocabulary) -> set[str]:
    """Those of the items that a list holds."""
    wanted, found = set(items), set[str]()
    bounds = [*source.bounds[:: PIECE // 16], source.bounds[-1]]
    mark = vocabulary.decode(source.ids[:1])
    for start, end in zip(bounds, bounds[1:], strict=False):  # noqa: RUF007
        found |= wanted.intersection(vocabulary.decode(source.ids[start + 1 : end]).split(mark))
    return found - {""}


def find_copies(
    texts: Sequence[str], source: Split, vocabulary: Vocabulary
) -> tuple[list[int], int]:
    """For each text, its characters inside long copies; and the longest copy of any length.

    The texts are small and the source may be huge, so the texts are indexed and the source is
    passed over once.
    """
    gap = np.array([len(vocabulary)])  # between texts; matches nothing
    ids = np.concatenate([part for text in texts for part in (vocabulary.look_up(text), gap)])
    overlap = max(map(len, texts))
    powers = _Powers(max(len(ids), min(len(source.ids), PIECE + overlap)))
    ours = _Hashes(ids, powers)
    index = cache(lambda length: _HashSet(ours.all(length)))

    longest, copied_hashes = 0, [np.empty(0, np.uint64)]
    for offset in range(0, len(source.ids), PIECE):
        theirs = _Hashes(source.ids[offset : offset + PIECE + overlap], powers)
        # Only a match that is long, or longer than any so far, is of interest.
        length = min(longest + 1, LONG_COPY)
        starts = index(length).find(theirs.all(length))
        _, hashes = theirs.at(starts, LONG_COPY)
        copied_hashes.append(np.unique(hashes[index(LONG_COPY).find(hashes)]))
        stride = 1
        while stride:  # lengthen the match in doubling strides, and in halving ones on a miss
            fitting, hashes = theirs.at(starts, longest + stride)
            if len(hashes) and len(found := index(longest + stride).find(hashes)):
                starts, longest, stride = fitting[found], longest + stride, stride * 2
            else:
                stride //= 2

    copied = np.zeros(len(ids), bool)
    first = _HashSet(np.concatenate(copied_hashes)).find(ours.all(LONG_COPY))
    copied[first[:, None] + np.arange(LONG_COPY)] = True
    ends = np.cumsum([len(text) + 1 for text in texts])
    return [int(part.sum()) for part in np.split(copied, ends[:-1])], longest


class _Powers:
    def __init__(self, count: int) -> None:
        self.up = np.full(count, BASE, np.uint64).cumprod()
        self.down = np.full(count, pow(BASE, -1, 2**64), np.uint64).cumprod()


class _Hashes:
    """The hash of any stretch of a text, from two prefix sums."""

    def __init__(self, ids: Ids, powers: _Powers) -> None:
        self.sums = np.zeros(len(ids) + 1, np.uint64)
        np.cumsum((ids.astype(np.uint64) + 1) * powers.up[: len(ids)], out=self.sums[1:])
        self.down = powers.down * np.uint64(BASE)

    def all(self, length: int) -> NDArray[np.uint64]:
        differences = self.sums[length:] - self.sums[:-length]
        return differences * self.down[: len(differences)]

    def at(self, starts: Ids, length: int) -> tuple[Ids, NDArray[np.uint64]]:
        """The starts that leave room for `length`, and the hashes there."""
        starts = starts[starts + length < len(self.sums)]
        return starts, (self.sums[starts + length] - self.sums[starts]) * self.down[starts]


class _HashSet:
    def __init__(self, hashes: NDArray[np.uint64]) -> None:
        self.sorted = np.sort(hashes)
        # A table of top bits rules out most candidates for far less than a binary search.
        self.filter = np.zeros(2**FILTER_BITS, bool)
        self.filter[self._top(hashes)] = True

    def find(self, hashes: NDArray[np.uint64]) -> Ids:
        """The indices of those hashes that are in the set."""
        maybe = np.flatnonzero(self.filter.take(self._top(hashes)))
        nearest = self.sorted.take(self.sorted.searchsorted(hashes[maybe]), mode="clip")
        return maybe[nearest == hashes[maybe]]

    @staticmethod
    def _top(hashes: NDArray[np.uint64]) -> Ids:
        return (hashes >> np.uint64(64 - FILTER_BITS)).view(np.int64)
