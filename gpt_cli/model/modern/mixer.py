"""The mixer, by which the Transformer decides at each position how far to trust each context."""

import torch
from torch import Tensor, nn

from gpt_cli.model.modern.followers import Followers


class Mixer(nn.Module):
    """Combines the head's logits with the followers from several sources, in two ways.

    A boost multiplies a follower's probability by a power of its count, so evidence from several
    contexts adds up. A mixture then adds a part of each context's own distribution.
    """

    def __init__(self, sources: list[str], contexts: int, width: int) -> None:
        super().__init__()
        self.gates = nn.ModuleDict({name: _gates(contexts, width) for name in sources})

    def forward(self, logits: Tensor, x: Tensor, sources: dict[str, Followers]) -> Tensor:
        """logits [B, T, V], the last hidden state x [B, T, C] -> logits [B, T, V]"""
        ids, boosts, weights = [], [], []
        for name, followers in sources.items():
            if followers.ids.size(1) > x.size(1):  # Sampling scores only the last positions.
                followers = Followers(*(part[:, -x.size(1) :] for part in followers))
            exponents, log_weights = self.gates[name](x).float().unsqueeze(-1).chunk(2, dim=2)
            ids.append(followers.ids.flatten(2))
            boosts.append((exponents * followers.log_counts).flatten(2))
            weights.append((log_weights.exp() * followers.shares).flatten(2))
        index = torch.cat(ids, dim=-1)  # [B, T, the followers of all contexts]

        boosted = logits.to(torch.float32, copy=True).scatter_add_(-1, index, torch.cat(boosts, -1))
        mixture = boosted.softmax(-1).scatter_add(-1, index, torch.cat(weights, -1))
        # Logits need not be normalised. The small number keeps the logarithm finite.
        return mixture.clamp(min=1e-20).log()


@torch.no_grad()
def _gates(contexts: int, width: int) -> nn.Linear:
    """Returns a layer with a boost and a weight for each context. At first all count alike."""
    layer = nn.Linear(width, 2 * contexts)
    layer.weight.zero_()
    layer.bias[:contexts] = 0.4 / contexts
    layer.bias[contexts:] = -1
    return layer
