"""The whole model: embeddings, a stack of blocks, a norm and a head."""

from torch import Tensor, nn

from gpt_cli.config.schema import ModelConfig
from gpt_cli.model.block import Block
from gpt_cli.model.cache import Cache
from gpt_cli.model.embedding import Embedding
from gpt_cli.model.initialisation import initialise
from gpt_cli.model.modern.lookups import Lookups


class GPT(nn.Module):
    def __init__(self, config: ModelConfig, characters: str) -> None:
        super().__init__()
        self.config, self.vocab_size = config, len(characters)
        self.embedding = Embedding(config, characters)
        self.lookups = Lookups(config, characters)  # the classic model has none
        self.blocks = nn.ModuleList(Block(config, number) for number in range(config.n_layer))
        self.norm: nn.Module = nn.Identity()  # post-norm blocks end in a norm already
        if config.norm_position == "pre":
            self.norm = nn.LayerNorm(config.n_embd, elementwise_affine=config.bias)
        self.head = nn.Linear(config.n_embd, len(characters), bias=False)
        initialise(self, config)

    def forward(self, ids: Tensor, cache: Cache | None = None, last: int = 0) -> Tensor:
        """ids [B, T] -> logits [B, T, V]: at each position, a score for every next character.

        Only sampling passes the others: the ids continue the positions that the cache holds, and
        just the `last` few are scored.
        """
        x = self.embedding(ids, cache)  # [B, T, C]
        x, followers = self.lookups(x, ids, cache)
        for block in self.blocks:
            x = block(x, cache)
        if cache is not None:
            cache.length += ids.size(1)
        if 0 < last < x.size(1):
            x = x[:, -last:]
        x = self.norm(x)
        logits = self.head(x)
        if self.lookups.mixer is not None:  # n-gram counts have a say too
            logits = self.lookups.mixer(logits, x, followers)
        return logits
