"""A split is the part of a text that is used for training, or the part used for validation."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from gpt_cli.data.vocabulary import PIECE, Ids, Vocabulary

Mask = NDArray[np.bool_]  # selects some of many things, such as the items of a list


@dataclass(frozen=True)
class Split:
    """Holds the ids of a training or validation split, or of a text that is yet to be divided.

    A list of separate items, such as names, has an end token (`end_id`) around each: "|ann|bob|".
    Running text, such as a novel, has none. It has a cut wherever text was taken out for the other
    split, or its category changes, and the unbroken parts between its cuts are called segments.
    Each item or segment may have a category, such as its author. "Span" means an item or a segment.
    """

    ids: Ids
    end_id: int | None = None
    cuts: tuple[int, ...] = ()  # the position where each segment but the first begins
    repeated: int = 0  # characters that are copies of earlier text in this split
    category_ids: Ids | None = None  # the id of the category token of each item or segment

    @classmethod
    def by_category(cls, ids: Ids, category_ids: Ids, sizes: Sequence[int]) -> "Split":
        """Returns running text that is cut wherever its category changes.

        The text consists of pieces that have these `category_ids` and these `sizes`.
        """
        changes = np.flatnonzero(category_ids[1:] != category_ids[:-1])
        cuts = tuple(np.cumsum(sizes)[changes].tolist())
        first_pieces = np.append(0, changes + 1)  # the first piece of each segment
        return cls(ids, cuts=cuts, category_ids=category_ids[first_pieces])

    def __len__(self) -> int:
        """Returns the number of characters to predict: all but the first of each segment."""
        return max(len(self.ids) - 1 - len(self.cuts), 0)

    @property
    def is_list(self) -> bool:
        return self.end_id is not None

    @cached_property
    def edges(self) -> Ids:
        """Returns the positions of the cuts in running text, with its start and its end."""
        return np.array([0, *self.cuts, len(self.ids)])

    @cached_property
    def starts(self) -> Ids:
        """Returns where each span starts. An item starts at the end token before it."""
        return self._end_positions[:-1] if self.is_list else self.edges[:-1]

    @cached_property
    def lengths(self) -> Ids:
        """Returns each span's number of characters to predict, with an item's own end token."""
        if self.is_list:
            return np.diff(self._end_positions)
        return np.maximum(np.diff(self.edges) - 1, 0)

    @property
    def length_without_repeats(self) -> int:
        """Returns the number of characters to predict, with a copied passage counted only once."""
        return len(self) - self.repeated

    @property
    def prefix_length(self) -> int:
        """Returns how many tokens precede the text in a model's input: 1 category token, or 0."""
        return 0 if self.category_ids is None else 1

    @property
    def longest_input(self) -> int:
        """Returns the length of a window that holds any one span, and its category token."""
        return int(self.lengths.max(initial=0)) + self.prefix_length

    def span_at(self, positions: Ids) -> Ids:
        """Returns the index of the item or segment that each of these positions is in."""
        return self.starts.searchsorted(positions, side="right") - 1

    def pieces(self, size: int) -> Iterator[tuple[slice, Ids]]:
        """Yields a list in pieces of whole items, each of about `size` characters.

        A piece says which items it has, and gives their ids, with an end token after each item.
        """
        ends = self._end_positions
        firsts = self.starts.searchsorted(np.arange(0, len(self.ids), size))
        for first, end in itertools.pairwise(np.union1d(firsts, len(self.starts))):
            yield slice(first, end), self.ids[ends[first] + 1 : ends[end] + 1]

    def items(self, vocabulary: Vocabulary) -> Iterator[list[str]]:
        """Yields the items of a list, many at a time."""
        for _, ids in self.pieces(PIECE):
            yield vocabulary.decode(ids[:-1]).split(vocabulary.characters[ids[-1]])

    def item(self, index: int, vocabulary: Vocabulary) -> str:
        """Returns the text of one item of a list, without the end tokens around it."""
        start, end = self._end_positions[index : index + 2]
        return vocabulary.decode(self.ids[start + 1 : end])

    @cached_property
    def _end_positions(self) -> Ids:
        """Returns where the end tokens are. Searching piece by piece saves memory."""
        found = [np.empty(0, int)]
        for at in range(0, len(self.ids), PIECE):
            found.append(at + np.flatnonzero(self.ids[at : at + PIECE] == self.end_id))
        return np.concatenate(found)


def sorted_by_category(whole: Split) -> Split:
    """Returns running text with all the text of each category in one segment."""
    assert whole.category_ids is not None
    edges, sizes = whole.edges, np.diff(whole.edges)
    order = np.argsort(whole.category_ids, kind="stable")
    ids = np.concatenate([whole.ids[edges[at] : edges[at + 1]] for at in order])
    return Split.by_category(ids, whole.category_ids[order], sizes[order].tolist())
