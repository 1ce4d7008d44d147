"""In old checkpoints (formats 1 and 2), the n-gram table holds learned vectors, not counts.

Each position has several contexts, such as its last 3 characters or its last 2 words. The hash of
each picks a row of the table, and the rows are added to the position's embedding. Old models use
this code so that they give the same logits as before. They are never trained again in this form.
"""

import torch
from pydantic import BaseModel
from torch import Tensor, nn
from torch.nn import functional as F

from gpt_cli.config.schema import ModelConfig
from gpt_cli.config.values import NonNegativeInt, PositiveInt
from gpt_cli.model.cache import Cache, with_history
from gpt_cli.model.gpt import GPT
from gpt_cli.model.modern.contexts import MAX_ORDER, is_in_word, ngram_orders
from gpt_cli.model.modern.lookups import Lookups
from gpt_cli.model.modern.ngram_table import Followers
from gpt_cli.model.modern.repeats import Repeats

PRIME, MULTIPLIER = 2**31 - 1, 48271
BRACKET_ORDERS = (3, 5, 7, 9, 12)  # the lengths of contexts that skip the text in closed brackets


class LearnedTable(BaseModel):
    """Gives the shape of a learned n-gram table. A width of 0 means the model's `n_embd`."""

    rows: PositiveInt
    width: NonNegativeInt

    def parameters(self, n_embd: int) -> int:
        return (self.rows + n_embd) * (self.width or n_embd)


class LearnedLookups(Lookups):
    word_limits: Tensor
    multipliers: Tensor
    bracket_multipliers: Tensor
    in_word: Tensor

    def __init__(self, config: ModelConfig, characters: str, shape: LearnedTable) -> None:
        super().__init__(config, characters)
        self.tables, self.mixer, self.vocab_size = nn.ModuleDict(), None, len(characters)
        self.ngrams = _Table(shape, config.n_embd) if config.has_counts else None

        # Each context has a limit in characters and one in words. The last context is not for the
        # table, but for `repeats`, which finds where the same text came earlier in the input.
        limits = [(order, MAX_ORDER) for order in ngram_orders(config) if order > 1]
        limits += [(MAX_ORDER + 2 * words, words) for words in range(1, config.ngram_words + 1)]
        limits += [(MAX_ORDER, MAX_ORDER)]
        if self.repeats is not None:
            self.repeats = Repeats(len(characters), len(limits) - 1, config.n_embd)
        buffers = {
            "word_limits": [[words] for _, words in limits],
            "multipliers": [_multipliers(16 * n, n, MAX_ORDER) for n, _ in limits],
            "bracket_multipliers": [
                _multipliers(1000 + 16 * n, n, BRACKET_ORDERS[-1]) for n in BRACKET_ORDERS
            ],
            "in_word": [0, *map(is_in_word, characters)],
        }
        for name, values in buffers.items():
            self.register_buffer(name, torch.tensor(values), persistent=False)

    def forward(
        self, x: Tensor, ids: Tensor, cache: Cache | None = None
    ) -> tuple[Tensor, dict[str, Followers]]:
        x, _ = super().forward(x, ids, cache)
        contexts = self._hash_contexts(ids, cache)
        if self.ngrams is not None:
            keys = contexts[..., :-1]
            if self.contexts.brackets is not None:
                # Formats 1 and 2 read fewer ids, and nothing of what a bracket enclosed.
                recent = self.contexts.brackets.recent_ids(ids, cache)[..., : BRACKET_ORDERS[-1]]
                recent = recent.unsqueeze(2) % self.vocab_size + 1
                keys = torch.cat([keys, (recent * self.bracket_multipliers).sum(-1) % PRIME], -1)
            x = x + self.ngrams(keys)
        if self.repeats is not None:
            x = x + self.repeats(ids, contexts, cache)[0]
        return x, {}

    def _hash_contexts(self, ids: Tensor, cache: Cache | None) -> Tensor:
        """Maps ids [B, T] to the hashes of their contexts [B, T, K + 1], as old releases did."""
        history = with_history(ids[..., None] + 1, MAX_ORDER - 1, self, cache)
        recent = history.unfold(1, MAX_ORDER, 1).flip(-1)  # [B, T, 1, MAX_ORDER], the newest first
        is_letter = self.in_word[recent]
        is_first_letter = is_letter > F.pad(is_letter, (-1, 1))
        newer_words = F.pad(is_first_letter.cumsum(-1), (1, -1))
        terms = torch.where(newer_words < self.word_limits, recent * self.multipliers, 0)
        return terms.sum(-1) % PRIME


def reusable_weights(model: GPT) -> dict[str, Tensor]:
    """Returns the weights that can go into a new model. An old model's `repeats` cannot."""
    weights = model.state_dict()
    if isinstance(model.lookups, LearnedLookups):
        weights.pop("lookups.repeats.hints.weight", None)
    return weights


class _Table(nn.Module):
    """Sums one learned row for each of a position's contexts."""

    def __init__(self, shape: LearnedTable, n_embd: int) -> None:
        super().__init__()
        self.table = nn.Embedding.from_pretrained(
            torch.empty(shape.rows, shape.width or n_embd), freeze=False
        )
        self.widen = nn.Linear(shape.width, n_embd, bias=False) if shape.width else nn.Identity()

    def forward(self, contexts: Tensor) -> Tensor:
        return self.widen(self.table(contexts % self.table.num_embeddings).sum(2))


def _multipliers(first_power: int, length: int, size: int) -> list[int]:
    """Returns the hash's factors for the last `length` characters, padded with zeros to `size`."""
    return [pow(MULTIPLIER, first_power + age, PRIME) if age < length else 0 for age in range(size)]
