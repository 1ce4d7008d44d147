"""Gives every character a visible form, and measures its width in a terminal."""

import unicodedata

from wcwidth import wcswidth

from gpt_cli.data.items import LONG_END_TOKEN
from gpt_cli.data.tokenizer import FIRST_CATEGORY_TOKEN

SYMBOLS = {" ": "␣", "\n": "↵", "\t": "⇥", LONG_END_TOKEN: "¶", "\u3000": "＿", "\xa0": "⍽"}
CATEGORY = "§"  # This stands for any token that names an item's category.


def visible(character: str) -> str:
    if character in SYMBOLS:
        return SYMBOLS[character]
    if ord(character) >= FIRST_CATEGORY_TOKEN:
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
