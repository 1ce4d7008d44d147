"""Finds the words of a training text, and tells whether a model writes words that are not in it.

A word is a sequence of letters, digits, apostrophes and `_`. Letter case is ignored.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

import regex

from gpt_cli.data.batches import Windows
from gpt_cli.data.corpus import Corpus
from gpt_cli.data.split import Split
from gpt_cli.data.vocabulary import PIECE, Vocabulary
from gpt_cli.errors import GptError, option
from gpt_cli.model.modern.contexts import is_in_word

LONGEST_WORD = 40  # A longer sequence of letters is not taken as a sign that the text has words.
UNSPACED_SCRIPT = regex.compile(
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
)
# An excerpt of a large text consists of evenly spread passages of this many characters.
PASSAGE = 2**12
SHORT_EXCERPT, LONG_EXCERPT = 2**15, 2**20  # characters


def lower_case_words(text: str) -> str:
    """Returns the text in lower case, with a space for each character that is not in a word."""
    # A letter whose lower case is two characters keeps the first, so that no position moves.
    return text.translate({ord(c): c.lower()[0] if is_in_word(c) else " " for c in set(text)})


def known_words(corpora: Sequence[Corpus]) -> list[str]:
    """Returns the distinct words in the training splits of the `corpora`, sorted."""
    with_words = list(filter(has_words, corpora))
    if not with_words:
        raise GptError(
            f"{option('known_words')} needs a text with spaces or punctuation between its words. "
            "This model's text has few such words, as is usual in Chinese or DNA. Sample without "
            "that option."
        )
    words = set[str]()
    for corpus in with_words:
        for found in _words_of(corpus.train, corpus.vocabulary):
            words.update(found)
    return sorted(words)


def has_words(corpus: Corpus) -> bool:
    """Returns whether the training text is mostly separate words, unlike Chinese or DNA."""
    sequences = lower_case_words(
        " ".join(_excerpt(corpus.train, corpus.vocabulary, SHORT_EXCERPT))
    ).split()
    words = [
        each for each in sequences if len(each) <= LONGEST_WORD and not UNSPACED_SCRIPT.search(each)
    ]
    return sum(map(len, words)) > sum(map(len, sequences)) / 2


def has_many_unknown_words(sample: str, corpus: Corpus) -> bool:
    """Returns whether a sample has many more unknown words than the validation text has.

    For speed, a large training text is represented by an excerpt. That makes more words unknown,
    but it does so for the sample and for the validation text alike.
    """
    sample_words = _whole_words([sample])
    real = _whole_words(_excerpt(corpus.val, corpus.vocabulary, SHORT_EXCERPT))
    if not (sample_words and real and has_words(corpus)):
        return False
    known = set(_whole_words(_excerpt(corpus.train, corpus.vocabulary, LONG_EXCERPT)))
    # A sample may be labelled with the name of its category, such as its author.
    known.update(lower_case_words(" ".join(corpus.tokenizer.categories)).split())
    unknown = sum(word not in known for word in sample_words)
    expected = len(sample_words) * sum(word not in known for word in real) / len(real)
    # A sample is short, so the excess must be over two standard deviations of a Poisson count.
    return unknown > expected + 2 * math.sqrt(expected + 1)


def _words_of(split: Split, vocabulary: Vocabulary) -> Iterator[list[str]]:
    """Yields the words of a split, many at a time.

    The split consists of unbroken parts of the text. A word at the edge of one is left out, because
    it may have been cut in two.
    """
    # Decoding with this vocabulary has the effect of `lower_case_words`.
    lower_case = Vocabulary(lower_case_words(vocabulary.characters))
    for start, end in itertools.pairwise(split.edges.tolist()):
        unfinished = ""
        for at in range(start, end, PIECE):
            text = unfinished + lower_case.decode(split.ids[at : min(at + PIECE, end)])
            if at == start:
                text = text.partition(" ")[2]
            text, _, unfinished = text.rpartition(" ")
            yield text.split()


def _excerpt(split: Split, vocabulary: Vocabulary, characters: int) -> list[str]:
    """Returns evenly spread passages of a split, with about this many characters at most."""
    whole = Split(split.ids, cuts=split.cuts)  # Finding every item of a long list would be slow.
    return list(Windows.covering(whole, PASSAGE).thinned(characters).texts(vocabulary))


def _whole_words(passages: list[str]) -> list[str]:
    """Returns the passages' words, without those at either end, which may be cut short."""
    return [word for passage in passages for word in lower_case_words(passage).split()[1:-1]]
