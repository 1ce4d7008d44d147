"""Reads and splits a text as earlier releases did, so that an old run gets the same text again.

Those releases wrote checkpoints in format 1 or 2. `data.rules` says which one a run follows.
"""

from dataclasses import replace

import numpy as np

from gpt_cli.config.schema import DataConfig
from gpt_cli.data import hash_split
from gpt_cli.data.corpus import WholeText
from gpt_cli.data.reading.reader import ReadOptions
from gpt_cli.data.reading.tabular.file_types import CSV, FILE_TYPES, JSON
from gpt_cli.data.stored_split import StoredSplit
from gpt_cli.runs.legacy import format_1
from gpt_cli.runs.legacy.tabular import FORMAT_2_FILE_TYPES


def derive_split(text: WholeText) -> StoredSplit | None:
    """Works out which text an old run held out, as it did not save that. Other runs get None."""
    data = text.data
    if data.rules == "current" or text.given_val is not None or not data.has_validation:
        return None
    if text.whole.is_list:
        common = hash_split.common_items(text.item_hashes)
        if data.rules == "format-1":  # Format 2 never held out a frequent item, but format 1 did.
            common[:] = False
        return StoredSplit.of(hash_split.choose_items(text.item_hashes, data.val_fraction, common))
    segments_by_category = hash_split.choose_segments(text)
    held_out = hash_split.held_out_ranges(segments_by_category, len(text.whole.ids))
    return StoredSplit.of(held_out, sum(map(_repeated_characters, segments_by_category)))


def scores_long_segments(data: DataConfig) -> bool:
    """Returns whether a run scores a large validation text by long segments, and not by windows."""
    return data.rules != "format-1"


def _repeated_characters(segments: hash_split.Segments) -> int:
    """Counts the training characters in segments that have the hash of an earlier one."""
    trained = segments.lengths - segments.held
    _, first = np.unique(segments.hashes, return_index=True)
    return int(trained.sum() - trained[first].sum())


# These are the read options for each value of the setting data.rules.
READ_OPTIONS = {
    "current": ReadOptions(),
    "format-1": ReadOptions(
        between_files="",
        trim_paragraph=str.strip,
        file_types=(CSV, JSON),
        find_files=format_1.text_files,
        drops_copies=False,
        tokens_separate_anywhere=False,
    ),
    "format-2": ReadOptions(
        file_types=FORMAT_2_FILE_TYPES, utf8_zip_names=False, tokens_separate_anywhere=False
    ),
}


def options_for_scoring(rules: str, has_column: bool) -> ReadOptions:
    """Returns the options for reading a new text that a model is to score, with today's parsers.

    An old model read files such as FASTA as plain text, and still does unless a column is named.
    """
    file_types = FILE_TYPES
    if rules != "current" and not has_column:
        file_types = (CSV, JSON, *(each for each in FILE_TYPES if each.to_text))
    return replace(READ_OPTIONS[rules], file_types=file_types)
