"""Chooses which text to hold out for validation, before `validation.py` checks it for copies.

A list, such as one of names, already has items. Running text, such as a novel, is cut into pieces
called segments, at places that its own characters decide. This is known as content-defined
chunking: two copies of a passage are cut at the same places. The items or segments with the lowest
hashes are held out, so equal ones are held out together.
"""

import itertools
import zlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpt_cli.data.corpus import WholeText
from gpt_cli.data.duplicates import CHUNK, HASH_MULTIPLIER, eight_bytes, hash_ngrams
from gpt_cli.data.ranges import Ranges
from gpt_cli.data.split import Mask
from gpt_cli.data.vocabulary import Ids, Vocabulary

MEAN_SEGMENT = 3072  # characters, on average
# At least this many segments are held out. A small text gets shorter segments to reach this number.
FEWEST_SEGMENTS = 3
SHORTEST_SPREAD = 48  # Fewer held-out characters than this are not worth spreading over the text.
COMMON_SHARE = 0.001  # A repeated item that is more than this share of a list is not held out.
LEEWAY = 0.25  # how far the share held out may stray from the one asked for

REGION = 2**22  # characters that are searched for cuts at once
HASHED_LENGTH = 32  # the number of characters that decide whether a position is a cut
CANDIDATES = 48  # how many positions of a segment are considered for a cut, on average


@dataclass(frozen=True)
class Segments:
    """Holds the segments of one category (such as one author), or of a text without categories."""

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
    size = min(MEAN_SEGMENT, int(smaller_split / FEWEST_SEGMENTS))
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


def cut_by_content(ids: Ids, vocabulary: Vocabulary, size: int) -> tuple[Ids, NDArray[np.uint32]]:
    """Returns the edges of segments of about `size` characters, and a hash of each segment.

    The edges include the start and the end of the text. A cut is a position whose hash is the
    lowest within half of `size` on either side.
    """
    reach = size // 2
    # `codes` has a one-byte hash of each character's code point. Ids vary with the vocabulary.
    codes = (vocabulary.code_points.astype(np.uint64) * HASH_MULTIPLIER >> 56).astype(np.uint8)
    # The candidates of the whole text would take more memory than the text itself. So the cuts are
    # found in one region at a time, looking at a margin on either side.
    by_region = []
    for start in range(0, len(ids), REGION):
        first = max(start - reach, 0)
        with_margins = ids[first : start + REGION + reach + HASHED_LENGTH]
        positions, hashes = _candidates(with_margins, codes, min(CANDIDATES / size, 0.5))
        minima = first + _local_minima(positions, hashes, reach)
        by_region.append(minima[(start <= minima) & (minima < start + REGION)])
    cuts = np.concatenate(by_region)
    edges = np.concatenate([[0], cuts[(cuts >= reach) & (cuts <= len(ids) - reach)], [len(ids)]])
    # Text that keeps repeating a short pattern has no lowest hash, so it is cut at even intervals.
    for at in np.flatnonzero(np.diff(edges) > 3 * size)[::-1]:
        edges = np.insert(edges, at + 1, np.arange(edges[at] + size, edges[at + 1] - reach, size))
    # Only the start of each segment is hashed, since it stays the same when text is appended.
    beginnings = (vocabulary.code_points.take(ids[at : at + reach]) for at in edges[:-1].tolist())
    return edges, np.array([zlib.crc32(beginning.data) for beginning in beginnings], np.uint32)


def _candidates(ids: Ids, codes: Ids, share: float) -> tuple[Ids, NDArray[np.uint64]]:
    """Returns the positions that are candidates for a cut, and the hash of each.

    A cheap hash of 8 characters picks the fraction `share` of all positions. Only those get a full
    hash of `HASHED_LENGTH` characters.
    """
    positions, hashes = [np.empty(0, int)], [np.empty(0, np.uint64)]
    for offset in range(0, len(ids) - HASHED_LENGTH, CHUNK):
        piece = codes.take(ids[offset : offset + CHUNK + HASHED_LENGTH])
        cheap_hashes = eight_bytes(piece)[: len(piece) - HASHED_LENGTH] * HASH_MULTIPLIER
        picked = np.flatnonzero(cheap_hashes < np.uint64(share * 2**64))
        positions.append(picked + offset)
        hashes.append(hash_ngrams(piece, picked, HASHED_LENGTH))
    return np.concatenate(positions), np.concatenate(hashes)


def _local_minima(positions: Ids, hashes: NDArray[np.uint64], reach: int) -> Ids:
    """Returns the positions whose hash is the lowest within `reach` characters on either side.

    Among equal hashes, the first counts as the lowest.
    """
    minima = np.arange(len(positions))
    step, unsettled = 0, True
    # Each round compares with neighbours one step farther away, which soon leaves very few minima.
    while unsettled:
        step += 1
        left, right = np.maximum(minima - step, 0), np.minimum(minima + step, len(positions) - 1)
        near_left = (left == minima - step) & (positions[minima] - positions[left] <= reach)
        near_right = (right == minima + step) & (positions[right] - positions[minima] <= reach)
        beaten = near_left & (hashes[left] <= hashes[minima])
        beaten |= near_right & (hashes[right] < hashes[minima])
        minima = minima[~beaten]
        unsettled = bool((near_left | near_right).any())
    return positions[minima]
