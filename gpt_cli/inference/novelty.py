"""Defines what counts as a copy of the training text, and measures how much a model copies.

A long copy is a passage, usually of 30 characters or more, that is also in the training text. If
the text is a list of items, such as names, a sample that equals an item is a copy too. Real text,
which no model wrote, also repeats itself, so it is measured in the same way for comparison.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpt_cli.data.batches import Windows
from gpt_cli.data.corpus import Corpus
from gpt_cli.data.split import Split
from gpt_cli.data.vocabulary import Vocabulary
from gpt_cli.inference.copy_search import CopySearch

# A match of fewer characters than this is ordinary use of the language, and not a quotation.
LONG_COPY = 30
# In some lists, such as molecules or tunes with a header, unrelated items often share that many
# characters. Those lists get a higher threshold.
LONG_COPIES_IN_LISTS = (LONG_COPY, 40, 50)
MAX_MATCHING_SHARE = 0.1  # A threshold is too low if more than this share of real items reaches it.
# At most this many characters of real text, or this many real items, are measured for comparison.
REAL_TEXT, REAL_ITEMS = 2**17, 2**16
# At most about 1,000 real items, and one in ten, are searched for in the rest of their list.
SEARCHED_ITEMS, SEARCHED_STEP = 1000, 10


@dataclass(frozen=True)
class Copying:
    # This is the share of characters inside long copies or, for a list, the share of copied items.
    copied_share: float
    longest_copy: int  # in characters


@dataclass(frozen=True)
class Novelty:
    samples: Copying
    validation: Copying | None  # the same measurement on real text, for comparison
    long_copy: int  # the minimum length in characters of a match that counted as a long copy


class CopyCheck:
    """Tells which samples are copied from any of the `corpora`, which share one vocabulary.

    The first is the run's own text. The others belong to the models that it was fine-tuned from.
    """

    def __init__(self, corpora: Sequence[Corpus]) -> None:
        self.corpora, self.vocabulary = corpora, corpora[0].vocabulary
        self.sources = [corpus.train for corpus in corpora]
        self.is_list = corpora[0].train.is_list

    @cached_property
    def long_copy(self) -> int:
        """Returns the minimum length, in characters, at which a match counts as a copy."""
        if not self.is_list:
            return LONG_COPY
        lists = [source for source in self.sources if source.is_list]
        return max(_long_copy_in_list(items, self.vocabulary) for items in lists)

    def are_copied(self, texts: Sequence[str], prompt: str = "") -> list[bool]:
        """Returns for each text whether it is a copy. The texts are continuations of `prompt`.

        The prompt is included when looking for a known item. It is left out of the search for long
        passages, because the user may well have quoted it from the training text.
        """
        known = Counter[str]()
        if self.is_list:
            splits = [split for corpus in self.corpora for split in (corpus.train, corpus.val)]
            known = count_items([prompt + text for text in texts], splits, self.vocabulary)
        quoting = self._texts_with_long_copies(texts)
        return [prompt + text in known or text in quoting for text in texts]

    def _texts_with_long_copies(self, texts: Sequence[str]) -> set[str]:
        """Returns the texts that contain a long copy. Those too short for one are not searched."""
        texts = [text for text in texts if len(text) >= LONG_COPY and len(text) >= self.long_copy]
        if not texts:
            return set()
        copied = CopySearch(texts, self.sources, self.vocabulary).copied_characters(self.long_copy)
        return {text for text, count in zip(texts, copied, strict=True) if count}


def measure_novelty(samples: Sequence[str], corpora: Sequence[Corpus]) -> Novelty:
    """Measures how much the samples copy, and how much real text does by the same rule."""
    check = CopyCheck(corpora)
    if check.is_list:
        return Novelty(_measure_items(samples, check), _measure_real_items(check), check.long_copy)
    held_out = Windows.covering(corpora[0].val, REAL_TEXT).thinned(REAL_TEXT)
    real = list(held_out.texts(check.vocabulary))
    in_samples = _measure_text(samples, check)
    return Novelty(in_samples, _measure_text(real, check) if real else None, LONG_COPY)


def _measure_text(texts: Sequence[str], check: CopyCheck) -> Copying:
    """Measures the share of the texts' characters that lie inside long copies."""
    copied, longest = find_copies(texts, check.sources, check.vocabulary)
    return Copying(sum(copied) / max(1, sum(map(len, texts))), longest)


def _measure_items(items: Sequence[str], check: CopyCheck) -> Copying:
    """Measures the share of the items that are training items or contain a long copy."""
    known = count_items(items, check.sources, check.vocabulary)
    copied, longest = find_copies(items, check.sources, check.vocabulary, check.long_copy)
    copies = [item for item, count in zip(items, copied, strict=True) if count or item in known]
    return Copying(len(copies) / len(items), longest)


def _measure_real_items(check: CopyCheck) -> Copying:
    """Measures how often a real item, or a long passage of it, occurs elsewhere in the data.

    The validation split alone cannot tell, because it is chosen to hold no copies.
    """
    own, vocabulary = check.corpora[0], check.vocabulary
    splits = [own.train, own.val] if len(own.val) else [own.train]
    step = math.ceil(sum(len(split.starts) for split in splits) / REAL_ITEMS)
    real = [item for split in splits for items in split.items(vocabulary) for item in items[::step]]
    # Each item finds itself once, which does not count.
    repeated = count_items(real, [*check.sources, *splits[1:]], vocabulary) - Counter(set(real))
    repeated_share = sum(item in repeated for item in real) / len(real)
    search = _search_for_own_items(check.sources, vocabulary)
    quoting_share = _share_with_copies(search, check.long_copy) if search else 0
    longest = max([search.longest_copy() if search else 0, *map(len, repeated)])
    return Copying(repeated_share + (1 - repeated_share) * quoting_share, longest)


def _long_copy_in_list(items: Split, vocabulary: Vocabulary) -> int:
    """Returns the shortest length at which the list's real items seldom match each other."""
    search = _search_for_own_items([items], vocabulary)
    for length in LONG_COPIES_IN_LISTS:
        if search is None or _share_with_copies(search, length) <= MAX_MATCHING_SHARE:
            return length
    # Items often match even at the highest threshold. So they share real passages, such as a
    # signature, and those should count as copies.
    return LONG_COPY


def _search_for_own_items(sources: Sequence[Split], vocabulary: Vocabulary) -> CopySearch | None:
    """Returns a search for evenly spaced items of the first source in all the remaining text.

    Items that occur more than once are left out, because they match as a whole. Returns None if
    that leaves no items.
    """
    own = sources[0]
    step = max(SEARCHED_STEP, len(own.starts) // SEARCHED_ITEMS, len(own) // REAL_TEXT)
    indices = np.arange(0, len(own.starts), step)
    items = [own.item(index, vocabulary) for index in indices.tolist()]
    counts = count_items(items, sources, vocabulary)
    unique = [item for item in items if counts[item] == 1]
    return CopySearch(unique, sources, vocabulary, ignored_items=indices) if unique else None


def _share_with_copies(search: CopySearch, length: int) -> float:
    copied = search.copied_characters(length)
    return sum(count > 0 for count in copied) / len(copied)


def count_items(
    items: Iterable[str], lists: Iterable[Split], vocabulary: Vocabulary
) -> Counter[str]:
    """Counts how often each of the `items` occurs in the `lists`. Absent items get no entry."""
    wanted, found = set(items), Counter[str]()
    for split in lists:
        if len(split) and split.is_list:
            for batch in split.items(vocabulary):
                found.update(filter(wanted.__contains__, batch))
    return found


def find_copies(
    texts: Sequence[str], sources: Sequence[Split], vocabulary: Vocabulary, length: int = LONG_COPY
) -> tuple[list[int], int]:
    """Returns each text's number of characters inside long copies, and the longest match's length.

    A long copy has at least `length` characters. The longest match may be shorter than that.
    """
    search = CopySearch(texts, sources, vocabulary)
    return search.copied_characters(length), search.longest_copy()
