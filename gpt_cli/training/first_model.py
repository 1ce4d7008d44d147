"""Building the model that a run starts from: a new one, a base model or its last checkpoint."""

import torch

from gpt_cli.data.corpus import Corpus
from gpt_cli.device import CPU, seed_generators
from gpt_cli.model.gpt import GPT
from gpt_cli.runs import weights
from gpt_cli.runs.starting_point import StartingPoint
from gpt_cli.training.decision import Decision
from gpt_cli.training.distributed import Ranks
from gpt_cli.training.fine_tuning import base_entries, take_over
from gpt_cli.training.fold_tables import FoldTables
from gpt_cli.training.memory import check_memory
from gpt_cli.training.step import derive_seed


def build_model(
    decision: Decision, corpus: Corpus, start: StartingPoint, device: torch.device
) -> GPT:
    """Builds the model on the CPU, provided that its run would fit in the device's memory."""
    config = decision.config
    characters, vocab_size = corpus.vocabulary.characters, len(corpus.vocabulary)
    if (outline := weights.outline(config.model, characters)) is not None:
        check_memory(config, weights.size_of(outline), vocab_size, device)
    seed_generators(CPU, derive_seed(config.train.seed))
    model = GPT(config.model, characters)
    check_memory(config, weights.size_of(model), vocab_size, device)
    if start.own and not start.is_head_start:
        model.load_state_dict(weights.restore(start.own).state_dict())
    elif source := start.own or start.base:
        take_over(model, weights.restore(source), decision.base)
    return model


def fill_tables(
    model: GPT, decision: Decision, corpus: Corpus, start: StartingPoint, ranks: Ranks
) -> FoldTables | None:
    """Counts the n-grams of the text, if the model uses them.

    The counts of a base model's text are made only once, and then stay in the checkpoints.
    """
    if decision.folds is None:
        return None
    most = decision.config.train.counted_characters
    if start.base and "base_text" in model.lookups.tables:
        # The leader counts for all, because another machine may not have the base model's text.
        entries = ranks.on_leader(lambda: base_entries(model, start, corpus, most))
        model.lookups.table("base_text").entries.copy_(entries)
    return FoldTables(model, decision.folds, most)
