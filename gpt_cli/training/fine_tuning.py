"""Fine-tuning: loading a base model's weights, and counting the n-grams of its text."""

import numpy as np
import torch

from gpt_cli.config.choices import LOOKUPS
from gpt_cli.config.recipe import Base
from gpt_cli.data.batches import Windows
from gpt_cli.data.copies import LONG_ITEM, copied_from_bases
from gpt_cli.data.corpus import Corpus
from gpt_cli.data.folds import SEGMENT, deal_folds, segments_outside
from gpt_cli.data.ranges import Ranges
from gpt_cli.data.split import Split
from gpt_cli.model.gpt import GPT
from gpt_cli.model.modern.ngram_table import COUNT_BITS, NgramTable
from gpt_cli.runs.checkpoint import Checkpoint
from gpt_cli.runs.starting_point import StartingPoint
from gpt_cli.runs.text import read_base_texts
from gpt_cli.terminal import notify
from gpt_cli.training.counting import count_ngrams


def describe_base(base: Checkpoint, corpus: Corpus) -> Base:
    new_characters = corpus.frequencies[len(base.header.vocabulary) :].sum()
    table = _largest_table(base)
    return Base(
        new_share=float(new_characters / corpus.frequencies.sum()),
        characters=base.header.progress.train_characters,
        entries=0 if table is None else table.numel(),
    )


@torch.no_grad()
def take_over(model: GPT, source: GPT, base: Base | None) -> None:
    """Loads the weights of `source` that the model has a place for, but not its n-gram tables.

    `base` is given when `source` was trained on another text.
    """
    same_contexts = type(model.lookups) is type(source.lookups) and all(
        getattr(model.config, key) == getattr(source.config, key) for key in (*LOOKUPS, "category")
    )
    by_context = ("lookups.tables.", "lookups.repeats.", "lookups.mixer.")
    known = {
        name: weight
        for name, weight in source.state_dict().items()
        if not name.endswith(".entries") and (same_contexts or not name.startswith(by_context))
    }
    # What the base has learned mostly hinders it on a text in another writing system. So its
    # weights are then blended with the new model's initial ones.
    share = 1 - base.new_share if base and base.has_other_script else 1.0
    for name, weight in model.state_dict().items():
        # The table for the base's text starts with the weights that the base learned for its own.
        learned = known.get(name.replace(".base_text.", ".text.") if base else name)
        if learned is not None:
            # New characters keep their initial weights, so that they differ from each other.
            part = weight[tuple(map(slice, learned.shape))]
            part.copy_(part.lerp(learned, share) if part.is_floating_point() else learned)


def base_entries(model: GPT, start: StartingPoint, corpus: Corpus, most: int) -> torch.Tensor:
    """Returns the n-gram table entries for the base model's text, counting up to `most` characters.

    Passages that also occur in the new text are left out. Otherwise this table would know the
    training windows and the validation text.
    """
    table = model.lookups.table("base_text")
    assert start.base is not None
    texts, problems = read_base_texts(start.record.base_texts, start.base.header)
    stored = _largest_table(start.base)
    if problems and stored is not None and stored.shape == table.entries.shape:
        notify(
            "The base model's text cannot be read, so its stored counts are used as they are. "
            "Leave any of that text out of this run's, or the model will trust them too far."
        )
        if len(_tables(start.base)) > 1:
            notify(
                "The base model is fine-tuned itself. Only the larger of its two tables is kept."
            )
        return _with_wider_ids(stored, len(start.base.header.vocabulary), table)
    if problems:
        notify(
            "The base model's text cannot be read and counted, so the words and phrases that only "
            f"it held are lost. {problems[0]}"
        )
    parts, counted = [], [corpus.train, corpus.val]
    for text in texts:
        segments = _not_yet_counted(text.train, counted, corpus).thinned(most // len(texts))
        parts.append((segments, np.zeros(len(segments), np.uint8)))
        counted.append(text.train)
    return count_ngrams(parts, model.lookups.contexts, table).pack(table)


def _not_yet_counted(text: Split, counted: list[Split], corpus: Corpus) -> Windows:
    """Returns the segments that copy neither a `counted` text nor an earlier part of their own."""
    known = copied_from_bases(text, counted, corpus.vocabulary)
    if text.end_id is None:  # A copy may reach a little further than the n-grams that reveal it.
        starts, ends = np.maximum(known.starts - LONG_ITEM, 0), known.ends + LONG_ITEM
        known = Ranges.merged(starts, ends, known.text_size)
    return segments_outside(text, known | deal_folds(text).copies).cut(SEGMENT)


def _tables(base: Checkpoint) -> list[torch.Tensor]:
    return [tensor for name, tensor in base.weights.items() if name.endswith(".entries")]


def _largest_table(base: Checkpoint) -> torch.Tensor | None:
    return max(_tables(base), key=torch.count_nonzero, default=None)


def _with_wider_ids(entries: torch.Tensor, vocab_size: int, table: NgramTable) -> torch.Tensor:
    """Repacks table entries for a larger vocabulary, whose ids may need more bits.

    The extra bits are taken from each entry's fingerprint.
    """
    low_bits = (vocab_size - 1).bit_length() + COUNT_BITS
    fingerprints = (entries >> low_bits) & (2**table.fingerprint_bits - 1)
    return fingerprints << (table.id_bits + COUNT_BITS) | entries & (2**low_bits - 1)
