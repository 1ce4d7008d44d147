"""Repeats: what followed the last time that each context occurred in this window."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gpt_cli.model.cache import Cache
from gpt_cli.model.modern.followers import Followers

SLOTS = 128


class Repeats(nn.Module):
    """Finds those characters, for the blocks and the mixer. So a new name is spelt alike each time.

    The hints fall silent once the longest context has occurred before. Without that, a sample that
    starts to repeat itself grows ever surer of it, and loops.
    """

    first_rows: Tensor

    def __init__(self, vocab_size: int, contexts: int, width: int) -> None:
        super().__init__()
        # A row for each context and character, of which a large vocabulary has too many and so
        # shares SLOTS. Then a row for each character alone. Character 0 stands for no hint.
        empty = torch.zeros(contexts * SLOTS + 1 + vocab_size, width)
        self.hints = nn.EmbeddingBag.from_pretrained(empty, freeze=False, mode="mean")
        self.register_buffer("first_rows", SLOTS * torch.arange(contexts), persistent=False)

    def forward(
        self, ids: Tensor, contexts: Tensor, cache: Cache | None = None
    ) -> tuple[Tensor, Followers]:
        """ids [B, T], contexts [B, T, K + 1] -> a hint [B, T, C], and one follower per context"""
        B, T = ids.shape
        K = contexts.size(-1) - 1
        contexts = contexts.transpose(1, 2)  # [B, K + 1, T]: searches run along the positions
        if cache is not None:
            ids = cache.extend((self, "ids"), ids.unsqueeze(-1)).squeeze(-1)
            contexts = cache.extend((self, "contexts"), contexts.unsqueeze(-1)).squeeze(-1)
        one_more = cache is not None and T == 1 < ids.size(1)
        found = newest_sequel(contexts) if one_more else sequels(contexts)[..., -T:]
        sequel, longest = found.transpose(1, 2).split_with_sizes([K, 1], dim=-1)
        followed_by = ids.gather(1, sequel.flatten(1)).view(B, T, K)
        is_found = (sequel > 0) & (longest == 0)
        hinted = (followed_by + 1) * is_found
        by_context = hinted % SLOTS + self.first_rows
        rows = torch.cat([by_context, hinted + SLOTS * K], dim=-1)
        hint = self.hints(rows.view(B * T, 2 * K)).view(B, T, -1)
        count = is_found.float().unsqueeze(-1)  # 0 or 1, which is log2(1 + count) as well
        return hint, Followers(followed_by.unsqueeze(-1), count, count / 2)


def sequels(contexts: Tensor) -> Tensor:
    """[B, K, S]: the position just after each context's last occurrence, or 0 if it had none."""
    S = contexts.size(-1)
    # Both sorts are of contiguous 32-bit numbers: on Apple's GPUs, torch 2.12 gets others wrong.
    ordered, places = contexts.int().contiguous().sort(dim=-1)
    same = F.pad(ordered[..., 1:] == ordered[..., :-1], (1, 0))
    # Equal contexts are now side by side, and the second sort orders each group by position. One
    # stable sort would do both, but it cannot be exported to ONNX.
    offsets = S * (~same).cumsum(-1)
    places = (offsets + places).int().sort(dim=-1).values - offsets
    found = F.pad(places[..., :-1] + 1, (1, 0)) * same
    return torch.zeros_like(found).scatter(-1, places, found)


def newest_sequel(contexts: Tensor) -> Tensor:
    """[B, K, 1]: the last of `sequels`, for which one comparison is quicker than a sort."""
    S = contexts.size(-1)
    after = torch.arange(1, S, device=contexts.device, dtype=torch.int32)
    earlier, newest = contexts.split_with_sizes([S - 1, 1], dim=-1)
    return ((earlier == newest) * after).amax(-1, keepdim=True).long()
