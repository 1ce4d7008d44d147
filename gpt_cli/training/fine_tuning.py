"""What a base model makes of the text that it is to be fine-tuned on."""

import copy
import math

import torch

from gpt_cli.config.choices import LOOKUPS
from gpt_cli.config.recipe import Base
from gpt_cli.data.batches import Windows
from gpt_cli.data.corpus import Corpus
from gpt_cli.inference.baselines import bzip2_bits_per_char
from gpt_cli.inference.evaluation import window_losses
from gpt_cli.kernels.inference_copy import fast_copy
from gpt_cli.model.gpt import GPT
from gpt_cli.model.modern.ngrams import tables_of
from gpt_cli.runs import weights
from gpt_cli.runs.checkpoint import Checkpoint

SCORED, COMPRESSED = 2**13, 2**20  # characters
NEW_SHARE, OTHER_SCRIPT = 0.03, 0.5  # of the text, in characters that the base has never seen


def appraise(base: Checkpoint, corpus: Corpus) -> Base:
    """It knows this kind of text if, as it is, it beats a compressor that learns from the text."""
    config, progress = base.header.config, base.header.progress
    new = corpus.frequencies[len(base.header.vocabulary) :].sum() / corpus.frequencies.sum()
    knows = False
    if new < NEW_SHARE:
        model = GPT(config.model, corpus.vocabulary.characters).eval()
        weights.load_grown(model, weights.restore(base))
        sample = Windows.covering(corpus.val, min(config.model.block_size, 256)).thinned(SCORED)
        bits = window_losses(fast_copy(model), sample).sum() / sample.characters / math.log(2)
        compressed = Windows.covering(corpus.train, SCORED).thinned(COMPRESSED)
        knows = bits < bzip2_bits_per_char(compressed, corpus.vocabulary)
    return Base(bool(knows), float(new), progress.train_characters, progress.epochs)


@torch.no_grad()
def take_over(model: GPT, base: GPT, foreign: Base | None) -> None:
    """Of the base for a `foreign` text, only what can help."""
    fresh = copy.deepcopy(model.state_dict()) if foreign else {}
    if any(getattr(model.config, key) != getattr(base.config, key) for key in LOOKUPS):
        base.embedding.lookups = model.embedding.lookups
    weights.load_grown(model, base)
    if foreign is None:
        return
    for table in tables_of(model).values():
        table.weight.zero_()
    if foreign.new_share > OTHER_SCRIPT:  # what the blocks know is then mostly in the way
        for name, weight in model.named_parameters():
            weight.lerp_(fresh[name], foreign.new_share)
