"""A visible form for every character, and its width in a terminal."""

import unicodedata

from wcwidth import wcswidth

from gpt_cli.data.categories import FIRST_SIGN
from gpt_cli.data.items import LONG_MARK

SYMBOLS = {" ": "␣", "\n": "↵", "\t": "⇥", LONG_MARK: "¶", "\u3000": "＿", "\xa0": "⍽"}
CATEGORY = "§"


def visible(character: str) -> str:
    if character in SYMBOLS:
        return SYMBOLS[character]
    if ord(character) >= FIRST_SIGN:
        return CATEGORY
    if not character.isprintable():
        return ascii(character)[1:-1]
    # An accent or a vowel sign would merge with whatever stands before it.
    joins = unicodedata.category(character).startswith("M") or wcswidth(character) == 0
    return "◌" + character if joins else character


def width(text: str) -> int:
    return max(wcswidth(text), 0)


def padded(text: str, columns: int) -> str:
    return text + " " * (columns - width(text))
