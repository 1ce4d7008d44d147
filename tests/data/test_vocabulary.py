"""A vocabulary may have any size, and helps with a character that it does not know."""

import random
import re
from pathlib import Path

import numpy as np
import pytest

import gpt_cli
from gpt_cli import GptError
from gpt_cli.data.vocabulary import Vocabulary, encode_new_text


@pytest.mark.parametrize(("typed", "known"), ["Aa", "’'", '"“', "éE", "—-"])
def test_an_unknown_character_suggests_a_near_one(typed, known):
    with pytest.raises(GptError, match=re.escape(f"Try {known!r} for {typed!r}")):
        Vocabulary("a'“E-").encode(typed)


@pytest.mark.parametrize("size", [1, 255, 256, 257, 2**15, 2**15 + 1, 70_000])
def test_a_vocabulary_of_any_size_round_trips(size):
    rng = random.Random(size)
    characters = [chr(point) for point in rng.sample(range(0x10000, 0x110000), size)]
    text = "".join(characters + rng.choices(characters, k=500))
    cuts = sorted(rng.choices(range(len(text)), k=5))
    pieces = [text[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
    vocabulary, ids = encode_new_text(pieces, known="zy")
    assert vocabulary.characters == "zy" + "".join(sorted(characters))
    assert vocabulary.decode(ids) == text
    assert np.array_equal(vocabulary.encode(text), ids)


def test_more_than_65536_characters_train_and_sample(train):
    text = "".join(map(chr, range(0x30000, 0x30000 + 66_000)))
    Path("t.txt").write_text(text, encoding="utf-8")
    model = gpt_cli.load(train("t.txt", train__steps=1, data__val_fraction=0.001))
    assert model.encode(text[-1]) == [65_999]
    assert len(model.generate(text[-1], length=3)[0]) == 4
