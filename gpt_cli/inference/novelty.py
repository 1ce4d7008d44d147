"""Is it only quoting? Finding the stretches of a text that the training text holds verbatim."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from gpt_cli.data.batches import Windows
from gpt_cli.data.corpus import Corpus
from gpt_cli.data.split import Split
from gpt_cli.data.text_ids import PIECE
from gpt_cli.data.vocabulary import Ids, Vocabulary

LONG_COPY = 30  # characters; shorter matches are the language, not the text
BASE = 0x9E3779B97F4A7C15  # of a polynomial hash modulo 2**64; odd, so it has an inverse
FILTER_BITS = 20
REAL_TEXT, REAL_ITEMS = 2**17, 2**16  # the most that is looked at, for comparison


@dataclass(frozen=True)
class Copying:
    copied_share: float  # of characters inside long copies; for lists, of whole items
    longest_copy: int  # in characters


@dataclass(frozen=True)
class Novelty:
    samples: Copying
    validation: Copying | None  # how much real text "copies", for comparison


def measure_novelty(samples: Sequence[str], corpora: Sequence[Corpus]) -> Novelty:
    """The first text is the run's own. All have one vocabulary."""
    own, sources = corpora[0], [corpus.train for corpus in corpora]
    vocabulary = own.vocabulary
    if own.train.mark is None:
        real = list(Windows.covering(own.val, REAL_TEXT).thinned(REAL_TEXT).texts(vocabulary))
        validation = _in_text(real, sources, vocabulary) if real else None
        return Novelty(_in_text(samples, sources, vocabulary), validation)

    # Equal items share a side of the split, so held-out ones are never in the training split.
    # What a sample can be held to is how often a real item has a twin anywhere in the data.
    sides = [own.train, own.val] if len(own.val) else [own.train]
    step = -(-sum(len(side.spans[0]) for side in sides) // REAL_ITEMS)
    real = [item for side in sides for items in side.items(vocabulary) for item in items[::step]]
    twins = count_items(real, [*sources, *sides[1:]], vocabulary) - Counter(set(real))
    copies = count_items(samples, sources, vocabulary)
    return Novelty(_in_list(samples, copies), _in_list(real, twins))


def _in_text(texts: Sequence[str], sources: Sequence[Split], vocabulary: Vocabulary) -> Copying:
    copied, longest = find_copies(texts, sources, vocabulary)
    return Copying(sum(copied) / max(1, sum(map(len, texts))), longest)


def _in_list(items: Sequence[str], found: Counter[str]) -> Copying:
    share = sum(item in found for item in items) / len(items)
    return Copying(share, max(map(len, found), default=0))


def count_items(
    items: Iterable[str], lists: Iterable[Split], vocabulary: Vocabulary
) -> Counter[str]:
    """How often the lists hold those of the items that they hold."""
    wanted, found = set(items), Counter[str]()
    for split in lists:
        for held in split.items(vocabulary) if len(split) and split.mark is not None else ():
            found.update(filter(wanted.__contains__, held))
    return found


def find_copies(
    texts: Sequence[str], sources: Sequence[Split], vocabulary: Vocabulary
) -> tuple[list[int], int]:
    """For each text, its characters inside long copies; and the longest copy of any length.

    The texts are small and the source may be huge, so the texts are indexed and the source is
    passed over once.
    """
    gap = np.array([len(vocabulary)])  # between texts; matches nothing
    ids = np.concatenate([part for text in texts for part in (vocabulary.look_up(text), gap)])
    overlap = max(map(len, texts))
    powers = _Powers(max(len(ids), min(max(len(s.ids) for s in sources), PIECE + overlap)))
    ours = _Hashes(ids, powers)
    index = cache(lambda length: _HashSet(ours.all(length)))

    longest, copied_hashes = 0, [np.empty(0, np.uint64)]
    pieces = (
        s.ids[at : at + PIECE + overlap] for s in sources for at in range(0, len(s.ids), PIECE)
    )
    for piece in pieces:
        theirs = _Hashes(piece, powers)
        # Only a match that is long, or longer than any so far, is of interest.
        length = min(longest + 1, LONG_COPY)
        starts = index(length).find(theirs.all(length))
        _, hashes = theirs.at(starts, LONG_COPY)
        copied_hashes.append(np.unique(hashes[index(LONG_COPY).find(hashes)]))
        stride = 1
        while stride:  # lengthen the match in doubling strides, and in halving ones on a miss
            fitting, hashes = theirs.at(starts, longest + stride)
            if len(hashes) and len(found := index(longest + stride).find(hashes)):
                starts, longest, stride = fitting[found], longest + stride, stride * 2
            else:
                stride //= 2

    copied = np.zeros(len(ids), bool)
    first = _HashSet(np.concatenate(copied_hashes)).find(ours.all(LONG_COPY))
    copied[first[:, None] + np.arange(LONG_COPY)] = True
    ends = np.cumsum([len(text) + 1 for text in texts])
    return [int(part.sum()) for part in np.split(copied, ends[:-1])], longest


class _Powers:
    def __init__(self, count: int) -> None:
        self.up = np.full(count, BASE, np.uint64).cumprod()
        self.down = np.full(count, pow(BASE, -1, 2**64), np.uint64).cumprod()


class _Hashes:
    """The hash of any stretch of a text, from two prefix sums."""

    def __init__(self, ids: Ids, powers: _Powers) -> None:
        self.sums = np.zeros(len(ids) + 1, np.uint64)
        np.cumsum((ids.astype(np.uint64) + 1) * powers.up[: len(ids)], out=self.sums[1:])
        self.down = powers.down * np.uint64(BASE)

    def all(self, length: int) -> NDArray[np.uint64]:
        differences = self.sums[length:] - self.sums[:-length]
        return differences * self.down[: len(differences)]

    def at(self, starts: Ids, length: int) -> tuple[Ids, NDArray[np.uint64]]:
        """The starts that leave room for `length`, and the hashes there."""
        starts = starts[starts + length < len(self.sums)]
        return starts, (self.sums[starts + length] - self.sums[starts]) * self.down[starts]


class _HashSet:
    def __init__(self, hashes: NDArray[np.uint64]) -> None:
        self.sorted = np.sort(hashes)
        # A table of top bits rules out most candidates for far less than a binary search.
        self.filter = np.zeros(2**FILTER_BITS, bool)
        self.filter[self._top(hashes)] = True

    def find(self, hashes: NDArray[np.uint64]) -> Ids:
        """The indices of those hashes that are in the set."""
        maybe = np.flatnonzero(self.filter.take(self._top(hashes)))
        nearest = self.sorted.take(self.sorted.searchsorted(hashes[maybe]), mode="clip")
        return maybe[nearest == hashes[maybe]]

    @staticmethod
    def _top(hashes: NDArray[np.uint64]) -> Ids:
        return (hashes >> np.uint64(64 - FILTER_BITS)).view(np.int64)
