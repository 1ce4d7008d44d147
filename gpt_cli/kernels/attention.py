"""This attention core is faster than the model's, by using fused kernels or chunks of queries."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gpt_cli.model import attention
from gpt_cli.model.modern.positions import Alibi
from gpt_cli.source_code import current_source_hash

# This is the source hash of the forward methods that this file replaces. After any edit to them,
# they run as written. To have both the edit and the speed, make the edit here too, and take the new
# source hash from the failing test in tests/kernels/test_kernels.py.
EXPECTED_HASH = "46b2e77a"
# Attending with this many queries at a time makes memory grow with the window's length, not with
# its square.
CHUNK = 256
# From this many keys over all sequences and heads, a CPU decodes faster without the fused kernel.
MANY_KEYS = 6000


def has_original_code(core: attention.AttentionCore) -> bool:
    """Returns whether the core has the source and the layers that this file's version assumes."""
    return (
        current_source_hash(attention.AttentionCore.forward, Alibi.forward) == EXPECTED_HASH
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
        if T == 1 and not self.training:
            return self._decode(q, k, v)
        # Two matrix products are faster than the CPU's fused kernel in 16 bits, and much faster in
        # the backward pass.
        unfused = q.is_cpu and (self.training or torch.is_autocast_enabled("cpu"))
        needs_mask = unfused or self.alibi is not None or T < S
        if needs_mask and T > CHUNK:
            outputs = []
            for index, queries in enumerate(q.split(CHUNK, 2)):
                end = S - T + (index + 1) * CHUNK  # Each chunk skips the keys in its future.
                outputs.append(self.forward(queries, k[:, :, :end], v[:, :, :end]))
            return torch.cat(outputs, 2)
        if unfused:
            scores = (q * self.scale) @ k.contiguous().mT
            scores += self._mask(T, S, scores)
            return self.dropout(scores.softmax(-1)) @ v
        mask = self._mask(T, S, q) if needs_mask else None
        dropout = self.dropout.p if self.training else 0.0
        causal = mask is None
        return F.scaled_dot_product_attention(q, k, v, mask, dropout, causal, scale=self.scale)

    def _decode(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """Attends with one query for each sequence. It sees all keys, so needs no causal mask."""
        B, H, S, _ = k.shape
        if q.is_cpu and not torch.is_autocast_enabled("cpu"):
            if B * H * S >= MANY_KEYS:
                return self._decode_in_bulk(q, k, v)
            if q.dtype == torch.bfloat16:  # The fused kernel is several times faster in fp32.
                return self._decode(q.float(), k.float(), v.float()).bfloat16()
        bias = None if self.alibi is None else self._mask(1, S, q)
        return F.scaled_dot_product_attention(q, k, v, bias, scale=self.scale)

    def _decode_in_bulk(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """Attends with one query for each sequence, without the fused kernel's set-up per head."""
        B, H, S, D = k.shape
        # In bf16, a product with only the filled part of the cache would copy that part first.
        keys = _whole_buffer(k) if k.dtype == torch.bfloat16 else k
        scores = ((q * self.scale) @ keys.mT)[..., :S]
        if self.alibi is not None:
            scores = scores + self._mask(1, S, scores)
        # An embedding bag takes the weighted sum of the filled rows of the values where they lie.
        values = _whole_buffer(v)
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
            rounded_up = (S + CHUNK - 1) // CHUNK * CHUNK
            positions = torch.arange(rounded_up, device=like.device)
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
    capacity = x.stride(1) // D
    has_size = x.untyped_storage().nbytes() == B * H * capacity * D * x.itemsize
    has_layout = x.stride() == (H * capacity * D, capacity * D, D, 1)
    if has_size and has_layout and x.storage_offset() == 0:
        return x.as_strided((B, H, capacity, D), x.stride())
    return x.contiguous()
