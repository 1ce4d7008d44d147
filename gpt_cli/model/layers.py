"""The usual layers, each by the route that is fastest on a CPU."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

MIN_CONVOLUTION_ROWS = 64


def eager_cpu(x: Tensor) -> bool:
    """Whether the CPU fast paths apply. GPUs, compilers and exporters get the plain formulas."""
    return x.is_cpu and not torch.compiler.is_compiling()


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        if (
            x.numel() >= MIN_CONVOLUTION_ROWS * self.in_features
            and x.dtype == torch.float32
            and eager_cpu(x)
        ):
            # As a 1x1 convolution the product goes to oneDNN: twice MKL's speed on AMD's CPUs.
            image = x.reshape(1, -1, 1, self.in_features).permute(0, 3, 1, 2)
            y = F.conv2d(image, self.weight[:, :, None, None], self.bias)
            return y.permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)
        return F.linear(x, self.weight, self.bias)


class Dropout(nn.Dropout):
    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.p):
            return x
        if not eager_cpu(x):
            return F.dropout(x, self.p)
        # torch draws one number per element, serially; here one 64-bit draw serves four.
        generator = np.random.SFC64(int(torch.randint(2**62, ())))
        draws = generator.random_raw(-(-x.numel() // 4)).view(np.int16)[: x.numel()]
        # A clamp gives the 0 or 1 that a comparison would, and is vectorised.
        highest_dropped = min(max(round(self.p * 2**16), 1), 2**16 - 1) - 2**15 - 1
        kept = torch.from_numpy(draws).clamp_(highest_dropped, highest_dropped + 1)
        mask = kept.sub_(highest_dropped).view(x.shape).to(x.dtype)
        return x * mask.div_(1 - self.p)


class SparseLookup(torch.autograd.Function):
    """`(table[rows] * weights[..., None]).sum(-2)`, with a gradient for only the rows looked up.

    Both directions are one embedding bag, which sums rows without copying them first.
    """

    @staticmethod
    def forward(context: Any, table: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
        context.save_for_backward(rows, weights)
        context.shape = table.shape
        bags, shares = rows.flatten(0, -2), weights.flatten(0, -2)
        summed = F.embedding_bag(bags, table, mode="sum", per_sample_weights=shares)
        return summed.view(*rows.shape[:-1], -1)

    @staticmethod
    def backward(context: Any, *grads: Tensor) -> tuple[Tensor, None, None]:
        rows, weights = context.saved_tensors
        listed, lookups = rows.flatten().sort(stable=True)
        listed, counts = listed.unique_consecutive(return_counts=True)
        values = F.embedding_bag(
            lookups // rows.size(-1),  # the position that made each lookup
            grads[0].flatten(0, -2),
            offsets=counts.cumsum(0) - counts,
            mode="sum",
            per_sample_weights=weights.take(lookups),
        )
        return (
            torch.sparse_coo_tensor(listed[None], values, context.shape, check_invariants=False),
            None,
            None,
        )
