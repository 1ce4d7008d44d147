"""A faster attention core, which uses fused kernels or works on chunks of queries."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gpt_cli.model import attention
from gpt_cli.model.modern.positions import Alibi
from gpt_cli.source_code import current_fingerprint

# This is the fingerprint of the forward methods that this file replaces. After any edit to them,
# they run as written. To have both the edit and the speed, make the edit here too, and take the new
# fingerprint from the failing test in tests/test_kernels.py.
KNOWN = "71726576"
# Attending with this many queries at a time makes memory grow with the window's length, not with
# its square.
CHUNK = 256
# With fewer keys than this over all sequences and heads, a single bf16 query is run in fp32.
MANY = 6000


def is_unedited(core: attention.AttentionCore) -> bool:
    """Returns whether the core has the source and the layers that this file's version assumes."""
    return (
        current_fingerprint(attention.AttentionCore.forward, Alibi.forward) == KNOWN
        and isinstance(core.scale, float)
        and type(core.softmax) is nn.Softmax
        and core.softmax.dim == -1
        and type(core.dropout) is nn.Dropout
        and (core.alibi is None or type(core.alibi) is Alibi)
        and not list(core.parameters())
    )


class AttentionCore(attention.AttentionCore):
    _largest_mask: Tensor | None = None

    def forward(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        T, S = q.shape[2], k.shape[2]
        # A single query sees all keys, so it needs no causal mask.
        if T == 1 and not self.training:
            if q.dtype == torch.bfloat16 and q.is_cpu and not torch.is_autocast_enabled("cpu"):
                return self._in_16_bits(q, k, v)
            costs = None if self.alibi is None else self._mask(T, S, q)
            return F.scaled_dot_product_attention(q, k, v, costs, scale=self.scale)
        explicit = q.is_cpu and (self.training or torch.is_autocast_enabled("cpu"))
        needs_mask = explicit or self.alibi is not None or T < S
        if needs_mask and T > CHUNK:  # each chunk also skips the keys in its future
            ends = range(S - T + CHUNK, S + CHUNK, CHUNK)
            chunks = zip(q.split(CHUNK, 2), ends, strict=True)
            return torch.cat([self.forward(c, k[:, :, :e], v[:, :, :e]) for c, e in chunks], 2)
        # Two matrix products are faster than the CPU's fused kernel in 16 bits, and much faster in
        # the backward pass.
        if explicit:
            scores = (q * self.scale) @ k.contiguous().mT
            scores += self._mask(T, S, scores)
            return self.dropout(scores.softmax(-1)) @ v
        mask = self._mask(T, S, q) if needs_mask else None
        dropout = self.dropout.p if self.training else 0.0
        causal = mask is None
        return F.scaled_dot_product_attention(q, k, v, mask, dropout, causal, scale=self.scale)

    def _in_16_bits(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """Computes attention for a single bf16 query on a CPU.

        For that case, the fused kernel is several times slower in bf16 than in fp32.
        """
        B, H, S, D = k.shape
        if B * H * S < MANY:
            return self.forward(q.float(), k.float(), v.float()).bfloat16()
        # A product with only the filled part of the key-value cache would copy that part first.
        keys, values = _whole_buffer(k), _whole_buffer(v)
        scores = ((q * self.scale) @ keys.mT)[..., :S]
        if self.alibi is not None:
            scores = scores + self._mask(1, S, scores)
        rows = torch.arange(B * H)[:, None] * values.size(2) + torch.arange(S)
        weights = scores.softmax(-1).view(B * H, S)
        sums = F.embedding_bag(rows, values.view(-1, D), mode="sum", per_sample_weights=weights)
        return sums.view(B, H, 1, D)

    def _mask(self, T: int, S: int, like: Tensor) -> Tensor:
        """Returns the causal mask, with any ALiBi bias, to add to the scores [B, H, T, S].

        It depends only on the distance between positions, so one cached mask serves all smaller
        sizes.
        """
        mask = None if torch.compiler.is_compiling() else self._largest_mask
        if mask is not None and (mask.dtype != like.dtype or mask.device != like.device):
            mask = None
        if mask is None or mask.shape[2] < T or mask.shape[3] < S:
            positions = torch.arange(CHUNK * -(-S // CHUNK), device=like.device)
            distance = positions[-T:, None] - positions
            mask = like.new_zeros(1, 1, *distance.shape)
            if self.alibi is not None:
                mask = self.alibi(mask, distance)
            mask = mask.masked_fill(distance < 0, -torch.inf)
            if not torch.compiler.is_compiling():
                self._largest_mask = mask
        corner = mask[..., -T:, -S:]
        # A slice may start at an unaligned address, so an accelerator gets a copy.
        return corner if corner.is_cpu else corner.clone()


def _whole_buffer(x: Tensor) -> Tensor:
    """Returns the contiguous buffer that `x` is a slice of, or else a contiguous form of `x`.

    The shape goes from [B, H, S, D] to [B, H, S or more, D]. Positions past S may hold anything.
    """
    B, H, _, D = x.shape
    room = x.stride(1) // D
    fills = x.untyped_storage().nbytes() == B * H * room * D * x.itemsize
    if fills and x.stride() == (H * room * D, room * D, D, 1) and not x.storage_offset():
        return x.as_strided((B, H, room, D), x.stride())
    return x.contiguous()
