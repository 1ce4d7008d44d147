"""A whole text as ids, in little more than a byte for each character."""

import mmap
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from gpt_cli.data.vocabulary import UNKNOWN, Ids, Vocabulary, code_points

PIECE = 2**20
RARE = 255  # the byte that stands for every character other than the most common ones
NARROW_FROM = 2**27  # the fewest characters for which `NarrowIds` is used
# If rare characters are more than this share of a text, listing them saves too little memory.
MOST_RARE = 0.02


@dataclass(frozen=True)
class NarrowIds:
    """The ids of a large text in one byte each, for a vocabulary that does not fit in a byte.

    The most common characters, which make up nearly all of the text, each have a byte value. The
    others share the value `RARE`, and their ids are listed separately. Indexing returns plain ids.
    """

    codes: Ids  # a byte for each character
    common: Ids  # the id that each byte value stands for
    rare: Ids  # the id of each character that is stored as `RARE`, in the order of the text

    @cached_property
    def rare_places(self) -> Ids:
        return places_of(RARE, self.codes)

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, where: slice | Ids) -> Ids:
        codes = self.codes[where]
        ids, found = self.common[codes], np.flatnonzero(codes == RARE)
        if isinstance(where, slice):
            start, _, step = where.indices(len(self))
            places: Ids = start + step * found
        else:
            places = where.take(found)
        ids.put(found, self.rare[self.rare_places.searchsorted(places)])
        return ids


TextIds = Ids | NarrowIds


def places_of(wanted: int, ids: TextIds) -> Ids:
    """Returns the positions at which the id `wanted` occurs."""
    starts = range(0, len(ids), PIECE)
    found = (at + np.flatnonzero(ids[at : at + PIECE] == wanted) for at in starts)
    return np.concatenate([np.empty(0, int), *found])


def divided(
    ids: TextIds,
    divide: Callable[[Ids], tuple[Ids, Ids]],
    in_second: Callable[[Ids], NDArray[np.bool_]],
) -> tuple[TextIds, TextIds]:
    """Divides a text into two parts, whether it is a plain array or `NarrowIds`.

    `divide` divides an array in two and keeps its order. `in_second` returns whether each of the
    given positions ends up in the second part.
    """
    if not isinstance(ids, NarrowIds):
        return divide(ids)
    second = in_second(ids.rare_places)
    codes = divide(ids.codes)
    return (
        replace(ids, codes=codes[0], rare=ids.rare[~second]),
        replace(ids, codes=codes[1], rare=ids.rare[second]),
    )


def cut_at(ids: TextIds, cut: int) -> tuple[TextIds, TextIds]:
    return divided(ids, lambda array: (array[:cut], array[cut:]), lambda places: places >= cut)


def encode_growing(pieces: Iterable[str], known: str) -> tuple[Vocabulary, TextIds]:
    """Builds a vocabulary and encodes a text with it, reading the text only once.

    The characters in `known` keep their ids, and the others follow in sorted order.
    """
    # Until the whole text has been read, new characters get ids in the order of their arrival.
    met = Vocabulary(known)
    parts = []
    for piece in filter(None, pieces):
        part = met.look_up(piece)
        if part.min() == UNKNOWN:
            new = np.unique(code_points(piece)[part == UNKNOWN])
            met = Vocabulary(met.characters + "".join(map(chr, new)))
            part = met.look_up(piece)
        parts.append(_releasable(part.astype(met.dtype)))

    vocabulary = Vocabulary(known + "".join(sorted(met.characters[len(known) :])))
    renumbered = vocabulary.look_up(met.characters).astype(vocabulary.dtype)
    if (common := _worth_a_byte(parts, len(met))) is None:
        return vocabulary, _joined(parts, renumbered)
    codes = np.full(len(met), RARE, np.uint8)
    codes[common] = np.arange(len(common))
    rare = renumbered[np.concatenate([part[codes.take(part) == RARE] for part in parts])]
    return vocabulary, NarrowIds(_joined(parts, codes), renumbered[common], rare)


def _worth_a_byte(parts: list[Ids], vocab_size: int) -> Ids | None:
    """Returns the ids of the 256 most common characters, if `NarrowIds` is worth using.

    That is so if they make up nearly all of a large text that has a larger vocabulary. Otherwise it
    returns None.
    """
    if vocab_size <= 2**8 or sum(map(len, parts)) < NARROW_FROM:
        return None
    counts = np.bincount(np.concatenate([part[::1009] for part in parts]), minlength=vocab_size)
    total = counts.sum()
    # A list's end token, which comes first, is copied to both splits, so it cannot be `RARE`.
    counts[parts[0][0]] += total
    order = np.argsort(-counts)
    return order[: 2**8] if counts[order[RARE:]].sum() <= MOST_RARE * total else None


def _joined(parts: list[Ids], new_ids: Ids) -> Ids:
    """Concatenates the parts and maps their ids through `new_ids`, leaving `parts` empty.

    Each part is freed as it is copied, so the text is in memory only once.
    """
    ids = np.empty(end := sum(map(len, parts)), new_ids.dtype)
    while parts:
        part = parts.pop()
        ids[end - len(part) : end] = new_ids.take(part)
        end -= len(part)
    return ids


def _releasable(part: Ids) -> Ids:
    """Copies a large part into memory pages of its own, and returns a small part as it is.

    Unlike the heap's pages, these go back to the operating system when they are freed.
    """
    if len(part) < 2**17:
        return part
    mapped = np.frombuffer(mmap.mmap(-1, part.nbytes), part.dtype)
    mapped[:] = part
    return mapped
