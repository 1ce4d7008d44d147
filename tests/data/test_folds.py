"""A training text is dealt into folds, and the copies in it are counted once."""

import random

import numpy as np

from gpt_cli.data.folds import FOLDS, assign_folds
from tests.plain_counts import saved, words
from tests.samples import corpus_from

EVERYTHING = 10**9  # characters to count


def test_one_pattern_over_and_over_can_be_dealt_into_folds():
    folds = assign_folds(corpus_from(path=saved("abcd" * 2000), val_path=saved("dcba", "v")).train)
    assert folds.segments.characters > 7900 and len(folds.segments_to_count(EVERYTHING)) > 0


def test_equal_items_share_a_fold_and_long_ones_are_counted_once():
    long = [words("abc", 20, seed).strip() for seed in range(40)]
    short = sorted(set(words("xyz", 100).split()))
    lines = (long + short) * 3
    random.Random(0).shuffle(lines)
    validation = saved("abc\n", "validation.txt")
    corpus = corpus_from(path=saved("\n".join(lines)), format="lines", val_path=validation)
    folds = assign_folds(corpus.train)
    assert len(set(zip(lines, folds.numbers.tolist(), strict=True))) == len(set(lines))
    assert len(set(folds.numbers.tolist())) == FOLDS
    found = [text.strip() for text in folds.segments_to_count(EVERYTHING).texts(corpus.vocabulary)]
    assert sorted(found) == sorted(long + 3 * short)


def test_a_common_short_item_is_in_every_fold():
    lines = [*words("abc", 300).split(), *["yes"] * 200]
    corpus = corpus_from(path=saved("\n".join(lines)), format="lines", val_path=saved("cab", "v"))
    folds = assign_folds(corpus.train)
    texts = np.array(list(folds.segments.texts(corpus.vocabulary)))
    assert set(folds.numbers[texts == "yes\n"].tolist()) == set(range(FOLDS))
