"""In causal self-attention, each position takes a weighted sum of the positions up to itself."""

import torch
from torch import Tensor, nn

from gpt_cli.config.schema import ModelConfig
from gpt_cli.model.cache import Cache
from gpt_cli.model.modern.induction_head import InductionHead
from gpt_cli.model.modern.positions import Alibi, Rotary


class Attention(nn.Module):
    def __init__(self, config: ModelConfig, has_induction_head: bool = False) -> None:
        super().__init__()
        self.n_head = config.n_head
        # One layer computes the queries, keys and values of all heads at once.
        self.qkv = nn.Linear(config.n_embd, 3 * config.n_embd, bias=False)
        self.induction_head = InductionHead(self.qkv, self.n_head) if has_induction_head else None
        self.rotary = Rotary(config) if config.positions == "rope" else None
        self.core = AttentionCore(config, has_induction_head)
        self.out = nn.Linear(config.n_embd, config.n_embd, bias=config.bias)
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, x: Tensor, cache: Cache | None = None) -> Tensor:
        """Returns what each position of x [B, T, C] gathers by attention, also as [B, T, C]."""
        B, T, C = x.shape
        # A position's query is what it looks for, its key what it offers, its value what it gives.
        q, k, v = self.qkv(x).view(B, T, 3, self.n_head, -1).unbind(2)
        q, k, v = q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)  # each [B, H, T, D]
        if self.induction_head is not None:
            k = self.induction_head(k, cache)
        if self.rotary is not None:
            q, k = self.rotary(q, cache), self.rotary(k, cache)
        if cache is not None:  # The cache supplies the keys and values of earlier positions.
            k, v = cache.extend((self, "keys"), k), cache.extend((self, "values"), v)
        y = self.core(q, k, v)  # [B, H, T, D]
        y = y.transpose(1, 2).reshape(B, T, C)  # This puts the heads' outputs side by side.
        return self.dropout(self.out(y))


class AttentionCore(nn.Module):
    def __init__(self, config: ModelConfig, has_induction_head: bool = False) -> None:
        super().__init__()
        head_size = config.n_embd // config.n_head
        self.scale = (config.n_embd if config.attention_scale == "width" else head_size) ** -0.5
        self.alibi = Alibi(config, has_induction_head) if config.positions == "alibi" else None
        self.softmax = nn.Softmax(dim=-1)  # It is a module so that a hook can read the weights.
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """Returns for each query a sum of the values, weighted by how well their keys match it.

        There are S keys, and the T queries belong to the last T of them. Without a cache, S is T.
        """
        T, S = q.size(2), k.size(2)
        positions = torch.arange(S, device=q.device)
        distance = positions[S - T :, None] - positions  # [T, S], from a query back to a key

        scores = q @ k.transpose(2, 3) * self.scale  # [B, H, T, S]
        if self.alibi is not None:
            scores = self.alibi(scores, distance)
        scores = scores.masked_fill(distance < 0, -torch.inf)  # This hides the future.
        weights = self.dropout(self.softmax(scores))  # [B, H, T, S], each row summing to 1
        return weights @ v  # [B, H, T, D]
