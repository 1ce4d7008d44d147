"""Dividing a text into a training split and a validation split."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from gpt_cli.data.ranges import Ranges
from gpt_cli.data.vocabulary import PIECE, Ids, Vocabulary

Mask = NDArray[np.bool_]  # selects some of many things, such as the items of a list


@dataclass(frozen=True)
class Split:
    """The ids of a training split, of a validation split, or of a text that is yet to be divided.

    A list of separate items, such as names, has an end token (`end_id`) around each: "|ann|bob|".
    Running text, such as a novel, has none. It has a cut wherever text was taken out for the other
    split, and the unbroken pieces between its cuts are called segments. Each item or segment may
    have a category, such as its author.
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
        return cls(ids, cuts=cuts, category_ids=category_ids[np.append(0, changes + 1)])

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
    def spans(self) -> tuple[Ids, Ids]:
        """Returns the start of each item or segment, and its number of characters to predict."""
        if self.end_id is None:
            return self.edges[:-1], np.maximum(np.diff(self.edges) - 1, 0)
        offsets = range(0, len(self.ids), PIECE)
        found = [at + np.flatnonzero(self.ids[at : at + PIECE] == self.end_id) for at in offsets]
        ends = np.concatenate([np.empty(0, int), *found])
        return ends[:-1], np.diff(ends)

    @property
    def prefix_length(self) -> int:
        """Returns how many tokens precede the text in a model's input: 1 category token, or 0."""
        return 0 if self.category_ids is None else 1

    def span_at(self, places: Ids) -> Ids:
        """Returns the index of the item or segment that each of these positions is in."""
        return self.spans[0].searchsorted(places, side="right") - 1

    def items(self, vocabulary: Vocabulary) -> Iterator[list[str]]:
        """Yields the items of a list, many at a time."""
        edges = [*self.spans[0][:: PIECE // 16], len(self.ids) - 1]
        end_token = vocabulary.decode(self.ids[:1])
        for start, end in itertools.pairwise(edges):
            yield vocabulary.decode(self.ids[start + 1 : end]).split(end_token)


def sorted_by_category(whole: Split) -> Split:
    """Returns running text with all the text of each category in one segment."""
    assert whole.category_ids is not None
    edges, sizes = whole.edges, np.diff(whole.edges)
    order = np.argsort(whole.category_ids, kind="stable")
    ids = np.concatenate([whole.ids[edges[at] : edges[at + 1]] for at in order])
    return Split.by_category(ids, whole.category_ids[order], sizes[order].tolist())


def divide_text(whole: Split, held_out: Ranges) -> tuple[Split, Split]:
    """Returns the training and validation splits of running text.

    It moves the held-out (validation) text to the end of `whole.ids`, as a copy may not fit in RAM.
    """
    ids, trained = whole.ids, ~held_out
    val = np.concatenate([ids[:0], *(ids[start:end] for start, end in held_out)])
    train_end = 0
    for start, end in trained:
        ids[train_end : train_end + end - start] = ids[start:end]
        train_end += end - start
    ids[train_end:] = val
    return _part_of(whole, trained, ids[:train_end]), _part_of(whole, held_out, ids[train_end:])


def _part_of(whole: Split, ranges: Ranges, ids: Ids) -> Split:
    """Returns `ids`, which came from these ranges of `whole`, with their cuts and categories."""
    # `lengths` lists the new segments of each category. A category with no text gets an empty one.
    edges = itertools.pairwise(whole.edges.tolist())
    lengths = [ranges.within(start, end).lengths.tolist() or [0] for start, end in edges]
    cuts = tuple(itertools.accumulate(itertools.chain.from_iterable(lengths)))[:-1]
    if whole.category_ids is None:
        return Split(ids, cuts=cuts)
    category_ids = np.repeat(whole.category_ids, [len(each) for each in lengths])
    return Split(ids, cuts=cuts, category_ids=category_ids)


def divide_list(whole: Split, held_out: Mask) -> tuple[Split, Split]:
    """Returns the training and validation splits of a list. It overwrites `whole.ids`."""
    ids, (starts, lengths) = whole.ids, whole.spans
    val = np.empty(1 + lengths[held_out].sum(), ids.dtype)
    val[0] = ids[0]  # Both splits begin with an end token.
    train_end = val_end = 1
    # Items are too many to move one by one, so each round moves a large piece of the list.
    first_items = np.unique(whole.span_at(np.arange(0, len(ids) - 1, PIECE))).tolist()
    for first, end in itertools.pairwise([*first_items, len(starts)]):
        is_held = np.repeat(held_out[first:end], lengths[first:end])
        piece = ids[starts[first] + 1 :][: len(is_held)]
        for_train, for_val = piece[~is_held], piece[is_held]
        ids[train_end : train_end + len(for_train)] = for_train
        val[val_end : val_end + len(for_val)] = for_val
        train_end, val_end = train_end + len(for_train), val_end + len(for_val)

    train_categories = val_categories = None
    if whole.category_ids is not None:
        train_categories = whole.category_ids[~held_out]
        val_categories = whole.category_ids[held_out]
    return (
        Split(ids[:train_end], whole.end_id, category_ids=train_categories),
        Split(val, whole.end_id, category_ids=val_categories),
    )
