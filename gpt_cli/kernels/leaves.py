"""torch.nn's usual layers, each by the route that is fastest on a CPU."""

import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

MIN_CONVOLUTION_ROWS = 64
# torch 2.11 warns although the checks are turned off by name.
warnings.filterwarnings("ignore", "Sparse invariant checks are implicitly disabled")


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        x = input
        few = x.numel() < MIN_CONVOLUTION_ROWS * self.in_features
        if few or x.dtype != torch.float32 or torch.is_autocast_enabled("cpu"):
            return F.linear(x, self.weight, self.bias)
        # As a 1x1 convolution the product goes to oneDNN: twice MKL's speed on AMD's CPUs.
        image = x.reshape(1, -1, 1, self.in_features).permute(0, 3, 1, 2)
        y = F.conv2d(image, self.weight[:, :, None, None], self.bias)
        return y.permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)


class DecodingLinear(Linear):
    """For one position, F.linear spends a quarter of its time on views. Here they are made once."""

    def prepare(self) -> None:
        self.one_position = 1, 1, self.in_features
        self.columns = self.weight.T[None].contiguous()
        self.offsets = None if self.bias is None else self.bias[None, None]

    def forward(self, input: Tensor) -> Tensor:
        if input.shape != self.one_position:
            return super().forward(input)
        if self.offsets is None:
            return torch.bmm(input, self.columns)
        return torch.baddbmm(self.offsets, input, self.columns)


class Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        x = input
        if not (self.training and self.p):
            return x
        if self.p == 1 or self.inplace:
            return super().forward(x)
        # torch draws one number per element, serially; here one 64-bit draw serves four.
        generator = np.random.SFC64(int(torch.randint(2**62, ())))
        draws = generator.random_raw(-(-x.numel() // 4)).view(np.int16)[: x.numel()]
        # A clamp gives the 0 or 1 that a comparison would, and is vectorised.
        highest_dropped = min(max(round(self.p * 2**16), 1), 2**16 - 1) - 2**15 - 1
        kept = torch.from_numpy(draws).clamp_(highest_dropped, highest_dropped + 1)
        mask = kept.sub_(highest_dropped).view(x.shape).to(x.dtype)
        return x * mask.div_(1 - self.p)


class LayerNorm(nn.LayerNorm):
    def forward(self, input: Tensor) -> Tensor:
        # For one position, F.layer_norm's Python costs as much as the arithmetic.
        return torch.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class Embedding(nn.Embedding):
    def forward(self, input: Tensor) -> Tensor:
        if self.max_norm is not None or torch.is_grad_enabled():
            return _narrowed(super().forward(input))
        return _narrowed(torch.embedding(self.weight, input))  # as with LayerNorm


class EmbeddingBag(nn.EmbeddingBag):
    """In training, gives a gradient for only the rows looked up: a small part of a large table."""

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        weights = per_sample_weights
        plain = offsets is None and self.max_norm is None and self.padding_idx is None
        lone = input.shape[0] == 1 and weights is None and not self.training
        if plain and lone and self.mode != "max":
            rows = torch.embedding(self.weight, input)  # setting up a bag would cost more
            return _narrowed(rows.sum(1) if self.mode == "sum" else rows.mean(1))
        if plain and self.training and not self.scale_grad_by_freq:
            if self.mode == "mean" and weights is None:
                shares = self.weight.new_full(input.shape, 1 / input.size(1))
                return _narrowed(_Lookup.apply(self.weight, input, shares, self.sparse))
            if self.mode == "sum" and weights is not None and not weights.requires_grad:
                return _narrowed(_Lookup.apply(self.weight, input, weights, True))
        return _narrowed(super().forward(input, offsets, weights))


def _narrowed(x: Tensor) -> Tensor:
    """Under autocast the stream starts in 16 bits, which saves a cast in every layer."""
    return x.to(torch.get_autocast_dtype("cpu")) if torch.is_autocast_enabled("cpu") else x


class _Lookup(torch.autograd.Function):
    """Both directions are one embedding bag, which sums rows without copying them first."""

    @staticmethod
    def forward(context: Any, table: Tensor, rows: Tensor, weights: Tensor, sparse: bool) -> Tensor:
        context.save_for_backward(rows, weights)
        context.shape, context.sparse = table.shape, sparse
        return F.embedding_bag(rows, table, mode="sum", per_sample_weights=weights)

    @staticmethod
    def backward(context: Any, *grads: Tensor) -> tuple[Tensor, None, None, None]:
        rows, weights = context.saved_tensors
        # numpy's sort is vectorised. Each number is a row, with the lookup that asked for it.
        ordered = torch.from_numpy(
            np.sort(rows.long().numpy().ravel() << 32 | np.arange(rows.numel()))
        )
        listed, lookups = ordered >> 32, ordered & (2**32 - 1)
        listed, counts = listed.unique_consecutive(return_counts=True)
        values = F.embedding_bag(
            lookups // rows.size(-1),  # the position that made each lookup
            grads[0],
            offsets=counts.cumsum(0) - counts,
            mode="sum",
            per_sample_weights=weights.take(lookups),
        )
        gradient = torch.sparse_coo_tensor(
            listed[None], values, context.shape, check_invariants=False
        )
        return gradient if context.sparse else gradient.to_dense(), None, None, None
