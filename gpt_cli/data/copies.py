"""Decides what counts as a copy, as held-out (validation) text must not repeat training text.

`TextCopies` is for running text, such as a novel, and takes its parts as `Ranges` of characters.
`ItemCopies` is for a list of items, such as names, and takes a `Mask` with a boolean for each item.
Both compare n-grams, which here are 48 characters in a row. In fine-tuning, `bases` are the texts
that the base model, the one being fine-tuned, has already trained on.
"""

from collections.abc import Sequence

import numpy as np

from gpt_cli.data.duplicates import RepeatedNgrams, repeated_items
from gpt_cli.data.ranges import Ranges
from gpt_cli.data.split import Mask, Split
from gpt_cli.data.vocabulary import Ids, Vocabulary

LONG_PASSAGE = 500  # characters, which is about the length of a sonnet
LONG_ITEM = 64  # characters. A shorter item is a copy only if all of it is.


class TextCopies:
    def __init__(self, text: Split, bases: Sequence[Split]) -> None:
        self.ngrams = RepeatedNgrams(text.ids, bases)
        # Only a sample of the n-grams is compared, and a long passage must span several of them.
        self.long_passage = max(LONG_PASSAGE, 8 * self.ngrams.spacing)

    def in_bases(self) -> Ranges:
        """Returns the text that a base model trained on."""
        return self.ngrams.passages(self.ngrams.repeats.in_bases).at_least(LONG_ITEM)

    def copies_of(self, chosen: Ranges) -> Ranges:
        """Returns the passages anywhere in the text that repeat some of the chosen text."""
        equal = self.ngrams.repeats.equal_to(self.ngrams.inside(chosen))
        return self.ngrams.passages(equal).at_least(LONG_ITEM)

    def seen_in_training(self, held_out: Ranges) -> Ranges:
        """Returns the held-out ranges that are mostly copies, and any long copied passages."""
        long_passages = self._trained_on(held_out).at_least(self.long_passage)
        return self.mostly_copied(held_out) | long_passages

    def mostly_copied(self, held_out: Ranges) -> Ranges:
        """Returns the held-out ranges of which more than half also occurs in training text."""
        shared = self._trained_on(held_out).count_between(held_out.starts, held_out.ends)
        return held_out.where(2 * shared > held_out.lengths)

    def overlap(self, held_out: Ranges) -> float:
        """Returns the share of the held-out characters that are copies of training text."""
        copied = self.seen_in_training(held_out) & self._trained_on(held_out)
        return float(copied.lengths.sum() / max(held_out.lengths.sum(), 1))

    def repeated(self, train: Ranges) -> int:
        """Counts the training characters that are copies of earlier training text."""
        copied = self.later_copies(train)
        # A text like "ababab..." counts as a copy from its very start, but some must be original.
        return max(min(int(copied.lengths.sum()), int(train.lengths.sum()) - self.long_passage), 0)

    def later_copies(self, train: Ranges) -> Ranges:
        """Returns the long passages of the training text that repeat an earlier part of it."""
        later = self.ngrams.in_long_copies(self.ngrams.inside(train))
        return self.ngrams.passages(later).at_least(self.long_passage) & train

    def original_of(self, positions: Ids) -> Ids:
        """Returns, for each position inside a copy, roughly where its text first occurs."""
        starts, groups = self.ngrams.starts, self.ngrams.repeats.groups
        numbers, firsts = np.unique(groups, return_index=True)
        nearest = starts.searchsorted(positions, side="right") - 1
        return starts[firsts[numbers.searchsorted(groups[nearest])]]

    def _trained_on(self, held_out: Ranges) -> Ranges:
        """Returns the held-out text that also occurs in the training text, or in a base model's."""
        ngrams = self.ngrams
        trained = ngrams.repeats.equal_to(ngrams.inside(~held_out)) | ngrams.repeats.in_bases
        return ngrams.passages(trained & ngrams.inside(held_out)) & held_out


class ItemCopies:
    def __init__(self, items: Split, bases: Sequence[Split], vocabulary: Vocabulary) -> None:
        self.duplicates = repeated_items(items, bases, vocabulary)
        self.lengths = items.lengths  # Each length includes the item's end token.
        # Only long items are compared by their n-grams.
        self.long_items = np.flatnonzero(self.lengths > LONG_ITEM)
        self.starts = items.starts[self.long_items]
        self.ends = self.starts + self.lengths[self.long_items]
        if len(self.long_items):
            self.ngrams = RepeatedNgrams(items.ids, bases)
        else:
            self.ngrams = RepeatedNgrams(items.ids[:0], [])

    def in_bases(self) -> Mask:
        """Returns the items that a base model trained on."""
        return self._item_mask(self.duplicates.in_bases, self.ngrams.repeats.in_bases)

    def copies_of(self, chosen: Mask) -> Mask:
        """Returns the items that are copies of the chosen ones."""
        duplicates = self.duplicates.equal_to(chosen[self.duplicates.positions])
        return self._item_mask(duplicates, self.ngrams.repeats.equal_to(self._ngrams_in(chosen)))

    def seen_in_training(self, held_out: Mask) -> Mask:
        """Returns the held-out items that are copies of text that is trained on."""
        return held_out & (self.copies_of(~held_out) | self.in_bases())

    def overlap(self, held_out: Mask) -> float:
        """Returns the share of the held-out characters that are in copies of training items."""
        copied = self.lengths[self.seen_in_training(held_out)].sum()
        return float(copied / max(self.lengths[held_out].sum(), 1))

    def repeated(self, train: Mask) -> int:
        """Counts the characters of long training items that are copies of earlier ones."""
        later = self._mostly_covered(self.ngrams.seen_before(self._ngrams_in(train)))
        copied = int(self.lengths[later[train[later]]].sum())
        return max(min(copied, int(self.lengths.sum(where=train)) - LONG_PASSAGE), 0)

    def _ngrams_in(self, items: Mask) -> Mask:
        """Returns whether each repeated n-gram lies inside a long item among `items`."""
        chosen = items[self.long_items]
        size = self.ngrams.text_size
        return self.ngrams.inside(Ranges.merged(self.starts[chosen], self.ends[chosen], size))

    def _mostly_covered(self, ngrams: Mask) -> Ids:
        """Returns the indices of the long items of which these n-grams cover more than half."""
        covered = self.ngrams.passages(ngrams).count_between(self.starts, self.ends)
        return self.long_items[2 * covered > self.ends - self.starts]

    def _item_mask(self, duplicates: Mask, ngrams: Mask) -> Mask:
        """Returns whether each item is one of `duplicates`, or is mostly covered by `ngrams`.

        `duplicates` has a boolean for each item that occurs more than once as a whole.
        """
        items = np.zeros(len(self.lengths), bool)
        items[self.duplicates.positions[duplicates]] = True
        items[self._mostly_covered(ngrams)] = True
        return items


def copied_from_bases(train: Split, bases: Sequence[Split], vocabulary: Vocabulary) -> Ranges:
    """Returns the positions in `train.ids` that are copies of the base models' training text.

    In a list they are whole items, each with its end token. All of the splits must use the ids of
    `vocabulary`.
    """
    if not train.is_list:
        return TextCopies(train, bases).in_bases()
    known = ItemCopies(train, bases, vocabulary).in_bases()
    starts, lengths = train.starts[known] + 1, train.lengths[known]
    return Ranges.merged(starts, starts + lengths, len(train.ids))
