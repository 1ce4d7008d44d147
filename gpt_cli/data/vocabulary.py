"""The vocabulary holds the characters that a model knows. Each has a number, called its id."""

import mmap
import sys
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from gpt_cli.errors import GptError
from gpt_cli.terminal import join_first

Ids = NDArray[np.integer]
UNKNOWN = -1
PIECE = 2**20  # A large text is worked on in pieces of this many characters, to save memory.
LOOK_ALIKES = ("'’‘`´", '"“”„«»', "-–—‐−", " \t\N{NO-BREAK SPACE}")


class Vocabulary:
    def __init__(self, characters: str) -> None:
        self.characters = characters  # A character's id is its position in this string.
        self.code_points = code_points(characters)

    def __len__(self) -> int:
        return len(self.characters)

    @cached_property
    def _ids(self) -> NDArray[np.int32]:
        ids = np.full(sys.maxunicode + 1, UNKNOWN, np.int32)
        ids[self.code_points] = np.arange(len(self))
        return ids

    @property
    def dtype(self) -> np.dtype[np.integer]:
        """Returns the narrowest integer type that holds every id and that torch can read."""
        return np.dtype(np.uint8 if len(self) <= 2**8 else "i2" if len(self) <= 2**15 else "i4")

    @property
    def line_break(self) -> str:
        """Returns the character that is assumed to precede a text that has no context.

        It is a line break if the vocabulary has one, or else a space, or else the first character.
        """
        return next((c for c in "\n " if c in self.characters), self.characters[0])

    def look_up(self, text: str) -> Ids:
        """Returns the id of each character, or `UNKNOWN` for one that is not in the vocabulary."""
        return self._ids.take(code_points(text))

    def encode(self, text: str) -> Ids:
        ids = self.look_up(text)
        unknown = [text[at] for at in np.flatnonzero(ids == UNKNOWN)]
        if unknown:
            substitutes = {c: found for c in unknown if (found := self._substitute(c))}
            swaps = ", ".join(f"{found!r} for {c!r}" for c, found in list(substitutes.items())[:8])
            raise GptError(
                f"The model has never seen {name_characters(unknown)}. "
                + (f"Try {swaps}. " if substitutes else "")
                + "Use only characters of its training text; `gpt info` lists them."
            )
        return ids

    def _substitute(self, character: str) -> str | None:
        """Returns a substitute for an unknown character, or None if the vocabulary has none.

        A substitute is the character in the other letter case, a typographic variant of it, or the
        character without its accent.
        """
        alike = next((group for group in LOOK_ALIKES if character in group), "")
        parts = unicodedata.normalize("NFKD", character)
        bare = "".join(part for part in parts if not unicodedata.combining(part))
        others = (character.swapcase(), *alike, bare, bare.swapcase())
        return next((text for text in others if text and self.look_up(text).min() >= 0), None)

    def decode(self, ids: Ids | Sequence[int]) -> str:
        return self.code_points.take(ids).tobytes().decode("utf-32-le")


def encode_new_text(pieces: Iterable[str], known: str) -> tuple[Vocabulary, Ids]:
    """Builds a vocabulary and encodes a text with it, reading the text only once.

    The characters in `known` keep their ids, and the others follow in sorted order.
    """
    # Until the whole text has been read, new characters get ids in the order of their arrival.
    so_far = Vocabulary(known)
    parts = []
    for piece in filter(None, pieces):
        part = so_far.look_up(piece)
        if part.min() == UNKNOWN:
            new = np.unique(code_points(piece)[part == UNKNOWN])
            so_far = Vocabulary(so_far.characters + "".join(map(chr, new)))
            part = so_far.look_up(piece)
        part = part.astype(so_far.dtype)
        if len(part) >= PIECE // 8:
            # Unlike ordinary memory, that of `mmap` goes back to the system as soon as it is freed.
            mapped = np.frombuffer(mmap.mmap(-1, part.nbytes), part.dtype)
            mapped[:] = part
            part = mapped
        parts.append(part)

    vocabulary = Vocabulary(known + "".join(sorted(so_far.characters[len(known) :])))
    final_ids = vocabulary.look_up(so_far.characters).astype(vocabulary.dtype)
    end = sum(map(len, parts))
    ids = np.empty(end, vocabulary.dtype)
    while parts:  # Each part is freed once it is copied, so the text is in memory only once.
        part = parts.pop()
        ids[end - len(part) : end] = final_ids.take(part)
        end -= len(part)
    return vocabulary, ids


def normalise(text: str) -> str:
    """Converts line ends to LF and composes accents (NFC), for files and prompts alike."""
    return unicodedata.normalize("NFC", text.replace("\r\n", "\n").replace("\r", "\n"))


def code_points(text: str) -> NDArray[np.uint32]:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")


def name_characters(characters: Iterable[str]) -> str:
    """Describes characters for a message, as in 'é' (U+00E9 LATIN SMALL LETTER E WITH ACUTE).

    The Unicode name is included only if there is a single distinct character.
    """
    distinct = list(dict.fromkeys(characters))
    names = [f"{character!r} (U+{ord(character):04X})" for character in distinct]
    if len(distinct) == 1 and (name := unicodedata.name(distinct[0], "")):
        return f"{names[0][:-1]} {name})"
    return join_first(names, 8)
