"""Fine-tuning trains on a new text from the weights of a trained model, called the base.

A model with n-gram counts gets two tables of them: one for the new text, and one for the base's.
A script is a writing system, such as Latin or Chinese.
"""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from gpt_cli.config.choices import CONTEXT_KEYS, TABLE_SIZES, Choices, check_same, model_shape
from gpt_cli.config.schema import Config
from gpt_cli.data.batches import Windows
from gpt_cli.data.copies import LONG_ITEM, copied_from_bases
from gpt_cli.data.corpus import Corpus
from gpt_cli.data.folds import LONGEST_SEGMENT, assign_folds, segments_outside
from gpt_cli.data.ranges import Ranges
from gpt_cli.data.split import Split
from gpt_cli.data.vocabulary import name_characters
from gpt_cli.model.gpt import GPT
from gpt_cli.model.modern.ngram_table import COUNT_BITS, NgramTable
from gpt_cli.planning.recipe import BaseStatistics
from gpt_cli.planning.run_folder import run_of_config
from gpt_cli.planning.starting_point import StartingPoint, TrainingText
from gpt_cli.runs import checkpoint, weights
from gpt_cli.runs.checkpoint import Checkpoint, Provenance
from gpt_cli.runs.legacy.learned_table import reusable_weights
from gpt_cli.runs.text import metadata_of_texts, read_base_texts
from gpt_cli.terminal import notify
from gpt_cli.training.counting import entries_for


@dataclass(frozen=True, kw_only=True)
class FineTuning(StartingPoint):
    base: Checkpoint
    inherited: frozenset[str]  # the settings that come from the base, and that nobody asked for

    def read_text(self) -> TrainingText:
        """Reads the text with the base's vocabulary, and holds out text that the base never saw."""
        text = super().read_text()
        header, corpus, choices = self.base.header, text.corpus, text.choices
        new_characters = corpus.frequencies[len(header.vocabulary) :].sum()
        table = _largest_table(self.base)
        base = BaseStatistics(
            new_share=float(new_characters / max(corpus.frequencies.sum(), 1)),
            characters=header.progress.train_characters,
            entries=0 if table is None else table.numel(),
        )
        if base.has_other_script:  # The base's n-gram lengths and kinds would not suit this text.
            dropped = self.inherited & set(CONTEXT_KEYS)
            values = {key: value for key, value in choices.values.items() if key not in dropped}
            choices = replace(choices, values=values)
        return replace(text, choices=choices, base=base)

    def load_weights(self, model: GPT, text: TrainingText) -> None:
        copy_weights(model, weights.restore(self.base), text.base)

    def describe(self, config: Config, corpus: Corpus) -> list[str]:
        known = set(self.base.header.vocabulary)
        new = [character for character in corpus.tokenizer.characters if character not in known]
        added = "no new characters"
        if new:
            added = f"{len(new)} new character{'s' if len(new) > 1 else ''}: {name_characters(new)}"
        return [f"Fine-tuning at learning rate {config.optim.lr:g}, with {added}."]

    def count_base_text(self, model: GPT, corpus: Corpus, config: Config) -> torch.Tensor | None:
        """Returns the n-gram table entries for the base's text. A resumed run has them already.

        Passages that also occur in the new text are left out. Otherwise this table would know the
        training windows and the validation text.
        """
        if "base_text" not in model.lookups.tables:
            return None
        table, stored = model.lookups.table("base_text"), _largest_table(self.base)
        texts, problems = read_base_texts(self.metadata.base_texts, self.base.header)
        if problems and stored is not None and stored.shape == table.entries.shape:
            notify(
                "The base model's text cannot be read, so its stored counts are used as they are. "
                "Keep that text out of the new one, or the model will rely on the counts too much."
            )
            if len(_tables(self.base)) > 1:
                notify("The base model is fine-tuned itself. Only its larger table is kept.")
            return _with_wider_ids(stored, len(self.base.header.vocabulary), table)
        if problems:
            notify(
                "The base model's text cannot be read and counted, so the words and phrases that "
                f"only it held are lost. {problems[0]}"
            )
        parts, counted = [], [corpus.train, corpus.val]
        for text in texts:
            segments = _not_yet_counted(text.train, counted, corpus)
            parts.append(segments.thinned(config.train.counted_characters // len(texts)))
            counted.append(text.train)
        return entries_for(parts, model.lookups.contexts, table)


def fine_tune(start: StartingPoint) -> FineTuning:
    """Turns the starting point of a new run into one that starts from its `train.init_from`."""
    asked = start.choices.values
    path = checkpoint.locate(Path(asked["train.init_from"]))
    base = checkpoint.load(path)
    settings = base.header.config.settings()
    shape = {key: value for key, value in model_shape(settings).items() if key not in TABLE_SIZES}
    # Fine-tuning on another script chooses the n-gram settings anew. So when a run is repeated from
    # its own config.yaml, those may differ from the base's.
    free = CONTEXT_KEYS if run_of_config(start.request) else ()
    fixed = {key: value for key, value in shape.items() if key not in free}
    check_same(asked, fixed, "Cannot fine-tune a model of another shape")

    inherited = shape | {key: settings[key] for key in ("data.format", "data.split")}
    base_id = hashlib.sha256(base.header.as_json().encode()).hexdigest()[:8]
    return FineTuning(
        request=start.request,
        folder=start.folder,
        choices=Choices(inherited | asked, start.choices.given),
        metadata=start.metadata.model_copy(
            update={"base_texts": metadata_of_texts(path, base.header)}
        ),
        progress=start.progress,
        provenance=Provenance(base=base_id),
        base=base,
        inherited=frozenset(inherited.keys() - asked.keys()),
    )


@torch.no_grad()
def copy_weights(model: GPT, source: GPT, base: BaseStatistics | None) -> None:
    """Loads the weights of `source` that the model has a place for, but not its n-gram tables.

    `base` is given when `source` was trained on another text.
    """
    keys = {key.removeprefix("model.") for key in (*CONTEXT_KEYS, "model.category")}
    same_contexts = model.config.model_dump(include=keys) == source.config.model_dump(include=keys)
    # These layers have weights for each kind of n-gram, so they fit only if the kinds are the same.
    by_context = ("lookups.tables.", "lookups.repeats.", "lookups.mixer.")
    reusable = {
        name: weight
        for name, weight in reusable_weights(source).items()
        if not name.endswith(".entries") and (same_contexts or not name.startswith(by_context))
    }
    # What the base has learned mostly hinders it on a text in another writing system. So its
    # weights are then blended with the new model's initial ones.
    share = 1 - base.new_share if base and base.has_other_script else 1.0
    for name, weight in model.state_dict().items():
        # The table for the base's text starts with the weights that the base learned for its own.
        learned = reusable.get(name.replace(".base_text.", ".text.") if base else name)
        if learned is not None:
            # New characters keep their initial weights, so that they differ from each other.
            part = weight[tuple(slice(size) for size in learned.shape)]
            part.copy_(part.lerp(learned, share) if part.is_floating_point() else learned)


def _not_yet_counted(text: Split, counted: list[Split], corpus: Corpus) -> Windows:
    """Returns `text` in pieces, without passages that occur earlier in it or in `counted`."""
    known = copied_from_bases(text, counted, corpus.vocabulary)
    if not text.is_list:  # A copy may reach a little further than the n-grams that reveal it.
        starts, ends = np.maximum(known.starts - LONG_ITEM, 0), known.ends + LONG_ITEM
        known = Ranges.merged(starts, ends, known.text_size)
    return segments_outside(text, known | assign_folds(text).copies).cut(LONGEST_SEGMENT)


def _tables(base: Checkpoint) -> list[torch.Tensor]:
    return [tensor for name, tensor in base.weights.items() if name.endswith(".entries")]


def _largest_table(base: Checkpoint) -> torch.Tensor | None:
    return max(_tables(base), key=torch.count_nonzero, default=None)


def _with_wider_ids(entries: torch.Tensor, vocab_size: int, table: NgramTable) -> torch.Tensor:
    """Repacks table entries for a larger vocabulary, whose ids may need more bits.

    An entry is one integer, which holds a fingerprint (bits of a context's hash), a character's id
    and a count. The extra bits are taken from the fingerprint.
    """
    low_bits = (vocab_size - 1).bit_length() + COUNT_BITS
    fingerprints = (entries >> low_bits) & (2**table.fingerprint_bits - 1)
    return fingerprints << (table.id_bits + COUNT_BITS) | entries & (2**low_bits - 1)
