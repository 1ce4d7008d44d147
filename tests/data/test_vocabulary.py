"""The vocabulary helps with a character that it does not know."""

import re

import pytest

from gpt_cli import GptError
from gpt_cli.data.vocabulary import Vocabulary


@pytest.mark.parametrize(("typed", "known"), ["Aa", "’'", '"“', "éE", "—-"])
def test_an_unknown_character_suggests_a_near_one(typed, known):
    with pytest.raises(GptError, match=re.escape(f"Try {known!r} for {typed!r}")):
        Vocabulary("a'“E-").encode(typed)
