"""One side of a text, and the ways to choose what is held out."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from gpt_cli.data.stretches import cut_by_content
from gpt_cli.data.text_ids import PIECE, TextIds, cut_at, divided, places_of
from gpt_cli.data.vocabulary import Ids, Vocabulary

STRETCH = 3072  # characters, on average
FEWEST_STRETCHES = 3  # held out. A small text gets shorter ones.
SHORTEST_SPREAD = 48  # characters held out. Fewer are not worth dividing.
LEEWAY = 0.25  # how far the share held out may stray from the one asked for

Ranges = list[tuple[int, int]]


@dataclass(frozen=True)
class Split:
    """Running text, or items with a mark before, between and after them."""

    ids: TextIds
    mark: int | None = None
    cuts: tuple[int, ...] = ()  # where running text jumps to another place in its source
    repeated: int = 0  # characters in stretches that the split holds already
    signs: Ids | None = None  # the id of each item's or stretch's category

    def __len__(self) -> int:
        """The number of characters to predict: all but the first of each stretch."""
        return max(len(self.ids) - 1 - len(self.cuts), 0)

    @cached_property
    def spans(self) -> tuple[Ids, Ids]:
        """Where each item or stretch starts, and how many characters to predict follow that."""
        if self.mark is None:
            edges = np.array([0, *self.cuts, len(self.ids)])
            return edges[:-1], np.maximum(np.diff(edges) - 1, 0)
        marks = places_of(self.mark, self.ids)
        return marks[:-1], np.diff(marks)

    @property
    def lead(self) -> int:
        """The places at the start of a window that its category takes."""
        return int(self.signs is not None)

    def sizes_by_sign(self, vocab_size: int) -> Ids:
        """For each id, the items that it is the sign of, or the characters of running text."""
        if self.signs is None:
            return np.zeros(vocab_size, int)
        weights = self.spans[1] if self.mark is None else None
        return np.bincount(self.signs, weights, vocab_size).astype(int)

    def span_at(self, places: Ids) -> Ids:
        """The number of the item or stretch that each of these places is in."""
        return self.spans[0].searchsorted(places, side="right") - 1

    def pieces(self) -> Iterator[Ids]:
        return (self.ids[at : at + PIECE] for at in range(0, len(self.ids), PIECE))

    def items(self, vocabulary: Vocabulary) -> Iterator[list[str]]:
        """Of a list, many at a time."""
        edges = [*self.spans[0][:: PIECE // 16], len(self.ids) - 1]
        mark = vocabulary.decode(self.ids[:1])
        for start, end in itertools.pairwise(edges):
            yield vocabulary.decode(self.ids[start + 1 : end]).split(mark)


def labelled(ids: TextIds, mark: int | None, signs: Ids | None, sizes: Sequence[int]) -> Split:
    """`signs` are of each item, or of each piece of running text, which has those `sizes`."""
    if signs is None or mark is not None:
        return Split(ids, mark, signs=signs)
    changes = np.flatnonzero(signs[1:] != signs[:-1])
    cuts = tuple(np.cumsum(sizes)[changes].tolist())
    return Split(ids, cuts=cuts, signs=signs[np.append(0, changes + 1)] if len(signs) else None)


def hold_out_tail(ids: TextIds, share: float) -> tuple[Split, Split]:
    train, val = cut_at(ids, int(len(ids) * (1 - share)))
    return Split(train), Split(val)


def hold_out_spread(ids: TextIds, vocabulary: Vocabulary, share: float) -> tuple[Split, Split]:
    """Holds out the stretches with the lowest hashes. The splits reuse `ids`.

    Both the cuts and the hashes come from the characters alone. So a passage falls on the same
    side wherever it stands, however often, and whatever is added around it.
    """
    smaller = len(ids) * min(share, 1 - share)
    if smaller < SHORTEST_SPREAD:
        return hold_out_tail(ids, share)
    size = min(STRETCH, int(smaller / FEWEST_STRETCHES))
    edges, hashes = cut_by_content(ids, vocabulary, size)
    lengths = np.diff(edges)
    ranks, first, group = np.unique(hashes / 2**32, return_index=True, return_inverse=True)
    sizes = np.bincount(group, lengths)  # equal stretches go together

    # Chance decides the amount within the leeway: a fixed one would move old text as more is added.
    wanted = len(ids) * share
    amount = np.clip(
        sizes[ranks < share].sum(), wanted - LEEWAY * smaller, wanted + LEEWAY * smaller
    )
    taken = np.clip((amount - (sizes.cumsum() - sizes)) / sizes, 0, 1)  # of each group
    held = np.rint(lengths * taken[group]).astype(int)  # from the start of each stretch
    held[held < 2] = 0
    if not held.any():
        return hold_out_tail(ids, share)

    starts = edges[:-1]
    val_parts, train_parts = _joined(starts, starts + held), _joined(starts + held, edges[1:])

    def is_held(places: Ids) -> NDArray[np.bool_]:
        return places < (starts + held)[starts.searchsorted(places, side="right") - 1]

    train, val = divided(ids, lambda array: _gathered(array, train_parts, val_parts), is_held)
    repeated = len(train) - int((lengths - held)[first].sum())
    training = Split(train, cuts=_cuts(train_parts), repeated=repeated)
    return training, Split(val, cuts=_cuts(val_parts))


def hold_out_items(
    whole: Split, hashes: NDArray[np.uint32], share: float, common: float
) -> tuple[Split, Split]:
    """Holds out the items with the lowest hashes, so that equal items stay together.

    An item that is repeated, and is more than the share `common` of the list, always trains.
    """
    distinct, counts = np.unique(hashes, return_counts=True)
    frequent = distinct[counts > max(1, common * len(hashes))]
    if len(frequent) == len(distinct):
        # Any further item would be one of these too, so their last copies stand for it.
        held_out = np.arange(len(hashes)) >= min(len(hashes) * (1 - share), len(hashes) - 1)
        held_out[np.unique(hashes, return_index=True)[1]] = False
    else:
        rare = ~np.isin(hashes, frequent)
        wanted = round(len(hashes) * share)
        if len(frequent):  # training needs rare items too
            wanted = min(wanted, round(rare.sum() * max(share, 0.5)))
        rank = max(wanted - 1, 0)
        held_out = rare & (hashes <= np.partition(hashes[rare], rank)[rank])
        if held_out.all():
            held_out = hashes < hashes.max()
    return _without_items(whole, held_out)


def hold_out_by_category(
    whole: Split, hold_out: Callable[[Ids], tuple[Split, Split]]
) -> tuple[Split, Split]:
    """Of running text: each category is divided by itself."""
    assert whole.signs is not None
    edges, signs = [0, *whole.cuts, len(whole.ids)], np.unique(whole.signs)
    stretches = (np.flatnonzero(whole.signs == sign) for sign in signs)
    texts = ([whole.ids[edges[at] : edges[at + 1]] for at in ours] for ours in stretches)
    train, val = zip(*(hold_out(np.concatenate(text)) for text in texts), strict=True)
    rooms = np.split(whole.ids[:], [sum(len(split.ids) for split in train)])  # to reuse
    return _in_a_row(train, signs, rooms[0]), _in_a_row(val, signs, rooms[1])


def _in_a_row(splits: Sequence[Split], signs: Ids, room: Ids) -> Split:
    sizes = [np.diff([0, *split.cuts, len(split.ids)]) for split in splits]
    return Split(
        np.concatenate([split.ids[:] for split in splits], out=room),
        cuts=tuple(np.concatenate(sizes).cumsum()[:-1].tolist()),
        repeated=sum(split.repeated for split in splits),
        signs=np.repeat(signs, [len(each) for each in sizes]),
    )


def _gathered(ids: Ids, train_parts: Ranges, val_parts: Ranges) -> tuple[Ids, Ids]:
    """In place: the text may be most of the memory."""
    val = np.concatenate([ids[start:end] for start, end in val_parts])
    end_of_train = 0
    for start, end in train_parts:
        ids[end_of_train : end_of_train + end - start] = ids[start:end]
        end_of_train += end - start
    ids[end_of_train:] = val  # into the room that this left
    return ids[:end_of_train], ids[end_of_train:]


def _without_items(whole: Split, held_out: NDArray[np.bool_]) -> tuple[Split, Split]:
    train, val = divided(
        whole.ids,
        lambda array: _gathered_items(array, whole, held_out),
        lambda places: held_out[whole.span_at(places)],
    )
    signs = [None if whole.signs is None else whole.signs[side] for side in (~held_out, held_out)]
    return Split(train, whole.mark, signs=signs[0]), Split(val, whole.mark, signs=signs[1])


def _gathered_items(ids: Ids, whole: Split, held_out: NDArray[np.bool_]) -> tuple[Ids, Ids]:
    """As `_gathered`, for ranges that are too many to move one by one."""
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


def _joined(starts: Ids, ends: Ids) -> Ranges:
    """The ranges that are not empty, with those that touch made one."""
    starts, ends = starts[ends > starts], ends[ends > starts]
    apart = starts[1:] != ends[:-1]
    firsts, lasts = starts[np.append(True, apart)], ends[np.append(apart, True)]
    return list(zip(firsts.tolist(), lasts.tolist(), strict=True))


def _cuts(parts: Ranges) -> tuple[int, ...]:
    return tuple(np.cumsum([end - start for start, end in parts])[:-1].tolist())
