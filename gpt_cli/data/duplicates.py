"""Finds what occurs more than once in a text, by comparing hashes.

It compares either n-grams, which here are 48 characters in a row, or the items of a list, such as
names. In fine-tuning it also looks in `bases`, the texts that the base model has trained on.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpt_cli.data.ranges import Ranges
from gpt_cli.data.split import Mask, Split
from gpt_cli.data.vocabulary import Ids, Vocabulary

NGRAM = 48  # characters. Shorter matches occur naturally in a language, and are not copies.
CHUNK = 2**18  # characters or hashes at a time, so that the work stays in the cache
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
LOW_BYTES = np.array([256**count - 1 for count in range(8)], np.uint64)  # masks for 0 to 7 bytes

Hashes = NDArray[np.uint64]


class HashSet:
    """Holds a set of hashes, and tests a whole array for membership at once."""

    def __init__(self, hashes: Hashes) -> None:
        self.sorted = np.sort(hashes)
        # Looking up a hash's top bits rules out most candidates far faster than a binary search.
        bits = max(len(hashes).bit_length() + 3, 20)
        self._shift, self._filter = np.uint64(64 - bits), np.zeros(2**bits, bool)
        self._filter[(hashes >> self._shift).view(np.int64)] = True

    def find(self, hashes: Hashes) -> Ids:
        """Returns the indices of the given hashes that are in the set."""
        maybe = np.flatnonzero(self._filter.take((hashes >> self._shift).view(np.int64)))
        nearest = self.sorted.take(self.sorted.searchsorted(hashes[maybe]), mode="clip")
        return maybe[nearest == hashes[maybe]]


@dataclass(frozen=True)
class Duplicates:
    """Holds the n-grams or items of a text that occur again, in it or in a base model's text."""

    positions: Ids  # the index of each repeat among all the hashes, in ascending order
    groups: Ids  # Equal n-grams or items have the same group number.
    in_bases: Mask  # whether a base model trained on each repeat

    @classmethod
    def among(cls, hashes: Hashes, own_count: int) -> "Duplicates":
        """Finds equal hashes. The first `own_count` are the text's, and the rest base models'."""
        ordered = np.sort(hashes)
        repeated = np.unique(ordered[1:][ordered[1:] == ordered[:-1]], return_counts=True)[0]
        del ordered  # For a large text, it takes much memory.
        found = HashSet(repeated).find(hashes)
        _, groups = np.unique(hashes[found], return_inverse=True)
        own = found < own_count
        return cls(found[own], groups[own], in_bases=np.isin(groups[own], groups[~own]))

    def equal_to(self, chosen: Mask) -> Mask:
        """Returns whether each repeat is equal to one of the `chosen` repeats."""
        has_chosen = np.zeros(self.groups.max(initial=0) + 1, bool)
        has_chosen[self.groups[chosen]] = True
        return has_chosen[self.groups]


class RepeatedNgrams:
    """Finds the repeats among a sample of the n-grams of a text.

    About one n-gram in `spacing` is sampled. The choice depends on the n-gram's own characters, so
    the copies of a sampled n-gram are sampled too.
    """

    def __init__(self, ids: Ids, bases: Sequence[Split]) -> None:
        self.text_size, texts = len(ids), [ids, *(base.ids for base in bases)]
        # The larger the text, the thinner the sample: 1 in 8 for 1 MB, and 1 in 256 for 1 GB.
        self.spacing = min(max(round(math.sqrt(sum(map(len, texts))) / 128), 1), 256)
        positions, hashes = _sample(texts, self.spacing)
        self.repeats = Duplicates.among(hashes, int(positions.searchsorted(self.text_size)))
        self.starts = positions[self.repeats.positions]
        # In a thin sample, an n-gram stands for the text up to the next one.
        following = positions.take(self.repeats.positions + 1, mode="clip")
        self._ends = np.clip(following, self.starts + NGRAM, self.starts + NGRAM + 8 * self.spacing)

    def inside(self, ranges: Ranges) -> Mask:
        """Returns whether each repeated n-gram lies wholly inside the ranges."""
        return ranges.count_between(self.starts, self.starts + NGRAM) == NGRAM

    def passages(self, chosen: Mask) -> Ranges:
        """Returns the text that the chosen n-grams cover. A small edit does not end a passage."""
        max_gap = min(6 * self.spacing, 2 * NGRAM)
        return Ranges.merged(self.starts[chosen], self._ends[chosen], self.text_size, max_gap)

    def seen_before(self, chosen: Mask) -> Mask:
        """Returns the chosen n-grams, except for the first of each group of equal ones."""
        indices = np.flatnonzero(chosen)
        _, first = np.unique(self.repeats.groups[indices], return_index=True)
        later = chosen.copy()
        later[indices[first]] = False
        return later

    def in_long_copies(self, chosen: Mask) -> Mask:
        """Returns the chosen n-grams that are part of a longer copy of one earlier passage.

        In such a copy, nearby n-grams are equally far from their first occurrences. That is not so
        in text made from templates, which repeats many earlier passages, each only briefly.
        """
        indices = np.flatnonzero(chosen)
        starts = self.starts[indices]
        groups = self.repeats.groups[indices]
        _, first, group = np.unique(groups, return_index=True, return_inverse=True)
        distances = starts - starts[first[group]]  # back to the first occurrence
        step = math.ceil(NGRAM / 2 / self.spacing)
        continued = (distances[step:] == distances[:-step]) & (distances[step:] > 0)
        copied = np.zeros_like(chosen)
        copied[indices[step:][continued]] = True
        copied[indices[:-step][continued]] = True
        return copied


def _sample(texts: Sequence[Ids], spacing: int) -> tuple[Ids, Hashes]:
    """Returns the positions and hashes of about one n-gram in `spacing`."""
    positions, hashes = [np.empty(0, int)], [np.empty(0, np.uint64)]
    offset = 0
    for ids in texts:
        for start in range(0, len(ids) - NGRAM + 1, CHUNK):
            # The low byte of each id is enough to tell such long n-grams apart.
            chunk = ids[start : start + CHUNK + NGRAM - 1].astype(np.uint8)
            picked = _pick(chunk, spacing)
            positions.append(offset + start + picked)
            hashes.append(hash_ngrams(chunk, picked, NGRAM))
        offset += len(ids)
    return np.concatenate(positions), np.concatenate(hashes)


def _pick(chunk: Ids, spacing: int) -> Ids:
    """Picks n-grams by a one-byte hash of their first 8 characters, which is very cheap."""
    mixed = chunk
    for distance, factor in ((1, 37), (2, 91), (4, 173)):
        mixed = mixed[:-distance] * factor + mixed[distance:]
    picked = np.flatnonzero(mixed[: len(chunk) - NGRAM + 1] * 157 <= 255 // spacing)
    # A text like "ababab..." could have nearly all of its positions picked.
    return picked[:: 1 + len(picked) * spacing // (4 * CHUNK)]


def hash_ngrams(text: Ids, starts: Ids, length: int) -> Hashes:
    """Returns a hash of the `length` bytes at each start, where `length` is a multiple of 8."""
    words, hashes = eight_bytes(text), np.zeros(len(starts), np.uint64)
    for step in range(0, length, 8):
        hashes = _mixed(hashes ^ words[starts + step])
    return hashes


def eight_bytes(text: Ids | bytes) -> Hashes:
    """Returns a view that reads the eight bytes from each position on as one number."""
    return np.ndarray(len(text) - 7, "<u8", text, strides=(1,))


def repeated_items(items: Split, bases: Sequence[Split], vocabulary: Vocabulary) -> Duplicates:
    """Finds the repeated items of a list. Letter case is ignored, unless the items are formulas."""
    end_id = items.end_id
    same_letter = np.arange(len(vocabulary), dtype=vocabulary.dtype)  # "a" and "A" get one id.
    assert end_id is not None
    beginning = vocabulary.decode(items.ids[1:CHUNK])
    if not _are_formulas(beginning.split(vocabulary.characters[end_id])):
        first_ids: dict[str, int] = {}
        for id_, character in enumerate(vocabulary.characters):
            same_letter[id_] = first_ids.setdefault(character.casefold(), id_)
    # A base model's running text is divided into items at the list's end token.
    base_lists = [Split(base.ids, end_id) if base.end_id is None else base for base in bases]
    parts = (part for split in (items, *base_lists) for part in _hash_items(split, same_letter))
    return Duplicates.among(np.concatenate(list(parts)), len(items.starts))


def _are_formulas(items: list[str]) -> bool:
    """Returns whether most items look like molecules or codes: they have a digit and no space.

    In such items, a letter in the other case makes a different item.
    """
    first = items[:1000]
    formulas = sum(" " not in item and any(map(str.isdigit, item)) for item in first)
    return 2 * formulas > len(first)


def _hash_items(split: Split, same_letter: Ids) -> Iterator[Hashes]:
    """Yields the hashes of the items, with each id first mapped through `same_letter`.

    It hashes many items at once, 8 bytes at a time, which is faster than Python's `hash`.
    """
    for items, ids in split.pieces(CHUNK):
        words = eight_bytes(same_letter.take(ids).tobytes() + bytes(8))
        starts = (split.starts[items] - split.starts[items.start]) * same_letter.itemsize
        sizes = (split.lengths[items] - 1) * same_letter.itemsize  # in bytes, without the end token

        # Each item takes this many 8-byte words, of which the last has 0 to 7 bytes of the item.
        counts = sizes // 8 + 1
        first_words = counts.cumsum() - counts
        offsets = 8 * (np.arange(counts.sum()) - np.repeat(first_words, counts))
        hashes = words[np.repeat(starts, counts) + offsets]
        hashes[first_words + counts - 1] &= LOW_BYTES[sizes % 8]
        hashes = _mixed(_mixed(hashes) + offsets.view(np.uint64))
        yield np.add.reduceat(hashes, first_words) + sizes.astype(np.uint64)


def _mixed(hashes: Hashes) -> Hashes:
    """Scrambles each number, so that similar ones become unlike."""
    hashes = hashes * HASH_MULTIPLIER
    return hashes ^ (hashes >> np.uint64(29))
