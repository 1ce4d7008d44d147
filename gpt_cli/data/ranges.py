"""Keeps sets of positions in a text as ranges, so that a huge text needs little memory."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpt_cli.data.vocabulary import Ids


@dataclass(frozen=True)
class Ranges:
    """Holds sorted ranges that do not touch. They combine with `&`, `|` and `~`, as masks do."""

    starts: Ids
    ends: Ids  # The positions 2, 3, 4 and 8 have the starts [2, 8] and the ends [5, 9].
    text_size: int

    @classmethod
    def merged(
        cls, starts: ArrayLike, ends: ArrayLike, text_size: int, max_gap: int = 0
    ) -> "Ranges":
        """Returns the union of any ranges, with gaps of up to `max_gap` positions filled in."""
        starts = np.asarray(starts, np.int64)
        ends = np.minimum(np.asarray(ends, np.int64), text_size)
        not_empty = ends > starts
        starts, ends = np.sort(starts[not_empty]), np.sort(ends[not_empty])
        if len(starts) == 0:
            return cls(starts, ends, text_size)
        apart = starts[1:] > ends[:-1] + max_gap
        return cls(starts[np.append(True, apart)], ends[np.append(apart, True)], text_size)

    def __iter__(self) -> Iterator[tuple[int, int]]:
        return zip(self.starts.tolist(), self.ends.tolist(), strict=True)

    def __invert__(self) -> "Ranges":
        starts, ends = np.append(0, self.ends), np.append(self.starts, self.text_size)
        return Ranges.merged(starts, ends, self.text_size)

    def __or__(self, other: "Ranges") -> "Ranges":
        starts, ends = np.append(self.starts, other.starts), np.append(self.ends, other.ends)
        return Ranges.merged(starts, ends, self.text_size)

    def __and__(self, other: "Ranges") -> "Ranges":
        return ~(~self | ~other)

    @property
    def lengths(self) -> Ids:
        return self.ends - self.starts

    def any(self) -> bool:
        return len(self.starts) > 0

    def where(self, wanted: NDArray[np.bool_]) -> "Ranges":
        return Ranges(self.starts[wanted], self.ends[wanted], self.text_size)

    def at_least(self, length: int) -> "Ranges":
        return self.where(self.lengths >= length)

    def within(self, start: int, end: int) -> "Ranges":
        """Returns the ranges of the text from `start` to `end`, counted from `start`."""
        return Ranges.merged(np.maximum(self.starts - start, 0), self.ends - start, end - start)

    def count_between(self, starts: Ids, ends: Ids) -> Ids:
        """Returns how many positions of the set lie between each start and its end."""
        return self._count_before(ends) - self._count_before(starts)

    def _count_before(self, positions: Ids) -> Ids:
        ranges_begun = self.starts.searchsorted(positions, side="right")
        totals = np.append(0, self.lengths.cumsum())
        rest_of_last_range = np.maximum(np.append(0, self.ends)[ranges_begun] - positions, 0)
        return totals[ranges_begun] - rest_of_last_range
