"""Chooses the optimiser for each weight. To add an optimiser, add a function to OPTIMISERS."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from gpt_cli.config.schema import Config, default_lr
from gpt_cli.errors import GptError
from gpt_cli.model.gpt import GPT
from gpt_cli.training.adamw_and_muon import AdamW, LightOptimizer, Muon

Optimizers = list[LightOptimizer | torch.optim.Optimizer]

# These are the learning rates of the weights that Muon does not train, at the default optim.lr.
# They scale with optim.lr.
EMBEDDING_LR, WORD_LR, VECTOR_LR = 0.1, 0.06, 0.02
WORD_DECAY = 12  # times optim.weight_decay, because a rare word's vector soon overfits
HEAD_LR, GATE_LR = 1.0, 0.3  # divided by n_embd, so that the logits move alike at any width


@dataclass
class Groups:
    """Groups the trainable weights of a model by kind. Each is in exactly one list."""

    head: list[Tensor] = field(default_factory=list)
    gates: list[Tensor] = field(default_factory=list)  # the matrices that weigh the n-gram counts
    embeddings: list[Tensor] = field(default_factory=list)
    words: list[Tensor] = field(default_factory=list)  # the word embedding
    matrices: list[Tensor] = field(default_factory=list)
    others: list[Tensor] = field(default_factory=list)  # vectors, such as biases, and scalars

    @classmethod
    def of(cls, model: GPT) -> "Groups":
        groups, in_head = cls(), set(model.head.parameters())
        for name, weight in model.named_parameters():
            if not weight.requires_grad:
                continue
            layer = model.get_submodule(name.rpartition(".")[0])
            if weight in in_head and weight.dim() == 2:
                groups.head.append(weight)
            elif name.startswith("lookups.mixer.") and weight.dim() == 2:
                groups.gates.append(weight)
            elif name.startswith("lookups.words."):
                groups.words.append(weight)
            elif isinstance(layer, nn.Embedding | nn.EmbeddingBag):
                groups.embeddings.append(weight)
            elif weight.squeeze().dim() > 1 or (isinstance(layer, nn.Linear) and weight.dim() == 2):
                groups.matrices.append(weight)
            else:
                groups.others.append(weight)
        return groups

    @property
    def decayed(self) -> list[Tensor]:
        """Returns the weights to which a single optimiser should apply weight decay."""
        return [*self.embeddings, *self.words, *self.matrices, *self.head, *self.gates]


def muon(groups: Groups, config: Config, precision: str) -> Optimizers:
    """Returns Muon for the blocks' matrices, and AdamW for all other weights."""
    optim, scale = config.optim, config.optim.lr / default_lr("muon")
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    embeddings = AdamW(groups.embeddings, scale * EMBEDDING_LR)
    if config.model.has_counts:  # Large embeddings would drown what the counts add to them.
        embeddings = AdamW(groups.embeddings, scale * EMBEDDING_LR / 3, weight_decay=1.0)
    return [
        Muon(groups.matrices, optim.lr, optim.weight_decay, dtype),
        embeddings,
        AdamW(groups.words, scale * WORD_LR, WORD_DECAY * optim.weight_decay),
        AdamW(groups.head, scale * HEAD_LR / config.model.n_embd, optim.weight_decay),
        AdamW(groups.gates, scale * GATE_LR / config.model.n_embd),
        AdamW(groups.others, scale * VECTOR_LR),
    ]


def adamw(groups: Groups, config: Config, precision: str) -> Optimizers:
    optim = config.optim
    return [
        AdamW(groups.decayed, optim.lr, optim.weight_decay),
        AdamW(groups.others, optim.lr),
    ]


def sgd(groups: Groups, config: Config, precision: str) -> Optimizers:
    """Returns SGD with momentum. Any other torch.optim class can be added in the same way."""
    weights = [
        {"params": groups.decayed, "weight_decay": config.optim.weight_decay},
        {"params": groups.others, "weight_decay": 0.0},
    ]
    return [torch.optim.SGD(weights, config.optim.lr, momentum=0.9)]


OPTIMISERS: dict[str, Callable[[Groups, Config, str], Optimizers]] = {
    "muon": muon,
    "adamw": adamw,
    "sgd": sgd,
}


class Optimizer:
    """Steps the optimisers of all groups of weights, under one learning-rate schedule."""

    def __init__(self, model: GPT, config: Config, precision: str) -> None:
        if config.optim.name not in OPTIMISERS:
            known = ", ".join(OPTIMISERS)
            raise GptError(f"optim.name should be one of {known}, not {config.optim.name!r}.")
        self.names: dict[Tensor, str] = {
            weight: name for name, weight in model.named_parameters() if weight.requires_grad
        }
        self.optimizers = OPTIMISERS[config.optim.name](Groups.of(model), config, precision)
        for group in self._groups():
            group["peak_lr"] = group["lr"]
        trained = [self.names[weight] for group in self._groups() for weight in group["params"]]
        if wrong := [name for name in self.names.values() if trained.count(name) != 1]:
            raise GptError(
                f"{config.optim.name} must put each of these in exactly one group: {wrong}."
            )

    @torch.no_grad()
    def update(self, lr_factor: float) -> None:
        """Updates the weights, at `lr_factor` times the peak learning rates."""
        for group in self._groups():
            group["lr"] = group["peak_lr"] * lr_factor
        for optimizer in self.optimizers:
            optimizer.step()

    @property
    def state(self) -> dict[str, Tensor]:
        return {
            f"{self.names[weight]}/{key}": torch.as_tensor(value)
            for optimizer in self.optimizers
            for weight, values in optimizer.state.items()
            for key, value in values.items()
            if value is not None
        }

    def load_state(self, saved: dict[str, Tensor]) -> None:
        for name, tensor in self.state.items():
            if name not in saved or saved[name].shape != tensor.shape:
                raise GptError(f"The last checkpoint has no optimiser state {name} to resume from.")
            tensor.copy_(saved[name])
        for optimizer in self.optimizers:
            # torch.optim classes have no state to copy into until their first step.
            if isinstance(optimizer, torch.optim.Optimizer):
                weights = [weight for group in optimizer.param_groups for weight in group["params"]]
                states = [_state_of(self.names[weight], saved) for weight in weights]
                state = {index: values for index, values in enumerate(states) if values}
                groups = optimizer.state_dict()["param_groups"]
                optimizer.load_state_dict({"state": state, "param_groups": groups})

    def _groups(self) -> list[dict[str, Any]]:
        return [group for optimizer in self.optimizers for group in optimizer.param_groups]


def _state_of(name: str, saved: dict[str, Tensor]) -> dict[str, Tensor]:
    """Returns the saved optimiser state of the parameter called `name`."""
    prefix = f"{name}/"
    return {k.removeprefix(prefix): value for k, value in saved.items() if k.startswith(prefix)}
