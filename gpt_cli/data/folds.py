"""Divides the training text into eight parts, called folds, as in cross-validation.

The model looks up counts of which character follows each n-gram (a few characters in a row). Counts
of the very text that it is training on would give the answer away. So while it trains on one fold,
it sees only the counts of the other seven. Folds are made of segments: unbroken pieces of the text.
"""

from dataclasses import dataclass

import numpy as np

from gpt_cli.data.batches import Windows
from gpt_cli.data.copies import LONG_ITEM, LONG_PASSAGE, TextCopies
from gpt_cli.data.duplicates import CHUNK
from gpt_cli.data.hash_split import COMMON_SHARE
from gpt_cli.data.ranges import Ranges
from gpt_cli.data.split import Mask, Split
from gpt_cli.data.vocabulary import Ids

FOLD_BITS = 3
FOLDS = 2**FOLD_BITS
# Neighbouring sentences are alike and should share a fold, so segments are long: up to this size.
LONGEST_SEGMENT = 4096
LONGEST_INPUT = LONGEST_SEGMENT + 1  # A window this long holds any segment, and its category token.
# A copy is cut into shorter segments, since each must follow the fold of its original.
COPIED_SEGMENT = 512
FEW_COPIES = 0.02  # Copies that make up less than this share of a text are not worth looking for.
GOLDEN_RATIO = 2654435769  # 0.618... of 2**32


@dataclass(frozen=True)
class Folds:
    """Holds the training text in segments, each of which belongs to one fold.

    A copy of a long passage or item is in the fold of its original, and is not counted again.
    """

    segments: Windows  # in the order of the text
    numbers: Ids  # the fold of each segment
    is_copy: Mask  # whether each segment repeats earlier text

    def of(self, windows: Windows) -> Ids:
        """Returns the fold of each window. No window may cross the end of a segment."""
        return self.numbers[self.segments.starts.searchsorted(windows.starts, side="right") - 1]

    @property
    def copies(self) -> Ranges:
        """Returns the positions of the characters that are in copies."""
        copies = self.segments[np.flatnonzero(self.is_copy)]
        return Ranges.merged(
            copies.starts + 1, copies.starts + 1 + copies.lengths, len(copies.split.ids)
        )

    def segments_to_count(self, max_characters: int) -> Windows:
        """Returns the segments whose n-grams are to be counted, which excludes the copies.

        If they have more than `max_characters`, it returns a sample from all over the text.
        """
        originals = self.segments[np.flatnonzero(~self.is_copy)]
        if originals.characters <= max_characters:
            return originals
        # Taking every n-th segment might take them all from one fold. Multiples of the golden
        # ratio, which wrap around at 2**32, spread nearly as evenly and have no period.
        scattered = np.arange(len(originals), dtype=np.uint32) * GOLDEN_RATIO
        chosen = originals[
            np.flatnonzero(scattered <= 2**32 * max_characters // originals.characters)
        ]
        fitting = chosen.lengths.cumsum().searchsorted(max_characters, side="right")
        return chosen[: max(fitting, 1)]


def assign_folds(split: Split) -> Folds:
    """Assigns original text to the folds in turn, and each copy to the fold of its original."""
    if split.is_list:
        return _assign_items(split)
    # `split.repeated` is also 0 if no search for copies has been made, as with `data.val_path`.
    if 0 < split.repeated < FEW_COPIES * len(split):
        return _assign_in_turn(split)
    finder = TextCopies(split, [])
    copied = finder.later_copies(Ranges.merged([0], [len(split.ids)], len(split.ids)))
    if copied.lengths.sum() < FEW_COPIES * len(split):
        return _assign_in_turn(split)

    size = _segment_size(split, int(copied.lengths.sum()))
    originals = segments_outside(split, copied).cut(size)
    copies = segments_outside(split, ~copied).cut(min(size, COPIED_SEGMENT))
    first_seen = finder.original_of(copies.starts + copies.lengths // 2)
    sources = originals.starts.searchsorted(first_seen, side="right") - 1
    numbers = np.append(np.arange(len(originals)), sources) % FOLDS
    starts = np.append(originals.starts, copies.starts)
    segments = Windows(split, starts, np.append(originals.lengths, copies.lengths))
    order = np.argsort(starts)
    return Folds(segments[order], numbers[order], order >= len(originals))


def segments_outside(split: Split, ranges: Ranges) -> Windows:
    """Returns the text outside the ranges, as windows that each lie in one segment or item."""
    starts, lengths = split.starts, split.lengths
    if split.is_list:
        outside = ranges.count_between(starts + 1, starts + 2) == 0
        return Windows(split, starts[outside], lengths[outside])
    edges = np.unique(np.concatenate([split.edges, ranges.starts, ranges.ends]))
    starts, lengths = edges[:-1], np.diff(edges) - 1
    outside = (ranges.count_between(starts, starts + 1) == 0) & (lengths > 0)
    return Windows(split, starts[outside], lengths[outside])


def _assign_in_turn(split: Split) -> Folds:
    """Assigns consecutive segments to the folds in turn, without looking for copies."""
    segments = Windows.covering(split, len(split.ids) + 1).cut(_segment_size(split, copied=0))
    return Folds(segments, np.arange(len(segments)) % FOLDS, np.zeros(len(segments), bool))


def _segment_size(split: Split, copied: int) -> int:
    """Returns a segment size that gives each fold some of the text that is not a copy."""
    # A text like "ababab..." counts as a copy from its very start, but some must be original.
    originals = max(len(split) - copied, min(len(split), LONG_PASSAGE))
    return min(LONGEST_SEGMENT, originals // FOLDS + 1)


def _assign_items(split: Split) -> Folds:
    """Assigns the items of a list to folds by their hashes.

    Equal items share a fold, just as they share a side of the validation split. A common short item
    will come again in any further text, so its occurrences are spread over all the folds.
    """
    hashes, is_long = _hash_items(split), split.lengths > LONG_ITEM
    distinct, counts = np.unique(hashes, return_counts=True)
    common = distinct[counts >= max(FOLDS, COMMON_SHARE * len(hashes))]
    anywhere = np.random.default_rng(0).integers(FOLDS, size=len(hashes), dtype=np.uint8)
    numbers = np.where(np.isin(hashes, common) & ~is_long, anywhere, hashes % FOLDS)

    is_copy = is_long.copy()
    _, firsts = np.unique(hashes[is_long], return_index=True)
    is_copy[np.flatnonzero(is_long)[firsts]] = False
    segments = Windows.covering(split, LONGEST_SEGMENT)
    items = split.span_at(segments.starts)
    return Folds(segments, numbers[items].astype(np.uint8), is_copy[items])


def _hash_items(split: Split) -> Ids:
    """Returns a hash of each item: the sum of a random number for each adjacent character pair."""
    random_numbers = np.random.default_rng(0).integers(2**63, size=2**16)
    hashes = []
    for items, ids in split.pieces(CHUNK):
        ids = ids.astype(np.uint16)
        pairs = 251 * np.roll(ids, 1) + ids  # Rolling puts an end token before the first item.
        starts = split.starts[items] - split.starts[items.start]
        hashes.append(np.add.reduceat(random_numbers.take(pairs), starts))
    return np.concatenate(hashes)
