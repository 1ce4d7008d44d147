"""The attention core, by fused or chunked routes."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gpt_cli.model import attention
from gpt_cli.model.modern.positions import Alibi
from gpt_cli.source_code import current_fingerprint

# Of the forward methods that this file stands in for. After any edit to them they run as written.
# To have both the edit and the speed, make it here too, and take the new value from the test.
KNOWN = "8eb87640"
CHUNK = 256  # queries at once. Memory then grows with a window's length, not with its square.
MANY = 6000  # keys, over all streams and heads


def is_unedited(core: attention.AttentionCore) -> bool:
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
        if T == 1 and not self.training:  # a lone query sees all keys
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
        if explicit:  # two products beat the CPU's fused kernel in 16 bits, and by far backwards
            scores = (q * self.scale) @ k.contiguous().mT
            scores += self._mask(T, S, scores)
            return self.dropout(scores.softmax(-1)) @ v
        mask = self._mask(T, S, q) if needs_mask else None
        dropout = self.dropout.p if self.training else 0.0
        causal = mask is None
        return F.scaled_dot_product_attention(q, k, v, mask, dropout, causal, scale=self.scale)

    def _in_16_bits(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """For a lone query, for which the fused kernel is several times slower than in 32."""
        B, H, S, D = k.shape
        if B * H * S < MANY:
            return self.forward(q.float(), k.float(), v.float()).bfloat16()
        # A plain product would copy the cache first.
        keys, values = _whole_buffer(k), _whole_buffer(v)
        scores = ((q * self.scale) @ keys.mT)[..., :S]
        if self.alibi is not None:
            scores = scores + self._mask(1, S, scores)
        rows = torch.arange(B * H)[:, None] * values.size(2) + torch.arange(S)
        weights = scores.softmax(-1).view(B * H, S)
        sums = F.embedding_bag(rows, values.view(-1, D), mode="sum", per_sample_weights=weights)
        return sums.view(B, H, 1, D)

    def _mask(self, T: int, S: int, like: Tensor) -> Tensor:
        """What is added to the scores. It depends on distance alone, so one serves all sizes."""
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
        return corner if corner.is_cpu else corner.clone()  # a slice may start unaligned


def _whole_buffer(x: Tensor) -> Tensor:
    """[B, H, S, D] -> [B, H, S or more, D], contiguous. Past S it may hold anything."""
    B, H, _, D = x.shape
    room = x.stride(1) // D
    fills = x.untyped_storage().nbytes() == B * H * room * D * x.itemsize
    if fills and x.stride() == (H * room * D, room * D, D, 1) and not x.storage_offset():
        return x.as_strided((B, H, room, D), x.stride())
    return x.contiguous()
