"""The mixer, by which the Transformer decides at each position how far to trust each context."""

import os

X = lambda k, d=0: float(os.environ.get(k, d))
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
        logits, T, mixed_in = logits.float(), x.size(1), []
        for name, followers in sources.items():
            ids, log_counts, shares = (part[:, -T:] for part in followers)
            boosts, log_weights = self.gates[name](x).float().unsqueeze(-1).chunk(2, dim=2)
            logits = logits.scatter_add(-1, ids.flatten(2), (boosts * log_counts).flatten(2))
            if name != "repeats" or X("RM", 1):
                mixed_in.append((ids.flatten(2), (log_weights.exp() * shares).flatten(2)))
        if X("NOMIX"):
            return logits
        mixture = logits.softmax(-1)
        for ids, weights in mixed_in:
            mixture = mixture.scatter_add(-1, ids, weights)
        # Logits need not be normalised. The small number keeps the logarithm finite.
        return (mixture + 1e-20).log()


@torch.no_grad()
def _gates(contexts: int, width: int) -> nn.Linear:
    """Returns a layer with a boost and a weight for each context. At first all count alike."""
    layer = nn.Linear(width, 2 * contexts)
    layer.weight.zero_()
    layer.bias[:contexts] = X("G0", 0.4) / contexts
    layer.bias[contexts:] = X("M0", -1)
    return layer
