"""The outline: the recent characters, without what stood in brackets that have closed."""

import unicodedata

import torch
from torch import Tensor, nn

from gpt_cli.model.cache import Cache
from gpt_cli.model.modern.contexts import MULTIPLIER, PRIME

LENGTHS = (3, 5, 7, 9, 12)


def nesting(character: str) -> int:
    """1 for a bracket that opens, in any script, and -1 for one that closes."""
    return {"Ps": 1, "Pe": -1}.get(unicodedata.category(character), 0)


class Outline(nn.Module):
    """Hashes the last few characters of the outline, in which `ab(c(d)e)f` reads `ab)f`.

    After a bracket a text takes up what it was saying before, and plain n-grams have lost that.
    """

    changes: Tensor
    multipliers: Tensor

    def __init__(self, characters: str) -> None:
        super().__init__()
        changes = list(map(nesting, characters))
        multipliers = [
            [pow(MULTIPLIER, 1000 + 16 * n + age, PRIME) * (age < n) for age in range(LENGTHS[-1])]
            for n in LENGTHS
        ]
        self.register_buffer("changes", torch.tensor(changes), persistent=False)
        self.register_buffer("multipliers", torch.tensor(multipliers), persistent=False)

    def forward(self, ids: Tensor, cache: Cache | None = None) -> Tensor:
        """[B, T] -> [B, T, len(LENGTHS)]"""
        T = ids.size(1)
        if cache is not None:
            ids = cache.extend((self, "ids"), ids[..., None])[..., 0]
        depth = self.changes[ids].cumsum(1).int()  # [B, S]
        places = torch.arange(ids.size(1), device=ids.device, dtype=torch.int32)
        # Each position follows the last earlier one that is no deeper. Place 0 follows itself.
        earlier = places * (places < places[-T:, None])  # [T, S]
        follows = (earlier * (depth[:, None] <= depth[:, -T:, None])).amax(-1).long()  # [B, T]
        if cache is not None:
            follows = cache.extend((self, "follows"), follows[..., None])[..., 0]
        chain = [places[-T:].long().expand(ids.size(0), T)]
        for _ in range(LENGTHS[-1] - 1):
            chain.append(follows.gather(1, chain[-1]))
        recent = ids.gather(1, torch.stack(chain, -1).flatten(1)).view(-1, T, 1, LENGTHS[-1])
        return ((recent + 1) * self.multipliers).sum(-1) % PRIME
