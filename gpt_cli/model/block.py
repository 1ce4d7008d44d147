"""The Transformer block: attention, then a feed-forward layer, each added to the stream."""

from torch import Tensor, nn

from gpt_cli.config.schema import ModelConfig
from gpt_cli.model.attention import Attention
from gpt_cli.model.cache import Cache
from gpt_cli.model.feed_forward import FeedForward
from gpt_cli.model.modern.token_shift import TokenShift, unshifted


class Block(nn.Module):
    def __init__(self, config: ModelConfig, number: int = 0) -> None:
        super().__init__()
        self.post_norm = config.norm_position == "post"
        self.norm1 = nn.LayerNorm(config.n_embd, elementwise_affine=config.bias)
        self.attention = Attention(config, recall=config.recall and number == config.n_layer - 1)
        self.norm2 = nn.LayerNorm(config.n_embd, elementwise_affine=config.bias)
        self.feed_forward = FeedForward(config)
        # In the classic model these two do nothing.
        self.shift1 = TokenShift(config.n_embd) if config.token_shift else unshifted
        self.shift2 = TokenShift(config.n_embd) if config.token_shift else unshifted

    def forward(self, x: Tensor, cache: Cache | None = None) -> Tensor:
        """[B, T, C] -> [B, T, C]"""
        if self.post_norm:  # as in the first Transformer
            x = self.norm1(x + self.attention(self.shift1(x, cache), cache))
            return self.norm2(x + self.feed_forward(self.shift2(x, cache)))
        x = x + self.attention(self.shift1(self.norm1(x), cache), cache)
        x = x + self.feed_forward(self.shift2(self.norm2(x), cache))
        return x
