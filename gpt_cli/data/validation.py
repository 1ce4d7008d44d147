"""Chooses validation text that is new to the model.

`hash_split.py` makes a first choice of text to hold out from training: segments (pieces) of running
text, or items of a list. Whatever in it is a copy of training text goes back to training. If that
leaves too little, the choice is made again, and each piece is held out with all its copies.
In fine-tuning, `bases` are the texts that the base model trained on. They count as training text.
"""

import bisect
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from gpt_cli.data import hash_split
from gpt_cli.data.copies import LONG_ITEM, ItemCopies, TextCopies
from gpt_cli.data.corpus import WholeText
from gpt_cli.data.ranges import Ranges
from gpt_cli.data.split import Mask, Split
from gpt_cli.data.stored_split import StoredSplit
from gpt_cli.data.vocabulary import Ids

# The choice is made again unless this share of it remains in each category, such as each author.
ENOUGH_SHARE = 0.75
# If copies are less than this share of the validation text, long repeated passages may stay in it.
# That much repetition is ordinary, for example in source code.
ORDINARY_OVERLAP = 0.05
# The validation split should have this many different items, where the list allows it.
FEWEST_ITEMS = 5
# The second choice is one of this many sizes: the largest that, with its copies, is not too much.
SEARCH_STEPS = 256

Part = TypeVar("Part", Ranges, Mask)  # some characters of running text, or some items of a list


def choose_split(text: WholeText, bases: Sequence[Split]) -> tuple[StoredSplit | None, float]:
    """Returns the split, and the share of its validation text that is a copy of training text.

    That share is 0 unless the user has chosen the validation text, or none of the text is new.
    """
    if text.given_val is not None:
        return None, _overlap_of_given(text, text.given_val, bases)
    return _split_list(text, bases) if text.whole.is_list else _split_running_text(text, bases)


def _only_new(
    first_choice: Part,
    seen_in_training: Callable[[Part], Part],
    copies_of: Callable[[Part], Part],
    choose_again: Callable[[float], Part],
    sizes: Callable[[Part], Ids],
) -> Part:
    """Returns validation text with no copy of training text, or `first_choice` if it finds none.

    `seen_in_training(part)` returns what in a part is a copy of training text, and
    `copies_of(part)` what repeats it anywhere. `choose_again(x)` picks x times the first choice's
    amount, from text that no base model has trained on. `sizes(part)` returns its size in each
    category.
    """
    wanted = sizes(first_choice)
    kept = _without_copies(first_choice, seen_in_training)
    if (sizes(kept) >= ENOUGH_SHARE * wanted).all():
        return kept if wanted.any() else first_choice

    def with_copies(step: int) -> Part:
        chosen = choose_again(step / SEARCH_STEPS)
        return chosen | copies_of(chosen)

    # A binary search finds the largest choice that, with its copies, is no larger than wanted.
    steps = range(1, SEARCH_STEPS + 1)
    step = bisect.bisect(steps, wanted.sum(), key=lambda step: sizes(with_copies(step)).sum())
    second_choice = with_copies(max(step, 1))
    # In a text such as one line over and over, the copies of any piece leave nothing to train on.
    left_for_training = sizes(first_choice | ~first_choice).sum() - wanted.sum()
    if sizes(second_choice).sum() <= wanted.sum() + left_for_training / 2:
        second_choice = _without_copies(second_choice, seen_in_training)
        if sizes(second_choice).sum() >= ENOUGH_SHARE * sizes(kept).sum():
            kept = second_choice
    return kept if sizes(kept).any() else first_choice


def _without_copies(held_out: Part, seen_in_training: Callable[[Part], Part]) -> Part:
    """Moves copies of training text from `held_out` back to training, until none is left.

    This takes several rounds, since text that is moved may make more held-out text a copy.
    """
    while (copied := seen_in_training(held_out)).any():
        held_out = held_out & ~copied
    return held_out


def _split_running_text(text: WholeText, bases: Sequence[Split]) -> tuple[StoredSplit, float]:
    whole, size, tail = text.whole, len(text.whole.ids), text.data.split == "tail"
    categories = hash_split.choose_segments(text)
    held_out = hash_split.held_out_ranges(categories, size)
    copies = TextCopies(whole, bases)
    unseen = ~copies.in_bases()

    def choose_again(scale: float) -> Ranges:
        chosen = [_lowest_segments(segments, unseen, scale) for segments in categories]
        return hash_split.held_out_ranges(chosen, size) & unseen

    def sizes(part: Ranges) -> Ids:
        part = part.at_least(LONG_ITEM)  # Shorter pieces cannot be told from copies.
        return part.count_between(whole.edges[:-1], whole.edges[1:])

    if not tail:
        has_few_copies = copies.overlap(held_out) < ORDINARY_OVERLAP
        seen_in_training = copies.mostly_copied if has_few_copies else copies.seen_in_training
        held_out = _only_new(held_out, seen_in_training, copies.copies_of, choose_again, sizes)
    overlap = copies.overlap(held_out) if tail or seen_in_training(held_out).any() else 0.0
    return StoredSplit.of(held_out, copies.repeated(~held_out)), overlap


def _lowest_segments(
    segments: hash_split.Segments, unseen: Ranges, scale: float
) -> hash_split.Segments:
    """Holds out `scale` times as much text as before, from the segments with the lowest hashes.

    Only the text in `unseen`, which no base model has trained on, counts towards that amount.
    """
    order = np.argsort(segments.hashes, kind="stable")
    starts, lengths = segments.starts[order], segments.lengths[order]
    usable = unseen.count_between(starts, starts + lengths)
    amount = scale * min(segments.held.sum(), usable.sum() / 2)  # Training needs new text too.
    held = np.empty_like(lengths)
    held[order] = np.rint(lengths * hash_split.shares_taken(usable, amount))
    return replace(segments, held=held)


def _split_list(text: WholeText, bases: Sequence[Split]) -> tuple[StoredSplit, float]:
    hashes = text.item_hashes
    first_choice, common = _first_choice_of_items(text)
    copies = ItemCopies(text.whole, bases, text.tokenizer.vocabulary)
    usable = ~(common | copies.copies_of(common) | copies.in_bases())
    count = min(first_choice.sum(), usable.sum() / 2)  # Training needs new items too.

    def choose_again(scale: float) -> Mask:
        return hash_split.lowest_hashes(hashes, usable, round(scale * count))

    def sizes(part: Mask) -> Ids:
        return np.array([np.count_nonzero(part)])

    held_out = _only_new(
        first_choice, copies.seen_in_training, copies.copies_of, choose_again, sizes
    )
    return StoredSplit.of(held_out, copies.repeated(~held_out)), copies.overlap(held_out)


def _first_choice_of_items(text: WholeText) -> tuple[Mask, Mask]:
    """Returns the items that hashes hold out, and those that are too common to be held out."""
    hashes, share = text.item_hashes, text.data.val_fraction
    common = hash_split.common_items(hashes)
    if not common.any():
        return hash_split.choose_items(hashes, share, common), common
    # A short item recurs because it is common, as words do. A long one has been copied, so it may
    # be held out, unless it is dominant: so frequent that it would crowd the validation split.
    short = text.whole.lengths <= LONG_ITEM
    dominant = hash_split.common_items(hashes, share / FEWEST_ITEMS)
    common &= short | dominant
    first_choice = hash_split.choose_items(hashes, share, common)
    # If every item is common, the whole list has been repeated, or it has few different items.
    return first_choice, (dominant & short if common.all() else common)


def _overlap_of_given(text: WholeText, val: Split, bases: Sequence[Split]) -> float:
    """Returns the share of the user's own validation text that is a copy of training text."""
    if not len(text.whole) or not len(val):
        return 0.0
    both, start = Split(text.all_ids, val.end_id), len(text.whole.ids)
    if both.is_list:
        return ItemCopies(both, bases, text.tokenizer.vocabulary).overlap(both.starts >= start)
    return TextCopies(both, bases).overlap(Ranges.merged([start], [len(both.ids)], len(both.ids)))
