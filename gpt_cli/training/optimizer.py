"""The update rules: AdamW, Muon for block matrices, and Adagrad for rows of the n-gram table.

They are not torch.optim classes, because constructing the first of those imports the compiler,
which takes a second.
"""

import math
from collections import defaultdict

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from gpt_cli.config.schema import DEFAULT_LR, OptimConfig
from gpt_cli.model.gpt import GPT

# Rates for what Muon does not train, at the default optim.lr. They scale with it.
EMBEDDING_LR, VECTOR_LR = 0.1, 0.02
HEAD_LR = 1.0  # over n_embd, so that the logits move alike at any width


class AdamW:
    BETAS, EPSILON = (0.85, 0.97), 1e-10

    def __init__(self, parameters: list[Tensor], lr: float, weight_decay: float = 0.0) -> None:
        self.parameters, self.lr, self.weight_decay = parameters, lr, weight_decay
        self.means = [torch.zeros_like(p) for p in parameters]
        self.squares = [torch.zeros_like(p) for p in parameters]
        self.counts = [torch.zeros((), device=p.device) for p in parameters]
        self.state = self.means + self.squares + self.counts

    def update(self, step: int, factor: float) -> None:
        gradients = [gradient(p) for p in self.parameters]
        adamw(
            self.parameters, gradients, self.means, self.squares, [], self.counts,
            fused=True, amsgrad=False, maximize=False, beta1=self.BETAS[0], beta2=self.BETAS[1],
            lr=self.lr * factor, weight_decay=self.weight_decay, eps=self.EPSILON,
        )  # fmt: skip


class Muon:
    """Momentum, with each matrix's update made orthogonal, so that rare directions count too."""

    MOMENTUM = 0.9

    def __init__(
        self, matrices: list[Tensor], lr: float, weight_decay: float, dtype: torch.dtype
    ) -> None:
        self.lr, self.weight_decay, self.dtype = lr, weight_decay, dtype
        by_shape = defaultdict(list)  # matrices of one shape are orthogonalised as one batch
        for matrix in matrices:
            by_shape[matrix.shape].append(matrix)
        self.groups = list(by_shape.values())
        self.state = [group[0].new_zeros(len(group), *group[0].shape) for group in self.groups]

    def update(self, step: int, factor: float) -> None:
        lr = self.lr * factor
        for matrices, momentum in zip(self.groups, self.state, strict=True):
            gradients = torch.stack([gradient(matrix) for matrix in matrices])
            momentum.lerp_(gradients, 1 - self.MOMENTUM)
            ahead = gradients.lerp_(momentum, self.MOMENTUM)  # Nesterov
            updates = orthogonalise(ahead.to(self.dtype)).to(ahead.dtype)
            rows, columns = matrices[0].shape
            for matrix, update in zip(matrices, updates, strict=True):
                matrix.mul_(1 - lr * self.weight_decay)
                matrix.sub_(update, alpha=lr * max(1, rows / columns) ** 0.5)


def orthogonalise(x: Tensor, iterations: int = 5) -> Tensor:
    """Moves every singular value of each matrix close to 1, by a Newton-Schulz iteration."""
    if x.size(1) > x.size(2):  # the products are smaller for the wide form
        return orthogonalise(x.mT.contiguous(), iterations).mT
    a, b, c = 3.4445, -4.7750, 2.0315  # of Keller Jordan's quintic
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-9)
    for _ in range(iterations):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class RowAdagrad:
    """Adagrad with one sum for each row. Rows that a step did not look up cost nothing."""

    EPSILON = 1e-10

    def __init__(self, table: Tensor, lr: float, decay: float) -> None:
        self.table, self.lr, self.decay = table, lr, decay
        # Decay touches every row, so it is saved up until it comes to about a quarter.
        self.interval = math.ceil(0.25 / max(decay, 0.25 / 16))
        self.squares = table.new_zeros(len(table), 1)
        self.state = [self.squares]

    def update(self, step: int, factor: float) -> None:
        grad = gradient(self.table)
        rows = grad.indices()[0] if grad.is_sparse else slice(None)
        values = dense_values(grad)
        self.squares[rows] += values.norm(dim=1, keepdim=True).square() / values.size(1)
        values *= -self.lr * factor * (self.squares[rows] + self.EPSILON).rsqrt()
        if isinstance(rows, Tensor):
            self.table.index_add_(0, rows, values)
        else:
            self.table += values
        if (step + 1) % self.interval == 0:
            self.table.mul_((1 - self.decay * factor) ** self.interval)


class Optimizer:
    """Gives each parameter of a model its rule."""

    def __init__(self, model: GPT, config: OptimConfig, muon_dtype: torch.dtype) -> None:
        table = model.embedding.ngrams
        embeddings: list[Tensor] = [
            layer.weight for layer in model.embedding.children() if type(layer) is nn.Embedding
        ]
        matrices: list[Tensor] = [p for p in model.blocks.parameters() if p.dim() == 2]
        vectors: list[Tensor] = [p for p in model.parameters() if p.dim() == 1]
        scale = config.lr / DEFAULT_LR[config.name]

        self.rules: list[AdamW | Muon | RowAdagrad]
        if config.name == "muon":
            self.rules = [
                Muon(matrices, config.lr, config.weight_decay, muon_dtype),
                AdamW(embeddings, scale * EMBEDDING_LR),
                AdamW(
                    [model.head.weight], scale * HEAD_LR / model.config.n_embd, config.weight_decay
                ),
                AdamW(vectors, scale * VECTOR_LR),
            ]
        else:
            decayed = [*embeddings, *matrices, model.head.weight]
            self.rules = [AdamW(decayed, config.lr, config.weight_decay), AdamW(vectors, config.lr)]
        if table is not None:
            self.rules.append(RowAdagrad(table.weight, scale * config.ngram_lr, config.ngram_decay))

    @property
    def state(self) -> dict[str, Tensor]:
        return {
            f"{number}.{index}": tensor
            for number, rule in enumerate(self.rules)
            for index, tensor in enumerate(rule.state)
        }

    @torch.no_grad()
    def update(self, step: int, factor: float) -> None:
        """`factor` is the schedule's share of the peak learning rate."""
        for rule in self.rules:
            rule.update(step, factor)


def gradient(parameter: Tensor) -> Tensor:
    """The parameter's gradient; if it is sparse, with each row listed once."""
    assert parameter.grad is not None
    if parameter.grad.is_sparse and not parameter.grad.is_coalesced():
        # Autograd forgets that the rows were distinct, and merging them again would copy them all.
        distinct = bool((parameter.grad._indices().diff() > 0).all())
        parameter.grad = parameter.grad._coalesced_(distinct).coalesce()
    return parameter.grad


def dense_values(grad: Tensor) -> Tensor:
    return grad.values() if grad.is_sparse else grad
