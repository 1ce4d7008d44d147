"""With `--known-words`, constrained decoding bans the characters that lead to no known word.

The constraint is an automaton whose state is the current word so far, or "" between two words. A
sorted list serves as its trie, because the words that share a prefix stand together there. So
nothing has to be built but the masks of the prefixes that samples reach.
"""

import sys
from bisect import bisect_left
from collections import defaultdict
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from gpt_cli.data.vocabulary import Ids, Vocabulary
from gpt_cli.inference.words import lower_case_words

CACHED_MASKS = 2**14
LAST_CHARACTER = chr(sys.maxunicode)  # It sorts after every letter.

Prefixes = NDArray[np.object_]  # the current word so far of each sample, as strings [B]


class WordConstraint:
    """Allows only the words of the prompt and the `known_words`, which must be in lower case."""

    def __init__(self, known_words: list[str], vocabulary: Vocabulary, prompt: str) -> None:
        self._words = sorted(known_words + lower_case_words(prompt).split())
        # The prompt may end inside a word.
        self.first_prefix = lower_case_words(prompt).rpartition(" ")[2]
        lower_case = lower_case_words(vocabulary.characters)
        self._characters = np.array(list(lower_case), object)  # [V]
        self._ends_word = self._characters == " "  # [V]
        self._ids_of = defaultdict[str, list[int]](list)  # A letter has an id for each case.
        for id_, character in enumerate(lower_case):
            self._ids_of[character].append(id_)
        self._banned_after = lru_cache(CACHED_MASKS)(self._find_banned)

    def banned(self, prefixes: Prefixes) -> NDArray[np.bool_]:
        """Returns a mask [B, V] of the characters that cannot come next."""
        # Joining bytes is several times faster than stacking as many small arrays.
        rows = b"".join(map(self._banned_after, prefixes))
        return np.frombuffer(rows, bool).reshape(len(prefixes), -1)

    def advance(self, prefixes: Prefixes, ids: Ids) -> Prefixes:
        """Returns the prefixes after each sample has gained one character."""
        return np.where(self._ends_word[ids], "", prefixes + self._characters[ids])

    def _find_banned(self, prefix: str) -> bytearray:
        """Returns a mask [V] of the characters that neither continue nor end a known word."""
        words = self._words
        allowed = [] if prefix else [" "]  # A space stands for any character outside a word.
        at = bisect_left(words, prefix)
        while at < len(words) and words[at].startswith(prefix):
            following = (words[at] + " ")[len(prefix)]
            allowed.append(following)
            # Skip the other words that go on with the same character.
            at = bisect_left(words, prefix + following + LAST_CHARACTER, at)

        banned = bytearray([True]) * len(self._characters)
        for character in allowed:
            for id_ in self._ids_of[character]:
                banned[id_] = False
        return banned
