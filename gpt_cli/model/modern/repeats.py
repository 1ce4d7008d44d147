"""Repeats: what followed the last time that each context occurred in this window."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gpt_cli.model.cache import Cache

SLOTS = 128


class Repeats(nn.Module):
    """Tells the blocks those characters, as a hint. It is how a new name is spelt the second time.

    The hints fall silent once the longest context has occurred before. Without that, a sample that
    starts to repeat itself grows ever surer of it, and loops.
    """

    def __init__(self, contexts: int, vocab_size: int, width: int) -> None:
        super().__init__()
        # A row for each context and character, of which a large vocabulary has too many and so
        # shares SLOTS. Then a row for each character alone. Character 0 stands for no hint.
        empty = torch.zeros(contexts * SLOTS + 1 + vocab_size, width)
        self.hints = nn.EmbeddingBag.from_pretrained(empty, freeze=False, mode="mean")

    def forward(self, ids: Tensor, contexts: Tensor, cache: Cache | None = None) -> Tensor:
        """ids [B, T], contexts [B, T, K + 1] -> [B, T, C]"""
        B, T = ids.shape
        K = contexts.size(-1) - 1
        ids = ids[..., None]
        if cache is not None:
            ids = cache.extend((self, "ids"), ids)
            contexts = cache.extend((self, "contexts"), contexts)
        sequel = newest_sequel(contexts) if cache and T == 1 else sequels(contexts)[:, -T:]
        sequel = sequel[..., :K] * (sequel[..., K:] == 0)
        hinted = (ids.expand(-1, -1, K).gather(1, sequel) + 1) * (sequel > 0)  # [B, T, K]
        by_context = hinted % SLOTS + SLOTS * torch.arange(K, device=ids.device)
        rows = torch.cat([by_context, hinted + SLOTS * K], dim=-1)
        return self.hints(rows.view(B * T, 2 * K)).view(B, T, -1)


def sequels(contexts: Tensor) -> Tensor:
    """[B, S, K]: the position just after each context's last occurrence, or 0 if it had none."""
    S = contexts.size(1)
    positions = torch.arange(S, device=contexts.device)
    # Sorted by context and then by position, each occurrence comes just after the one before it.
    ordered, places = (contexts.transpose(1, 2) * S + positions).sort(dim=-1)
    same = F.pad((ordered - places)[..., 1:] == (ordered - places)[..., :-1], (1, 0))
    found = F.pad(places[..., :-1] + 1, (1, 0)) * same
    return torch.zeros_like(found).scatter(-1, places, found).transpose(1, 2)


def newest_sequel(contexts: Tensor) -> Tensor:
    """[B, 1, K]: the last row of `sequels`, for which one comparison is quicker than a sort."""
    after = torch.arange(1, contexts.size(1) + 1, device=contexts.device) % contexts.size(1)
    return ((contexts == contexts[:, -1:]) * after[:, None]).amax(1, keepdim=True)
