"""Finds the passages of a few short texts, such as samples, that occur verbatim in huge sources.

Passages are compared by their hashes, as in the Rabin-Karp algorithm. Each search reads the sources
once, `PIECE` characters at a time.
"""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from gpt_cli.data.duplicates import HashSet
from gpt_cli.data.split import Split
from gpt_cli.data.vocabulary import PIECE, Ids, Vocabulary

# This is the base of a polynomial hash modulo 2**64. It is odd, so that it has an inverse.
BASE = 0x9E3779B97F4A7C15


class CopySearch:
    """Searches the `sources` for passages of the `texts`.

    If the first source is a list, such as of names, matches in its `ignored_items` do not count.
    """

    def __init__(
        self,
        texts: Sequence[str],
        sources: Sequence[Split],
        vocabulary: Vocabulary,
        ignored_items: Ids | None = None,
    ) -> None:
        self.texts, self.sources, self.ignored_items = texts, sources, ignored_items
        gap = np.array([len(vocabulary)])  # This id separates the texts and matches nothing.
        ids = np.concatenate([part for text in texts for part in (vocabulary.look_up(text), gap)])
        self.size, self.overlap = len(ids), max(map(len, texts))
        longest_piece = min(max(len(source.ids) for source in sources), PIECE + self.overlap)
        self.powers = _Powers(max(self.size, longest_piece))
        self.text_hashes = _Hashes(ids, self.powers)

    def copied_characters(self, length: int) -> list[int]:
        """Counts each text's characters in copied passages that are at least `length` long."""
        wanted, found = HashSet(self.text_hashes.all(length)), [np.empty(0, np.uint64)]
        for source, offset, piece_hashes in self._pieces():
            hashes = piece_hashes.all(length)
            starts = self._not_ignored(wanted.find(hashes), source, offset)
            found.append(np.unique(hashes[starts]))
        copied = np.zeros(self.size, bool)
        copy_starts = HashSet(np.concatenate(found)).find(self.text_hashes.all(length))
        copied[copy_starts[:, None] + np.arange(length)] = True
        ends = np.cumsum([len(text) + 1 for text in self.texts])
        return [int(part.sum()) for part in np.split(copied, ends[:-1])]

    def longest_copy(self) -> int:
        """Returns the length of the longest passage of any text that occurs in the sources."""
        wanted = cache(lambda length: HashSet(self.text_hashes.all(length)))
        longest = 0
        for source, offset, piece_hashes in self._pieces():
            # Only a match that is longer than any so far is of interest.
            starts = wanted(longest + 1).find(piece_hashes.all(longest + 1))
            starts = self._not_ignored(starts, source, offset)
            stride = 1
            while stride:  # Extend the match. The stride doubles on a hit and halves on a miss.
                fitting, hashes = piece_hashes.at(starts, longest + stride)
                if len(hashes) and len(found := wanted(longest + stride).find(hashes)):
                    starts, longest, stride = fitting[found], longest + stride, stride * 2
                else:
                    stride //= 2
        return longest

    def _pieces(self) -> Iterator[tuple[Split, int, "_Hashes"]]:
        """Yields the sources in overlapping pieces, as (source, offset, hashes of the piece)."""
        for source in self.sources:
            for offset in range(0, len(source.ids), PIECE):
                piece = source.ids[offset : offset + PIECE + self.overlap]
                yield source, offset, _Hashes(piece, self.powers)

    def _not_ignored(self, starts: Ids, source: Split, offset: int) -> Ids:
        if self.ignored_items is None or source is not self.sources[0]:
            return starts
        return starts[~np.isin(source.span_at(offset + starts), self.ignored_items)]


class _Powers:
    """Holds the powers of `BASE` (`up`) and of its inverse (`down`), modulo 2**64."""

    def __init__(self, count: int) -> None:
        self.up = np.full(count, BASE, np.uint64).cumprod()
        self.down = np.full(count, pow(BASE, -1, 2**64), np.uint64).cumprod()


class _Hashes:
    """Gives the hash of any substring of `ids`, from running sums of (id + 1) * BASE**position.

    The difference of two sums is divided by BASE**start, so that the hash is the same at any start.
    """

    def __init__(self, ids: Ids, powers: _Powers) -> None:
        self.sums = np.zeros(len(ids) + 1, np.uint64)
        np.cumsum((ids.astype(np.uint64) + 1) * powers.up[: len(ids)], out=self.sums[1:])
        self.down = powers.down * np.uint64(BASE)

    def all(self, length: int) -> NDArray[np.uint64]:
        """Returns the hash of every substring of this length, in order of position."""
        differences = self.sums[length:] - self.sums[:-length]
        return differences * self.down[: len(differences)]

    def at(self, starts: Ids, length: int) -> tuple[Ids, NDArray[np.uint64]]:
        """Returns the `starts` at which a substring of `length` fits, and the hash of each."""
        starts = starts[starts + length < len(self.sums)]
        return starts, (self.sums[starts + length] - self.sums[starts]) * self.down[starts]
