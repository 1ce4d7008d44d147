"""By default, the optimiser Muon trains the blocks' matrices, and AdamW trains all other weights.

They have torch.optim's interface, but are not its classes, because constructing the first of
those imports torch's compiler, which takes a second.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw


class LightOptimizer:
    """Gives AdamW and Muon the parts of torch.optim's interface that we use."""

    def __init__(self, parameters: list[Tensor], lr: float) -> None:
        self.parameters = parameters
        self.param_groups: list[dict[str, Any]] = [{"params": parameters, "lr": lr}]
        self.state: dict[Tensor, dict[str, Tensor]] = {}

    @property
    def lr(self) -> float:
        return self.param_groups[0]["lr"]

    def step(self) -> None:
        raise NotImplementedError


class AdamW(LightOptimizer):
    BETAS, EPSILON = (0.85, 0.97), 1e-10

    def __init__(self, parameters: list[Tensor], lr: float, weight_decay: float = 0.0) -> None:
        super().__init__(parameters, lr)
        self.weight_decay = weight_decay
        for p in parameters:
            zeros = torch.zeros_like(p)
            self.state[p] = {"mean": zeros, "square": zeros.clone(), "step": p.new_zeros(())}

    def step(self) -> None:
        states = self.state.values()
        means, squares, steps = ([s[key] for s in states] for key in ("mean", "square", "step"))
        adamw(
            self.parameters, [gradient(p) for p in self.parameters], means, squares, [],
            steps, fused=True, amsgrad=False, maximize=False, lr=self.lr, eps=self.EPSILON,
            beta1=self.BETAS[0], beta2=self.BETAS[1], weight_decay=self.weight_decay,
        )  # fmt: skip


class Muon(LightOptimizer):
    """Muon is momentum SGD that orthogonalises each update, so that no direction dominates it."""

    MOMENTUM = 0.9

    def __init__(
        self, matrices: list[Tensor], lr: float, weight_decay: float, dtype: torch.dtype
    ) -> None:
        super().__init__(matrices, lr)
        self.weight_decay, self.dtype = weight_decay, dtype
        by_shape = defaultdict(list)  # Matrices of one shape are orthogonalised as one batch.
        for matrix in matrices:
            by_shape[matrix.shape].append(matrix)
        self.batches: list[tuple[list[Tensor], Tensor]] = []
        for shape, batch in by_shape.items():
            momenta = batch[0].new_zeros(len(batch), *shape)
            self.batches.append((batch, momenta))
            for matrix, momentum in zip(batch, momenta, strict=True):
                self.state[matrix] = {"momentum": momentum}

    def step(self) -> None:
        for matrices, momenta in self.batches:
            gradients = torch.stack([gradient(matrix) for matrix in matrices])
            momenta.lerp_(gradients, 1 - self.MOMENTUM)
            ahead = gradients.lerp_(momenta, self.MOMENTUM).flatten(2)  # Nesterov's look-ahead
            updates = orthogonalise(ahead.to(self.dtype)).to(ahead.dtype)
            _, rows, columns = updates.shape
            for matrix, update in zip(matrices, updates.reshape_as(momenta), strict=True):
                matrix.mul_(1 - self.lr * self.weight_decay)
                matrix.sub_(update, alpha=self.lr * max(1, rows / columns) ** 0.5)


def orthogonalise(x: Tensor) -> Tensor:
    """Moves every singular value of each matrix close to 1, by a Newton-Schulz iteration."""
    if x.size(1) > x.size(2):  # Transpose a tall matrix, because a wide one has smaller products.
        return orthogonalise(x.mT.contiguous()).mT
    a, b, c = 3.4445, -4.7750, 2.0315  # the coefficients of Keller Jordan's quintic iteration
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-9)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


def gradient(parameter: Tensor) -> Tensor:
    """Returns the parameter's gradient, which is zero if the step did not use it."""
    if parameter.grad is None:
        parameter.grad = torch.zeros_like(parameter)
    return parameter.grad
