"""Counts which characters follow each context, and packs the counts into an n-gram table.

The text comes in segments, each of which belongs to one of a few folds. The model trains on each
fold with the counts of the others alone, since the fold's own counts would give away its answers.

A pair is one integer that holds a context's hash, and then the id of a character that followed it.
A key is a pair with its fold in the lowest bits. Sorting the keys of a whole text brings equal
pairs together, and that is all the counting there is. `ngram_table.py` describes the table.
"""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gpt_cli.data.batches import PADDING, Windows
from gpt_cli.data.folds import FOLD_BITS, FOLDS, LONGEST_INPUT
from gpt_cli.data.vocabulary import Ids
from gpt_cli.device import CPU
from gpt_cli.model.modern.contexts import Contexts
from gpt_cli.model.modern.ngram_table import (
    BUCKET_SIZE,
    COUNT_BITS,
    ENTRY_BITS,
    LOG_COUNT_SCALE,
    NgramTable,
)

ID_BITS = 20
KEY_SHIFT = ID_BITS + FOLD_BITS  # the bits of a key that lie below its context's hash
BUCKET_SHIFT = COUNT_BITS + ENTRY_BITS  # the bits of a sortable entry that lie below its bucket
MOST_KEYS = 100_000_000  # in memory at once, at 8 bytes each
HASHED_AT_ONCE = 2**14  # characters, few enough to stay in a CPU's cache
COUNTED_AT_ONCE = 2**18  # keys, few enough to stay in a CPU's cache
# A count is stored as a number of steps on a logarithmic scale.
MAX_STORED_COUNT = 2**COUNT_BITS - 1
CHARACTERS_PER_ENTRY = 3  # `min_count` rises by 1 for this many characters of text per table entry.

Part = tuple[Windows, Ids]  # segments of one text, and the fold of each
Piece = tuple[Ids, Ids]  # sorted pairs [N], and how often each occurs in each fold [FOLDS, N]


@dataclass(frozen=True)
class Counts:
    """Says how often each pair occurs in each fold. Pairs that no table would hold are left out.

    The counts stay in small pieces, each with all the pairs of its contexts, which saves memory.
    """

    pieces: list[Piece]
    min_count: int

    def pack(self, table: NgramTable, without_fold: int | None = None) -> Tensor:
        """Returns the table's entries for all of the text, or for all but one fold of it."""
        entries: list[Ids] = [np.empty(0, np.int64)]
        for pairs, by_fold in self.pieces:
            counts = by_fold.sum(0, dtype=np.uint32)
            if without_fold is not None:
                counts -= by_fold[without_fold]
                seen = np.flatnonzero(counts > 0)
                kept = seen.compress(_worth_keeping(pairs[seen], counts[seen], self.min_count))
                pairs, counts = pairs[kept], counts[kept]
            entries.append(_sortable_entries(table, pairs, counts))
        return _fill_buckets(table, np.concatenate(entries))


def count_ngrams(parts: Sequence[Part], contexts: Contexts, table: NgramTable) -> Counts:
    """Counts the characters that follow each context in some segments, to fill `table` later.

    A text whose keys do not fit in memory is read several times, for a range of hashes each time.
    """
    characters = sum(segments.characters for segments, _ in parts)
    # The rarest pairs of a large text would lose their places in the table anyway.
    min_count = 1 + characters // (CHARACTERS_PER_ENTRY * table.entries.numel())
    rounds = math.ceil(characters * contexts.count / MOST_KEYS)
    pieces: list[Piece] = []
    count_piece = partial(_count_sorted, min_count=min_count)
    with ThreadPoolExecutor(torch.get_num_threads()) as threads:
        for number in range(rounds):
            keys = _gather_keys(parts, contexts, number, rounds)
            keys.sort()
            pieces += threads.map(count_piece, _split_between_contexts(keys))
            del keys
    return Counts(pieces, min_count)


def entries_for(texts: Sequence[Windows], contexts: Contexts, table: NgramTable) -> Tensor:
    """Returns the table's entries for some segments of text, of which no part is ever left out."""
    in_one_fold = [(segments, np.zeros(len(segments), np.uint8)) for segments in texts]
    return count_ngrams(in_one_fold, contexts, table).pack(table)


def _gather_keys(parts: Sequence[Part], contexts: Contexts, number: int, rounds: int) -> Ids:
    """Returns the keys whose hashes fall in range `number` out of `rounds` equal ranges."""
    # The two shifts clear the bits below the hash, so all the keys of a context are in one range.
    start, end = (2**63 * n // rounds >> KEY_SHIFT << KEY_SHIFT for n in (number, number + 1))
    expected = sum(segments.characters for segments, _ in parts) * contexts.count // rounds
    gathered, filled = np.empty(expected, np.int64), 0
    for segments, folds in parts:
        for group in segments.micro_batches(HASHED_AT_ONCE):
            keys = _keys(segments[group], folds[group], contexts)
            if rounds > 1:
                # The last range ends at 2**63, which is one more than an int64 can hold.
                keys = keys.compress((keys >= start) & (keys <= end - 1))
            if filled + len(keys) > len(gathered):  # Common contexts make some rounds larger.
                gathered.resize(filled + len(keys) + expected // 16, refcheck=False)
            gathered[filled : filled + len(keys)] = keys
            filled += len(keys)
    return gathered[:filled]


@torch.inference_mode()
def _keys(segments: Windows, folds: Ids, contexts: Contexts) -> Ids:
    """Returns a key for each context at each position: its pair, followed by its fold."""
    # The slice drops the rows that are only padding.
    inputs, targets = (t[: len(segments)] for t in segments.tensors(CPU, LONGEST_INPUT))
    hashes = contexts(inputs)[..., :-1]  # [B, T, K] for K contexts. The last hash is not counted.
    low_bits = targets << FOLD_BITS | torch.from_numpy(folds)[:, None]
    keys = hashes << KEY_SHIFT | low_bits.unsqueeze(-1)
    return keys.flatten(0, 1).numpy().compress(targets.numpy().ravel() != PADDING, axis=0).ravel()


def _split_between_contexts(keys: Ids) -> list[Ids]:
    """Cuts sorted keys into pieces, so that all the keys of a context are in one piece."""
    first_of_context = keys[COUNTED_AT_ONCE::COUNTED_AT_ONCE] >> KEY_SHIFT << KEY_SHIFT
    return [piece for piece in np.split(keys, keys.searchsorted(first_of_context)) if len(piece)]


def _count_sorted(keys: Ids, min_count: int) -> Piece:
    """Returns the pairs among sorted keys that are worth keeping, and their counts in each fold."""
    pairs = keys >> FOLD_BITS
    starts = np.flatnonzero(np.append(True, pairs[1:] != pairs[:-1]))
    pairs, counts = pairs[starts], np.diff(starts, append=len(keys))
    kept = _worth_keeping(pairs, counts, min_count)
    folds = keys.compress(np.repeat(kept, counts)) & (FOLDS - 1)
    pairs, counts = pairs.compress(kept), counts.compress(kept)
    pair_numbers = np.repeat(np.arange(len(pairs)), counts)
    by_fold = np.bincount(folds * len(pairs) + pair_numbers, minlength=FOLDS * len(pairs))
    smallest_type = np.min_scalar_type(by_fold.max(initial=0))
    return pairs, by_fold.astype(smallest_type).reshape(FOLDS, len(pairs))


def _worth_keeping(pairs: Ids, counts: Ids, min_count: int) -> NDArray[np.bool_]:
    """Returns which pairs are counted often enough, and have a context that occurs twice or more.

    With the contexts that occur only once, a model could recite its text, secrets and all.
    """
    contexts = pairs >> ID_BITS
    has_other_followers = np.zeros(len(pairs), bool)
    has_other_followers[1:] = contexts[1:] == contexts[:-1]
    has_other_followers[:-1] |= has_other_followers[1:]
    return (counts >= min_count) & ((counts > 1) | has_other_followers)


def _sortable_entries(table: NgramTable, pairs: Ids, counts: Ids) -> Ids:
    """Returns each pair's entry, with bits above it that sort by bucket, then by falling count."""
    buckets, fingerprints = table.address(pairs >> ID_BITS)
    steps = np.rint(LOG_COUNT_SCALE * np.log2(counts + 1, dtype=np.float32)).astype(np.int64)
    steps = np.minimum(steps, MAX_STORED_COUNT)
    ids = pairs & (2**ID_BITS - 1)
    entries = (fingerprints << table.id_bits | ids) << COUNT_BITS | steps
    return buckets << BUCKET_SHIFT | (MAX_STORED_COUNT - steps) << ENTRY_BITS | entries


def _fill_buckets(table: NgramTable, sortable: Ids) -> Tensor:
    """Returns [buckets, BUCKET_SIZE] entries. A full bucket keeps those with the highest counts."""
    sortable.sort()
    edges = sortable.searchsorted(np.arange(table.buckets + 1) << BUCKET_SHIFT)
    places = edges[:-1, None] + np.arange(BUCKET_SIZE)
    # The mask removes the sorting bits. The extra 0 lets `take` work when there are no entries.
    entries = np.append(sortable.astype(np.int32) & (2**ENTRY_BITS - 1), np.int32(0))
    # Places beyond a bucket's own entries are multiplied by 0, which leaves them empty.
    return torch.from_numpy(entries.take(places, mode="clip") * (places < edges[1:, None]))
