"""Finds the character that followed each context when it last occurred in the window.

That is how the model spells a new name in the same way the second time.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gpt_cli.model.cache import Cache
from gpt_cli.model.modern.ngram_table import Followers

SLOTS = 128  # Each context has this many rows. In a larger vocabulary, characters share them.


class Repeats(nn.Module):
    first_rows: Tensor

    def __init__(self, vocab_size: int, n_contexts: int, width: int) -> None:
        super().__init__()
        # A hint is a mean of learned rows. There is a row for each pair of a context and a
        # follower, and then one for each follower alone. Follower 0 means that none was found.
        zeros = torch.zeros(n_contexts * SLOTS + 1 + vocab_size, width)
        self.hints = nn.EmbeddingBag.from_pretrained(zeros, freeze=False, mode="mean")
        self.register_buffer("first_rows", SLOTS * torch.arange(n_contexts), persistent=False)

    def forward(
        self, ids: Tensor, contexts: Tensor, cache: Cache | None = None
    ) -> tuple[Tensor, Followers]:
        """Returns a hint [B, T, C] and the followers, for ids [B, T] and hashes [B, T, K + 1]."""
        B, T = ids.shape
        K = contexts.size(-1) - 1
        contexts = contexts.transpose(1, 2)  # [B, K + 1, T]
        if cache is not None:
            ids = cache.extend((self, "ids"), ids.unsqueeze(-1)).squeeze(-1)
            contexts = cache.extend((self, "contexts"), contexts.unsqueeze(-1)).squeeze(-1)
        if cache is not None and cache.length and T == 1:
            found = newest_follower_position(contexts)
        else:
            found = follower_positions(contexts)[..., -T:]
        positions, of_longest = found.transpose(1, 2).split_with_sizes([K, 1], dim=-1)
        follower_ids = ids.gather(1, positions.flatten(1)).view(B, T, K)
        # Once the longest context has occurred before, no followers are given. Otherwise a sample
        # that starts to repeat itself would grow ever surer of it, and loop.
        is_found = (positions > 0) & (of_longest == 0)
        follower = (follower_ids + 1) * is_found
        rows = torch.cat([follower % SLOTS + self.first_rows, follower + SLOTS * K], dim=-1)
        hint = self.hints(rows.view(B * T, 2 * K)).view(B, T, -1)
        count = is_found.float().unsqueeze(-1)  # A count of 0 or 1 equals its log2(1 + count).
        return hint, Followers(follower_ids.unsqueeze(-1), count, count / 2)


def follower_positions(contexts: Tensor) -> Tensor:
    """Returns for each hash [B, K, S] the position after its previous occurrence, or 0 if none."""
    S = contexts.size(-1)
    # Both sorts are of contiguous 32-bit numbers: on Apple's GPUs, torch 2.12 gets others wrong.
    ordered, positions = contexts.int().contiguous().sort(dim=-1)
    is_repeat = F.pad(ordered[..., 1:] == ordered[..., :-1], (1, 0))
    # Equal contexts are now side by side, and the second sort orders each group by position. One
    # stable sort would do both, but it cannot be exported to ONNX.
    offsets = S * (~is_repeat).cumsum(-1)
    positions = (offsets + positions).int().sort(dim=-1).values - offsets
    found = F.pad(positions[..., :-1] + 1, (1, 0)) * is_repeat
    return torch.zeros_like(found).scatter(-1, positions, found)


def newest_follower_position(contexts: Tensor) -> Tensor:
    """Returns `follower_positions` for only the newest position [B, K, 1], which needs no sort."""
    S = contexts.size(-1)
    # The newest position always matches itself, and gives the 0 that stands for no occurrence.
    after = torch.arange(1, S + 1, device=contexts.device, dtype=torch.int32) % S
    return torch.where(contexts == contexts[..., -1:], after, 0).amax(-1, keepdim=True).long()
