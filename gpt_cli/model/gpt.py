"""The whole model: embeddings, a stack of blocks, a norm and a head."""

import torch
from torch import Tensor, nn

from gpt_cli.config.schema import ModelConfig
from gpt_cli.model.attention import Mask
from gpt_cli.model.block import Block
from gpt_cli.model.cache import Cache
from gpt_cli.model.embedding import Embedding
from gpt_cli.model.layers import Linear


class GPT(nn.Module):
    def __init__(self, config: ModelConfig, vocab_size: int) -> None:
        super().__init__()
        self.config, self.vocab_size = config, vocab_size
        self.embedding = Embedding(config, vocab_size)
        self.mask = Mask(config)
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.n_layer))
        self.norm: nn.Module = nn.Identity()  # post-norm blocks end in a norm already
        if config.norm_position == "pre":
            self.norm = nn.LayerNorm(config.n_embd, elementwise_affine=config.bias)
        self.head = Linear(config.n_embd, vocab_size, bias=False)
        self._initialise()

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def forward(self, ids: Tensor, cache: Cache | None = None, last: int | None = None) -> Tensor:
        """ids [B, T] -> logits [B, T, vocabulary], or those of the `last` few positions.

        With a cache, the ids continue the positions that it holds, and are added to it.
        """
        x = self.embedding(ids, cache)
        if x.is_cpu and torch.is_autocast_enabled("cpu"):
            x = x.to(torch.get_autocast_dtype("cpu"))  # a 16-bit stream saves a cast in each layer
        mask = self.mask(x, cache.length if cache else 0)
        for block in self.blocks:
            x = block(x, mask, cache)
        if cache:
            cache.length += ids.size(1)
        return self.head(self.norm(x[:, -last:] if last else x))

    def _initialise(self) -> None:
        """Blocks start by passing the stream on unchanged, and the head by guessing uniformly."""
        for name, parameter in self.named_parameters():
            if name.endswith(("out.weight", "head.weight", "bias")):
                nn.init.zeros_(parameter)
            elif name.endswith(("characters.weight", "positions.weight")) and self.config.bias:
                nn.init.normal_(parameter, std=0.05)
