"""A large n-gram table in four bits a number, which is how the best checkpoint keeps it."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from gpt_cli.kernels.inference_copy import plain_copy
from gpt_cli.model.gpt import GPT
from gpt_cli.model.modern.ngrams import tables_of

CODES, SCALES = "/codes", "/scales"
PACKED_FROM = 2**18  # numbers in the table
LEVELS = 7  # on either side of zero


@dataclass(frozen=True)
class Packed:
    weights: dict[str, Tensor]  # to save
    model: GPT  # that those weights give back. It is the one to evaluate.

    @classmethod
    def of(cls, model: GPT) -> "Packed":
        weights, twin = model.state_dict(), plain_copy(model)
        originals = tables_of(model)
        for name, table in tables_of(twin).items():
            large = table.weight.numel() >= PACKED_FROM and table.embedding_dim % 2 == 0
            if large and table is not originals[name]:  # a hooked one has no copy to round
                codes, scales = _pack(weights.pop(f"{name}.weight"))
                weights |= {f"{name}.weight{CODES}": codes, f"{name}.weight{SCALES}": scales}
                table.weight = nn.Parameter(_unpack(codes, scales), requires_grad=False)
        return cls(weights, twin)


def unpacked(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    weights = {name: t for name, t in tensors.items() if not name.endswith((CODES, SCALES))}
    for name in (name.removesuffix(CODES) for name in tensors if name.endswith(CODES)):
        weights[name] = _unpack(tensors[name + CODES], tensors[name + SCALES])
    return weights


def _pack(table: Tensor) -> tuple[Tensor, Tensor]:
    """Each row has its own scale. A byte holds a number of each half of the row."""
    largest = torch.maximum(table.amax(1, keepdim=True), -table.amin(1, keepdim=True))
    scales = (largest / LEVELS).clamp(min=1e-20).bfloat16()
    low, high = (table / scales.float()).add_(LEVELS + 0.5).to(torch.uint8).chunk(2, dim=1)
    return low + 16 * high, scales


def _unpack(codes: Tensor, scales: Tensor) -> Tensor:
    return torch.cat([codes & 15, codes >> 4], dim=1).float().sub_(LEVELS).mul_(scales.float())
