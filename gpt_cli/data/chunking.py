"""Cutting a text into pieces, called segments, at places that its own characters decide.

This is known as content-defined chunking. Two copies of a passage are cut at the same places and
get the same hashes, so either both are trained on or both are held out for validation.
"""

import zlib
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from gpt_cli.data.duplicates import HASH_MULTIPLIER, eight_bytes, hash_ngrams
from gpt_cli.data.vocabulary import Ids, Vocabulary

PIECE = 2**18  # characters that are hashed at once
REGION = 2**22  # characters that are searched for cuts at once
HASHED_LENGTH = 32  # the number of characters that decide whether a position is a cut
CANDIDATES = 48  # how many positions of a segment are considered for a cut, on average


def cut_by_content(ids: Ids, vocabulary: Vocabulary, size: int) -> tuple[Ids, NDArray[np.uint32]]:
    """Returns the edges of segments of about `size` characters, and a hash of each segment.

    The edges include the start and the end of the text. A cut is a position whose hash is the
    lowest within half of `size` on either side.
    """
    reach = size // 2
    # `codes` has a one-byte hash of each character's code point. Ids vary with the vocabulary.
    codes = (vocabulary.code_points.astype(np.uint64) * HASH_MULTIPLIER >> 56).astype(np.uint8)
    cuts = np.concatenate(list(_cuts(ids, codes, min(CANDIDATES / size, 0.5), reach)))
    edges = np.concatenate([[0], cuts[(cuts >= reach) & (cuts <= len(ids) - reach)], [len(ids)]])
    # Text that keeps repeating a short pattern has no lowest hash, so it is cut at even intervals.
    for at in np.flatnonzero(np.diff(edges) > 3 * size)[::-1]:
        edges = np.insert(edges, at + 1, np.arange(edges[at] + size, edges[at + 1] - reach, size))
    # Only the start of each segment is hashed, since it stays the same when text is appended.
    beginnings = (vocabulary.code_points.take(ids[at : at + reach]) for at in edges[:-1].tolist())
    return edges, np.array([zlib.crc32(beginning.data) for beginning in beginnings], np.uint32)


def _cuts(ids: Ids, codes: Ids, share: float, reach: int) -> Iterator[Ids]:
    """Yields the cuts of one region of the text at a time, looking at a margin on either side.

    The candidates of the whole text at once would take more memory than the text itself.
    """
    for start in range(0, len(ids), REGION):
        first = max(start - reach, 0)
        with_margins = ids[first : start + REGION + reach + HASHED_LENGTH]
        positions, hashes = _candidates(with_margins, codes, share)
        cuts = first + _local_minima(positions, hashes, reach)
        yield cuts[(start <= cuts) & (cuts < start + REGION)]


def _candidates(ids: Ids, codes: Ids, share: float) -> tuple[Ids, NDArray[np.uint64]]:
    """Returns the positions that are candidates for a cut, and the hash of each.

    A cheap hash of 8 characters picks the fraction `share` of all positions. Only those get a full
    hash of `HASHED_LENGTH` characters.
    """
    positions, hashes = [np.empty(0, int)], [np.empty(0, np.uint64)]
    for offset in range(0, len(ids) - HASHED_LENGTH, PIECE):
        piece = codes.take(ids[offset : offset + PIECE + HASHED_LENGTH])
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
