"""The training or validation side of a text, and dividing a text into the two."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from gpt_cli.data.ranges import Ranges
from gpt_cli.data.text_ids import PIECE, TextIds, divided, places_of
from gpt_cli.data.vocabulary import Ids, Vocabulary

Mask = NDArray[np.bool_]  # one value for each item of a list


@dataclass(frozen=True)
class Split:
    """The training or validation part of a text, as ids.

    It is either running text or a list of items. A list has an end token, whose id is `end_id`,
    before, between and after its items. Running text has no `end_id`, and `cuts` divides it into
    segments.
    """

    ids: TextIds
    end_id: int | None = None
    cuts: tuple[int, ...] = ()  # where running text jumps to another place in its source
    repeated: int = 0  # characters that are copies of earlier text in this split
    category_ids: Ids | None = None  # the id of the category token of each item or segment

    def __len__(self) -> int:
        """Returns the number of characters to predict: all but the first of each segment."""
        return max(len(self.ids) - 1 - len(self.cuts), 0)

    @cached_property
    def edges(self) -> Ids:
        """Returns the positions of the cuts in running text, with its start and its end."""
        return np.array([0, *self.cuts, len(self.ids)])

    @cached_property
    def spans(self) -> tuple[Ids, Ids]:
        """Returns the start of each item or segment, and its number of characters to predict."""
        if self.end_id is None:
            return self.edges[:-1], np.maximum(np.diff(self.edges) - 1, 0)
        ends = places_of(self.end_id, self.ids)
        return ends[:-1], np.diff(ends)

    @property
    def prefix_length(self) -> int:
        """Returns the length of each window's prefix: 1 for a category token, or else 0."""
        return int(self.category_ids is not None)

    def sizes_by_sign(self, vocab_size: int) -> Ids:
        """Returns the size of each category, indexed by the id of its category token.

        A size is a number of items, or of characters in running text.
        """
        if self.category_ids is None:
            return np.zeros(vocab_size, int)
        weights = self.spans[1] if self.end_id is None else None
        return np.bincount(self.category_ids, weights, vocab_size).astype(int)

    def span_at(self, places: Ids) -> Ids:
        """Returns the index of the item or segment that each of these positions is in."""
        return self.spans[0].searchsorted(places, side="right") - 1

    def pieces(self) -> Iterator[Ids]:
        return (self.ids[at : at + PIECE] for at in range(0, len(self.ids), PIECE))

    def items(self, vocabulary: Vocabulary) -> Iterator[list[str]]:
        """Yields the items of a list, many at a time."""
        edges = [*self.spans[0][:: PIECE // 16], len(self.ids) - 1]
        end_id = vocabulary.decode(self.ids[:1])
        for start, end in itertools.pairwise(edges):
            yield vocabulary.decode(self.ids[start + 1 : end]).split(end_id)


def labelled(
    ids: TextIds, end_id: int | None, category_ids: Ids | None, sizes: Sequence[int]
) -> Split:
    """Returns a split with these category tokens, or without categories if there are none.

    A list has one token for each item. Running text has one for each piece, and `sizes` gives the
    lengths of those pieces. Running text is cut wherever its category changes.
    """
    if category_ids is None or end_id is not None:
        return Split(ids, end_id, category_ids=category_ids)
    changes = np.flatnonzero(category_ids[1:] != category_ids[:-1])
    cuts = tuple(np.cumsum(sizes)[changes].tolist())
    return Split(
        ids,
        cuts=cuts,
        category_ids=category_ids[np.append(0, changes + 1)] if len(category_ids) else None,
    )


def sorted_by_category(whole: Split) -> Split:
    """Returns running text with all the text of each category in one segment."""
    assert whole.category_ids is not None
    edges, sizes = whole.edges, np.diff(whole.edges)
    order = np.argsort(whole.category_ids, kind="stable")
    ids = np.concatenate([whole.ids[edges[at] : edges[at + 1]] for at in order])
    return labelled(ids, None, whole.category_ids[order], sizes[order].tolist())


def divide_text(whole: Split, held_out: Ranges) -> tuple[Split, Split]:
    """Returns the training and validation splits of running text, reusing the memory of `whole`."""
    if whole.category_ids is None:
        return _divide_ids(whole.ids, held_out)
    categories = [
        _divide_ids(whole.ids[start:end], held_out.within(start, end))
        for start, end in itertools.pairwise(whole.edges.tolist())
    ]
    train, val = zip(*categories, strict=True)
    return _in_a_row(train, whole.category_ids), _in_a_row(val, whole.category_ids)


def divide_list(whole: Split, held_out: Mask) -> tuple[Split, Split]:
    """Returns the training and validation splits of a list. The first reuses the list's memory."""
    train, val = divided(
        whole.ids,
        lambda array: _gathered_items(array, whole, held_out),
        lambda places: held_out[whole.span_at(places)],
    )
    category_ids = [
        None if whole.category_ids is None else whole.category_ids[side]
        for side in (~held_out, held_out)
    ]
    return Split(train, whole.end_id, category_ids=category_ids[0]), Split(
        val, whole.end_id, category_ids=category_ids[1]
    )


def _divide_ids(ids: TextIds, held_out: Ranges) -> tuple[Split, Split]:
    train, val = divided(
        ids,
        lambda array: _gathered(array, held_out),
        lambda places: held_out.count_between(places, places + 1) > 0,
    )
    return Split(train, cuts=_cuts((~held_out).lengths)), Split(val, cuts=_cuts(held_out.lengths))


def _in_a_row(splits: Sequence[Split], category_ids: Ids) -> Split:
    """Concatenates one split for each category. `category_ids` has the category token of each."""
    sizes = [np.diff(split.edges) for split in splits]
    return Split(
        np.concatenate([split.ids[:] for split in splits]),
        cuts=_cuts(np.concatenate(sizes)),
        category_ids=np.repeat(category_ids, [len(each) for each in sizes]),
    )


def _gathered(ids: Ids, held_out: Ranges) -> tuple[Ids, Ids]:
    """Moves the held-out text to the end of `ids`, and returns the training and held-out parts.

    It works in place, because the text may fill the memory.
    """
    val = np.concatenate([ids[:0], *(ids[start:end] for start, end in held_out)])
    end_of_train = 0
    for start, end in ~held_out:
        ids[end_of_train : end_of_train + end - start] = ids[start:end]
        end_of_train += end - start
    ids[end_of_train:] = val
    return ids[:end_of_train], ids[end_of_train:]


def _gathered_items(ids: Ids, whole: Split, held_out: Mask) -> tuple[Ids, Ids]:
    """Moves the training items to the start of `ids`, and returns them and the held-out items.

    Unlike `_gathered`, it moves a large piece at a time, since items are too many to move one by
    one.
    """
    starts, lengths = whole.spans
    val = np.empty(1 + lengths[held_out].sum(), ids.dtype)
    val[0], val_end, train_end = ids[0], 1, 1
    firsts = np.unique(whole.span_at(np.arange(0, len(ids) - 1, PIECE))).tolist()
    for first, end in itertools.pairwise([*firsts, len(starts)]):
        held = np.repeat(held_out[first:end], lengths[first:end])
        piece = ids[starts[first] + 1 :][: len(held)]
        ours, theirs = piece[~held], piece[held]
        ids[train_end : train_end + len(ours)], val[val_end : val_end + len(theirs)] = ours, theirs
        train_end, val_end = train_end + len(ours), val_end + len(theirs)
    return ids[:train_end], val


def _cuts(lengths: Ids) -> tuple[int, ...]:
    """Returns the positions at which consecutive segments with these lengths meet."""
    return tuple(lengths.cumsum()[:-1].tolist())
