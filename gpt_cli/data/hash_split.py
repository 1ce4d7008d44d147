"""Choosing which text to hold out for validation, before `validation.py` checks it for copies.

Running text, such as a novel, is cut into pieces called segments. A list, such as one of names,
already has items. Those with the lowest hashes are held out, so equal ones are held out together.
"""

import itertools
from dataclasses import dataclass

import numpy as np

from gpt_cli.data.chunking import cut_by_content
from gpt_cli.data.corpus import WholeText
from gpt_cli.data.ranges import Ranges
from gpt_cli.data.split import Mask
from gpt_cli.data.vocabulary import Ids, Vocabulary

SEGMENT = 3072  # characters, on average
# The fewest segments to hold out. A small text gets shorter segments to reach this number.
FEWEST_SEGMENTS = 3
SHORTEST_SPREAD = 48  # Fewer held-out characters than this are not worth spreading over the text.
COMMON_SHARE = 0.001  # A repeated item that is more than this share of a list is not held out.
LEEWAY = 0.25  # how far the share held out may stray from the one asked for


@dataclass(frozen=True)
class Segments:
    """The segments of one category (such as one author), or of a text without categories."""

    starts: Ids
    lengths: Ids
    hashes: Ids
    held: Ids  # how many characters are held out at the start of each


def choose_segments(text: WholeText) -> list[Segments]:
    """Chooses the held-out segments of running text, separately for each category.

    They come from all over the category, or from its end if that is asked for or it is short.
    """
    whole, share = text.whole, text.data.val_fraction
    categories = []
    for start, end in itertools.pairwise(whole.edges.tolist()):
        spread = None
        if text.data.split == "spread":
            spread = _hold_out_spread(whole.ids[start:end], text.tokenizer.vocabulary, share, start)
        categories.append(spread or _hold_out_tail(start, end, share))
    return categories


def held_out_ranges(categories: list[Segments], text_size: int) -> Ranges:
    starts = np.concatenate([segments.starts for segments in categories])
    held = np.concatenate([segments.held for segments in categories])
    return Ranges.merged(starts, starts + held, text_size)


def _hold_out_tail(start: int, end: int, share: float) -> Segments:
    cut = start + int((end - start) * (1 - share))
    return Segments(
        starts=np.array([start, cut]),
        lengths=np.array([cut - start, end - cut]),
        hashes=np.array([1, 0]),
        held=np.array([0, end - cut]),
    )


def _hold_out_spread(ids: Ids, vocabulary: Vocabulary, share: float, start: int) -> Segments | None:
    """Holds out segments from all over a text. Returns None if the text is too short for that.

    Both the cuts and the hashes come from the characters alone, so most of the choice stays the
    same when text is added.
    """
    smaller_split = len(ids) * min(share, 1 - share)
    if smaller_split < SHORTEST_SPREAD:
        return None
    size = min(SEGMENT, int(smaller_split / FEWEST_SEGMENTS))
    edges, hashes = cut_by_content(ids, vocabulary, size)
    lengths = np.diff(edges)
    scaled_hashes, group = np.unique(hashes / 2**32, return_inverse=True)  # from 0 to 1
    sizes = np.bincount(group, lengths)  # Segments with equal hashes are held out together.

    # The hashes decide the amount, within `LEEWAY`. A fixed amount would move old text from one
    # split to the other as more text is added.
    wanted, leeway = len(ids) * share, LEEWAY * smaller_split
    amount = np.clip(sizes[scaled_hashes < share].sum(), wanted - leeway, wanted + leeway)
    held = np.rint(lengths * shares_taken(sizes, amount)[group]).astype(int)
    held[held < 2] = 0  # A single character gives nothing to predict.
    return Segments(start + edges[:-1], lengths, hashes, held) if held.any() else None


def shares_taken(sizes: np.ndarray, amount: float) -> np.ndarray:
    """Returns the share to take of each size to reach `amount`: [4, 4] and 6 give [1, 0.5]."""
    before = sizes.cumsum() - sizes
    return np.clip((amount - before) / np.maximum(sizes, 1), 0, 1)


def common_items(hashes: Ids, common_share: float = COMMON_SHARE) -> Mask:
    """Finds the items that are repeated, and each make up more than `common_share` of the list."""
    distinct, counts = np.unique(hashes, return_counts=True)
    return np.isin(hashes, distinct[counts > max(1, common_share * len(hashes))])


def choose_items(hashes: Ids, share: float, common: Mask) -> Mask:
    """Returns which items to hold out: those with the lowest hashes, except the common ones."""
    if share == 0:
        return np.zeros(len(hashes), bool)
    if common.all():
        # Every item is common, so new text would repeat these items too. The end of the list is
        # held out, except for each item's first occurrence.
        held_out = np.arange(len(hashes)) >= min(len(hashes) * (1 - share), len(hashes) - 1)
        held_out[np.unique(hashes, return_index=True)[1]] = False
        return held_out
    wanted = round(len(hashes) * share)
    if common.any():  # Leave some of the rare items for training.
        wanted = min(wanted, round((~common).sum() * max(share, 0.5)))
    held_out = lowest_hashes(hashes, ~common, wanted)
    return hashes < hashes.max() if held_out.all() else held_out


def lowest_hashes(hashes: Ids, candidates: Mask, count: int) -> Mask:
    """Picks the `count` candidates with the lowest hashes, and at least one if there are any.

    Equal items are picked together.
    """
    if not candidates.any():
        return candidates
    rank = max(count - 1, 0)
    return candidates & (hashes <= np.partition(hashes[candidates], rank)[rank])
