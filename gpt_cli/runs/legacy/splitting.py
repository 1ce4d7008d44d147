"""Recomputing the validation split of formats 1 and 2, which did not store it.

They chose it by hashes alone, with no check for copies.
"""

import numpy as np

from gpt_cli.config.schema import DataConfig
from gpt_cli.data import hash_split
from gpt_cli.data.corpus import WholeText
from gpt_cli.data.stored_split import StoredSplit


def derive_split(text: WholeText, data: DataConfig, common_share: float) -> StoredSplit | None:
    if text.given_val is not None:
        return None
    if text.whole.end_id is not None:
        common = hash_split.common_items(text.item_hashes, common_share)
        return StoredSplit.of(hash_split.choose_items(text.item_hashes, data.val_fraction, common))
    tail = data.split == "tail"
    categories = hash_split.choose_segments(text.whole, text.vocabulary, data.val_fraction, tail)
    held_out = hash_split.held_out_ranges(categories, len(text.whole.ids))
    return StoredSplit.of(held_out, sum(map(_repeated_characters, categories)))


def _repeated_characters(segments: hash_split.Segments) -> int:
    """Counts the training characters in segments that have the hash of an earlier one."""
    trained = segments.lengths - segments.held
    _, first = np.unique(segments.hashes, return_index=True)
    return int(trained.sum() - trained[first].sum())
