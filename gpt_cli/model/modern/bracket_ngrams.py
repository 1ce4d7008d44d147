"""Bracket n-grams are n-grams that skip the contents of closed brackets.

After a closing bracket, a text continues what came before the opening one. An ordinary n-gram is
too short to see that far back.
"""

import unicodedata

import torch
from torch import Tensor, nn

from gpt_cli.model.cache import Cache, running_sum

BRACKET_ORDERS = (1, 3, 5, 8, 12, 18)  # These are the lengths of the bracket n-grams.
DIGITS = "0123456789"


def nesting(character: str) -> int:
    """Returns 1 for an opening bracket of any script, -1 for a closing one, and otherwise 0."""
    return {"Ps": 1, "Pe": -1}.get(unicodedata.category(character), 0)


class Brackets(nn.Module):
    changes: Tensor
    digit_bits: Tensor

    def __init__(self, characters: str) -> None:
        super().__init__()
        # A character's row says what it adds to the depth, and then to the count of each digit.
        changes = [[nesting(c)] + [c.count(digit) for digit in DIGITS] for c in characters]
        self.register_buffer("changes", torch.tensor(changes), persistent=False)
        self.register_buffer("digit_bits", 2 ** torch.arange(len(DIGITS)), persistent=False)

    def recent_ids(self, ids: Tensor, cache: Cache | None = None) -> Tensor:
        """Returns the last 18 ids [B, T, 18], newest first, reading `ab(c(d)e)f` as `ab)f`.

        A closing bracket gets an id above the vocabulary's, which also tells the first character
        that it enclosed. In a molecule, `c(=O)` and `c(C)` allow different things to follow.
        """
        B, T = ids.shape
        if cache is not None:
            ids = cache.extend((self, "ids"), ids[..., None])[..., 0]  # [B, S]
        depth_changes = self.changes[:, 0][ids]
        depth = depth_changes.cumsum(1).int()  # [B, S]
        positions = torch.arange(ids.size(1), device=ids.device, dtype=torch.int32)
        # Each position links to the last earlier one that is no deeper, or else to position 0.
        earlier = positions * (positions < positions[-T:, None])  # [T, S]
        links = (earlier * (depth[:, None] <= depth[:, -T:, None])).amax(-1).long()  # [B, T]
        if cache is not None:
            links = cache.extend((self, "links"), links[..., None])[..., 0]
        # A closing bracket links to the position before its opening one.
        first_inside = ids.gather(1, torch.minimum(links + 2, positions.long()))
        ids = torch.where(depth_changes < 0, ids + (first_inside + 1) * len(self.changes), ids)
        chain = [positions[-T:].long().expand(B, T)]
        for _ in range(BRACKET_ORDERS[-1] - 1):
            chain.append(links.gather(1, chain[-1]))
        return ids.gather(1, torch.stack(chain, -1).flatten(1)).view(B, T, -1)

    def still_open(self, ids: Tensor, cache: Cache | None = None) -> Tensor:
        """Packs the number of open brackets and the set of unpaired digits into [B, T, 1].

        In a molecule's SMILES string, an unpaired digit is an open ring, so it cannot end yet.
        """
        totals = running_sum(self.changes[ids], self, cache)  # [B, T, 11]
        depth, digit_counts = totals[..., :1], totals[..., 1:]
        unpaired = ((digit_counts & 1) * self.digit_bits).sum(-1, keepdim=True)
        return depth * 2 ** len(DIGITS) + unpaired
