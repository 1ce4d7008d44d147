"""A Transformer block runs attention and then a feed-forward layer.

Each of them adds its output to the vectors x, which are known as the residual stream.
"""

from torch import Tensor, nn

from gpt_cli.config.schema import ModelConfig
from gpt_cli.model.attention import Attention
from gpt_cli.model.cache import Cache
from gpt_cli.model.feed_forward import FeedForward
from gpt_cli.model.modern.token_shift import TokenShift, unshifted


class Block(nn.Module):
    def __init__(self, config: ModelConfig, index: int = 0) -> None:
        super().__init__()
        self.post_norm = config.norm_position == "post"
        is_last = index == config.n_layer - 1
        self.norm1: nn.Module = nn.LayerNorm(config.n_embd, elementwise_affine=config.bias)
        self.attention = Attention(config, has_induction_head=config.recall and is_last)
        self.norm2: nn.Module = nn.LayerNorm(config.n_embd, elementwise_affine=config.bias)
        self.feed_forward = FeedForward(config)
        # In the classic model, these two return their input unchanged.
        self.shift1 = TokenShift(config.n_embd) if config.token_shift else unshifted
        self.shift2 = TokenShift(config.n_embd) if config.token_shift else unshifted

    def forward(self, x: Tensor, cache: Cache | None = None) -> Tensor:
        """Returns the residual stream x [B, T, C] with the outputs of both sublayers added."""
        if self.post_norm:  # The original Transformer normalises after each sum.
            x = self.norm1(x + self.attention(self.shift1(x, cache), cache))
            return self.norm2(x + self.feed_forward(self.shift2(x, cache)))
        x = x + self.attention(self.shift1(self.norm1(x), cache), cache)
        x = x + self.feed_forward(self.shift2(self.norm2(x), cache))
        return x
