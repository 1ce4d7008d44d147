"""A GPT predicts each next character with embeddings, a stack of blocks, a norm and a head."""

from torch import Tensor, nn

from gpt_cli.config.schema import ModelConfig
from gpt_cli.model.block import Block
from gpt_cli.model.cache import Cache
from gpt_cli.model.embedding import Embedding
from gpt_cli.model.initialisation import initialise
from gpt_cli.model.modern.lookups import Lookups
from gpt_cli.model.partial_block import PartialBlock


class GPT(nn.Module):
    def __init__(self, config: ModelConfig, characters: str) -> None:
        super().__init__()
        self.config, self.vocab_size = config, len(characters)
        self.embedding = Embedding(config, characters)
        self.lookups = Lookups(config, characters)  # In the classic model, this does nothing.
        has_all_parts = config.ff_ratio > 0 and config.residual and config.norm_position != "none"
        block_type = Block if has_all_parts else PartialBlock
        self.blocks = nn.ModuleList(block_type(config, index) for index in range(config.n_layer))
        self.norm: nn.Module = nn.Identity()  # Only pre-norm blocks need a final norm.
        if config.norm_position == "pre":
            self.norm = nn.LayerNorm(config.n_embd, elementwise_affine=config.bias)
        self.head = nn.Linear(config.n_embd, len(characters), bias=False)
        initialise(self, config)

    def forward(self, ids: Tensor, cache: Cache | None = None, last: int = 0) -> Tensor:
        """Maps ids [B, T] to logits [B, T, V], which score every possible next character.

        Only sampling passes the other arguments. With a `cache`, the ids continue the text that it
        holds. With `last`, only that many of the final positions get logits.
        """
        x = self.embedding(ids, cache)  # [B, T, C]
        x, followers = self.lookups(x, ids, cache)
        for block in self.blocks:
            x = block(x, cache)  # [B, T, C]
        if cache is not None:
            cache.length += ids.size(1)
        if 0 < last < x.size(1):
            x = x[:, -last:]
        x = self.norm(x)
        logits = self.head(x)  # [B, T, V]
        if self.lookups.mixer is not None:  # The modern model mixes in its n-gram counts.
            logits = self.lookups.mixer(logits, x, followers)
        return logits
