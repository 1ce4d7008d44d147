"""The mixer lets the Transformer decide, at each position, how far to trust each n-gram count."""

import torch
from torch import Tensor, nn

from gpt_cli.model.modern.ngram_table import Followers


class Mixer(nn.Module):
    """Combines the head's logits with the followers from each source, in two steps.

    First, a boost multiplies each follower's probability by a power of its count, so that evidence
    from several contexts adds up. Then each context's own distribution is added, with a weight.
    """

    def __init__(self, sources: list[str], n_contexts: int, width: int) -> None:
        super().__init__()
        self.gates = nn.ModuleDict({name: _gates(n_contexts, width) for name in sources})

    def forward(self, logits: Tensor, x: Tensor, sources: dict[str, Followers]) -> Tensor:
        """Returns new logits [B, T, V]. The last hidden state x [B, T, C] sets the gates."""
        T = x.size(1)
        ids, boosts, additions = [], [], []
        for name, followers in sources.items():
            if followers.ids.size(1) > T:  # Sampling asks only for the last positions' logits.
                followers = Followers(*(part[:, -T:] for part in followers))
            gates = self.gates[name](x).float().unsqueeze(-1)
            exponents, log_weights = gates.chunk(2, dim=2)  # each [B, T, K, 1]
            ids.append(followers.ids.flatten(2))
            boosts.append((exponents * followers.log_counts).flatten(2))
            additions.append((log_weights.exp() * followers.probabilities).flatten(2))
        index = torch.cat(ids, dim=-1)  # [B, T, the followers of all contexts]

        boosted = logits.to(torch.float32, copy=True).scatter_add_(-1, index, torch.cat(boosts, -1))
        mixture = boosted.softmax(-1).scatter_add(-1, index, torch.cat(additions, -1))
        # Logits need not be normalised. The small number keeps the logarithm finite.
        return mixture.clamp(min=1e-20).log()


@torch.no_grad()
def _gates(n_contexts: int, width: int) -> nn.Linear:
    """Returns a layer that gives each context an exponent and a log weight, at first all alike."""
    layer = nn.Linear(width, 2 * n_contexts)
    layer.weight.zero_()
    layer.bias[:n_contexts] = 0.4 / n_contexts
    layer.bias[n_contexts:] = -1
    return layer
