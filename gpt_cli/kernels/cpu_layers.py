"""These versions of torch.nn's basic layers are faster on a CPU."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

# A matrix product written as a 1x1 convolution goes to oneDNN, which uses AVX-512 on AMD's CPUs
# too, and is then twice as fast as MKL. Without AVX-512, its backward pass takes twice as long.
CONVOLUTION_IS_FASTER = torch.backends.cpu.get_cpu_capability() == "AVX512"
MIN_CONVOLUTION_ROWS = 64


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        x = input
        convolve = CONVOLUTION_IS_FASTER and x.numel() >= MIN_CONVOLUTION_ROWS * self.in_features
        if not convolve or x.dtype != torch.float32 or torch.is_autocast_enabled("cpu"):
            return F.linear(x, self.weight, self.bias)
        image = x.reshape(1, -1, 1, self.in_features).permute(0, 3, 1, 2)
        y = F.conv2d(image, self.weight[:, :, None, None], self.bias)
        return y.permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)


class DecodingLinear(Linear):
    """This linear layer is for decoding one position at a time.

    For one position, `F.linear` spends a quarter of its time on views. `prepare` makes them once.
    """

    def prepare(self) -> None:
        self.one_position = 1, 1, self.in_features
        self.columns = self.weight.T[None].contiguous()
        self.offsets = None if self.bias is None else self.bias[None, None]
        if not CONVOLUTION_IS_FASTER:  # A batch's product is also faster with that memory layout.
            vars(self)["weight"] = self.columns[0].T

    def forward(self, input: Tensor) -> Tensor:
        if input.shape != self.one_position:
            return super().forward(input)
        if self.offsets is None:
            return torch.bmm(input, self.columns)
        return torch.baddbmm(self.offsets, input, self.columns)


class LayerNorm(nn.LayerNorm):
    """Normalises without the checks of `F.layer_norm`, which nearly double one position's time."""

    def forward(self, input: Tensor) -> Tensor:
        return torch.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        x = input
        if not (self.training and self.p):
            return x
        if self.p == 1 or self.inplace:
            return super().forward(x)
        # torch generates one random number per element, serially. Here, each 64-bit random number
        # serves four elements.
        generator = np.random.SFC64(int(torch.randint(2**62, ())))
        noise = generator.random_raw((x.numel() + 3) // 4).view(np.int16)[: x.numel()]
        # A clamp gives the 0 or 1 that a comparison would, and is vectorised.
        highest_dropped = min(max(round(self.p * 2**16), 1), 2**16 - 1) - 2**15 - 1
        kept = torch.from_numpy(noise).clamp_(highest_dropped, highest_dropped + 1)
        mask = kept.sub_(highest_dropped).view(x.shape).to(x.dtype)
        return x * mask.div_(1 - self.p)


class Embedding(nn.Embedding):
    def forward(self, input: Tensor) -> Tensor:
        return _to_autocast_dtype(super().forward(input))


class EmbeddingBag(nn.EmbeddingBag):
    """Takes the mean of each position's rows, with a backward pass that is faster than torch's."""

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        plain = offsets is None and self.max_norm is None and self.padding_idx is None
        if plain and self.mode == "mean" and not (self.scale_grad_by_freq or self.sparse):
            if self.training:
                return _to_autocast_dtype(_MeanOfRows.apply(self.weight, input))
            # For a single position, setting up an embedding bag would cost more than a plain mean.
            if input.shape[0] == 1:
                return _to_autocast_dtype(torch.embedding(self.weight, input).mean(1))
        return _to_autocast_dtype(super().forward(input, offsets, per_sample_weights))


def _to_autocast_dtype(x: Tensor) -> Tensor:
    """Casts embeddings to the autocast type, if autocast is on.

    The residual stream then starts in 16 bits, which saves a cast in every layer.
    """
    return x.to(torch.get_autocast_dtype("cpu")) if torch.is_autocast_enabled("cpu") else x


class _MeanOfRows(torch.autograd.Function):
    """Takes the mean of an embedding's rows, with a custom backward pass.

    Each direction is one call of `embedding_bag`, which sums rows without copying them.
    """

    @staticmethod
    def forward(ctx: Any, weight: Tensor, rows: Tensor) -> Tensor:
        ctx.save_for_backward(rows)
        ctx.n_rows = len(weight)
        return F.embedding_bag(rows, weight, mode="mean")

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None]:
        (rows,) = ctx.saved_tensors
        # Each number packs a row's index (high bits) with the position that used it (low bits), so
        # sorting groups the positions by row. numpy's sort is used because it is vectorised.
        ordered = np.sort((rows.long().numpy() << 32 | np.arange(len(rows))[:, None]).ravel())
        offsets = torch.from_numpy(ordered.searchsorted(np.arange(ctx.n_rows) << 32))
        positions = torch.from_numpy(ordered & (2**32 - 1))
        return F.embedding_bag(positions, grads[0], offsets, mode="sum") / rows.size(1), None
