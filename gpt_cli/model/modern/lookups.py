"""What the modern model adds to a character's embedding, from the characters before it."""

import torch
from torch import Tensor, nn

from gpt_cli.config.schema import ModelConfig
from gpt_cli.model.cache import Cache
from gpt_cli.model.modern.category import Category
from gpt_cli.model.modern.contexts import Contexts
from gpt_cli.model.modern.ngrams import NgramTable
from gpt_cli.model.modern.outline import Outline
from gpt_cli.model.modern.repeats import Repeats
from gpt_cli.model.modern.tally import Tally


class Lookups(nn.Module):
    def __init__(self, config: ModelConfig, characters: str) -> None:
        super().__init__()
        self.contexts = Contexts(config, characters)
        count = self.contexts.count
        self.ngrams = NgramTable(config) if config.ngram_order > 1 else None
        self.outline = Outline(characters) if self.ngrams and config.ngram_outline else None
        repeats = config.repeats and count
        self.repeats = Repeats(count, len(characters), config.n_embd) if repeats else None
        self.tally = Tally(config.n_embd) if config.tally else None
        self.category = Category() if config.category else None

    def forward(self, x: Tensor, ids: Tensor, cache: Cache | None = None) -> Tensor:
        """x [B, T, C], ids [B, T] -> [B, T, C]"""
        if self.category is not None:
            x = x + self.category(x, cache)
        if self.ngrams is not None or self.repeats is not None:
            contexts = self.contexts(ids, cache)
        if self.ngrams is not None:  # what followed these contexts in the training text
            keys = contexts[..., :-1]
            if self.outline is not None:
                keys = torch.cat([keys, self.outline(ids, cache)], dim=-1)
            x = x + self.ngrams(keys)
        if self.repeats is not None:  # what followed them in this window
            x = x + self.repeats(ids, contexts, cache)
        if self.tally is not None:
            x = x + self.tally(ids, cache)
        return x
