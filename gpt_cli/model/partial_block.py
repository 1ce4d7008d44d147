"""A partial block has some of its parts left out, as in the early steps of a course on GPTs."""

from torch import Tensor, nn

from gpt_cli.config.schema import ModelConfig
from gpt_cli.model.block import Block
from gpt_cli.model.cache import Cache


class PartialBlock(Block):
    """This block lacks its feed-forward layer, its residual connections, its norms, or several."""

    def __init__(self, config: ModelConfig, index: int = 0) -> None:
        # A whole block is built first, and then the parts are taken out.
        super().__init__(config.model_copy(update={"ff_ratio": config.ff_ratio or 1}), index)
        self.residual, self.has_feed_forward = config.residual, config.ff_ratio > 0
        if config.norm_position == "none":
            self.norm1, self.norm2 = nn.Identity(), nn.Identity()
        if not self.has_feed_forward:
            del self.feed_forward, self.norm2, self.shift2

    def forward(self, x: Tensor, cache: Cache | None = None) -> Tensor:
        """Passes x [B, T, C] through the parts that the block has, and keeps its shape."""
        y = self.attention(self.shift1(self._before(x, self.norm1), cache), cache)
        x = self._after(x, y, self.norm1)
        if self.has_feed_forward:
            y = self.feed_forward(self.shift2(self._before(x, self.norm2), cache))
            x = self._after(x, y, self.norm2)
        return x

    def _before(self, x: Tensor, norm: nn.Module) -> Tensor:
        """Returns a sublayer's input, which is x, normalised unless the block is post-norm."""
        return x if self.post_norm else norm(x)

    def _after(self, x: Tensor, y: Tensor, norm: nn.Module) -> Tensor:
        """Returns what is passed on after a sublayer has turned x into y."""
        x = x + y if self.residual else y
        return norm(x) if self.post_norm else x
