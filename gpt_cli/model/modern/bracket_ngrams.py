"""Bracket n-grams: the recent characters, without what stood in brackets that have closed."""

import unicodedata

import torch
from torch import Tensor, nn

from gpt_cli.model.cache import Cache, running_sum

BRACKET_ORDERS = (1, 3, 5, 8, 12)
DIGITS = "0123456789"


def nesting(character: str) -> int:
    """Returns 1 for a bracket that opens, in any script, and -1 for one that closes."""
    return {"Ps": 1, "Pe": -1}.get(unicodedata.category(character), 0)


class SkipBrackets(nn.Module):
    """Finds the last few characters when `ab(c(d)e)f` is read as `ab)f`.

    After a bracket a text takes up what it was saying before, and plain n-grams have lost that.
    """

    changes: Tensor

    def __init__(self, characters: str) -> None:
        super().__init__()
        changes = torch.tensor([nesting(character) for character in characters])
        self.register_buffer("changes", changes, persistent=False)

    def forward(self, ids: Tensor, cache: Cache | None = None) -> Tensor:
        """[B, T] -> [B, T, 12]: the ids of those characters, the newest first."""
        B, T = ids.shape
        if cache is not None:
            ids = cache.extend((self, "ids"), ids[..., None])[..., 0]
        depth = self.changes[ids].cumsum(1).int()  # [B, S]
        places = torch.arange(ids.size(1), device=ids.device, dtype=torch.int32)
        # Each position follows the last earlier one that is no deeper. Place 0 follows itself.
        earlier = places * (places < places[-T:, None])  # [T, S]
        follows = (earlier * (depth[:, None] <= depth[:, -T:, None])).amax(-1).long()  # [B, T]
        if cache is not None:
            follows = cache.extend((self, "follows"), follows[..., None])[..., 0]
        chain = [places[-T:].long().expand(B, T)]
        for _ in range(BRACKET_ORDERS[-1] - 1):
            chain.append(follows.gather(1, chain[-1]))
        return ids.gather(1, torch.stack(chain, -1).flatten(1)).view(B, T, -1)


class StillOpen(nn.Module):
    """Tells how many brackets are open, and which digits have occurred an odd number of times.

    In a molecule those digits are the open rings. Counts that know this learn when an item may end.
    """

    changes: Tensor
    digit_bits: Tensor

    def __init__(self, characters: str) -> None:
        super().__init__()
        changes = [[nesting(c), *(c == digit for digit in DIGITS)] for c in characters]
        self.register_buffer("changes", torch.tensor(changes), persistent=False)
        self.register_buffer("digit_bits", 2 ** torch.arange(len(DIGITS)), persistent=False)

    def forward(self, ids: Tensor, cache: Cache | None = None) -> Tensor:
        """[B, T] -> [B, T, 1]: one number, with a bit for each digit and the depth above those."""
        totals = running_sum(self.changes[ids], self, cache)  # [B, T, 11]
        depth, digits = totals[..., :1], totals[..., 1:]
        return depth * 2 ** len(DIGITS) + ((digits & 1) * self.digit_bits).sum(-1, keepdim=True)
