"""How earlier releases read and split a text, so that an old run gets the same text again.

Formats 1 and 2 are their checkpoint formats. `formats`, in contrast, are kinds of file such as CSV.
"""

from dataclasses import replace

import numpy as np

from gpt_cli.config.schema import DataConfig
from gpt_cli.data import hash_split
from gpt_cli.data.corpus import WholeText
from gpt_cli.data.reading.formats import CSV, FORMATS, JSON
from gpt_cli.data.reading.reader import ReadOptions
from gpt_cli.data.stored_split import StoredSplit
from gpt_cli.runs.legacy import format_1
from gpt_cli.runs.legacy.tabular import FORMAT_2_FORMATS


def derive_split(text: WholeText, data: DataConfig, common_share: float) -> StoredSplit | None:
    """Works out which text was held out for validation. Formats 1 and 2 did not save that."""
    if text.given_val is not None:
        return None
    if text.whole.is_list:
        common = hash_split.common_items(text.item_hashes, common_share)
        return StoredSplit.of(hash_split.choose_items(text.item_hashes, data.val_fraction, common))
    vocabulary, tail = text.tokenizer.vocabulary, data.split == "tail"
    categories = hash_split.choose_segments(text.whole, vocabulary, data.val_fraction, tail)
    held_out = hash_split.held_out_ranges(categories, len(text.whole.ids))
    return StoredSplit.of(held_out, sum(map(_repeated_characters, categories)))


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
        common_share=1.0,
        min_sampled_segment=0,
        formats=(CSV, JSON),
        find_files=format_1.text_files,
        derive_split=derive_split,
    ),
    "format-2": ReadOptions(
        formats=FORMAT_2_FORMATS, utf8_zip_names=False, derive_split=derive_split
    ),
}


def options_for_scoring(rules: str, has_column: bool) -> ReadOptions:
    """Returns the options for reading a new text that a model is to score, with today's parsers.

    If no column is named, a kind of file that an old model read as plain text is still read so.
    """
    formats = FORMATS
    if rules != "current" and not has_column:
        formats = (CSV, JSON, *(each for each in FORMATS if each.convert))
    return replace(READ_OPTIONS[rules], formats=formats)
