"""Finding the passages of a few short texts that a huge text holds verbatim."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from gpt_cli.data.split import Split
from gpt_cli.data.text_ids import PIECE
from gpt_cli.data.vocabulary import Ids, Vocabulary

BASE = 0x9E3779B97F4A7C15  # of a polynomial hash modulo 2**64; odd, so it has an inverse
FILTER_BITS = 20


class CopySearch:
    """The texts are indexed by rolling hashes, and each question passes over the sources once.

    A match in one of the first source's `ignored_items`, which are given by number, does not count.
    """

    def __init__(
        self,
        texts: Sequence[str],
        sources: Sequence[Split],
        vocabulary: Vocabulary,
        ignored_items: Ids | None = None,
    ) -> None:
        self.texts, self.sources, self.ignored_items = texts, sources, ignored_items
        gap = np.array([len(vocabulary)])  # between texts; matches nothing
        ids = np.concatenate([part for text in texts for part in (vocabulary.look_up(text), gap)])
        self.size, self.overlap = len(ids), max(map(len, texts))
        longest_piece = min(max(len(source.ids) for source in sources), PIECE + self.overlap)
        self.powers = _Powers(max(self.size, longest_piece))
        self.ours = _Hashes(ids, self.powers)

    def copied_characters(self, length: int) -> list[int]:
        """Returns for each text how many of its characters are in copies of at least `length`."""
        index, found = _HashSet(self.ours.all(length)), [np.empty(0, np.uint64)]
        for source, offset, theirs in self._pieces():
            hashes = theirs.all(length)
            starts = self._not_ignored(index.find(hashes), source, offset)
            found.append(np.unique(hashes[starts]))
        copied = np.zeros(self.size, bool)
        firsts = _HashSet(np.concatenate(found)).find(self.ours.all(length))
        copied[firsts[:, None] + np.arange(length)] = True
        ends = np.cumsum([len(text) + 1 for text in self.texts])
        return [int(part.sum()) for part in np.split(copied, ends[:-1])]

    def longest_copy(self) -> int:
        """Returns the length of the longest passage of any text that the sources hold."""
        index = cache(lambda length: _HashSet(self.ours.all(length)))
        longest = 0
        for source, offset, theirs in self._pieces():
            # Only a match that is longer than any so far is of interest.
            starts = index(longest + 1).find(theirs.all(longest + 1))
            starts = self._not_ignored(starts, source, offset)
            stride = 1
            while stride:  # lengthen the match in doubling strides, and in halving ones on a miss
                fitting, hashes = theirs.at(starts, longest + stride)
                if len(hashes) and len(found := index(longest + stride).find(hashes)):
                    starts, longest, stride = fitting[found], longest + stride, stride * 2
                else:
                    stride //= 2
        return longest

    def _pieces(self) -> Iterator[tuple[Split, int, "_Hashes"]]:
        """Yields the sources in overlapping pieces, each after its source and its offset there."""
        for source in self.sources:
            for offset in range(0, len(source.ids), PIECE):
                piece = source.ids[offset : offset + PIECE + self.overlap]
                yield source, offset, _Hashes(piece, self.powers)

    def _not_ignored(self, starts: Ids, source: Split, offset: int) -> Ids:
        if self.ignored_items is None or source is not self.sources[0]:
            return starts
        return starts[~np.isin(source.span_at(offset + starts), self.ignored_items)]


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
